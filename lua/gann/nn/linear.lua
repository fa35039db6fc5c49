-- Torch7's linear layers: the one-blade case of the geometric ones, with no axis of blades.
local ffi = require 'ffi'
local Affine = require 'gann.nn.affine'
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local core = require 'gann.core'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'

---@class nn
local nn = {}

local ConvOptions = ffi.typeof('gann_conv_options')

---@class nn.RealAffine: nn.Affine
---@field _fanIn integer
local RealAffine = Module.class('nn.RealAffine', Affine)
RealAffine.algebra = Algebra.REAL
fields.fix(RealAffine, 'algebra', 'inputSize', 'outputSize', 'nInputPlane', 'nOutputPlane', 'kT', 'kW', 'kH',
  'inputFrameSize', 'outputFrameSize')

local function addParameters(self, shape, outputs, fanIn)
  self._fanIn = fanIn
  self:addParameter('weight', gann.zeros(unpack(shape)))
  self:addParameter('bias', gann.zeros(outputs))
  self:reset()
end

--- Draws the weight and the bias afresh: uniform, with deviation `stdv` or within 1 / sqrt(fan-in).
---@param stdv? number
---@return self
function RealAffine:reset(stdv)
  local bound = stdv and check.number('reset: the deviation', stdv, 0) * math.sqrt(3) or self._fanIn ^ -0.5
  self.weight:detach():uniform(-bound, bound)
  if self.bias then self.bias:detach():uniform(-bound, bound) end
  return self
end

--- Removes the bias.
---@return self
function RealAffine:noBias()
  self.bias = nil
  return self
end

function RealAffine:describe() return { bias = type(self.bias) ~= 'nil' } end

function RealAffine:restore(description)
  if not description.bias then self:noBias() end
end

-- Checks a whole-number argument, and stores it under Torch7's name for it.
local function keep(self, name, value, least)
  self[name] = check.integer(('%s: %s'):format(self.className, name), value, least)
  return self[name]
end

--- x W^T + b, over the last axis. The weight is (outputSize, inputSize).
---@class nn.Linear: nn.RealAffine
---@overload fun(inputSize: integer, outputSize: integer, bias?: boolean): nn.Linear
nn.Linear = Module.class('nn.Linear', RealAffine)

---@param inputSize integer
---@param outputSize integer
---@param bias? boolean true by default
function nn.Linear:init(inputSize, outputSize, bias)
  keep(self, 'inputSize', inputSize, 1)
  keep(self, 'outputSize', outputSize, 1)
  addParameters(self, { outputSize, inputSize }, outputSize, inputSize)
  if type(bias) ~= 'nil' and not check.type('nn.Linear: bias', bias, 'boolean') then self:noBias() end
end

function nn.Linear:product(x, fusion) return core.dense(self.algebra.handle, x, self.weight, self.bias, fusion) end

--- A convolution of (batch, planes, height, width), or of one such image. The weight is
--- (nOutputPlane, nInputPlane, kH, kW).
---@class nn.SpatialConvolution: nn.RealAffine
---@field [string] any
---@overload fun(nInputPlane: integer, nOutputPlane: integer, kW: integer, kH: integer, ...: integer): nn.Module
nn.SpatialConvolution = Module.class('nn.SpatialConvolution', RealAffine)

local function keepWindow(self, nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
  keep(self, 'nInputPlane', nInputPlane, 1)
  keep(self, 'nOutputPlane', nOutputPlane, 1)
  keep(self, 'kW', kW, 1)
  keep(self, 'kH', kH, 1)
  keep(self, 'dW', dW or 1, 1)
  keep(self, 'dH', dH or 1, 1)
  keep(self, 'padW', padW or 0, 0)
  keep(self, 'padH', padH or self.padW, 0)
end

-- A field that the user may have set since the layer was made.
local function whole(self, name, default) return check.integer(name, self[name] or default) end

local function spatialOptions(self)
  local padH, padW = whole(self, 'padH'), whole(self, 'padW')
  return ConvOptions {
    axes = 2,
    groups = 1,
    strides = { whole(self, 'dH'), whole(self, 'dW') },
    dilation = { whole(self, 'dilationH', 1), whole(self, 'dilationW', 1) },
    padding = { { padH, padH }, { padW, padW } },
    output_padding = { whole(self, 'adjH', 0), whole(self, 'adjW', 0) },
  }
end

-- Runs a convolution of batches with `axes` axes on one of those, or on a single sample.
local function onBatch(self, convolve, axes, x, weight, ...)
  local single = check.tensor(self.className .. ': the input', x):dim() == axes - 1
  local y = convolve(self.algebra.handle, single and x:unsqueeze(1) or x, weight, self.bias, ...)
  return single and y:select(1, 1) or y
end

---@param nInputPlane integer
---@param nOutputPlane integer
---@param kW integer
---@param kH integer
---@param dW? integer the strides, 1 by default
---@param dH? integer
---@param padW? integer zeros on each side, 0 by default
---@param padH? integer padW by default
function nn.SpatialConvolution:init(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
  keepWindow(self, nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
  addParameters(self, { nOutputPlane, nInputPlane, kH, kW }, nOutputPlane, nInputPlane * kH * kW)
end

function nn.SpatialConvolution:product(x, fusion)
  return onBatch(self, core.conv, 4, x, self.weight, spatialOptions(self), fusion)
end

--- SpatialConvolution, with two more arguments: dilationW and dilationH, the steps between its taps.
---@class nn.SpatialDilatedConvolution: nn.SpatialConvolution
---@overload fun(nInputPlane: integer, nOutputPlane: integer, kW: integer, kH: integer, ...: integer): nn.Module
nn.SpatialDilatedConvolution = Module.class('nn.SpatialDilatedConvolution', nn.SpatialConvolution)

function nn.SpatialDilatedConvolution:init(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH, dilationW, dilationH)
  keep(self, 'dilationW', dilationW or 1, 1)
  keep(self, 'dilationH', dilationH or 1, 1)
  nn.SpatialConvolution.init(self, nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
end

--- The transpose of SpatialConvolution, with two more arguments: adjW and adjH, cells added to the
--- output. The weight is (nInputPlane, nOutputPlane, kH, kW).
---@class nn.SpatialFullConvolution: nn.RealAffine
---@overload fun(nInputPlane: integer, nOutputPlane: integer, kW: integer, kH: integer, ...: integer): nn.Module
nn.SpatialFullConvolution = Module.class('nn.SpatialFullConvolution', RealAffine)
nn.SpatialFullConvolution.transposed = true

function nn.SpatialFullConvolution:init(nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH, adjW, adjH)
  keepWindow(self, nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH)
  keep(self, 'adjW', adjW or 0, 0)
  keep(self, 'adjH', adjH or 0, 0)
  addParameters(self, { nInputPlane, nOutputPlane, kH, kW }, nOutputPlane, nInputPlane * kH * kW)
end

function nn.SpatialFullConvolution:product(x, fusion)
  return onBatch(self, core.conv_transpose, 4, x, self.weight, spatialOptions(self), fusion)
end

--- A convolution of (batch, planes, time, height, width), or of one such volume. The weight is
--- (nOutputPlane, nInputPlane, kT, kH, kW).
---@class nn.VolumetricConvolution: nn.RealAffine
---@field [string] any
---@overload fun(nInputPlane: integer, nOutputPlane: integer, kT: integer, kW: integer, ...: integer): nn.Module
nn.VolumetricConvolution = Module.class('nn.VolumetricConvolution', RealAffine)

local function keepDepth(self, kT, dT, padT)
  keep(self, 'kT', kT, 1)
  keep(self, 'dT', dT or 1, 1)
  keep(self, 'padT', padT or 0, 0)
end

local function volumetricOptions(self)
  return ConvOptions {
    axes = 3,
    groups = 1,
    strides = { self.dT, self.dH, self.dW },
    dilation = { 1, 1, 1 },
    padding = { { self.padT, self.padT }, { self.padH, self.padH }, { self.padW, self.padW } },
    output_padding = { self.adjT or 0, self.adjH or 0, self.adjW or 0 },
  }
end

---@param nInputPlane integer
---@param nOutputPlane integer
---@param kT integer
---@param kW integer
---@param kH integer
---@param dT? integer the strides, 1 by default
---@param dW? integer
---@param dH? integer
---@param padT? integer zeros on each side, 0 by default
---@param padW? integer padT by default
---@param padH? integer padW by default
function nn.VolumetricConvolution:init(nInputPlane, nOutputPlane, kT, kW, kH, dT, dW, dH, padT, padW, padH)
  keepDepth(self, kT, dT, padT)
  keepWindow(self, nInputPlane, nOutputPlane, kW, kH, dW, dH, padW or padT, padH)
  addParameters(self, { nOutputPlane, nInputPlane, kT, kH, kW }, nOutputPlane, nInputPlane * kT * kH * kW)
end

function nn.VolumetricConvolution:product(x, fusion)
  return onBatch(self, core.conv, 5, x, self.weight, volumetricOptions(self), fusion)
end

--- The transpose of VolumetricConvolution, with three more arguments: adjT, adjW and adjH, cells added to the
--- output. Each padding is 0 by default. The weight is (nInputPlane, nOutputPlane, kT, kH, kW).
---@class nn.VolumetricFullConvolution: nn.RealAffine
---@field [string] any
---@overload fun(nInputPlane: integer, nOutputPlane: integer, kT: integer, kW: integer, ...: integer): nn.Module
nn.VolumetricFullConvolution = Module.class('nn.VolumetricFullConvolution', RealAffine)
nn.VolumetricFullConvolution.transposed = true

function nn.VolumetricFullConvolution:init(nInputPlane, nOutputPlane, kT, kW, kH, dT, dW, dH, padT, padW, padH,
                                           adjT, adjW, adjH)
  keepDepth(self, kT, dT, padT)
  keepWindow(self, nInputPlane, nOutputPlane, kW, kH, dW, dH, padW, padH or 0)
  keep(self, 'adjT', adjT or 0, 0)
  keep(self, 'adjW', adjW or 0, 0)
  keep(self, 'adjH', adjH or 0, 0)
  addParameters(self, { nInputPlane, nOutputPlane, kT, kH, kW }, nOutputPlane, nInputPlane * kT * kH * kW)
end

function nn.VolumetricFullConvolution:product(x, fusion)
  return onBatch(self, core.conv_transpose, 5, x, self.weight, volumetricOptions(self), fusion)
end

--- A convolution of (batch, frames, inputFrameSize), or of one such sequence. The weight is
--- (outputFrameSize, kW * inputFrameSize).
---@class nn.TemporalConvolution: nn.RealAffine
---@field [string] any
---@overload fun(inputFrameSize: integer, outputFrameSize: integer, kW: integer, dW?: integer): nn.Module
nn.TemporalConvolution = Module.class('nn.TemporalConvolution', RealAffine)

---@param inputFrameSize integer
---@param outputFrameSize integer
---@param kW integer
---@param dW? integer the stride, 1 by default
function nn.TemporalConvolution:init(inputFrameSize, outputFrameSize, kW, dW)
  keep(self, 'outputFrameSize', outputFrameSize, 1)
  keep(self, 'dW', dW or 1, 1)
  local fanIn = keep(self, 'inputFrameSize', inputFrameSize, 1) * keep(self, 'kW', kW, 1)
  addParameters(self, { outputFrameSize, fanIn }, outputFrameSize, fanIn)
end

function nn.TemporalConvolution:product(x, fusion)
  local weight = self.weight:view(self.outputFrameSize, self.kW, self.inputFrameSize):transpose(2, 3)
  local strides = { whole(self, 'dW') }
  local options = ConvOptions { axes = 1, channels_last = true, groups = 1, strides = strides, dilation = { 1 } }
  return onBatch(self, core.conv, 3, x, weight, options, fusion)
end

return nn
