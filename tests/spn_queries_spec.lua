local gann = require 'gann'
local helpers = require 'tests.spn_support'
local nn = require 'gann.nn'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose, NAN, log = support.assertClose, helpers.NAN, math.log
local rows = gann.DoubleTensor

describe('a mixture of two products', function()
  local model = helpers.mixture()

  it('sums out missing values', function()
    assertClose({ log(0.35), 0 }, spn.logLikelihood(model, rows { { 1, NAN }, { NAN, NAN } }), 1e-12)
  end)

  it('conditions, exactly and by sampling', function()
    gann.manualSeed(1)
    local evidence, expected = rows { { 1, NAN } }, 0.135 / 0.35
    assertClose({ log(expected) }, spn.conditional(model, rows { { NAN, 1 } }, evidence), 1e-12)
    assertClose({ { { 0, 1 }, { 1 - expected, expected } } }, spn.posterior(model, evidence), 1e-12)
    assertClose({ { 1, expected } }, spn.sample(model, evidence:expand(20000, 2)):mean(1), 0.01)
  end)

  it('knows a query that repeats or contradicts the evidence', function()
    assertClose({ 0, -math.huge },
      spn.conditional(model, rows { { 1, NAN }, { 0, NAN } }, rows { { 1, NAN }, { 1, NAN } }))
  end)

  it('finds the most probable explanation', function()
    assertClose({ { 1, 1 }, { 0, 0 } }, spn.mpe(model, rows { { NAN, 1 }, { NAN, NAN } }), 0)
  end)

  it('refuses evidence that is impossible', function()
    local evidence = rows { { 1, NAN }, { 2, NAN } }
    assertClose({ log(0.35), -math.huge }, spn.logLikelihood(model, evidence))
    for _, query in ipairs { spn.sample, spn.mpe, spn.posterior, spn.moments, spn.classify } do
      support.assertRaises(function() query(model, evidence) end, 'row 2 has probability zero')
    end
    support.assertRaises(function() spn.conditional(model, evidence, evidence) end, 'row 2 has probability zero')
  end)
end)

local SMALL_CIRCUITS = {
  stack = function(features)
    return helpers.randomStack(spn.Bernoulli { multiplicity = 3, in_features = features }, 3)
  end,
  RatSpn = function(features)
    return spn.RatSpn { in_features = features, depth = features > 3 and 2 or 1, repetitions = 2, sums = 3, leaves = 2,
      classes = 2, leaf = 'Bernoulli' }
  end,
  hclt = function(features) return spn.hclt(gann.zeros(30, features):bernoulli(), { hidden = 3 }) end,
}

for name, make in pairs(SMALL_CIRCUITS) do
  for _, features in ipairs { 3, 5, 7 } do
    it(('a %s of %d binary features agrees with enumeration'):format(name, features), function()
      gann.manualSeed(features)
      local model, states = helpers.perturb(make(features):double()), helpers.allStates(features, 2)
      local p = spn.logLikelihood(model, states):detach():exp()
      assertClose(1, p:sum(), 1e-12)

      local evidence, query = gann.full({ 1, features }, NAN, 'float64'), gann.full({ 1, features }, NAN, 'float64')
      evidence[1][2], query[1][1], query[1][features] = 1, 0, 1
      local function agreeing(row) return gann.where(row:eq(row), states:eq(row):double(), 1):prod(2):view(-1) end
      local marginal = p:dot(agreeing(evidence))
      local given = gann.cmul(p, agreeing(evidence)):cdiv(marginal)
      assertClose(gann.log(marginal), spn.logLikelihood(model, evidence)[1], 1e-12)
      assertClose(given:dot(agreeing(query)):log(), spn.conditional(model, query, evidence)[1], 1e-12)

      local ones, mean, variance = given:view(1, -1) * states, spn.moments(model, evidence)
      assertClose(ones, spn.posterior(model, evidence):select(3, 2), 1e-12)
      assertClose(ones, mean, 1e-12)
      assertClose(gann.cmul(ones, 1 - ones), variance, 1e-12)

      local draws, places = 20000, gann.pow(2, gann.range(features - 1, 0, -1, 'float64'))
      local drawn = { [p] = spn.sample(model, draws), [given] = spn.sample(model, evidence:expand(draws, features)) }
      for expected, samples in pairs(drawn) do
        local counts = gann.DoubleTensor(2 ^ features):indexAdd(1, (samples * places + 1):long(),
          gann.ones(draws):double())
        local errors = (counts - expected * draws):abs()
        assert.is_true(errors:le(gann.sqrt(expected * draws) * 4.5 + expected:gt(0):double() * 2):all())
      end
    end)
  end
end

describe('spn.mpe', function()
  it('maximises over the missing values and the hidden choices together', function()
    gann.manualSeed(3)
    local leaves = spn.Categorical { multiplicity = 4, in_features = 3, categories = 3 }
    local components = helpers.stack(leaves, { { 'product', 3 } })
    local sum = spn.Sum { in_features = 1, in_channels = 4, out_channels = 1 }:double()
    local states = helpers.allStates(3, 3)
    local best = (components(states) + sum.logits:view(1, 4)):max(2):view(-1)
    for first = 0, 2 do
      local winner = first * 9 + best:narrow(1, first * 9 + 1, 9):argmax():item()
      assertClose(states[winner], spn.mpe(nn.Sequential(components, sum), rows { { first, NAN, NAN } })[1], 0)
    end
  end)
end)

describe('a root of several channels', function()
  local model, x
  setup(function()
    gann.manualSeed(1)
    model = spn.RatSpn { in_features = 5, depth = 2, repetitions = 2, sums = 2, leaves = 2, classes = 3 }:double()
    x = helpers.hide(support.randn(4, 5), 0.3)
  end)

  it('is a uniform mixture, unless a class is picked', function()
    local output, labels = model(x), gann.LongTensor { 3, 1, 2, 3 }
    assertClose(output:logsumexp(2):view(-1) - log(3), spn.logLikelihood(model, x), 1e-12)
    assertClose(output:select(2, 2), spn.logLikelihood(model, x, { class = 2 }), 1e-12)
    assertClose(output:gather(2, labels:view(4, 1)):view(-1), spn.logLikelihood(model, x, { class = labels }), 1e-12)
  end)

  it('samples from the class that is picked', function()
    local leaf = spn.Normal { multiplicity = 2, in_features = 1 }
    leaf.mean:copy(gann.Tensor { -100, 100 })
    assert.is_true(spn.sample(leaf, 100, { class = 2 }):gt(0):all())
    assertClose({ { 100 }, { -100 } },
      spn.mpe(leaf, gann.Tensor { { NAN }, { NAN } }, { class = gann.LongTensor { 2, 1 } }))
  end)

  it('classifies rows with missing values', function()
    local joint = model(x) + rows { 1, 2, 5 }:log()
    assertClose(joint - joint:logsumexp(2), spn.classify(model, x, { prior = { 1, 2, 5 } }), 1e-12)
    assertClose({ { 1 / 3, 1 / 3, 1 / 3 } }, spn.classify(model, rows(1, 5):fill(NAN)):exp(), 1e-12)
  end)

  it('has gradients through the queries', function()
    local evidence = gann.where(x:eq(x), NAN, support.randn(4, 5))
    gann.gradcheck(function(query) return spn.conditional(model, query, evidence, { class = 2 }) end, x:clone())
    gann.gradcheck(function(data) return spn.classify(model, data, { prior = { 1, 2, 5 } }) end, x:clone())
  end)

  it('refuses a class that it lacks', function()
    support.assertRaises(function() spn.logLikelihood(model, x, { class = 4 }) end, 'is 4, outside 1 to 3')
    support.assertRaises(function() spn.mpe(model, x, { class = gann.LongTensor { 1, 0, 1, 1 } }) end, 'row 2 is 0')
    support.assertRaises(function() spn.classify(model, x, { prior = { 1, -1, 1 } }) end, 'class 2 is -1')
    support.assertRaises(function() spn.classify(model, x, { prior = { 1, 1, math.huge } }) end, 'class 3 is inf')
    support.assertRaises(function() spn.classify(model, x, { prior = { 0, 0, 0 } }) end, 'every class is 0')
    support.assertRaises(function() spn.sample(model, 2, { classes = 1 }) end, 'unknown option', 'class')
  end)
end)

describe('queries', function()
  it('refuse what is no distribution', function()
    local leaves, x = spn.Normal { multiplicity = 2, in_features = 4 }, gann.zeros(1, 4)
    support.assertRaises(function() spn.logLikelihood(leaves, x) end, 'ends in 4 scopes')
    support.assertRaises(function() spn.sample(nn.Sequential(nn.Tanh(), leaves), 1) end, 'layer 1 is nn.Tanh')
    support.assertRaises(function() spn.mpe(spn.Product { in_features = 4, cardinality = 4 }, x) end, 'needs leaves')
    support.assertRaises(function() spn.posterior(helpers.stack(leaves, { { 'product', 4 } }), x) end, 'spn.moments')
  end)

  it('that have no gradient refuse to train a circuit or its evidence, and can be data for another model', function()
    local model = spn.HiddenTree { in_features = 2, hidden = 2, leaf = 'Bernoulli' }
    local x, net = gann.Tensor { { 1, NAN }, { NAN, 0 } }, nn.Linear(2, 1)
    for name, query in pairs {
      moments = spn.moments, mpe = spn.mpe, posterior = function(...) return spn.posterior(...):select(3, 1) end,
      between = function(circuit, low) return spn.between(circuit, low, x):view(2, 1):expand(2, 2) end,
    } do
      local function loss(evidence) return net((query(model, evidence))):sum() end
      support.assertRaises(function() query(model, x):sum():backward() end, name, 'no gradient')
      support.assertRaises(function() (loss(x) - spn.logLikelihood(model, x):sum()):backward() end, name, 'no gradient')
      support.assertRaises(function() loss(x:clone():requiresGrad()):backward() end, name, 'no gradient')
      local copied, before = gann.zeros(2, 2), net.weight:clone()
      copied:narrow(1, 1, 2):copy((query(model, x)))
      for _, inputs in ipairs { copied, (query(model, x)) } do
        gann.fit(net, inputs, gann.ones(2, 1), { criterion = nn.MSECriterion(), batch_size = 1, verbose = false })
      end
      assert.is_false(before:equal(net.weight))
    end

    local Imputer = nn.class('QueriesImputer')
    function Imputer:init(circuit) self.circuit = circuit end
    function Imputer:forward(input) return (spn.moments(self.circuit, input)) end
    local whole = nn.Sequential(Imputer(model), net)
    support.assertRaises(function() whole(x):sum():backward() end, 'spn.moments has no gradient')
    model:freeze()
    whole(x):sum():backward()
  end)

  it('name data that is no tensor', function()
    local model = helpers.mixture()
    for _, query in ipairs { spn.logLikelihood, spn.conditional, spn.mpe, spn.posterior, spn.moments, spn.classify } do
      support.assertRaises(function() query(model, { { 1, 0 } }) end, 'spn.', 'tensor')
    end
  end)

  it('give the variance of a mixture far from zero, in float32', function()
    local leaves, hidden = spn.Normal { multiplicity = 3, in_features = 1 }, { { NAN } }
    local model = nn.Sequential(leaves, spn.Sum { in_features = 1, in_channels = 3, out_channels = 1 })
    leaves.mean:copy(gann.Tensor { -1, 0, 2 })
    local _, expected = spn.moments(model, gann.Tensor(hidden))
    leaves.mean:add(1e6)
    assertClose(expected, select(2, spn.moments(model, gann.Tensor(hidden))), 1e-5)
  end)

  it('follow leaves that are replaced after a first use', function()
    local model, x = spn.HiddenTree { in_features = 2, hidden = 1, leaf = 'Normal' }, gann.Tensor { { 3, -1 } }
    spn.logLikelihood(model, x)
    model.leaves = spn.Cauchy { multiplicity = 1, in_features = 2 }
    assertClose(model.leaves(x):sum():view(1), spn.logLikelihood(model, x), 1e-5)
  end)

  it('draw the same rows on any number of threads', function()
    local model = spn.RatSpn { in_features = 64, depth = 3, repetitions = 2, sums = 4, leaves = 4 }
    local function draw(threads)
      gann.manualSeed(5)
      return support.with({ threads = threads }, spn.sample, model, 200)
    end
    assertClose(draw(1), draw(3), 0)
  end)
end)

describe('the probabilities of ranges and sets', function()
  before_each(function() gann.manualSeed(1) end)

  local LEAF = { 'Categorical', categories = 4 }
  for name, make in pairs {
    stack = function()
      return helpers.randomStack(spn.Categorical { in_features = 5, multiplicity = 3, categories = 4 }, 3)
    end,
    RatSpn = function()
      return spn.RatSpn { in_features = 5, depth = 2, repetitions = 2, sums = 2, leaves = 2, classes = 2, leaf = LEAF }
    end,
    Mixture = function()
      return spn.Mixture {
        spn.HiddenTree { in_features = 5, hidden = 2, leaf = { 'DiscreteLogistic', categories = 4 } },
        spn.RegionTree { regions = { { 5, 1 }, 3, { 2, { 4 } } }, channels = 3,
          leaf = { 'Histogram', edges = { 0, 1, 4 }, whole = true } },
      }
    end,
  } do
    it('are sums over the states of a ' .. name, function()
      local model, states = helpers.perturb(make():double()), helpers.allStates(5, 4)
      local chances = spn.logLikelihood(model, states):exp()
      local function share(mask) return gann.cmul(chances, mask:double()):sum():item() end
      local function column(i) return states:select(2, i) end
      local event = gann.cmul(column(1):ge(1):cmul(column(1):le(2)), column(4):ne(1))
      local conditions = { [1] = { min = 0.5, max = 2 }, [4] = { 0, 3, { min = 2 } } }
      assert.near(share(event), spn.probability(model, conditions), 1e-12)
      local known = gann.cmul(column(4):le(2), column(5):eq(3))
      assert.near(share(gann.cmul(event, known)) / share(known),
        spn.probability(model, conditions, { given = { [4] = { max = 2 }, [5] = 3 } }), 1e-12)
      assertClose({ share(column(2):le(1)), 1, 0 }, spn.between(model, gann.full({ 3, 5 }, NAN),
        gann.Tensor { { NAN, 1, NAN, NAN, NAN }, { NAN, NAN, 9, NAN, NAN }, { -1, NAN, NAN, NAN, NAN } }):exp(), 1e-12)
      local evidence = helpers.hide(states:narrow(1, 300, 9), 0.5)
      assertClose(spn.posterior(model, evidence):index(2, { 4, 2, 4 }),
        spn.posterior(model, evidence, { columns = { 4, 2, 4 } }))
    end)
  end

  it('keep their precision in far tails, and at large counts', function()
    local function tail(name, state, low, high, trials)
      local leaf = spn[name] { in_features = 1, multiplicity = 1, trials = trials }:double()
      for key, value in pairs(state) do leaf[key]:fill(value) end
      return spn.between(leaf, gann.DoubleTensor { { low } }, gann.DoubleTensor { { high } }):item()
    end
    assert.near(-203.917155371, tail('Normal', { mean = 0, log_std = 0 }, 20, NAN), 1e-8)
    assert.near(math.log(301) - 300, tail('Gamma', { log_concentration = math.log(2), log_rate = 0 }, 300, NAN), 1e-9)
    assert.near(math.log(0.5), tail('Binomial', { logits = 0 }, NAN, 500000, 1000001), 1e-7)
    assert.near(math.log(0.5 + 2 / 3 / math.sqrt(2e6 * math.pi)),
      tail('Poisson', { log_rate = math.log(1e6) }, 0, 1e6), 1e-6)
  end)

  it('take a given real value by its density, and refuse what they cannot answer', function()
    local model = helpers.stack(spn.Normal { in_features = 2, multiplicity = 2 }, { { 'product', 2 }, { 'sum', 1 } })
    model:loadState { ['1.mean'] = gann.Tensor { { -1, 1 }, { -50, 50 } }, ['1.log_std'] = gann.zeros(2, 2),
      ['3.logits'] = gann.zeros(1, 2, 1) }
    assert.near(1 / (1 + math.exp(-1)), spn.probability(model, { [2] = { min = 0 } }, { given = { 0.5 } }), 1e-12)
    assert.equal(0, spn.probability(model, { { min = 1 } }, { given = { 0.5 } }))
    support.assertRaises(function() spn.probability(model, { [3] = 1 }) end, 'from 1 to 2')
    support.assertRaises(function() spn.probability(model, { { min = 2, max = 1 } }) end, 'above max')
    support.assertRaises(function() spn.probability(model, { { low = 2 } }) end, 'low')
    support.assertRaises(function() spn.probability(model, {}, { given = { {} } }) end, 'probability zero')
    local joint = spn.MultivariateNormal { in_features = 2, multiplicity = 1, cardinality = 2 }
    support.assertRaises(function() spn.probability(joint, { { min = 0 } }) end, 'distribution function')
  end)
end)
