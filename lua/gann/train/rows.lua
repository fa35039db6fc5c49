-- Data with one sample a row: a tensor, a data set object with `size(1)` and `index(1, rows)`, or
-- plain tables of those. A part with more rows than there are samples holds stacked multivectors.
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local nested = require 'gann.nested'

local rows = {}

-- `a` and `b` go to fn, which so need not be a closure: LuaJIT compiles no loop that makes one.
local function map(data, fn, depth, walk, a, b)
  if handles.isTensor(data) or type(data) == 'table' and type(data.index) == 'function' then return fn(data, a, b) end
  if type(data) ~= 'table' then
    check.refuse('each part of the data', 'a tensor, a data set such as tree.batch makes, or a table of them', data)
  end
  walk = nested.enter(walk, depth)
  local copy = {}
  for key, item in pairs(data) do copy[key] = map(item, fn, depth + 1, walk, a, b) end
  return copy
end

--- A copy of the data's tables with fn(part) in place of each tensor or data set.
---@param data any
---@param fn fun(part: any): any
---@return any
function rows.map(data, fn) return map(data, fn, 0) end

--- The parts' numbers of rows, in ascending order.
---@param what string
---@param data any
---@return integer[]
function rows.counts(what, data)
  local counts = {}
  map(data, function(part)
    errors.check(not handles.isTensor(part) or part:dim() > 0, '%s need an axis of rows', what)
    counts[#counts + 1] = part:size(1)
  end, 0)
  errors.check(counts[1], '%s are an empty table', what)
  table.sort(counts)
  return counts
end

local function pickFrom(part, indices, samples)
  local count = part:size(1)
  if count == samples then return part:index(1, indices) end
  local blocks = gann.range(0, count - samples, samples, 'int64')
  return part:index(1, (blocks:view(-1, 1) + indices:view(1, -1)):view(-1))
end

--- A copy of the samples, among so many, that an int64 vector on the CPU names.
---@param data any
---@param indices gann.Tensor
---@param samples integer
---@return any
function rows.pick(data, indices, samples) return data and map(data, pickFrom, 0, nil, indices, samples) end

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
