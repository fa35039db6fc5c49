-- Running a model on more rows than fit in one pass.
local batches = require 'gann.train.batches'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local errors = require 'gann.errors'
local nested = require 'gann.nested'
local options = require 'gann.options'
local ragged = require 'gann.ragged'
local recurrence = require 'gann.nn.recurrence'
local rows = require 'gann.train.rows'
local stacking = require 'gann.train.stacking'

---@class gann
local gann = require 'gann.namespace'

local CANNOT_JOIN = 'gann.predict: the model gave %d rows for %d samples, so its batches cannot be joined'

-- A view of (blocks, samples, the rest), in which a batch is one range of the second axis.
local function bySample(output, blocks, samples)
  return output:view(blocks, samples, output:nElement() / (blocks * samples))
end

local function holdsRagged(output)
  if type(output) ~= 'table' or getmetatable(output) then return ragged.is(output) end
  for _, part in pairs(output) do
    if holdsRagged(part) then return true end
  end
  return false
end

-- Joins the outputs of all the batches, where the number of rows is not known in advance.
local function join(outputs)
  local first = outputs[1]
  if gann.isTensor(first) then return gann.cat(outputs, 1) end
  if ragged.is(first) then return first.join(outputs) end
  if type(first) ~= 'table' or getmetatable(first) then return first end
  local joined = {}
  for key in pairs(first) do
    local parts = {}
    for i, output in ipairs(outputs) do parts[i] = output[key] end
    joined[key] = join(parts)
  end
  return joined
end

-- The shape of an output for `total` samples, from its shape for `size`.
local function wholeShape(part, size, total)
  local shape, axis = part:size(), recurrence.layerStates[part] and 2 or 1
  local count = shape[axis] or 0
  errors.check(count > 0 and count % size == 0, CANNOT_JOIN, count, size)
  shape[axis] = count / size * total
  return shape
end

-- How many blocks of an output each hold all the samples. A sample's several rows may be neighbours, or lie one in each
-- blade's block. `trial(n)`, the output for the first n samples, tells which, unless it is random or constant.
local function blocksOf(part, size, mostBlades, trial)
  if recurrence.layerStates[part] then return part:size(1) end
  local count = part:size(1) / size
  local single = count > 1 and trial(1) ---@type any
  local pair = single and trial(2)
  if single and pair and pair:nElement() == 2 * single:nElement() then
    local function distance(blocks)
      return (bySample(pair, blocks, 2):select(2, 1):double() - single:view(blocks, -1):double()):norm():item()
    end
    local asNeighbours, asBlades = distance(1), distance(count)
    if asNeighbours < asBlades / 100 then return 1 end
    if asBlades < asNeighbours / 100 then return count end
  end
  errors.check(mostBlades % count == 0, CANNOT_JOIN, part:size(1), size)
  return count
end

local function predictAll(model, source, place, mostBlades)
  local data, result, wholes = source.data, nil, nil
  local first, blocks, trials, raggedOutputs = 1, {}, {}, {}
  local function trial(count)
    trials[count] = trials[count] or nested.list((select(2, stacking.try(model, function()
      return place(rows.pick(data.inputs, gann.range(1, count, 1, 'int64'), data.size))
    end))))
    return trials[count]
  end
  local function predictBatch(load)
    local batch = load()
    local output = model:forward(place(batch.inputs))
    if source.length == 1 or holdsRagged(output) then return output end
    result = result or nested.map(output, function(part) return part:new(wholeShape(part, batch.size, data.size)) end)
    wholes = wholes or nested.list(result)
    for i, part in ipairs(nested.list(output)) do
      errors.check(wholes[i] and wholeShape(part, batch.size, data.size) == wholes[i]:size(),
        "gann.predict: a sample's output changes shape between batches")
      blocks[i] = blocks[i] or blocksOf(part, batch.size, mostBlades, function(count) return trial(count)[i] end)
      bySample(wholes[i], blocks[i], data.size):narrow(2, first, batch.size):copy(bySample(part, blocks[i], batch.size))
    end
    first = first + batch.size
    return result
  end
  for load in source.epoch(1) do
    result = gann.scope(predictBatch, load)
    if holdsRagged(result) then table.insert(raggedOutputs, result) end
  end
  return raggedOutputs[2] and join(raggedOutputs) or result
end

--- The model's output for every row: in batches of `batch_size` (256), in evaluate mode, recording nothing.
---@param model nn.Module
---@param inputs any a tensor, a data set, or a table of them
---@param settings? {batch_size: integer?}
---@return any
function gann.predict(model, inputs, settings)
  local place = rows.placer(borrow.placement('gann.predict', model))
  local chosen = options.read('gann.predict', settings, { batch_size = 256 })
  check.integer('gann.predict: batch_size', chosen.batch_size, 1)
  local counts = rows.counts('gann.predict: the inputs', inputs)
  local isCut = counts[#counts] > chosen.batch_size or counts[1] < counts[#counts]
  local stacks = isCut and stacking.of(model, place) or nil
  local data = batches.gather('gann.predict', inputs, nil, nil, stacks)
  if data.size == 0 then return gann.noGrad(borrow.inMode, model, false, model.forward, model, place(inputs)) end
  local mostBlades = stacks and stacks.blades(inputs, nil, counts[1]) or 1
  local source = batches.ofRows(data, chosen)
  return gann.noGrad(borrow.inMode, model, false, predictAll, model, source, place, mostBlades)
end
