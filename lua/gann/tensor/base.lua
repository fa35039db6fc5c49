-- The tables that the other files fill with tensor methods and gann.* functions, and what they share.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local pack = require 'gann.pack'
local recording = require 'gann.recording'
local views = require 'gann.tensor.views'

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
base.PRECISIONS = { float32 = C.GANN_PRECISION_FLOAT32, tf32 = C.GANN_PRECISION_TF32, bf16 = C.GANN_PRECISION_BF16 }
base.PRECISION_NAMES = { [0] = 'float32', 'tf32', 'bf16' }

--- The longest list of views that one call makes.
base.MOST_PIECES = 2 ^ 24

--- Marks a list as a shape, which constructors read as sizes and not as values.
base.Shape = {
  __tostring = function(shape) return table.concat(shape, 'x') end,
  __eq = function(a, b)
    for i = 1, #a + 1 do
      if a[i] ~= b[i] then return false end
    end
    return true
  end,
}

-- Apart from `base.sizes`, since LuaJIT cannot compile the way out of a loop in a function that takes `...`.
local function checkSizes(sizes, count)
  for i = 1, count do sizes[i] = check.integer('a size', sizes[i]) end
  return sizes
end

--- Sizes given one by one, or as a list.
---@param ... integer|integer[]
---@return integer[]
function base.sizes(...)
  local count = select('#', ...)
  if count == 1 and type((...)) == 'table' then return check.list('the sizes', (...)) end
  return checkSizes(pack.list(...), count)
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
  d = check.integer('an axis', d)
  local count = core.ndim(x)
  local axis = d < 0 and count + d or d - 1
  if axis < 0 or axis >= count then
    errors.raise('there is no axis %d in %s', d, count > 0 and tostring(x:size()) or 'a scalar')
  end
  return axis
end

--- A tensor with axes as it is. A number, or a tensor with none, as a tensor with the dtype and device of `like`.
---@param like gann.Tensor
---@param value gann.Tensor|number
---@return gann.Tensor
function base.operand(like, value)
  if type(value) == 'number' then return core.full({}, value, core.dtype_of(like), core.device_of(like)) end
  if not handles.isTensor(value) then check.refuse('an operand', 'a tensor or a number', value) end
  if C.gann_ndim(value) > 0 then return value end
  if core.dtype_of(like) == core.dtype_of(value) or like:isFloating() then return value:typeAs(like) end
  return core.full({}, value:item(), core.dtype_of(like), core.device_of(like)) -- refuses what does not fit
end

--- Whether a value is a tensor with no axes whose gradient would be lost if it were read as a number.
---@param value any
---@return boolean
function base.isLearned(value)
  return check.isScalar(value) and recording.isOn() and (core.has_history(value) or core.requires_grad(value))
end

local function isWhole(value)
  if type(value) == 'number' then return value % 1 == 0 and math.abs(value) <= 2 ^ 53 end
  return not value:isFloating()
end

-- The dtype for arithmetic on two numbers, of which `a` is a tensor: bytes do not wrap, and counts do not round.
local function scalarDtype(a, b)
  if not handles.isTensor(b) and type(b) ~= 'number' then check.refuse('an operand', 'a tensor or a number', b) end
  local other = handles.isTensor(b) and b:isFloating() and b:dtype()
  if a:isFloating() then return other == 'float64' and other or a:dtype() end
  return other or isWhole(b) and 'int64' or 'float64'
end

--- Two operands, of which one may be a number, as tensors that can be combined.
---@param a gann.Tensor|number
---@param b gann.Tensor|number
---@return gann.Tensor a, gann.Tensor b
function base.operands(a, b)
  local aIsTensor = handles.isTensor(a)
  ---@cast a gann.Tensor
  ---@cast b gann.Tensor
  if aIsTensor and C.gann_ndim(a) > 0 then return a, base.operand(a, b) end
  if not aIsTensor then check.tensor('one operand', b) end
  if handles.isTensor(b) and C.gann_ndim(b) > 0 then return base.operand(b, a), b end
  if not aIsTensor then
    b = b:to(scalarDtype(b, a))
    return base.operand(b, a), b
  end
  a = a:to(scalarDtype(a, b), handles.isTensor(b) and b:device() ~= 'cpu' and b:device() or nil)
  return a, base.operand(a, b)
end

--- Indices for x as a tensor. A list, or a vector on the CPU, names the slices of a tensor on any device.
---@param x gann.Tensor
---@param indices gann.Tensor|integer[]
---@return gann.Tensor
function base.indicesFor(x, indices)
  if check.isScalar(indices) then indices = { indices } end
  if type(indices) == 'table' then indices = gann.LongTensor(indices) end
  return x:device() ~= 'cpu' and handles.isTensor(indices) and indices:to(nil, x:device()) or indices
end

--- What arithmetic in place returns: the tensor itself, but for a parameter a handle that refuses
--- gradients, since the arithmetic was not recorded.
---@param x gann.Tensor
---@return gann.Tensor
function base.written(x)
  return recording.isOn() and C.gann_is_parameter(x) and core.after_overwrite(x) or x
end

--- Copies an operation's result into x. An empty x takes the result's shape, as in Torch7.
---@param x gann.Tensor
---@param result gann.Tensor
---@return gann.Tensor
function base.setTo(x, result)
  if core.numel(x) == 0 then core.rebind(x, gann.full(result:size(), 0, x:dtype(), x:device())) end
  errors.check(x:isSameSizeAs(result), 'a %s result does not fit into %s', result:size(), x:size())
  views.write(core.copy, x, result)
  return base.written(x)
end

return base
