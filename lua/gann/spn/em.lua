-- Training by expectation-maximisation.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local metrics = require 'gann.train.metrics'
local nested = require 'gann.nested'
local options = require 'gann.options'
local ranks = require 'gann.train.ranks'
local stack = require 'gann.spn.stack'
local start = require 'gann.spn.start'
local steps = require 'gann.spn.steps'

local NONE = options.NONE

---@class spn
local spn = {}

local EM_DEFAULTS = {
  epochs = 100, batch_size = 256, step = NONE, smoothing = 0.01,
  validation = NONE, patience = 20, class = NONE, on_epoch = NONE,
}
local MINI_BATCH_STEPS = { 0.3, 0.03 }

-- Batches are of nearly one size, and each stands for the whole data in its share of the smoothing.
local function runEpoch(run, step)
  local rows = run.x:size(1)
  if run.batches == 1 then
    return steps.update(run.circuit, run.parameters, run.x, run.classes, step, run.smoothing) / rows
  end
  local order, total = gann.randperm(rows), 0
  local function learnBatch(batch)
    local before = math.floor((batch - 1) * rows / run.batches)
    local chosen = order:narrow(1, before + 1, math.floor(batch * rows / run.batches) - before)
    local classes = run.classes and run.classes:nElement() > 1 and run.classes:view(-1):index(1, chosen) or run.classes
    local x = run.x:index(1, chosen)
    return steps.update(run.circuit, run.parameters, x, classes, step, run.smoothing / run.batches)
  end
  for batch = 1, run.batches do total = total + gann.scope(learnBatch, batch) end
  return total / rows
end

-- The first and the last step.
local function readSteps(step, batches)
  step = step or batches == 1 and 1 or MINI_BATCH_STEPS
  local ends = type(step) == 'table' and step or { step, step }
  if #ends ~= 2 then check.refuse('spn.em: step', 'a number or {first, last}', step) end
  for i = 1, 2 do
    if check.number('spn.em: step', ends[i], 0, 1) == 0 then check.refuse('spn.em: step', 'above 0', 0) end
  end
  return ends[1], ends[2]
end

-- A function that gives the mean log-likelihood of the validation data.
local function readValidation(run, validation)
  local x, classes = validation, run.classes and run.classes:nElement() == 1 and run.classes or nil
  if type(validation) == 'table' then x, classes = validation[1], stack.classes('spn.em', validation[2]) end
  x = steps.checkRows('spn.em', 'the validation data', x)
  -- One impossible row would make every epoch score the same.
  local least, row = core.spn_log_likelihood(run.circuit, run.parameters, #run.parameters, x, classes):min(1)
  errors.check(least:item() ~= -math.huge,
    "spn.em: row %d of the validation data has probability zero; is a value outside its leaf's support?", row:item())
  local function score()
    local rows, own = steps.shard(x, classes)
    return steps.total(core.spn_log_likelihood(run.circuit, run.parameters, #run.parameters, rows, own)) / x:size(1)
  end
  return function() return gann.scope(gann.noGrad, score) end
end

local function checkUnshared(parameters)
  local seen = {}
  for _, parameter in ipairs(parameters) do
    errors.check(not seen[parameter], 'spn.em: cannot learn a parameter that two layers share; use an optimizer')
    seen[parameter] = true
  end
end

local function readRun(x, given)
  local chosen = options.read('spn.em', given, EM_DEFAULTS)
  local run = { x = steps.checkRows('spn.em', 'the data', x), validation = chosen.validation }
  run.epochs = check.integer('spn.em: epochs', chosen.epochs, 0)
  run.patience = chosen.patience == math.huge and math.huge or check.integer('spn.em: patience', chosen.patience, 1)
  run.onEpoch = chosen.on_epoch and metrics.checkCallable('spn.em: on_epoch', chosen.on_epoch)
  run.classes = stack.classes('spn.em', chosen.class)
  run.smoothing = check.number('spn.em: smoothing', chosen.smoothing, 0)
  run.batches = chosen.batch_size == math.huge and 1
    or math.ceil(x:size(1) / check.integer('spn.em: batch_size', chosen.batch_size, 1))
  run.firstStep, run.lastStep = readSteps(chosen.step, run.batches)
  return run
end

-- Starts the leaves, and checks the data against the circuit. If it is refused, the leaves are put back as they were.
local function startRun(run, model)
  local _, parameters, leaves = stack.resolve('spn.em', model)
  checkUnshared(parameters)
  local before = not leaves.fitted and leaves:clone()
  local succeeded, problem = pcall(function()
    start.prepare(leaves, run.x)
    run.circuit, run.parameters = stack.resolve('spn.em', model)
    ranks.align('spn.em', run.parameters, run.x)
    if before or run.batches > 1 or ranks.count > 1 then
      steps.checkLearnable(run.circuit, run.parameters, run.x, run.classes)
    end
    run.validate = run.validation and readValidation(run, run.validation)
  end)
  if not succeeded and before then leaves:loadState(before:state()).fitted = nil end
  errors.rethrow(succeeded, problem)
end

local function copyAll(targets, sources)
  for i, source in ipairs(sources) do targets[i] = targets[i] and targets[i]:copy(source) or source:clone() end
end

local function train(model, x, given)
  local run, history, best = readRun(x, given), {}, {}
  gann.noGrad(startRun, run, model)
  for epoch = 1, run.epochs do
    local step = run.firstStep * (run.lastStep / run.firstStep) ^ ((epoch - 1) / math.max(run.epochs - 1, 1))
    local record = { epoch = epoch, log_likelihood = gann.scope(gann.noGrad, runEpoch, run, step) }
    history[epoch], record.validation = record, run.validate and run.validate() or nil
    if run.validate and (not history.best_epoch or record.validation >= history[history.best_epoch].validation) then
      history.best_epoch = epoch
      gann.noGrad(copyAll, best, run.parameters)
    end
    local answer = run.onEpoch and run.onEpoch(record, history)
    if ranks.any(answer == 'stop' or run.onEpoch and answer == false) then break end
    if run.validate and epoch - history.best_epoch >= run.patience then break end
  end
  gann.noGrad(copyAll, run.parameters, best)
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
---@field on_epoch? fun(record: table, history: table): any 'stop' or false ends the training

--- Trains in place by expectation-maximisation; NaN is a missing value. With `validation`, it stops early
--- and keeps the best epoch. Returns a record of each epoch's mean log-likelihoods.
---@param model nn.Module
---@param x gann.Tensor
---@param given? spn.EmOptions
---@return {best_epoch: integer?, [integer]: {epoch: integer, log_likelihood: number, validation: number?}}
function spn.em(model, x, given)
  stack.resolve('spn.em', model)
  ranks.broadcast(nested.list(model:state())) -- a random structure is part of it
  return ranks.together(train, model, x, given)
end

return spn
