local cases = require 'tests.cases'
local gann = require 'gann'
local spn = require 'gann.spn'
local tree = require 'gann.tree'

local normal = cases.normal

-- Two trees of three nodes, in their padded form.
local EDGES = gann.LongTensor { { { 1, 2, 3 }, { 2, 0, 0 }, { 3, 0, 0 } }, { { 1, 2, 0 }, { 2, 0, 3 }, { 3, 0, 0 } } }

local function onTrees(layer, vertices)
  local output = layer { vertices, EDGES:view(2, 1, 3, 3):to(nil, vertices:device()) }
  return gann.isTensor(output) and output or output[1]
end

return {
  circuit = {
    false, normal('a', 4), refuses = 'circuit',
    layer = function() return spn.RatSpn { in_features = 4, depth = 1, repetitions = 2, sums = 2, leaves = 2 } end,
  },
  ['tree convolution'] = {
    onTrees, normal(2, 'a', 3), refuses = 'tree_conv',
    layer = function(sizeOf) return tree.BinaryTreeConv(sizeOf('a'), 3) end,
  },
  ['tree norm'] = {
    onTrees, normal(2, 'a', 3), refuses = 'tree_norm',
    layer = function(sizeOf) return tree.BinaryTreeLayerNorm(sizeOf('a')) end,
  },
  ['tree pooling'] = {
    onTrees, normal(2, 'a', 3), refuses = 'tree_pool',
    layer = function() return tree.BinaryTreeAdaptivePooling('max') end,
  },
}
