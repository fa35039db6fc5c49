-- The baseline: a straight line from the logarithm of the planner's cost to that of the time.
local binary = require 'gann.tree.plans.binary'
local runs = require 'gann.tree.plans.runs'

local costLine = {}

---@class plans.Line
---@field intercept number
---@field slope number

local function logCost(run) return math.log(1 + binary.fromRun(run).totalCost) end

--- The least-squares line through runs with times.
---@param list plans.Run[]
---@return plans.Line
function costLine.fit(list)
  local meanX, meanY, squares, products = 0, 0, 0, 0
  for count, run in ipairs(list) do
    local x, y = logCost(run), runs.logTime(run.milliseconds)
    local change = x - meanX
    meanX, meanY = meanX + change / count, meanY + (y - meanY) / count
    squares, products = squares + change * (x - meanX), products + change * (y - meanY)
  end
  -- Plans of nearly one cost would otherwise give any slope at all.
  local slope = squares > 0 and math.max(0, math.min(products / squares, 2)) or 0
  return { intercept = meanY - slope * meanX, slope = slope }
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
