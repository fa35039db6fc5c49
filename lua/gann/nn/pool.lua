-- The base of the real and the geometric pools.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local Module = require 'gann.nn.module'

local C = core.C
local Pooling = ffi.typeof('gann_pooling')

--- The fields mirror gann_pooling in gann/layers.h.
---@class nn.Pool: nn.Module
---@field kind integer
---@field edges integer
---@field window integer[] height and width, as are the next two
---@field strides integer[]
---@field padding integer[]
---@field blades integer
---@field spatialAxes integer
---@field channelsLast boolean
---@field takesOneImage? boolean the batch axis is optional
local Pool = Module.class('nn.Pool')
Pool.edges, Pool.window, Pool.strides, Pool.padding = C.GANN_POOL_FLOOR, { 1, 1 }, { 1, 1 }, { 0, 0 }
Pool.blades, Pool.spatialAxes, Pool.channelsLast = 1, 2, false

--- The layer as C takes it.
---@return ffi.cdata*
function Pool:pooling()
  local pooling = Pooling(self.kind, self.edges) --[[@as any]]
  for i = 1, 2 do
    pooling.size[i - 1], pooling.stride[i - 1] = self.window[i], self.strides[i]
    pooling.padding[i - 1] = self.padding[i]
  end
  pooling.blades, pooling.spatial_axes, pooling.channels_last = self.blades, self.spatialAxes, self.channelsLast
  return pooling
end

--- The pooling that a norm of `x` may do in this layer's place, if any.
---@param x gann.Tensor
---@return ffi.cdata*?
function Pool:fusedPooling(x)
  local plain = self.updateOutput == Pool.updateOutput and self.kind == C.GANN_POOL_MAX
  if not plain or check.tensor('the input', x):dim() ~= self.spatialAxes + 2 then return nil end
  -- An image that is too small is left to this layer, so that the error names it.
  local columns = x:size(self.channelsLast and -2 or -1)
  local rows = self.spatialAxes == 2 and x:size(self.channelsLast and 2 or 3) or 1
  return rows >= self.window[1] and columns >= self.window[2] and self:pooling() or nil
end

function Pool:updateOutput(x)
  if self.takesOneImage and check.tensor('the input', x):dim() == self.spatialAxes + 1 then
    return core.pool(x:unsqueeze(1), self:pooling()):select(1, 1)
  end
  return core.pool(x, self:pooling())
end

return Pool
