-- The ONNX forms of attention and recurrence.
local blades = require 'gann.program.onnx.blades'
local core = require 'gann.core'
local tensors = require 'gann.program.onnx.tensors'

local C = core.C

local forms = {}

function forms.attention(graph, args)
  local shape, options = args.q.shape, args.options
  local count, k, v = #shape, graph:of(args.k), graph:of(args.v)
  if count == 4 and args.k.shape[2] ~= shape[2] then
    local served = graph:range(0, shape[2]) / (shape[2] / args.k.shape[2])
    k, v = k:take(1, served), v:take(1, served)
  end

  local scale = options.scale ~= 0 and options.scale or 1 / math.sqrt(graph:fixed(shape[count]))
  local scores = graph:of(args.q):apply('MatMul', k:move(count, count - 1, count - 2)) * scale
  local mask = graph:of(args.mask)
  if mask or options.causal then -- a weight of 0 would not hide NaN in a value, so it moves to the key's scores
    local zerosOrNaN = (v - v):reduce('Sum', { count - 1 })
    scores, v = scores + zerosOrNaN:move(count, count - 1, count - 2), zerosOrNaN:is('Equal', 0):choose(v, 0)
  end
  if mask and mask.dtype:find('float') then
    scores = mask:is('Equal', -math.huge):choose(-math.huge, scores + mask:cast(scores.dtype))
  elseif mask then
    scores = mask:cast('bool'):choose(scores, -math.huge)
  end
  if options.causal then
    local queries = graph:range(0, shape[count - 1]):unsqueeze(1)
    scores = graph:range(0, args.k.shape[count - 1]):is('LessOrEqual', queries):choose(scores, -math.huge)
  end
  local weights = mask and tensors.softmax(scores, -1) or graph:node('Softmax', { scores }, { axis = -1 })
  return weights:apply('MatMul', v)
end

-- ONNX's gates are input, output, forget and cell; or update, reset and new.
local CELLS = {
  [C.GANN_LSTM] = { operator = 'LSTM', gates = { 0, 3, 1, 2 }, states = { 'h', 'c' } },
  [C.GANN_GRU] = { operator = 'GRU', gates = { 1, 0, 2 }, states = { 'h' }, linear_before_reset = 1 },
}

function forms.recur(graph, args, result)
  local cell, weights, count = CELLS[args.cell], args.weights, core.algebra_blades(args.algebra.constant)
  local units, stateShape = result.shape[3] * count, graph.call.results[2].shape
  local x = blades.merge(graph, args.x, count, 2):permute { 1, 0, 2 }
  local function reordered(rows, shape) return rows:reshape({ #cell.gates, -1 }):take(0, cell.gates):reshape(shape) end
  local function matrix(weight)
    local block = blades.blockMatrix(graph, args.algebra, weight, 2, { x = count, y = count })
    return reordered(block, { 1, #cell.gates * units, -1 })
  end
  local function vector(bias)
    if bias then return reordered(blades.mergeVectors(graph, bias, count), { 1, -1 }) end
    return x:like(0):expand { 1, #cell.gates * units }
  end

  local lengths = args.lengths and graph:of(args.lengths):cast('int32') or false
  local biases = graph:cat({ vector(weights.input_bias), vector(weights.hidden_bias) }, 1)
  local inputs, dtypes = { x, matrix(weights.input), matrix(weights.hidden), biases, lengths }, { x.dtype }
  for i, name in ipairs(cell.states) do
    inputs[5 + i] = args[name] and blades.merge(graph, args[name], count, 1):unsqueeze(0) or false
    dtypes[1 + i] = x.dtype
  end
  local attributes = { hidden_size = units, linear_before_reset = cell.linear_before_reset }
  attributes.direction = args.reverse and 'reverse' or 'forward'
  local outputs = { graph:node(cell.operator, inputs, attributes, unpack(dtypes)) }

  outputs[1] = blades.stack(outputs[1]:select(1, 0):permute { 1, 0, 2 }, result.shape, count, 2)
  for i = 1, #cell.states do
    local last, first = outputs[1 + i], inputs[5 + i]
    if lengths and first then last = lengths:unsqueeze(1):is('Equal', 0):choose(first, last) end
    outputs[1 + i] = blades.stack(last:select(0, 0), stateShape, count, 1)
  end
  return unpack(outputs)
end

return { forms = forms }
