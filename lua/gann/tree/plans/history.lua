-- The recorded times of the plans that a model has seen. A plan is known by a hash of its query and its operators,
-- so the model's file holds no query text.
local binary = require 'gann.tree.plans.binary'
local check = require 'gann.check'
local hash = require 'gann.tree.plans.hash'
local runs = require 'gann.tree.plans.runs'

local history = {}

--- Each table is by plan.
---@class plans.History
---@field logTimes table<string, number> the mean over its runs
---@field logCosts table<string, number>
---@field timedOut table<string, boolean> its time is only a lower bound

-- What tells one plan of a query from another. Estimates drift with the statistics, and are left out.
local SHAPE = {
  'Node Type', 'Strategy', 'Join Type', 'Relation Name', 'Index Name', 'Parallel Aware',
  'Filter', 'Index Cond', 'Join Filter', 'Hash Cond', 'Merge Cond',
}
local MOST_DRIFT = math.log(2) -- of a plan's cost, beyond which the data has changed and its times are stale

local function hashOperator(value, operator)
  for _, key in ipairs(SHAPE) do
    value = hash(value, type(operator[key]) ~= 'table' and tostring(operator[key] or '') or '')
  end
  for _, child in ipairs(runs.childrenOf(operator)) do value = hashOperator(value, child) end
  return hash(value, ')')
end

-- A plan without the name of its query must have the very same cost.
local function identify(run)
  local cost = binary.fromRun(run).totalCost
  local query = run.fields.Query or run.fields['Query Text']
  query = type(query) ~= 'table' and query or ('cost %.17g'):format(cost)
  return ('%x'):format(hashOperator(hash(0, tostring(query)), run.plan)), math.log(1 + cost)
end

---@param list plans.Run[] with times
---@return plans.History
function history.of(list)
  local logTimes, logCosts, timedOut, counts = {}, {}, {}, {}
  for _, run in ipairs(list) do
    local key, logCost = identify(run)
    local mean, count = logTimes[key] or 0, (counts[key] or 0) + 1
    logTimes[key], counts[key] = mean + (runs.logTime(run.milliseconds) - mean) / count, count
    logCosts[key], timedOut[key] = logCost, timedOut[key] or run.fields['Timed Out'] == true or nil
  end
  return { logTimes = logTimes, logCosts = logCosts, timedOut = timedOut }
end

--- A plan's recorded log time, if it has one, and whether it timed out.
---@param self plans.History
---@param run plans.Run
---@return number? logTime, boolean? timedOut
function history.find(self, run)
  local key, logCost = identify(run)
  if not self.logTimes[key] or math.abs(logCost - self.logCosts[key]) > MOST_DRIFT then return nil end
  return self.logTimes[key], self.timedOut[key]
end

--- Checks a history that came from a file, and returns it.
---@param self any
---@return plans.History
function history.check(self)
  check.type('the history', self, 'table')
  for _, name in ipairs { 'logTimes', 'logCosts', 'timedOut' } do check.type('the history', self[name], 'table') end
  for key, logTime in pairs(self.logTimes) do
    check.number('a recorded time', logTime)
    check.number('a recorded cost', self.logCosts[key])
  end
  return self
end

return history
