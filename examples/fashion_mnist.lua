-- A small quaternion CNN for Fashion-MNIST, beside its complex and real twins of equal real width.
local gann = require 'gann'
local nn = require 'gann.nn'
local upstride = require 'gann.upstride'
local fashion = dofile((arg[0]:match('^(.*/)') or '') .. 'fashion.lua')

local ALGEBRAS = { 'real', 'complex', 'quaternion' }
local LAYERS = { real = upstride.type0, complex = upstride.type1, quaternion = upstride.type2 }

local parser = fashion.parser('fashion_mnist', 'Trains a small CNN on Fashion-MNIST.', 2)
parser:option('--algebra', 'The numbers that the model computes with.', 'quaternion'):choices(ALGEBRAS)
local args = parser:parse()

local function network(layers)
  local model = nn.Sequential(layers.TF2Upstride())
  for i, realWidth in ipairs { 32, 64, 128 } do
    model:add(layers.Conv2D(realWidth / layers.algebra.size, { 3, 3 }, { padding = 'same', use_bias = false }))
    model:add(layers.BatchNormalization()):add(layers.Activation('relu'))
    if i < 3 then model:add(layers.MaxPooling2D()) end
  end
  model:add(layers.Flatten()):add(layers.Dense(10)):add(layers.Upstride2TF())
  gann.predict(model, gann.zeros(1, 1, 28, 28)) -- so that the layers learn their sizes
  return model
end

for _, name in ipairs(ALGEBRAS) do
  print(('%s %-10s %7d parameters'):format(name == args.algebra and '*' or ' ', name,
    network(LAYERS[name]):parameterCount()))
end
gann.manualSeed(args.seed)
fashion.train(network(LAYERS[args.algebra]), args)
