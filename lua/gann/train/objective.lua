-- The loss of a step whose rows lie in several batches, or on several ranks. A mean over all of them is the sum of
-- each part's mean times its share of the divisor, and the divisors follow from the targets alone.
local evaluate = require 'gann.train.evaluate'
local metrics = require 'gann.train.metrics'
local ranks = require 'gann.train.ranks'
local scores = require 'gann.train.scores'

local objective = {}

---@class gann.Totals
---@field rows integer
---@field weight gann.Score of those rows
---@field divisors number[] one for each term of the loss

local eachTerm = evaluate.eachTerm

--- Adds up a step's batches over the ranks, and leaves each one's `weight` and `divisors` in it.
---@param criterion any
---@param group gann.Batch[]
---@return gann.Totals
function objective.weigh(criterion, group)
  local sums = { 0, 0 }
  for _, batch in ipairs(group) do
    local weight, divisors = batch.size > 0 and scores.read(metrics.weightOf(batch)) or 0, {}
    eachTerm(function(term, _, _, targets)
      local i = #divisors + 1
      divisors[i] = weight > 0 and scores.read(evaluate.divisor(term, targets, batch.weights)) or weight
      sums[2 + i] = (sums[2 + i] or 0) + divisors[i]
    end, criterion, 1, nil, batch.targets)
    batch.weight, batch.divisors, sums[1], sums[2] = weight, divisors, sums[1] + batch.size, sums[2] + weight
  end
  sums = ranks.sumNumbers(sums)
  return { rows = sums[1], weight = sums[2], divisors = { unpack(sums, 3) } }
end

--- A batch's part of the step's loss. Even one that counts for nothing has a history, for the other ranks' sake.
---@param criterion any
---@param output any
---@param batch gann.Batch
---@param totals gann.Totals
---@return gann.Tensor
function objective.part(criterion, output, batch, totals)
  local weights, loss, i = batch.weights, nil, 0
  if weights and batch.weight == 0 then weights = weights:clone():fill(1) end -- which avoids 0 / 0
  eachTerm(function(term, factor, part, targets)
    i = i + 1
    local divisor, sums = batch.divisors[i], type(term) == 'table' and term.sizeAverage == false
    local share = divisor == 0 and 0 or sums and 1 or divisor / totals.divisors[i]
    local value = evaluate.loss(term, part, { targets = targets, weights = weights }) * (factor * share)
    loss = loss and loss + value or value
  end, criterion, 1, output, batch.targets)
  return assert(loss)
end

return objective
