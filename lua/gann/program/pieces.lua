-- Whether a program's samples can run apart, and in pieces of what size. A thread that takes a piece through all the
-- layers waits at no barrier, and finds each layer's input in its own cache.
--
-- The proof is by induction: each value that varies has k * batch rows, and row r depends on sample r mod batch alone.
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local size = require 'gann.program.size'

-- A piece's largest value should fit in this many bytes, or in twice the weights' if that is more.
local CACHE_BYTES = 2 ^ 21
-- Less work than writing this many bytes is not worth a thread.
local LEAST_BYTES = 2 ^ 17

local BYTES = { float32 = 4, float64 = 8, int64 = 8, uint8 = 1 }

-- The k of a value with k * batch rows and no other size that varies; otherwise nil.
local function planesOf(value)
  local offset, planes = size.parts(value.shape[1])
  local rest = size.product(value.shape, 2)
  return offset == 0 and planes > 0 and not size.varies(rest) and not size.isUnknown(rest) and planes or nil
end

local function always() return true end
local function offBatchAxis(args) return args.axis > 0 end
local function hasBlades(x, blades) return blades == 1 or planesOf(x) == blades end

local function product(args)
  local blades = args.fusion and args.fusion.real_input and 1 or core.algebra_blades(args.algebra.constant)
  return hasBlades(args.x, blades) and #args.x.shape > 1 and args.weight.constant
    and (not args.bias or args.bias.constant)
end

local function pool(args) return hasBlades(args.x, args.pooling.blades) end
local function norm(args) return hasBlades(args.x, args.options.blades) end

-- For each function that can keep the samples apart, whether a call does. Its operands that vary have as many axes as
-- its result, unless it is in RESHAPES.
local KEEPS_SAMPLES = {
  unary = always, binary = always, where = always, scale = always, clone = always, convert = always,
  reduce = always, upsample = always, cat = offBatchAxis, softmax = offBatchAxis, select = offBatchAxis,
  dense = product, conv = product, conv_transpose = product, pool = pool, global_pool = pool,
  batch_norm = norm, group_norm = norm, layer_norm = norm,
  reshape = function(args, result) return args.x.shape[1] == result.shape[1] end,
  permute = function(args) return args.order[1] == 0 end,
  narrow = function(args) return args.axis > 0 or args.start == 0 end,
  pad = function(args) return args.before[1] == 0 and args.mode == core.C.GANN_PAD_ZEROS end,
  attention = function(args) return #args.q.shape > 2 end,
}
local RESHAPES = { reshape = true, select = true, global_pool = true }

-- A Size may only count rows.
local COUNTS_ROWS = { reshape = 'shape', narrow = 'length', pad = 'after' }

local function keepsSamples(call)
  local result, keeps = call.results[1], KEEPS_SAMPLES[call.name]
  local holds = keeps and planesOf(result) and keeps(call.args, result)
  for name, argument in pairs(call.args) do
    calls.map(argument, function(leaf)
      if size.varies(leaf) and name ~= COUNTS_ROWS[call.name] then holds = false end
      if calls.isValue(leaf) and not leaf.constant and #leaf.shape ~= #result.shape then
        holds = holds and RESHAPES[call.name]
      end
    end)
  end
  return holds
end

--- The fewest and the most samples for a piece; nil if the samples must stay together.
---@param program program.Program
---@return integer[]?
return function(program)
  for _, ends in ipairs { program.inputs, program.outputs } do
    for _, value in ipairs(ends) do
      if planesOf(value) ~= 1 then return nil end
    end
  end
  local weights, written, largest, counted = 0, 1, 1, {}
  for _, call in ipairs(program.calls) do
    local result = call.results[1]
    if not result.constant then
      if not keepsSamples(call) then return nil end
      local bytes = size.at(size.product(result.shape), 1) * BYTES[result.dtype]
      written, largest = written + bytes, math.max(largest, bytes)
    end
    for _, operand in ipairs(calls.operands(call)) do
      if operand.constant and operand.dtype and not counted[operand] then
        weights, counted[operand] = weights + size.product(operand.shape) * BYTES[operand.dtype], true
      end
    end
  end
  -- Each piece reads all the weights, which must not be most of its work.
  local fewest = math.ceil(math.max(weights, LEAST_BYTES) / written)
  return { fewest, math.max(fewest, math.floor(math.max(CACHE_BYTES, 2 * weights) / largest)) }
end
