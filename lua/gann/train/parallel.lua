-- A run of gann.fit on several ranks: each step is the one that a single process takes on the whole batch.
local core = require 'gann.core'
local evaluate = require 'gann.train.evaluate'
local metrics = require 'gann.train.metrics'
local nested = require 'gann.nested'
local nn = require 'gann.nn.criteria'
local ranks = require 'gann.train.ranks'
local Run = require 'gann.train.run'

---@class gann.ParallelRun: gann.Run
local ParallelRun = setmetatable({}, Run)
ParallelRun.__index = ParallelRun

function ParallelRun:train()
  ranks.checkSame(self.position.step,
    'gann.fit: the run resumes at step %d here, but at %d on rank 0; every machine must see the checkpoint')
  return Run.train(self)
end

-- A rank may get no row of the first batch, so each builds the model on the whole of it.
function ParallelRun:nextBatch(load)
  if not self.statistics then
    local random = { core.random_state() }
    local batch = evaluate.place(self, load())
    core.set_random_state(unpack(random)) -- an unbroken run has no such load where this one resumes
    if self.source.rows then ranks.checkSameData('gann.fit', self.source.rows, batch) end
    self:prepare(self.model:isBuilt() and batch or self:augment(batch))
    ranks.broadcast(nested.list { self.model:state(), self.optimizer:parameters() })
  end
  return ranks.apart(function()
    local shard = load(ranks.shard)
    return shard and self:augment(evaluate.place(self, shard))
  end)
end

-- Calls fn(criterion, factor, output, targets) on each term of a loss. A rank without rows has no output.
local function eachTerm(fn, criterion, factor, output, targets)
  if type(criterion) ~= 'table' or criterion.loss ~= nn.ParallelCriterion.loss then
    return fn(criterion, factor, output, targets)
  end
  if output then criterion:checkLists(output, targets) end
  for i, part in ipairs(criterion.parts) do
    eachTerm(fn, part.criterion, factor * part.weight, output and output[i],
      output and (criterion.repeatTarget and targets or targets[i]))
  end
end

-- The terms of this rank's loss, each with its value and with what it has been divided by.
local function termsOf(run, output, batch, weight)
  local terms = {}
  eachTerm(function(criterion, factor, part, targets)
    local isObject = type(criterion) == 'table'
    local term = { factor = factor, sums = isObject and criterion.sizeAverage == false, divisor = 0 }
    if weight > 0 then
      term.loss = evaluate.loss(criterion, part, { targets = targets, weights = batch.weights })
      term.divisor = evaluate.divisor(criterion, part, targets, batch.weights) or weight
    end
    terms[#terms + 1] = term
  end, run.criterion, 1, output, batch and batch.targets)
  return terms
end

-- This rank's part of the whole batch's loss, if any; and that batch's rows, and the sum of their weights.
local function shareOfLoss(run, output, batch)
  local weight = batch and metrics.weightOf(batch) or 0
  local terms, totals = termsOf(run, output, batch, weight), { batch and batch.size or 0, weight }
  for i, term in ipairs(terms) do totals[2 + i] = term.divisor end
  totals = ranks.sumNumbers(totals)
  local loss
  for i, term in ipairs(terms) do
    if term.divisor > 0 then
      loss = term.loss * (term.factor * (term.sums and 1 or term.divisor / totals[2 + i])) + (loss or 0)
    end
  end
  return loss, totals[1], totals[2]
end

local function computeGradients(run, batch)
  run.optimizer:zeroGrad()
  local output = batch and run.model:forward(batch.inputs)
  local loss, rowCount, weight = shareOfLoss(run, output, batch)
  if loss then (loss * (run:batchShare(weight / rowCount) or 1)):backward() end

  local tally = metrics.newTally()
  if batch then metrics.add(tally, run, 0, output, batch) end
  tally.sums.loss = loss and loss:item() or 0
  local gradients = {}
  for i, parameter in ipairs(run.optimizer:parameters()) do gradients[i] = parameter:grad() end
  run.statistics:sumWith(gradients, batch and batch.size / rowCount or 0)
  return metrics.sumOverRanks(tally, run)
end

function ParallelRun:computeGradients(batch)
  local tally = ranks.apart(computeGradients, self, batch)
  local loss = tally.sums.loss
  if not self.sums then tally.sums.loss = loss * tally.weights.loss end
  metrics.merge(self.position.tally, tally)
  return loss
end

-- Each rank scores whole batches, in turn.
function ParallelRun:validate(epoch)
  return ranks.together(function()
    local tally = evaluate.tally(self, self.validation, epoch, function(i) return i % ranks.count == ranks.own end)
    return evaluate.means(self, metrics.sumOverRanks(tally, self))
  end)
end

function ParallelRun:notify(callback, ...)
  ranks.together(Run.notify, self, callback, ...)
  self.stopped = ranks.any(self.stopped)
end

function ParallelRun:save()
  if self.options.checkpoint then ranks.once(Run.save, self) end
end

return ParallelRun
