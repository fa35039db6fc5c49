local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local helpers = require 'tests.spn_support'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose, random = support.assertClose, math.random
local TOLERANCES = { float32 = 2e-4, float64 = 1e-10 }

local function normal(features, channels) return spn.Normal { in_features = features, multiplicity = channels } end

-- Asserts that fn(model, x) gives the same on both devices.
local function assertMatches(fn, model, x, tolerance)
  cuda.assertMatchesCpu(tolerance or TOLERANCES[x:dtype()], function(placed)
    return fn(model:clone():to(placed:dtype(), placed:device()), placed)
  end, x)
end

-- Trials 1 to 8 cover each structure twice, and dropout in those that have it.
local function randomCircuit(trial)
  local features, channels = random(9, 11), trial % 2 == 0 and random(9, 11) or random(2, 4)
  local columns, dropout = {}, trial > 4 and 0.4 or 0
  for i = 1, features do columns[i] = helpers.FAMILIES[(i + trial) % #helpers.FAMILIES + 1] end
  if trial % 4 == 0 then return spn.HiddenTree { in_features = features, hidden = channels, leaf = columns } end
  if trial % 4 == 1 then
    return spn.RatSpn { in_features = features, depth = 2, repetitions = 2, sums = random(2, 4), leaves = channels,
      classes = 9, leaf = columns, dropout = dropout }
  end
  if trial % 4 == 3 then columns[1] = { 'MultivariateNormal', in_features = 5, cardinality = 3 } end
  return helpers.randomStack(spn.Mixed { multiplicity = trial > 4 and 3 or channels, leaves = columns }, 5, dropout)
end

local function onRandomCircuits(count, fn)
  cuda.trials(count, function(trial)
    local model = helpers.perturb(randomCircuit(trial):double(), 0.2)
    fn(model, helpers.hide(spn.sample(model, random(40)), 0.3), trial)
  end)
end

describe('circuits on the GPU', function()
  it('match the CPU in values and gradients', function()
    onRandomCircuits(8, function(model, x, trial)
      assertMatches(support.passThrough, model, x:to(cuda.REALS[trial % 3 == 0 and 2 or 1]))
    end)
  end)

  it('match the CPU in samples, completions and posteriors', function()
    onRandomCircuits(4, function(circuit, rows)
      assertMatches(function(model, x)
        local results = { sample = spn.sample(model, x), mpe = spn.mpe(model, x) }
        results.posterior = spn.posterior(model, x, { values = { 0.5, 1, 3 } })
        results.mean, results.variance = spn.moments(model, x)
        return results
      end, circuit, rows)
    end)
  end)

  it('match the CPU in ranges, chosen columns and weighted EM on a mixture of unlike circuits', function()
    cuda.trials(1, function()
      local count = #helpers.FAMILIES
      local mixture = spn.Mixture { spn.HiddenTree { in_features = count, hidden = 2, leaf = helpers.FAMILIES },
        spn.QuadTree { height = 1, width = count, channels = 3, leaf = helpers.FAMILIES } }:double()
      assertMatches(function(model, x)
        local results = { range = spn.between(model, x - 0.5, x + 1) }
        results.posterior = spn.posterior(model, x, { values = { 0, 1 }, columns = { count, 2 } })
        spn.em(model, x, { epochs = 1, batch_size = 5, weights = gann.range(1, 9) })
        results.fitted = spn.logLikelihood(model, x)
        return results
      end, mixture, helpers.hide(spn.sample(mixture, 9), 0.3), 1e-8)
    end)
  end)

  it('match the CPU in a step of EM', function()
    onRandomCircuits(4, function(circuit, rows)
      assertMatches(function(model, x)
        spn.em(model, x, { epochs = 1, batch_size = math.huge, step = 0.7, smoothing = 0.1 })
        return model:state()
      end, circuit, rows, 1e-8)
    end)
  end)

  it('take layers one at a time, with several roots and an odd scope', function()
    cuda.trials(1, function()
      local x = support.randn(35, 3, 5)
      x[2][1]:fill(-math.huge)
      for _, layer in ipairs {
        spn.Product { in_features = 3, cardinality = 3 },
        spn.CrossProduct { in_features = 3, in_channels = 5 },
        spn.Sum { in_features = 3, in_channels = 5, out_channels = 19, dropout = 0.5 },
      } do
        assertMatches(support.passThrough, layer, x)
      end
      local leaves = spn.Normal { in_features = 2, multiplicity = 70, dropout = 0.3 }
      assertMatches(support.passThrough, leaves, gann.randn(3, 2))
    end)
  end)

  it('take multivariate leaves too wide for the stack #slow', function()
    cuda.trials(1, function()
      -- So many other leaves that each block must take several.
      local leaves = spn.Mixed { multiplicity = 2,
        leaves = { { 'MultivariateNormal', in_features = 41, cardinality = 32 }, { 'Normal', in_features = 170 } } }
      local circuit = helpers.perturb(helpers.stack(leaves, { { 'sum', 1 }, { 'product', 172 } }), 0.05)
      assertMatches(function(model, x)
        local results = support.passThrough(model, x)
        results.sample, results.mean = spn.sample(model, x), spn.moments(model, x)
        spn.em(model, x, { epochs = 1, batch_size = math.huge, step = 0.5, smoothing = 1 })
        results.fitted = spn.logLikelihood(model, x)
        return results
      end, circuit, helpers.hide(support.randn(35, 211), 0.1), 1e-8)
    end)
  end)

  it('lose nothing where weights and inputs underflow', function()
    for dtype, spread in pairs { float32 = 100, float64 = 1000 } do
      cuda.trials(1, function()
        local model = helpers.stack(normal(4, 3), { { 'cross' }, { 'sum', 3 }, { 'product', 2 }, { 'sum', 2 } })
        for _, layer in ipairs { model.modules[3], model.modules[5] } do layer.logits:detach():normal(0, spread) end
        local x = support.randn(40, 4):mul(spread / 4):to(dtype)
        assertMatches(support.passThrough, model, x, dtype == 'float64' and 1e-9 or 2e-3)
      end)
    end
  end)

  it('give an impossible row no gradient, and refuse to complete it', function()
    local model, x = helpers.mixture(), gann.DoubleTensor { { 1, helpers.NAN }, { 2, 0 } }
    assertMatches(support.passThrough, model, x)
    support.assertRaises(function() spn.mpe(model:cuda(), x:cuda()) end, 'row 2 has probability zero')
  end)

  it('take a batch of several slabs #slow', function()
    cuda.trials(1, function()
      assertMatches(function(model, x)
        local results = support.passThrough(model, x)
        results.sample, results.unrecorded = spn.sample(model, x), gann.noGrad(spn.logLikelihood, model, x)
        return results
      end, helpers.stack(normal(1, 2), { { 'sum', 1, 0.3 } }), helpers.hide(support.randn(32 * 1024 + 40, 1), 0.3))
    end)
  end)

  it('train a RatSpn that classifies the same once loaded on the CPU', function()
    gann.manualSeed(1)
    local model = spn.RatSpn { in_features = 4, depth = 1, repetitions = 2, sums = 2, leaves = 2, classes = 2 }:cuda()
    local x = gann.randn(32, 4)
    local history = gann.fit(model, x:cuda(), (x:select(2, 1):gt(0):long() + 1):cuda(), {
      criterion = nn.CrossEntropyCriterion(), optimizer = optim.Adam(model, { lr = 0.1 }), epochs = 10, batch_size = 32,
    })
    assert.is_true(history[10].loss < history[1].loss / 2)
    assertClose(spn.classify(model, x:cuda()), spn.classify(cuda.reloaded(model), x), 1e-5)
  end)

  it('learn a hidden tree that scores the same once loaded on the CPU', function()
    gann.manualSeed(1)
    local x = spn.sample(helpers.mixture(), 32):float():repeatTensor(1, 2)
    local model = spn.hclt(x:cuda(), { hidden = 2 })
    local history = spn.em(model, x:cuda(), { epochs = 4, batch_size = 16 })
    assert.is_true(history[4].log_likelihood > history[1].log_likelihood)
    assertClose(spn.logLikelihood(model, x:cuda()), spn.logLikelihood(cuda.reloaded(model), x), 1e-5)
  end)
end)
