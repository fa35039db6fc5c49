-- The real norms that take their statistics from each sample.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'

local C = core.C
local SampleNorm = ffi.typeof('gann_sample_norm')

---@class nn
local nn = {}

local function begin(self, sizes, eps, affine, shifts)
  self.eps = check.number(self.className .. ': eps', type(eps) == 'nil' and self.eps or eps, 0)
  if type(affine) ~= 'nil' and not check.type(self.className .. ': affine', affine, 'boolean') then return end
  self:addParameter('weight', gann.ones(sizes))
  if shifts then self:addParameter('bias', gann.zeros(sizes)) end
end

local function settings(self, x)
  self:buildFor(x)
  return SampleNorm(self._kind, 1, check.number('eps', self.eps))
end

--- Gives each sample mean 0 and variance 1 over its last axes, then a learned scale and shift.
---@class nn.LayerNorm: nn.Module
---@field weight? gann.Tensor
---@field bias? gann.Tensor
---@overload fun(size: integer|integer[], eps?: number, affine?: boolean): nn.LayerNorm
nn.LayerNorm = Module.class('nn.LayerNorm')
nn.LayerNorm.eps, nn.LayerNorm._kind = 1e-5, C.GANN_STANDARDIZE
fields.fix(nn.LayerNorm, 'size')

---@param size integer|integer[] of the last axis, or of the last few
---@param eps? number 1e-5 by default, or 1e-6 for RMSNorm
---@param affine? boolean whether to learn parameters; true by default
function nn.LayerNorm:init(size, eps, affine)
  local what, sizes = self.className .. ': the size', {}
  for i, each in ipairs(type(size) == 'table' and check.list(what, size) or { size }) do
    sizes[i] = check.integer(what, each, 1)
  end
  if #sizes == 0 then check.refuse(what, 'a number or a list of them', size) end
  self.size = sizes
  begin(self, sizes, eps, affine, self._kind == C.GANN_STANDARDIZE)
end

function nn.LayerNorm:updateOutput(x)
  local options = settings(self, x)
  return core.layer_norm(x, self.weight, self.bias, self.size, options)
end

--- Gives each sample mean square 1 over its last axes, then a learned scale. The arguments are LayerNorm's.
---@class nn.RMSNorm: nn.LayerNorm
---@overload fun(size: integer|integer[], eps?: number, affine?: boolean): nn.RMSNorm
nn.RMSNorm = Module.class('nn.RMSNorm', nn.LayerNorm)
nn.RMSNorm.eps, nn.RMSNorm._kind = 1e-6, C.GANN_ROOT_MEAN_SQUARE

--- Normalises each group of a sample's channels over all positions, then scales and shifts each channel. The input
--- is (batch, channels, ...).
---@class nn.GroupNorm: nn.Module
---@field weight? gann.Tensor
---@field bias? gann.Tensor
---@overload fun(groups: integer, channels: integer, eps?: number, affine?: boolean): nn.GroupNorm
nn.GroupNorm = Module.class('nn.GroupNorm')
nn.GroupNorm.eps, nn.GroupNorm._kind = 1e-5, C.GANN_STANDARDIZE
fields.fix(nn.GroupNorm, 'channels')

---@param groups integer
---@param channels integer
---@param eps? number 1e-5 by default
---@param affine? boolean whether to learn a weight and a bias; true by default
function nn.GroupNorm:init(groups, channels, eps, affine)
  self.groups = check.integer('nn.GroupNorm: the number of groups', groups, 1)
  self.channels = check.integer('nn.GroupNorm: the number of channels', channels, 1)
  errors.check(self.channels % self.groups == 0, 'nn.GroupNorm: %d channels do not make %d groups', self.channels,
    self.groups)
  begin(self, { self.channels }, eps, affine, true)
end

function nn.GroupNorm:updateOutput(x)
  local options = settings(self, x)
  if check.tensor('the input', x):dim() < 2 or x:size(2) ~= self.channels then
    errors.raise('nn.GroupNorm: the input is %s, but must be (batch, %d, ...)', x:size(), self.channels)
  end
  return core.group_norm(x, self.weight, self.bias, self.groups, false, options)
end

return nn
