-- Fashion-MNIST to 94% in two minutes on two cores: a deeper CNN, 16-bit products, and mirrored images.
local data = require 'gann.data'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local layers = require('gann.upstride').type0
local fashion = dofile((arg[0]:match('^(.*/)') or '') .. 'fashion.lua')

local args = fashion.parser('fashion_fast', 'Trains a CNN on Fashion-MNIST, for accuracy in little time.', 7):parse()

gann.setPrecision('bf16')
gann.manualSeed(args.seed)
local model = nn.Sequential()
for _, width in ipairs { 32, 64, 128 } do
  for _ = 1, 2 do
    model:add(layers.Conv2D(width, 3, { padding = 'same', use_bias = false }))
    model:add(layers.BatchNormalization()):add(layers.ReLU())
  end
  model:add(layers.MaxPooling2D(2, { padding = width == 128 and 'same' or 'valid' }))
end
model:add(layers.Flatten()):add(layers.Dense(128, { use_bias = false }))
model:add(layers.BatchNormalization()):add(layers.ReLU()):add(layers.Dense(10))
gann.predict(model, gann.zeros(1, 1, 28, 28)) -- so that the layers learn their sizes
print(('%d parameters'):format(model:parameterCount()))

fashion.train(model, args, {
  optimizer = optim.AdamW(model, { lr = 4e-3, weight_decay = 0.1 }),
  batch_size = 128,
  augment = function(x, y) return data.randomFlip(x), y end,
})
