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

-- How many blocks of `size` rows an output has: 1, or the blades that a geometric model stacked.
local function bladesOf(output, size, mostBlades)
  local count = output:dim() > 0 and output:size(1) or 0
  errors.check(count == size or count > 0 and count % size == 0 and mostBlades % (count / size) == 0,
    'gann.predict: the model gave %d rows for %d samples, so its batches cannot be joined', count, size)
  return count / size
end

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

local function predictAll(model, source, total, place, mostBlades)
  local result, wholes
  local first, raggedOutputs = 1, {}
  -- The shape for all the samples, and the number of blocks that each hold all of them.
  local function wholeShape(part, size)
    local shape = part:size()
    if recurrence.layerStates[part] then
      shape[2] = total
      return shape, shape[1]
    end
    local blades = bladesOf(part, size, mostBlades)
    shape[1] = total * blades
    return shape, blades
  end
  local function predictBatch(load)
    local batch = load()
    local output = model:forward(place(batch.inputs))
    if source.length == 1 or holdsRagged(output) then return output end
    result = result or nested.map(output, function(part) return part:new((wholeShape(part, batch.size))) end)
    wholes = wholes or nested.list(result)
    for i, part in ipairs(nested.list(output)) do
      local shape, blocks = wholeShape(part, batch.size)
      errors.check(shape == wholes[i]:size(), "gann.predict: a sample's output changes shape between batches")
      bySample(wholes[i], blocks, total):narrow(2, first, batch.size):copy(bySample(part, blocks, batch.size))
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
  return gann.noGrad(borrow.inMode, model, false, predictAll, model, source, data.size, place, mostBlades)
end
