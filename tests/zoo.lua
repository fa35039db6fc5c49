-- A small model of each family and kind, with an input for it.
local gann = require 'gann'
local nn = require 'gann.nn'
local plans = require 'gann.tree.plans'
local spn = require 'gann.spn'
local tree = require 'gann.tree'
local upstride = require 'gann.upstride'

local models = {}
local zoo = { models = models }

function zoo.outputOf(model, input) return model:forward(model.encode and model:encode(input) or input) end

local function wave(...) return gann.zeros(...):copy(gann.range(1, gann.zeros(...):nElement()):sin()) end

function models.real()
  return nn.Sequential(
    nn.SpatialConvolution(1, 2, 3, 3, 1, 1, 1, 1), nn.SpatialBatchNormalization(2), nn.PReLU(2),
    nn.SpatialMaxPooling(2, 2):ceil(), nn.SpatialFullConvolution(2, 1, 2, 2), nn.Dropout(0.25),
    nn.View(-1):setNumInputDims(3), nn.Concat(2):add(nn.Linear(16, 2)):add(nn.Linear(16, 1, false)), nn.LogSoftMax()
  ), wave(3, 1, 5, 5)
end

function models.graph()
  local input, shared = nn.Input { 4 }, nn.Linear(4, 4)
  local sum = nn.CAddTable() { input, shared(nn.Tanh()(shared(input))) }
  return nn.gModule({ input }, { nn.JoinTable(2) { sum, nn.Linear(4, 1)(sum) } }), wave(3, 4)
end

function models.quaternion()
  local layers = upstride.type2
  return nn.Sequential(
    layers.TF2Upstride('learned'), layers.Conv2D(2, { 3, 3 }, { padding = 'same', activation = 'relu' }),
    layers.BatchNormalizationH(), layers.MaxPooling2D(2), layers.SeparableConv2D(2, 2), layers.ModReLU(),
    layers.Conv2DTranspose(1, 2), layers.Flatten(), layers.Dropout(0.25), layers.Dense(2, { activation = 'softmax' }),
    layers.Upstride2TF('concat')
  ), wave(3, 1, 6, 6)
end

function models.algebra()
  local motors = upstride.Algebra { signature = { 2, 0, 1 }, blades = { '', '23', '12', '13' } }
  local layers = upstride.layers(motors, { data_format = 'channels_last' })
  return nn.Sequential(
    layers.TF2Upstride(), layers.DepthwiseConv2D(2, { depth_multiplier = 2 }), layers.BatchNormalization(),
    layers.Activation(nn.PReLU()), layers.GlobalAveragePooling2D(), layers.Dense(2), layers.Upstride2TF('concat')
  ), wave(3, 3, 3, 2)
end

function models.stack()
  return nn.Sequential(
    spn.Normal { multiplicity = 2, in_features = 4 }, spn.CrossProduct { in_features = 4, in_channels = 2 },
    spn.Sum { in_features = 2, in_channels = 4, out_channels = 2, dropout = 0.1 },
    spn.Product { in_features = 2, cardinality = 2 }
  ), wave(3, 4)
end

function models.ratspn()
  return spn.RatSpn {
    in_features = 5, depth = 2, repetitions = 2, sums = 2, leaves = 2, classes = 2,
    leaf = { 'Normal', 'Cauchy', 'Normal', 'Normal', 'Cauchy' },
  }, wave(3, 5)
end

function models.hclt()
  local rows = wave(40, 5):gt(0):float()
  return spn.hclt(rows, { hidden = 2 }), rows:narrow(1, 1, 3)
end

function models.tree()
  local layers = tree.BinaryTreeSequential(tree.BinaryTreeConv(2, 3), tree.BinaryTreeInstanceNorm(3),
    tree.BinaryTreeActivation(nn.LeakyReLU(0.3)), tree.BinaryTreeLayerNorm(3), tree.BinaryTreeAdaptivePooling('max'))
  local leaf = { features = { 1, -1 } }
  return tree.BinaryTreeRegressor(layers, nn.Sequential(nn.Linear(3, 1), nn.SoftPlus())), tree.batch {
    { features = { 1, 2 }, left = leaf },
    { features = { 0, 3 }, left = { features = { 2, 2 } }, right = leaf },
  }
end

local PLAN = '{"Plan": {"Node Type": "Sort", "Total Cost": %d, "Plan Rows": 5, "Plans": [{"Node Type": "%s", '
  .. '"Total Cost": 4, "Plan Rows": 9}]}, "Execution Time": %d}\n'

--- Its input is a list of runs, which each copy of the model encodes for itself.
function models.latency()
  local runs = plans.parse(PLAN:format(10, 'Seq Scan', 2) .. PLAN:format(90, 'Index Scan', 30))
  local model = plans.LatencyModel { channels = { 3 }, networks = 2 }
  model:fit(runs, { epochs = 2 })
  return model, runs
end

return zoo
