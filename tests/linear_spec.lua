local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local real, complex, quaternion = upstride.type0, upstride.type1, upstride.type2

local function sizeOf(layer, ...) return table.concat(layer:forward(gann.zeros(...)):size(), 'x') end

local function ones(shape) return gann.ones(unpack(shape)) end

describe('geometric linear layers', function()
  it("take their sizes by Keras's keywords too", function()
    assert.equal('2x5', sizeOf(complex.Dense { units = 5 }, 2, 3))
    assert.equal('2x4x3x4', sizeOf(complex.Conv2D(4, { kernel_size = { 3, 2 } }), 2, 1, 5, 5))
    assert.equal('2x4x6x6', sizeOf(complex.Conv2DTranspose { filters = 4, kernel_size = 2 }, 2, 1, 5, 5))
    assert.equal('2x4x4x4', sizeOf(complex.SeparableConv2D { filters = 4, kernel_size = 2 }, 2, 1, 5, 5))
    assertRaises(function() complex.Conv2D(4) end, 'kernel_size is required')
    assertRaises(function() complex.Dense(4, { units = 5 }) end, 'units is given twice')
  end)

  it('multiply the input on the left of the weight', function()
    local j, i = gann.Tensor { { 0 }, { 0 }, { 1 }, { 0 } }, gann.Tensor { { { 0 } }, { { 1 } }, { { 0 } }, { { 0 } } }
    local layer = quaternion.Dense(1, { use_bias = false }):loadState { weight = i }
    assertClose({ { 0 }, { 0 }, { 0 }, { -1 } }, layer:forward(j))
  end)

  it('keep groups apart: weights (i, 2) on (1, i) give (i, 2i)', function()
    local layer = complex.Conv2D(2, 1, { groups = 2, use_bias = false })
    layer:loadState { weight = gann.Tensor { { 0, 2 }, { 1, 0 } }:view(2, 2, 1, 1, 1) }
    assertClose({ { 0, 0 }, { 1, 2 } }, layer:forward(gann.Tensor { { 1, 0 }, { 0, 1 } }:view(2, 2, 1, 1)):view(2, 2))
  end)

  it('add the bias once: a zero weight and 1 + 2i give 1 + 2i', function()
    local options = {
      kernel_initializer = 'zeros', bias_initializer = function() return gann.Tensor { { 1 }, { 2 } } end,
    }
    assertClose({ 1, 2 }, complex.Dense(1, options):forward(gann.randn(2, 3)):view(2))
    assertClose({ 1, 2 }, complex.Conv2D(1, 3, options):forward(gann.randn(2, 3, 3, 3)):view(2))
    assertClose({ 1, 2 }, complex.Conv2DTranspose(1, 1, options):forward(gann.randn(2, 3, 1, 1)):view(2))
  end)

  it('activate after the blades are summed', function()
    for name, activation in pairs { relu = nn.ReLU(), tanh = nn.Tanh() } do
      local x, plain = gann.randn(4 * 5, 6), quaternion.Dense(7)
      local expected = activation:forward(plain:forward(x))
      local activated = quaternion.Dense(7, { activation = name }):loadState(plain:state())
      assertClose(expected, activated:forward(x))
      assertClose(expected, nn.Sequential(activated):forward(x))
    end
    assertClose(gann.ones(2, 3, 1), real.Dense(4, { activation = 'softmax' }):forward(gann.randn(2, 3, 5)):sum(3))
  end)

  it("size their outputs by Keras's rules", function()
    assert.equal('4x5x3', sizeOf(complex.Dense(3), 4, 5, 6))
    assert.equal('2x4x5x6', sizeOf(complex.Conv2D(4, { 3, 2 }), 2, 3, 7, 7))
    assert.equal('2x4x4x3', sizeOf(complex.Conv2D(4, 3, { strides = { 2, 3 }, padding = 'SAME' }), 2, 3, 7, 7))
    assert.equal('2x4x6x10', sizeOf(complex.Conv2D(4, 3, { padding = { { 1, 0 }, { 2, 3 } } }), 2, 3, 7, 7))
    assert.equal('2x3x3x4',
      sizeOf(complex.Conv2D(4, 3, { dilation_rate = 2, data_format = 'channels_last' }), 2, 7, 7, 3))
    assert.equal('2x6x5x5', sizeOf(complex.DepthwiseConv2D(3, { depth_multiplier = 2 }), 2, 3, 7, 7))
    assert.equal('2x4x5x5', sizeOf(complex.SeparableConv2D(4, 3, { depth_multiplier = 2 }), 2, 3, 7, 7))
    assert.equal('2x4x7x9', sizeOf(complex.Conv2DTranspose(4, 3, { strides = 2 }), 2, 3, 3, 4))
    assert.equal('2x4x9x12', sizeOf(complex.Conv2DTranspose(4, 2, { strides = 3 }), 2, 3, 3, 4))
    assert.equal('2x4x6x8', sizeOf(complex.Conv2DTranspose(4, 3, { strides = 2, padding = 'same' }), 2, 3, 3, 4))
    assert.equal('2x4x5x8',
      sizeOf(complex.Conv2DTranspose(4, 3, { strides = 2, padding = 'same', output_padding = { 0, 1 } }), 2, 3, 3, 4))
    assert.equal('2x4x4', sizeOf(complex.Conv1D(4, 3, { strides = 2 }), 2, 3, 9))
  end)

  it("put the odd cell of 'same' after, and all of 'causal' before", function()
    local x = gann.Tensor { { { 1, 10, 100 } } }
    assertClose({ { { 11, 110, 100 } } }, real.Conv1D(1, 2, { padding = 'same', kernel_initializer = ones }):forward(x))
    assertClose({ { { 1, 11, 110 } } }, real.Conv1D(1, 2, { padding = 'causal', kernel_initializer = ones }):forward(x))
  end)

  it('give one result in both data formats, with channels last in memory', function()
    local x, first = gann.randn(8, 3, 5, 6), quaternion.Conv2D(4, 3)
    local y = first:forward(x):permute(1, 3, 4, 2)
    local last = quaternion.Conv2D(4, 3, { data_format = 'channels_last' }):loadState(first:state())
    assert.is_true(y:isContiguous())
    assertClose(y, last:forward(x:permute(1, 3, 4, 2)))
  end)

  it('make a depthwise convolution of one filter for each channel and multiple', function()
    local x, layer = gann.randn(8, 3, 5, 5), quaternion.DepthwiseConv2D(3, { depth_multiplier = 2 })
    local y = layer:forward(x)
    local second = quaternion.Conv2D(2, 3, { use_bias = false }):loadState { weight = layer.weight:narrow(2, 3, 2) }
    assertClose(second:forward(x:narrow(2, 2, 1)), y:narrow(2, 3, 2))
  end)

  local DUAL = upstride.layers(upstride.Algebra { signature = { 1, 0, 1 } })
  local GRADIENT_CASES = {
    { quaternion, 'Dense', { 3, { activation = 'tanh' } }, { 8, 2, 3 } },
    { DUAL, 'Conv2D', { 4, { 2, 3 }, { strides = { 2, 1 }, padding = 'same', groups = 2 } }, { 4, 2, 3, 3 } },
    { complex, 'Conv1D', { 2, 2, { dilation_rate = 2, padding = 'causal' } }, { 4, 2, 5 } },
    { quaternion, 'DepthwiseConv2D', { 2, { depth_multiplier = 2 } }, { 4, 2, 3, 3 } },
    { complex, 'SeparableConv2D', { 3, 2, { activation = 'relu' } }, { 2, 2, 3, 3 } },
    { quaternion, 'Conv2DTranspose', { 2, { 3, 2 }, { strides = 2, padding = 'same' } }, { 4, 2, 2, 2 } },
  }
  for _, case in ipairs(GRADIENT_CASES) do
    local function make() return case[1][case[2]](unpack(case[3])):double() end

    it(case[2] .. ' has the right gradients, and rebuilds from its state', function()
      gann.manualSeed(1)
      local layer, x = make(), randn(unpack(case[4]))
      local y = layer:forward(x)
      assert.is_true(gann.gradcheck(layer, x))
      assertClose(y, make():loadState(layer:state()):forward(x), 0)
      assertClose(y, layer:clone():forward(x), 0)
    end)

    it(case[2] .. ' takes empty batches and expanded inputs', function()
      local layer, shape = make(), case[4]
      local results = support.passThrough(layer, gann.zeros(0, unpack(shape, 2)):double())
      assert.equal(0, results.output:size(1))
      for _, gradient in pairs(layer:gradients()) do assert.equal(0, gradient:norm():item()) end
      local expanded = randn(1, unpack(shape, 2)):expand(unpack(shape))
      assertClose(layer:forward(expanded:clone()), layer:forward(expanded), 0)
    end)
  end

  it('have third and fourth derivatives, through their steps too', function()
    gann.manualSeed(1)
    local model = nn.Sequential(complex.Conv1D(1, 2), nn.GELU(), complex.MaxPooling1D(2, { strides = 1 }),
      complex.Conv1DTranspose(1, 2), nn.Tanh()):double()
    for order = 3, 4 do assert.is_true(gann.gradcheck(model, randn(2, 1, 4), { order = order, tolerance = 1e-4 })) end
  end)

  it('give the same results when they fuse with conversions and rectifiers', function()
    for _, layers in ipairs { real, quaternion, DUAL } do
      local function run(fusion)
        gann.manualSeed(1)
        local model = nn.Sequential(layers.TF2Upstride(), layers.Conv2D(3, 3), layers.Activation('relu'),
          layers.SeparableConv2D(4, 2), nn.LeakyReLU(0.1), layers.Flatten(),
          layers.Dense(5, { activation = 'relu', bias_initializer = ones }), layers.Upstride2TF()):double()
        return support.with({ fusion = fusion }, support.passThrough, model, randn(3, 2, 5, 5))
      end
      local fused = run(true)
      for name, expected in pairs(run(false)) do assertClose(expected, fused[name], 1e-12) end
    end
  end)

  it('name the cause of bad input', function()
    local function refuses(layer, x, ...) assertRaises(function() layer:forward(x) end, 'linear_spec', ...) end
    refuses(quaternion.Dense(2), gann.zeros(6, 3), '6x3', 'multiple of 4')
    refuses(quaternion.Dense(2), gann.zeros(4), 'must have 2 axes')
    refuses(quaternion.Dense(2), gann.zeros(4, 3):long(), 'int64')
    refuses(quaternion.Dense(2), gann.zeros(4, 3):double(), 'float64')
    refuses(quaternion.Dense(2), 'text', 'a tensor')
    refuses(complex.Conv2D(2, 3), gann.zeros(2, 3, 5), 'must have 4 axes')
    refuses(complex.Conv2D(2, 3), gann.zeros(2, 3, 2, 5), 'the kernel spans')
    refuses(complex.Conv2D(2, 3), gann.zeros(2, 3, 0, 5), 'empty')
    refuses(complex.Conv2D(2, 3, { groups = 2 }), gann.zeros(2, 3, 5, 5), '2 groups do not divide 3 channels')
    refuses(complex.Conv2D(2, 3, { padding = 2 ^ 40 }), gann.zeros(2, 3, 5, 5), 'padding must be from 0')
    refuses(complex.Conv2D(2, 3, { padding = 2 ^ 24 }), gann.zeros(2, 3, 5, 5), 'memory')
    refuses(complex.Conv2DTranspose(2, 3, { padding = 4 }), gann.zeros(2, 3, 2, 2), 'crops away')
    local built = complex.Conv2D(2, 3)
    built:forward(gann.zeros(2, 3, 5, 5))
    refuses(built, gann.zeros(2, 5, 5, 3), '5 channels first', 'takes 3')
    refuses(complex.Dense(2, { kernel_initializer = function() return gann.ones(2) end }), gann.zeros(2, 3),
      'not 2x2x3')
  end)

  it('name the cause of bad options', function()
    assertRaises(function() complex.Dense(0) end, 'units')
    assertRaises(function() complex.Dense(2, { stride = 1 }) end, 'unknown option', 'use_bias')
    assertRaises(function() complex.Conv2D(3, 3, { groups = 2 }) end, '2 groups do not divide 3 filters')
    assertRaises(function() complex.Conv2D(2, 2.5) end, 'kernel size')
    assertRaises(function() complex.Conv2D(2, 3, { strides = 0 }) end, 'strides')
    assertRaises(function() complex.Conv2D(2, 3, { padding = 'causal' }) end, 'same, valid')
    assertRaises(function() complex.Conv2D(2, 3, { padding = -1 }) end, 'padding')
  end)
end)

describe("Torch7's linear layers", function()
  it('Linear is x W^T + b, on a batch or a vector', function()
    local layer, x = nn.Linear(5, 3), gann.randn(4, 5)
    local expected = x * layer.weight:t() + layer.bias
    assertClose(expected, layer:forward(x))
    assertClose(expected[2], layer:forward(x[2]))
    assertRaises(function() layer:forward(gann.zeros(4, 6)) end, '4x6', '3x5')
  end)

  it('start within 1 / sqrt(fan-in), and can do without a bias', function()
    gann.manualSeed(1)
    local layers = { nn.Linear(100, 50), nn.SpatialConvolution(4, 50, 5, 5), nn.TemporalConvolution(25, 50, 4) }
    for _, layer in ipairs(layers) do
      assertClose(0.1, gann.abs(layer.weight):max(), 1e-3)
      assert.equal(5000, layer:noBias():parameterCount())
    end
    assert.equal(6, nn.Linear(2, 3, false):parameterCount())
  end)

  it('take widths before heights', function()
    local layer = nn.SpatialConvolution(2, 3, 4, 1, 2, 1, 1, 0)
    assert.equal('3x2x1x4', table.concat(layer.weight:size(), 'x'))
    assert.equal('5x3x7x4', sizeOf(layer, 5, 2, 7, 8))
    assert.equal('3x7x4', sizeOf(layer, 2, 7, 8))
    assert.equal('1x3x5x2', sizeOf(nn.SpatialDilatedConvolution(2, 3, 3, 3, 1, 1, 0, 0, 3, 1), 1, 2, 7, 8))
    assert.equal('1x3x5x6', sizeOf(nn.SpatialFullConvolution(2, 3, 3, 3, 2, 1, 1, 0, 1, 0), 1, 2, 3, 3))
  end)

  it('SpatialFullConvolution is the gradient of SpatialConvolution', function()
    local forward = nn.SpatialConvolution(2, 3, 3, 3, 2, 2, 1, 1)
    local full = nn.SpatialFullConvolution(3, 2, 3, 3, 2, 2, 1, 1)
    local x, grad = gann.randn(2, 2, 5, 7), gann.randn(2, 3, 3, 4)
    forward:forward(x)
    assertClose(forward:backward(x, grad), full:noBias():loadState { weight = forward.weight }:forward(grad))
  end)

  it('TemporalConvolution is Linear on windows of frames', function()
    local layer, x = nn.TemporalConvolution(3, 4, 2, 2), gann.randn(5, 6, 3)
    assertClose(nn.Linear(6, 4):loadState(layer:state()):forward(x:view(5, 3, 6)), layer:forward(x))
  end)

  it('have the right gradients', function()
    assert.is_true(gann.gradcheck(nn.Linear(3, 2):double(), randn(3)))
    assert.is_true(gann.gradcheck(nn.SpatialDilatedConvolution(2, 2, 2, 2, 1, 2, 1, 1, 2, 2):double(), randn(2, 4, 4)))
    assert.is_true(gann.gradcheck(nn.SpatialFullConvolution(2, 2, 2, 3, 2, 2, 0, 1, 1, 1):double(), randn(2, 2, 2, 2)))
    assert.is_true(gann.gradcheck(nn.TemporalConvolution(2, 3, 2):double(), randn(2, 4, 2)))
  end)
end)
