-- The metric 'accuracy'. Where each score has a target of its own, one batch cannot tell what they mean: its rows may
-- have one label each by chance. So every reading is counted, with the evidence, and the epoch's totals choose.
local check = require 'gann.check'
local class = require 'gann.class'
local errors = require 'gann.errors'
local expect = require 'gann.expect'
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
  local total = best:device() == 'cpu' and best:sum():item() or 0 / 0
  return total == total and classes or gann.where(best:eq(best), classes:double(), 0 / 0)
end

local function checkLabels(labels, classes)
  expect(labels:eq(gann.floor(labels):clamp(1, classes)), labels,
    ('accuracy: there is a label {}, but labels run from 1 to %d'):format(classes))
end

local function amongCounted(right, share) return share > 0 and right / share or 0, share end

local function ofLabels(output, targets, weights, criterion)
  if output:dim() < 2 or output:nElement() ~= output:size(2) * targets:nElement()
    or output:dim() > 2 and not scores.pairUp(output:narrow(2, 1, 1), targets) then
    errors.raise('accuracy: scores of %s cannot be compared with targets of %s', output:size(), targets:size())
  end
  local isOfClasses = class.isInstance(criterion, nn.ClassNLLCriterion) -- which has checked the labels
  local guesses = bestClasses(output, 2)
  local labels = targets:viewAs(guesses)
  if not isOfClasses then checkLabels(labels:double(), output:size(2)) end
  labels = labels:typeAs(guesses)
  local counted = isOfClasses and criterion.ignoreIndex and labels:ne(criterion.ignoreIndex)
  if not counted then return scores.mean(guesses:eq(labels), weights) end
  return amongCounted, scores.mean(guesses:eq(labels):cmul(counted), weights), scores.mean(counted, weights)
end

-- Whether the targets are probabilities of classes along an axis, as one-hot ones are, and if so the accuracy.
local function ofClasses(output, targets, weights, axis)
  if not axis or targets:size(axis) == 1 then return 0, 0 end
  local fits = scores.of(gann.abs(targets:sum(axis) - 1):lt(1e-3):min())
  if scores.is(fits, 0) then return 0, 0 end
  local guesses = bestClasses(output, axis)
  return fits, scores.mean(guesses:eq(targets:argmax(axis):typeAs(guesses)), weights)
end

-- A loss of logits prefers confident scores to the targets themselves.
local function takesLogits(criterion, output, targets, weights)
  local function lossAt(values) return criterion(values:viewAs(output), targets, weights):item() end
  local answers = targets:gt(0.5):typeAs(output)
  if output:device() == 'cuda' then gann.cuda.synchronize() end -- or the pcall would hide the step's bad data
  local succeeded, prefers = pcall(function() return lossAt(answers * 16 - 8) < lossAt(answers) end)
  return succeeded and prefers
end

-- The flags are 0 or 1. Classes lie along the second axis, or else the last.
local function readings(aboveHalf, aboveZero, unsigned, logits, fitsSecond, alongSecond, fitsLast, alongLast)
  local best = unsigned == 1 and (fitsSecond == 1 and alongSecond or fitsLast == 1 and alongLast)
  return aboveHalf, 1, {
    [ABOVE_ZERO] = aboveZero,
    [BEST_CLASS] = best or 0,
    [SIGNED] = math.max(1 - unsigned, logits),
    [MULTILABEL] = best and 0 or 1,
  }
end

--- A function of (output, targets, weights) that returns a batch's accuracy. Or it returns a function and its
--- arguments, whose results are the accuracy, the share of the targets that is not ignored, and a table of the PARTS.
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
    local unsigned, answers = scores.of(values:ge(0):cmul(values:le(1)):min():byte()), values:gt(0.5)
    if not scores.is(unsigned, 1) then
      expect(gann.cmax(gann.abs(values):eq(1), unsigned), values,
        'accuracy: where each score has a target of its own, the targets must be from 0 to 1, or be -1 and 1')
    end
    local function above(threshold)
      return scores.mean(gann.where(answers, output:gt(threshold), output:le(threshold)), weights)
    end
    if criterion and logits == nil then logits = takesLogits(criterion, output, targets, weights) end
    local beyondUnit = criterion and (logits and 1 or 0) or (output:lt(0) + output:gt(1)):max()
    local axes = values:dim()
    local fitsSecond, alongSecond = ofClasses(output, values, weights, axes >= 2 and 2)
    return readings, above(0.5), above(0), unsigned, beyondUnit, fitsSecond, alongSecond,
      ofClasses(output, values, weights, axes > 2 and axes)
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
