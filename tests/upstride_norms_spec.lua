local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local complex, quaternion = upstride.type1, upstride.type2
local pga = upstride.layers(upstride.Algebra { signature = { 3, 0, 1 } })
local SPACES = { upstride.type0, complex, quaternion, upstride.type3, pga }

-- Builds the model on x, and moves its state away from the special values that it starts with.
local function scrambled(model, x)
  model:to(x:dtype()):forward(x)
  for name, tensor in pairs(model:state()) do
    if not name:find('running') then tensor:detach():add(tensor:detach():clone():normal(0, 0.7)) end
  end
  return model
end

-- One channel's blades, as (blades, samples).
local function bladesOf(x, blades, channel) return x:select(2, channel):view(blades, -1):double() end

local function covariance(rows)
  local centred = rows - rows:mean(2)
  return centred * centred:t() / rows:size(2)
end

local function isFinite(x) return gann.abs(x):lt(math.huge):all() end

describe('BatchNormalization', function()
  before_each(function() gann.manualSeed(1) end)

  it('normalises each blade of each channel, and tracks the unbiased variance', function()
    local x = gann.Tensor { { 1 }, { 3 }, { 10 }, { 30 } }
    local norm = complex.BatchNormalization { epsilon = 1e-12 }
    assertClose({ { -1 }, { 1 }, { -1 }, { 1 } }, norm(x))
    assertClose({ { 0.2 }, { 2 } }, norm.running_mean)
    assertClose({ { 1.1 }, { 20.9 } }, norm.running_var)
    assertClose(0.8 / math.sqrt(1.1), norm:evaluate()(x)[1][1])
    assertClose({ { 0.2 }, { 2 } }, norm.running_mean)
  end)

  it('keeps its accuracy far from zero, even when the first pixel is an outlier', function()
    local x = gann.randn(4 * 16, 3, 16, 16) + 1e5
    x[{ 1, {}, 1, 1 }] = 1e5 + 300
    for _, Norm in ipairs { quaternion.BatchNormalization, quaternion.BatchNormalizationH } do
      local exact, single = support.passThrough(Norm():double(), x:double()), support.passThrough(Norm(), x)
      for name, tensor in pairs(exact) do assertClose(tensor, single[name], 2e-5) end
    end
  end)

  it('keeps finite statistics on one sample, and on none', function()
    for _, Norm in ipairs { quaternion.BatchNormalization, quaternion.Whitening } do
      for _, rows in ipairs { 4, 0 } do
        local norm, x = Norm(), gann.randn(rows, 3)
        assertClose(gann.zeros(rows, 3), norm:forward(x))
        assertClose(gann.zeros(rows, 3), norm:backward(x, gann.ones(rows, 3)), 1e-4)
        for _, tensor in pairs(norm:state()) do assert.is_true(isFinite(tensor)) end
      end
    end
  end)

  it('gives one result for both data formats and any strides', function()
    local x = randn(8, 3, 4, 5)
    local expected = quaternion.BatchNormalization():double()(x)
    assert.same({ 60, 1, 15, 3 }, { unpack(expected:stride()) })
    for _, given in ipairs { { data_format = 'channels_last' }, { axis = -1 } } do
      local last = quaternion.BatchNormalization(given):double()
      assertClose(expected, last(x:permute(1, 3, 4, 2)):permute(1, 4, 2, 3), 1e-12)
    end
    assertClose(expected:view(8, 3, 20), quaternion.BatchNormalization():double()(x:view(8, 3, 20)), 1e-12)
    assertClose(expected:view(8, 3, 2, 2, 5), quaternion.BatchNormalization():double()(x:view(8, 3, 2, 2, 5)), 1e-12)
  end)

  it('has optional and initialisable gamma and beta', function()
    local x = randn(8, 3)
    local bare = complex.BatchNormalization { center = false, scale = false }:double()
    assertClose(complex.BatchNormalization():double()(x), bare(x))
    assert.equal(0, bare:parameterCount())
    assert.is_true(gann.gradcheck(bare, x))
    local flat = complex.BatchNormalization { gamma_initializer = 'zeros', beta_initializer = 'ones' }:double()
    assertClose(gann.ones(8, 3), flat(x))
  end)

  it('names what is wrong with its input', function()
    local norm = quaternion.BatchNormalization()
    assertRaises(function() norm(gann.ones(6, 3)) end, '6x3', 'multiple of 4')
    assertRaises(function() norm(gann.ones(8)) end, 'a channel axis')
    norm(gann.ones(8, 3))
    assertRaises(function() norm(gann.ones(8, 5)) end, '5 channels', '4x3')
    assertRaises(function() norm(gann.ones(8, 3):double()) end, 'float64')
    assertRaises(function() quaternion.BatchNormalization { momentum = 2 } end, 'momentum')
    assertRaises(function() quaternion.BatchNormalization { epsilon = 0 }(gann.ones(8, 3)) end, 'epsilon')
    assertRaises(function() quaternion.BatchNormalizationC() end, '2 blades', 'Whitening')
  end)
end)

describe('whitening', function()
  before_each(function() gann.manualSeed(1) end)

  it('starts by giving mixed blades the covariance I / N, in any algebra', function()
    for _, layers in ipairs(SPACES) do
      local n = layers.algebra.size
      local x = ((gann.eye(n) * 3 + gann.rand(n, n)) * gann.randn(n, 400) + 3):view(n * 200, 2)
      local y = layers.Whitening()(x)
      for channel = 1, 2 do assertClose(gann.eye(n) / n, covariance(bladesOf(y, n, channel)), 1e-4) end
    end
  end)

  it('evaluates before any training', function()
    local x = gann.randn(8, 3)
    assertClose(x / 2, quaternion.BatchNormalizationH():evaluate()(x), 1e-4)
  end)

  it('stays finite on blades that are zero or proportional', function()
    for _, layers in ipairs { complex, quaternion, upstride.type3 } do
      local n = layers.algebra.size
      for _, blades in ipairs { gann.eye(n, 1), gann.ones(n, 1), gann.randn(n, 1) } do
        for _, t in ipairs { gann.Tensor { 1, -1 }, gann.Tensor { 1e4, -1e4 }, gann.randn(500) * 1e4 } do
          local norm, x = layers.Whitening(), gann.cmul(blades, t):view(-1, 1)
          for name, tensor in pairs(support.passThrough(norm, x)) do assert.is_true(isFinite(tensor), name) end
          assert.is_true(gann.abs(norm.output):max() < 10)
          assert.is_true(isFinite(norm:evaluate()(x)))
        end
      end
    end
  end)
end)

describe('every norm', function()
  local function stack(layers, Norm, slope, pool)
    local model = nn.Sequential(Norm())
    if slope then model:add(layers.LeakyReLU(slope)) end
    return pool and model:add(layers.MaxPooling2D(unpack(pool))) or model
  end

  it('has the right gradients in both modes, fused with what follows', function()
    gann.manualSeed(1)
    for i = 1, 4 do
      local layers = SPACES[i]
      local x = randn(layers.algebra.size * 2, i < 4 and 2 or 1, 3, 3)
      for _, Norm in ipairs { layers.BatchNormalization, layers.Whitening } do
        local model = scrambled(stack(layers, Norm, 0.1, {}), x)
        assert.is_true(gann.gradcheck(model, x))
        assert.is_true(gann.gradcheck(model:evaluate(), x))
      end
    end
  end)

  -- Ways to follow a norm: pools that fuse, with and without leftover pixels, and pools that cannot.
  local POOLS = { false, {}, {}, { { 3, 1 } }, { 3 }, { 3, { strides = 2 } }, { 2, { padding = 'same' } } }
  local CHANNELS = { 1, 2, 3, 5, 8, 12, 16, 17, 37 }

  local function randomCase(seed)
    gann.manualSeed(seed)
    local function draw(low, high) return gann.LongTensor(1):random(low, high):item() end
    local layers = SPACES[draw(1, #SPACES)]
    local n = layers.algebra.size
    local shape = { n * draw(2, 3), CHANNELS[draw(1, n > 4 and 5 or #CHANNELS)], draw(3, 7), draw(3, 13) }
    if seed % 10 == 0 then shape = { n * math.ceil(24 / n), 7, 21, 29 } end -- enough for three threads
    local x = (randn(shape) + 2):to(seed % 3 == 0 and 'float64' or 'float32')
    local Norm = draw(1, 3) == 1 and layers.Whitening or layers.BatchNormalization
    local model = scrambled(stack(layers, Norm, ({ 0, 0.2, false })[draw(1, 3)], POOLS[draw(1, #POOLS)]), x)
    return draw(1, 4) == 1 and model:evaluate() or model, x, x:dtype() == 'float64' and 1e-10 or 1e-4
  end

  it('gives the same with tuned kernels as with plain ones', function()
    for seed = 1, 60 do
      local model, x, tolerance = randomCase(seed)
      support.assertTunedMatchesPlain(function() return support.passThrough(model:clone(), x) end, tolerance, seed)
    end
  end)

  local function assertFusionAgrees(model, x, tolerance)
    local fused = support.passThrough(model:clone(), x)
    for name, tensor in pairs(support.with({ fusion = false }, support.passThrough, model:clone(), x)) do
      assertClose(tensor, fused[name], tolerance)
    end
  end

  it('gives the same fused as unfused', function()
    for seed = 101, 139 do assertFusionAgrees(randomCase(seed)) end
  end)

  it('gives the same gradients when they are recorded, and moves the statistics once', function()
    local function slopes(model, x, records)
      x = x:clone():requiresGrad()
      local loss = gann.sin(model(x)):sum()
      gann.noGrad(model.forward, model:training(), x * 2) -- which moves the statistics that the first one read
      local results = gann.grad(loss, { x, unpack(model:trainable()) }, { create_graph = records })
      return results, model:get(1).running_mean
    end
    for seed = 201, 239 do
      local model, x, tolerance = randomCase(seed)
      local expected, mean = slopes(model:clone(), x, false)
      local recorded, recordedMean = slopes(model:clone(), x, true)
      support.assertAllClose(expected, recorded, tolerance, seed)
      assertClose(mean, recordedMean, 0)
    end
  end)

  it('records the gradient of proportional blades, and of an empty batch', function()
    for _, x in ipairs { gann.randn(6, 3):mul(100):repeatTensor(4, 1), gann.zeros(0, 3) } do
      local y = quaternion.Whitening()(x:requiresGrad())
      local slope = gann.grad(gann.sin(y):sum(), x, { create_graph = true })
      assert.is_true(slope:isSameSizeAs(x) and slope:isfinite():all())
    end
  end)

  it('breaks ties the same way fused as unfused, whatever the sign of gamma', function()
    gann.manualSeed(1)
    local x = gann.zeros(4, 3, 6, 6):random(0, 2)
    local model = stack(complex, complex.BatchNormalization, 0, {})
    model:forward(x)
    model:get(1).gamma:copy(gann.Tensor { 1, 0, -1 })
    model:get(1).beta:fill(0.5)
    assertFusionAgrees(model, x, 1e-5)
  end)

  it('lets NaN through a fused pool', function()
    local x = gann.Tensor { { { { 5, 0 / 0, 1, 1 }, { 2, 7, 1, 1 } } } }
    local model = stack(upstride.type0, upstride.type0.BatchNormalization, 0, {}):evaluate()
    assertClose({ { { { 0 / 0, 1 } } } }, model(x), 1e-3)
  end)

  it("runs a user's subclass of the layers that it would fuse", function()
    local Doubled = nn.class('DoubledPool', nn.SpatialMaxPooling)
    function Doubled:forward(x) return nn.SpatialMaxPooling.updateOutput(self, x) * 2 end
    local x = gann.randn(2, 3, 4, 4)
    local plain = nn.Sequential(nn.SpatialBatchNormalization(3), nn.SpatialMaxPooling(2, 2))
    assertClose(plain(x) * 2, nn.Sequential(nn.SpatialBatchNormalization(3), Doubled(2, 2))(x), 1e-5)
  end)
end)
