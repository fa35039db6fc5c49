-- Values that hold tensors: a tensor, plain tables of them to any depth, or an object with a
-- `mapTensors(fn)` method that returns a copy of itself with fn applied to its tensors.
local errors = require 'gann.errors'
local handles = require 'gann.handles'

local nested = {}

local MAX_DEPTH, MAX_TABLES = 64, 1e5

--- Enforces the limits on depth and size as a walk enters a table. A table that is met twice counts twice.
---@param walk? {tables: integer} nil at the outermost table
---@param depth integer
---@return {tables: integer} walk
function nested.enter(walk, depth)
  walk = walk or { tables = 0 }
  walk.tables = walk.tables + 1
  errors.check(depth < MAX_DEPTH, 'tables nest at most %d deep', MAX_DEPTH)
  errors.check(walk.tables <= MAX_TABLES, 'a value holds at most %d tables', MAX_TABLES)
  return walk
end

local function map(value, fn, depth, walk)
  if handles.isTensor(value) then return fn(value) end
  if type(value) ~= 'table' then return value end
  if getmetatable(value) then return value.mapTensors and value:mapTensors(fn) or value end
  walk = nested.enter(walk, depth)
  local copy = {}
  for key, item in pairs(value) do copy[key] = map(item, fn, depth + 1, walk) end
  return copy
end

--- A copy of the value's tables with fn(tensor) in place of each tensor.
---@generic T
---@param value T
---@param fn fun(tensor: gann.Tensor): any
---@return T
function nested.map(value, fn) return map(value, fn, 0) end

-- A table's keys in a fixed order: list entries, then names.
local function orderedKeys(value)
  local keys, names = {}, {}
  for i = 1, #value do keys[i] = i end
  for key in pairs(value) do
    if type(key) == 'string' then names[#names + 1] = key end
  end
  table.sort(names)
  for _, name in ipairs(names) do keys[#keys + 1] = name end
  return keys
end

-- `map` in that order, into `copies` if it is set.
local function mapInOrder(value, fn, copies, depth, walk)
  if type(value) ~= 'table' or getmetatable(value) then return nested.map(value, fn) end
  walk = nested.enter(walk, depth)
  local copy = copies and {}
  if copy then
    for key, item in pairs(value) do copy[key] = item end
  end
  for _, key in ipairs(orderedKeys(value)) do
    local item = mapInOrder(value[key], fn, copies, depth + 1, walk)
    if copy then copy[key] = item end
  end
  return copy
end

--- The value's tensors: list entries in order, then named ones by name.
---@param value any
---@return gann.Tensor[]
function nested.list(value)
  if handles.isTensor(value) then return { value } end
  local tensors = {}
  mapInOrder(value, function(tensor)
    tensors[#tensors + 1] = tensor
    return tensor
  end, false, 0)
  return tensors
end

--- A copy of the value's tables that holds `tensors`, in the order of `nested.list`, in place of its own.
---@generic T
---@param value T
---@param tensors gann.Tensor[]
---@param skipped? integer how many of `tensors` to pass over first
---@return T
function nested.fill(value, tensors, skipped)
  local count = skipped or 0
  if handles.isTensor(value) then return tensors[count + 1] end
  return mapInOrder(value, function()
    count = count + 1
    return tensors[count]
  end, true, 0)
end

return nested
