local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local real, complex, quaternion = upstride.type0, upstride.type1, upstride.type2

local function column(values) return gann.Tensor(values):view(-1, 1) end

local function channelsLast(layers) return upstride.layers(layers.algebra, { data_format = 'channels_last' }) end

before_each(function() gann.manualSeed(1) end)

describe('TF2Upstride', function()
  it('fills the real blade, by either name of the strategy', function()
    local Lift = complex.TF2Upstride
    for _, lift in ipairs { Lift(), Lift('default'), Lift { strategy = 'basic' } } do
      assertClose(column { 1, 2, 0, 0 }, lift(column { 1, 2 }))
    end
    assert.is_true(gann.gradcheck(quaternion.TF2Upstride(), randn(1, 2, 3)))
    assertRaises(function() complex.TF2Upstride('best') end, 'learned')
  end)

  it("may come before one of Torch7's linear layers", function()
    local linear, x = nn.Linear(2, 3), gann.randn(4, 2)
    for _, layers in ipairs { real, complex } do
      assertClose(linear(layers.TF2Upstride()(x)), nn.Sequential(layers.TF2Upstride(), linear)(x))
    end
  end)

  it('leaves the blame with the layer that it fuses with', function()
    local model = nn.Sequential(complex.TF2Upstride(), complex.Conv2D(2, 3), complex.BatchNormalization(),
      complex.MaxPooling2D(2))
    assertRaises(function() model(gann.ones(1, 1, 2, 2)) end, 'layer 2 (upstride.Conv2D)')
    assertRaises(function() model(gann.ones(1, 1, 4, 3)) end, 'layer 4 (upstride.MaxPooling2D)')
  end)

  it('puts RGB into i, j and k', function()
    local pixels = gann.Tensor { { 1, 2, 3 }, { 4, 5, 6 } }
    local expected = gann.Tensor { 0, 0, 1, 4, 2, 5, 3, 6 }:view(8, 1, 1, 1)
    assertClose(expected, quaternion.TF2Upstride('rgb')(pixels:view(2, 3, 1, 1)))
    assertClose(expected, channelsLast(quaternion).TF2Upstride('rgb')(pixels:view(2, 1, 1, 3)))
    assertRaises(function() quaternion.TF2Upstride('rgb')(gann.ones(2, 4, 1, 1)) end, '3 values on axis 2')
    assertRaises(function() complex.TF2Upstride('rgb') end, '3 imaginary blades')
  end)

  it('stacks data that is already complex or vector-valued', function()
    local x = randn(3, 2, 5)
    assertClose(gann.cat(x:select(2, 1), x:select(2, 2), 1), complex.TF2Upstride('stack')(x))
    assertClose(x, nn.Sequential(complex.TF2Upstride('stack'), complex.Upstride2TF('unstack'))(x))
    local vectors = upstride.type3.TF2Upstride('stack', { blades = { '3', '1' } })
    assertClose(column { 0, 8, 0, 7, 0, 0, 0, 0 }, vectors(gann.Tensor { { { 7 }, { 8 } } }))
    assert.is_true(gann.gradcheck(vectors, x))
    assertRaises(function() complex.TF2Upstride('stack', { blades = { '', '' } }) end, 'a blade')
  end)

  it('learns the imaginary blades of vectors, sequences and images', function()
    for _, shape in ipairs { { 4, 2 }, { 2, 2, 4 }, { 2, 2, 3, 3 } } do
      for _, layers in ipairs { quaternion, channelsLast(complex) } do
        local lift, x = layers.TF2Upstride('learned'):double(), randn(shape)
        local y = lift(x)
        assert.equal(layers.algebra.size * x:nElement(), y:nElement())
        assertClose(x, y:narrow(1, 1, shape[1]))
        assert.is_true(y:narrow(1, shape[1] + 1, shape[1]):norm() > 0)
        local loaded = layers.TF2Upstride('learned'):double():evaluate():loadState(lift:state())
        assertClose(lift:evaluate()(x), loaded(x))
      end
    end
    assert.is_true(gann.gradcheck(complex.TF2Upstride('learned'):double(), randn(2, 1, 3, 3)))
    assertClose(column { 1, 2 }, real.TF2Upstride('learned')(column { 1, 2 }))
  end)
end)

describe('Upstride2TF', function()
  local RESULTS = {
    basic = { { 3 }, { -1 } }, default = { { 3 }, { -1 } }, concat = { { 3, 4 }, { -1, 0 } },
    max_pool = { { 4 }, { 0 } }, avg_pool = { { 3.5 }, { -0.5 } }, modulus = { { 5 }, { 1 } },
  }

  it('has six strategies, with gradients, in both data formats', function()
    for strategy, expected in pairs(RESULTS) do
      assertClose(expected, complex.Upstride2TF(strategy)(column { 3, -1, 4, 0 }))
      local x = randn(8, 2, 3, 1)
      assertClose(quaternion.Upstride2TF(strategy)(x),
        channelsLast(quaternion).Upstride2TF(strategy)(x:permute(1, 3, 4, 2)):permute(1, 4, 2, 3))
      assert.is_true(gann.gradcheck(quaternion.Upstride2TF(strategy), x))
      assertRaises(function() quaternion.Upstride2TF(strategy)(gann.ones(6, 1)) end, 'multiple of 4')
    end
  end)

  it('takes the modulus of zero and of huge values', function()
    local modulus, x = complex.Upstride2TF('modulus'), column { 0, 3e30, 0, 4e30 }
    assertClose(column { 0, 5e30 }, modulus:forward(x))
    assertClose(column { 0, 0.6, 0, 0.8 }, modulus:backward(x, column { 1, 1 }))
  end)
end)

describe('activations', function()
  it("have Keras's names", function()
    local AT_MINUS_ONE = {
      relu = 0, linear = -1, elu = -0.632121, selu = -1.111331, sigmoid = 0.268941, hard_sigmoid = 0.3,
      tanh = -0.761594, softplus = 0.313262, softsign = -0.5, swish = -0.268941, gelu = -0.158655,
      exponential = 0.367879,
    }
    for name, value in pairs(AT_MINUS_ONE) do
      assertClose({ { value } }, real.Activation(name)(column { -1 }), 0, 1e-6) -- the table has six decimals
    end
    assertClose({ { 0.25, 0.75 } }, real.Activation('softmax')(gann.Tensor { { 0, math.log(3) } }))
    assertClose(column { -0.3, 2 }, complex.LeakyReLU()(column { -1, 2 }))
    assertClose(column { 0, 2 }, complex.ReLU()(column { -1, 2 }))
    assertClose(column { 1, 2 }, complex.Activation(gann.abs)(column { -1, 2 }))
    assertClose(column { 1, 4 }, complex.Activation(nn.Square())(column { -1, 2 }))
    assertRaises(function() real.Activation('rule') end, 'relu')
  end)

  it('include modReLU, which keeps the direction', function()
    local layer, x = complex.ModReLU { bias = -1 }, column { 3, 0.3, 0, 4, 0.4, 0 }
    assertClose(column { 2.4, 0, 0, 3.2, 0, 0 }, layer:forward(x))
    assertClose(0, layer:backward(x, gann.ones(6, 1))[3][1])
    assert.is_true(gann.gradcheck(quaternion.ModReLU { bias = -1.5 }:double(), randn(8, 3, 2)))
    assert.is_true(gann.gradcheck(channelsLast(complex).ModReLU { bias = 0.5 }:double(), randn(2, 2, 2, 3)))
  end)

  it('ZReLU keeps the multivectors that have no negative blade', function()
    local x = column { 3, -3, 3, 0, 0 / 0, 4, 4, -4, 2, -1 }
    assertClose(column { 3, 0, 0, 0, 0 / 0, 4, 0, 0, 2, -1 }, complex.ZReLU()(x))
    assertClose(column { 1, 0, 2, 0, 3, 0, 4, 0 }, quaternion.ZReLU()(column { 1, 1, 2, 2, 3, 3, 4, -4 }))
    assert.is_true(gann.gradcheck(quaternion.ZReLU(), randn(8, 3, 4) + 1))
  end)
end)

describe('Dropout', function()
  local function disagreements(dropout)
    local y = dropout(gann.ones(2 * 100, 5, 2, 2)):view(2, -1)
    assert.equal(y:nElement(), y:eq(0):sum():item() + y:eq(2):sum():item())
    assert.near(1, y:mean():item(), 0.1)
    return y[1]:ne(y[2]):sum():item() / y:size(2)
  end

  it('drops blades apart, or together if synchronized', function()
    assert.near(0.5, disagreements(complex.Dropout(0.5)), 0.05)
    assert.equal(0, disagreements(complex.Dropout(0.5, { synchronized = true })))
    assert.equal(0, disagreements(complex.SpatialDropout2D { rate = 0.5, synchronized = true }))
  end)

  it('acts only in training, and draws the same on any strides and threads', function()
    local dropout, x = complex.Dropout(0.3, { synchronized = true }), gann.randn(8, 9, 21, 20)
    local function run(input, threads)
      gann.manualSeed(2)
      return support.with({ threads = threads }, dropout, input)
    end
    assert.is_true(run(x, 1):equal(run(x:permute(1, 3, 4, 2):clone():permute(1, 4, 2, 3), 3)))
    assert.is_true(gann.gradcheck(dropout, randn(4, 3, 2)))
    assert.is_true(x:equal(dropout:evaluate()(x)))
  end)
end)

describe('layers that rearrange', function()
  it('flatten and reshape in logical order', function()
    local x = gann.range(1, 24):view(2, 2, 2, 3)
    assertClose(x:view(2, 12), complex.Flatten()(complex.MaxPooling2D(1)(x)))
    assertClose(x:view(2, 4, 3), complex.Reshape { -1, 3 }(x))
    assertClose(gann.zeros(0, 4, 3), complex.Reshape { -1, 3 }(gann.zeros(0, 12)))
    assertRaises(function() complex.Reshape { 5 }(x) end, '12', '5')
  end)

  it('pad', function()
    local x = gann.ones(1, 1, 1, 1)
    assertClose({ { 0, 0, 0 }, { 0, 1, 0 }, { 0, 0, 0 } }, real.ZeroPadding2D()(x)[1][1])
    assertClose({ { 0, 1, 0 } }, real.ZeroPadding2D { 0, 1 }(x)[1][1])
    assertClose({ { 0, 0 }, { 1, 0 } }, channelsLast(real).ZeroPadding2D { { 1, 0 }, { 0, 1 } }(x)[1]:select(3, 1))
    assertRaises(function() real.ZeroPadding2D(-1) end, 'at least 0')
    assertRaises(function() real.ZeroPadding2D()(gann.ones(2, 2)) end, '4 axes')
  end)

  it('upsample', function()
    local x = gann.Tensor { { { { 0, 4 } } } }
    assertClose({ { 0, 0, 0, 4, 4, 4 } }, real.UpSampling2D { 1, 3 }(x)[1][1])
    assertClose({ { 0, 1, 3, 4 }, { 0, 1, 3, 4 } }, real.UpSampling2D { interpolation = 'bilinear' }(x)[1][1])
    local holed = gann.ones(1, 1, 5, 5)
    holed[1][1][3][3] = 0 / 0
    assert.equal(5 * 5, real.UpSampling2D(3, { interpolation = 'bilinear' })(holed):isnan():sum():item())
    for _, interpolation in ipairs { 'nearest', 'bilinear' } do
      local up = channelsLast(complex).UpSampling2D({ 3, 2 }, { interpolation = interpolation })
      assert.is_true(gann.gradcheck(up, randn(2, 2, 3, 2)))
    end
  end)

  it('add and concatenate', function()
    local a, b = randn(4, 2, 3), randn(4, 2, 3)
    assertClose(a + b + a, complex.Add() { a, b, a })
    assertClose(gann.cat(a, b, 2), complex.Concatenate() { a, b })
    assertClose(gann.cat(a, b, 3), complex.Concatenate { axis = 2 }(a, b))
    assertClose(gann.cat(a, b, 3), channelsLast(complex).Concatenate() { a, b })
    assertRaises(function() complex.Add() { a, b[1] } end, '4x2x3 and 2x3')
    assertRaises(function() complex.Concatenate(0) { a, b } end, 'no axis 0')
  end)
end)

describe('the geometric product', function()
  local algebra = quaternion.algebra

  it('of elements is the Hamilton product for quaternions', function()
    local a, b = gann.Tensor { 1, 2, 3, 4 }, gann.Tensor { 5, 6, 7, 8 }
    assertClose({ -60, 12, 30, 24 }, upstride.cmul(algebra, a, b))
    assertClose({ -60, 20, 14, 32 }, quaternion.GeometricProduct() { b, a })
    assertRaises(function() upstride.cmul(algebra, gann.ones(4, 4), a) end, 'cannot multiply 4x4 by 4')
  end)

  it("of matrices is Dense's", function()
    local dense, x = quaternion.Dense(3, { use_bias = false }):double(), randn(4 * 5, 2)
    assertClose(dense(x), upstride.mm(algebra, x, dense.weight:transpose(2, 3):view(4 * 2, 3)), 1e-12)
    assertRaises(function() upstride.mm(algebra, x, x) end, '5x2')
  end)

  it('has the right gradients, with broadcasting, in batches and in a degenerate algebra', function()
    for _, space in ipairs { quaternion, upstride.layers(upstride.Algebra { signature = { 1, 0, 1 } }) } do
      assert.is_true(gann.gradcheck(space.GeometricProduct(), { randn(8, 1, 2), randn(4, 3, 2) }))
      assert.is_true(gann.gradcheck(space.GeometricProduct { matrices = true }, { randn(8, 3), randn(12, 2) }))
      assert.is_true(gann.gradcheck(space.GeometricProduct { matrices = true }, { randn(8, 1, 2), randn(8, 2, 3) }))
    end
  end)
end)

describe("UpStride's example networks", function()
  local function network(layers, factor)
    local input = nn.Input { 32, 32, 3 }
    local x = layers.TF2Upstride()(input)
    x = layers.Conv2D(upstride.width(32, factor), { 3, 3 })(x)
    x = layers.Activation('relu')(x)
    x = layers.Conv2D(upstride.width(64, factor), { 3, 3 })(x)
    x = layers.Activation('relu')(x)
    x = layers.Flatten()(x)
    x = layers.Dense(upstride.width(100, factor))(x)
    x = layers.Upstride2TF()(x)
    return nn.gModule({ input }, { x })
  end

  it('run in types 0, 1 and 2, with and without a factor #slow', function()
    local x = gann.rand(2, 32, 32, 3)
    for _, layers in ipairs { real, complex, quaternion } do
      for _, factor in ipairs { 1, 4 } do
        gann.scope(function()
          local model = network(channelsLast(layers), factor)
          local y = model:forward(x)
          assert.same({ 2, 100 / factor }, y:size())
          assert.is_true(model:backward(x, y):norm() > 0)
        end)
      end
    end
  end)

  it('match the real parameter count under a factor of the root of the blade count', function()
    local function count(layers, factor)
      local width = upstride.width(64, factor)
      local model = nn.Sequential(layers.Conv2D(width, 3, { use_bias = false }))
      model:forward(gann.zeros(layers.algebra.size, width, 3, 3))
      return model:parameterCount()
    end
    assert.equal(count(real, 1), count(quaternion, 2))
    assert.equal(1, upstride.width(3, 4))
  end)
end)

describe('a whole stack', function()
  it('is the same after saving and loading', function()
    local layers = channelsLast(quaternion)
    local model = nn.Sequential(layers.TF2Upstride('learned'), layers.BatchNormalizationH(), layers.ModReLU(),
      layers.ZeroPadding2D(), layers.ModulusPooling2D(), layers.Dropout(0.5), layers.Activation(nn.Tanh()),
      layers.Upstride2TF('concat'), nn.SpatialAveragePooling(2, 2, 2, 2, 1, 0):ceil():setCountExcludePad(),
      nn.SpatialDropout():setp(0.2))
    local x, path = gann.randn(2, 4, 4, 3), os.tmpname()
    finally(function() os.remove(path) end)
    model:forward(x)
    gann.save(path, model)
    assertClose(model:evaluate()(x), gann.load(path):evaluate()(x))
  end)

  it('gives the same fused as unfused, in training and evaluation', function()
    for _, layers in ipairs { real, complex, channelsLast(quaternion), upstride.type3 } do
      local model = nn.Sequential(layers.TF2Upstride(), layers.Conv2D(3, 3, { padding = 'same' }),
        layers.BatchNormalization(), layers.Activation('relu'), layers.MaxPooling2D(), layers.Conv2D(2, 1),
        layers.Whitening(), layers.LeakyReLU(), layers.Flatten(), layers.Dense(3), layers.Upstride2TF()):double()
      local x = randn(3, 5, 6, 5)
      model:forward(x)
      for _, mode in ipairs { 'training', 'evaluate' } do
        local fused = support.passThrough(model[mode](model):clone(), x)
        support.assertAllClose(support.with({ fusion = false }, support.passThrough, model:clone(), x), fused, 1e-9)
      end
    end
  end)
end)
