-- The metric 'accuracy'. Where each score has a target of its own, one batch cannot tell what they mean: its rows may
-- have one label each by chance. So every reading is counted, with the evidence, and the epoch's totals choose.
local check = require 'gann.check'
local class = require 'gann.class'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local nn = require 'gann.nn.criteria'
local scores = require 'gann.train.scores'

local accuracy = {}

local ABOVE_ZERO, BEST_CLASS = 'accuracy above zero', 'accuracy of the best class'
local SIGNED, MULTILABEL = 'accuracy: signed', 'accuracy: several labels'

--- The names under which a tally holds the other readings, and the evidence.
accuracy.PARTS = { ABOVE_ZERO, BEST_CLASS, SIGNED, MULTILABEL }

-- NaN, which equals no label, where a score is NaN.
local function bestClasses(output, axis)
  local best, classes = output:max(axis)
  local total = best:sum():item()
  return total == total and classes or gann.where(best:eq(best), classes:double(), 0 / 0)
end

local function checkLabels(labels, classes)
  local valid = labels:eq(gann.floor(labels):clamp(1, classes)):view(-1)
  if valid:all() then return end
  errors.raise('accuracy: there is a label %g, but labels run from 1 to %d', labels:view(-1)[valid:argmin(1):item()],
    classes)
end

local function ofLabels(output, targets, weights, criterion)
  if output:dim() < 2 or output:nElement() ~= output:size(2) * targets:nElement() then
    errors.raise('accuracy: scores of %s cannot be compared with targets of %s', output:size(), targets:size())
  end
  local isOfClasses = class.isInstance(criterion, nn.ClassNLLCriterion) -- which has checked the labels
  local guesses = bestClasses(output, 2)
  local labels = targets:viewAs(guesses)
  if not isOfClasses then checkLabels(labels:double(), output:size(2)) end
  labels = labels:typeAs(guesses)
  local counted = isOfClasses and criterion.ignoreIndex and labels:ne(criterion.ignoreIndex)
  if not counted then return scores.mean(guesses:eq(labels), weights):item() end
  local share = scores.mean(counted, weights):item()
  return share > 0 and scores.mean(guesses:eq(labels):cmul(counted), weights):item() / share or 0, share
end

-- The axis along which the targets are probabilities of classes, as one-hot ones are.
local function classAxis(targets)
  for _, axis in ipairs(targets:dim() >= 2 and { 2, targets:dim() } or {}) do
    if targets:size(axis) > 1 and gann.abs(targets:sum(axis) - 1):lt(1e-3):all() then return axis end
  end
end

-- A loss of logits prefers confident scores to the targets themselves.
local function takesLogits(criterion, output, targets, weights)
  local function lossAt(values) return criterion(values:viewAs(output), targets, weights):item() end
  local answers = targets:gt(0.5):typeAs(output)
  local succeeded, prefers = pcall(function() return lossAt(answers * 16 - 8) < lossAt(answers) end)
  return succeeded and prefers
end

local function inUnitRange(values) return values:ge(0):cmul(values:le(1)):all() end

--- A function of (output, targets, weights) that returns a batch's accuracy, the share of its targets that is not
--- ignored, and a table of the PARTS.
---@param criterion any
---@return function
function accuracy.under(criterion)
  local logits
  return function(output, targets, weights)
    check.tensor('accuracy: the output', output)
    if output:nElement() ~= check.tensor('accuracy: the targets', targets):nElement() then
      return ofLabels(output, targets, weights, criterion)
    end
    local values = scores.alongside('accuracy', output, targets)
    local signed, answers = not inUnitRange(values), values:gt(0.5)
    errors.check(not signed or gann.abs(values):eq(1):all(),
      'accuracy: where each score has a target of its own, the targets must be from 0 to 1, or be -1 and 1')
    local function above(threshold)
      return scores.mean(gann.where(answers, output:gt(threshold), output:le(threshold)), weights):item()
    end
    local axis = not signed and classAxis(values)
    if criterion and logits == nil then logits = takesLogits(criterion, output, targets, weights) end
    return above(0.5), 1, {
      [ABOVE_ZERO] = above(0),
      [BEST_CLASS] = axis and scores.mean(bestClasses(output, axis):eq(values:argmax(axis)), weights):item() or 0,
      [SIGNED] = (signed or logits or not criterion and (output:lt(0):any() or output:gt(1):any())) and 1 or 0,
      [MULTILABEL] = axis and 0 or 1,
    }
  end
end

--- Puts the reading that the evidence calls for under `accuracy`, and takes the PARTS out.
---@param means table<string, number>
function accuracy.resolve(means)
  if means[MULTILABEL] == 0 then
    means.accuracy = means[BEST_CLASS]
  elseif (means[SIGNED] or 0) > 0 then
    means.accuracy = means[ABOVE_ZERO]
  end
  for _, part in ipairs(accuracy.PARTS) do means[part] = nil end
end

return accuracy
