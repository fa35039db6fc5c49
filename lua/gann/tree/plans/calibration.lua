-- How wrong a model is on queries that it has not seen. Each network leaves a fold of the queries out of its
-- training, and its errors on those give the intervals and the caution of `choose`.
local check = require 'gann.check'
local runs = require 'gann.tree.plans.runs'
local statistics = require 'gann.tree.plans.statistics'

local calibration = {}

---@class plans.Calibration
---@field base number the mean absolute error in log time is base + per_loop log(1 + the plan's nested loops)
---@field per_loop number
---@field quantiles number[] of the signed errors, in units of that, at equal steps from the least to the largest
---@field stake number the milliseconds that another plan must promise to save

local FOLDS = 10
local LEAST_ERROR = 0.02 -- in log time: no plan's time repeats better
local QUANTILES = 201
-- Where every default plan may turn out twice as fast as predicted, a saving must be this many typical queries.
local STAKE = 21

-- Deals queries with equal keys together, each time to the smallest fold. Also returns the largest fold's size.
local function deal(groups, keyOf)
  local families, familyOf, sizes, folds = {}, {}, {}, {}
  for query, group in ipairs(groups) do
    local key = keyOf(group)
    if not familyOf[key] then
      familyOf[key] = {}
      table.insert(families, familyOf[key])
    end
    table.insert(familyOf[key], query)
  end
  table.sort(families, function(a, b) return #a > #b or #a == #b and a[1] < b[1] end)
  for fold = 1, FOLDS do sizes[fold] = 0 end
  for _, family in ipairs(families) do
    local smallest = 1
    for fold = 2, FOLDS do smallest = sizes[fold] < sizes[smallest] and fold or smallest end
    sizes[smallest] = sizes[smallest] + #family
    for _, query in ipairs(family) do folds[query] = smallest end
  end
  return folds, math.max(unpack(sizes))
end

--- For each network, the queries to train on and the runs to leave out. Queries on the same tables are too alike to
--- test each other, and so share a fold, unless that would make one fold large. Too few queries all train.
---@param list plans.Run[]
---@param groups integer[][] the runs of each query
---@param networks integer
---@return {groups: integer[][], heldOut: integer[]}[]
function calibration.split(list, groups, networks)
  local folds, largest = deal(groups, function(group) return runs.tablesOf(list[group[1]]) end)
  if largest > 2 * #groups / FOLDS then folds = deal(groups, function(group) return group end) end
  local splits = {}
  for i = 1, networks do
    splits[i] = { groups = {}, heldOut = {} }
    for query, group in ipairs(groups) do
      if #groups >= FOLDS and folds[query] == (i - 1) % FOLDS + 1 then
        for _, position in ipairs(group) do table.insert(splits[i].heldOut, position) end
      else
        table.insert(splits[i].groups, group)
      end
    end
  end
  return splits
end

-- A nested loop multiplies any error in its outer rows, so plans with many are the hardest to predict.
local function logLoops(run)
  local count = 0
  runs.eachOperator(run.plan, function(operator)
    if operator['Node Type'] == 'Nested Loop' then count = count + 1 end
  end)
  return math.log(1 + count)
end

--- The mean absolute error to expect in a plan's predicted log time.
---@param self plans.Calibration
---@param run plans.Run
---@return number
function calibration.errorOf(self, run) return math.max(self.base + self.per_loop * logLoops(run), LEAST_ERROR) end

-- The median time of a query's best plan, times the share of default plans that ran twice as fast as predicted.
-- Leaving such a default is what makes a regression.
local function findStake(list, groups, errors)
  local best, defaults, overrated = {}, 0, 0
  for query, group in ipairs(groups) do
    local default = errors[runs.defaultOf(list, group)]
    if default then defaults, overrated = defaults + 1, overrated + (default < -math.log(2) and 1 or 0) end
    for _, i in ipairs(group) do best[query] = math.min(best[query] or math.huge, list[i].milliseconds) end
  end
  table.sort(best)
  return STAKE * statistics.quantile(best, 0.5) * overrated / defaults
end

--- Learns from the log times that were predicted for held-out runs, by position. Nil if there are none.
---@param list plans.Run[]
---@param groups integer[][]
---@param predicted table<integer, number>
---@return plans.Calibration?
function calibration.fit(list, groups, predicted)
  local errors, loops, sizes = {}, {}, {}
  for i, run in ipairs(list) do
    errors[i] = predicted[i] and runs.logTime(run.milliseconds) - predicted[i]
    if errors[i] then loops[#sizes + 1], sizes[#sizes + 1] = logLoops(run), math.abs(errors[i]) end
  end
  if #sizes == 0 then return nil end
  local line = statistics.fitLine(loops, sizes, 0, 1)
  local self = { base = line.intercept, per_loop = line.slope, quantiles = {}, stake = findStake(list, groups, errors) }
  local scaled = {}
  for i, signed in pairs(errors) do table.insert(scaled, signed / calibration.errorOf(self, list[i])) end
  table.sort(scaled)
  for i = 1, QUANTILES do self.quantiles[i] = statistics.quantile(scaled, (i - 1) / (QUANTILES - 1)) end
  return self
end

--- What to add to a plan's predicted log time for the two ends of an interval. It always holds the prediction.
---@param self plans.Calibration
---@param run plans.Run
---@param coverage number
---@return number low, number high
function calibration.bounds(self, run, coverage)
  local unit, tail = calibration.errorOf(self, run), (1 - coverage) / 2
  return unit * math.min(statistics.quantile(self.quantiles, tail), 0),
    unit * math.max(statistics.quantile(self.quantiles, 1 - tail), 0)
end

--- Checks a calibration that came from a file, and returns it.
---@param self any
---@return plans.Calibration
function calibration.check(self)
  check.type('the calibration', self, 'table')
  for _, name in ipairs { 'base', 'per_loop', 'stake' } do check.number('the calibration: ' .. name, self[name]) end
  for i = 1, QUANTILES do check.number('a quantile', check.type('the quantiles', self.quantiles, 'table')[i]) end
  return self
end

return calibration
