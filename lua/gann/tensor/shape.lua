-- Asking about a tensor's shape, and viewing or joining tensors.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local recording = require 'gann.recording'
local signatures = require 'gann.signatures'
local views = require 'gann.tensor.views'

local C, MOST_PIECES, axisOf, disclose = core.C, base.MOST_PIECES, base.axis, recording.disclose
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

local function inverted(map)
  local names = {}
  for name, number in pairs(map) do names[number] = name end
  return names
end

local DTYPE_NAMES, DEVICE_NAMES = inverted(base.DTYPES), inverted(base.DEVICES)

--- 'float32', 'float64', 'int64' or 'uint8'.
---@return gann.Dtype
function Tensor:dtype() return DTYPE_NAMES[core.dtype_of(self)] end

--- 'cpu' or 'cuda'.
---@return gann.Device
function Tensor:device() return DEVICE_NAMES[core.device_of(self)] end

--- Whether the dtype is float32 or float64.
---@return boolean
function Tensor:isFloating() return core.dtype_of(self) <= C.GANN_FLOAT64 end

--- The number of axes.
---@return integer
function Tensor:dim() return core.ndim(self) end
Tensor.nDimension = Tensor.dim

--- The number of elements.
---@return integer
function Tensor:nElement() return disclose(core.numel(self)) end
Tensor.numel = Tensor.nElement

local function perAxis(x, ask, d)
  if d then return tonumber(ask(x, axisOf(x, d))) end
  local list = {}
  for i = 1, core.ndim(x) do list[i] = tonumber(ask(x, i - 1)) end
  return setmetatable(list, base.Shape)
end

--- The size of axis `d`, or the list of all sizes.
---@param d? integer
---@return any
function Tensor:size(d) return disclose(perAxis(self, C.gann_size, d)) end

--- The distance in memory between neighbours on axis `d`, or the list of all distances.
---@param d? integer
---@return any
function Tensor:stride(d)
  return perAxis(self, recording.observer and errors.isCalledByUser() and core.stride or C.gann_stride, d)
end

--- Whether the elements lie in row-major order with no gaps.
---@return boolean
function Tensor:isContiguous() return core.is_contiguous(self) end

--- Whether two tensors have one shape.
---@param other gann.Tensor
---@return boolean
function Tensor:isSameSizeAs(other)
  local own, others = self:size(), check.tensor('isSameSizeAs: the argument', other):size()
  return disclose(own == others, recording.observer and { base.product(own), base.product(others) } or nil)
end

-- Here and below, a function that takes `...` ends in a tail call, since LuaJIT cannot compile a return into one.
local function viewWith(x, sizes) return views.noteColumn(views.of(x, sizes), x) end

--- The elements in row-major order under new sizes, of which one may be -1. Shares storage
--- whenever the layout allows, as a contiguous one does; otherwise it is a copy, whose writes reach the original too.
---@param ... integer|integer[]
---@return gann.Tensor
function Tensor:view(...) return viewWith(self, base.sizes(...)) end
Tensor.reshape = Tensor.view

--- A view with another tensor's shape.
---@param other gann.Tensor
---@return gann.Tensor
function Tensor:viewAs(other) return views.of(self, check.tensor('viewAs: the argument', other):size()) end

--- Gives the tensor new sizes in place. It keeps its elements in row-major order, as far as they go, and any
--- further ones are zero. A slice that outgrows its place becomes a copy that refuses writes.
---@param ... integer|integer[]
---@return gann.Tensor
function Tensor:resize(...)
  core.resize(self, base.sizes(...))
  return self
end

--- Resizes the tensor to another's shape.
---@param other gann.Tensor
---@return gann.Tensor
function Tensor:resizeAs(other) return self:resize(check.tensor('resizeAs: the argument', other):size()) end

--- A view of `length` slices along axis `d`, from `first`.
---@param d integer
---@param first integer
---@param length integer
---@return gann.Tensor
function Tensor:narrow(d, first, length)
  return core.narrow(self, axisOf(self, d), check.integer('narrow: the first index', first) - 1, length)
end

--- A view of one slice along axis `d`, without that axis. A negative index counts from the end.
---@param d integer
---@param index integer
---@return gann.Tensor
function Tensor:select(d, index)
  local axis = axisOf(self, d)
  index = check.integer('an index', index)
  if index < 0 and -index <= self:size(d) then index = self:size(d) + index + 1 end
  return core.select(self, axis, index - 1)
end

--- A view with two axes swapped.
---@param first integer
---@param second integer
---@return gann.Tensor
function Tensor:transpose(first, second) return core.transpose(self, axisOf(self, first), axisOf(self, second)) end

--- A matrix's transpose, as a view.
---@return gann.Tensor
function Tensor:t()
  if self:dim() ~= 2 then errors.raise('t: needs a matrix, not a tensor of %d axes', self:dim()) end
  return core.transpose(self, 0, 1)
end

local function permuted(x, axes)
  local order = {}
  for i = 1, #axes do order[i] = axisOf(x, axes[i]) end
  return core.permute(x, order)
end

--- A view with the axes in the given order.
---@param ... integer|integer[]
---@return gann.Tensor
function Tensor:permute(...) return permuted(self, base.sizes(...)) end

--- A view that repeats axes of size 1, and adds leading axes, without copying.
---@param ... integer|integer[]
---@return gann.Tensor
function Tensor:expand(...) return core.expand(self, base.sizes(...)) end

--- A view expanded to another tensor's shape.
---@param other gann.Tensor
---@return gann.Tensor
function Tensor:expandAs(other) return core.expand(self, check.tensor('expandAs: the argument', other):size()) end

--- A view without the axes of size 1, or without axis `d` if its size is 1.
---@param d? integer
---@return gann.Tensor
function Tensor:squeeze(d)
  if d and self:size(d) == 1 then return core.select(self, axisOf(self, d), 0) end
  local sizes = {}
  for _, size in ipairs(self:size()) do sizes[#sizes + 1] = (d or size ~= 1) and size or nil end
  return core.reshape(self, sizes)
end

--- A view with a new axis `d` of size 1.
---@param d integer
---@return gann.Tensor
function Tensor:unsqueeze(d)
  d = check.integer('an axis', d)
  return views.noteColumn(core.unsqueeze(self, d < 0 and self:dim() + d + 1 or d - 1), self)
end

-- The outermost axis goes last, so that the one copy of the full size moves the longest runs.
local function tiled(x, counts)
  errors.check(#counts >= x:dim(), 'repeatTensor: needs a count for each of %d axes', x:dim())
  while x:dim() < #counts do x = x:unsqueeze(1) end
  for d = #counts, 1, -1 do
    local stretched, sizes = x:size(), x:size()
    table.insert(stretched, d, check.integer('repeatTensor: a count', counts[d], 0))
    sizes[d] = sizes[d] * stretched[d]
    x = core.expand(core.unsqueeze(x, d - 1), stretched)
    x = core.reshape(d == 1 and x:clone() or x, sizes)
  end
  return #counts > 0 and x or x:clone()
end

--- A copy that tiles the tensor the given number of times along each axis.
---@param ... integer|integer[]
---@return gann.Tensor
function Tensor:repeatTensor(...) return tiled(self, base.sizes(...)) end

--- Views of `size` slices each along axis `d` (1); the last may be shorter.
---@param size integer
---@param d? integer
---@return gann.Tensor[]
function Tensor:split(size, d)
  local pieces, total = {}, self:size(d or 1)
  size = check.integer('split: the size', size, 1)
  errors.check(total / size <= MOST_PIECES, 'split: over %d pieces', MOST_PIECES)
  for first = 1, total, size do pieces[#pieces + 1] = self:narrow(d or 1, first, math.min(size, total - first + 1)) end
  return pieces
end

--- At most `count` views of equal size along axis `d` (1); the last may be shorter.
---@param count integer
---@param d? integer
---@return gann.Tensor[]
function Tensor:chunk(count, d)
  return self:split(math.max(math.ceil(self:size(d or 1) / check.integer('chunk: the count', count, 1)), 1), d)
end

local function joined(parts, d)
  local kept = {}
  for i = 1, #check.list('cat: the parts', parts) do
    local count = core.ndim(check.tensor('cat: a part', parts[i]))
    if count ~= 1 or core.numel(parts[i]) > 0 then kept[#kept + 1] = count > 0 and parts[i] or parts[i]:view(1) end
  end
  if #kept == 0 then kept = parts end
  return core.cat(kept, #kept, axisOf(check.tensor('cat: the first part', kept[1]), d or -1))
end

--- Joins a list of tensors, or two tensors, along axis `d`, which is the last by default. An empty vector,
--- such as gann.Tensor(), joins anything, and a tensor with no axes joins a vector.
---@param parts gann.Tensor[]
---@param d? integer
---@return gann.Tensor
---@overload fun(a: gann.Tensor, b: gann.Tensor, d?: integer): gann.Tensor
function gann.cat(parts, d, ...)
  if type(parts) ~= 'table' then return gann.cat({ parts, d --[[@as gann.Tensor]] }, ...) end
  signatures.refuseSurplus('gann.cat(parts, d)', ...)
  return joined(parts, d)
end
Tensor.cat = gann.cat

--- Joins tensors of one shape along a new axis `d` (1).
---@param parts gann.Tensor[]
---@param d? integer
---@return gann.Tensor
function gann.stack(parts, d)
  local slices = {}
  for i, part in ipairs(check.list('stack: the parts', parts)) do
    slices[i] = check.tensor('stack: a part', part):unsqueeze(d or 1)
  end
  return gann.cat(slices, d or 1)
end
