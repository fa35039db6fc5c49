local cases = require 'tests.cases'
local gann = require 'gann'
local nn = require 'gann.nn'
local spn = require 'gann.spn'
local tree = require 'gann.tree'

local normal = cases.normal

-- Two trees of three nodes, in their padded form.
local EDGES = gann.LongTensor { { { 1, 2, 3 }, { 2, 0, 0 }, { 3, 0, 0 } }, { { 1, 2, 0 }, { 2, 0, 3 }, { 3, 0, 0 } } }

local function onTrees(layer, vertices)
  local output = layer { vertices, EDGES:view(2, 1, 3, 3):to(nil, vertices:device()) }
  return gann.isTensor(output) and output or output[1]
end

-- The first column suits the discrete leaves, and the second the continuous ones.
local function circuits()
  local function leaf(name, options)
    options = options or {}
    options.in_features, options.multiplicity = options.in_features or 1, 2
    return spn[name](options)
  end
  local function mixed(leaves, scopes)
    return nn.Sequential(leaves, spn.CrossProduct { in_features = scopes, in_channels = 2 },
      spn.Sum { in_features = scopes / 2, in_channels = 4, out_channels = 2 },
      spn.Product { in_features = scopes / 2, cardinality = 2 })
  end
  local pair = nn.Sequential(leaf('MultivariateNormal', { in_features = 4, cardinality = 2 }))
  return nn.ConcatTable(
    nn.Sequential(nn.Narrow(2, 1, 1), nn.ConcatTable(leaf 'Bernoulli', leaf('Binomial', { trials = 3 }), leaf 'Poisson',
      leaf('Categorical', { categories = 3 }), leaf('DiscreteLogistic', { categories = 3 }),
      leaf('Poisson', { zero_inflated = true }), leaf('Histogram', { edges = { 0, 1, 4 }, whole = true })),
        nn.JoinTable(2)),
    nn.Sequential(nn.Narrow(2, 2, 1), nn.ConcatTable(leaf 'Beta', leaf 'Cauchy', leaf 'Chi2', leaf 'Gamma',
      leaf('LogNormal', { zero_inflated = true }), leaf('Histogram', { edges = { -1, 0.5, 1 } })), nn.JoinTable(2)),
    pair, mixed(spn.Mixed { multiplicity = 2, leaves = { 'Bernoulli', 'Gamma', 'Normal', 'Beta' } }, 4),
    spn.PerClass { spn.HiddenTree { in_features = 4, hidden = 2, leaf = 'Normal' },
      spn.Mixture { spn.QuadTree { height = 2, width = 2, channels = 2 },
        spn.RegionTree { regions = { { 4, 1 }, { 2, { 3 } } }, channels = 2 } } })
end

local function onFixedRows(layers, unit)
  local rows = gann.Tensor { { 1, 0.3, -1, 0.6 }, { 0, 0.8, 2, 0.1 } }:to(unit:dtype(), unit:device())
  local outputs = layers(rows)
  for i, output in ipairs(outputs) do outputs[i] = output:contiguous():view(-1) end
  return gann.cmul(gann.cat(outputs, 1), unit)
end

local function onTokens(model, scale)
  local leaf = { token = 2, features = { 1 } }
  local trees = tree.batch { { token = 1, features = { -1 }, left = leaf, right = { token = 3, features = { 2 } } } }
  return gann.cmul(model(trees:to(scale:dtype(), scale:device())), scale)
end

return {
  ['circuits of every layer'] = { onFixedRows, normal(1), layer = circuits, refuses = 'circuit' },
  ['a regressor on trees of tokens'] = {
    onTokens, normal(1),
    layer = function()
      return tree.BinaryTreeRegressor(tree.BinaryTreeSequential(tree.Embedding(3, 2), tree.BinaryTreeInstanceNorm(3),
        tree.BinaryTreeActivation(nn.Tanh()), tree.BinaryTreeAdaptivePooling('max')), nn.Linear(3, 1))
    end,
  },
  circuit = {
    false, normal('a', 4), refuses = 'circuit',
    layer = function() return spn.RatSpn { in_features = 4, depth = 1, repetitions = 2, sums = 2, leaves = 2 } end,
  },
  ['tree convolution'] = {
    onTrees, normal(2, 'a', 3),
    layer = function(sizeOf) return tree.BinaryTreeConv(sizeOf('a'), 3) end,
  },
  ['tree norm'] = {
    onTrees, normal(2, 'a', 3),
    layer = function(sizeOf) return tree.BinaryTreeLayerNorm(sizeOf('a')) end,
  },
  ['tree instance norm and mean'] = {
    onTrees, normal(2, 'a', 3), tolerance = 10,
    layer = function(sizeOf)
      return tree.BinaryTreeSequential(tree.BinaryTreeInstanceNorm(sizeOf('a')),
        tree.BinaryTreeActivation(nn.LeakyReLU()), tree.BinaryTreeAdaptivePooling('avg'))
    end,
  },
  ['tree pooling'] = {
    onTrees, normal(2, 'a', 3),
    layer = function() return tree.BinaryTreeAdaptivePooling('max') end,
  },
}
