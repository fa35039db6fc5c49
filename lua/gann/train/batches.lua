-- Sources of batches: rows of data in memory, or a user's iterator.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local interrupt = require 'gann.interrupt'
local rows = require 'gann.train.rows'

local batches = {}

---@class gann.Batch
---@field inputs any
---@field targets any
---@field weights? gann.Tensor
---@field size integer

--- `epoch(number)` iterates over functions that each load a batch. Loading is a step of its own, so
--- that it can happen inside a scope, or be skipped. Given a function from the batch's size to row
--- numbers, it loads those rows alone, or nothing for nil.
---@class gann.BatchSource
---@field epoch fun(number: integer): fun(): (fun(choose?: fun(size: integer): gann.Tensor?): gann.Batch)?
---@field length? integer the batches in an epoch
---@field rows? integer
---@field meanWeight? number

--- Checks that the parts have the same number of rows, and returns them together.
---@param owner string
---@param inputs any
---@param targets any
---@param weights? gann.Tensor
---@return gann.Batch
function batches.gather(owner, inputs, targets, weights)
  local size = rows.count(owner .. ': the inputs', inputs)
  if weights then check.tensor(owner .. ': the sample weights', weights) end
  for name, part in pairs { targets = targets, ['sample weights'] = weights } do
    local count = rows.count(('%s: the %s'):format(owner, name), part)
    errors.check(count == size, '%s: the inputs have %d rows, but the %s have %d', owner, size, name, count)
  end
  return { inputs = inputs, targets = targets, weights = weights, size = size }
end

-- The one place where a batch's rows are picked.
local function pick(data, indices)
  return {
    inputs = rows.pick(data.inputs, indices),
    targets = rows.pick(data.targets, indices),
    weights = rows.pick(data.weights, indices),
    size = indices:size(1),
  }
end

--- Batches of the rows of `data`, or of those that `subset` names.
---@param data gann.Batch
---@param settings {batch_size: integer, shuffle?: boolean, drop_last?: boolean}
---@param subset? gann.Tensor
---@return gann.BatchSource
function batches.ofRows(data, settings, subset)
  errors.check(data.size > 0, 'the data has no rows')
  subset = subset or gann.range(1, data.size, 1, 'int64')
  local count, size = subset:size(1), settings.batch_size
  local source = { rows = count, length = (settings.drop_last and math.floor or math.ceil)(count / size) }
  errors.check(source.length > 0, 'drop_last leaves no batch: there are %d rows, and a batch takes %d', count, size)
  if data.weights then
    source.meanWeight = rows.pick(data.weights, subset):double():mean():item()
    errors.check(data.weights:min():item() >= 0 and source.meanWeight > 0 and source.meanWeight < math.huge,
      'sample weights must be finite, not negative, and not all zero')
  end
  function source.epoch()
    local order = settings.shuffle and subset:index(1, gann.randperm(count)) or subset
    local done = 0
    return function()
      interrupt.poll()
      if done == source.length then return nil end
      local first = done * size + 1
      done = done + 1
      return function(choose)
        local indices = order:narrow(1, first, math.min(size, count - first + 1))
        if not choose then return pick(data, indices) end
        local chosen = choose(indices:size(1))
        return chosen and pick(data, indices:index(1, chosen))
      end
    end
  end
  return source
end

-- Batches from `open(epoch)`, which returns an iterator of inputs, targets and sample weights. A
-- `length` ends an epoch after so many.
local function ofIterator(owner, open, length)
  local function epoch(number)
    local iterator, done = open(number), 0
    errors.check(type(iterator) == 'function',
      '%s: a function in place of the data must return an iterator of batches, not %s', owner, check.show(iterator))
    return function()
      interrupt.poll()
      if done == length then return nil end
      done = done + 1
      local inputs, targets, weights = iterator()
      return inputs and function(choose)
        local batch = batches.gather(owner, inputs, targets, weights)
        if not choose then return batch end
        local chosen = choose(batch.size)
        return chosen and pick(batch, chosen)
      end
    end
  end
  return { epoch = epoch, length = length }
end

--- The source for data as users give it: rows, or a function that opens an iterator.
---@param owner string
---@param inputs any
---@param targets any
---@param settings table
---@return gann.BatchSource
function batches.from(owner, inputs, targets, settings)
  if type(inputs) ~= 'function' then
    errors.check(not settings.steps_per_epoch, '%s: steps_per_epoch is for batches from an iterator', owner)
    return batches.ofRows(batches.gather(owner, inputs, targets, settings.sample_weights), settings)
  end
  errors.check(not (targets or settings.sample_weights), '%s: an iterator gives its own targets and weights', owner)
  return ofIterator(owner, inputs, settings.steps_per_epoch)
end

--- Splits the row numbers in two. The choice looks random, but is the same under every seed.
---@param count integer
---@param share number
---@return gann.Tensor kept, gann.Tensor heldOut
function batches.holdOut(count, share)
  local held = math.floor(count * share + 0.5)
  errors.check(held >= 1 and held < count, 'a validation share of %g leaves no rows on one side, of %d', share, count)
  local seed, draws = core.random_state()
  core.set_random_state(0, 0)
  local order = gann.randperm(count)
  core.set_random_state(seed, draws)
  return order:narrow(1, held + 1, count - held):sort(), (order:narrow(1, 1, held):sort())
end

return batches
