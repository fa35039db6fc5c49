-- The base of the batch norms, for any number of blades. Its kernel can rectify the result, and then max-pool it, or
-- add a residual and apply any activation.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local fusion = require 'gann.nn.fusion'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'

local C = core.C
local Normalization = ffi.typeof('gann_normalization')

---@class nn.Norm: nn.Module
---@field blades integer
---@field whitens boolean
---@field channelsLast boolean
---@field settings fun(self: any, x: gann.Tensor): number, number the share that running statistics keep, and epsilon
---@field tensors fun(self: any): gann.Tensor?, gann.Tensor?, gann.Tensor, gann.Tensor gamma, beta, mean and spread
local Norm = Module.class('nn.Norm')
Norm.blades, Norm.whitens, Norm.channelsLast = 1, false, false

-- Calls a C function whose first arguments are those of gann_batch_norm.
local function normalize(fn, self, x, negativeSlope, ...)
  self:buildFor(x)
  local momentum, epsilon = self:settings(x)
  local options = Normalization(self.blades, self.whitens, self.train, self.channelsLast,
    check.number('the momentum', momentum), check.number('epsilon', epsilon), negativeSlope or 1)
  local gamma, beta, mean, spread = self:tensors()
  return fn(x, gamma, beta, mean, spread, options, ...)
end

function Norm:updateOutput(x) return normalize(core.batch_norm, self, x, nil, nil) end

fusion.declare(Norm, 'norm')

function Norm:addStep(steps, _)
  steps.runner, steps.after = self, {}
  return true
end

local function isAlike(x, residual)
  return handles.isTensor(x) and handles.isTensor(residual) and x:isSameSizeAs(residual)
    and x:dtype() == residual:dtype() and x:device() == residual:device()
end

local IDENTITY = { op = C.GANN_RECTIFY, alpha = 1, beta = 0 }

function Norm:runSteps(steps, x)
  local after = steps.after
  local first = after[1] or IDENTITY
  local slope = first.op == C.GANN_RECTIFY and first.alpha >= 0 and first.alpha or nil
  local rest = slope and 2 or 1
  if #after < rest then return normalize(core.batch_norm, self, x, slope, steps.pooling) end
  local adds = not after[rest].op
  local last = adds and rest + 1 or rest
  if #after > last or adds and not isAlike(x, steps.residual) then return nil end
  local f = after[last] or IDENTITY
  return normalize(core.batch_norm_then, self, x, slope, steps.residual, f.op, f.alpha, f.beta)
end

return Norm
