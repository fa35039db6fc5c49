-- The training loop.
local batches = require 'gann.train.batches'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local evaluate = require 'gann.train.evaluate'
local metrics = require 'gann.train.metrics'
local newProgress = require 'gann.train.progress'
local optimizers = require 'gann.optim.optimizers'
local options = require 'gann.options'
local stopping = require 'gann.train.stopping'

---@class gann
local gann = require 'gann.settings'

local NONE, OWNER = options.NONE, 'gann.fit'

local DEFAULTS = {
  criterion = options.REQUIRED, optimizer = NONE, schedule = NONE, epochs = 1,
  batch_size = 32, shuffle = true, drop_last = false, steps_per_epoch = NONE, sample_weights = NONE, augment = NONE,
  validation = NONE, metrics = NONE, early_stopping = NONE,
  on_batch = NONE, on_epoch = NONE, verbose = NONE,
}

local function readOptions(given)
  local chosen = options.read(OWNER, given, DEFAULTS)
  check.integer(OWNER .. ': epochs', chosen.epochs, 0)
  for _, name in ipairs { 'batch_size', 'steps_per_epoch' } do
    if chosen[name] ~= nil then check.integer(('%s: %s'):format(OWNER, name), chosen[name], 1) end
  end
  for _, name in ipairs { 'schedule', 'augment', 'on_batch', 'on_epoch' } do
    if chosen[name] then metrics.checkCallable(('%s: %s'):format(OWNER, name), chosen[name]) end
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
  local validation, inOrder = chosen.validation, { batch_size = chosen.batch_size }
  if type(validation) == 'number' then
    errors.check(type(inputs) ~= 'function', '%s: an iterator has no rows to hold out for validation', OWNER)
    local data = batches.gather(OWNER, inputs, targets, chosen.sample_weights)
    local kept, heldOut = batches.holdOut(data.size, check.number(OWNER .. ': validation', validation, 0, 1))
    return batches.ofRows(data, chosen, kept), batches.ofRows(data, inOrder, heldOut)
  end
  local training = batches.from(OWNER, inputs, targets, chosen)
  if not validation then return training end
  if type(validation) == 'function' then validation = { validation } end
  if type(validation) ~= 'table' or not validation[1] or getmetatable(validation) then
    check.refuse(OWNER .. ': validation', '{inputs, targets}, a share of the rows, or a function', validation)
  end
  inOrder.sample_weights = validation[3]
  return training, batches.from(OWNER .. ': validation', validation[1], validation[2], inOrder)
end

--- How far a run has come. With the model and the optimizer, it is all that a checkpoint holds.
---@class gann.Position
---@field history table<string, number>[] a record for each finished epoch
---@field step integer
---@field batch integer how many of this epoch's are done
---@field tally gann.Tally of those
---@field seconds number that they took
---@field lr? number of the latest step
---@field epochRandom? integer[] the generator's state when this epoch began
---@field best? table for early stopping
---@field stopped? boolean by a callback

---@class gann.Run: gann.Scorer
---@field options table<string, any>
---@field optimizer optim.Optimizer
---@field source gann.BatchSource
---@field validation? gann.BatchSource
---@field stoppingRule? table
---@field progress gann.Progress
---@field position gann.Position
local Run = {}
Run.__index = Run

function Run:epochNumber() return #self.position.history + 1 end

function Run:loadBatch(load)
  local batch = evaluate.place(self, load())
  if not self.options.augment then return batch end
  local inputs, targets = self.options.augment(batch.inputs, batch.targets)
  errors.check(inputs, '%s: augment must return the inputs, and may return the targets too', OWNER)
  return evaluate.place(self, batches.gather(OWNER .. ': augment', inputs, targets or batch.targets, batch.weights))
end

-- A weighted mean forgets how heavy its batch is among the others. Putting that back makes the
-- gradient an unbiased estimate of the whole set's, even for batches of one row.
function Run:batchShare(batch)
  local isSum = type(self.criterion) == 'table' and self.criterion.sizeAverage == false
  if isSum or not self.source.meanWeight then return nil end
  return batch.weights:double():mean():item() / self.source.meanWeight
end

-- Leaves a batch's gradients in the parameters, and returns its loss.
function Run:computeGradients(batch)
  self.optimizer:zeroGrad()
  local output = self.model:forward(batch.inputs)
  local loss, share = evaluate.loss(self, output, batch), self:batchShare(batch)
  local objective = share and loss * share or loss
  objective:backward()
  local value = loss:item()
  errors.check(math.abs(value) < math.huge,
    '%s: the loss is %s in batch %d of epoch %d, so that step was not taken; check the data and the learning rate',
    OWNER, value, self.position.batch + 1, self:epochNumber())
  metrics.add(self.position.tally, self.metrics, value, output, batch)
  return value
end

function Run:step(load)
  local position, schedule, length = self.position, self.options.schedule, self.source.length
  local factor = schedule and schedule(position.step, length and length * self.options.epochs, length) or 1
  position.lr = self.optimizer:learningRate() * check.number(OWNER .. ": the schedule's factor", factor, 0)
  local loss = self:computeGradients(self:loadBatch(load))
  self.optimizer:step(factor)
  position.step, position.batch = position.step + 1, position.batch + 1
  return loss
end

function Run:notify(name, ...)
  local callback = self.options[name]
  if callback and callback(...) == 'stop' then self.position.stopped = true end
end

function Run:trainEpoch()
  local position, epoch = self.position, self:epochNumber()
  local start = gann.clock() - position.seconds
  position.epochRandom = { core.random_state() }
  for load in self.source.epoch(epoch) do
    local loss = gann.scope(self.step, self, load)
    position.seconds = gann.clock() - start
    self.progress:batch(epoch, position.batch, self.source.length, position.tally)
    if self.options.on_batch then
      self:notify('on_batch', { epoch = epoch, batch = position.batch, step = position.step, loss = loss, lr = position.lr })
    end
    if position.stopped then break end
  end
  errors.check(position.batch > 0, '%s: the iterator gave no batch in epoch %d', OWNER, epoch)
end

function Run:finishEpoch()
  local position, start = self.position, gann.clock()
  local record = metrics.means(position.tally)
  record.epoch, record.lr = self:epochNumber(), position.lr
  if self.validation then
    for name, value in pairs(evaluate.over(self, self.validation, record.epoch)) do record['val_' .. name] = value end
  end
  record.seconds = position.seconds + gann.clock() - start
  table.insert(position.history, record)
  position.batch, position.seconds, position.tally = 0, 0, metrics.newTally()
  if self.stoppingRule then position.best = stopping.best(self.stoppingRule, position.best, record, self.model) end
  self.progress:epoch(record)
  self:notify('on_epoch', record, position.history)
end

function Run:isOver()
  local position = self.position
  if position.stopped or #position.history >= self.options.epochs then return true end
  return self.stoppingRule and stopping.isDue(self.stoppingRule, position.best, #position.history)
end

function Run:train()
  while not self:isOver() do
    self:trainEpoch()
    self:finishEpoch()
  end
  local best = self.position.best
  if best and best.state then self.model:loadState(best.state) end
end

--- Trains a model, and returns a record for each epoch. Options: criterion, optimizer, schedule, epochs, batch_size,
--- validation, metrics, early_stopping, checkpoint, resume, and more in docs/training.md.
---@param model nn.Module
---@param inputs any a tensor, a data set, a table of them, or a function that returns an iterator of batches
---@param targets any
---@param settings table
---@return table<string, number>[] history
function gann.fit(model, inputs, targets, settings)
  if settings == nil and type(targets) == 'table' and targets.criterion then targets, settings = nil, targets end
  local chosen = readOptions(settings)
  local run = setmetatable(evaluate.scorer(OWNER, model, chosen), Run) --[[@as gann.Run]]
  run.options, run.optimizer = chosen, chosen.optimizer or optimizers.Adam(model)
  run.source, run.validation = openSources(inputs, targets, chosen)
  run.stoppingRule = chosen.early_stopping and stopping.read(chosen.early_stopping, run.validation ~= nil, run.metrics)
  run.progress = newProgress(chosen.epochs, chosen.verbose)
  run.position = { history = {}, step = 0, batch = 0, seconds = 0, tally = metrics.newTally() }
  local succeeded, message = pcall(borrow.inMode, model, true, run.train, run)
  run.progress:clear()
  errors.rethrow(succeeded, message)
  return run.position.history
end
