local gann = require 'gann'
local helpers = require 'tests.spn_support'
local nn = require 'gann.nn'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose, NAN, INF = support.assertClose, helpers.NAN, math.huge

local function normal(features, multiplicity, dropout)
  return spn.Normal { multiplicity = multiplicity, in_features = features, dropout = dropout }
end

local assertAllClose = support.assertAllClose

describe('the layers of a circuit', function()
  before_each(function() gann.manualSeed(1) end)

  it('multiply neighbouring scopes, with a short last group', function()
    local x = gann.Tensor { { { 1, 2 }, { 10, 20 }, { 100, 200 } } }
    assertClose({ { { 11, 22 }, { 100, 200 } } }, spn.Product { in_features = 3, cardinality = 2 }(x))
    assertClose({ { 111, 222 } }, spn.Product { in_features = 3, cardinality = 5 }(x))
    assertClose({ { { 11, 21, 12, 22 }, { 100, 100, 200, 200 } } },
      spn.CrossProduct { in_features = 3, in_channels = 2 }(x))
  end)

  it('mix channels, however small the weights and the inputs', function()
    local sum = spn.Sum { in_features = 1, in_channels = 2, out_channels = 2 }
    sum:loadState { logits = gann.Tensor { { { 0, -300 }, { math.log(3), 0 } } } }
    assertClose({ { math.log(0.25), -300 + math.log(2) } }, sum(gann.Tensor { { 0, -300 } }))
    assertClose({ { -1e6, -1e6 } }, sum(gann.Tensor { { -1e6, -1e6 } }))
  end)

  it('give -inf and no NaN where all children are impossible', function()
    local sum = spn.Sum { in_features = 1, in_channels = 3, out_channels = 2 }
    local results = support.passThrough(sum, gann.Tensor { { -INF, -INF, -INF }, { 0, -INF, -1 } })
    assertClose({ -INF, -INF }, results.output[1])
    assertClose({ 0, 0, 0 }, results.gradInput[1])
    assert.is_true(helpers.isFinite(results.gradInput) and helpers.isFinite(results['gradient of logits']))
  end)

  it('pass on a NaN log-probability', function()
    assertClose({ { NAN } }, spn.Sum { in_features = 1, in_channels = 2, out_channels = 1 }(gann.Tensor { { NAN, 0 } }))
  end)

  it('give a missing variable no gradient', function()
    local model = helpers.randomStack(normal(4, 3), 3)
    local x = support.randn(5, 4)
    x:select(2, 2):fill(NAN)
    for name, tensor in pairs(support.passThrough(model, x)) do assert.is_true(helpers.isFinite(tensor), name) end
    assertClose({ 0, 0, 0 }, model:gradients()['1.mean'][2], 0)
    assertClose({ 0, 0, 0 }, model:gradients()['1.log_std'][2], 0)
  end)

  it('have gradients, with dropout too', function()
    local steps = { { 'cross' }, { 'sum', 3 }, { 'product', 2 }, { 'sum', 2, 0.3 }, { 'cross' }, { 'sum', 2, 0.3 } }
    gann.gradcheck(helpers.stack(normal(5, 2, 0.2), steps), helpers.hide(support.randn(3, 5), 0.2))
  end)

  it("have gradients under a network's features", function()
    local Squash = nn.class('spn_layers_spec.Squash')
    function Squash:init() self:addParameter('weight', gann.randn(3, 4)) end
    function Squash:forward(x) return gann.sigmoid(x * self.weight) end
    local leaves = spn.Mixed { multiplicity = 2, leaves = { 'Beta', 'Gamma', 'Cauchy', 'Normal' } }
    gann.gradcheck(nn.Sequential(Squash(), helpers.randomStack(leaves, 3)):double(), support.randn(3, 3))
  end)

  it('give the same fused and apart', function()
    for seed = 1, 5 do
      gann.manualSeed(seed)
      local model, x = helpers.randomStack(normal(9, 3), 5), helpers.hide(support.randn(7, 9), 0.2)
      assertAllClose(support.with({ fusion = false }, support.passThrough, model, x), support.passThrough(model, x),
        1e-12)
    end
  end)

  it('take empty, strided and expanded batches', function()
    local model, x = helpers.randomStack(normal(4, 2), 1), support.randn(4, 3):t()
    assertAllClose(support.passThrough(model, x:clone()), support.passThrough(model, x), 0)
    assertClose(model(x)[{ { 1 } }]:expand(3, 1), model(x[{ { 1 } }]:expand(3, 4)), 0)
    local empty = gann.DoubleTensor(0, 4)
    model:zeroGradParameters()
    model(empty):sum():backward()
    assertClose(gann.zeros(4, 2), model:gradients()['1.mean'], 0)
    assert.same({ 0, 4 }, { unpack(spn.sample(model, 0):size()) })
  end)

  it('refuse a stack whose sizes do not fit, by the name of the layer', function()
    local model = nn.Sequential(normal(4, 2), spn.Product { in_features = 4, cardinality = 2 },
      spn.Sum { in_features = 2, in_channels = 3, out_channels = 1 })
    support.assertRaises(function() model(gann.zeros(1, 4)) end, 'layer 3 (spn.Sum)', '2 scopes and 3 channels',
      '1x2x2')
    support.assertRaises(function() spn.sample(model, 1) end, 'layer 3 (Sum)', '2 scopes of 3 channels')
  end)

  it('refuse a circuit past the limits', function()
    local leaves = normal(8, 64)
    support.assertRaises(function() helpers.stack(leaves, { { 'cross' }, { 'cross' }, { 'cross' } }) end, 'in_channels')
    support.assertRaises(function() spn.Product { in_features = 2 ^ 40, cardinality = 2 } end, 'in_features')
  end)
end)

describe('dropout in a circuit', function()
  before_each(function() gann.manualSeed(1) end)

  it('hides cells from the leaves at its rate', function()
    local hidden = normal(10, 2, 0.3)(gann.randn(1000, 10)):eq(0):double()
    assert.near(0.3, hidden:mean():item(), 0.02)
    assertClose(hidden:select(3, 1), hidden:select(3, 2), 0)
  end)

  it("drops a sum's children at its rate", function()
    local sum = spn.Sum { in_features = 1, in_channels = 20, out_channels = 1, dropout = 0.3 }
    sum.logits:zero()
    assert.near(0.7, sum(gann.zeros(1000, 20)):exp():mean():item(), 0.01)
  end)

  it('always keeps a child that is possible', function()
    local sum = spn.Sum { in_features = 1, in_channels = 3, out_channels = 2, dropout = 0.9 }
    assert.is_true(helpers.isFinite(sum(gann.Tensor { { -INF, 0, -1 } }:expand(1000, 3))))
  end)

  it('acts in training only, and never in a query', function()
    local x = support.randn(20, 8)
    for _, model in ipairs {
      helpers.stack(normal(8, 3), { { 'product', 8 }, { 'sum', 1, 0.5 } }),
      helpers.stack(normal(8, 3, 0.5), { { 'product', 8 }, { 'sum', 1 } }),
      spn.RatSpn { in_features = 8, depth = 2, repetitions = 2, sums = 2, leaves = 2, dropout = 0.5 }:double(),
      spn.RatSpn { in_features = 8, depth = 2, repetitions = 2, sums = 2, leaves = 2, leaf_dropout = 0.5 }:double(),
    } do
      local exact = spn.logLikelihood(model, x)
      assert.is_true(model(x):view(-1):dist(exact):item() > 0.1)
      assertClose(exact, model:evaluate()(x):view(-1), 1e-12)
    end
  end)
end)
