-- The base of the equivariant layers. Each class takes a space, {algebra =}, before the arguments that users give.
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local Module = require 'gann.nn.module'

---@class equivariant.Layer: nn.Module
---@field algebra upstride.Algebra
local Layer = Module.class('equivariant.Layer')
fields.fix(Layer, 'algebra', 'units')

---@param space {algebra: upstride.Algebra}
function Layer:init(space)
  self.algebra = Algebra.check(self.className, check.type(self.className .. ': the space', space, 'table').algebra)
end

local layer = { Layer = Layer }

--- The size of a tensor's last axis, which must have some channels.
---@param self equivariant.Layer
---@param what string
---@param tensor any
---@param leastAxes integer
---@return integer
function layer.channelsOf(self, what, tensor, leastAxes)
  check.tensor(('%s: %s'):format(self.className, what), tensor)
  errors.check(tensor:dim() >= leastAxes and tensor:size(-1) > 0,
    '%s: %s is %s, but must have %d axes and some channels', self.className, what, tensor:size(), leastAxes)
  return tensor:size(-1)
end

function Layer:sizeOfInput(x)
  local channels, blades = layer.channelsOf(self, 'the input', x, 2), self.algebra.size
  errors.check(x:size(1) % blades == 0, '%s: the input is %s, but must be (%d blades x rows, channels)', self.className,
    x:size(), blades)
  return channels
end

return layer
