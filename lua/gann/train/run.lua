-- The training loop: one run of gann.fit. train/parallel.lua adapts it to several ranks.
local batches = require 'gann.train.batches'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local checkpoint = require 'gann.train.checkpoint'
local core = require 'gann.core'
local errors = require 'gann.errors'
local evaluate = require 'gann.train.evaluate'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local metrics = require 'gann.train.metrics'
local newProgress = require 'gann.train.progress'
local newStatistics = require 'gann.train.statistics'
local optimizers = require 'gann.optim.optimizers'
local stopping = require 'gann.train.stopping'

local OWNER = 'gann.fit'

--- How far a run has come: plain data, which a checkpoint holds.
---@class gann.Position
---@field history table<string, number>[] a record for each finished epoch
---@field step integer
---@field batch integer how many of this epoch's are done
---@field tally gann.Tally of those
---@field seconds number that they took
---@field lr? number of the latest step
---@field epochRandom? integer[] the generator's state when this epoch began
---@field best? table for early stopping
---@field goal? string what that is the best in

---@class gann.Run: gann.Scorer
---@field options table<string, any>
---@field optimizer optim.Optimizer
---@field source gann.BatchSource
---@field validation? gann.BatchSource
---@field stoppingRule? table
---@field progress gann.Progress
---@field position gann.Position
---@field statistics? gann.Statistics once the model is built
---@field modes table<nn.Module, boolean> of the layers, as this epoch began
---@field stopped? boolean by a callback
local Run = {}
Run.__index = Run

function Run:epochNumber() return #self.position.history + 1 end

function Run:augment(batch)
  if not self.options.augment then return batch end
  local inputs, targets = self.options.augment(batch.inputs, batch.targets)
  errors.check(inputs, '%s: augment must return the inputs, and may return the targets too', OWNER)
  return evaluate.place(self, batches.gather(OWNER .. ': augment', inputs, targets or batch.targets, batch.weights))
end

-- Builds the model on its first batch, and looks at what it then holds.
function Run:prepare(batch)
  if not self.model:isBuilt() then borrow.tryOut(self.model, { batch.inputs }) end
  local trained, overlaps = {}, false
  for _, parameter in ipairs(self.optimizer:parameters()) do trained[parameter] = true end
  for _, parameter in ipairs(self.model:trainable()) do overlaps = overlaps or trained[parameter] end
  errors.check(overlaps, "%s: the optimizer holds none of this model's parameters, or all are frozen", OWNER)
  self.statistics = handles.keep(newStatistics(self.model))
end

function Run:nextBatch(load)
  local batch = self:augment(evaluate.place(self, load()))
  if not self.statistics then self:prepare(batch) end
  return batch
end

-- A weighted mean forgets how heavy its batch is among the others. Putting that back makes the
-- gradient an unbiased estimate of the whole set's, even for batches of one row.
function Run:batchShare(meanWeight)
  if self.sums or not self.source.meanWeight then return nil end
  return meanWeight / self.source.meanWeight
end

-- Leaves a batch's gradients in the parameters, and returns its loss.
function Run:computeGradients(batch)
  self.optimizer:zeroGrad()
  local output = self.model:forward(batch.inputs)
  local loss = evaluate.loss(self.criterion, output, batch)
  local share = self:batchShare(metrics.weightOf(batch) / batch.size)
  local objective = share and loss * share or loss
  objective:backward()
  local value = loss:item()
  metrics.add(self.position.tally, self, value, output, batch)
  return value
end

-- The one place where the gradients are complete, and the step is still to come.
function Run:learn(batch, factor)
  local loss = self:computeGradients(batch)
  errors.check(math.abs(loss) < math.huge,
    '%s: the loss is %s in batch %d of epoch %d, so that step was not taken; check the data and the learning rate',
    OWNER, loss, self.position.batch + 1, self:epochNumber())
  self.optimizer:step(factor)
  return loss
end

-- A step that fails leaves no trace, even in running statistics.
function Run:step(load)
  local position, schedule, length = self.position, self.options.schedule, self.source.length
  local factor = 1
  if schedule then factor = schedule(position.step, length and length * self.options.epochs, length) end
  position.lr = self.optimizer:learningRate() * check.number(OWNER .. ": the schedule's factor", factor, 0)
  local batch = self:nextBatch(load)
  self.statistics:backUp()
  local succeeded, loss = pcall(self.learn, self, batch, factor)
  if not succeeded then
    self.statistics:restore()
    error(loss, 0)
  end
  position.step, position.batch = position.step + 1, position.batch + 1
  return loss
end

function Run:notify(callback, ...)
  if callback(...) == 'stop' then self.stopped = true end
  if not self.model.train then borrow.setModes(self.modes) end -- the callback has tested the model
end

function Run:save()
  if self.options.checkpoint then gann.scope(checkpoint.write, self) end
end

-- This epoch's batches that are still to do. A run that resumes in the middle draws the epoch's
-- order again, and skips those that it has seen.
function Run:remainingBatches()
  local position, random = self.position, { core.random_state() }
  if position.batch == 0 then
    position.epochRandom = random
    return self.source.epoch(self:epochNumber())
  end
  core.set_random_state(unpack(position.epochRandom))
  local iterator = self.source.epoch(self:epochNumber()) --[[@as function]]
  for _ = 1, position.batch do
    errors.check(iterator(), '%s: the epoch is shorter than it was when the checkpoint was written', OWNER)
  end
  core.set_random_state(unpack(random))
  return iterator
end

function Run:trainEpoch()
  local position, epoch, every = self.position, self:epochNumber(), self.options.checkpoint_every
  local iterator = self:remainingBatches()
  self.modes = borrow.modes(self.model)
  local start = gann.clock() - position.seconds
  for load in iterator do
    local loss = gann.scope(self.step, self, load)
    position.seconds = gann.clock() - start
    if self.options.on_batch then
      local news = { epoch = epoch, batch = position.batch, step = position.step, loss = loss, lr = position.lr }
      self:notify(self.options.on_batch, news)
    end
    self.progress:batch(epoch, position.batch, self.source.length, position.tally)
    if self.stopped or every and position.step % every == 0 then self:save() end
    if self.stopped then break end
  end
  errors.check(position.batch > 0, '%s: the iterator gave no batch in epoch %d', OWNER, epoch)
end

function Run:validate(epoch) return evaluate.means(self, evaluate.tally(self, self.validation, epoch)) end

function Run:finishEpoch()
  local position, start = self.position, gann.clock()
  local record = metrics.means(position.tally)
  record.epoch, record.lr = self:epochNumber(), position.lr
  if self.validation then
    for name, value in pairs(self:validate(record.epoch)) do record['val_' .. name] = value end
  end
  record.seconds = position.seconds + gann.clock() - start
  table.insert(position.history, record)
  position.batch, position.seconds, position.tally = 0, 0, metrics.newTally()
  if self.stoppingRule then position.best = stopping.best(self.stoppingRule, position.best, record, self.model) end
  self.progress:epoch(record)
  if self.options.on_epoch then self:notify(self.options.on_epoch, record, position.history) end
end

function Run:isOver()
  local position = self.position
  if self.stopped or #position.history >= self.options.epochs then return true end
  return self.stoppingRule and stopping.isDue(self.stoppingRule, position.best, #position.history)
end

function Run:trainEpochs()
  stopping.start(self.stoppingRule, self.position)
  while not self:isOver() do
    self:trainEpoch()
    local cutShort = self.stopped -- its checkpoint stays in the middle of the epoch
    self:finishEpoch()
    if not cutShort then self:save() end
  end
  local best = self.position.best
  if self.stoppingRule and best and best.state then self.model:loadState(best.state) end
end

--- Trains to the end, and returns the history.
---@return table<string, number>[]
function Run:train()
  local succeeded, message = pcall(borrow.inMode, self.model, true, self.trainEpochs, self)
  self.progress:clear()
  errors.rethrow(succeeded, message)
  return self.position.history
end

--- A new run of this class.
---@param model nn.Module
---@param chosen table<string, any> gann.fit's options, checked
---@param source gann.BatchSource
---@param validation? gann.BatchSource
---@return gann.Run
function Run:new(model, chosen, source, validation)
  local run = setmetatable(evaluate.scorer(OWNER, model, chosen), self) --[[@as gann.Run]]
  run.options, run.source, run.validation = chosen, source, validation
  run.optimizer = chosen.optimizer or optimizers.Adam(model)
  run.stoppingRule = chosen.early_stopping and stopping.read(chosen.early_stopping, validation ~= nil, run.metrics)
  run.progress = newProgress(chosen.epochs, chosen.verbose)
  run.position = { history = {}, step = 0, batch = 0, seconds = 0, tally = metrics.newTally() }
  return run
end

return Run
