local gann = require 'gann'
local helpers = require 'tests.spn_support'
local nn = require 'gann.nn'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose, NAN = support.assertClose, helpers.NAN

local function score(model, x) return spn.logLikelihood(model, x):mean():item() end

local function rat(features, leaf, classes)
  return spn.RatSpn {
    in_features = features, depth = 1, repetitions = 2, sums = 2, leaves = 3, leaf = leaf, classes = classes,
  }
end

-- Bits that each copy the bit of their parent nine times in ten.
local function noisyCopies(count, parents)
  local x = gann.zeros(count, #parents):bernoulli(0.1)
  x:select(2, 1):bernoulli(0.5)
  for i = 2, #parents do x:select(2, i):copy(x:select(2, i):ne(x:select(2, parents[i]))) end
  return x
end

describe('spn.em', function()
  before_each(function() gann.manualSeed(1) end)

  for seed = 1, 4 do
    it('never lowers the likelihood of the full batch on random circuit ' .. seed, function()
      gann.manualSeed(seed)
      local columns = { unpack(helpers.FAMILIES) }
      if seed > 2 then columns[#columns + 1] = { 'MultivariateNormal', in_features = 3, cardinality = 3 } end
      local model = seed == 1 and rat(#columns, columns, 2)
        or seed == 2 and spn.HiddenTree { in_features = #columns, hidden = 3, leaf = columns }
        or helpers.randomStack(spn.Mixed { multiplicity = 2, leaves = columns }, 3)
      local x = helpers.hide(spn.sample(model:double(), 300), 0.2)
      local history = spn.em(helpers.perturb(model, 0.5), x, { epochs = 20, batch_size = math.huge, smoothing = 0 })
      for epoch = 2, 20 do
        assert.is_true(history[epoch].log_likelihood >= history[epoch - 1].log_likelihood - 1e-12)
      end
      assert.is_true(score(model, x) > history[1].log_likelihood + 1)
    end)
  end

  it('adds the smoothing to each count, and takes the given step', function()
    local leaf = spn.Categorical { multiplicity = 1, in_features = 1, categories = 3 }
    local x = gann.LongTensor { { 0 }, { 0 }, { 1 } }
    leaf.logits:zero()
    spn.em(leaf, x, { epochs = 1, smoothing = 1, step = 0.5 })
    assertClose({ { { 5 / 12, 1 / 3, 1 / 4 } } }, gann.exp(leaf.logits))
  end)

  it('learns a mixture in mini-batches, through missing values', function()
    local x = helpers.hide(spn.sample(helpers.mixture(), 4000), 0.2)
    local model, states = helpers.perturb(helpers.mixture(), 2), helpers.allStates(2, 2)
    spn.em(model, x, { epochs = 20 })
    assertClose(spn.logLikelihood(helpers.mixture(), states):exp(), spn.logLikelihood(model, states):exp(), 0.02)
  end)

  it('counts a row as often as its weight says', function()
    local x, model = helpers.hide(gann.randn(6, 4):double(), 0.2), rat(4):double()
    local repeated, twin = x:index(1, { 1, 1, 1, 2, 4, 4, 5, 6 }), spn.initialize(model, x):clone()
    local weights = { 3, 1, 0, 2, 1, 1 }
    local history = spn.em(model, x, { epochs = 2, weights = weights, validation = { x, weights = weights } })
    local expected = spn.em(twin, repeated, { epochs = 2, validation = repeated })
    assert.near(expected[2].log_likelihood, history[2].log_likelihood, 1e-10)
    assert.near(expected[2].validation, history[2].validation, 1e-10)
    support.assertRaises(function() spn.em(model, x, { weights = { 1, 1 } }) end, '2 weights', '6 rows')
    support.assertRaises(function() spn.em(model, x, { weights = { 1, 1, 1, 1, 1, -1 } }) end, 'not negative')
  end)

  it('trains the circuits of a mixture apart, or by exact EM, as the competition says', function()
    local x = noisyCopies(100, { 0, 1, 1, 3 }):double()
    local mixture = spn.Mixture { rat(4, 'Bernoulli'), spn.HiddenTree { in_features = 4, hidden = 2 } }:double()
    local alone, exact = mixture.modules[2]:clone(), mixture:clone()
    spn.em(mixture, x, { epochs = 3, competition = 0, dropout = 0, smoothing = 0.01 })
    spn.em(alone, x, { epochs = 3 })
    assertClose(alone(x), mixture.modules[2](x), 1e-10)
    assertClose(((mixture.modules[1](x):exp() + alone(x):exp()) / 2):log(), mixture(x), 1e-10)
    assertClose(mixture(x):view(-1), spn.logLikelihood(mixture, x), 1e-10)
    local history = spn.em(exact, x, { epochs = 15, competition = 1, smoothing = 0, dropout = 0 })
    for epoch = 2, 15 do assert.is_true(history[epoch].log_likelihood >= history[epoch - 1].log_likelihood - 1e-12) end
  end)

  it('overfits less with dropout, and still records the likelihood of whole rows', function()
    local x, validation = gann.zeros(30, 40):bernoulli(), gann.zeros(200, 40):bernoulli()
    local model = spn.HiddenTree { in_features = 40, hidden = 8 }
    local twin = model:clone()
    local history = spn.em(model, x, { epochs = 40, dropout = 0.7 })
    spn.em(twin, x, { epochs = 40 })
    assert.near(score(model, x), history[40].log_likelihood, 1e-4)
    assert.is_true(score(model, validation) > score(twin, validation) + 3)
    assert.equal(2, #spn.em(model, x:byte(), { epochs = 2, dropout = 0.5 }))
    support.assertRaises(function() spn.em(model, x, { dropout = 1 }) end, 'dropout', 'below 1')
  end)

  it('stops early, and keeps the best epoch', function()
    local x, validation, model = gann.zeros(12, 8):bernoulli(), gann.zeros(50, 8):bernoulli(), rat(8, 'Bernoulli')
    local history = spn.em(model, x, { epochs = 100, validation = validation, patience = 3 })
    assert.equal(history.best_epoch + 3, #history)
    assert.near(history[history.best_epoch].validation, score(model, validation), 1e-5)
    assert.equal(2, #spn.em(model, x, { on_epoch = function(record) return record.epoch < 2 end }))
  end)

  it('calls back as gann.fit does', function()
    local x, kept = gann.zeros(20, 4):bernoulli(), nil
    local model = rat(4, 'Bernoulli')
    local history = spn.em(model, x, { on_epoch = function(record, sofar)
      assert.equal(record, sofar[record.epoch])
      kept = model(x):sum()
      return record.epoch == 3 and 'stop' or nil
    end })
    assert.equal(3, #history)
    kept:backward() -- it was recorded, and no scope has released it
    assert.is_true(model.logits1:grad():norm():item() > 0)
  end)

  it('learns each class from its own rows', function()
    local labels = gann.LongTensor(600):random(3)
    local x = helpers.hide(gann.randn(600, 6):add(labels:float():view(-1, 1) * 50), 0.3)
    local model = spn.RatSpn { in_features = 6, depth = 1, repetitions = 2, sums = 1, leaves = 8, classes = 3 }
    spn.em(spn.initialize(model, x), x, { class = labels, epochs = 15, validation = { x, labels } })
    assert.is_true(spn.classify(model, x):argmax(2):view(-1):eq(labels):float():mean():item() > 0.98)
  end)

  it('keeps weights finite and normalised on a chain of 1,024 variables', function()
    local model, x = spn.HiddenTree { in_features = 1024, hidden = 3 }, gann.zeros(40, 1024):bernoulli(0.3)
    local history = spn.em(model, x, { epochs = 4, smoothing = 0 })
    assert.is_true(history[4].log_likelihood > history[1].log_likelihood)
    for _, parameter in ipairs(model:trainable()) do assert.is_true(helpers.isFinite(parameter)) end
    assertClose(gann.ones(1023, 1, 3), gann.exp(model.transitions):sum(2), 1e-5)
  end)

  it('leaves alone a node that no row reaches, and a frozen layer', function()
    local model = helpers.stack(spn.Normal { multiplicity = 2, in_features = 2 }, { { 'product', 2 }, { 'sum', 2 } })
    local leaves, sum, x = model.modules[1], model.modules[3], support.randn(20, 2)
    leaves.mean:select(2, 2):fill(1e3)
    local unreached = gann.exp(sum.logits - sum.logits:logsumexp(2)):select(3, 2)
    spn.em(model, x, { epochs = 3, smoothing = 0, class = 1 })
    assertClose({ 1e3, 1e3 }, leaves.mean:select(2, 2), 0)
    assertClose(unreached, gann.exp(sum.logits):select(3, 2), 1e-12)
    assertClose({ { 1, 0 } }, gann.exp(sum.logits):select(3, 1), 1e-12)
    assert.is_true(helpers.isFinite(sum.logits))

    local before = leaves.mean:detach():clone()
    leaves:freeze()
    spn.em(model, x + 1, { epochs = 1 })
    assertClose(before, leaves.mean, 0)
  end)

  it('refuses bad input before it changes anything', function()
    local model, x = rat(4, 'Bernoulli'), gann.zeros(600, 4):bernoulli()
    local before, bad = model.logits1:detach():clone(), x:clone()
    bad[555][2] = 2
    support.assertRaises(function() spn.em(model, bad) end, 'row 555 has probability zero', 'spn_learning_spec.lua')
    support.assertRaises(function() spn.em(model, x, { validation = gann.zeros(2, 5) }) end, '4 features', '2x5')
    support.assertRaises(function() spn.em(model, x, { validation = bad }) end, 'row 555 of the validation data')
    support.assertRaises(function() spn.em(model, gann.zeros(0, 4)) end, '0x4')
    support.assertRaises(function() spn.em(model, x, { step = 0 }) end, 'step')
    support.assertRaises(function() spn.em(model, x, { class = gann.LongTensor { 1, 1 } }) end, '2 classes', '600 rows')
    assertClose(before, model.logits1, 0)
    local sum = spn.Sum { in_features = 1, in_channels = 2, out_channels = 2 }
    local tied = nn.Sequential(spn.Normal { multiplicity = 2, in_features = 1 }, sum, sum)
    support.assertRaises(function() spn.em(tied, gann.zeros(3, 1)) end, 'share')
  end)
end)

describe('spn.hclt', function()
  before_each(function() gann.manualSeed(1) end)

  it('finds the tree that made the data, and nears its likelihood', function()
    local parents = { 0, 1, 1, 3, 3, 5, 2 }
    local x = noisyCopies(2000, parents)
    local model = spn.hclt(helpers.hide(x, 0.1), { hidden = 4 })
    assert.same(parents, model.parents:totable())
    spn.em(model, x, { epochs = 30 })
    assert.near(math.log(0.5) + 6 * (0.9 * math.log(0.9) + 0.1 * math.log(0.1)),
      score(model, noisyCopies(4000, parents)), 0.08)
  end)

  it('finds the tree of real values in spite of an outlier', function()
    local parents = { 0, 1, 1, 3, 3, 5, 2 }
    local x = gann.randn(2000, #parents)
    for i = 2, #parents do x:select(2, i):add(x:select(2, parents[i])) end
    x[1]:fill(1e4)
    assert.same(parents, spn.hclt(x, { hidden = 2, leaf = 'Normal' }).parents:totable())
  end)

  it('gives each column its own categories', function()
    local x = gann.cat({ gann.Tensor(1000, 1):random(0, 49), gann.Tensor(1000, 1):random(0, 1),
      gann.Tensor(1000, 1):random(1, 2) * 3, gann.Tensor(1000, 1):random(0, 1) }, 2)
    x[1][4] = 3 -- a value that occurs once leaves 2 possible
    local model = spn.hclt(x, { hidden = 4 })
    spn.em(model, x, { epochs = 5, validation = x:narrow(1, 1, 9):clone():fill(7) })
    local marginals = spn.posterior(model, gann.full({ 1, 4 }, NAN))[1]
    assert.same({ 50, 2, 2, 4 }, marginals:gt(1e-12):long():sum(2):view(-1):totable())
    assert.equal(1, spn.sample(model, 20000):select(2, 2):max():item())
    spn.em(model, x:clone():fill(7), { epochs = 1 })
    assert.is_true(spn.posterior(model, gann.full({ 1, 4 }, NAN))[1][2][8] > 0.5)
  end)

  it('mixes different trees, which save with their structures', function()
    local x = gann.zeros(200, 12):bernoulli()
    local model = spn.hclt(x, { hidden = 2, trees = 3 })
    assert.is_false(model.modules[1].parents:equal(model.modules[2].parents))
    spn.em(model, x, { epochs = 2 })
    assertClose(1, spn.logLikelihood(model, helpers.allStates(12, 2):float()):exp():sum(), 1e-4)
    local path = os.tmpname()
    gann.save(path, model)
    assertClose(model(x), gann.load(path)(x), 0)
    os.remove(path)
  end)

  it('finds a tree for each class, which learns from its own rows', function()
    local parents = { { 0, 1, 2, 3, 4 }, { 0, 1, 1, 1, 1 } }
    local x = gann.cat(noisyCopies(900, parents[1]), noisyCopies(900, parents[2]), 1)
    local labels = gann.range(1, 1800):gt(900):long() + 1
    local model = spn.hclt(x, { hidden = 2, class = labels })
    spn.em(model, x, { class = labels, epochs = 20, validation = { x, labels } })
    for class = 1, 2 do
      assert.same(parents[class], model.modules[class].parents:totable())
      local own = spn.logLikelihood(model, x:narrow(1, 900 * class - 899, 900), { class = class })
      assert.near(math.log(0.5) + 4 * (0.9 * math.log(0.9) + 0.1 * math.log(0.1)), own:mean():item(), 0.12)
    end
    assertClose(model(x):logSoftmax(2), spn.classify(model, x), 1e-5)
    support.assertRaises(function() spn.hclt(x, { class = labels * 2 }) end, 'no row has the class 1')
  end)

  it('starts Cauchy leaves on data far from zero', function()
    local far = gann.randn(300, 2):mul(1e6):add(1e12):double()
    assert.near(-2 * math.log(1e6 * math.sqrt(2 * math.pi * math.exp(1))),
      score(spn.hclt(far, { hidden = 2, leaf = 'Cauchy' }), far), 1.5)
  end)

  it('takes categories, one feature, constant and empty columns, and other leaves', function()
    local x = gann.zeros(50, 4):random(0, 2)
    x:select(2, 2):fill(1)
    x:select(2, 3):fill(NAN)
    assertClose(1, spn.logLikelihood(spn.hclt(x, { hidden = 2 }), helpers.allStates(4, 3):float()):exp():sum(), 1e-5)
    local single = spn.hclt(gann.ByteTensor { { 1 }, { 1 }, { 1 }, { 0 } }, { hidden = 2 })
    spn.em(single, gann.ByteTensor { { 1 }, { 1 }, { 1 }, { 0 } }, { epochs = 3, smoothing = 0 })
    assertClose({ 0.75 }, spn.logLikelihood(single, gann.ByteTensor { { 1 } }):exp(), 1e-5)

    local far = gann.randn(300, 3):mul(100):add(1e5)
    support.assertRaises(function() spn.hclt(far) end, 'whole numbers', 'leaf')
    assert.near(-3 * math.log(100 * math.sqrt(2 * math.pi * math.exp(1))),
      score(spn.hclt(far, { hidden = 2, leaf = 'Normal' }), far), 0.3)
  end)
end)

describe('built circuits', function()
  before_each(function() gann.manualSeed(1) end)

  it('have gradients', function()
    local regions = spn.RatSpn { in_features = 5, depth = 2, repetitions = 2, sums = 2, leaves = 2, classes = 2 }
    gann.gradcheck(regions:double(), support.randn(2, 5))
    gann.gradcheck(spn.hclt(noisyCopies(50, { 0, 1, 1, 3 }), { hidden = 2 }):double(),
      gann.LongTensor { { 1, 0, 1, 1 } })
  end)

  it('carry their structure through loadState and clone', function()
    local x = noisyCopies(200, { 0, 1, 1, 1, 4, 2 })
    for model, other in pairs {
      [rat(6, 'Bernoulli')] = rat(6, 'Bernoulli'),
      [spn.hclt(x, { hidden = 3 })] = spn.HiddenTree { in_features = 6, hidden = 3 },
    } do
      assert.is_true(model(x):dist(other(x)):item() > 0.1)
      assertClose(model(x), other:loadState(model:state())(x), 0)
      assertClose(model(x), model:clone()(x), 0)
    end
  end)

  it('keep no circuit for a rate of dropout that has gone', function()
    support.emptyCache()
    local regions, x = rat(200), gann.randn(2, 200)
    local layered = helpers.randomStack(spn.Normal { in_features = 200, multiplicity = 2 }, 2):float()
    local function heldAfter(first, last)
      for step = first, last do
        regions.dropout, layered.modules[3].dropout = 1 / step, 1 / step
        gann.scope(function() return regions(x):sum():item() + layered(x):sum():item() end)
      end
      return support.settledBytes()
    end
    local before = heldAfter(2, 10)
    assert.is_true(heldAfter(11, 60) - before < 1e5)
  end)

  it('refuse a dropout that they would ignore', function()
    local tree = spn.HiddenTree { in_features = 3, hidden = 2 }
    local product = spn.Product { in_features = 2, cardinality = 2 }
    support.assertRaises(function()
      tree.dropout = 0.5
      tree(gann.zeros(1, 3))
    end, 'dropout')
    support.assertRaises(function()
      product.dropout = 0.5
      product(gann.zeros(1, 2, 3))
    end, 'dropout')
  end)

  it('follow a tree of regions, and quarter an image', function()
    local nested = spn.RegionTree { regions = { { 1, 3 }, { 2, { 4, 5 } } }, channels = 3, classes = 2,
      leaf = 'Bernoulli' }
    assert.same({ 0, 1, 1, 3, 2, 3, 2, 4, 4 }, nested.parents:totable())
    assertClose({ { 1, 1 } }, nested(helpers.allStates(5, 2):float()):exp():sum(1), 1e-5)
    local homes = spn.QuadTree { height = 3, width = 4, colours = 2, channels = 2 }.parents
    local regions = homes:size(1) - 24
    assertClose(homes:narrow(1, regions + 1, 12), homes:narrow(1, regions + 13, 12), 0)
    assert.same({ 2, 2, 3, 3, 2, 2, 3, 3, 4, 4, 5, 5 }, homes:index(1, homes:narrow(1, regions + 1, 12)):totable())
    for message, given in pairs { ['feature 2 occurs twice'] = { 1, 2, { 2 } }, ['has feature 2'] = { 1, 3 },
      empty = { 1, {} } } do
      support.assertRaises(function() spn.RegionTree { regions = given, channels = 2 } end, message)
    end
    support.assertRaises(function() spn.Mixture { rat(4), rat(5) } end, 'has 5 features')
    support.assertRaises(function() spn.Mixture { rat(4, 'Normal', 2) } end, 'one channel')
  end)

  it('refuse a structure that is not valid', function()
    local tooDeep = { in_features = 7, depth = 3, repetitions = 1, sums = 1, leaves = 1 }
    support.assertRaises(function() spn.RatSpn(tooDeep) end, 'depth of 3 needs at least 8 features')
    support.assertRaises(function() rat(3, { 'Normal', 'Beta' }) end, 'cover 2 features, not 3')
    support.assertRaises(function() rat(4, { 'MultivariateNormal', cardinality = 2 }) end, 'multivariate')
    local model, tree, x = rat(3), spn.HiddenTree { in_features = 3, hidden = 2 }, gann.zeros(1, 3)
    model.order:fill(1)
    support.assertRaises(function() model(x) end, 'permutation')
    for message, parents in pairs { cycle = { 0, 3, 2 }, ['outside 1 to 3'] = { 0, 1, 9 }, root = { 2, 1, 1 } } do
      tree.parents:copy(gann.LongTensor(parents))
      support.assertRaises(function() tree(x) end, message)
    end
  end)
end)
