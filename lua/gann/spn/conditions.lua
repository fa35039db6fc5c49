-- Conditions on one variable, as sorted lists of closed intervals {low, high} that do not meet.
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local options = require 'gann.options'

local conditions = {}

---@alias spn.Interval {[1]: number, [2]: number, [3]: number?} low, high, and a weight that is 1 by default
--- A value, a range {min =, max =} that includes its ends, or a list of those.
---@alias spn.Condition any

---@type spn.Interval[]
conditions.ANY = { { -math.huge, math.huge } }

local function isRange(condition) return type(condition) == 'table' and next(condition) ~= nil and #condition == 0 end

--- Reads a condition. `toNumber(value, isBound)` translates its values, and gives nil for one that cannot occur.
---@param what string for messages
---@param condition spn.Condition
---@param toNumber fun(value: any, isBound: boolean): number?
---@return spn.Interval[]
function conditions.read(what, condition, toNumber)
  local items = type(condition) == 'table' and not isRange(condition) and check.list(what, condition) or { condition }
  local intervals, merged = {}, {}
  for _, item in ipairs(items) do
    if isRange(item) then
      local range = options.read(what, item, { min = options.NONE, max = options.NONE })
      local low = range.min == nil and -math.huge or toNumber(range.min, true)
      local high = range.max == nil and math.huge or toNumber(range.max, true)
      errors.check(low <= high, '%s: min, %s, is above max, %s', what, check.show(range.min), check.show(range.max))
      intervals[#intervals + 1] = { low, high }
    else
      local value = toNumber(check.plain(item), false)
      intervals[#intervals + 1] = value and { value, value }
    end
  end
  table.sort(intervals, function(a, b) return a[1] < b[1] end)
  for _, interval in ipairs(intervals) do
    local last = merged[#merged]
    if last and interval[1] <= last[2] then
      last[2] = math.max(last[2], interval[2])
    else
      merged[#merged + 1] = interval
    end
  end
  return merged
end

--- A number of a condition, which may be infinite.
---@param what string
---@param value any
---@return number
function conditions.number(what, value)
  if type(value) ~= 'number' or value ~= value then
    check.refuse(what, 'a number, a range or a list of those', value)
  end
  return value
end

--- What meets both conditions.
---@param first spn.Interval[]
---@param second spn.Interval[]
---@return spn.Interval[]
function conditions.intersect(first, second)
  local both, i, j = {}, 1, 1
  while first[i] and second[j] do
    local low, high = math.max(first[i][1], second[j][1]), math.min(first[i][2], second[j][2])
    if low <= high then both[#both + 1] = { low, high } end
    if first[i][2] < second[j][2] then i = i + 1 else j = j + 1 end
  end
  return both
end

--- Rows of conditions, each by feature, as C takes them: (rows, features, intervals, 3).
---@param rows table<integer, spn.Interval[]>[]
---@param features integer
---@return gann.Tensor
function conditions.pack(rows, features)
  local most = 1
  for _, row in ipairs(rows) do
    for _, intervals in pairs(row) do most = math.max(most, #intervals) end
  end
  local packed = gann.full({ #rows, features, most, 3 }, 0, 'float64')
  packed:select(3, 1):copy(gann.DoubleTensor { -math.huge, math.huge, 1 }:expand(#rows, features, 3))
  for r, row in ipairs(rows) do
    for feature, intervals in pairs(row) do
      local triples = {}
      for i, interval in ipairs(intervals) do triples[i] = { interval[1], interval[2], interval[3] or 1 } end
      local own = packed[r][feature]:zero()
      if #triples > 0 then own:narrow(1, 1, #triples):copy(gann.DoubleTensor(triples)) end
    end
  end
  return packed
end

return conditions
