-- The tables that the other files fill with tensor methods and gann.* functions, and what they share.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'

local C = core.C

---@class gann.Tensor
---@field [integer|table|gann.Tensor] any
---@operator add(gann.Tensor|number): gann.Tensor
---@operator sub(gann.Tensor|number): gann.Tensor
---@operator mul(gann.Tensor|number): gann.Tensor
---@operator div(gann.Tensor|number): gann.Tensor
---@operator mod(gann.Tensor|number): gann.Tensor
---@operator pow(gann.Tensor|number): gann.Tensor
---@operator unm: gann.Tensor
local Tensor = {}

---@class gann
local gann = {}

---@alias gann.Dtype 'float32'|'float64'|'int64'|'uint8'
---@alias gann.Device 'cpu'|'cuda'

local base = { Tensor = Tensor, gann = gann }

base.DTYPES = { float32 = C.GANN_FLOAT32, float64 = C.GANN_FLOAT64, int64 = C.GANN_INT64, uint8 = C.GANN_UINT8 }
base.DEVICES = { cpu = C.GANN_CPU, cuda = C.GANN_CUDA }

--- Marks a list as a shape, which constructors read as sizes and not as values.
base.Shape = {
  __tostring = function(shape) return table.concat(shape, 'x') end,
  __eq = function(a, b) return table.concat(a, 'x') == table.concat(b, 'x') end,
}

--- Sizes given one by one, or as a list.
---@param ... integer|integer[]
---@return integer[]
function base.sizes(...)
  local count = select('#', ...)
  if count == 1 and type((...)) == 'table' then return (...) --[[@as integer[] ]] end
  local sizes = { ... }
  for i = 1, count do check.integer('a size', sizes[i]) end
  return sizes
end

--- The product of sizes `first` (1) to `last` (all) of a shape.
---@param sizes integer[]
---@param first? integer
---@param last? integer
---@return integer
function base.product(sizes, first, last)
  local result = 1
  for i = first or 1, last or #sizes do result = result * sizes[i] end
  return result
end

--- C's number for axis `d` of x, where a negative `d` counts from the end.
---@param x gann.Tensor
---@param d integer
---@return integer
function base.axis(x, d)
  local count = core.ndim(x)
  local axis = check.integer('an axis', d) < 0 and count + d or d - 1
  if axis < 0 or axis >= count then
    errors.raise('there is no axis %d in %s', d, count > 0 and tostring(x:size()) or 'a scalar')
  end
  return axis
end

--- A tensor as it is, or a number as a tensor that goes with `like`.
---@param like gann.Tensor
---@param value gann.Tensor|number
---@return gann.Tensor
function base.operand(like, value)
  if handles.isTensor(value) then return value --[[@as gann.Tensor]] end
  if type(value) ~= 'number' then check.refuse('an operand', 'a tensor or a number', value) end
  return core.full({}, value, core.dtype_of(like), core.device_of(like))
end

--- Refuses an argument past the last, which means that the first was Torch7's place for the result. The
--- indices that x:max(d) returns beside its values may tag along.
---@param surplus any
function base.refuseSurplus(surplus)
  if type(surplus) == 'nil' or handles.isTensor(surplus) and core.dtype_of(surplus) == C.GANN_INT64 then return end
  errors.raise('there is an argument too many; for a result in a tensor of yours, write result:copy(gann.f(...))')
end

--- What arithmetic in place returns: the tensor itself, but for a parameter a handle that refuses
--- gradients, since the arithmetic was not recorded.
---@param x gann.Tensor
---@return gann.Tensor
function base.written(x)
  return C.gann_is_recording() and C.gann_is_parameter(x) and core.after_overwrite(x) or x
end

--- Copies an operation's result into x. An empty x takes the result's shape, as in Torch7.
---@param x gann.Tensor
---@param result gann.Tensor
---@return gann.Tensor
function base.setTo(x, result)
  if core.numel(x) == 0 then core.rebind(x, x:new(result:size())) end
  errors.check(x:isSameSizeAs(result), 'a %s result does not fit into %s', result:size(), x:size())
  core.copy(x, result)
  return base.written(x)
end

return base
