-- How good predicted times are, as estimates and as a way to pick plans.
local check = require 'gann.check'
local errors = require 'gann.errors'
local runs = require 'gann.tree.plans.runs'

local report = {}

---@class plans.Report
---@field median number of the q-error: the larger of predicted / measured and measured / predicted
---@field p90 number its 90th percentile
---@field picked number total milliseconds of the plan with the lowest prediction for each query
---@field default number the same for the planner's own choice
---@field best number the same for the fastest plan that was recorded
---@field queries integer

local function quantile(sorted, fraction)
  local position = 1 + fraction * (#sorted - 1)
  local below, above = sorted[math.floor(position)], sorted[math.ceil(position)]
  return below + (above - below) * (position % 1)
end

-- The time of the group's first run with the lowest score(position).
local function timeOfLowest(list, group, score)
  local lowest = group[1]
  for _, i in ipairs(group) do
    if score(i) < score(lowest) then lowest = i end
  end
  return list[lowest].milliseconds
end

--- Scores predicted milliseconds, one for each run, against the measured ones.
---@param list plans.Run[]
---@param predictions number[]
---@return plans.Report
function report.score(list, predictions)
  runs.check('plans.report', list, true)
  errors.check(#check.type('plans.report: the predictions', predictions, 'table') == #list,
    'plans.report: there are %d predictions for %d runs', #predictions, #list)
  local qErrors = {}
  for i, run in ipairs(list) do
    local predicted = check.number('plans.report: a prediction', predictions[i], 0)
    qErrors[i] = math.exp(math.abs(runs.logTime(predicted) - runs.logTime(run.milliseconds)))
  end
  table.sort(qErrors)

  local groups = runs.byQuery(list)
  local result = { median = quantile(qErrors, 0.5), p90 = quantile(qErrors, 0.9), queries = #groups }
  for name, score in pairs {
    picked = function(i) return predictions[i] end,
    default = function(i) return type(list[i].fields.Disabled) == 'table' and #list[i].fields.Disabled or 0 end,
    best = function(i) return list[i].milliseconds end,
  } do
    result[name] = 0
    for _, group in ipairs(groups) do result[name] = result[name] + timeOfLowest(list, group, score) end
  end
  return result
end

return report
