-- gann.fit's options and data. train/run.lua has the loop.
local batches = require 'gann.train.batches'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local checkpoint = require 'gann.train.checkpoint'
local class = require 'gann.class'
local errors = require 'gann.errors'
local evaluate = require 'gann.train.evaluate'
local Log = require 'gann.train.log'
local metrics = require 'gann.train.metrics'
local options = require 'gann.options'
local ranks = require 'gann.train.ranks'

---@class gann
local gann = require 'gann.namespace'

local NONE, OWNER = options.NONE, 'gann.fit'

---@class gann.FitOptions
---@field criterion any a criterion, or any function (output, targets, sampleWeights) that returns a loss tensor
---@field optimizer? optim.Optimizer optim.Adam(model) by default
---@field schedule? optim.Schedule scales the learning rate over the run, as optim.oneCycle() does
---@field epochs? integer 1 by default
---@field batch_size? integer 32 by default
---@field accumulate? integer how many batches a step takes, 1 by default
---@field shuffle? boolean true by default, unless a layer is stateful
---@field drop_last? boolean leaves out each epoch's last batch if it is short
---@field steps_per_epoch? integer for an iterator: the length of an epoch
---@field sample_weights? gann.Tensor one for each row
---@field augment? function takes a training batch's inputs and targets, and returns new ones
---@field validation? any {inputs, targets}, a share of the rows to hold out, or a function as for the inputs
---@field metrics? any such as {'accuracy', 'mae', 'mse', name = function(output, targets) end}
---@field early_stopping? any a patience in epochs, or {patience =, monitor =, mode =, min_delta =, restore_best =}
---@field average? number|table validates on, and ends with, an average of the weights: a decay, or {decay =, start =}
---@field log? string|gann.Log a folder for TensorBoard
---@field on_batch? function called with {epoch =, batch =, step =, loss =, lr =}; may return 'stop'
---@field on_epoch? function called with the epoch's record and the history; may return 'stop'
---@field checkpoint? string a file to write after each epoch
---@field checkpoint_every? integer also write it after every so many steps
---@field resume? boolean|string true goes on from the checkpoint if it exists, false replaces it; or a file
---@field verbose? boolean true prints each epoch even when piped, and false prints nothing

local DEFAULTS = {
  criterion = options.REQUIRED, optimizer = NONE, schedule = NONE, epochs = 1, accumulate = 1,
  batch_size = 32, shuffle = true, drop_last = false, steps_per_epoch = NONE, sample_weights = NONE, augment = NONE,
  validation = NONE, metrics = NONE, early_stopping = NONE, average = NONE, log = NONE,
  on_batch = NONE, on_epoch = NONE, checkpoint = NONE, checkpoint_every = NONE, resume = NONE, verbose = NONE,
}

local function readOptions(given)
  local chosen = options.read(OWNER, given, DEFAULTS)
  for _, name in ipairs { 'epochs', 'batch_size', 'accumulate', 'steps_per_epoch', 'checkpoint_every' } do
    if chosen[name] ~= nil then check.integer(('%s: %s'):format(OWNER, name), chosen[name], 1) end
  end
  for _, name in ipairs { 'schedule', 'augment', 'on_batch', 'on_epoch' } do
    if chosen[name] then metrics.checkCallable(('%s: %s'):format(OWNER, name), chosen[name]) end
  end
  if chosen.log and type(chosen.log) ~= 'string' and not class.isInstance(chosen.log, Log) then
    check.refuse(OWNER .. ': log', 'a folder or a gann.Log', chosen.log)
  end
  if chosen.average then
    local what, average = OWNER .. ': average', chosen.average
    chosen.average = options.read(what, type(average) == 'number' and { decay = average } or average,
      { decay = 0.999, start = 1 })
    check.integer(what .. ': start', chosen.average.start, 1)
  end
  if chosen.verbose then check.type(OWNER .. ': verbose', chosen.verbose, 'boolean') end
  local optimizer = chosen.optimizer
  if optimizer and not (type(optimizer) == 'table' and optimizer.step and optimizer.steps) then
    check.refuse(OWNER .. ': the optimizer', 'one such as optim.Adam(model)', optimizer)
  end
  return chosen
end

-- The batches to train on, and those to validate on if there are any.
local function openSources(inputs, targets, chosen)
  local validation, inOrder = chosen.validation, { batch_size = chosen.batch_size, stacking = chosen.stacking }
  if type(validation) == 'number' then
    errors.check(type(inputs) ~= 'function', '%s: an iterator has no rows to hold out for validation', OWNER)
    errors.check(not chosen.steps_per_epoch, '%s: steps_per_epoch is for batches from an iterator', OWNER)
    local data = batches.gather(OWNER, inputs, targets, chosen.sample_weights, chosen.stacking)
    local kept, heldOut = batches.holdOut(data.size, check.number(OWNER .. ': validation', validation, 0, 1))
    return batches.ofRows(data, chosen, kept), batches.ofRows(data, inOrder, heldOut)
  end
  local training = batches.from(OWNER, inputs, targets, chosen)
  if not validation then return training end
  if type(validation) == 'function' then validation = { validation } end
  if type(validation) ~= 'table' or not validation[1] or getmetatable(validation) then
    check.refuse(OWNER .. ': validation', '{inputs, targets}, a share of the rows, or a function', validation)
  end
  for key in pairs(validation) do
    errors.check(key == 1 or key == 2 or key == 3, '%s: validation is {inputs, targets, weights}, with no %s', OWNER,
      key)
  end
  inOrder.sample_weights = validation[3]
  return training, batches.from(OWNER .. ': validation', validation[1], validation[2], inOrder)
end

--- Trains a model, and returns a record for each epoch: {epoch =, loss =, lr =, seconds =}, and any metrics and
--- validation scores.
---@param model nn.Module
---@param inputs any a tensor, a data set, a table of them, or a function that returns an iterator of batches
---@param targets any may be nil
---@param settings gann.FitOptions
---@return table<string, number>[] history
function gann.fit(model, inputs, targets, settings)
  if settings == nil and type(targets) == 'table' and targets.criterion then targets, settings = nil, targets end
  local chosen = readOptions(settings)
  if type(inputs) == 'function' then
    errors.check(not (settings.shuffle or settings.drop_last), '%s: an iterator makes its own batches, so it takes '
      .. 'neither shuffle nor drop_last', OWNER)
    chosen.most_samples = type(chosen.validation) ~= 'table' and settings.batch_size and chosen.batch_size or nil
  end
  local Run = require(ranks.count > 1 and 'gann.train.parallel' or 'gann.train.run')
  local scorer = evaluate.scorer(OWNER, model, chosen)
  chosen.stacking = scorer.stacking
  if settings.shuffle == nil and next(borrow.carried(model)) then chosen.shuffle = false end
  local run = Run:new(scorer, chosen, openSources(inputs, targets, chosen))
  checkpoint.open(run)
  return run:train()
end
