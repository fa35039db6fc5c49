-- The base of the criteria.
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local nested = require 'gann.nested'
local options = require 'gann.options'
local passes = require 'gann.tensor.passes'
local ragged = require 'gann.ragged'
local recording = require 'gann.recording'
local signatures = require 'gann.signatures'

local NONE = options.NONE

--- Makes a criterion of a function (input, target, sampleWeights) that returns a tensor of one element.
--- Calling a criterion returns the loss as a tensor; `forward` and `backward` are Torch7's.
---@class nn.Criterion: gann.Object
---@field loss fun(self: any, input: any, target: any, sampleWeights?: gann.Tensor): gann.Tensor
---@field eachTerm? fun(self: any, input: any, target: any, sampleWeights?: gann.Tensor): gann.Tensor
---@field divisor? fun(self: any, target: any, sampleWeights?: gann.Tensor): gann.Tensor?
---@field sizeAverage boolean whether the loss is a mean, and not a sum
---@field weights? gann.Tensor
---@field output? number the latest result of `forward`
---@field gradInput any the latest result of `backward`
---@overload fun(...): any
local Criterion = class.define('nn.Criterion')
Criterion.sizeAverage, Criterion.__newindex = true, fields.assign

for _, name in ipairs { 'backward', 'forward', 'updateGradInput', 'updateOutput' } do
  fields.rules(Criterion).uncalled[name] = 'make a criterion of a function with nn.Criterion'
end

---@param fn fun(input: any, target: any, sampleWeights?: gann.Tensor): gann.Tensor
function Criterion:init(fn)
  check.type('nn.Criterion: the argument', fn, 'function')
  function self.loss(_, input, target, sampleWeights)
    if sampleWeights then check.weighs(fn) end
    return fn(input, target, sampleWeights)
  end
end

local function learns(weights) return gann.isTensor(weights) and core.has_history(weights) and recording.isOn() end

-- The kernels take weights as constants, so sample weights with a history multiply the terms here.
local function weighRows(criterion, method, input, target, sampleWeights)
  gann.noGrad(method, criterion, input, target, sampleWeights) -- checks them
  local terms = criterion:eachTerm(input, target)
  local weights = sampleWeights:typeAs(terms):view(-1, 1)
  local weighted = gann.cmul(terms:view(weights:size(1), -1), weights)
  if method == criterion.eachTerm then return weighted:viewAs(terms) end
  if not criterion.sizeAverage then return weighted:sum() end
  local divisor = criterion.divisor and criterion:divisor(target, sampleWeights) or weights:mean() * terms:nElement()
  return gann.cdiv(weighted:sum(), gann.where(divisor:gt(0), divisor, 1):typeAs(terms))
end

local function isOwn(criterion) return not rawget(criterion, 'loss') and signatures.isOwn(criterion.loss) end

-- gann's own losses score the rows of ragged data, such as the nodes of trees. A user's gets the data as it is.
local function score(criterion, method, input, target, sampleWeights)
  if (ragged.is(input) or ragged.is(target)) and isOwn(criterion) then
    input, target, sampleWeights = ragged.rows(input, target, sampleWeights)
  end
  if learns(criterion.weights) and isOwn(criterion) then
    errors.raise('%s: its weights would get no gradient; detach them, or weigh its `terms`', criterion.className)
  end
  if learns(sampleWeights) and criterion.eachTerm and isOwn(criterion) then
    return weighRows(criterion, method, input, target, sampleWeights)
  end
  return method(criterion, input, target, sampleWeights)
end

local function lossOf(criterion, input, target, sampleWeights)
  return score(criterion, criterion.loss, input, target, sampleWeights)
end

function Criterion:__call(input, target, sampleWeights) return lossOf(self, input, target, sampleWeights) end

function Criterion:__tostring() return self.className end

--- The loss, as a number.
---@param input any
---@param target any
---@param sampleWeights? gann.Tensor one for each row
---@return number
function Criterion:forward(input, target, sampleWeights)
  self.output = gann.noGrad(lossOf, self, input, target, sampleWeights):item()
  return self.output
end

--- The terms whose sum or mean is the loss, each times its weights: one for each label, pair or element.
---@param input any
---@param target any
---@param sampleWeights? gann.Tensor
---@return gann.Tensor
function Criterion:terms(input, target, sampleWeights)
  local method = errors.check(self.eachTerm, '%s has no terms of its own', self.className)
  return score(self, method, input, target, sampleWeights)
end

local function gradient(criterion, input, target, sampleWeights)
  local marked = nested.map(nested.map(input, core.detach), core.mark)
  local loss = lossOf(criterion, marked, nested.map(target, core.detach), nested.map(sampleWeights, core.detach))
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

return { Criterion = Criterion, configure = configure }
