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
  epochs = NONE, batch_size = 256, step = NONE, smoothing = NONE, dropout = NONE,
  validation = NONE, patience = 20, class = NONE, weights = NONE, competition = NONE, on_epoch = NONE,
}
local MINI_BATCH_STEPS = { 0.3, 0.03 }
local EPOCHS, SMOOTHING = 100, 0.01
-- A mixture's circuits are large for their rows, so dropout regularises them, in place of most of the smoothing. The
-- more features a row has, the more surely they identify it, and the more dropout it needs.
local FOR_A_MIXTURE = { fewestEpochs = 20, updates = 700, smoothing = 0.002, dropout = 0.5, featuresForDropout = 100 }
-- They compete less the more features set their likelihoods apart.
local FEATURES_AT_FULL_COMPETITION = 20

--- A circuit that learns from some rows, apart from any other part of the model.
---@class spn.Part
---@field circuit ffi.cdata*
---@field parameters gann.Tensor[]
---@field rows spn.Rows
---@field members? integer how many circuits share the rows, if it is a mixture of them

local function countBatches(run, rows) return math.max(math.ceil(rows.x:size(1) / run.batchSize), 1) end

-- Each value goes missing with the chance `run.dropout`. The marginals that remain have the same best fit in the limit
-- of many rows, but leave a state less certain of its row, which it then cannot memorise.
local function dropValues(run, rows)
  if run.dropout == 0 then return rows end
  local x = rows.x:isFloating() and rows.x or rows.x:typeAs(run.parameters[1])
  local dropped = gann.rand(x:size()):to(nil, x:device()):lt(run.dropout)
  return { x = gann.where(dropped, 0 / 0, x), classes = rows.classes, weights = rows.weights }
end

-- The mean log-likelihood of some rows.
local function score(run, rows, mass)
  local own = steps.shard(rows)
  local logLikelihoods = core.spn_log_likelihood(run.circuit, run.parameters, #run.parameters, own.x, own.classes)
  return steps.total(logLikelihoods, own.weights) / mass
end

-- Batches are of nearly one size, and each stands for the whole data in its share of the smoothing.
---@param part spn.Part
local function runEpoch(run, part, progress)
  local count, batches = part.rows.x:size(1), countBatches(run, part.rows)
  local ends = run.steps or batches == 1 and { 1, 1 } or MINI_BATCH_STEPS
  local step, smoothing = ends[1] * (ends[2] / ends[1]) ^ progress, run.smoothing / batches / (part.members or 1)
  local competition = part.members and math.min(FEATURES_AT_FULL_COMPETITION / part.rows.x:size(2), 1)
  local learner = steps.learner(part.circuit, part.parameters, run.competition or competition)
  local order, total = batches > 1 and gann.randperm(count), 0
  local function learnBatch(batch)
    if not order then return learner:update(dropValues(run, part.rows), step, smoothing) end
    local before = math.floor((batch - 1) * count / batches)
    local chosen = order:narrow(1, before + 1, math.floor(batch * count / batches) - before)
    local rows = steps.select(part.rows, function(all) return all:index(1, chosen) end)
    return learner:update(dropValues(run, rows), step, smoothing)
  end
  for batch = 1, batches do total = total + gann.scope(learnBatch, batch) end
  learner:finish()
  return total
end

-- The circuit of each class learns from its own rows alone.
local function addParts(parts, model, rows)
  local ensemble = stack.unwrap(model).join and stack.unwrap(model)
  if ensemble and ensemble.hasClasses and rows.classes then
    local classes = rows.classes:reshape(-1):to(nil, 'cpu'):expand(rows.x:size(1))
    for class, member in ipairs(ensemble.modules) do
      local own = classes:eq(class):nonzero():view(-1)
      local function pick(all) return all:index(1, own) end
      if own:nElement() > 0 then addParts(parts, member, steps.select({ x = rows.x, weights = rows.weights }, pick)) end
    end
  elseif ensemble and not ensemble.hasClasses then
    local circuit, parameters = ensemble:join(true)
    rows = { x = rows.x, weights = rows.weights }
    parts[#parts + 1] = { circuit = circuit, parameters = parameters, rows = rows, members = #ensemble.modules }
  else
    local circuit, parameters = stack.resolve('spn.em', model)
    parts[#parts + 1] = { circuit = circuit, parameters = parameters, rows = rows }
  end
  return parts
end

-- The first and the last step.
local function readSteps(step)
  local ends = type(step) == 'table' and step or { step, step }
  if #ends ~= 2 then check.refuse('spn.em: step', 'a number or {first, last}', step) end
  for i = 1, 2 do
    if check.number('spn.em: step', ends[i], 0, 1) == 0 then check.refuse('spn.em: step', 'above 0', 0) end
  end
  return ends
end

---@return spn.Rows rows, number mass
local function readRows(what, x, classes, weights)
  x = steps.checkRows('spn.em', what, x)
  if type(weights) == 'nil' then return { x = x, classes = classes }, x:size(1) end
  weights = steps.checkWeights('spn.em', weights, x:size(1))
  return { x = x, classes = classes, weights = weights:to(nil, x:device()) }, weights:sum():item()
end

-- A function that gives the mean log-likelihood of the validation data.
local function readValidation(run, given)
  given = options.read('spn.em: validation', type(given) == 'table' and given or { given },
    { NONE, NONE, weights = NONE })
  local common = run.rows.classes and run.rows.classes:nElement() == 1 and run.rows.classes or nil
  local rows, mass = readRows('the validation data', given[1], stack.classes('spn.em', given[2]) or common,
    given.weights)
  -- One impossible row would make every epoch score the same.
  steps.checkPossible(run.circuit, run.parameters, rows, ' of the validation data')
  return function() return gann.scope(gann.noGrad, score, run, rows, mass) end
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
  local run = { validation = chosen.validation }
  run.rows, run.mass = readRows('the data', x, stack.classes('spn.em', chosen.class), chosen.weights)
  run.epochs = chosen.epochs ~= nil and check.integer('spn.em: epochs', chosen.epochs, 0)
  run.patience = chosen.patience == math.huge and math.huge or check.integer('spn.em: patience', chosen.patience, 1)
  run.onEpoch = chosen.on_epoch and metrics.checkCallable('spn.em: on_epoch', chosen.on_epoch)
  run.competition = chosen.competition and check.number('spn.em: competition', chosen.competition, 0, 1)
  run.smoothing = chosen.smoothing ~= nil and check.number('spn.em: smoothing', chosen.smoothing, 0)
  run.dropout = chosen.dropout ~= nil and check.rate('spn.em: dropout', chosen.dropout)
  run.batchSize = chosen.batch_size == math.huge and math.huge
    or check.integer('spn.em: batch_size', chosen.batch_size, 1)
  run.steps = chosen.step and readSteps(chosen.step)
  return run
end

-- Starts the leaves, and checks the data against the circuit. If it is refused, the leaves are put back as they were.
local function startRun(run, model)
  checkUnshared((select(2, stack.resolve('spn.em', model))))
  local before, x = {}, run.rows.x
  local succeeded, problem = pcall(function()
    for _, leaves in ipairs(stack.allLeaves(model)) do
      if not leaves.fitted then before[leaves] = leaves:clone() end
      start.prepare(leaves, x)
    end
    run.circuit, run.parameters = stack.resolve('spn.em', model)
    ranks.align('spn.em', run.parameters, x)
    -- A single step on all the rows refuses them by itself.
    if next(before) or countBatches(run, run.rows) > 1 or ranks.count > 1 or stack.unwrap(model).join then
      steps.checkPossible(run.circuit, run.parameters, run.rows)
    end
    run.validate = run.validation and readValidation(run, run.validation)
    run.parts = addParts({}, model, run.rows)
  end)
  for leaves, former in pairs(succeeded and {} or before) do leaves:loadState(former:state()).fitted = nil end
  errors.rethrow(succeeded, problem)
end

local function fillDefaults(run)
  local part, defaults = run.parts[1], { epochs = EPOCHS, smoothing = SMOOTHING, dropout = 0 }
  if part.members then
    local enough = math.ceil(FOR_A_MIXTURE.updates / countBatches(run, part.rows))
    defaults = {
      epochs = math.min(math.max(enough, FOR_A_MIXTURE.fewestEpochs), EPOCHS),
      smoothing = FOR_A_MIXTURE.smoothing,
      dropout = FOR_A_MIXTURE.dropout * math.sqrt(math.min(part.rows.x:size(2) / FOR_A_MIXTURE.featuresForDropout, 1)),
    }
  end
  for name, default in pairs(defaults) do run[name] = run[name] or default end
end

local function copyAll(targets, sources)
  for i, source in ipairs(sources) do targets[i] = targets[i] and targets[i]:copy(source) or source:clone() end
end

local function train(model, x, given)
  local run, history, best = readRun(x, given), {}, {}
  gann.noGrad(startRun, run, model)
  fillDefaults(run)
  for epoch = 1, run.epochs do
    local record, progress = { epoch = epoch, log_likelihood = 0 }, (epoch - 1) / math.max(run.epochs - 1, 1)
    for _, part in ipairs(run.parts) do
      record.log_likelihood = record.log_likelihood + gann.scope(gann.noGrad, runEpoch, run, part, progress) / run.mass
    end
    if run.dropout > 0 then record.log_likelihood = gann.scope(gann.noGrad, score, run, run.rows, run.mass) end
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
---@field dropout? number the chance that an update takes a value as missing
---@field validation? gann.Tensor|table rows, or {rows, classes, weights = weights}
---@field patience? integer how many epochs without a better validation end the training
---@field class? integer|gann.Tensor the root channel of all rows, or of each
---@field weights? gann.Tensor|number[] how often each row counts
---@field competition? number from 0, where each circuit of a mixture learns from all rows alike, to 1 for exact EM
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
