local gann = require 'gann'
local helpers = require 'tests.spn_support'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose, NAN, log = support.assertClose, helpers.NAN, math.log

-- One distribution of each family: its state, a point with its density, its mode, mean and variance,
-- and a value outside its support.
local CASES = {
  { 'Normal', state = { mean = 1, log_std = log(2) }, at = { 2, math.exp(-1 / 8) / math.sqrt(8 * math.pi) },
    mode = 1, mean = 1, variance = 4, outside = math.huge },
  { 'Cauchy', state = { location = 1, log_scale = log(2) }, at = { 3, 1 / (4 * math.pi) }, mode = 1,
    outside = -math.huge },
  { 'Bernoulli', state = { logits = log(3) }, at = { 0, 0.25 }, mode = 1, mean = 0.75, variance = 3 / 16,
    outside = 0.5 },
  { 'Binomial', options = { trials = 4 }, state = { logits = log(3) }, at = { 2, 54 / 256 },
    mode = 3, mean = 3, variance = 0.75, outside = 5 },
  { 'Binomial', options = { trials = 1000 }, state = { logits = 0 }, at = { 500, 0.0252250181783608 },
    mode = 500, mean = 500, variance = 250, outside = -1 },
  { 'Categorical', options = { categories = 3 }, state = { logits = { log(2), log(5), log(3) } }, at = { 2, 0.3 },
    mode = 1, mean = 1.1, variance = 0.49, outside = 3 },
  { 'Poisson', state = { log_rate = log(2.5) }, at = { 3, 2.5 ^ 3 * math.exp(-2.5) / 6 },
    mode = 2, mean = 2.5, variance = 2.5, outside = 1.5 },
  { 'Poisson', state = { log_rate = log(300.5) }, at = { 0, math.exp(-300.5) },
    mode = 300, mean = 300.5, variance = 300.5, outside = -1 },
  { 'Gamma', state = { log_concentration = log(3), log_rate = log(2) }, at = { 1.5, 9 * math.exp(-3) },
    mode = 1, mean = 1.5, variance = 0.75, outside = 0 },
  { 'Gamma', state = { log_concentration = log(0.5), log_rate = 0 }, at = { 1, math.exp(-1) / math.sqrt(math.pi) },
    mode = 1e-6, mean = 0.5, variance = 0.5, outside = -2 },
  { 'Chi2', state = { log_df = log(4) }, at = { 3, 0.75 * math.exp(-1.5) }, mode = 2, mean = 4, variance = 8,
    outside = -1 },
  { 'Beta', state = { log_alpha = log(2), log_beta = log(3) }, at = { 0.25, 12 * 0.25 * 0.75 ^ 2 },
    mode = 1 / 3, mean = 0.4, variance = 0.04, outside = 1 },
  { 'LogNormal', state = { mean = 1, log_std = log(0.5) }, at = { math.exp(2), math.exp(-4) / math.sqrt(math.pi / 2) },
    mode = math.exp(0.75), mean = math.exp(1.125), variance = math.exp(2.25) * (math.exp(0.25) - 1), outside = 0 },
  -- The sigmoid is 1/4, 1/2 and 3/4 at the edges.
  { 'DiscreteLogistic', options = { categories = 4 }, state = { location = 1.5, log_scale = -log(log(3)) },
    at = { 1, 0.25 }, mean = 1.5, variance = 1.25, outside = 4 },
  { 'DiscreteLogistic', options = { categories = 3 }, state = { location = 0.5, log_scale = -log(log(9)) },
    at = { 2, 0.1 }, mode = 0, mean = 0.6, variance = 0.44, outside = 0.5 },
  { 'Histogram', options = { edges = { 0, 1, 5 } }, state = { logits = { 0, log(3) }, edges = { 0, 1, 5 } },
    at = { 5, 3 / 16 }, mode = 0.5, mean = 2.375, variance = 421 / 192, outside = 5.5 },
  { 'Histogram', options = { edges = { 0, 1, 5 }, whole = true },
    state = { logits = { 0, log(7) }, edges = { 0, 1, 5 } },
    at = { 4, 7 / 32 }, mode = 3, mean = 35 / 16, variance = 455 / 256, outside = 5 },
  { 'Poisson', options = { zero_inflated = true }, state = { log_rate = log(2), zero_logits = -log(3) },
    at = { 0, 0.25 + 0.75 * math.exp(-2) }, mode = 0, mean = 1.5, variance = 2.25, outside = -1, steps = 80 },
  { 'Binomial', options = { trials = 4, zero_inflated = true }, state = { logits = log(3), zero_logits = -log(9) },
    at = { 3, 0.9 * 108 / 256 }, mode = 3, mean = 2.7, variance = 1.485, outside = 5, steps = 80 },
  { 'Gamma', options = { zero_inflated = true }, state = { log_concentration = log(3), log_rate = log(2),
    zero_logits = log(3) },
    at = { 0, 0.75 }, mode = 0, mean = 0.375, variance = 39 / 64, outside = -1 },
}

local function make(case, features, multiplicity)
  local given = { in_features = features, multiplicity = multiplicity }
  for key, value in pairs(case.options or {}) do given[key] = value end
  return spn[case[1]](given):double()
end

local function known(case)
  local state = {}
  for name, value in pairs(case.state) do state[name] = gann.DoubleTensor { name == 'edges' and value or { value } } end
  return make(case, 1, 1):loadState(state)
end

local function column(...) return gann.DoubleTensor { ... }:unsqueeze(2) end

for _, case in ipairs(CASES) do
  describe(('spn.%s at %g'):format(case[1], case.at[1]), function()
    before_each(function() gann.manualSeed(1) end)

    it('has its density, none outside its support, and 1 for a missing value', function()
      local leaf, x = known(case), column(case.at[1], case.outside, NAN)
      local results = support.passThrough(leaf, x)
      assertClose(column(log(case.at[2]), -math.huge, 0), results.output, 1e-11)
      for _, tensor in pairs(leaf:gradients()) do assert.is_true(helpers.isFinite(tensor)) end
      assertClose(column(0, 0), results.gradInput:narrow(1, 2, 2))
    end)

    it('has gradients', function()
      local leaf = helpers.perturb(make(case, 2, 3))
      local x = spn.sample(helpers.stack(leaf, { { 'product', 2 } }), 4)
      local discrete = leaf:countValues() or case[1] == 'Poisson'
      if case[1] == 'Histogram' then x, discrete = x:floor(), true end
      if not discrete then x = helpers.hide(x:clamp(0.05, 0.95), 0.25) end
      gann.gradcheck(leaf, discrete and x:long() or x, { step = 1e-5 })
    end)

    it('has its mode and moments, and draws with them', function()
      local leaf = known(case)
      if case.mode then assertClose(column(case.mode), spn.mpe(leaf, column(NAN)), 1e-12) end
      local draws, mean, variance = spn.sample(leaf, 20000), spn.moments(leaf, column(NAN))
      assertClose(column(case.mean or NAN), mean)
      assertClose(column(case.variance or NAN), variance)
      if case.mean then
        assert.near(case.mean, draws:mean():item(), 0.03 * math.sqrt(case.variance))
        assert.near(case.variance, draws:var():item(), 0.08 * case.variance)
      else
        for quarter, quartile in ipairs { -1, 1, 3 } do
          assert.near(quarter / 4, draws:lt(quartile):double():mean():item(), 0.01)
        end
      end
    end)

    it('gives ranges the share of its draws that lie in them', function()
      local leaf = known(case)
      local draws = spn.sample(leaf, 20000)
      local cuts = draws:quantile { 0.05, 0.3, 0.6, 0.97 }:totable()
      for _, range in ipairs { { NAN, cuts[1] }, { cuts[2], cuts[3] }, { cuts[3] + 0.3, cuts[4] + 0.6 },
        { cuts[4], NAN } } do
        local outside = draws:lt(range[1]):double():mean() + draws:gt(range[2]):double():mean()
        assert.near(1 - outside:item(), spn.between(leaf, column(range[1]), column(range[2])):exp():item(), 0.012)
      end
      if leaf:countValues() or case[1] == 'Poisson' then
        assertClose(log(case.at[2]), spn.between(leaf, column(case.at[1]), column(case.at[1]))[1], 1e-9)
      end
    end)

    it('is fitted by EM to where its gradient vanishes', function()
      local x, leaf = spn.sample(known(case), 500), make(case, 1, 1)
      spn.em(leaf, x, { epochs = case.steps or case[1] == 'Cauchy' and 80 or 1, batch_size = math.huge, smoothing = 0 })
      leaf(x):mean():backward()
      for _, gradient in pairs(leaf:gradients()) do assert.near(0, gradient:norm():item(), 1e-7) end
    end)
  end)
end

describe('spn.MultivariateNormal', function()
  -- The mean is (1, -1), and the covariance is {{4, 2}, {2, 2}}.
  local function pair()
    return spn.MultivariateNormal { multiplicity = 1, in_features = 2, cardinality = 2 }:double():loadState {
      mean = column(1, -1), log_std = column(log(2), 0), lower = gann.DoubleTensor { { { 1 } } },
    }
  end

  before_each(function() gann.manualSeed(1) end)

  it('has its joint and marginal densities', function()
    local x = gann.DoubleTensor { { 3, 1 }, { 3, NAN }, { NAN, 1 }, { NAN, NAN }, { math.huge, 0 } }
    assertClose(column(-1 - log(4 * math.pi), -0.5 - log(8 * math.pi) / 2, -1 - log(4 * math.pi) / 2, 0, -math.huge),
      pair()(x), 1e-12)
  end)

  it('conditions modes, moments and draws on the observed partner', function()
    local evidence = gann.DoubleTensor { { 3, NAN }, { NAN, 1 } }
    local mean, variance = spn.moments(pair(), evidence)
    assertClose({ { 3, 0 }, { 3, 1 } }, spn.mpe(pair(), evidence))
    assertClose({ { 3, 0 }, { 3, 1 } }, mean)
    assertClose({ { 0, 1 }, { 2, 0 } }, variance)
    assertClose(1 / math.sqrt(4 * math.pi), spn.posterior(pair(), evidence, { values = { 3 } })[2][1][1])
    local draws = spn.sample(pair(), evidence:narrow(1, 2, 1):expand(20000, 2))
    assertClose({ { 3, 1 } }, draws:mean(1), 0.01)
    assertClose({ { 2, 0 } }, draws:var(1), 0.03)
    local centred = spn.sample(pair(), 20000) - gann.DoubleTensor { 1, -1 }
    assertClose({ { 4, 2 }, { 2, 2 } }, centred:t() * centred / 20000, 0.03)
  end)

  it('has gradients with missing values and a short last group', function()
    local leaf = helpers.perturb(spn.MultivariateNormal { multiplicity = 2, in_features = 6, cardinality = 4 }:double())
    gann.gradcheck(leaf, helpers.hide(support.randn(6, 6), 0.3))
  end)

  it('is fitted by EM through missing values', function()
    local x = helpers.hide(spn.sample(pair(), 300), 0.2)
    local leaf = spn.MultivariateNormal { multiplicity = 1, in_features = 2, cardinality = 2 }:double()
    spn.em(leaf, x, { epochs = 40, batch_size = math.huge, smoothing = 0 })
    leaf(x):mean():backward()
    for _, gradient in pairs(leaf:gradients()) do assert.near(0, gradient:norm():item(), 1e-7) end
  end)
end)

describe('leaves', function()
  it('may differ from column to column', function()
    local mixed = spn.Mixed { multiplicity = 3,
      leaves = { { 'Normal', in_features = 2 }, { 'Categorical', categories = 4 } } }
    local x = gann.Tensor { { 0.5, NAN, 3 }, { -1, 2, 0 } }
    local output = mixed(x)
    assertClose(mixed.modules[1](x:narrow(2, 1, 2)), output:narrow(2, 1, 2))
    assertClose(mixed.modules[2](x:narrow(2, 3, 1)), output:select(2, 3))
  end)

  it('keep their precision far from zero', function()
    local leaf = spn.Normal { multiplicity = 1, in_features = 1 }
    leaf.mean:fill(1e6)
    assertClose({ { -2 - log(2 * math.pi) / 2 } }, leaf(gann.Tensor { { 1e6 + 2 } }))
  end)

  it("hold a value on a histogram's edge in either dtype, and refuse edges that do not rise", function()
    local leaf = spn.Histogram { multiplicity = 1, in_features = 1, edges = { 0.1, 0.7 } }
    assertClose(column(-log(0.6), -log(0.6)), leaf(column(0.1, 0.7):float()):double(), 1e-6)
    assertClose(column(-log(0.6), -log(0.6)), leaf:double()(column(0.1, 0.7)), 1e-12)
    support.assertRaises(function() spn.Histogram { multiplicity = 1, in_features = 1, edges = { 1, 1 } } end, 'rise')
  end)

  it('may be certain', function()
    local leaf = spn.Bernoulli { multiplicity = 2, in_features = 1 }
    leaf:loadState { logits = gann.Tensor { { math.huge, -math.huge } } }
    assertClose({ { 0, -math.huge }, { -math.huge, 0 } }, leaf(gann.ByteTensor { { 1 }, { 0 } }))
  end)

  it('have a floor under their deviation', function()
    local leaf, zeros = spn.Normal { multiplicity = 1, in_features = 1 }, gann.zeros(10, 1)
    local ceiling = -log(1e-4 * math.sqrt(2 * math.pi))
    spn.em(leaf, zeros, { epochs = 5, smoothing = 0 })
    assertClose(ceiling, leaf(zeros):mean(), 1e-5)
    leaf.log_std:fill(-50)
    assertClose(ceiling, leaf(zeros):mean(), 1e-5)
  end)

  it('refuse bad options and data', function()
    support.assertRaises(function() spn.Binomial { multiplicity = 2, in_features = 2 } end, 'trials is required')
    support.assertRaises(function() spn.Normal { multiplicity = 0, in_features = 2 } end, 'multiplicity', 'not 0')
    support.assertRaises(function() spn.Normal { multiplicity = 1, in_features = 2, dropout = 1 } end, 'below 1')
    support.assertRaises(function() spn.Mixed { multiplicity = 1, leaves = { 'Gauss' } } end, 'Gauss', 'Normal')
    local leaf = spn.Normal { multiplicity = 2, in_features = 3 }
    support.assertRaises(function() leaf(gann.zeros(2, 4)) end, '3 features', '2x4', 'spn_leaves_spec.lua')
    support.assertRaises(function() leaf(gann.zeros(2, 3):double()) end, 'float32', 'float64')
    support.assertRaises(function() leaf { 1, 2, 3 } end, 'must be a tensor')
  end)
end)
