-- Criteria: the losses that training minimises.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local options = require 'gann.options'
local passes = require 'gann.tensor.passes'
local recording = require 'gann.recording'
local signatures = require 'gann.signatures'

local C, NONE, gann = core.C, options.NONE, base.gann
local NAN = 0 / 0
local ClassLossOptions = ffi.typeof('gann_class_loss_options')

---@class nn
local nn = {}

--- Makes a criterion of a function (input, target, sampleWeights) that returns a tensor of one element.
--- Calling a criterion returns the loss as a tensor; `forward` and `backward` are Torch7's.
---@class nn.Criterion: gann.Object
---@field loss fun(self: any, input: any, target: any, sampleWeights?: gann.Tensor): gann.Tensor
---@field sizeAverage boolean whether the loss is a mean, and not a sum
---@field weights? gann.Tensor
---@field output? number the latest result of `forward`
---@field gradInput any the latest result of `backward`
---@overload fun(...): any
local Criterion = class.define('nn.Criterion')
Criterion.sizeAverage, Criterion.__newindex = true, fields.assign
nn.Criterion = Criterion

for _, name in ipairs { 'backward', 'forward', 'updateGradInput', 'updateOutput' } do
  fields.rules(Criterion).uncalled[name] = 'make a criterion of a function with nn.Criterion'
end

---@param fn fun(input: any, target: any, sampleWeights?: gann.Tensor): gann.Tensor
function Criterion:init(fn)
  check.type('nn.Criterion: the argument', fn, 'function')
  self.loss = function(_, ...) return fn(...) end
end

function Criterion:__call(input, target, sampleWeights) return self:loss(input, target, sampleWeights) end

function Criterion:__tostring() return self.className end

--- The loss, as a number.
---@param input any
---@param target any
---@param sampleWeights? gann.Tensor one for each row
---@return number
function Criterion:forward(input, target, sampleWeights)
  self.output = gann.noGrad(self.loss, self, input, target, sampleWeights):item()
  return self.output
end

local function gradient(criterion, input, target, sampleWeights)
  local marked = nested.map(nested.map(input, core.detach), core.mark)
  local loss = criterion:loss(marked, nested.map(target, core.detach), sampleWeights)
  local flags = passes.STOPS + passes.RETAINS + passes.COLLECTS
  return nested.fill(input, passes.run({ loss }, { loss:detach():clone():fill(1) }, nested.list(marked), flags))
end

--- The loss's gradient with respect to the input.
---@param input any
---@param target any
---@param sampleWeights? gann.Tensor
---@return any
function Criterion:backward(input, target, sampleWeights)
  self.gradInput = recording.with(true, gradient, self, input, target, sampleWeights)
  return self.gradInput
end

-- A criterion computes in its input's dtype and on its device, so converting one changes nothing.
for _, name in ipairs { 'float', 'double', 'cuda', 'cpu' } do
  Criterion[name] = function(self) return self end
end

-- Takes Torch7's arguments, in the order of `names`, or a table of options.
local function configure(criterion, names, ...)
  local given, defaults = ..., { size_average = true }
  local isOptions = type(given) == 'table' and given[1] == nil
  signatures.refuseSurplus(criterion.className, select(isOptions and 2 or #names + 1, ...))
  if not isOptions then
    given = {}
    for i, name in ipairs(names) do given[name] = select(i, ...) end
  end
  for _, name in ipairs(names) do defaults[name] = defaults[name] or NONE end
  local chosen = options.read(criterion.className, given, defaults)
  local weights = type(chosen.weights) == 'table' and gann.DoubleTensor(chosen.weights) or chosen.weights
  criterion.weights = weights and check.tensor(criterion.className .. ': the weights', weights) or nil
  criterion.sizeAverage = chosen.size_average
  return chosen
end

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

function nn.ClassNLLCriterion:init(...)
  local chosen = configure(self, { 'weights', 'size_average', 'ignore_index', 'label_smoothing' }, ...)
  self.ignoreIndex = chosen.ignore_index and check.integer(self.className .. ': ignore_index', chosen.ignore_index)
  self.labelSmoothing = check.number(self.className .. ': label_smoothing', chosen.label_smoothing or 0, 0, 1)
end

function nn.ClassNLLCriterion:loss(input, target, sampleWeights)
  local settings = ClassLossOptions(self.normalizes, self.sizeAverage, self.labelSmoothing, self.ignoreIndex or NAN)
  return core.class_loss(input, targetFor(self, input, target), self.weights, sampleWeights, settings)
end

--- What the mean of the terms divides by; nil where that follows from the rows and their weights alone.
---@param input gann.Tensor
---@param target gann.Tensor
---@param sampleWeights? gann.Tensor
---@return number?
function nn.ClassNLLCriterion:divisor(input, target, sampleWeights)
  if not (self.weights or self.ignoreIndex) or not self.sizeAverage then return nil end
  local termsOfOne = gann.full(input:size(), -1, input:dtype(), input:device())
  local summing = ClassLossOptions(false, false, 0, self.ignoreIndex or NAN)
  return core.class_loss(termsOfOne, target, self.weights, sampleWeights, summing):item()
end

--- LogSoftMax and ClassNLLCriterion in one kernel: takes raw scores, and ClassNLLCriterion's arguments.
nn.CrossEntropyCriterion = class.define('nn.CrossEntropyCriterion', nn.ClassNLLCriterion)
nn.CrossEntropyCriterion.normalizes = true

---@return any
local function pointwise(name, kind, argumentNames)
  local Class = class.define('nn.' .. name, Criterion)
  function Class:init(...) configure(self, argumentNames, ...) end
  function Class:loss(input, target, sampleWeights)
    target = targetFor(self, input, target)
    return core.pointwise_loss(kind, input, target, self.weights, sampleWeights, self.sizeAverage)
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
---@param weight? number 1 by default
---@return self
function nn.ParallelCriterion:add(criterion, weight)
  if not class.isInstance(criterion, Criterion) then
    check.refuse('ParallelCriterion: a part', 'a criterion', criterion)
  end
  table.insert(self.parts, { criterion = criterion, weight = check.number('ParallelCriterion: a weight', weight or 1) })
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
