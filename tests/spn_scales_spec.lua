-- Circuits on data of any location, scale and resolution.
local gann = require 'gann'
local helpers = require 'tests.spn_support'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose, NAN, log = support.assertClose, helpers.NAN, math.log

local function assertSameTensors(expected, actual, tolerance)
  for name, tensor in pairs(expected) do assertClose(tensor, actual[name], tolerance) end
  for name in pairs(actual) do assert.truthy(expected[name], name) end
end

local function score(model, x) return spn.logLikelihood(model, x):double():mean():item() end

-- Four columns that share most of their variance, with a log-density of -2.76 a row.
local function correlated()
  gann.manualSeed(1)
  return (gann.randn(500, 1) * gann.ones(1, 4) + gann.randn(500, 4) * 0.3):double()
end

local function circuit(leaf)
  if leaf ~= 'MultivariateNormal' then
    return spn.RatSpn { in_features = 4, depth = 1, repetitions = 4, sums = 4, leaves = 4, leaf = leaf }
  end
  return nn.Sequential(spn.MultivariateNormal { in_features = 4, multiplicity = 2, cardinality = 4 },
    spn.Sum { in_features = 1, in_channels = 2, out_channels = 1 })
end

describe('EM in float32', function()
  -- The leaf, the data's mean and deviation, and the least score where the family cannot take a Normal's shape.
  for _, case in ipairs {
    { 'Normal', 0, 1e-5 }, { 'Normal', 0, 1e-25 }, { 'Normal', 5000, 100 }, { 'Normal', 0, 1e25 },
    { 'Cauchy', 0, 1e-7, -4 }, { 'Cauchy', 0, 1e25, -4 }, { 'MultivariateNormal', 0, 1e-7 },
    { 'MultivariateNormal', 1e5, 1 }, { 'Gamma', 1000, 1 }, { 'Gamma', 1e-9, 1e-12 }, { 'Beta', 0.3, 1e-4 },
    { 'Beta', 1e-7, 1e-8 }, { 'Chi2', 1e6, 5e3, -3.7 },
  } do
    local leaf, mean, deviation, least = unpack(case)
    it(('fits %s leaves to %g +- %g, initialised or not'):format(leaf, mean, deviation), function()
      local x = (correlated() * deviation + mean):float()
      for _, model in ipairs { spn.initialize(circuit(leaf), x), circuit(leaf) } do
        spn.em(model, x, { epochs = 20 })
        local standardised = score(model, x) + 4 * log(deviation)
        assert.is_true(standardised > (least or -3.1) and standardised < -2.5, tostring(standardised))
      end
    end)
  end

  it('keeps a start from which each channel gets rows', function()
    local model = helpers.stack(spn.Normal { in_features = 1, multiplicity = 2 }, { { 'sum', 1 } })
    model.modules[1].mean:copy(gann.DoubleTensor { { 1, -1 } })
    spn.em(model, gann.DoubleTensor { -11, -9, 19, 21 }:repeatTensor(25):view(-1, 1), { epochs = 1, smoothing = 0 })
    assertClose({ { 20, -10 } }, model.modules[1].mean)
  end)

  it('leaves a far start as it was when it refuses the data', function()
    local model, x = circuit('Normal'), correlated():float() + 100
    local before = model:clone()
    support.assertRaises(function() spn.em(model, x, { class = 2 }) end, 'class')
    assertSameTensors(before:state(), model:state(), 0)
  end)

  for _, case in ipairs { { 1, 0 }, { 1e4, 0 }, { 1, 1000 } } do
    it(('keeps its gains where a column is the difference of two at %g +- %g'):format(case[2], case[1]), function()
      gann.manualSeed(1)
      local x = gann.randn(600, 4) * case[1] + case[2]
      x[{ {}, 3 }] = x[{ {}, 1 }] - x[{ {}, 2 }]
      for _, settings in ipairs { { epochs = 40 }, { epochs = 8, batch_size = math.huge, smoothing = 0 } } do
        local leaf = spn.MultivariateNormal { in_features = 4, multiplicity = 1, cardinality = 4 }
        local history = spn.em(leaf, helpers.hide(x, settings.smoothing or 0.02), settings)
        for epoch = 2, #history do
          assert.is_true(history[epoch].log_likelihood > history[epoch - 1].log_likelihood - 0.3)
        end
        local evidence = x:clone()
        evidence[{ {}, 1 }] = NAN
        assert.is_true((spn.moments(leaf, evidence) - x):abs():max():item() < 0.01 * case[1])
        assertClose(x:var(1), select(2, spn.moments(leaf, gann.full({ 1, 4 }, NAN))), 0.05)
      end
    end)
  end
end)

describe('floors', function()
  for _, leaf in ipairs { 'Normal', 'Cauchy', 'Gamma', 'Beta', 'MultivariateNormal' } do
    it('keep ' .. leaf .. ' leaves from narrowing on rounded values', function()
      local x = (correlated():round() / 100 + 0.5):float()
      local model = circuit(leaf)
      spn.em(model, x, { epochs = 30 })
      assert.near(score(model, x), score(model, x + 1e-4), 0.05)
      assertClose(gann.full({ 4 }, 1), (model.leaves or model.modules[1]).floors * math.sqrt(12) * 100, 1e-4)
    end)
  end

  it('hold under an optimizer, and give way to min_std', function()
    local x = gann.zeros(100, 1)
    x[1][1] = 60
    local leaf = spn.initialize(spn.Normal { in_features = 1, multiplicity = 1 }, x)
    local optimizer = optim.Adam(leaf, { lr = 0.5 })
    for _ = 1, 50 do
      optimizer:zeroGrad()
      spn.logLikelihood(leaf, x):mean():neg():backward()
      optimizer:step()
    end
    assertClose(300, select(2, spn.moments(leaf, gann.full({ 1, 1 }, NAN))):item(), 1e-4)
    leaf.min_std = 100
    assertClose(1e4, select(2, spn.moments(leaf, gann.full({ 1, 1 }, NAN))):item(), 1e-4)
  end)

  it('go with the state, whether it has them or not', function()
    local x, path = (correlated() * 1e-7):float(), os.tmpname()
    local fresh = circuit('Normal')
    local fitted = spn.initialize(fresh:clone(), x)
    gann.save(path, fitted)
    for _, copy in ipairs { gann.load(path), fitted:clone(), circuit('Normal'):loadState(fitted:state()) } do
      assertClose(fitted(x), copy(x), 0)
    end
    os.remove(path)
    assertClose(fitted(x), fitted:clone():double()(x:double()), 1e-5)
    assertSameTensors(fresh:state(), fitted:loadState(fresh:state()):state(), 0)
  end)
end)

describe('concentrated leaves in float32', function()
  for _, case in ipairs {
    { 'Poisson', { log_rate = log(1e6) }, 994000, 1006000, 1 },
    { 'Binomial', { logits = 1 }, 2918000, 2930000, 1, trials = 4e6 },
    { 'Gamma', { log_concentration = log(1e8), log_rate = log(1e4) }, 9992, 10008, 1 / 64 },
    { 'Chi2', { log_df = log(1e7) }, 997e4, 1003e4, 16 },
    { 'Beta', { log_alpha = log(1e7), log_beta = log(3e7) }, 0.25 - 2 ^ -10, 0.25 + 2 ^ -10, 2 ^ -20 },
  } do
    it('give a ' .. case[1] .. ' a mass of 1, and the gradients of float64', function()
      local leaf = spn[case[1]] { in_features = 1, multiplicity = 1, trials = case.trials }
      for name, value in pairs(case[2]) do leaf[name]:fill(value) end
      local x = gann.range(case[3], case[4], case[5], 'float64'):view(-1, 1)
      assert.near(1, leaf(x:float()):double():exp():sum():item() * case[5], 1e-4)
      local part = x:narrow(1, math.floor(x:size(1) / 2), 100)
      local exact = support.passThrough(leaf:clone():double(), part)
      assertSameTensors(exact, support.passThrough(leaf, part:float()), 1e-4)
    end)
  end

  it('give a Cauchy its density at a vast outlier', function()
    local leaf = spn.Cauchy { in_features = 1, multiplicity = 1 }
    assertClose({ { -log(math.pi) - 2 * log(1e30) } }, leaf(gann.Tensor { { 1e30 } }))
  end)
end)
