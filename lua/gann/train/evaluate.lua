-- Scoring a model on data that it does not learn from.
local batches = require 'gann.train.batches'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local errors = require 'gann.errors'
local metrics = require 'gann.train.metrics'
local newLedger = require 'gann.train.ledger'
local nn = require 'gann.nn.criteria'
local options = require 'gann.options'
local ragged = require 'gann.ragged'
local rows = require 'gann.train.rows'
local stacking = require 'gann.train.stacking'

---@class gann
local gann = require 'gann.namespace'

local evaluate = {}

local function isParallel(criterion)
  return type(criterion) == 'table' and criterion.loss == nn.ParallelCriterion.loss
end

--- Calls fn(criterion, factor, output, targets) on each term of a loss. The output or the targets may be absent.
---@param fn function
---@param criterion any
---@param factor number|gann.Tensor
---@param output any
---@param targets any
function evaluate.eachTerm(fn, criterion, factor, output, targets)
  if not isParallel(criterion) then return fn(criterion, factor, output, targets) end
  if output then criterion:checkLists(output, targets) end
  errors.check(not targets or criterion.repeatTarget or type(targets) == 'table',
    'ParallelCriterion: needs a list of targets')
  for i, part in ipairs(criterion.parts) do
    evaluate.eachTerm(fn, part.criterion, factor * part.weight, output and output[i],
      targets and (criterion.repeatTarget and targets or targets[i]))
  end
end

-- How many terms a loss has, and whether each is a sum over the batch.
local function surveyTerms(criterion)
  local count, areSums = 0, true
  evaluate.eachTerm(function(term)
    count, areSums = count + 1, areSums and type(term) == 'table' and term.sizeAverage == false
  end, criterion, 1)
  return count, areSums
end

--- A model with the means to score it.
---@class gann.Scorer
---@field model nn.Module
---@field place fun(data: any): any
---@field stacking? gann.Stacking
---@field criterion? function
---@field sums boolean the criterion sums over a batch, and does not average
---@field terms integer in the loss
---@field metrics table<string, function>
---@field ledger gann.Ledger

---@param owner string
---@param model nn.Module
---@param chosen table the options `criterion`, `metrics` and `augment`
---@return gann.Scorer
function evaluate.scorer(owner, model, chosen)
  local dtype, device = borrow.placement(owner, model)
  local place, augment = rows.placer(dtype, device), chosen.augment
  local terms, sums = surveyTerms(chosen.criterion)
  local function prepare(inputs, targets) return place(augment and augment(place(inputs), place(targets)) or inputs) end
  return {
    model = model,
    place = place,
    stacking = stacking.of(model, prepare),
    criterion = chosen.criterion and metrics.checkCallable(owner .. ': the criterion', chosen.criterion),
    sums = sums,
    terms = terms,
    metrics = metrics.read(chosen.metrics, chosen.criterion),
    ledger = newLedger(device),
  }
end

--- Moves a batch to where the model is, and returns it.
---@param scorer gann.Scorer
---@param batch gann.Batch
---@return gann.Batch
function evaluate.place(scorer, batch)
  batch.inputs, batch.targets = scorer.place(batch.inputs), scorer.place(batch.targets)
  batch.weights = scorer.place(batch.weights)
  return batch
end

--- A criterion's value on a batch's output.
---@param criterion function
---@param output any
---@param batch {targets: any, weights: gann.Tensor?}
---@return gann.Tensor
function evaluate.loss(criterion, output, batch)
  if batch.weights and type(criterion) == 'function' then check.weighs(criterion) end
  local loss = check.tensor("the criterion's result", criterion(output, batch.targets, batch.weights))
  if loss:nElement() ~= 1 then errors.raise("the criterion's result must have one element, not %s", loss:size()) end
  return loss
end

--- What a criterion's mean divides by, where class weights, ignored labels or ragged targets have a part in that.
---@param criterion any
---@param targets any
---@param weights? gann.Tensor
---@return gann.Score?
function evaluate.divisor(criterion, targets, weights)
  local own = type(criterion) == 'table' and criterion.divisor
  return own and own(criterion, select(2, ragged.rows(nil, targets, weights))) or ragged.weightOf(targets, weights)
end

-- Each term of a parallel criterion is a mean with a divisor of its own, and so is counted apart.
local function addTerms(tally, scorer, output, batch)
  local number = 0
  evaluate.eachTerm(function(term, factor, part, targets)
    local loss = evaluate.loss(term, part, { targets = targets, weights = batch.weights }) * factor
    number = number + 1
    local divisor = evaluate.divisor(term, targets, batch.weights) or metrics.weightOf(batch)
    metrics.addTerm(tally, scorer, number, loss, divisor)
  end, scorer.criterion, 1, output, batch.targets)
end

--- Adds up the loss and metrics over one epoch of a source.
---@param scorer gann.Scorer
---@param source gann.BatchSource
---@param epoch integer
---@param wanted? fun(number: integer): boolean which batches count, numbered from 0
---@return gann.Tally
function evaluate.tally(scorer, source, epoch, wanted)
  local tally, number = metrics.newTally(), 0
  local hasParts = isParallel(scorer.criterion) and not scorer.sums
  local function score(load)
    local batch = evaluate.place(scorer, load())
    local output = scorer.model:forward(batch.inputs)
    if hasParts then addTerms(tally, scorer, output, batch) end
    local loss = scorer.criterion and not hasParts and evaluate.loss(scorer.criterion, output, batch) or 0
    local divisor = evaluate.divisor(scorer.criterion, batch.targets, batch.weights)
    metrics.add(tally, scorer, loss, output, batch, divisor)
  end
  gann.noGrad(borrow.inMode, scorer.model, false, function()
    for load in source.epoch(epoch) do
      if not wanted or wanted(number) then gann.scope(score, load) end
      scorer.ledger:endBatch()
      number = number + 1
    end
  end)
  scorer.ledger:settle()
  return tally
end

--- The mean loss and metrics of a tally.
---@param scorer gann.Scorer
---@param tally gann.Tally
---@return table<string, number>
function evaluate.means(scorer, tally)
  errors.check(tally.weights.loss > 0, 'there are no rows to evaluate')
  if not scorer.criterion then tally.sums.loss = nil end
  return metrics.means(tally)
end

--- The mean `loss` under a criterion, and the mean of each metric, in evaluate mode. Takes data as gann.fit does.
---@param model nn.Module
---@param inputs any
---@param targets any
---@param settings {criterion: any, metrics: any, batch_size: integer?, sample_weights: gann.Tensor?}
---@return table<string, number>
function gann.evaluate(model, inputs, targets, settings)
  local NONE, owner = options.NONE, 'gann.evaluate'
  local defaults = { criterion = NONE, metrics = NONE, batch_size = 256, sample_weights = NONE }
  local chosen = options.read(owner, settings, defaults)
  check.integer(owner .. ': batch_size', chosen.batch_size, 1)
  errors.check(chosen.criterion or chosen.metrics, '%s: needs a criterion or metrics', owner)
  local scorer = evaluate.scorer(owner, model, chosen)
  chosen.stacking, chosen.most_samples = scorer.stacking, settings.batch_size and chosen.batch_size
  return evaluate.means(scorer, evaluate.tally(scorer, batches.from(owner, inputs, targets, chosen), 1))
end

return evaluate
