-- Reading and writing parts of a tensor: x[...], index tensors and masks.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'

local axisOf, operand = base.axis, base.operand
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

local indexing = {}

-- A list, or a vector on the CPU, names the slices of a tensor on any device.
local function indicesFor(x, indices)
  if check.isScalar(indices) then indices = { indices } end
  if type(indices) == 'table' then indices = gann.LongTensor(indices) end
  return x:device() ~= 'cpu' and handles.isTensor(indices) and indices:to(nil, x:device()) or indices
end

--- A copy of the slices along axis `d` that an int64 vector, or a list, names.
---@param d integer
---@param indices gann.Tensor|integer[]
---@return gann.Tensor
function Tensor:index(d, indices) return core.index(self, axisOf(self, d), indicesFor(self, indices)) end

--- For axis 1, result[i][j] = x[indices[i][j]][j].
---@param d integer
---@param indices gann.Tensor
---@return gann.Tensor
function Tensor:gather(d, indices) return core.gather(self, axisOf(self, d), indices) end

local function scatter(x, d, indices, source, add)
  core.copy(x, core.scatter(x, axisOf(x, d), indices, operand(x, source), add))
  return base.written(x)
end

--- In place; for axis 1, x[indices[i][j]][j] = source[i][j].
---@param d integer
---@param indices gann.Tensor
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:scatter(d, indices, source) return scatter(self, d, indices, source, false) end

local function spread(x, d, indices) return core.spread_indices(x, axisOf(x, d), indicesFor(x, indices)) end

--- Overwrites the slices along axis `d` that `indices` names, with those of `source` or with a number.
---@param d integer
---@param indices gann.Tensor|integer[]
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:indexCopy(d, indices, source) return scatter(self, d, spread(self, d, indices), source, false) end
Tensor.indexFill = Tensor.indexCopy

--- Adds the slices of `source` to those along axis `d` that `indices` names.
---@param d integer
---@param indices gann.Tensor|integer[]
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:indexAdd(d, indices, source) return scatter(self, d, spread(self, d, indices), source, true) end

--- The positions of the elements that are not 0, one a row.
---@return gann.Tensor
function Tensor:nonzero() return core.nonzero(self) end

--- `a` where the mask is not 0, and otherwise `b`. Either may be a number.
---@param mask gann.Tensor
---@param a gann.Tensor|number
---@param b gann.Tensor|number
---@return gann.Tensor
function gann.where(mask, a, b)
  check.tensor('where: the mask', mask)
  if type(a) == 'number' and type(b) == 'number' then a = gann.full({}, a, nil, mask:device()) end
  return core.where(mask, base.operands(a, b))
end

local function maskPositions(x, mask)
  return check.tensor('the mask', mask):expandAs(x):view(-1):nonzero():view(-1)
end

--- A vector of the elements where the mask is not 0.
---@param mask gann.Tensor
---@return gann.Tensor
function Tensor:maskedSelect(mask) return self:view(-1):index(1, maskPositions(self, mask)) end

--- Sets the elements where the mask is not 0.
---@param mask gann.Tensor
---@param value number
---@return gann.Tensor
function Tensor:maskedFill(mask, value)
  if not check.isScalar(value) then check.type('maskedFill: the value', value, 'number') end
  core.copy(self, gann.where(mask, operand(self, value), self))
  return base.written(self)
end

--- Sets the elements where the mask is not 0 to those of `source`, in order.
---@param mask gann.Tensor
---@param source gann.Tensor
---@return gann.Tensor
function Tensor:maskedCopy(mask, source)
  local values = check.tensor('maskedCopy: the source', source):view(-1)
  self:copy(core.scatter(self:view(-1), 0, maskPositions(self, mask), values, false))
  return base.written(self)
end

local function position(x, d, index)
  local size = x:size(d)
  index = check.integer('an index', index)
  local at = index < 0 and size + index + 1 or index
  if at < 1 or at > size then errors.raise('index %d is out of range on axis %d of %s', index, d, x:size()) end
  return at
end

-- The block that a key names: its corner, its sizes, and its shape without the axes picked by a number.
local function block(x, key)
  if type(key) == 'number' then key = { key } end
  if type(key) ~= 'table' then check.refuse('an index', 'a number, a table or a tensor', key) end
  local corner, sizes, shape = {}, x:size(), {}
  for d in pairs(key) do
    errors.check(check.integer('a key in x[{...}]', d, 1) <= #sizes, '%d indices are too many for a tensor of %d axes',
      d, #sizes)
  end
  for d = 1, #sizes do
    local entry, first, last = key[d] or {}, 1, sizes[d]
    if type(entry) ~= 'table' then
      first = position(x, d, entry)
      last = first
    elseif #check.list('a range', entry) > 0 then
      first, last = position(x, d, entry[1]), position(x, d, entry[2] or entry[1])
      errors.check(first <= last and #entry <= 2, 'a range is {first, last}, in that order')
    end
    corner[d], sizes[d] = first - 1, last - first + 1
    if type(entry) == 'table' then shape[#shape + 1] = sizes[d] end
  end
  return corner, sizes, shape
end

-- A tensor with no axes is an index, unless it is a mask.
local function plainKey(key) return check.isScalar(key) and key:dtype() ~= 'uint8' and key:item() or key end

--- x[key]
---@param x gann.Tensor
---@param key any
---@return gann.Tensor|number
function indexing.read(x, key)
  local part = x
  key = plainKey(key)
  if handles.isTensor(key) then
    return key:dtype() == 'uint8' and x:maskedSelect(key) or x:index(1, key)
  elseif type(key) == 'number' then
    part = x:select(1, key)
  else
    local corner, sizes, shape = block(x, key)
    for d, size in ipairs(x:size()) do
      if sizes[d] ~= size then part = core.narrow(part, d - 1, corner[d], sizes[d]) end
    end
    part = core.view(part, shape)
  end
  return part:dim() == 0 and part:item() or part
end

--- x[key] = value
---@param x gann.Tensor
---@param key any
---@param value gann.Tensor|number
function indexing.write(x, key, value)
  key = plainKey(key)
  if handles.isTensor(key) then
    if key:dtype() ~= 'uint8' then
      x:indexCopy(1, key, value)
    elseif type(value) == 'number' or check.isScalar(value) then
      x:maskedFill(key, value)
    else
      x:maskedCopy(key, value)
    end
    return
  end
  local corner, sizes, shape = block(x, key)
  local source = operand(x, value)
  if source:nElement() ~= base.product(shape) then source = source:expand(shape) end
  core.assign(x, corner, sizes, source:view(sizes))
end

--- With pairs of numbers, a view of those ranges of the leading axes, as in Torch7. With one
--- argument, subtracts it in place.
---@param ... gann.Tensor|number
---@return gann.Tensor
function Tensor:sub(...)
  local bounds, ranges = { ... }, {}
  if select('#', ...) == 1 then return self:csub(...) end
  errors.check(#bounds % 2 == 0, 'sub: needs a first and a last index for each axis')
  for i = 1, #bounds, 2 do ranges[#ranges + 1] = { bounds[i], bounds[i + 1] } end
  return self[ranges]
end

return indexing
