-- The base of the pools, for any number of blades.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local Module = require 'gann.nn.module'

local C = core.C
local Pooling = ffi.typeof('gann_pooling')

--- The fields mirror gann_pooling in gann/layers.h.
---@class nn.Pool: nn.Module
---@field kind integer
---@field edges integer
---@field window integer[] height and width, after the depth if there is one, as are the next two
---@field strides integer[]
---@field padding? integer[]
---@field blades integer
---@field spatialAxes integer
---@field channelsLast boolean
---@field takesOneImage? boolean the batch axis is optional
local Pool = Module.class('nn.Pool')
Pool.edges, Pool.blades, Pool.spatialAxes, Pool.channelsLast = C.GANN_POOL_FLOOR, 1, 2, false
fields.fix(Pool, 'spatialAxes')

-- Copies a field, which the user may have set since the layer was made, to the end of a C array.
local function readSizes(self, name, array, default)
  local sizes, count = self[name], math.max(self.spatialAxes, 2)
  for i = 1, count do
    local size = not sizes and default or type(sizes) == 'table' and #sizes == count and sizes[i]
    if type(size) ~= 'number' then
      local expected = count == 2 and 'a list {rows, columns}' or 'a list {depth, rows, columns}'
      check.refuse(('%s: the field %s'):format(self.className, name), expected, sizes)
    end
    array[C.GANN_MAX_SPATIAL_AXES - count + i - 1] = check.integer(name, size)
  end
end

--- The layer as C takes it.
---@return ffi.cdata*
function Pool:pooling()
  local pooling = Pooling(self.kind, self.edges) --[[@as any]]
  readSizes(self, 'window', pooling.size, 1)
  readSizes(self, 'strides', pooling.stride, 1)
  readSizes(self, 'padding', pooling.padding, 0)
  pooling.blades, pooling.spatial_axes, pooling.channels_last = self.blades, self.spatialAxes, self.channelsLast
  return pooling
end

function Pool:updateOutput(x)
  if self.takesOneImage and check.tensor('the input', x):dim() == self.spatialAxes + 1 then
    return core.pool(x:unsqueeze(1), self:pooling()):select(1, 1)
  end
  return core.pool(x, self:pooling())
end

fusion.declare(Pool, 'pool')

function Pool:addStep(steps, x)
  if self.kind ~= C.GANN_POOL_MAX or self.spatialAxes > 2 then return false end
  if #steps.after > (steps.slope and 1 or 0) then return false end
  if check.tensor('the input', x):dim() ~= self.spatialAxes + 2 then return false end
  -- An image smaller than the window runs unfused, so that the error names this layer.
  local pooling = self:pooling()
  local columns = x:size(self.channelsLast and -2 or -1)
  local rows = self.spatialAxes == 2 and x:size(self.channelsLast and 2 or 3) or 1
  if rows < self.window[1] or columns < self.window[2] then return false end
  steps.pooling = pooling
  return true
end

return Pool
