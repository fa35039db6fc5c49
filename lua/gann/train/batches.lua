-- Sources of batches: rows of data in memory, or a user's iterator.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local interrupt = require 'gann.interrupt'
local nested = require 'gann.nested'
local rows = require 'gann.train.rows'

local batches = {}

---@class gann.Batch
---@field inputs any
---@field targets any
---@field weights? gann.Tensor
---@field size integer its samples
---@field weight? number as objective.weigh leaves it, and the next
---@field divisors? number[]

---@alias gann.BatchLoader fun(choose?: fun(size: integer): gann.Tensor|true|nil): gann.Batch
---@alias gann.BatchIterator fun(): gann.BatchLoader?

--- `epoch(number)` iterates over functions that each load a batch. Loading is a step of its own, so
--- that it can happen inside a scope, or be skipped. Given a function from the batch's size to the numbers of
--- samples, it loads those alone; all for true, and nothing for nil.
---@class gann.BatchSource
---@field epoch fun(number: integer): gann.BatchIterator
---@field length? integer the batches in an epoch
---@field data? gann.Batch all of it, unless it comes from an iterator
---@field meanWeight? number

-- A weight for each sample becomes one for each row of stacked targets.
local function weightsForRows(weights, targets)
  if not (weights and gann.isTensor(targets)) or weights:size(1) >= targets:size(1) then return weights end
  local copies = {}
  for i = 1, targets:size(1) / weights:size(1) do copies[i] = weights end
  return gann.cat(copies, 1)
end

--- Checks that the parts have the same number of samples, and returns them together.
---@param owner string
---@param inputs any
---@param targets any
---@param weights? gann.Tensor
---@param stacking? gann.Stacking
---@return gann.Batch
function batches.gather(owner, inputs, targets, weights, stacking)
  weights = weights and check.tensor(owner .. ': the sample weights', weights):detach()
  local counts, least = {}, math.huge
  for name, part in pairs { inputs = inputs or false, targets = targets, ['sample weights'] = weights } do
    counts[name] = rows.counts(('%s: the %s'):format(owner, name), part)
    least = math.min(least, counts[name][1])
  end
  local inputRows = counts.inputs[#counts.inputs]
  for name, own in pairs(counts) do
    for _, count in ipairs(own) do
      local fits = count == least
        or stacking and count % least == 0 and stacking.blades(inputs, targets, least) % (count / least) == 0
      if not fits then
        errors.check(own[1] == own[#own], '%s: the %s have both %d and %d rows', owner, name, own[1], own[#own])
        local other = counts.targets and counts.targets[1] ~= inputRows and 'targets' or 'sample weights'
        errors.check(counts[other], '%s: the inputs have both %d and %d rows', owner, least, inputRows)
        errors.raise('%s: the inputs have %d rows, but the %s have %d', owner, inputRows, other, counts[other][1])
      end
    end
  end
  local size = stacking and inputRows == least and least / stacking.ofInputs(inputs, targets, least) or least
  return { inputs = inputs, targets = targets, weights = weightsForRows(weights, targets), size = size }
end

-- The one place where a batch's samples are picked.
local function pick(data, indices)
  return {
    inputs = rows.pick(data.inputs, indices, data.size),
    targets = rows.pick(data.targets, indices, data.size),
    weights = rows.pick(data.weights, indices, data.size),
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
  local source = { data = data, length = (settings.drop_last and math.floor or math.ceil)(count / size) }
  errors.check(source.length > 0, 'drop_last leaves no batch: there are %d rows, and a batch takes %d', count, size)
  if data.weights then
    source.meanWeight = rows.pick(data.weights, subset, data.size):double():sum():item() / count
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
        local chosen = not choose or choose(indices:size(1))
        return chosen and pick(data, chosen == true and indices or indices:index(1, chosen))
      end
    end
  end
  return source
end

local function copyOf(value) return nested.map(value, function(tensor) return tensor:clone() end) end

-- Batches from `open(epoch)`, which returns an iterator of inputs, targets and sample weights. Where a step takes
-- several, they are copied, since an iterator may fill one tensor again and again.
local function ofIterator(owner, open, settings)
  local perStep = settings.accumulate or 1
  local length = settings.steps_per_epoch and settings.steps_per_epoch * perStep
  local function epoch(number)
    local iterator, done = open(number), 0
    errors.check(type(iterator) == 'function',
      '%s: a function in place of the data must return an iterator of batches, not %s', owner, check.show(iterator))
    return function()
      interrupt.poll()
      if done == length then return nil end
      done = done + 1
      local inputs, targets, weights = iterator()
      if perStep > 1 then inputs, targets, weights = copyOf(inputs), copyOf(targets), copyOf(weights) end
      return inputs and function(choose)
        local batch = batches.gather(owner, inputs, targets, weights, settings.stacking)
        errors.check(batch.size <= (settings.most_samples or batch.size),
          '%s: batch_size is %d, but an iterator makes its own batches, and gave %d samples', owner,
          settings.most_samples, batch.size)
        local chosen = not choose or choose(batch.size)
        return chosen and (chosen == true and batch or pick(batch, chosen))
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
    return batches.ofRows(batches.gather(owner, inputs, targets, settings.sample_weights, settings.stacking), settings)
  end
  errors.check(not (targets or settings.sample_weights), '%s: an iterator gives its own targets and weights', owner)
  return ofIterator(owner, inputs, settings)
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
