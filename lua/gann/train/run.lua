-- The training loop: one run of gann.fit. train/parallel.lua adapts it to several ranks.
local Average = require('gann.optim.average').Average
local batches = require 'gann.train.batches'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local checkpoint = require 'gann.train.checkpoint'
local core = require 'gann.core'
local errors = require 'gann.errors'
local evaluate = require 'gann.train.evaluate'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local Log = require 'gann.train.log'
local metrics = require 'gann.train.metrics'
local newProgress = require 'gann.train.progress'
local newStatistics = require 'gann.train.statistics'
local objective = require 'gann.train.objective'
local optimizers = require 'gann.optim.optimizers'
local plateaus = require 'gann.optim.plateau'
local ranks = require 'gann.train.ranks'
local scores = require 'gann.train.scores'
local snapshot = require 'gann.train.snapshot'
local stopping = require 'gann.train.stopping'
local undeclared = require 'gann.nn.undeclared'

local OWNER = 'gann.fit'
local BAD_LOSS = OWNER .. ': the loss is %s, so no step was taken'

--- How far a run has come: plain data, which a checkpoint holds.
---@class gann.Position
---@field history table<string, number>[] a record for each finished epoch
---@field step integer
---@field batch integer how many of this epoch's steps are done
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
---@field length? integer the steps in an epoch
---@field stoppingRule? table
---@field plateaus table<optim.Plateau, string> and the scores that they watch
---@field average? optim.Average
---@field log? gann.Log
---@field initialFields table
---@field digests? gann.DataDigests
---@field progress gann.Progress
---@field position gann.Position
---@field statistics? gann.Statistics once the model is built
---@field modes table<nn.Module, boolean> of the layers, as this epoch began or as a checkpoint has them
---@field initialSwitches gann.Switches
---@field stopped? boolean by a callback
---@field loss? number of the latest step that the ledger has read
---@field runsAhead? boolean the GPU checks each step, and skips all those from a bad one until the next read
---@field isStepping? boolean the running statistics may have moved since their backup
---@field refused? gann.Tensor on the GPU: whether it refused the latest step
---@field refusals? {batch: integer, count: integer} the first step that it refused, and how many
local Run = {}
Run.__index = Run

function Run:epochNumber() return #self.position.history + 1 end

function Run:augment(batch)
  if not self.options.augment then return batch end
  local inputs, targets, surplus = self.options.augment(batch.inputs, batch.targets)
  errors.check(inputs and not surplus, '%s: augment must return the inputs, perhaps the targets, and no more', OWNER)
  return evaluate.place(self,
    batches.gather(OWNER .. ': augment', inputs, targets or batch.targets, batch.weights, self.stacking))
end

function Run:canRunAhead()
  local optimizer = self.optimizer
  return self.ledger.defers and optimizer._skipsBadSteps ~= nil and optimizer:_skipsBadSteps()
end

-- Builds the model on its first batch, and looks at what it then holds.
function Run:prepare(batch)
  if not self.model:isBuilt() then borrow.tryOut(self.model, { batch.inputs }) end
  if not self.model:isBuilt() then -- a branch may run in training alone
    local statistics = newStatistics(self.model)
    gann.noGrad(self.model.forward, self.model, batch.inputs)
    statistics:restore()
  end
  local trained, overlaps = {}, false
  for _, parameter in ipairs(self.optimizer:parameters()) do trained[parameter] = true end
  for _, parameter in ipairs(self.model:trainable()) do overlaps = overlaps or trained[parameter] end
  for _, tensor in pairs(self.model:state()) do trained[tensor] = true end
  undeclared.refuseAllBut(OWNER, self.model, trained)
  errors.check(overlaps, "%s: the optimizer holds none of this model's parameters, or all are frozen", OWNER)
  self.statistics, self.runsAhead = handles.keep(newStatistics(self.model)), self:canRunAhead()
end

function Run:nextBatch(load)
  local batch = self:augment(evaluate.place(self, load()))
  if not self.statistics then self:prepare(batch) end
  return batch
end

-- A weighted mean forgets how heavy its batch is among the others. Putting that back makes the
-- gradient an unbiased estimate of the whole set's, even for batches of one row.
function Run:batchShare(totals)
  if self.sums or not self.source.meanWeight then return 1 end
  return totals.weight / totals.rows / self.source.meanWeight
end

local function addLoss(tally, loss) tally.sums.loss = tally.sums.loss + loss end

-- Adds a batch's gradients to the parameters', and its part of the step's loss to the tally.
function Run:backward(batch, totals, tally)
  local output, share = self.model:forward(batch.inputs), self:batchShare(totals)
  local loss = totals.divisors and objective.part(self.criterion, output, batch, totals)
    or evaluate.loss(self.criterion, output, batch)
  if self.runsAhead then core.cuda_expect(loss, nil, BAD_LOSS:format('{}')) end
  local scaled = scores.is(share, 1) and loss or gann.cmul(loss, gann.isTensor(share) and share:typeAs(loss) or share)
  scaled:backward()
  if batch.size > 0 then
    metrics.add(tally, self, 0, output, batch, evaluate.divisor(self.criterion, batch.targets, batch.weights))
  end
  self.ledger:post(addLoss, tally, loss)
end

-- The tally of a step's batches, whose sum of losses is the step's loss. Each lets go of its graph before the next.
function Run:backwardAll(group, totals)
  self.optimizer:zeroGrad()
  local tally = metrics.newTally()
  for _, batch in ipairs(group) do
    if group[2] then gann.scope(self.backward, self, batch, totals, tally) else self:backward(batch, totals, tally) end
  end
  return tally
end

-- Leaves a step's gradients in the parameters.
function Run:computeGradients(group)
  local totals = group[2] and objective.weigh(self.criterion, group)
    or { rows = group[1].size, weight = metrics.weightOf(group[1]) }
  return self:backwardAll(group, totals), totals
end

function Run:checkLoss(tally)
  if self.runsAhead then return self.statistics:check(true) end
  self.ledger:settle()
  if math.abs(tally.sums.loss) < math.huge then return self.statistics:check() end
  errors.raise(BAD_LOSS, tally.sums.loss)
end

-- For an optimizer that tries several points. Each sees the same dropout masks, and the running statistics move once.
function Run:search(group, factor)
  local random, first = { core.random_state() }, nil
  self.optimizer:step(function()
    self.statistics:restore()
    core.set_random_state(unpack(random))
    local tally, totals = self:computeGradients(group)
    if first then self.ledger:settle() else self:checkLoss(tally) end
    first = first or tally
    return tally.sums.loss * scores.read(self:batchShare(totals))
  end, factor)
  return first
end

function Run:learn(group, factor)
  if self.optimizer.reevaluates then return self:search(group, factor) end
  local tally = self:computeGradients(group)
  self:checkLoss(tally)
  self.optimizer:step(factor)
  return tally
end

-- The ledger calls this once it has a step's numbers.
function Run:record(tally, step, batch, lr, refused)
  if refused == 1 then
    self.refusals = self.refusals or { batch = batch, count = 0 }
    self.refusals.count = self.refusals.count + 1
    return
  end
  self.loss = tally.sums.loss
  if not self.sums then tally.sums.loss = self.loss * tally.weights.loss end
  metrics.merge(self.position.tally, tally)
  if not self.log then return end
  self.log:scalar('step/loss', self.loss, step)
  self.log:scalar('step/lr', lr, step)
end

function Run:step(loads)
  local position, schedule, length = self.position, self.options.schedule, self.length
  local factor, group = 1, {}
  if schedule then factor = schedule(position.step, length and length * self.options.epochs, length) end
  position.lr = self.optimizer:learningRate() * check.number(OWNER .. ": the schedule's factor", factor, 0)
  for i, load in ipairs(loads) do group[i] = self:nextBatch(load) end
  self.statistics:backUp(self.refused)
  self.isStepping = true
  local tally = self:learn(group, factor)
  self.isStepping = false
  position.step, position.batch = position.step + 1, position.batch + 1
  self.refused = self.ledger.defers and handles.keep(core.cuda_found_bad_data()) or nil
  self.ledger:post(self.record, self, tally, position.step, position.batch, position.lr, self.refused)
  if self.average and self:epochNumber() >= self.options.average.start then self.average:update() end
end

-- A step that fails leaves no trace, even in running statistics. On the GPU, it may be one of those before.
function Run:abandon(message)
  local isClean, earlier = pcall(self.ledger.settle, self.ledger)
  if not isClean then message = earlier end
  local refusals = self.refusals
  if not (refusals or self.isStepping) then error(message, 0) end
  self.statistics:restore()
  if refusals and self.optimizer._uncount then self.optimizer:_uncount(refusals.count) end
  if type(message) ~= 'string' then error(message, 0) end
  local place = (' in batch %d of epoch %d'):format(refusals and refusals.batch or self.position.batch + 1,
    self:epochNumber())
  message = message:gsub(' %(found on the GPU since the last read%)$', place)
  message = message:gsub('(no step was taken).*$', '%1' .. place .. '; check the data and the learning rate')
  error(message, 0)
end

function Run:notify(callback, ...)
  if callback(...) == 'stop' then self.stopped = true end
  if not self.model.train then borrow.setModes(self.modes) end -- the callback has tested the model
end

function Run:save(carried)
  if not self.options.checkpoint then return end
  if self.log then self.log:flush() end
  gann.scope(checkpoint.write, self, carried)
end

function Run:batchesOf(epoch) return self.source.epoch(epoch) end

-- Iterates over an epoch's steps, each a list of batches to load.
function Run:stepsOf(epoch)
  local count = self.options.accumulate
  local iterator = self:batchesOf(epoch) ---@type function?
  return function()
    local loads = {}
    while iterator and #loads < count do
      local load = iterator()
      if load then loads[#loads + 1] = load else iterator = nil end
    end
    return loads[1] and loads
  end
end

-- This epoch's steps that are still to do. A run that resumes in the middle draws the epoch's
-- order again, and skips those that it has taken.
function Run:remainingSteps()
  local position, random = self.position, { core.random_state() }
  if position.batch == 0 then
    position.epochRandom = random
    return self:stepsOf(self:epochNumber())
  end
  core.set_random_state(unpack(position.epochRandom))
  local iterator = self:stepsOf(self:epochNumber())
  for _ = 1, position.batch do
    errors.check(iterator(), '%s: the epoch is shorter than it was when the checkpoint was written', OWNER)
  end
  core.set_random_state(unpack(random))
  return iterator
end

function Run:takeSteps()
  local position, epoch, every = self.position, self:epochNumber(), self.options.checkpoint_every
  local iterator, onBatch = self:remainingSteps(), self.options.on_batch
  self.modes = borrow.modes(self.model)
  local start = gann.clock() - position.seconds
  for loads in iterator do
    gann.scope(self.step, self, loads)
    local draws, saves = self.progress:isDue(), every and position.step % every == 0
    if onBatch or draws or saves then self.ledger:settle() else self.ledger:endBatch() end
    position.seconds = gann.clock() - start
    if onBatch then
      local news = { epoch = epoch, batch = position.batch, step = position.step, loss = self.loss, lr = position.lr }
      self:notify(onBatch, news)
    end
    if draws then self.progress:batch(epoch, position.batch, self.length, position.tally) end
    if self.stopped or saves then self:save() end
    if self.stopped then return end
  end
  self.ledger:settle()
  position.seconds = gann.clock() - start
  errors.check(not self.refusals, '%s: the GPU found bad data, and a pcall hid the error', OWNER)
end

function Run:trainEpoch()
  local succeeded, message = pcall(self.takeSteps, self)
  if not succeeded then self:abandon(message) end
  errors.check(self.position.batch > 0, '%s: the iterator gave no batch in epoch %d', OWNER, self:epochNumber())
end

function Run:validate(epoch) return evaluate.means(self, evaluate.tally(self, self.validation, epoch)) end

-- Completes an epoch's record, and judges the weights that the run would end with now.
function Run:score(record, start)
  local position = self.position
  if self.validation then
    for name, value in pairs(borrow.afresh(self.model, self.validate, self, record.epoch)) do
      record['val_' .. name] = value
    end
  end
  record.seconds = position.seconds + gann.clock() - start
  if self.stoppingRule then position.best = stopping.best(self.stoppingRule, position.best, record, self) end
end

function Run:finishEpoch()
  local position, start = self.position, gann.clock()
  local record = metrics.means(position.tally)
  record.epoch, record.lr = self:epochNumber(), position.lr
  if self.average then self.average:use(self.score, self, record, start) else self:score(record, start) end
  table.insert(position.history, record)
  position.batch, position.seconds, position.tally = 0, 0, metrics.newTally()
  for plateau, monitor in pairs(self.plateaus) do
    plateau:observe(check.choice(OWNER .. ': optim.plateau: monitor', monitor, record))
  end
  self.progress:epoch(record)
  if self.options.on_epoch then self:notify(self.options.on_epoch, record, position.history) end
  if not self.log then return end
  for name, value in pairs(record) do
    if type(value) == 'number' then self.log:scalar('epoch/' .. name, value, position.step) end
  end
  self.log:flush()
end

function Run:isOver()
  local position = self.position
  if self.stopped or #position.history >= self.options.epochs then return true end
  return self.stoppingRule and stopping.isDue(self.stoppingRule, position.best, #position.history)
end

function Run:trainEpochs()
  borrow.setModes(self.modes or {})
  stopping.start(self.stoppingRule, self.position)
  while not self:isOver() do
    self:trainEpoch()
    local cutShort = self.stopped -- its checkpoint stays in the middle of the epoch
    self:finishEpoch()
    if not cutShort then self:save() end
  end
  local best = self.position.best
  if self.average then self.average:apply() end
  if self.stoppingRule and best and best.state then snapshot.restore(self, best, OWNER .. ': the best epoch') end
end

function Run:openLog()
  local log = self.options.log
  self.log = type(log) == 'string' and Log(log) or log
  if self.position.step > 0 then self.log:restart(self.position.step + 1) end
end

--- Trains to the end, and returns the history.
---@return table<string, number>[]
function Run:train()
  if self.options.log then ranks.together(self.openLog, self) end
  local succeeded, message = pcall(borrow.inMode, self.model, true, self.trainEpochs, self)
  self.progress:clear()
  if type(self.options.log) == 'string' then self.log:close() end
  errors.rethrow(succeeded, message)
  return self.position.history
end

--- A new run of this class.
---@param scorer gann.Scorer it becomes the run
---@param chosen table<string, any> gann.fit's options, checked
---@param source gann.BatchSource
---@param validation? gann.BatchSource
---@return gann.Run
function Run:new(scorer, chosen, source, validation)
  local run = setmetatable(scorer, self) --[[@as gann.Run]]
  run.options, run.source, run.validation = chosen, source, validation
  run.length = source.length and math.ceil(source.length / chosen.accumulate)
  run.optimizer, run.plateaus = chosen.optimizer or optimizers.Adam(run.model), {}
  run.stoppingRule = chosen.early_stopping and stopping.read(chosen.early_stopping, validation ~= nil, run.metrics)
  for _, plateau in ipairs(plateaus.of(run.optimizer, chosen.schedule)) do
    run.plateaus[plateau], plateau.mode = stopping.goal('optim.plateau', plateau, validation ~= nil, run.metrics)
  end
  run.average = chosen.average
    and Average({ run.model, unpack(run.optimizer._sources or {}) }, { decay = chosen.average.decay })
  if chosen.checkpoint or run.stoppingRule then run.initialFields = snapshot.initialFields(run) end
  run.progress = newProgress(chosen.epochs, chosen.verbose)
  run.position = { history = {}, step = 0, batch = 0, seconds = 0, tally = metrics.newTally() }
  return run
end

return Run
