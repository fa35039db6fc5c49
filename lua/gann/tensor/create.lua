-- Making tensors, converting them, and reading them back.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local newTable = require 'table.new'
local views = require 'gann.tensor.views'

local C = core.C
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

-- A buffer for a shape's elements as doubles, in memory that C counts and may refuse, and its address.
local function newDoubles(shape)
  local buffer = core.empty(shape, C.GANN_FLOAT64, C.GANN_CPU)
  return buffer, ffi.cast('double *', C.gann_data(buffer))
end

-- Elements with a history go into `learned`, by position.
local function flatten(rows, shape, depth, values, count, learned)
  if type(rows) ~= 'table' or #rows ~= shape[depth] then
    errors.raise('the rows of a tensor must be alike: expected %d entries at depth %d, but found %s', shape[depth],
      depth, type(rows) == 'table' and #rows or check.show(rows))
  end
  for i = 1, #check.list("a tensor's row", rows) do
    if depth < #shape then
      count = flatten(rows[i], shape, depth + 1, values, count, learned)
    elseif type(rows[i]) == 'cdata' and base.isLearned(rows[i]) then
      values[count], learned[count + 1], count = 0, rows[i], count + 1
    else
      values[count], count = check.type("a tensor's element", rows[i], 'number'), count + 1
    end
  end
  return count
end

local function fromTable(rows, dtype)
  local shape, first = {}, rows
  while type(first) == 'table' do
    errors.check(#shape < C.GANN_MAX_DIMS, 'a tensor has at most %d axes', C.GANN_MAX_DIMS)
    errors.check(#first > 0 or next(first) == nil, 'a tensor is made from lists, not from named fields')
    shape[#shape + 1], first = #first, first[1]
  end
  local learned, buffer, values = {}, newDoubles(shape)
  flatten(rows, shape, 1, values, 0, learned)
  local x = core.from_doubles(values, shape, dtype)
  handles.release(buffer)
  if not next(learned) then return x end
  local elements = x:view(-1)
  for position, value in pairs(learned) do elements[position] = value:to(x:dtype(), 'cpu') end
  return elements:viewAs(x)
end

local function construct(dtype, ...)
  local first, count = ..., select('#', ...)
  if count == 0 then return core.full({ 0 }, 0, dtype, C.GANN_CPU) end
  if count == 1 and type(first) == 'table' and getmetatable(first) ~= base.Shape then return fromTable(first, dtype) end
  return core.full(base.sizes(...), 0, dtype, C.GANN_CPU)
end

--- A float32 tensor, from nested lists of numbers or, as zeros, from sizes.
---@param ... table|integer
---@return gann.Tensor
function gann.Tensor(...) return construct(C.GANN_FLOAT32, ...) end
gann.FloatTensor = gann.Tensor

--- A float64 tensor, from nested lists of numbers or, as zeros, from sizes.
---@param ... table|integer
---@return gann.Tensor
function gann.DoubleTensor(...) return construct(C.GANN_FLOAT64, ...) end

--- An int64 tensor, from nested lists of numbers or, as zeros, from sizes.
---@param ... table|integer
---@return gann.Tensor
function gann.LongTensor(...) return construct(C.GANN_INT64, ...) end

--- A uint8 tensor, from nested lists of numbers or, as zeros, from sizes.
---@param ... table|integer
---@return gann.Tensor
function gann.ByteTensor(...) return construct(C.GANN_UINT8, ...) end

--- A tensor like this one in dtype and device: from nested lists; as zeros, from sizes; or a view of a tensor, which
--- is converted if need be. It is called as x.new(...) or x:new(...).
---@param ... table|integer|gann.Tensor
---@return gann.Tensor
function Tensor:new(...)
  local first = ...
  local isSource = handles.isTensor(first) and select('#', ...) == 1 and (first:dim() > 0 or rawequal(first, self))
  return isSource and core.alias(first:typeAs(self)) or construct(core.dtype_of(self), ...):typeAs(self)
end

--- A tensor of one value.
---@param shape integer[]
---@param value number
---@param dtype? gann.Dtype float32 by default
---@param device? gann.Device
---@return gann.Tensor
function gann.full(shape, value, dtype, device)
  local isLearned = base.isLearned(value)
  local x = core.full(check.list('full: the shape', shape), isLearned and 0 or value,
    check.choice('dtype', dtype or 'float32', base.DTYPES), check.choice('device', device or 'cpu', base.DEVICES))
  return isLearned and x:fill(value) or x
end

--- A float32 tensor of zeros.
---@param ... integer|integer[]
---@return gann.Tensor
function gann.zeros(...) return gann.full(base.sizes(...), 0) end

--- A float32 tensor of ones.
---@param ... integer|integer[]
---@return gann.Tensor
function gann.ones(...) return gann.full(base.sizes(...), 1) end

--- Uniform float32 numbers from 0 up to 1.
---@param ... integer|integer[]
---@return gann.Tensor
function gann.rand(...) return core.empty(base.sizes(...), C.GANN_FLOAT32, C.GANN_CPU):uniform() end

--- Standard normal float32 numbers.
---@param ... integer|integer[]
---@return gann.Tensor
function gann.randn(...) return core.empty(base.sizes(...), C.GANN_FLOAT32, C.GANN_CPU):normal() end

--- The numbers from `first` to `last`, both included.
---@param first number
---@param last number
---@param step? number
---@param dtype? gann.Dtype float32 by default
---@return gann.Tensor
function gann.range(first, last, step, dtype)
  return core.range(first, last, step or 1, check.choice('dtype', dtype or 'float32', base.DTYPES))
end

--- Evenly spaced float32 numbers from `first` to `last`.
---@param first number
---@param last number
---@param count? integer 100 by default
---@return gann.Tensor
function gann.linspace(first, last, count)
  count = check.integer('linspace: the count', count or 100, 1)
  first = check.number('linspace: first', first)
  local step = (check.number('linspace: last', last) - first) / math.max(count - 1, 1)
  return gann.range(0, count - 1, 1, 'float64'):mul(step):add(first):float()
end

--- The int64 numbers from 1 to `count` in random order.
---@param count integer
---@return gann.Tensor
function gann.randperm(count) return core.randperm(count) end

--- The float32 identity matrix.
---@param rows integer
---@param columns? integer
---@return gann.Tensor
function gann.eye(rows, columns)
  rows, columns = check.integer('eye: rows', rows, 0), check.integer('eye: columns', columns or rows, 0)
  local x = gann.full({ rows, columns }, 0)
  core.fill(core.every(core.view(core.narrow(x, 0, 0, math.min(rows, columns)), { -1 }), 0, columns + 1), 1)
  return x
end

--- Sets every element.
---@param value number
---@return gann.Tensor
function Tensor:fill(value)
  if check.isScalar(value) then return self:copy(base.operand(self, value)) end
  views.write(core.fill, self, value)
  return self
end

--- Sets every element to 0.
---@return gann.Tensor
function Tensor:zero() return self:fill(0) end

--- Copies in a tensor of any dtype and device that has as many elements, or that broadcasts.
---@param source gann.Tensor
---@return gann.Tensor
function Tensor:copy(source)
  if check.tensor('copy: the source', source):nElement() == self:nElement() then source = source:viewAs(self) end
  views.write(core.copy, self, source)
  return self
end

local function randomize(x, distribution, a, b)
  views.write(core.randomize, x, distribution, a, b)
  return x
end

--- Fills with uniform numbers from `low` (0) up to `high` (1).
---@param low? number
---@param high? number
---@return gann.Tensor
function Tensor:uniform(low, high) return randomize(self, C.GANN_UNIFORM, low or 0, high or 1) end

--- Fills with normal numbers.
---@param mean? number 0 by default
---@param deviation? number 1 by default
---@return gann.Tensor
function Tensor:normal(mean, deviation) return randomize(self, C.GANN_NORMAL, mean or 0, deviation or 1) end

--- Fills with normal numbers that lie within two deviations of the mean.
---@param mean? number 0 by default
---@param deviation? number 1 by default
---@return gann.Tensor
function Tensor:truncatedNormal(mean, deviation)
  return randomize(self, C.GANN_TRUNCATED_NORMAL, mean or 0, deviation or 1)
end

--- Fills with 1 at probability `p` (0.5), and otherwise 0.
---@param p? number
---@return gann.Tensor
function Tensor:bernoulli(p) return randomize(self, C.GANN_BERNOULLI, p or 0.5, 0) end

--- Fills with whole numbers from `low` to `high`, or, given one number, from 1 to it.
---@param low integer
---@param high? integer
---@return gann.Tensor
function Tensor:random(low, high) return randomize(self, C.GANN_INTEGERS, high and low or 1, high or low) end

--- A contiguous copy.
---@return gann.Tensor
function Tensor:clone() return core.clone(self) end

--- The tensor itself if it is contiguous, and otherwise a copy that is.
---@return gann.Tensor
function Tensor:contiguous() return core.is_contiguous(self) and self or core.clone(self) end

--- The tensor with a dtype and on a device: itself if it already is, and otherwise a copy.
---@param dtype? gann.Dtype
---@param device? gann.Device
---@return gann.Tensor
function Tensor:to(dtype, device)
  dtype, device = dtype or self:dtype(), device or self:device()
  if dtype == self:dtype() and device == self:device() then return self end
  return core.convert(self, check.choice('dtype', dtype, base.DTYPES), check.choice('device', device, base.DEVICES))
end

--- The tensor with another's dtype and device.
---@param other gann.Tensor
---@return gann.Tensor
function Tensor:typeAs(other) return self:to(check.tensor('typeAs: the argument', other):dtype(), other:device()) end

--- The tensor as float32.
---@return gann.Tensor
function Tensor:float() return self:to('float32') end

--- The tensor as float64.
---@return gann.Tensor
function Tensor:double() return self:to('float64') end

--- The tensor as int64, rounded towards zero.
---@return gann.Tensor
function Tensor:long() return self:to('int64') end

--- The tensor as uint8, rounded towards zero and wrapped.
---@return gann.Tensor
function Tensor:byte() return self:to('uint8') end

--- The tensor on the GPU.
---@return gann.Tensor
function Tensor:cuda() return self:to(nil, 'cuda') end

--- The tensor in main memory.
---@return gann.Tensor
function Tensor:cpu() return self:to(nil, 'cpu') end

--- The number in a tensor of one element.
---@return number
function Tensor:item() return core.item(self) end

-- Lua's tables hold about 2^27 entries, and an empty tensor may have a vast number of rows.
local MOST_TABLE_ENTRIES = 2 ^ 27

local function unflatten(values, shape, depth, count)
  local size = shape[depth]
  local rows = newTable(size, 0)
  if depth == #shape then
    for i = 1, size do rows[i] = values[count + i - 1] end
    return rows, count + size
  end
  for i = 1, size do rows[i], count = unflatten(values, shape, depth + 1, count) end
  return rows, count
end

--- The elements as nested lists; for a tensor with no axes, its number.
---@return any
function Tensor:totable()
  local shape, entries = self:size(), 1
  if #shape == 0 then return self:item() end
  for _, size in ipairs(shape) do
    entries = entries * size
    errors.check(entries <= MOST_TABLE_ENTRIES, 'totable: a %s tensor is too large for Lua tables', shape)
  end
  local buffer, values = newDoubles(shape)
  core.to_doubles(self, values)
  local rows = unflatten(values, shape, 1, 0)
  handles.release(buffer)
  return rows
end

local function refuseApply() errors.raise('apply has no gradient; use tensor operations, or detach the tensor') end

--- Replaces each element by fn(element), unless that is nil. Slow, and a gradient through it is refused.
---@param fn fun(element: number): number?
---@return gann.Tensor
function Tensor:apply(fn)
  check.type('apply: the argument', fn, 'function')
  local elements = self:view(-1):totable()
  for i, element in ipairs(elements) do elements[i] = fn(element) or element end
  local values = fromTable(elements, core.dtype_of(self))
  if not core.has_history(self) or core.is_parameter(self) then return self:copy(values) end
  return self:copy(gann.Function { forward = function() return values end, backward = refuseApply }(self))
end
