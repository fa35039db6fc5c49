-- A run of gann.fit on several ranks: each step is the one that a single process takes on the whole batch.
local borrow = require 'gann.nn.borrow'
local core = require 'gann.core'
local digest = require 'gann.train.digest'
local errors = require 'gann.errors'
local evaluate = require 'gann.train.evaluate'
local metrics = require 'gann.train.metrics'
local nested = require 'gann.nested'
local objective = require 'gann.train.objective'
local ranks = require 'gann.train.ranks'
local Run = require 'gann.train.run'

---@class gann.ParallelRun: gann.Run
---@field sharesValidation? boolean all the ranks hold the same rows to validate on
local ParallelRun = setmetatable({}, Run)
ParallelRun.__index = ParallelRun

function ParallelRun:train()
  ranks.checkSame(self.position.step,
    'gann.fit: the run resumes at step %d here, but at %d on rank 0; every machine must see the checkpoint')
  if self.source.data then ranks.checkSameData('gann.fit', self.source.data) end
  local validation = self.validation and self.validation.data
  self.sharesValidation = validation and not ranks.any(not ranks.hasFirstsData(validation))
  return Run.train(self)
end

-- The ranks must all know of bad data before any of them takes the step.
function ParallelRun.canRunAhead() return false end

local function allRows() return true end
local function noRows() return nil end

local ENDED, RUNNING, EMPTY = 0, 1, 2

-- Where the ranks' iterators give the same batch, they share its rows out. Otherwise their batches together are the
-- step's, until the last has ended. One that has ended stays on its latest batch, and takes no rows of it.
local function inStep(iterator, epoch)
  local latest
  return function()
    local load = iterator and iterator()
    latest, iterator = load or latest, load and iterator
    local own = load and digest.brief(digest.of(load())) or { 0, 0 }
    own[3] = load and RUNNING or latest and ENDED or EMPTY
    local all, running, alike = ranks.gatherNumbers(own), false, true
    for _, other in ipairs(all) do
      running = running or other[3] == RUNNING
      alike = alike and other[3] == RUNNING and digest.same({ all[1][1], all[1][2] }, { other[1], other[2] })
    end
    if not running then return nil end
    for rank, other in ipairs(all) do
      errors.check(other[3] ~= EMPTY, 'gann.fit: the iterator gave rank %d no batch in epoch %d', rank - 1, epoch)
    end
    return { load = latest, choose = alike and ranks.shard or load and allRows or noRows }
  end
end

function ParallelRun:batchesOf(epoch)
  local iterator = self.source.epoch(epoch)
  if not self.source.data then return inStep(iterator, epoch) end
  return function()
    local load = iterator()
    return load and { load = load, choose = ranks.shard }
  end
end

-- A rank may get no row of the first batch, so each builds the model on the whole of it.
function ParallelRun:nextBatch(part)
  if not self.statistics then
    local random = { core.random_state() }
    local batch = evaluate.place(self, part.load())
    core.set_random_state(unpack(random)) -- an unbroken run has no such load where this one resumes
    self:prepare(self.model:isBuilt() and batch or self:augment(batch))
    ranks.broadcast(nested.list { self.model:state(), self.optimizer:parameters() })
  end
  return ranks.apart(function()
    local shard = part.load(part.choose)
    if shard then return self:augment(evaluate.place(self, shard)) end
    if not ranks.needsStandIn(self.model) then return { size = 0 } end
    local standIn = self:augment(evaluate.place(self, part.load(ranks.standInRow)))
    standIn.size = 0
    return standIn
  end)
end

function ParallelRun:backward(batch, totals, tally)
  if not batch.inputs then return end
  return ranks.poolingBatches(batch.size == 0, Run.backward, self, batch, totals, tally)
end

local function computeGradients(run, group)
  local totals, ownRows = objective.weigh(run.criterion, group), 0
  local tally = run:backwardAll(group, totals)
  for _, batch in ipairs(group) do ownRows = ownRows + batch.size end
  local gradients = {}
  for i, parameter in ipairs(run.optimizer:parameters()) do gradients[i] = parameter:grad() end
  run.statistics:sumWith(gradients, ownRows / totals.rows)
  run.ledger:settle()
  return metrics.sumOverRanks(tally, run), totals
end

function ParallelRun:computeGradients(group) return ranks.apart(computeGradients, self, group) end

-- The ranks take batches that they share in turn. Any others may differ, so each scores all of its own.
function ParallelRun:validate(epoch)
  local function isOwn(number) return number % ranks.count == ranks.own end
  return ranks.together(function()
    local tally = evaluate.tally(self, self.validation, epoch, self.sharesValidation and isOwn or nil)
    return evaluate.means(self, metrics.sumOverRanks(tally, self))
  end)
end

function ParallelRun:notify(callback, ...)
  ranks.together(Run.notify, self, callback, ...)
  self.stopped = ranks.any(self.stopped)
end

-- For each rank, the states that its rows have left in the stateful layers, by the prefixes of their names.
local function gatherCarried(model)
  local all, carried, dtype = {}, borrow.carried(model), borrow.placement('gann.fit', model)
  for rank = 1, ranks.count do all[rank] = {} end
  ---@param module any
  model:apply(function(module, prefix)
    for i = 1, carried[module] ~= nil and #module.cell.state or 0 do
      for rank, part in ipairs(ranks.gather(carried[module] and carried[module][i] or nil, assert(dtype))) do
        all[rank][prefix] = part and (all[rank][prefix] or {}) or nil
        if part then all[rank][prefix][i] = part end
      end
    end
  end)
  return all
end

function ParallelRun:save()
  if self.options.checkpoint then ranks.once(Run.save, self, gatherCarried(self.model)) end
end

return ParallelRun
