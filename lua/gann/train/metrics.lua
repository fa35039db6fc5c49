-- Metrics, and their means over an epoch.
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.settings'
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
-- against 0 or 1.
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
    if not ignored or share == 0 then return share end
    return share / weightedMean(labels:ne(ignored), weights):item()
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
      byName[key] = metrics.checkCallable('the metric ' .. key, value)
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
---@alias gann.Tally {weight: number, sums: table<string, number>}

---@return gann.Tally
function metrics.newTally() return { weight = 0, sums = { loss = 0 } } end

local function addMetrics(sums, functions, weight, output, batch)
  output = nested.map(output, function(tensor) return tensor:detach() end)
  for name, fn in pairs(functions) do
    local value = fn(output, batch.targets, batch.weights)
    value = gann.isTensor(value) and value:item() or check.type('the metric ' .. name, value, 'number')
    sums[name] = (sums[name] or 0) + weight * value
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
function metrics.add(tally, scorer, loss, output, batch)
  local weight = metrics.weightOf(batch)
  if weight == 0 then return end
  if next(scorer.metrics) then gann.noGrad(addMetrics, tally.sums, scorer.metrics, weight, output, batch) end
  tally.weight, tally.sums.loss = tally.weight + weight, tally.sums.loss + (scorer.sums and loss or weight * loss)
end

--- Counts one tally into another.
---@param tally gann.Tally
---@param other gann.Tally
function metrics.merge(tally, other)
  tally.weight = tally.weight + other.weight
  for name, sum in pairs(other.sums) do tally.sums[name] = (tally.sums[name] or 0) + sum end
end

--- The tally of all the ranks together.
---@param tally gann.Tally
---@param scorer gann.Scorer
---@return gann.Tally
function metrics.sumOverRanks(tally, scorer)
  local names, numbers = { 'loss' }, { tally.weight }
  for name in pairs(scorer.metrics) do names[#names + 1] = name end
  table.sort(names)
  for i, name in ipairs(names) do numbers[i + 1] = tally.sums[name] or 0 end
  numbers = ranks.sumNumbers(numbers)
  local total = { weight = numbers[1], sums = {} }
  for i, name in ipairs(names) do total.sums[name] = numbers[i + 1] end
  return total
end

--- The means so far, by name.
---@param tally gann.Tally
---@return table<string, number>
function metrics.means(tally)
  local means = {}
  for name, sum in pairs(tally.sums) do means[name] = sum / tally.weight end
  return means
end

return metrics
