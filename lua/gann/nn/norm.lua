-- The base of the batch norms, for any number of blades. Its kernel can also rectify and max-pool the result.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local fusion = require 'gann.nn.fusion'
local Module = require 'gann.nn.module'

local Normalization = ffi.typeof('gann_normalization')

---@class nn.Norm: nn.Module
---@field blades integer
---@field whitens boolean
---@field channelsLast boolean
---@field settings fun(self: any, x: gann.Tensor): number, number the share that running statistics keep, and epsilon
---@field tensors fun(self: any): gann.Tensor?, gann.Tensor?, gann.Tensor, gann.Tensor gamma, beta, mean and spread
local Norm = Module.class('nn.Norm')
Norm.blades, Norm.whitens, Norm.channelsLast = 1, false, false

local function normalize(self, x, negativeSlope, pooling)
  self:buildFor(x)
  local momentum, epsilon = self:settings(x)
  local options = Normalization(self.blades, self.whitens, self.train, self.channelsLast,
    check.number('the momentum', momentum), check.number('epsilon', epsilon), negativeSlope or 1)
  local gamma, beta, mean, spread = self:tensors()
  return core.batch_norm(x, gamma, beta, mean, spread, options, pooling)
end

function Norm:updateOutput(x) return normalize(self, x) end

fusion.declare(Norm, 'norm')

function Norm:addStep(steps, _)
  steps.runner = self
  return true
end

function Norm:runSteps(steps, x) return normalize(self, x, steps.slope, steps.pooling) end

return Norm
