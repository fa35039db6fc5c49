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

local function list(value, into, depth, walk)
  if type(value) ~= 'table' or getmetatable(value) then
    return nested.map(value, function(tensor)
      into[#into + 1] = tensor
      return tensor
    end)
  end
  walk = nested.enter(walk, depth)
  local names = {}
  for key in pairs(value) do
    if type(key) == 'string' then names[#names + 1] = key end
  end
  table.sort(names)
  for i = 1, #value do list(value[i], into, depth + 1, walk) end
  for _, name in ipairs(names) do list(value[name], into, depth + 1, walk) end
end

--- The value's tensors: list entries in order, then named ones by name.
---@param value any
---@return gann.Tensor[]
function nested.list(value)
  local tensors = {}
  list(value, tensors, 0)
  return tensors
end

return nested
