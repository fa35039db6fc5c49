-- How good predicted times are, as estimates and as a way to pick plans.
local check = require 'gann.check'
local errors = require 'gann.errors'
local runs = require 'gann.tree.plans.runs'
local statistics = require 'gann.tree.plans.statistics'

local report = {}

--- How one way of picking plans fares against the planner's own choices.
---@class plans.Outcome
---@field picked number the total milliseconds of its plans
---@field regressions integer how many of them are more than twice as slow as the default plan
---@field worst number the largest ratio of one's time to the default plan's; at least 1
---@field worst_query? any the `Query` of that one, if it is slower
---@field disabled? string[] for a setting: the options that it turns off

---@class plans.Report: plans.Outcome
---@field median number of the q-error: the larger of predicted / measured and measured / predicted
---@field p90 number its 90th percentile
---@field default number the total milliseconds of the planner's own choices
---@field best number the same for the fastest plans that were recorded
---@field setting plans.Outcome the one setting that would have been fastest for all the queries together
---@field queries integer
---@field coverage? number the share of the times that lie within a model's 90% intervals

local REGRESSION = 2

local function outcomeOf(list, groups, pick)
  local outcome = { picked = 0, regressions = 0, worst = 1 }
  for _, group in ipairs(groups) do
    local picked, default = list[pick(group)], list[runs.defaultOf(list, group)]
    local ratio = math.exp(runs.logTime(picked.milliseconds) - runs.logTime(default.milliseconds))
    outcome.picked = outcome.picked + picked.milliseconds
    if picked.milliseconds > REGRESSION * default.milliseconds then outcome.regressions = outcome.regressions + 1 end
    if ratio > outcome.worst then outcome.worst, outcome.worst_query = ratio, picked.fields.Query end
  end
  return outcome
end

local function settingOf(run)
  local names = {}
  for i, name in ipairs(runs.disabled(run)) do names[i] = tostring(name) end
  table.sort(names)
  return table.concat(names, ' ')
end

-- A query with no plan under a setting keeps its default plan.
local function bestSetting(list, groups)
  local settings, savings = {}, { [''] = 0 }
  for _, group in ipairs(groups) do
    local default, counted = list[runs.defaultOf(list, group)], { [''] = true }
    for _, i in ipairs(group) do
      local setting = settingOf(list[i])
      local saving = counted[setting] and 0 or default.milliseconds - list[i].milliseconds
      savings[setting] = (savings[setting] or 0) + saving
      settings[i], counted[setting] = setting, true
    end
  end
  local best, disabled = '', {}
  for i, setting in ipairs(settings) do
    if savings[setting] > savings[best] then best, disabled = setting, runs.disabled(list[i]) end
  end
  local outcome = outcomeOf(list, groups, function(group)
    local found = runs.lowest(group, function(i) return settings[i] == best and 0 or 1 end)
    return settings[found] == best and found or runs.defaultOf(list, group)
  end)
  outcome.disabled = { unpack(disabled) }
  return outcome
end

--- Scores predicted milliseconds, one for each run, and the plans that are picked: by default, those of the lowest
--- predictions; or those whose positions `picks` lists, one for each query in any order.
---@param list plans.Run[]
---@param predictions number[]
---@param picks? integer[]
---@return plans.Report
function report.score(list, predictions, picks)
  runs.check('plans.report', list, true)
  errors.check(#check.type('plans.report: the predictions', predictions, 'table') == #list,
    'plans.report: there are %d predictions for %d runs', #predictions, #list)
  local qErrors, groups, isPicked = {}, runs.byQuery(list), {}
  for i, run in ipairs(list) do
    local predicted = check.number('plans.report: a prediction', predictions[i], 0)
    qErrors[i] = math.exp(math.abs(runs.logTime(predicted) - runs.logTime(run.milliseconds)))
  end
  table.sort(qErrors)
  for _, i in ipairs(check.type('plans.report: the picks', picks or {}, 'table')) do
    isPicked[check.integer('plans.report: a pick', i, 1, #list)] = true
  end

  local result = outcomeOf(list, groups, function(group)
    if not picks then return runs.lowest(group, function(i) return predictions[i] end) end
    local picked = runs.lowest(group, function(i) return isPicked[i] and 0 or 1 end)
    errors.check(isPicked[picked] and #picks == #groups, 'plans.report: the picks must name one run of each query')
    return picked
  end) --[[@as plans.Report]]
  result.median, result.p90 = statistics.quantile(qErrors, 0.5), statistics.quantile(qErrors, 0.9)
  result.queries, result.setting, result.default, result.best = #groups, bestSetting(list, groups), 0, 0
  for _, group in ipairs(groups) do
    result.default = result.default + list[runs.defaultOf(list, group)].milliseconds
    result.best = result.best + list[runs.lowest(group, function(i) return list[i].milliseconds end)].milliseconds
  end
  return result
end

return report
