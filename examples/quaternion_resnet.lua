-- A quaternion ResNet for Fashion-MNIST on the graph API, with the learned lift and whitening.
local gann = require 'gann'
local nn = require 'gann.nn'
local layers = require('gann.upstride').type2
local fashion = dofile((arg[0]:match('^(.*/)') or '') .. 'fashion.lua')

local args = fashion.parser('quaternion_resnet', 'Trains a quaternion ResNet on Fashion-MNIST.', 2):parse()

-- A convolution, whitening and ReLU.
local function unit(x, filters)
  x = layers.Conv2D(filters, { 3, 3 }, { padding = 'same', use_bias = false, kernel_initializer = 'he' })(x)
  return layers.Activation('relu')(layers.BatchNormalizationH()(x))
end

local function residual(x, filters) return layers.Add() { x, unit(unit(x, filters), filters) } end

gann.manualSeed(args.seed)
local input = nn.Input { 1, 28, 28 }
local x = layers.TF2Upstride('learned')(input)
x = layers.MaxPooling2D()(unit(x, 8))
x = layers.MaxPooling2D()(unit(x, 16))
x = residual(x, 16)
x = layers.Upstride2TF()(layers.Dense(10)(layers.Flatten()(x)))
local model = nn.gModule({ input }, { x })

print(('%d parameters'):format(model:parameterCount()))
fashion.train(model, args)
