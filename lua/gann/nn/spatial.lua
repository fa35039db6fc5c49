-- Torch7's batch norms, pools, dropout and resampling: the geometric kernels, with one blade.
-- Images are (batch, channels, height, width), and sizes come width first. Except for the norms,
-- the batch axis is optional.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local Norm = require 'gann.nn.norm'
local Pool = require 'gann.nn.pool'

local C = core.C
local Dropping = ffi.typeof('gann_dropping')

---@class nn
local nn = {}

--- Normalises each feature of (batch, features): BatchNormalization(features, eps, momentum, affine).
---@class nn.BatchNormalization: nn.Norm
---@field weight? gann.Tensor
---@field bias? gann.Tensor
---@field running_mean gann.Tensor
---@field running_var gann.Tensor
---@overload fun(features: integer, eps?: number, momentum?: number, affine?: boolean): nn.BatchNormalization
local BatchNormalization = Module.class('nn.BatchNormalization', Norm)
BatchNormalization.nDim = 2
nn.BatchNormalization = BatchNormalization

---@param features integer
---@param eps? number 1e-5 by default
---@param momentum? number the batch's share of the running statistics; 0.1 by default
---@param affine? boolean whether to learn a weight and a bias; true by default
function BatchNormalization:init(features, eps, momentum, affine)
  features = check.integer(self.className .. ': the number of features', features, 1)
  self.eps = check.number(self.className .. ': eps', eps or 1e-5, 0)
  self.momentum = check.number(self.className .. ': the momentum', momentum or 0.1, 0, 1)
  if affine == nil or check.type(self.className .. ': affine', affine, 'boolean') then
    self:addParameter('weight', gann.ones(features))
    self:addParameter('bias', gann.zeros(features))
  end
  self:addBuffer('running_mean', gann.zeros(features))
  self:addBuffer('running_var', gann.ones(features))
end

function BatchNormalization:settings(x)
  if check.tensor('the input', x):dim() ~= self.nDim then
    errors.raise('%s: the input is %s, but must have %d axes', self.className, x:size(), self.nDim)
  end
  return 1 - check.number('the momentum', self.momentum, 0, 1), self.eps
end

function BatchNormalization:tensors() return self.weight, self.bias, self.running_mean, self.running_var end

--- Normalises each channel of a batch of images; the arguments are BatchNormalization's.
nn.SpatialBatchNormalization = Module.class('nn.SpatialBatchNormalization', BatchNormalization)
nn.SpatialBatchNormalization.nDim = 4

--- Normalises each channel of a batch of volumes; the arguments are BatchNormalization's.
nn.VolumetricBatchNormalization = Module.class('nn.VolumetricBatchNormalization', BatchNormalization)
nn.VolumetricBatchNormalization.nDim = 5

---@class nn.SpatialPooling: nn.Pool
local SpatialPooling = Module.class('nn.SpatialPooling', Pool)
SpatialPooling.takesOneImage = true

function SpatialPooling:init(kW, kH, dW, dH, padW, padH)
  self.window = check.pair(self.className .. ': the window', { kH or kW, kW }, 1)
  local default = self.kind == C.GANN_POOL_MAX and self.window or { 1, 1 }
  self.strides = check.pair(self.className .. ': the stride', { dH or default[1], dW or default[2] }, 1)
  self.padding = check.pair(self.className .. ': the padding', { padH or 0, padW or 0 }, 0)
end

--- Keeps a last window that overhangs the image. Returns the layer.
---@return self
function SpatialPooling:ceil()
  self.edges = C.GANN_POOL_CEIL
  return self
end

--- Keeps only the windows that fit, as at first. Returns the layer.
---@return self
function SpatialPooling:floor()
  self.edges = C.GANN_POOL_FLOOR
  return self
end

function SpatialPooling:describe()
  return { ceil = self.edges == C.GANN_POOL_CEIL, exclude_pad = self.kind == C.GANN_POOL_AVERAGE }
end

function SpatialPooling:restore(description)
  if check.type('a pool', description, 'table').ceil then self:ceil() end
  if description.exclude_pad then self.kind = C.GANN_POOL_AVERAGE end
end

--- The largest value in each window: SpatialMaxPooling(kW, kH, dW, dH, padW, padH). The strides
--- default to the window.
nn.SpatialMaxPooling = Module.class('nn.SpatialMaxPooling', SpatialPooling)
nn.SpatialMaxPooling.kind = C.GANN_POOL_MAX

--- The mean of each window: SpatialAveragePooling(kW, kH, dW, dH, padW, padH). The strides default
--- to 1, and the padding counts as zeros.
nn.SpatialAveragePooling = Module.class('nn.SpatialAveragePooling', SpatialPooling)
nn.SpatialAveragePooling.kind = C.GANN_POOL_PADDED_AVERAGE

--- Leaves the padding out of the means. Returns the layer.
function nn.SpatialAveragePooling:setCountExcludePad()
  self.kind = C.GANN_POOL_AVERAGE
  return self
end

--- Counts the padding as zeros, as at first. Returns the layer.
function nn.SpatialAveragePooling:setCountIncludePad()
  self.kind = C.GANN_POOL_PADDED_AVERAGE
  return self
end

--- The largest value in each window of (batch, channels, time, height, width), or of one such volume:
--- VolumetricMaxPooling(kT, kW, kH, dT, dW, dH, padT, padW, padH). The strides default to the window.
nn.VolumetricMaxPooling = Module.class('nn.VolumetricMaxPooling', nn.SpatialMaxPooling)

--- The mean of each window of a volume, with VolumetricMaxPooling's arguments. The padding counts as zeros.
nn.VolumetricAveragePooling = Module.class('nn.VolumetricAveragePooling', nn.SpatialAveragePooling)

for _, Class in ipairs { nn.VolumetricMaxPooling, nn.VolumetricAveragePooling } do
  Class.spatialAxes = 3

  function Class:init(kT, kW, kH, dT, dW, dH, padT, padW, padH)
    local function sizes(what, least, time, width, height)
      what = ('%s: %s'):format(self.className, what)
      return { check.integer(what, time, least), check.integer(what, height, least), check.integer(what, width, least) }
    end
    self.window = sizes('the window', 1, kT, kW, kH)
    self.strides = sizes('the stride', 1, dT or kT, dW or kW, dH or kH)
    self.padding = sizes('the padding', 0, padT or 0, padW or 0, padH or 0)
  end
end

---@class nn.AdaptivePooling: nn.Pool
local AdaptivePooling = Module.class('nn.AdaptivePooling', Pool)
AdaptivePooling.edges, AdaptivePooling.takesOneImage = C.GANN_POOL_ADAPTIVE, true
fields.fix(AdaptivePooling, 'strides', 'padding', 'edges')

function AdaptivePooling:init(W, H) self.window = check.pair(self.className .. ': the size', { H or W, W }, 1) end

--- The largest value in each of W by H windows that cover an image of any size: SpatialAdaptiveMaxPooling(W, H).
nn.SpatialAdaptiveMaxPooling = Module.class('nn.SpatialAdaptiveMaxPooling', AdaptivePooling)
nn.SpatialAdaptiveMaxPooling.kind = C.GANN_POOL_MAX

--- The mean of each of those windows: SpatialAdaptiveAveragePooling(W, H).
nn.SpatialAdaptiveAveragePooling = Module.class('nn.SpatialAdaptiveAveragePooling', AdaptivePooling)
nn.SpatialAdaptiveAveragePooling.kind = C.GANN_POOL_AVERAGE

--- The largest value in each window of (batch, frames, features), or of one such sequence.
nn.TemporalMaxPooling = Module.class('nn.TemporalMaxPooling', Pool)
nn.TemporalMaxPooling.kind, nn.TemporalMaxPooling.takesOneImage = C.GANN_POOL_MAX, true
nn.TemporalMaxPooling.spatialAxes, nn.TemporalMaxPooling.channelsLast = 1, true

---@param kW integer
---@param dW? integer the stride, kW by default
function nn.TemporalMaxPooling:init(kW, dW)
  self.window = { 1, check.integer('TemporalMaxPooling: the window', kW, 1) }
  self.strides = { 1, check.integer('TemporalMaxPooling: the stride', dW or kW, 1) }
end

-- A layer that computes `onBatch`, and also takes a single image.
local ImageLayer = Module.class('nn.ImageLayer')

function ImageLayer:updateOutput(x)
  local axes = check.tensor('the input', x):dim()
  if axes == 3 then return self:onBatch(x:unsqueeze(1)):select(1, 1) end
  if axes ~= 4 then errors.raise('%s: the input is %s, but must have 3 or 4 axes', self.className, x:size()) end
  return self:onBatch(x)
end

---@class nn.SpatialPadding: nn.Module
---@field _mode integer
local SpatialPadding = Module.class('nn.SpatialPadding', ImageLayer)

function SpatialPadding:init(left, right, top, bottom)
  local function margin(value) return check.integer(self.className .. ': the padding', value or left) end
  self.before, self.after = { 0, 0, margin(top), margin(left) }, { 0, 0, margin(bottom), margin(right) }
end

function SpatialPadding:onBatch(x) return core.pad(x, self.before, self.after, self._mode) end

--- Adds zeros around images, or crops where a count is negative:
--- SpatialZeroPadding(left, right, top, bottom). The others default to `left`.
nn.SpatialZeroPadding = Module.class('nn.SpatialZeroPadding', SpatialPadding)
nn.SpatialZeroPadding._mode = C.GANN_PAD_ZEROS

--- Mirrors images about their edge pixels; the arguments are SpatialZeroPadding's.
nn.SpatialReflectionPadding = Module.class('nn.SpatialReflectionPadding', SpatialPadding)
nn.SpatialReflectionPadding._mode = C.GANN_PAD_REFLECT

--- Repeats the edge pixels of images; the arguments are SpatialZeroPadding's.
nn.SpatialReplicationPadding = Module.class('nn.SpatialReplicationPadding', SpatialPadding)
nn.SpatialReplicationPadding._mode = C.GANN_PAD_REPLICATE

--- Repeats each pixel `scale` times in both directions: SpatialUpSamplingNearest(scale).
nn.SpatialUpSamplingNearest = Module.class('nn.SpatialUpSamplingNearest', ImageLayer)

function nn.SpatialUpSamplingNearest:init(scale)
  self.scale = check.integer('SpatialUpSamplingNearest: the scale', scale, 1)
end

function nn.SpatialUpSamplingNearest:onBatch(x) return core.upsample(x, self.scale, self.scale, false, false) end

local function drop(self, x, wholeChannels)
  if check.number('the probability', self.p, 0, 1) > 0 and (self.train or self.stochasticInference) then
    return core.dropout(x, Dropping(self.p, self.rescales, 1, wholeChannels, false))
  end
  return self.rescales and x or core.scale(x, 1 - self.p)
end

local function setp(self, p)
  self.p = check.number(self.className .. ': the probability', p or 0.5, 0, 1)
  return self
end

--- In training, zeroes each value with probability p (0.5) and scales up the rest:
--- Dropout(p, v1, inplace, stochasticInference). With `v1`, evaluation scales down instead.
nn.Dropout = Module.class('nn.Dropout')

function nn.Dropout:init(p, v1, inplace, stochasticInference)
  check.inplace(self, inplace)
  self.rescales = not check.flag('nn.Dropout: v1', v1)
  self.stochasticInference = check.flag('nn.Dropout: stochasticInference', stochasticInference)
  setp(self, p)
end

function nn.Dropout:updateOutput(x) return drop(self, x, false) end

--- In training, zeroes whole channels with probability p (0.5); evaluation scales by 1 - p:
--- SpatialDropout(p, stochasticInference).
nn.SpatialDropout = Module.class('nn.SpatialDropout', ImageLayer)
nn.SpatialDropout.rescales = false

function nn.SpatialDropout:init(p, stochasticInference)
  self.stochasticInference = check.flag('nn.SpatialDropout: stochasticInference', stochasticInference)
  setp(self, p)
end

function nn.SpatialDropout:onBatch(x) return drop(self, x, true) end

for _, Class in ipairs { nn.Dropout, nn.SpatialDropout } do
  Class.setp, Class.restore = setp, setp
  function Class:describe() return self.p end
end

return nn
