-- gann.predict and gann.evaluate.
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local MSE = nn.MSECriterion()

describe('gann.predict', function()
  it('joins batches in evaluate mode, and records nothing', function()
    local model = nn.Sequential(nn.Linear(3, 2), nn.Dropout(), nn.ConcatTable(nn.Identity(), nn.Sum(2))):double()
    local x = gann.randn(10, 3)
    local outputs = gann.predict(model, x, { batch_size = 4 })
    assert.is_true(model:get(2).train)
    assertRaises(function() outputs[1]:sum():backward() end, 'depends on none')
    for i, expected in ipairs(model:evaluate()(x:double())) do assertClose(expected, outputs[i]) end
    assert.same({ 0, 2 }, gann.predict(model, gann.zeros(0, 3))[1]:size())
  end)

  it("joins a recurrent layer's states along their batch axis", function()
    local lstm, x = nn.LSTM(3, 4, { layers = 2, return_state = true }), gann.randn(6, 5, 3)
    for size = 1, 4 do
      for i, part in ipairs(gann.predict(lstm, x, { batch_size = size })) do assertClose(lstm(x)[i], part, 1e-5) end
    end
  end)

  it("tells a sample's neighbouring rows from blades, and a user's first layer from its first field", function()
    local layers, x = upstride.type2, gann.randn(24, 4, 2)
    local Unlifted = nn.class('evaluate_spec.Unlifted')
    function Unlifted:init() self.a, self.b = layers.TF2Upstride(), layers.Dense(3) end
    function Unlifted:forward(stacked) return self.b(stacked) end
    local byToken = nn.Sequential(layers.TF2Upstride(), layers.Dense(3), layers.Upstride2TF(), nn.View(-1, 3))
    for _, model in ipairs { byToken, nn.View(-1, 1), Unlifted() } do
      for size = 1, 2 do assertClose(model(x), gann.predict(model, x, { batch_size = size }), 1e-5) end
    end
  end)

  it('keeps stacked blades in their order, and refuses other row counts', function()
    local model, x = nn.Sequential(upstride.type2.TF2Upstride(), upstride.type2.Dense(2)), gann.randn(7, 3)
    assertClose(model(x), gann.predict(model, x, { batch_size = 3 }))
    assertRaises(function() gann.predict(nn.Transpose { 1, 2 }, x, { batch_size = 2 }) end, '3 rows for 2 samples')
  end)
end)

describe('gann.evaluate', function()
  it('gives a parallel criterion, and a metric that takes no weights, one value at any batch size', function()
    local x, y, weights = gann.randn(10, 3), gann.LongTensor(10):random(3), gann.rand(10)
    local model = nn.ConcatTable(nn.Identity(), nn.Tanh())
    local metrics = { plain = function(both) return both[1]:mean() end }
    for _, averages in ipairs { true, false } do
      local criterion = nn.ParallelCriterion(true):add(nn.CrossEntropyCriterion(nil, averages, 1))
        :add(nn.CrossEntropyCriterion(gann.Tensor { 1, 5, 9 }, averages), 2)
      local means = gann.evaluate(model, x, y,
        { criterion = criterion, metrics = metrics, sample_weights = weights, batch_size = 3 })
      assert.near(criterion:forward(model(x), y, weights) / (averages and 1 or weights:sum():item()), means.loss, 1e-5)
      assert.near(x:mean():item(), means.plain, 1e-6)
      means.loss, means.plain = nil, nil
      assert.same({}, means)
    end
  end)

  it('refuses targets whose axes are in another order', function()
    local function score(name, output, targets) gann.evaluate(nn.Identity(), output, targets, { metrics = name }) end
    assertRaises(function() score('mse', gann.ones(4, 2, 3), gann.ones(4, 3, 2)) end, 'cannot be compared')
    assertRaises(function() score('accuracy', gann.ones(4, 3, 2, 5), gann.ones(4, 5, 2)) end, 'cannot be compared')
    score('mse', gann.ones(4, 2, 3), gann.ones(4, 6))
  end)

  it('averages over rows, whatever the batches', function()
    local scores, labels = gann.Tensor { { 2, 1 }, { 0, 1 }, { 3, 1 } }, gann.LongTensor { 1, 1, 1 }
    local criterion = nn.CrossEntropyCriterion()
    local settings = { criterion = criterion, metrics = 'accuracy', batch_size = 2 }
    local means = gann.evaluate(nn.Identity(), scores, labels, settings)
    assertClose({ 2 / 3, criterion:forward(scores, labels) }, { means.accuracy, means.loss })
    settings.sample_weights = gann.Tensor { 1, 6, 1 }
    assertClose(0.25, gann.evaluate(nn.Identity(), scores, labels, settings).accuracy)
  end)

  it("reads one score a target as a probability, or as the criterion's logit", function()
    local scores, targets = gann.Tensor { { 0.2 }, { 0.7 } }, gann.Tensor { 0, 1 }
    local function accuracy(criterion)
      return gann.evaluate(nn.Identity(), scores, targets, { criterion = criterion, metrics = 'accuracy' }).accuracy
    end
    assert.same({ 1, 0.5 }, { accuracy(nn.BCECriterion()), accuracy(nn.BCEWithLogitsCriterion()) })
    assert.equal(0.5, accuracy(function(output, y) return nn.BCECriterion()(gann.sigmoid(output), y) end))
    assert.equal(1, accuracy(function(output, y) return MSE(output, y) end))
  end)

  local function accuracyOf(scores, targets, criterion)
    local settings = { criterion = criterion, metrics = 'accuracy', batch_size = 1 }
    return gann.evaluate(nn.Identity(), gann.Tensor(scores), gann.Tensor(targets), settings).accuracy
  end

  it('reads scores and targets by what all the batches hold', function()
    assert.equal(1, accuracyOf({ 0.2, -0.3 }, { 1, 0 }))
    assert.equal(0, accuracyOf({ { 0 / 0, 0 / 0 } }, { 1 }))
    assert.equal(1, accuracyOf({ 0.2, -0.3 }, { 1, -1 }, MSE))
    assert.equal(1, accuracyOf({ 0.2, -0.3, 1.2 }, { 0, 0, 1 }, MSE))
    local scores = { { 0.4, 0.3, 0.3 }, { 0.2, 0.7, 0.1 } }
    assert.equal(0.5, accuracyOf(scores, { { 1, 0, 0 }, { 0, 0, 1 } }, MSE))
    assertClose(4 / 6, accuracyOf(scores, { { 1, 0, 0 }, { 0, 1, 1 } }, MSE))
  end)

  it('refuses targets that are no labels', function()
    assertRaises(function() accuracyOf({ { 1, 2 } }, { 0 }) end, 'a label 0', 'from 1 to 2')
    assertRaises(function() accuracyOf({ { 1, 2 } }, { 1.5 }) end, 'a label 1.5')
    assertRaises(function() accuracyOf({ 0.2, 0.9 }, { 1, 2 }) end, 'from 0 to 1')
  end)
end)
