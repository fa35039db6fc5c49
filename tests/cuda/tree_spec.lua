local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local plans = require 'gann.tree.plans'
local support = require 'tests.support'
local tree = require 'gann.tree'
local trees = require 'tests.tree_support'

local assertClose = support.assertClose

local function rectified(norm, activation)
  return tree.BinaryTreeSequential(norm, tree.BinaryTreeActivation(activation))
end

local LAYERS = {
  convolution = function(inputs) return tree.BinaryTreeConv(inputs, math.random(70)) end,
  ['instance norm'] = function(inputs) return rectified(tree.BinaryTreeInstanceNorm(inputs), nn.LeakyReLU()) end,
  ['layer norm'] = function(inputs) return rectified(tree.BinaryTreeLayerNorm(inputs), nn.ReLU()) end,
  ['norm without a rectifier'] = function(inputs) return tree.BinaryTreeInstanceNorm(inputs, { eps = 0.1 }) end,
  ['max pooling'] = function() return tree.BinaryTreeAdaptivePooling('max') end,
  ['average pooling'] = function() return tree.BinaryTreeAdaptivePooling('avg') end,
  ['sum pooling'] = function() return tree.BinaryTreeAdaptivePooling('sum') end,
}

local function features(value) return gann.isTensor(value) and value or value.features end

local function passThrough(model, batch)
  local x = batch.features:detach():requiresGrad()
  local output = features(model(batch:withFeatures(x)))
  output:backward(gann.range(1, output:nElement()):sin():viewAs(output):to(output:dtype(), output:device()))
  local results = model:gradients()
  results.output, results.gradInput = output:detach(), x:grad()
  return results
end

local function assertMatches(model, batch)
  cuda.assertMatchesCpu(batch.features:dtype() == 'float32' and 1e-4 or 1e-11, function(x)
    return passThrough(model:clone():to(nil, x:device()), batch:withFeatures(x))
  end, batch.features)
end

describe('trees on the GPU', function()
  for name, make in pairs(LAYERS) do
    it('match the CPU in ' .. name, function()
      cuda.trials(4, function(trial)
        local dtype, inputs = cuda.REALS[trial % 2 + 1], math.random(trial > 2 and 33 or 1, trial * 20)
        local layer, sizes = make(inputs):to(dtype), { 1, math.random(8), math.random(9, 40) }
        for _, parameter in ipairs(layer:trainable()) do parameter:detach():normal() end
        assertMatches(layer, tree.batch(trees.ofSizes(sizes, inputs), dtype))
      end)
    end)
  end

  it('share a maximum among ties, and let NaN win', function()
    local root = { features = { 2, 0 / 0, -math.huge }, left = { features = { 2, 1, -math.huge } } }
    assertMatches(tree.BinaryTreeAdaptivePooling('max'), tree.batch { root })
  end)

  it('normalise a constant channel to beta exactly, and a lone node without a gradient', function()
    local node = { features = { 1000.1, -3 } }
    for _, dtype in ipairs(cuda.REALS) do
      local batch = tree.batch({ node, { features = node.features, left = node, right = node } }, dtype):cuda()
      for _, eps in ipairs { 1e-5, 0 } do
        local norm = tree.BinaryTreeInstanceNorm(2, { eps = eps }):to(dtype, 'cuda')
        for _, parameter in ipairs(norm:trainable()) do parameter:detach():normal() end
        local results = passThrough(norm, batch)
        assertClose(norm.beta:expand(4, 2), results.output, 0)
        assertClose({ 0, 0 }, results.gradInput[1], 0)
      end
    end
  end)

  it('train a regressor that predicts the same once loaded on the CPU', function()
    gann.manualSeed(1)
    local batch = tree.batch(trees.ofSizes(gann.LongTensor(12):random(1, 9):totable(), 2)):cuda()
    local model = tree.BinaryTreeRegressor(
      tree.BinaryTreeSequential(tree.BinaryTreeConv(2, 8), tree.BinaryTreeLayerNorm(8),
        tree.BinaryTreeActivation(nn.LeakyReLU()), tree.BinaryTreeAdaptivePooling('avg')),
      nn.Linear(8, 1)):cuda()
    local history = gann.fit(model, batch, tree.BinaryTreeAdaptivePooling('avg')(batch):sum(2), {
      criterion = nn.MSECriterion(), optimizer = optim.Adam(model, { lr = 0.03 }), epochs = 10, batch_size = 6,
    })
    assert.is_true(history[10].loss < history[1].loss / 3)
    assertClose(model(batch:padded()), cuda.reloaded(model)(batch:cpu()), 1e-5)
  end)

  it('match the CPU in embeddings, wide nodes and roots', function()
    cuda.trials(1, function()
      local function node(token, ...) return { token = token, features = gann.randn(2), ... } end
      local model = tree.BinaryTreeSequential(tree.Embedding(3, 4), tree.BinaryTreeConv(6, 5),
        tree.BinaryTreeAdaptivePooling('root'))
      local batch = tree.batch { node(1, node(2), node(3, node(1)), node(2), node(2)), node(3) }
      cuda.assertMatchesCpu(1e-4, function(x)
        local placed = batch:to(nil, x:device()):withFeatures(x):index(1, { 2, 1 })
        return passThrough(model:clone():to(nil, x:device()), placed)
      end, batch.features)
    end)
  end)

  it('train a latency model that predicts the same once loaded on the CPU', function()
    gann.manualSeed(1)
    local runs = { unpack(plans.read('examples/data/shop_plans.jsonl.gz'), 1, 12) }
    local model = plans.LatencyModel { networks = 1, channels = { 8, 8 } }:cuda()
    local losses = model:fit(runs, { epochs = 6 })
    assert.is_true(losses[6] < losses[1])
    assertClose(model:predict(runs), cuda.reloaded(model):predict(runs), 1e-4)
  end)
end)
