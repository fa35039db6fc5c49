local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local real, complex = upstride.type0, upstride.type1

local function image(rows) return gann.Tensor { { rows } } end

describe('pools', function()
  local NINE = image { { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }

  before_each(function() gann.manualSeed(1) end)

  it("follow Keras's windows, with the odd cell of padding after", function()
    assertClose(image { { 5 } }, real.MaxPooling2D()(NINE))
    assertClose(image { { 5, 6 }, { 8, 9 } }, real.MaxPooling2D(2, { strides = 1 })(NINE))
    assertClose(image { { -1, -3 }, { -7, -9 } }, real.MaxPooling2D { padding = 'same' }(-NINE))
    assertClose(image { { 3, 4.5 }, { 7.5, 9 } }, real.AveragePooling2D { padding = 'same' }(NINE))
    assertClose(image { { 2 }, { 8 } }, real.AveragePooling2D { pool_size = { 1, 3 }, strides = { 2, 1 } }(NINE))
    assertClose({ { { 2 }, { 5 }, { 8 } } }, real.MaxPooling1D(2)(NINE[1]))
  end)

  it('pool whole images and sequences', function()
    local x = randn(4, 3, 5, 6)
    assertClose(x:mean(3):mean(4):view(4, 3), complex.GlobalAveragePooling2D()(x), 1e-12)
    assertClose(x:max(3):max(4), complex.GlobalMaxPooling2D { keepdims = true }(x))
    assertClose(x:mean(2):mean(3), complex.GlobalAveragePooling2D { keepdims = true, data_format = 'channels_last' }(x))
    assertClose(x[1]:max(2):view(3, 6), real.GlobalMaxPooling1D { data_format = 'channels_last' }(x[1]))
  end)

  it('pick whole multivectors by modulus', function()
    local x = gann.Tensor { { { { 3, 0 } } }, { { { 0, -4 } } } }
    assertClose({ 0, -4 }, complex.ModulusPooling2D { 1, 2 }(x):view(-1))
  end)

  it('send a tied gradient to the first cell, and let NaN win', function()
    local pool, x = real.MaxPooling2D(), image { { 1, 2, 0 / 0, 9 }, { 2, 2, 3, 3 } }
    assertClose(image { { 2, 0 / 0 } }, pool:forward(x))
    assertClose(image { { 0, 1, 1, 0 }, { 0, 0, 0, 0 } }, pool:backward(x, image { { 1, 1 } }))
    assertClose(image { { -math.huge } }, pool(gann.full({ 1, 1, 2, 2 }, -math.huge)))
  end)

  it('have the right gradients, and agree in both data formats', function()
    local x = randn(4, 2, 5, 4)
    for _, name in ipairs { 'MaxPooling2D', 'AveragePooling2D', 'ModulusPooling2D' } do
      local pool = complex[name]({ 3, 2 }, { strides = { 2, 1 }, padding = 'same' })
      local last = complex[name]({ 3, 2 }, { strides = { 2, 1 }, padding = 'same', data_format = 'channels_last' })
      assertClose(pool(x), last(x:permute(1, 3, 4, 2)):permute(1, 4, 2, 3))
      assert.is_true(gann.gradcheck(pool, x))
    end
    assert.is_true(gann.gradcheck(complex.GlobalAveragePooling2D(), x))
    assert.is_true(gann.gradcheck(complex.GlobalMaxPooling1D(), randn(2, 3, 4)))
  end)

  it('give the same with tuned kernels as with plain ones', function()
    local function draw(low, high) return gann.LongTensor(1):random(low, high):item() end
    for seed = 1, 120 do
      gann.manualSeed(seed)
      local height, width = draw(1, 3), draw(1, 3)
      local given = { strides = seed % 2 == 0 and { draw(1, 4), draw(1, 4) } or nil }
      given.padding = draw(0, 1) == 0 and 'same' or 'valid'
      local pool = ({
        complex.MaxPooling2D({ height, width }, given), complex.AveragePooling2D({ height, width }, given),
        complex.ModulusPooling2D({ height, width }, given), complex.MaxPooling2D(), complex.GlobalAveragePooling2D(),
        complex.GlobalMaxPooling2D(), nn.SpatialAveragePooling(width + 1, height + 1, 2, 2, 1, draw(0, 1)):ceil(),
      })[seed % 7 + 1]
      local shape = seed % 30 == 0 and { 40, 3, 29, 30 } or { 2 * draw(1, 2), draw(1, 20), draw(4, 7), draw(3, 19) }
      local x = gann.zeros(shape):random(-9, 9):to(seed % 4 == 1 and 'float64' or 'float32')
      support.assertTunedMatchesPlain(function() return support.passThrough(pool, x) end, 1e-6, seed)
    end
  end)

  it('take an empty batch, and refuse what they cannot pool', function()
    local pool, x = complex.MaxPooling2D(), gann.zeros(0, 3, 4, 4)
    assertClose(x, pool:backward(x, pool:forward(x)))
    assertRaises(function() pool(gann.ones(2, 3, 1, 4)) end, '2x3x1x4', 'too small')
    assertRaises(function() pool(gann.ones(2, 3, 4)) end, '4 axes')
    assertRaises(function() pool(gann.ones(3, 3, 4, 4)) end, 'multiple of 2')
    assertRaises(function() pool(gann.ones(2, 3, 4, 4):long()) end, 'int64')
    assertRaises(function() complex.GlobalAveragePooling2D()(gann.ones(2, 3, 0, 4)) end, 'no pixels')
    assertRaises(function() complex.MaxPooling2D(0) end, 'pool_size')
    assertRaises(function() complex.MaxPooling2D(2 ^ 40)(gann.ones(2, 1, 2, 2)) end, 'out of range')
    assertRaises(function() complex.MaxPooling2D { padding = 'full' } end, 'same, valid')
  end)
end)
