local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local pick, matches = cuda.pick, cuda.assertModuleMatchesCpu
local SPACES = { upstride.type0, upstride.type1, upstride.type2, upstride.type3 }

local function images(layers, batch, channels, height, width, dtype)
  return gann.randn(layers.algebra.size * batch, channels, height, width):to(dtype)
end

-- A norm whose parameters and statistics have left their first values.
local function unsettled(model, x)
  gann.noGrad(function()
    model:to(x:dtype())(x)
    for _, parameter in ipairs(model:parameters()) do parameter:add(parameter:clone():uniform(-0.2, 0.2)) end
  end)
  return model
end

describe('norms on the GPU', function()
  it('agree in both modes, with any rectifier and a pool behind', function()
    cuda.trials(24, function(trial)
      local layers, dtype = SPACES[trial % 4 + 1], trial % 3 == 0 and 'float64' or 'float32'
      local norm = layers[trial > 10 and 'Whitening' or 'BatchNormalization'] {
        center = trial % 5 > 0, scale = trial % 7 > 0,
      }
      local model = nn.Sequential(norm, pick { nn.Identity(), layers.ReLU(), layers.LeakyReLU(0.2) })
      if trial % 6 == 1 then model:add(layers.MaxPooling2D()) end
      local x = images(layers, math.random(2, 3), pick { 1, 3, 4, 8 }, math.random(4, 6), math.random(4, 6), dtype)
      matches(unsettled(model, x), x)
      matches(model:evaluate(), x)
    end)
  end)

  it('pool odd images with ties, under scales of either sign', function()
    cuda.trials(6, function(trial)
      local layers, channels = SPACES[trial % 3 + 1], pick { 3, 4, 8 }
      local model = nn.Sequential(layers.BatchNormalization(), layers.LeakyReLU(0.2),
        layers.MaxPooling2D { math.random(3), math.random(2, 3) })
      local x = images(layers, 2, channels, math.random(5, 7), math.random(5, 7), cuda.REALS[trial % 2 + 1])
      x:random(0, 3)
      gann.noGrad(function() unsettled(model, x):parameters()[1]:normal() end)
      matches(model, x)
      matches(model:evaluate(), x)
    end)
  end)

  it('whiten sixteen blades', function()
    gann.manualSeed(1)
    local layers = upstride.layers(upstride.Algebra { signature = { 3, 0, 1 } })
    local x = images(layers, 4, 2, 5, 5, 'float64')
    matches(unsettled(layers.Whitening(), x), x)
  end)

  it('keep their accuracy over many pixels far from zero', function()
    gann.manualSeed(1)
    local x, model = gann.randn(3, 4, 70, 71):add(1000), nn.SpatialBatchNormalization(4)
    support.assertClose(model:clone():double()(x:double()), model:clone():cuda()(x:cuda()), 2e-6)
    matches(model, x, 1e-4)
  end)

  it('take an input that is not aligned', function()
    cuda.assertMatchesCpu(function(flat)
      local x = flat:narrow(1, 2, 96):view(24, 4)
      return nn.BatchNormalization(4):to(nil, x:device())(x)
    end, gann.randn(100))
  end)

  it('pool volumes, and adaptively', function()
    local layers = upstride.type1
    for _, layer in ipairs {
      layers.MaxPooling3D(2, { padding = 'same' }), layers.ModulusPooling3D(), layers.GlobalAveragePooling3D(),
      layers.AdaptiveMaxPooling3D { 2, 3, 4 }, layers.AdaptiveAveragePooling3D { 2, 3, 4 }, layers.ZReLU(),
    } do
      cuda.assertModuleMatchesCpu(layer, gann.randn(2, cuda.pick { 3, 4 }, 3, 5, 3))
    end
  end)
end)

describe('pools on the GPU', function()
  it('agree for every kind of window', function()
    cuda.trials(24, function(trial)
      local layers = pick(SPACES)
      local name = ({ 'MaxPooling2D', 'AveragePooling2D', 'ModulusPooling2D' })[trial % 3 + 1]
      local pool = layers[name]({ math.random(4), math.random(4) },
        { strides = { math.random(3), math.random(3) }, padding = pick { 'same', 'valid' } })
      matches(pool, images(layers, 2, pick { 1, 3, 4, 8 }, math.random(4, 7), math.random(4, 7), pick(cuda.REALS)))
    end)
  end)

  it("pad and round up as Torch7's do", function()
    for _, pool in ipairs { nn.SpatialMaxPooling(3, 3, 2, 2, 1, 1), nn.SpatialAveragePooling(3, 2, 2, 3, 1, 1) } do
      matches(pool:ceil(), gann.randn(2, 4, 6, 8))
    end
  end)

  it('split a large image over blocks', function()
    for _, pool in ipairs { upstride.type0.GlobalAveragePooling2D(), upstride.type0.GlobalMaxPooling2D() } do
      matches(pool, gann.randn(1, 4, 100, 91))
    end
  end)

  it('choose the first of equals, and NaN over all', function()
    local x = gann.zeros(2, 4, 9, 9):random(1, 2)
    x[1][2]:fill(-math.huge)
    x[2]:maskedFill(gann.rand(4, 9, 9):lt(0.1), 0 / 0)
    for _, size in ipairs { 2, 4, 9 } do matches(upstride.type0.MaxPooling2D(size), x) end
  end)
end)

describe('the other layers on the GPU', function()
  it('drop what the CPU drops', function()
    cuda.trials(8, function(trial)
      local layers = SPACES[trial % 4 + 1]
      local dropout = layers[trial > 4 and 'Dropout' or 'SpatialDropout2D'](0.4, { synchronized = trial % 3 == 0 })
      matches(dropout, images(layers, 3, 3, 3, math.random(9), pick(cuda.REALS)))
    end)
  end)

  it('agree', function()
    local layers = upstride.type2
    for i, model in ipairs {
      layers.ModReLU(), layers.UpSampling2D(2), layers.UpSampling2D(2, { interpolation = 'bilinear' }),
      layers.ZeroPadding2D(1), layers.Upstride2TF('max_pool'), layers.Upstride2TF('avg_pool'), nn.PReLU(3),
      nn.Sequential(nn.ConcatTable():add(nn.Identity()):add(nn.Tanh()), layers.GeometricProduct()),
    } do
      local dtype = cuda.REALS[i % 2 + 1]
      matches(model:to(dtype), images(layers, 2, 3, 4, 3, dtype))
    end
  end)
end)
