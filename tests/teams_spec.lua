-- Work is cut by the thread count, and run by however many threads have a core.
local shell = require 'tests.shell'

local SCRIPT = [[
local gann, nn, optim = require 'gann', require 'gann.nn', require 'gann.optim'
local spn, tree, upstride = require 'gann.spn', require 'gann.tree', require 'gann.upstride'
gann.setNumThreads(4)
local results = {}

local function train(name, model, input)
  local optimizer = optim.Adam(model, { clip_norm = 0.1 })
  local output = model(input)
  gann.cmul(output, gann.randn(output:size())):mean():backward()
  optimizer:step()
  results[name] = model(input):detach()
  for key, gradient in pairs(model:gradients()) do results[name .. '.' .. key] = gradient end
end

local layers, same = upstride.type2, { padding = 'same' }
for _, batch in ipairs { 1, 3, 16 } do
  train('cnn' .. batch, nn.Sequential(layers.TF2Upstride(), layers.Conv2D(16, 3, same), layers.BatchNormalizationH(),
    layers.Conv2D(16, 3, same), layers.DepthwiseConv2D(3), layers.BatchNormalization(), layers.ReLU(),
    layers.MaxPooling2D(), layers.Conv2DTranspose(16, 2, { strides = 2 }), layers.Dropout(0.2),
    layers.GlobalAveragePooling2D(), layers.Dense(10), layers.Upstride2TF()), gann.randn(batch, 3, 24, 24))
end
train('dense', nn.Sequential(layers.Dense(192), layers.Dense(192), nn.LogSoftMax()), gann.randn(4 * 100, 192))
train('ratspn', spn.RatSpn { in_features = 64, depth = 2, repetitions = 6, sums = 8, leaves = 8, classes = 3 },
  gann.randn(300, 64))

local rows = gann.Tensor(2000, 24):bernoulli(0.3)
local circuit = spn.hclt(rows, { hidden = 8 })
spn.em(circuit, rows, { epochs = 1, batch_size = 1000 })
results.em = spn.logLikelihood(circuit, rows):detach()

local function node(depth)
  if depth > 0 then return { features = gann.randn(20):totable(), left = node(depth - 1), right = node(depth - 2) } end
end
local trees = {}
for i = 1, 120 do trees[i] = node(3 + i % 4) end
train('trees', tree.BinaryTreeSequential(tree.BinaryTreeConv(20, 48), tree.BinaryTreeInstanceNorm(48),
  tree.BinaryTreeConv(48, 40), tree.BinaryTreeAdaptivePooling()), tree.batch(trees))
gann.saveTensors(arg[1], results)
]]

describe('a smaller team of threads #slow', function()
  it('gives the same bits', function()
    local gann, folder = require 'gann', shell.folder()
    finally(function() folder:remove() end)
    folder:write('step.lua', SCRIPT)
    local function resultsOf(team)
      folder:output(('OMP_THREAD_LIMIT=%d %s step.lua results'):format(team, shell.GANN))
      return (gann.loadTensors(folder.path .. '/results'))
    end
    local whole = resultsOf(4)
    for _, team in ipairs { 1, 3 } do
      local results = resultsOf(team)
      for name, expected in pairs(whole) do
        assert.is_true(expected:equal(results[name]), ('%s, in a team of %d'):format(name, team))
      end
    end
  end)
end)
