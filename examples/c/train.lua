-- Trains a small quaternion network to tell points inside the unit circle (class 1) from those
-- outside (class 2), and exports it for predict.c.
local gann, nn, optim = require 'gann', require 'gann.nn', require 'gann.optim'
local layers = require('gann.upstride').type2

local parser = require 'argparse'('train', 'Trains and exports the model that predict.c runs.')
parser:argument('path', 'The file to write.', 'circle.safetensors')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()

local points = gann.Tensor(2000, 2):uniform(-1.5, 1.5)
local classes = points:norm(2, 2):gt(1):long():add(1):view(-1)

local model = nn.Sequential(
  layers.TF2Upstride(), layers.Dense(8), layers.Activation('relu'), layers.Dense(2), layers.Upstride2TF())
if args.device == 'cuda' then model:cuda() end
gann.fit(model, points, classes, {
  criterion = nn.CrossEntropyCriterion(), optimizer = optim.Adam(model, { lr = 0.01 }), epochs = 10, batch_size = 50,
})
gann.export(args.path, model, points:narrow(1, 1, 2):to(nil, args.device))
print('saved ' .. args.path)
