-- Reading and writing x[key], where the key holds numbers, ranges, index tensors and masks.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local pack = require 'gann.pack'
local recording = require 'gann.recording'
local views = require 'gann.tensor.views'

local C, isTensor = core.C, handles.isTensor
---@class gann.Tensor
local Tensor = base.Tensor
local gann = base.gann

local subscripts = {}

--- What a key names: a block of the tensor, and then perhaps only some of its elements.
---@class gann.Selection
---@field corner integer[] counting from 0
---@field sizes integer[]
---@field shape integer[] the sizes without the axes that a number picks; the next two go by these axes
---@field steps? table<integer, integer>
---@field picks? {axis: integer, indices: gann.Tensor}[]

local WHOLE = {}

local function position(x, d, size, index)
  index = check.integer('an index', index)
  local at = index < 0 and size + index + 1 or index
  if at < 1 or at > size then errors.raise('index %d is out of range on axis %d of %s', index, d, x:size()) end
  return at
end

-- A tensor with no axes is a number, unless it is a mask.
local function plainKey(key) return check.isScalar(key) and key:dtype() ~= 'uint8' and key:item() or key end

-- The lowest and highest index that {first, last, step} reaches, and its step.
local function readRange(x, d, size, range)
  local first, last = position(x, d, size, range[1]), position(x, d, size, range[2] or range[1])
  local step = check.integer("a range's step", range[3] or 1)
  errors.check(#range <= 3 and step ~= 0 and (last - first) * step >= 0,
    'a range is {first, last}, in that order, or {first, last, step}, where the step leads from first to last')
  last = first + math.floor((last - first) / step) * step
  return math.min(first, last), math.max(first, last), step
end

-- The key with each mask replaced by an index vector for each of its axes.
local function withoutMasks(x, key)
  local entries, d = {}, 1
  for i = 1, table.maxn(key) do
    local entry = key[i]
    if isTensor(entry) and entry:dtype() == 'uint8' then
      errors.check(entry:dim() > 0, 'a mask in x[{...}] needs an axis')
      local positions = entry:nonzero()
      for axis, size in ipairs(entry:size()) do
        errors.check(d <= x:dim() and x:size(d) == size, 'a mask of %s does not fit at axis %d of %s', entry:size(),
          d - axis + 1, x:size())
        entries[d], d = positions:select(2, axis), d + 1
      end
    else
      entries[d], d = entry, d + 1
    end
  end
  return entries
end

---@return gann.Selection
local function readKey(x, key)
  if type(key) == 'number' then key = { key } end
  if type(key) ~= 'table' then check.refuse('an index', 'a number, a table or a tensor', key) end
  local corner, sizes, shape, steps, picks = {}, x:size(), {}, nil, nil
  for d, entry in pairs(key) do
    if check.integer('a key in x[{...}]', d, 1) > #sizes then
      errors.raise('%d indices are too many for a tensor of %d axes', d, #sizes)
    end
    if isTensor(entry) and entry:dtype() == 'uint8' then return readKey(x, withoutMasks(x, key)) end
  end
  for d, size in ipairs(sizes) do
    local entry, first, last, step = plainKey(key[d] or WHOLE), 1, size, 1
    if isTensor(entry) then
      picks = picks or {}
      picks[#picks + 1] = { axis = #shape + 1, indices = base.indicesFor(x, entry) }
    elseif type(entry) ~= 'table' then
      first = position(x, d, size, entry)
      last = first
    elseif #check.list('a range', entry) > 0 then
      first, last, step = readRange(x, d, size, entry)
    end
    corner[d], sizes[d] = first - 1, last - first + 1
    if type(entry) ~= 'number' then shape[#shape + 1] = sizes[d] end
    if step ~= 1 and first < last then
      steps = steps or {}
      steps[#shape] = step
    end
  end
  return { corner = corner, sizes = sizes, shape = shape, steps = steps, picks = picks }
end

local function blockOf(x, selection)
  local block, sizes = x, selection.sizes
  for d = 1, #sizes do
    if C.gann_size(x, d - 1) ~= sizes[d] then block = core.narrow(block, d - 1, selection.corner[d], sizes[d]) end
  end
  local isReady = #selection.shape == #sizes and not rawequal(block, x)
  return isReady and block or core.view(block, selection.shape)
end

local function stepped(block, steps)
  for d, step in pairs(steps or WHOLE) do
    if math.abs(step) > 1 then block = core.every(block, d - 1, math.abs(step)) end
    if step < 0 then block = core.as_stand_in(block:flip(d)) end
  end
  return block
end

local function flat(x) return core.ndim(x) == 1 and x or core.reshape(x, { -1 }) end

-- indices + shift. The shift is read through the indices, which checks them against an axis of that size.
local function shifted(x, indices, size, shift)
  local line = core.expand(core.full(WHOLE, shift, C.GANN_INT64, core.device_of(x)), { size })
  local shifts = core.index(line, 0, flat(indices))
  return core.add(core.ndim(indices) == 1 and shifts or core.view(shifts, indices:size()), indices)
end

-- x with the picked axes side by side from `axis` on, outermost first, so that they merge without a copy; and the picks
-- in that order.
local function inMemoryOrder(x, picks, axis)
  local order, strides, sorted = {}, x:stride(), { unpack(picks) }
  for d = 1, #strides do order[d] = d end
  for i, pick in ipairs(picks) do table.remove(order, pick.axis - i + 1) end
  table.sort(sorted, function(a, b) return strides[a.axis] > strides[b.axis] end)
  for i, pick in ipairs(sorted) do table.insert(order, axis + i - 1, pick.axis) end
  return x:permute(order), sorted
end

-- Several index tensors name one element of their axes together. Returns the tensor with those axes merged into one,
-- that axis, and the indices along it. As in NumPy, it is the first unless they were neighbours.
local function merged(x, picks)
  local axis, indices = picks[1].axis, picks[1].indices
  if #picks == 1 then return x, axis, indices end
  local areApart = picks[#picks].axis - axis >= #picks
  if areApart then axis = 1 end
  local sizes, count, isReordered = x:size(), 1, false
  for i, pick in ipairs(picks) do
    table.remove(sizes, pick.axis - i + 1)
    isReordered = isReordered or i > 1 and x:stride(pick.axis) > x:stride(picks[i - 1].axis)
  end
  if areApart or isReordered then x, picks = inMemoryOrder(x, picks, axis) end
  for i, pick in ipairs(picks) do
    local size = x:size(axis + i - 1)
    local own = shifted(x, pick.indices, size, i < #picks and -1 or 0)
    indices, count = i == 1 and own or core.binary(C.GANN_ADD, own, indices, size), count * size
  end
  table.insert(sizes, axis, count)
  return core.reshape(x, sizes), axis, indices
end

-- x's sizes, with `replacement` in place of one axis.
local function sizesWith(x, axis, replacement)
  local sizes = x:size()
  table.remove(sizes, axis)
  for i, size in ipairs(replacement) do table.insert(sizes, axis + i - 1, size) end
  return sizes
end

local function selected(block, selection)
  block = stepped(block, selection.steps)
  if not selection.picks then return block end
  local source, axis, indices = merged(block, selection.picks)
  local slices = core.index(source, axis - 1, flat(indices))
  return core.ndim(indices) == 1 and slices or core.reshape(slices, sizesWith(source, axis, indices:size()))
end

-- Whether the key is a mask of single elements. One with fewer axes than x names slices, as in x[{mask}].
local function masksElements(x, key)
  return isTensor(key) and key:dtype() == 'uint8' and (key:dim() >= x:dim() or key:dim() == 0)
end

local function isIndexVector(key) return isTensor(key) and key:dim() == 1 and key:dtype() ~= 'uint8' end

--- x[key]
---@param x gann.Tensor
---@param key any
---@return gann.Tensor|number
function subscripts.read(x, key)
  local part
  key = plainKey(key)
  if type(key) == 'number' then
    part = x:select(1, key)
  elseif masksElements(x, key) then
    part = x:maskedSelect(key)
  elseif isIndexVector(key) then
    part = x:index(1, key)
  else
    local selection = readKey(x, isTensor(key) and { key } or key)
    part = selected(blockOf(x, selection), selection)
  end
  return part:dim() == 0 and part:item() or part
end

-- The value with a shape: it has as many elements, or broadcasts.
local function shaped(value, shape)
  return value:nElement() == base.product(shape) and core.reshape(value, shape) or value:expand(shape)
end

-- Writes through views of the block, if it has such. Returns whether it did.
local function writeInPlace(block, selection, value)
  for _, step in pairs(selection.steps or WHOLE) do
    if step < 0 then return false end
  end
  local target = stepped(block, selection.steps)
  if not selection.picks then return target:copy(value) end
  local view, axis, indices = merged(target, selection.picks)
  if C.gann_data(view) ~= C.gann_data(target) then return false end
  local source = shaped(value, sizesWith(view, axis, indices:size()))
  return view:indexCopy(axis, flat(indices),
    core.reshape(source, sizesWith(view, axis, { indices:nElement() })))
end

-- A copy of the block that holds the value where the selection reads.
local function overwritten(block, selection, value)
  local numbered = gann.range(1, block:nElement(), 1, 'int64'):to(nil, block:device()):view(selection.shape)
  local places = selected(numbered, selection)
  local source = core.reshape(shaped(value, places:size()), { -1 })
  return core.scatter(core.reshape(block, { -1 }), 0, core.reshape(places, { -1 }), source, false)
end

--- x[key] = value
---@param x gann.Tensor
---@param key any
---@param value gann.Tensor|number
function subscripts.write(x, key, value)
  key = plainKey(key)
  if masksElements(x, key) then
    local fills = type(value) == 'number' or check.isScalar(value)
    return (fills and x.maskedFill or x.maskedCopy)(x, key, value)
  end
  local source = base.operand(x, value)
  if isIndexVector(key) and source:dim() == x:dim() and source:dtype() == x:dtype() then
    return x:indexCopy(1, key, source)
  end
  local selection = readKey(x, isTensor(key) and { key } or key)
  if selection.steps or selection.picks then
    local block = blockOf(x, selection)
    local records = recording.isOn() and (core.has_history(x) or core.has_history(source))
    source = source:typeAs(x)
    if (not records or core.is_parameter(x)) and writeInPlace(block, selection, source) then return end
    source = overwritten(block, selection, source)
  end
  source = shaped(source, selection.shape):view(selection.sizes)
  -- One element is not written back from a copy, since a loop over them would copy the whole tensor for each.
  if #selection.shape == 0 then return core.assign(x, selection.corner, selection.sizes, source) end
  views.write(core.assign, x, selection.corner, selection.sizes, source)
end

--- With pairs of numbers, a view of those ranges of the leading axes, as in Torch7. With one
--- argument, subtracts it in place.
---@param ... gann.Tensor|number
---@return gann.Tensor
function Tensor:sub(...)
  local bounds, ranges = pack.list(...), {}
  if select('#', ...) == 1 then return self:csub(...) end
  errors.check(#bounds % 2 == 0, 'sub: needs a first and a last index for each axis')
  for i = 1, #bounds, 2 do ranges[#ranges + 1] = { bounds[i], bounds[i + 1] } end
  return self[ranges]
end

return subscripts
