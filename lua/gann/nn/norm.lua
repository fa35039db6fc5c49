-- The base of the real and the geometric batch norms. In a container, a norm also does the work of
-- a rectifier and a max pool that follow it.
local ffi = require 'ffi'
local core = require 'gann.core'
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
  local options = Normalization(self.blades, self.whitens, self.train, self.channelsLast, momentum, epsilon,
    negativeSlope or 1)
  local gamma, beta, mean, spread = self:tensors()
  return core.batch_norm(x, gamma, beta, mean, spread, options, pooling)
end

function Norm:updateOutput(x) return normalize(self, x) end

function Norm:fuse(x, layers, position)
  local activation = layers[position + 1]
  local negativeSlope = activation and not activation.isUsers and activation.negativeSlope
  local count = negativeSlope and 2 or 1
  local follower = layers[position + count]
  local pooling = follower and follower.fusedPooling and follower:fusedPooling(x) or nil
  return normalize(self, x, negativeSlope, pooling), pooling and count + 1 or count
end

return Norm
