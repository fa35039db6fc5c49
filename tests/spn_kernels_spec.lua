local gann = require 'gann'
local helpers = require 'tests.spn_support'
local leaves = require 'gann.spn.leaves'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose = support.assertClose

local function normal(features, channels) return spn.Normal { in_features = features, multiplicity = channels } end

-- What a batch gives when its own gradient is not wanted, which lets threads share out the branches.
-- Trains the model.
local function learnFrom(model, x)
  local results = { output = model(x) }
  results.output:backward(gann.range(1, results.output:nElement()):double():cos():viewAs(results.output):typeAs(x))
  for name, gradient in pairs(model:gradients()) do results['gradient of ' .. name] = gradient end
  results.score = gann.noGrad(spn.logLikelihood, model, x:narrow(1, 1, 1))
  results.mean = spn.moments(model, x)
  spn.em(model, x, { epochs = 1, batch_size = math.huge, step = 0.5, smoothing = 0.1 })
  for name, tensor in pairs(model:state()) do results[name] = tensor end
  return results
end

describe('the tuned kernels of circuits', function()
  local function randomModel(seed)
    local features, channels = 4 + helpers.pick(12), helpers.pick(seed % 2 == 0 and 19 or 6)
    local columns = {}
    for i = 1, features do columns[i] = helpers.FAMILIES[(i + seed) % #helpers.FAMILIES + 1] end
    if seed % 4 == 0 then return spn.HiddenTree { in_features = features, hidden = channels, leaf = columns } end
    if seed % 4 == 1 then
      return spn.RatSpn { in_features = features, depth = 2, repetitions = 3, sums = helpers.pick(9), leaves = channels,
        classes = 3, leaf = columns, dropout = seed % 8 == 1 and 0.4 or 0 }
    end
    columns[1] = { 'MultivariateNormal', in_features = 3, cardinality = 3 }
    return helpers.randomStack(spn.Mixed { multiplicity = channels, leaves = columns }, 11, seed % 8 == 3 and 0.4 or 0)
  end

  for seed = 1, 12 do
    it('match the plain ones on random circuit ' .. seed, function()
      gann.manualSeed(seed)
      local model = helpers.perturb(randomModel(seed):double(), 0.2)
      local x = helpers.hide(spn.sample(model, helpers.pick(seed > 8 and 150 or 40)), 0.3)
      for _, dtype in ipairs { 'float64', 'float32' } do
        local data = x:to(dtype)
        model:to(dtype)
        support.assertTunedMatchesPlain(function()
          local results = support.passThrough(model, data)
          results.moments = spn.posterior(model, data, { values = { 0.5, 1 } })
          if dtype == 'float64' then results.mpe, results.sample = spn.mpe(model, data), spn.sample(model, data) end
          return results
        end, dtype == 'float64' and 1e-10 or 2e-4, seed)
      end
    end)
  end

  local function bushyModel(seed)
    local features, channels = 64 + helpers.pick(60), helpers.pick(seed % 2 == 0 and 6 or 11)
    local leaf = ({ 'Normal', 'Bernoulli', { 'Categorical', categories = 3 } })[seed % 3 + 1]
    if seed % 2 == 0 then
      return spn.RatSpn { in_features = features, depth = 3, repetitions = 2 + helpers.pick(4), sums = helpers.pick(7),
        leaves = channels, classes = 2, leaf = leaf, dropout = seed == 4 and 0.3 or 0 }
    end
    return helpers.randomStack(leaves.choose(leaf, channels, features), 9)
  end

  for seed = 1, 6 do
    it('match the plain ones on the branches of bushy circuit ' .. seed, function()
      gann.manualSeed(seed)
      local model = bushyModel(seed)
      local x = helpers.hide(spn.sample(model, seed > 4 and 130 + helpers.pick(100) or helpers.pick(70)), 0.2)
      for dtype, tolerance in pairs { float64 = 1e-10, float32 = 2e-4 } do
        support.assertTunedMatchesPlain(function() return learnFrom(model:clone():to(dtype), x:to(dtype)) end,
          tolerance, seed)
      end
    end)
  end

  for seed = 1, 8 do
    it('match the plain ones where few columns or none have missing values, in circuit ' .. seed, function()
      gann.manualSeed(seed)
      local features = 12 + helpers.pick(30)
      local model = helpers.perturb(spn.RatSpn { in_features = features, depth = 2, repetitions = helpers.pick(2),
        sums = 2 * seed + helpers.pick(3), leaves = 5 * seed - helpers.pick(4), classes = 1 + helpers.pick(17),
        leaf = 'Normal' }:double(), 0.2)
      local x = support.randn(30 + helpers.pick(50), features)
      if seed % 2 == 0 then x[helpers.pick(30)][helpers.pick(features)] = helpers.NAN end
      for dtype, tolerance in pairs { float64 = 1e-10, float32 = 2e-4 } do
        support.assertTunedMatchesPlain(function() return support.passThrough(model:clone():to(dtype), x:to(dtype)) end,
          tolerance, seed)
      end
    end)
  end

  it('match the plain ones on Normal leaves that are very narrow or very wide', function()
    for _, scale in ipairs { 1e-22, 1e-4, 1e22 } do
      gann.manualSeed(1)
      local layer = spn.Normal { in_features = 8, multiplicity = 16, min_std = 1e-30 }
      local model = helpers.stack(layer, { { 'product', 8 }, { 'sum', 2 } }):float()
      gann.noGrad(function()
        layer.mean:mul(scale)
        layer.log_std:add(math.log(scale))
      end)
      local x = gann.randn(40, 8):mul(scale)
      support.assertTunedMatchesPlain(function()
        model:zeroGradParameters()
        model(x):sum():backward()
        return { means = layer.mean:grad() * scale, spreads = layer.log_std:grad():clone() }
      end, 1e-3)
    end
  end)

  it('match the plain ones on sums of more inputs than one chunk', function()
    gann.manualSeed(1)
    local model = helpers.stack(normal(4, 37), { { 'cross' }, { 'sum', 35 }, { 'product', 2 }, { 'sum', 5 } }):float()
    local x = helpers.hide(gann.randn(21, 4), 0.2)
    support.assertTunedMatchesPlain(function() return support.passThrough(model, x) end, 2e-5)
  end)

  it('match the plain ones on values that are no category', function()
    local x = gann.Tensor { -1, -0.5, 0, 0.5, 1, 2, 2.5, 3, 1e30, math.huge, -math.huge, helpers.NAN }:view(-1, 1)
    for _, leaf in ipairs { 'Bernoulli', { 'Categorical', categories = 3 } } do
      local model = leaves.choose(leaf, 2, 1)
      support.assertTunedMatchesPlain(function() return support.passThrough(model, x) end)
    end
  end)

  it('match the plain ones where weights and inputs underflow', function()
    for dtype, spread in pairs { float32 = 100, float64 = 1000 } do
      gann.manualSeed(1)
      local model = helpers.stack(normal(4, 3), { { 'cross' }, { 'sum', 3 }, { 'product', 2 }, { 'sum', 2 } }):to(dtype)
      for _, layer in ipairs { model.modules[3], model.modules[5] } do layer.logits:mul(spread) end
      local x = support.randn(40, 4):mul(spread):to(dtype)
      support.assertTunedMatchesPlain(function() return support.passThrough(model, x) end,
        dtype == 'float64' and 1e-9 or 5e-3)
    end
  end)

  it('match the plain ones on a batch that is too large to keep whole #slow', function()
    gann.manualSeed(1)
    local model = helpers.randomStack(normal(300, 3), 3, 0.1)
    local x = helpers.hide(support.randn(600, 300), 0.1)
    support.assertTunedMatchesPlain(function() return support.passThrough(model, x) end, 1e-10)
    support.assertTunedMatchesPlain(function() return learnFrom(model:clone(), x) end, 1e-10)
  end)

  it('compute their values again if the blocks change before the backward pass', function()
    gann.manualSeed(1)
    local model, x = helpers.randomStack(normal(9, 3), 4, 0.3), support.randn(50, 9)
    gann.manualSeed(2)
    local expected = support.passThrough(model, x)
    gann.manualSeed(2)
    local output = support.with({ kernels = 'plain' }, model.forward, model, x)
    assertClose(expected.gradInput, model:backward(x,
      gann.range(1, output:nElement()):double():sin():viewAs(output):double()),
      1e-12)
  end)
end)
