-- Learning from data without gradients: expectation-maximisation, starting values, and structure.
local check = require 'gann.check'
local circuits = require 'gann.spn.circuits'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local interrupt = require 'gann.interrupt'
local layers = require 'gann.spn.layers'
local nested = require 'gann.nested'
local options = require 'gann.options'
local ranks = require 'gann.train.ranks'
local stack = require 'gann.spn.stack'

local NONE = options.NONE

---@class spn
local spn = {}

local EM_DEFAULTS = {
  epochs = 100, batch_size = 256, step = NONE, smoothing = 0.01,
  validation = NONE, patience = 20, class = NONE, on_epoch = NONE,
}
local MINI_BATCH_STEPS = { 0.3, 0.03 }

local function checkRows(owner, what, x)
  check.tensor(owner .. ': ' .. what, x)
  errors.check(x:dim() == 2 and x:nElement() > 0, '%s: %s must be rows of features, not a tensor of %s', owner, what,
    x:size())
  return x:detach()
end

-- The parameters as EM may write them: a frozen one is stood in for by a copy.
local function writable(parameters)
  local list = {}
  for i, parameter in ipairs(parameters) do
    list[i] = core.requires_grad(parameter) and parameter or parameter:clone()
  end
  return list
end

-- This rank's rows, and their classes.
local function shard(x, classes)
  if ranks.count == 1 then return x, classes end
  local first, length = ranks.span(x:size(1))
  if classes and classes:nElement() > 1 then classes = classes:view(-1):narrow(1, first, length) end
  return x:narrow(1, first, length), classes
end

local function totalOf(logLikelihoods) return ranks.sumNumbers({ logLikelihoods:double():sum():item() })[1] end

-- One update from a batch. Returns the batch's total log-likelihood before it.
local function update(circuit, parameters, x, classes, step, smoothing)
  interrupt.poll()
  -- All that the update knows of the data is this one vector, which adds up over batches and ranks.
  local statistics, logLikelihoods = core.spn_expect(circuit, parameters, #parameters, shard(x, classes))
  ranks.sum { statistics }
  core.spn_maximize(circuit, writable(parameters), #parameters, statistics, step, smoothing)
  return totalOf(logLikelihoods)
end

-- Refuses rows that the model cannot learn from, by their number, before anything has changed.
local function checkLearnable(circuit, parameters, x, classes)
  gann.scope(function() core.spn_expect(circuit, parameters, #parameters, x, classes) end)
end

-- Batches are of nearly one size, and each stands for the whole data in its share of the smoothing.
local function runEpoch(run, step)
  local rows = run.x:size(1)
  if run.batches == 1 then
    return update(run.circuit, run.parameters, run.x, run.classes, step, run.smoothing) / rows
  end
  local order, total = gann.randperm(rows), 0
  local function learnBatch(batch)
    local before = math.floor((batch - 1) * rows / run.batches)
    local chosen = order:narrow(1, before + 1, math.floor(batch * rows / run.batches) - before)
    local classes = run.classes and run.classes:nElement() > 1 and run.classes:view(-1):index(1, chosen) or run.classes
    return update(run.circuit, run.parameters, run.x:index(1, chosen), classes, step, run.smoothing / run.batches)
  end
  for batch = 1, run.batches do total = total + gann.scope(learnBatch, batch) end
  return total / rows
end

-- The first and the last step.
local function readSteps(step, batches)
  step = step or batches == 1 and 1 or MINI_BATCH_STEPS
  local steps = type(step) == 'table' and step or { step, step }
  for i = 1, 2 do
    if check.number('spn.em: step', steps[i], 0, 1) == 0 then check.refuse('spn.em: step', 'above 0', 0) end
  end
  return steps[1], steps[2]
end

-- A function that gives the mean log-likelihood of the validation data.
local function readValidation(run, validation)
  local x, classes = validation, run.classes and run.classes:nElement() == 1 and run.classes or nil
  if type(validation) == 'table' then x, classes = validation[1], stack.classes('spn.em', validation[2]) end
  x = checkRows('spn.em', 'the validation data', x)
  -- One impossible row would make every epoch score the same.
  local least, row = core.spn_log_likelihood(run.circuit, run.parameters, #run.parameters, x, classes):min(1)
  errors.check(least:item() ~= -math.huge,
    "spn.em: row %d of the validation data has probability zero; is a value outside its leaf's support?", row:item())
  local function score()
    local logLikelihoods = core.spn_log_likelihood(run.circuit, run.parameters, #run.parameters, shard(x, classes))
    return totalOf(logLikelihoods) / x:size(1)
  end
  return function() return gann.scope(score) end
end

local function startRun(circuit, parameters, x, chosen)
  local seen = {}
  for _, parameter in ipairs(parameters) do
    errors.check(not seen[parameter], 'spn.em: cannot learn a parameter that two layers share; use an optimizer')
    seen[parameter] = true
  end
  local run = { circuit = circuit, parameters = parameters, x = checkRows('spn.em', 'the data', x) }
  run.classes = stack.classes('spn.em', chosen.class)
  run.smoothing = check.number('spn.em: smoothing', chosen.smoothing, 0)
  run.batches = chosen.batch_size == math.huge and 1
    or math.ceil(x:size(1) / check.integer('spn.em: batch_size', chosen.batch_size, 1))
  ranks.align('spn.em', parameters, x)
  if run.batches > 1 or ranks.count > 1 then checkLearnable(circuit, parameters, run.x, run.classes) end
  return run
end

local function copyAll(targets, sources)
  for i, source in ipairs(sources) do targets[i] = targets[i] and targets[i]:copy(source) or source:clone() end
end

local function train(circuit, parameters, x, given)
  local chosen = options.read('spn.em', given, EM_DEFAULTS)
  local epochs = check.integer('spn.em: epochs', chosen.epochs, 0)
  local patience = chosen.patience == math.huge and math.huge or check.integer('spn.em: patience', chosen.patience, 1)
  local onEpoch = chosen.on_epoch and check.type('spn.em: on_epoch', chosen.on_epoch, 'function')
  local run = startRun(circuit, parameters, x, chosen)
  local firstStep, lastStep = readSteps(chosen.step, run.batches)
  local validate = chosen.validation and readValidation(run, chosen.validation)

  local history, best = {}, {}
  for epoch = 1, epochs do
    local step = firstStep * (lastStep / firstStep) ^ ((epoch - 1) / math.max(epochs - 1, 1))
    local record = { epoch = epoch, log_likelihood = gann.scope(runEpoch, run, step) }
    history[epoch], record.validation = record, validate and validate() or nil
    if validate and (not history.best_epoch or record.validation >= history[history.best_epoch].validation) then
      history.best_epoch = epoch
      copyAll(best, parameters)
    end
    if ranks.any(onEpoch and onEpoch(record) == false) then break end
    if validate and epoch - history.best_epoch >= patience then break end
  end
  copyAll(parameters, best)
  return history
end

---@class spn.EmOptions
---@field epochs? integer
---@field batch_size? integer math.huge is the full batch
---@field step? number|number[] the share of the way that an update goes, or the first and the last
---@field smoothing? number a pseudocount
---@field validation? gann.Tensor|gann.Tensor[] rows, or rows and their classes
---@field patience? integer how many epochs without a better validation end the training
---@field class? integer|gann.Tensor the root channel of all rows, or of each
---@field on_epoch? fun(record: table): boolean? false ends the training

--- Trains in place by expectation-maximisation; NaN is a missing value. With `validation`, it stops early
--- and keeps the best epoch. Returns a record of each epoch's mean log-likelihoods.
---@param model nn.Module
---@param x gann.Tensor
---@param given? spn.EmOptions
---@return {best_epoch: integer?, [integer]: {epoch: integer, log_likelihood: number, validation: number?}}
function spn.em(model, x, given)
  stack.resolve('spn.em', model)
  ranks.broadcast(nested.list(model:state())) -- a random structure is part of it
  local circuit, parameters = stack.resolve('spn.em', model)
  return ranks.together(gann.scope, gann.noGrad, train, circuit, parameters, x, given)
end

-- Leaves under one product: each channel is a distribution of independent features.
local function independent(leaves)
  return { leaves, layers.Product { in_features = leaves.out_features, cardinality = leaves.out_features } }
end

-- A Cauchy leaf that is far from its data doubles its scale in two steps.
local MOST_STARTING_STEPS = 300

local function initializeLeaves(leaves, x)
  local circuit, parameters = stack.compile(independent(leaves), false)
  ranks.align('spn.initialize', parameters, x)
  checkLearnable(circuit, parameters, x)
  local function deal(rowsEach)
    local classes = gann.range(1, leaves.out_channels, 1, 'int64'):repeatTensor(rowsEach)
    return x:index(1, classes:clone():random(x:size(1))), classes
  end

  -- Each channel fits a handful of rows, and then goes half of the way to a single one.
  local rows, classes = deal(32)
  local previous = -math.huge
  for _ = 1, MOST_STARTING_STEPS do
    local score = gann.scope(update, circuit, parameters, rows, classes, 1, 0.5) / rows:nElement()
    if score < previous + 1e-3 then break end
    previous = score
  end
  rows, classes = deal(1)
  update(circuit, parameters, rows, classes, 0.5, 0)
end

--- Starts the leaves on the scale of the data, each channel near a random row. Returns the model.
---@generic T: nn.Module
---@param model T
---@param x gann.Tensor
---@return T
function spn.initialize(model, x)
  local _, _, leaves = stack.resolve('spn.initialize', model)
  gann.scope(gann.noGrad, initializeLeaves, leaves, checkRows('spn.initialize', 'the data', x))
  return model
end

local MOST_CATEGORIES = 1024

local function discreteLeaf(x)
  local observed = gann.where(x:eq(x), x, 0)
  local least, most = observed:min():item(), observed:max():item()
  errors.check(least >= 0 and most < MOST_CATEGORIES and gann.floor(observed):equal(observed),
    'spn.hclt: the data must be whole numbers from 0 to %d, unless `leaf` names other leaves', MOST_CATEGORIES - 1)
  return most <= 1 and 'Bernoulli' or { 'Categorical', categories = most + 1 }
end

local function learnTree(x, chosen)
  local leaf = chosen.leaf or discreteLeaf(x)
  local model = circuits.HiddenTree { in_features = x:size(2), hidden = chosen.hidden, leaf = leaf }
  model:to(x:isFloating() and x:dtype() or nil, x:device())
  model.parents:copy(core.spn_chow_liu(x))

  -- The states start as the components of a mixture, so that they mean the same all over the tree.
  initializeLeaves(model.leaves, x)
  local mixture = independent(model.leaves)
  mixture[3] = layers.Sum { in_features = 1, in_channels = chosen.hidden, out_channels = 1 }
  mixture[3]:to(model.prior:dtype(), x:device()).logits:zero()
  local circuit, parameters = stack.compile(mixture, false)
  train(circuit, parameters, x, { epochs = 10 })
  return model
end

--- A hidden Chow-Liu tree for the data, ready for `spn.em`. Its leaves are Bernoulli or Categorical, as the
--- values require, unless `leaf` names others.
---@param x gann.Tensor
---@param given? {hidden: integer?, leaf: any?}
---@return spn.HiddenTree
function spn.hclt(x, given)
  local chosen = options.read('spn.hclt', given, { hidden = 24, leaf = NONE })
  return gann.noGrad(learnTree, checkRows('spn.hclt', 'the data', x), chosen)
end

return spn
