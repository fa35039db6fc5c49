local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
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

  it('convolve with padding wider than the kernel', function()
    assertMatches(nn.SpatialConvolution(2, 3, 2, 2, 1, 2, 3, 3), { 2, 2, 4, 5 }, 'float32')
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
end)

describe('the precision of products', function()
  after_each(function() gann.cuda.setPrecision('float32') end)

  local function errorOf(model, x)
    local exact = model:clone():double()(x:double())
    return (model:clone():cuda()(x:cuda()):cpu():double() - exact):norm():item() / exact:norm():item()
  end

  it('is true float32 unless it is lowered', function()
    gann.manualSeed(1)
    for model, shape in pairs { [nn.Linear(64, 64)] = { 64, 64 }, [nn.SpatialConvolution(8, 8, 3, 3)] = { 2, 8, 8, 8 } } do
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
