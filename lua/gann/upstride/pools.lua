-- Pools over windows and over whole images or sequences.
local check = require 'gann.check'
local core = require 'gann.core'
local fields = require 'gann.fields'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local Pool = require 'gann.nn.pool'

local C = core.C

---@class upstride.Layers
local layers = {}

local EDGES = { valid = C.GANN_POOL_FLOOR, same = C.GANN_POOL_SAME }

---@class upstride.WindowPool: nn.Pool, upstride.Layer
local WindowPool = Module.class('upstride.WindowPool', Pool)

function WindowPool:init(space, size, given)
  local chosen = layer.configure(self, space, layer.leading('pool_size', size, given),
    { pool_size = 2, strides = options.NONE, padding = 'valid' })
  local function sizes(option, value)
    local list = layer.perAxis(self.className .. ': ' .. option, self.spatialAxes, value, 1)
    return #list > 1 and list or { 1, list[1] }
  end
  self.window, self.strides = sizes('pool_size', chosen.pool_size), sizes('strides', chosen.strides or chosen.pool_size)
  self.edges = check.choice(self.className .. ': padding', chosen.padding, EDGES)
end

---@class upstride.GlobalPool: nn.Pool, upstride.Layer
local GlobalPool = Module.class('upstride.GlobalPool', Pool)
fields.fix(GlobalPool, 'window', 'strides', 'padding', 'edges')

function GlobalPool:init(space, given)
  self.keepsAxes = layer.configure(self, space, given, { keepdims = false }).keepdims
end

function GlobalPool:updateOutput(x)
  local pooled = core.global_pool(x, self:pooling())
  for _ = 1, self.keepsAxes and self.spatialAxes or 0 do pooled = pooled:unsqueeze(self.channelsLast and 2 or 3) end
  return pooled
end

---@class upstride.AdaptivePool: nn.Pool, upstride.Layer
local AdaptivePool = Module.class('upstride.AdaptivePool', Pool)
AdaptivePool.edges = C.GANN_POOL_ADAPTIVE
fields.fix(AdaptivePool, 'strides', 'padding', 'edges')

function AdaptivePool:init(space, size, given)
  local chosen = layer.configure(self, space, layer.leading('output_size', size, given),
    { output_size = options.REQUIRED })
  local sizes = layer.perAxis(self.className .. ': output_size', self.spatialAxes, chosen.output_size, 1)
  self.window = #sizes > 1 and sizes or { 1, sizes[1] }
end

---@return any
local function define(name, parent, kind)
  local Class = Module.class('upstride.' .. name, parent)
  Class.kind, Class.spatialAxes = kind, tonumber(name:match('(%d)D$'))
  return Class
end

--- The largest value of each blade in each window: MaxPooling2D(pool_size, {strides =, padding =}); 2x2 by default.
layers.MaxPooling2D = define('MaxPooling2D', WindowPool, C.GANN_POOL_MAX)
--- The mean of each window, leaving out any padding; the arguments are MaxPooling2D's.
layers.AveragePooling2D = define('AveragePooling2D', WindowPool, C.GANN_POOL_AVERAGE)
--- The multivector of largest modulus in each window; the arguments are MaxPooling2D's.
layers.ModulusPooling2D = define('ModulusPooling2D', WindowPool, C.GANN_POOL_MODULUS)
--- MaxPooling2D for sequences.
layers.MaxPooling1D = define('MaxPooling1D', WindowPool, C.GANN_POOL_MAX)
--- AveragePooling2D for sequences.
layers.AveragePooling1D = define('AveragePooling1D', WindowPool, C.GANN_POOL_AVERAGE)
--- ModulusPooling2D for sequences.
layers.ModulusPooling1D = define('ModulusPooling1D', WindowPool, C.GANN_POOL_MODULUS)
--- MaxPooling2D for volumes.
layers.MaxPooling3D = define('MaxPooling3D', WindowPool, C.GANN_POOL_MAX)
--- AveragePooling2D for volumes.
layers.AveragePooling3D = define('AveragePooling3D', WindowPool, C.GANN_POOL_AVERAGE)
--- ModulusPooling2D for volumes.
layers.ModulusPooling3D = define('ModulusPooling3D', WindowPool, C.GANN_POOL_MODULUS)

--- Means over as many windows as `output_size` says, whatever the image's size: AdaptiveAveragePooling2D(output_size).
layers.AdaptiveAveragePooling2D = define('AdaptiveAveragePooling2D', AdaptivePool, C.GANN_POOL_AVERAGE)
--- The largest value of each blade in each of AdaptiveAveragePooling2D's windows.
layers.AdaptiveMaxPooling2D = define('AdaptiveMaxPooling2D', AdaptivePool, C.GANN_POOL_MAX)
--- AdaptiveAveragePooling2D for sequences.
layers.AdaptiveAveragePooling1D = define('AdaptiveAveragePooling1D', AdaptivePool, C.GANN_POOL_AVERAGE)
--- AdaptiveMaxPooling2D for sequences.
layers.AdaptiveMaxPooling1D = define('AdaptiveMaxPooling1D', AdaptivePool, C.GANN_POOL_MAX)
--- AdaptiveAveragePooling2D for volumes.
layers.AdaptiveAveragePooling3D = define('AdaptiveAveragePooling3D', AdaptivePool, C.GANN_POOL_AVERAGE)
--- AdaptiveMaxPooling2D for volumes.
layers.AdaptiveMaxPooling3D = define('AdaptiveMaxPooling3D', AdaptivePool, C.GANN_POOL_MAX)

--- The mean of each channel over the image, as (batch, channels) unless `keepdims` is set.
layers.GlobalAveragePooling2D = define('GlobalAveragePooling2D', GlobalPool, C.GANN_POOL_AVERAGE)
--- The largest value of each blade of each channel over the image.
layers.GlobalMaxPooling2D = define('GlobalMaxPooling2D', GlobalPool, C.GANN_POOL_MAX)
--- GlobalAveragePooling2D for sequences.
layers.GlobalAveragePooling1D = define('GlobalAveragePooling1D', GlobalPool, C.GANN_POOL_AVERAGE)
--- GlobalMaxPooling2D for sequences.
layers.GlobalMaxPooling1D = define('GlobalMaxPooling1D', GlobalPool, C.GANN_POOL_MAX)
--- GlobalAveragePooling2D for volumes.
layers.GlobalAveragePooling3D = define('GlobalAveragePooling3D', GlobalPool, C.GANN_POOL_AVERAGE)
--- GlobalMaxPooling2D for volumes.
layers.GlobalMaxPooling3D = define('GlobalMaxPooling3D', GlobalPool, C.GANN_POOL_MAX)

--- Keras's short name for MaxPooling2D.
layers.MaxPool2D = layers.MaxPooling2D
--- Keras's short name for AveragePooling2D.
layers.AvgPool2D = layers.AveragePooling2D

return layers
