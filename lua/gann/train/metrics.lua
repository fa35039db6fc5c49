-- Metrics, and their means over an epoch.
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local nested = require 'gann.nested'
local ranks = require 'gann.train.ranks'

local metrics = {}

local function weightedMean(values, weights)
  values = values:double()
  if not weights then return values:mean() end
  local perRow = values:view(weights:nElement(), -1):mean(2):view(-1)
  return perRow:dot(weights:double()) / weights:double():sum()
end

local function alongside(name, output, targets)
  errors.check(check.tensor(name .. ': the targets', targets):nElement() == output:nElement(),
    '%s: %s values cannot be compared with targets of %s', name, output:size(), targets:size())
  return targets:viewAs(output):typeAs(output)
end

-- Scores of (rows, classes, ...) against labels; or, where each score has a target of its own, each
-- against 0 or 1. Also returns the share of the targets that is not ignored.
local function accuracy(criterion)
  local takesLogits = type(criterion) == 'table' and criterion.className == 'nn.BCEWithLogitsCriterion'
  local ignored = type(criterion) == 'table' and criterion.ignoreIndex
  return function(output, targets, weights)
    if output:nElement() == check.tensor('accuracy: the targets', targets):nElement() then
      local answers = alongside('accuracy', output, targets):gt(0.5)
      return weightedMean(output:gt(takesLogits and 0 or 0.5):eq(answers), weights)
    end
    local guesses = output:argmax(2)
    local labels = alongside('accuracy', guesses, targets)
    local share = weightedMean(guesses:eq(labels), weights):item()
    local counted = ignored and weightedMean(labels:ne(ignored), weights):item() or 1
    return counted > 0 and share / counted or 0, counted
  end
end

local function errorMetric(name, measure)
  return function()
    return function(output, targets, weights)
      return weightedMean(measure(output - alongside(name, output, targets)), weights)
    end
  end
end

local BUILT_IN = {
  accuracy = accuracy,
  mae = errorMetric('mae', gann.abs),
  mse = errorMetric('mse', function(difference) return gann.pow(difference, 2) end),
}

local RESERVED = { loss = true, epoch = true, lr = true, seconds = true }

--- Functions by name, from a table that lists built-in names and maps other names to functions.
---@param given string|table|nil
---@param criterion any
---@return table<string, function>
function metrics.read(given, criterion)
  local byName = {}
  for key, value in pairs(type(given) == 'string' and { given } or check.type('metrics', given or {}, 'table')) do
    if type(key) == 'number' then
      byName[value] = check.choice('a metric', value, BUILT_IN)(criterion)
    else
      errors.check(not RESERVED[key], 'a metric cannot be called %s', key)
      local fn = metrics.checkCallable('the metric ' .. key, value)
      byName[key] = function(...) return (fn(...)) end
    end
  end
  return byName
end

--- A function, or an object such as a criterion that can be called like one.
---@param what string
---@param value any
---@return function
function metrics.checkCallable(what, value)
  local meta = type(value) == 'table' and getmetatable(value)
  local isClass = meta and rawget(value, 'className')
  errors.check(not isClass, '%s is the class %s; call it to make one', what, isClass)
  if type(value) ~= 'function' and not (meta and meta.__call) then check.refuse(what, 'a function', value) end
  return value
end

--- Weighted sums of a loss and of metrics: a plain table, so that a checkpoint can hold it.
---@alias gann.Tally {sums: table<string, number>, weights: table<string, number>}

---@return gann.Tally
function metrics.newTally() return { sums = { loss = 0 }, weights = { loss = 0 } } end

local function count(tally, name, sum, weight)
  tally.sums[name], tally.weights[name] = (tally.sums[name] or 0) + sum, (tally.weights[name] or 0) + weight
end

local function addMetrics(tally, functions, weight, output, batch)
  output = nested.map(output, function(tensor) return tensor:detach() end)
  for name, fn in pairs(functions) do
    local value, counted = fn(output, batch.targets, batch.weights)
    value = gann.isTensor(value) and value:item() or check.type('the metric ' .. name, value, 'number')
    local own = weight * (counted or 1)
    count(tally, name, own * value, own)
  end
end

--- A batch's number of rows, or the sum of their weights.
---@param batch gann.Batch
---@return number
function metrics.weightOf(batch) return batch.weights and batch.weights:double():sum():item() or batch.size end

--- Counts a batch in, by its weight.
---@param tally gann.Tally
---@param scorer gann.Scorer
---@param loss number
---@param output any
---@param batch gann.Batch
---@param divisor? number of the loss's mean, if that is not the batch's weight
function metrics.add(tally, scorer, loss, output, batch, divisor)
  local weight = metrics.weightOf(batch)
  if weight == 0 then return end
  if next(scorer.metrics) then gann.noGrad(addMetrics, tally, scorer.metrics, weight, output, batch) end
  weight = divisor or weight
  count(tally, 'loss', scorer.sums and loss or weight * loss, weight)
end

--- Counts one tally into another.
---@param tally gann.Tally
---@param other gann.Tally
function metrics.merge(tally, other)
  for name, sum in pairs(other.sums) do count(tally, name, sum, other.weights[name]) end
end

--- The tally of all the ranks together.
---@param tally gann.Tally
---@param scorer gann.Scorer
---@return gann.Tally
function metrics.sumOverRanks(tally, scorer)
  local names, numbers = { 'loss' }, {}
  for name in pairs(scorer.metrics) do names[#names + 1] = name end
  table.sort(names)
  for i, name in ipairs(names) do
    numbers[2 * i - 1], numbers[2 * i] = tally.sums[name] or 0, tally.weights[name] or 0
  end
  numbers = ranks.sumNumbers(numbers)
  local total = metrics.newTally()
  for i, name in ipairs(names) do count(total, name, numbers[2 * i - 1], numbers[2 * i]) end
  return total
end

--- The means so far, by name.
---@param tally gann.Tally
---@return table<string, number>
function metrics.means(tally)
  local means = {}
  for name, sum in pairs(tally.sums) do means[name] = sum / tally.weights[name] end
  return means
end

return metrics
