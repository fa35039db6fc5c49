-- A few numbers that tell one data set from another, but not from itself with its preprocessing rounded differently.
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local rows = require 'gann.train.rows'

local digest = {}

local BLOCK, SAMPLE_ROWS, TOLERANCE = 2 ^ 16, 64, 1e-5

--- Pairs of a value and of the scale of its rounding errors. A tensor gives its size, and for each block of its
--- elements their sum under fixed weights, with their norm.
---@alias gann.Digest number[]

local weights

local function addBlock(numbers, block)
  block = block:cpu():double()
  local norm = math.sqrt(block:dot(block):item())
  if norm ~= norm or norm == math.huge then
    block = gann.where(gann.abs(block):lt(1e100), block, math.pi)
    norm = block:norm():item()
  end
  table.insert(numbers, block:dot(weights:narrow(1, 1, block:size(1))):item())
  table.insert(numbers, norm)
end

local function ofTensors(value)
  weights = weights or handles.keep(gann.range(1, BLOCK, 1, 'float64'):sin())
  local numbers = {}
  for _, tensor in ipairs(nested.list(value)) do
    local count, elements = tensor:nElement(), tensor:detach():view(-1)
    numbers[#numbers + 1], numbers[#numbers + 2] = count, 0
    for first = 1, count, BLOCK do
      gann.scope(addBlock, numbers, elements:narrow(1, first, math.min(BLOCK, count - first + 1)))
    end
  end
  return numbers
end

--- Whether two digests are of the same data.
---@param a gann.Digest
---@param b gann.Digest
---@return boolean
function digest.same(a, b)
  for i = 1, #a == #b and #a or 0, 2 do
    if math.abs(a[i] - b[i]) > TOLERANCE * math.min(a[i + 1], b[i + 1]) then return false end
  end
  return #a == #b
end

-- A data set may read its rows from files, so it gives a sample; and nothing if it draws numbers that gann does not.
local function sampleOf(part)
  local count = part:size(1)
  if handles.isTensor(part) then return part end
  if count == 0 then return {} end
  local chosen, random = gann.range(1, count, math.ceil(count / SAMPLE_ROWS), 'int64'), { core.random_state() }
  local function take()
    core.set_random_state(0, 0)
    local succeeded, sample = pcall(part.index, part, 1, chosen)
    core.set_random_state(unpack(random))
    return errors.rethrow(succeeded, sample)
  end
  local sample = take()
  return digest.same(ofTensors(sample), ofTensors(take())) and sample or {}
end

--- Of the inputs, targets and weights of a batch, or of all the data.
---@param batch {inputs: any, targets: any, weights: gann.Tensor?}
---@return gann.Digest
function digest.of(batch)
  local parts = { batch.inputs, { batch.targets }, { batch.weights } }
  return gann.scope(function() return ofTensors(rows.map(parts, sampleOf)) end)
end

--- A digest of one pair.
---@param numbers gann.Digest
---@return gann.Digest
function digest.brief(numbers)
  local sum, scale = 0, 0
  for i = 1, #numbers, 2 do sum, scale = sum + numbers[i] * math.cos(i), scale + numbers[i + 1] ^ 2 end
  return { sum, math.sqrt(scale) }
end

return digest
