local cases = require 'tests.cases'
local gann = require 'gann'
local nn = require 'gann.nn'
local upstride = require 'gann.upstride'

local complex, quaternion = upstride.type1, upstride.type2
local motors = upstride.layers(upstride.Algebra { signature = { 2, 0, 1 }, blades = { '', '23', '12', '13' } })
local normal = cases.normal

-- The case of a layer with random parameters. make(sizeOf) returns it; `fn` may be false.
local function layer(fn, make, ...)
  local inputs = { ... }
  local case = { fn, ... }
  function case.layer(sizeOf)
    local module, tensors = make(sizeOf):double(), {}
    for i, input in ipairs(inputs) do tensors[i] = input(sizeOf) end
    gann.noGrad(fn or module.forward, module, unpack(tensors))
    for _, parameter in ipairs(module:trainable()) do
      parameter:detach():add(parameter:detach():clone():normal(0, 0.1))
    end
    return module
  end
  return case
end

local function made(Class, ...)
  local arguments = { ... }
  return function(sizeOf)
    local sized = {}
    for i, value in ipairs(arguments) do sized[i] = type(value) == 'string' and sizeOf(value) or value end
    return Class(unpack(sized))
  end
end

-- Every output of a recurrent layer, in one vector.
local function withState(module, x, lengths, ...)
  local results = module { x, lengths = lengths - 1, state = { ... } }
  for i, result in ipairs(results) do results[i] = result:reshape(-1) end
  return gann.cat(results, 1)
end

local function attention(settings)
  return function(q, k, v, mask)
    gann.manualSeed(7)
    return gann.attention(q, k, v, { causal = settings.causal, dropout = settings.dropout, mask = mask })
  end
end

local Q, K, V = normal(2, 3, 'q', 'w'), normal(2, 3, 'k', 'w'), normal(2, 3, 'k', 'v')
local STATE, SEQUENCES = { return_state = true, return_sequences = true }, { return_sequences = true }

local function throughBatchNorm(case)
  case.tolerance = 10
  return case
end

return {
  LayerNorm = layer(false, made(nn.LayerNorm, 'c', 0.1), normal('a', 'b', 'c')),
  RMSNorm = layer(false, made(nn.RMSNorm, 'c'), normal('a', 'c')),
  GroupNorm = layer(false, made(nn.GroupNorm, 2, 6), normal(3, 6, 'a', 'b')),
  ['GroupNorm of planes'] = layer(function(module, x) return module(x:contiguous()) end, made(nn.GroupNorm, 3, 6),
    normal(2, 6, 'a', 'b')),
  ['GroupNorm of rows'] = layer(false, made(nn.GroupNorm, 2, 10), normal('a', 10)),
  LayerNormalization = layer(false, made(quaternion.LayerNormalization, { axis = { 1, 3 } }), normal(8, 'a', 2, 'b')),
  GroupNormalization = layer(false, made(complex.GroupNormalization, 2, { axis = -1 }), normal(6, 'a', 22)),
  ['whitening LayerNormalization'] =
    throughBatchNorm(layer(false, made(quaternion.LayerNormalization, { whiten = true }), normal(8, 'a', 12))),
  ['whitening GroupNormalization'] =
    throughBatchNorm(layer(false, made(complex.GroupNormalization, 2, { whiten = true }), normal(4, 6, 'a', 2))),
  VolumetricBatchNormalization =
    throughBatchNorm(layer(false, made(nn.VolumetricBatchNormalization, 2), normal(3, 2, 2, 'a', 'b'))),

  attention = { attention {}, Q, K, V },
  ['causal attention'] = { attention { causal = true }, Q, K, V },
  ['attention with a mask'] = { attention { causal = true }, Q, K, V, cases.mask(2, 1, 'q', 'k') },
  ['attention with dropout'] = { attention { dropout = 0.3 }, Q, K, V, cases.mask(2, 1, 1, 'k') },
  ['attention with a learned bias'] = { attention {}, Q, K, V, normal(3, 'q', 'k') },
  ['attention with shared keys'] =
    { attention {}, normal(2, 4, 'q', 'w'), normal(2, 2, 'k', 'w'), normal(2, 2, 'k', 3) },
  MultiHeadAttention = layer(function(module, x, memory) return module { x, memory, lengths = { 2, 1 } } end,
    made(nn.MultiHeadAttention, 4, 2, { key_size = 3, bias = false }), normal(2, 'q', 4), normal(2, 'k', 3)),

  LSTM = layer(false, made(nn.LSTM, 3, 'h'), normal('b', 't', 3)),
  GRU = layer(false, made(nn.GRU, 3, 'h', { return_sequences = false }), normal('b', 't', 3)),
  ['stacked LSTM'] = layer(withState, made(nn.LSTM, 2, 2, { layers = 2, bidirectional = true, return_state = true }),
    normal('b', 't', 2), cases.indices('t', 'b'), normal(4, 'b', 2), normal(4, 'b', 2)),
  ['complex LSTM'] = layer(withState, made(complex.LSTM, 'h', STATE), normal(6, 't', 2), cases.indices('t', 3),
    normal(6, 'h'), normal(6, 'h')),
  ['quaternion GRU'] = layer(withState, made(quaternion.GRU, 'h', STATE), normal(8, 't', 2), cases.indices('t', 2),
    normal(8, 'h')),
  ['LSTM over all of Cl(3,0)'] = layer(false, made(upstride.type3.LSTM, 2, SEQUENCES), normal(8, 't', 1)),
  Bidirectional = layer(false, function(sizeOf) return motors.Bidirectional(motors.GRU(sizeOf('h'), SEQUENCES)) end,
    normal(4, 't', 2)),
}
