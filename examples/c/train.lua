-- Trains a small quaternion network to tell points inside the unit circle (class 1) from those
-- outside (class 2), and saves it for predict.c.
local gann, nn, optim = require 'gann', require 'gann.nn', require 'gann.optim'
local layers = require('gann.upstride').type2

local path = arg[1] or 'circle.safetensors'

local points = gann.Tensor(2000, 2):uniform(-1.5, 1.5)
local classes = points:norm(2, 2):gt(1):long():add(1):view(-1)

local model = nn.Sequential(
  layers.TF2Upstride(), layers.Dense(8), layers.Activation('relu'), layers.Dense(2), layers.Upstride2TF())
gann.fit(model, points, classes, {
  criterion = nn.CrossEntropyCriterion(), optimizer = optim.Adam(model, { lr = 0.01 }), epochs = 10, batch_size = 50,
})
gann.save(path, model)
print('saved ' .. path)
