-- The baseline: a straight line from the logarithm of the planner's cost to that of the time.
local binary = require 'gann.tree.plans.binary'
local runs = require 'gann.tree.plans.runs'
local statistics = require 'gann.tree.plans.statistics'

local costLine = {}

local function logCost(run) return math.log(1 + binary.fromRun(run).totalCost) end

--- The least-squares line through runs with times.
---@param list plans.Run[]
---@return plans.Line
function costLine.fit(list)
  local logCosts, logTimes = {}, {}
  for i, run in ipairs(list) do logCosts[i], logTimes[i] = logCost(run), runs.logTime(run.milliseconds) end
  return statistics.fitLine(logCosts, logTimes, 0, 2)
end

---@param line plans.Line
---@param run plans.Run
---@return number
function costLine.logTime(line, run) return line.intercept + line.slope * logCost(run) end

--- Fits a line from log cost to log time, and returns a function from runs to their milliseconds.
---@param list plans.Run[]
---@return fun(runs: plans.Run[]): number[]
function costLine.predictor(list)
  local line = costLine.fit(runs.check('plans.costLine', list, true))
  return function(others)
    local predictions = {}
    for i, run in ipairs(runs.check('plans.costLine', others)) do
      predictions[i] = math.exp(costLine.logTime(line, run))
    end
    return predictions
  end
end

return costLine
