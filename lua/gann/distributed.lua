-- gann.distributed: one model trained by the ranks of an MPI job, each on its part of every batch.
-- Without a launcher there is one rank, and everything here still holds.
local batches = require 'gann.train.batches'
local check = require 'gann.check'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local nested = require 'gann.nested'
local ranks = require 'gann.train.ranks'
local rows = require 'gann.train.rows'
local newStatistics = require 'gann.train.statistics'
local stacking = require 'gann.train.stacking'

---@class gann.distributed
local distributed = {}

--- This process's number, from 0.
---@return integer
function distributed.rank() return ranks.own end

--- How many processes train together.
---@return integer
function distributed.size() return ranks.count end

local function tensorsOf(owner, value)
  local tensors = nested.list(value)
  if #tensors == 0 then check.refuse(owner .. ': the argument', 'a tensor, or a table of them', value) end
  return tensors
end

--- Adds up a number, or a tensor or table of tensors in place, over the ranks. Returns the sum.
---@generic T
---@param value T
---@return T
function distributed.sum(value)
  if type(value) == 'number' then return ranks.sumNumbers({ value })[1] end
  ranks.sum(tensorsOf('distributed.sum', value))
  return value
end

--- Gives every rank the first rank's values of a model's state, a tensor or a table of tensors, in place. Returns
--- its argument.
---@generic T
---@param value T
---@return T
function distributed.broadcast(value)
  local held = Module.isModule(value) and (value --[[@as nn.Module]]):state() or value
  ranks.broadcast(tensorsOf('distributed.broadcast', held))
  return value
end

local function shardOf(data, samples)
  local chosen = ranks.shard(samples)
  if not chosen then return nil, 0 end
  return rows.pick(data, chosen, samples), chosen:size(1) / samples
end

--- This rank's rows of a tensor, a data set or a table of them; nil if there are too few for it to get any.
---@param data any
---@return any part, number share of all the rows
function distributed.shard(data) return shardOf(data, batches.gather('distributed.shard', data).size) end

local function backwardOnShard(model, batch, lossOf, statistics)
  local samples = batches.gather('distributed.backward', batch, nil, nil, stacking.cautious(model, batch)).size
  local part, share = shardOf(batch, samples)
  part = part or samples > 0 and ranks.needsStandIn(model) and rows.pick(batch, ranks.standInRow(), samples)
  local _, gradients = model:parameters()
  if ranks.own > 0 then model:zeroGradParameters() end -- what has gathered so far counts once
  local value = not part and 0 or ranks.poolingBatches(share == 0, function()
    local loss = check.tensor('distributed.backward: the loss', lossOf(part)) * share
    loss:backward()
    return loss:item()
  end)
  statistics:sumWith(gradients, share)
  return distributed.sum(value)
end

--- Adds a whole batch's gradient to the model's on every rank, and returns its loss. `lossOf` gets this rank's rows of
--- the batch, and returns their mean loss. Batch norms see the whole batch.
---@param model nn.Module
---@param batch any a tensor, a data set or a table of them, the same on every rank
---@param lossOf fun(part: any): gann.Tensor
---@return number
function distributed.backward(model, batch, lossOf)
  if not Module.isModule(model) then check.refuse('distributed.backward: the model', 'a module', model) end
  check.type('distributed.backward: lossOf', lossOf, 'function')
  return gann.scope(function() return ranks.apart(backwardOnShard, model, batch, lossOf, newStatistics(model)) end)
end

--- Calls fn(...) on the first rank, as if it were the only one, while the others wait. An error is raised on all.
---@param fn function
---@param ... any
---@return any ... nothing on the other ranks
function distributed.once(fn, ...)
  return ranks.once(check.type('distributed.once: the argument', fn, 'function'), ...)
end

return distributed
