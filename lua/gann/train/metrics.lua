-- Metrics, and their means over an epoch.
local accuracy = require 'gann.train.accuracy'
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local nested = require 'gann.nested'
local ragged = require 'gann.ragged'
local ranks = require 'gann.train.ranks'
local scores = require 'gann.train.scores'

local metrics = {}

local function errorMetric(name, measure)
  return function()
    return function(output, targets, weights)
      output = check.tensor(name .. ': the output', output):isFloating() and output or output:double()
      return scores.mean(measure(output - scores.alongside(name, output, targets)), weights)
    end
  end
end

local BUILT_IN = {
  accuracy = accuracy.under,
  mae = errorMetric('mae', gann.abs),
  mse = errorMetric('mse', function(difference) return gann.pow(difference, 2) end),
}

-- A metric that takes no weights is a plain mean over the rows, however they are batched.
local function byRows(score, meanWeight) return score, 1 / meanWeight end

local RESERVED = { loss = true, epoch = true, lr = true, seconds = true }

--- Functions by name, from a table that lists built-in names and maps other names to functions.
---@param given string|table|nil
---@param criterion any
---@return table<string, function>
function metrics.read(given, criterion)
  local byName = {}
  for key, value in pairs(type(given) == 'string' and { given } or check.type('metrics', given or {}, 'table')) do
    if type(key) == 'number' then
      local fn = check.choice('a metric', value, BUILT_IN)(criterion)
      byName[value] = function(...) return fn(ragged.rows(...)) end
    else
      errors.check(not RESERVED[key] and not tostring(key):find('^val_'), 'a metric cannot be called %s', key)
      local fn = metrics.checkCallable('the metric ' .. key, value)
      byName[key] = function(output, targets, weights)
        local score = fn(output, targets, weights)
        score = gann.isTensor(score) and score or check.type('the metric ' .. key, score, 'number')
        if not weights or type(fn) ~= 'function' or check.takesWeights(fn) then return score end
        return byRows, score, weights:double():mean()
      end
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

-- A built-in metric may give a function, and its arguments, in place of its value.
local function countMetric(tally, name, weight, value, ...)
  if weight == 0 then return end
  local counted, parts
  if type(value) == 'function' then value, counted, parts = value(...) end
  local own = weight * (counted or 1)
  count(tally, name, own * value, own)
  for part, mean in pairs(parts or {}) do count(tally, part, own * mean, own) end
end

local function addMetrics(tally, scorer, weight, output, batch)
  output = nested.map(output, function(tensor) return tensor:detach() end)
  for name, fn in pairs(scorer.metrics) do
    scorer.ledger:post(countMetric, tally, name, weight, fn(output, batch.targets, batch.weights))
  end
end

local function countLoss(tally, isSum, loss, weight, divisor)
  if weight == 0 then return end
  weight = divisor or weight
  count(tally, 'loss', isSum and loss or weight * loss, weight)
end

--- A batch's number of rows, or the sum of their weights.
---@param batch gann.Batch
---@return gann.Score
function metrics.weightOf(batch) return batch.weights and scores.of(batch.weights:double():sum()) or batch.size end

--- Counts a batch in, by its weight, through the scorer's ledger.
---@param tally gann.Tally
---@param scorer gann.Scorer
---@param loss gann.Score
---@param output any
---@param batch gann.Batch
---@param divisor? gann.Score of the loss's mean, if that is not the batch's weight
function metrics.add(tally, scorer, loss, output, batch, divisor)
  local weight = scores.of(ragged.weightOf(batch.targets, batch.weights)) or metrics.weightOf(batch)
  if scores.is(weight, 0) then return end
  if next(scorer.metrics) then gann.noGrad(addMetrics, tally, scorer, weight, output, batch) end
  scorer.ledger:post(countLoss, tally, scorer.sums, loss, weight, divisor)
end

local TERM = 'term of the loss '

--- Counts in a batch's mean of one term of the loss. The means of the terms are added to that of the loss.
---@param tally gann.Tally
---@param scorer gann.Scorer
---@param number integer
---@param loss gann.Score
---@param divisor gann.Score
function metrics.addTerm(tally, scorer, number, loss, divisor)
  count(tally, TERM .. number, 0, 0) -- listed, even if all its targets are ignored
  scorer.ledger:post(countMetric, tally, TERM .. number, divisor, loss)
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
  local names, numbers = { 'loss', unpack(scorer.metrics.accuracy and accuracy.PARTS or {}) }, {}
  for name in pairs(scorer.metrics) do names[#names + 1] = name end
  for number = 1, scorer.terms do names[#names + 1] = TERM .. number end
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
  for number = 1, math.huge do
    local name = TERM .. number
    if not means[name] then break end
    means.loss, means[name] = means.loss + (tally.weights[name] > 0 and means[name] or 0), nil
  end
  accuracy.resolve(means)
  return means
end

return metrics
