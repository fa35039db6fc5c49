-- Criteria: the losses that training minimises. nn/margins.lua has those with a margin.
local ffi = require 'ffi'
local base = require 'gann.nn.criterion'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'

local C, Criterion, configure = core.C, base.Criterion, base.configure
local NAN = 0 / 0
local ClassLossOptions = ffi.typeof('gann_class_loss_options')

---@class nn
local nn = {}

--- Makes a criterion of a function (input, target, sampleWeights) that returns a tensor of one element.
nn.Criterion = Criterion

-- Torch7 takes a number as the target of a single sample.
local function targetFor(criterion, input, target)
  if handles.isTensor(input) and handles.isTensor(target) then return target end
  check.tensor(criterion.className .. ': the input', input)
  if type(target) == 'number' then return gann.full({}, target, 'float64', input:device()) end
  return check.tensor(criterion.className .. ': the target', target)
end

--- The negative log-likelihood of labels from 1, given log-probabilities of (rows, classes, ...).
--- Takes (weights, sizeAverage, ignoreIndex), or {weights =, size_average =, ignore_index =, label_smoothing =}.
nn.ClassNLLCriterion = class.define('nn.ClassNLLCriterion', Criterion)
nn.ClassNLLCriterion.normalizes = false
fields.fix(nn.ClassNLLCriterion, 'weight') -- PyTorch's name

function nn.ClassNLLCriterion:init(...)
  local chosen = configure(self, { 'weights', 'size_average', 'ignore_index', 'label_smoothing' }, ...)
  self.ignoreIndex = chosen.ignore_index and check.integer(self.className .. ': ignore_index', chosen.ignore_index)
  self.labelSmoothing = check.number(self.className .. ': label_smoothing', chosen.label_smoothing or 0, 0, 1)
end

local function scoringLabels(name)
  return function(self, input, target, sampleWeights)
    local settings = ClassLossOptions(self.normalizes, self.sizeAverage, self.labelSmoothing, self.ignoreIndex or NAN)
    return core[name](input, targetFor(self, input, target), self.weights, sampleWeights, settings)
  end
end

nn.ClassNLLCriterion.loss = scoringLabels('class_loss')
nn.ClassNLLCriterion.eachTerm = scoringLabels('class_loss_terms')

--- What the mean of the terms divides by; nil where that follows from the rows and their weights alone.
---@param target gann.Tensor
---@param sampleWeights? gann.Tensor
---@return gann.Tensor?
function nn.ClassNLLCriterion:divisor(target, sampleWeights)
  if not (self.weights or self.ignoreIndex) or not self.sizeAverage then return nil end
  local labels, device = check.tensor(self.className .. ': the target', target):detach():view(-1), target:device()
  local counts = self.ignoreIndex and labels:double():ne(self.ignoreIndex):double()
  if self.weights then -- `loss` refuses a label out of range
    local known = gann.clamp(labels:long(), 1, self.weights:nElement())
    local weights = self.weights:detach():to('float64', device):view(-1):index(1, known)
    counts = counts and counts:cmul(weights) or weights
  end
  if not sampleWeights then return counts:sum() end
  return counts:view(sampleWeights:nElement(), -1):sum(2):view(-1):dot(sampleWeights:double():view(-1))
end

--- LogSoftMax and ClassNLLCriterion in one kernel: takes raw scores, and ClassNLLCriterion's arguments.
nn.CrossEntropyCriterion = class.define('nn.CrossEntropyCriterion', nn.ClassNLLCriterion)
nn.CrossEntropyCriterion.normalizes = true

---@return any
local function pointwise(name, kind, argumentNames)
  local Class = class.define('nn.' .. name, Criterion)
  fields.fix(Class, 'weight', 'pos_weight') -- PyTorch's names
  function Class:init(...) configure(self, argumentNames, ...) end
  function Class:loss(input, target, sampleWeights)
    target = targetFor(self, input, target)
    return core.pointwise_loss(kind, input, target, self.weights, sampleWeights, self.sizeAverage)
  end
  function Class:eachTerm(input, target, sampleWeights)
    return core.pointwise_loss_terms(kind, input, targetFor(self, input, target), self.weights, sampleWeights)
  end
  return Class
end

--- The mean squared error; the sum, given false.
nn.MSECriterion = pointwise('MSECriterion', C.GANN_SQUARED_ERROR, { 'size_average' })
--- The mean absolute error; the sum, given false.
nn.AbsCriterion = pointwise('AbsCriterion', C.GANN_ABSOLUTE_ERROR, { 'size_average' })
--- Huber's loss: the mean of e^2 / 2 for errors below 1, and of |e| - 1/2 for the rest; the sum, given false.
nn.SmoothL1Criterion = pointwise('SmoothL1Criterion', C.GANN_SMOOTH_L1, { 'size_average' })
--- The binary cross-entropy of probabilities, against targets from 0 to 1. Takes (weights, sizeAverage).
nn.BCECriterion = pointwise('BCECriterion', C.GANN_BINARY_ENTROPY, { 'weights', 'size_average' })
--- Sigmoid and BCECriterion in one, exact for logits of any size. Takes (weights, sizeAverage).
nn.BCEWithLogitsCriterion =
  pointwise('BCEWithLogitsCriterion', C.GANN_BINARY_ENTROPY_OF_LOGITS, { 'weights', 'size_average' })

--- A weighted sum of criteria, one for each of several outputs. Each has a target of its own, or, given true,
--- all have the same.
nn.ParallelCriterion = class.define('nn.ParallelCriterion', Criterion)

---@param repeatTarget? boolean
function nn.ParallelCriterion:init(repeatTarget) self.parts, self.repeatTarget = {}, repeatTarget end

--- Appends the criterion of the next output. Returns the whole.
---@param criterion nn.Criterion
---@param weight? number|gann.Tensor 1 by default; it may be a parameter with no axes
---@return self
function nn.ParallelCriterion:add(criterion, weight)
  if not class.isInstance(criterion, Criterion) then
    check.refuse('ParallelCriterion: a part', 'a criterion', criterion)
  end
  local learns = check.isScalar(weight) and core.requires_grad(weight)
  weight = learns and weight or check.number('ParallelCriterion: a weight', weight or 1)
  table.insert(self.parts, { criterion = criterion, weight = weight })
  return self
end

function nn.ParallelCriterion:describe() return self.parts end

function nn.ParallelCriterion:restore(parts)
  self.parts = {}
  for _, part in ipairs(check.type('ParallelCriterion: the parts', parts, 'table')) do
    self:add(part.criterion, part.weight)
  end
end

function nn.ParallelCriterion:checkLists(input, target)
  local count = #self.parts
  errors.check(count > 0 and type(input) == 'table' and #input == count,
    'ParallelCriterion: has %d criteria, and needs a list of as many outputs', count)
  errors.check(self.repeatTarget or type(target) == 'table', 'ParallelCriterion: needs a list of targets')
end

function nn.ParallelCriterion:loss(input, target, sampleWeights)
  self:checkLists(input, target)
  local total = 0
  for i, part in ipairs(self.parts) do
    total = part.criterion(input[i], self.repeatTarget and target or target[i], sampleWeights) * part.weight + total
  end
  return total
end

return nn
