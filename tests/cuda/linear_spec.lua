local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
local outliers = require 'tests.outliers'
local steps = require 'tests.steps'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local pick = cuda.pick

local function assertMatches(model, shape, dtype)
  cuda.assertModuleMatchesCpu(model:to(dtype), gann.randn(shape):to(dtype))
end

describe('linear layers on the GPU', function()
  it('convolve with any stride, dilation, padding and groups', function()
    cuda.trials(30, function(trial)
      local function pair(most) return { math.random(most), math.random(most) } end
      local groups = math.random(3)
      local options = { padding = pick { 'same', 'valid' }, groups = groups }
      options[pick { 'strides', 'dilation_rate' }] = pair(2)
      local layer = upstride.type0.Conv2D(groups * math.random(3), trial % 5 == 0 and 1 or pair(3), options)
      assertMatches(layer, { 2, groups * math.random(3), math.random(5, 7), math.random(5, 7) },
        trial % 3 == 0 and 'float64' or 'float32')
    end)
  end)

  it('convolve with padding wider than the kernel, which the simulated cuDNN declines', function()
    local before = gann.cuda.fallbacks()
    assertMatches(nn.SpatialConvolution(2, 3, 2, 2, 1, 2, 3, 3), { 2, 2, 4, 5 }, 'float32')
    if cuda.simulator then assert.equal(3, gann.cuda.fallbacks() - before) end
  end)

  it('leave common convolutions to cuDNN', function()
    local before = gann.cuda.fallbacks()
    for _, options in ipairs { {}, { strides = 2 }, { groups = 4 }, { groups = 8 }, { dilation_rate = 2 } } do
      options.padding = 'same'
      assertMatches(upstride.type0.Conv2D(8, 3, options), { 2, 8, 6, 6 }, 'float32')
    end
    assert.equal(0, gann.cuda.fallbacks() - before)
  end)

  if cuda.simulator then
    it('raise a call that cuDNN finds malformed', function()
      cuda.controls.cudnn_status = 2000
      finally(function() cuda.controls.cudnn_status = 0 end)
      local layer = nn.SpatialConvolution(1, 1, 2, 9):cuda()
      support.assertRaises(function() layer(gann.ones(1, 1, 11, 3):cuda()) end, 'cuDNN failed: a bad parameter')
    end)
  end

  it("sum a weight's gradient over many cells in slices", function()
    assertMatches(upstride.type0.Conv1D(6, 1, { groups = 2 }), { 1, 4, 1031 }, 'float32')
    assertMatches(upstride.type0.Conv1D(4, 2, { groups = 2 }), { 1, 6, 513 }, 'float64')
  end)

  it('give the same gradients twice from the forms that the forward pass keeps, with or without a bias', function()
    for _, bias in ipairs { true, false } do
      local layer = upstride.type2.Dense(32, { use_bias = bias, activation = 'relu' })
      layer:buildFor(gann.zeros(4, 32))
      cuda.assertMatchesCpu(function(x)
        local own = layer:clone():to(nil, x:device())
        local y = gann.sin(own(x:requiresGrad())):sum()
        return { gann.grad(y, x, { retain_graph = true }), unpack(gann.grad(y, { x, own:trainable()[1] })) }
      end, gann.randn(4 * 300, 32))
    end
  end)

  it('multiply in every algebra, with what a container fuses', function()
    for i, blades in ipairs { 1, 2, 4, 8 } do
      local layers, dtype = upstride['type' .. i - 1], cuda.REALS[i % 2 + 1]
      assertMatches(layers.Dense(3), { 2 * blades, 5 }, dtype)
      assertMatches(layers.Conv2DTranspose(2, 3, { strides = 2, padding = 'same' }), { blades, 1, 2, 3 }, 'float32')
      assertMatches(nn.Sequential(layers.TF2Upstride(), layers.Conv2D(2, 2), layers.Activation('relu'),
        layers.Conv2D(2, 2), layers.Upstride2TF()), { 2, 1, 4, 3 }, dtype)
    end
  end)

  it('take the fewest products for wide and for depthwise layers, in any signature', function()
    local signatures = { { 1 }, { 0, 1 }, { 0, 2 }, { 1, 1 }, { 1, 0, 1 }, { 3 }, { 0, 3 }, { 3, 0, 1 }, { 0, 0, 2 } }
    cuda.trials(#signatures, function(trial)
      local layers = upstride.layers(upstride.Algebra { signature = signatures[trial] })
      local blades, dtype = layers.algebra.size, cuda.REALS[trial % 2 + 1]
      local function width() return (blades > 4 and signatures[trial][1] == 3 and 16 or 32) + pick { 0, 0, 1, 4 } end
      assertMatches(layers.Dense(width(), { activation = 'relu' }), { 2 * blades, width() }, dtype)
      assertMatches(layers.Conv1D(2 * width(), 2, { groups = 2 }), { blades, 2 * width(), 3 }, 'float32')
      assertMatches(layers.Conv2DTranspose(width(), { 1, 2 }), { blades, width(), 1, 2 }, 'float32')
      assertMatches(layers.DepthwiseConv2D(pick { 1, 3 }, { padding = 'same', depth_multiplier = pick { 1, 2, 5 } }),
        { blades, pick { 3, 4 }, 3, 4 }, dtype)
      assertMatches(nn.Sequential(layers.TF2Upstride(), layers.Conv2D(4, 2, { groups = 2 }), layers.Conv2D(4, 1),
        layers.Upstride2TF()), { 2, 4, 3, 3 }, dtype)
    end)
  end)

  it('convolve volumes', function()
    local options = { strides = { 2, 1, 1 }, padding = 'same', groups = 2 }
    assertMatches(upstride.type1.Conv3D(4, { 3, 2, 2 }, options), { 2, 4, 5, 3, 3 }, 'float32')
    assertMatches(upstride.type1.Conv3DTranspose(4, { 3, 2, 2 }, options), { 2, 4, 2, 3, 2 }, 'float64')
  end)

  it('run the steps after a product', function()
    local cases = {
      { upstride.type0, 'Dense', { 4 }, { 3, 8 } },
      { upstride.type1, 'Conv2D', { 3, 2 }, { 2, 2, 3, 4 } },
      { upstride.type2, 'Dense', { 32 }, { 2, 32 } },
    }
    for n, case in ipairs(cases) do
      for _, list in ipairs(steps.LISTS) do
        local dtype = cuda.REALS[n == 2 and 2 or 1]
        local actual = steps.run(case, list, true, dtype, 'cuda')
        for name, tensor in pairs(steps.run(case, list, false, dtype)) do
          support.assertClose(tensor, actual[name], 2e-5)
        end
      end
    end
  end)

  it('keep a no-data value from the blades that do not depend on it', function()
    local dual = upstride.layers(upstride.Algebra { signature = { 0, 0, 1 } })
    for _, case in ipairs {
      { upstride.type2, 'Dense', { 32 }, { 2, 32 } },
      { upstride.type1, 'DepthwiseConv2D', { 3, { padding = 'same', activation = 'relu' } }, { 2, 2, 3, 4 } },
      { dual, 'Conv2D', { 4, 2, { strides = { 2, 1 }, padding = 'same', groups = 2 } }, { 2, 4, 5, 3 } },
      { dual, 'Conv2DTranspose', { 2, 2 }, { 1, 2, 2, 3 } },
    } do
      for _, trial in ipairs(outliers.trials(unpack(case))) do
        outliers.assertAlike(support.with({ kernels = 'plain' }, trial), trial('cuda'), case[2])
      end
    end
  end)

  it('take an input that is not aligned', function()
    local layer = upstride.layers(upstride.type0.algebra, { data_format = 'channels_last' }).Conv2D(4, 2)
    cuda.assertMatchesCpu(function(flat)
      return layer:to(nil, flat:device())(flat:narrow(1, 2, 72):view(2, 3, 3, 4))
    end, gann.randn(80))
  end)
end)

describe('the precision of products', function()
  after_each(function() gann.cuda.setPrecision('float32') end)

  local function errorOf(model, x)
    local exact = model:clone():double()(x:double())
    return (model:clone():cuda()(x:cuda()):cpu():double() - exact):norm():item() / exact:norm():item()
  end

  it('is true float32 unless it is lowered', function()
    gann.manualSeed(1)
    local shapes = { [nn.Linear(64, 64)] = { 64, 64 }, [nn.SpatialConvolution(8, 8, 3, 3)] = { 2, 8, 8, 8 } }
    for model, shape in pairs(shapes) do
      local x = gann.randn(shape)
      gann.cuda.setPrecision('float32')
      assert.is_true(errorOf(model, x) < 5e-6)
      for precision, bound in pairs { tf32 = 2e-3, bf16 = 1e-2 } do
        gann.cuda.setPrecision(precision)
        assert.is_true(errorOf(model, x) < bound)
        -- A GPU may round, and the simulator always does.
        if cuda.simulator then assert.is_true(errorOf(model, x) > 1e-4) end
      end
    end
  end)

  it('leaves float64 alone', function()
    gann.cuda.setPrecision('bf16')
    cuda.assertMatchesCpu(gann.mm, support.randn(9, 20), support.randn(20, 7))
  end)
end)
