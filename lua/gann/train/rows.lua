-- Data with one sample a row: a tensor, a data set object with `size(1)` and `index(1, rows)`, or
-- plain tables of those.
local check = require 'gann.check'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local nested = require 'gann.nested'

local rows = {}

local function map(data, fn, depth, walk)
  if handles.isTensor(data) or type(data) == 'table' and type(data.index) == 'function' then return fn(data) end
  if type(data) ~= 'table' then check.refuse('the data', 'a tensor, a data set, or a table of them', data) end
  walk = nested.enter(walk, depth)
  local copy = {}
  for key, item in pairs(data) do copy[key] = map(item, fn, depth + 1, walk) end
  return copy
end

--- The number of samples, on which all the parts must agree.
---@param what string
---@param data any
---@return integer
function rows.count(what, data)
  local count
  map(data, function(part)
    errors.check(not handles.isTensor(part) or part:dim() > 0, '%s need an axis of rows', what)
    local own = part:size(1)
    errors.check(own == (count or own), '%s have both %d and %d rows', what, count, own)
    count = own
  end, 0)
  return errors.check(count, '%s are an empty table', what)
end

--- A copy of the rows that an int64 vector on the CPU names.
---@param data any
---@param indices gann.Tensor
---@return any
function rows.pick(data, indices)
  return data and map(data, function(part) return part:index(1, indices) end, 0)
end

local CONVERSIONS = { float32 = 'float', float64 = 'double' }

--- A function that takes data to a device, and its floating numbers to a dtype. Nil changes nothing.
---@param dtype? gann.Dtype
---@param device? gann.Device
---@return fun(data: any): any
function rows.placer(dtype, device)
  local function place(part)
    if handles.isTensor(part) then return part:to(part:isFloating() and dtype or nil, device) end
    if part[CONVERSIONS[dtype]] then part = part[CONVERSIONS[dtype]](part) end
    return part[device] and part[device](part) or part
  end
  return function(data) return data and map(data, place, 0) end
end

return rows
