-- Convolutions along one and three axes, and the modes of padding.
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local real, complex = upstride.type0, upstride.type1

local function sizeOf(layer, ...) return table.concat(layer(gann.zeros(...)):size(), 'x') end

describe('3-D convolutions', function()
  before_each(function() gann.manualSeed(1) end)

  it('sum a 2-D convolution over the depth taps', function()
    for _, case in ipairs { { 3, 2, 2, { 1, 2 } }, { 16, 1, 1, { 1, 1 } }, { 16, 1, 2, { 0, 3 } } } do
      local width, stride, dilation, sides = unpack(case)
      local volume = complex.Conv3D(2 * width, 3, {
        strides = { stride, 1, 1 }, dilation_rate = { dilation, 1, 1 }, padding = { sides, 1, 1 }, groups = 2,
        use_bias = false,
      }):double()
      local x = randn(4, 2 * width, 9, 4, 7)
      local y = volume(x)
      for plane = 1, y:size(3) do
        local expected = y:select(3, plane) * 0
        for tap = 1, 3 do
          local source = (plane - 1) * stride - sides[1] + (tap - 1) * dilation + 1
          local flat = complex.Conv2D(2 * width, 3, { padding = 1, groups = 2, use_bias = false }):double()
          flat:loadState { weight = volume.weight:select(4, tap) }
          if source >= 1 and source <= 9 then expected = expected + flat(x:select(3, source)) end
        end
        assertClose(expected, y:select(3, plane), 1e-12)
      end
    end
  end)

  it("size their outputs by Keras's rules", function()
    assert.equal('2x4x3x5x7', sizeOf(complex.Conv3D(4, { 3, 2, 1 }), 2, 3, 5, 6, 7))
    assert.equal('2x3x3x4x4',
      sizeOf(complex.Conv3D(4, 3, { strides = 2, padding = 'same', data_format = 'channels_last' }), 2, 5, 6, 7, 3))
    assert.equal('0x4x1x1x1', sizeOf(complex.Conv3D(4, 3), 0, 3, 3, 3, 3))
    assert.equal('2x4x5x7x9', sizeOf(complex.Conv3DTranspose(4, 3, { strides = 2 }), 2, 3, 2, 3, 4))
    assert.equal('2x4x4x6x8', sizeOf(complex.Conv3DTranspose(4, 3, { strides = 2, padding = 'same' }), 2, 3, 2, 3, 4))
    assert.equal('2x4x12', sizeOf(complex.Conv1DTranspose(4, 2, { strides = 3 }), 2, 3, 4))
    assert.equal('2x4x8',
      sizeOf(complex.Conv1DTranspose(4, 3, { strides = 2, padding = 1, output_padding = 1 }), 2, 3, 4))
  end)

  it("take Torch7's order: time, width, height", function()
    local layer = nn.VolumetricConvolution(2, 3, 2, 4, 1, 1, 2, 1, 0, 1, 0)
    assert.equal('3x2x2x1x4', table.concat(layer.weight:size(), 'x'))
    assert.equal('5x3x5x7x4', sizeOf(layer, 5, 2, 6, 7, 8))
    assert.equal('3x5x7x4', sizeOf(layer, 2, 6, 7, 8))
    assert.equal('3x4x4x4', sizeOf(nn.VolumetricConvolution(2, 3, 3, 3, 3, 1, 1, 1, 1), 2, 4, 4, 4))
    assert.equal('3x6x3x8', sizeOf(nn.VolumetricFullConvolution(2, 3, 2, 2, 2, 2, 3, 1, 0, 0, 1, 0, 0, 1), 2, 3, 3, 3))
  end)

  it('have transposes that are their gradients', function()
    for _, pair in ipairs {
      { nn.VolumetricConvolution(2, 3, 3, 3, 3, 2, 2, 1, 1),
        nn.VolumetricFullConvolution(3, 2, 3, 3, 3, 2, 2, 1, 1, 1, 1), { 2, 2, 5, 4, 7 } },
      { real.Conv3D(4, 2, { groups = 2, strides = 2 }), real.Conv3DTranspose(6, 2, { groups = 2, strides = 2 }),
        { 2, 6, 4, 2, 6 } },
      { real.Conv1D(3, 4, { strides = 2, padding = 'same' }),
        real.Conv1DTranspose(2, 4, { strides = 2, padding = 'same' }), { 2, 2, 8 } },
    } do
      local forward, transpose, x = pair[1], pair[2], gann.randn(pair[3])
      local grad = gann.randn(forward(x):size())
      transpose(grad)
      transpose:loadState { weight = forward.weight, bias = transpose.bias * 0 }
      assertClose(forward:backward(x, grad), transpose(grad))
    end
  end)

  it('name the cause of bad input', function()
    assertRaises(function() complex.Conv3D(2, 3)(gann.zeros(2, 3, 5, 5)) end, 'must have 5 axes')
    assertRaises(function() complex.Conv3D(2, 3)(gann.zeros(2, 3, 2, 5, 5)) end, 'the kernel spans')
    assertRaises(function() nn.VolumetricConvolution(3, 2, 1, 1, 1)(gann.zeros(3, 5, 5)) end, 'depth, height, width')
    assertRaises(function() complex.Conv3D(2, { 3, 3 }) end, 'a list of three')
    assertRaises(function() complex.Conv3D(2, 3, { padding = { 1, 1 } }) end, 'a list of three')
    assertRaises(function() complex.Conv1DTranspose(2, 3, { padding = 'causal' }) end, 'same, valid')
  end)
end)

describe('padding_mode', function()
  before_each(function() gann.manualSeed(1) end)

  local function ones(shape) return gann.ones(unpack(shape)) end

  it('continues the input past its ends', function()
    local x = gann.Tensor { { { 1, 10, 100 } } }
    for mode, expected in pairs {
      zeros = { 11, 111, 110 }, reflect = { 21, 111, 120 }, replicate = { 12, 111, 210 }, circular = { 111, 111, 111 },
    } do
      local options = { padding = 'same', padding_mode = mode, kernel_initializer = ones }
      assertClose({ { expected } }, real.Conv1D(1, 3, options)(x))
      assertClose({ { expected } }, real.Conv1DTranspose(1, 3, options)(x))
    end
    assertRaises(function() real.Conv2D(1, 3, { padding_mode = 'wrap' }) end, 'padding_mode', 'circular')
  end)

  it("makes every convolution commute with rolling, if it is 'circular'", function()
    for name, axes in pairs {
      Conv1D = 1, Conv2D = 2, Conv3D = 3, DepthwiseConv2D = 2, SeparableConv2D = 2,
      Conv1DTranspose = 1, Conv2DTranspose = 2, Conv3DTranspose = 3,
    } do
      local layer = upstride.type2[name] {
        filters = name ~= 'DepthwiseConv2D' and 2 or nil, kernel_size = 5, strides = 2, padding = 'same',
        padding_mode = 'circular',
      }
      local x = gann.randn(4, 2, unpack({ 6, 4, 4 }, 1, axes))
      for axis = 3, axes + 2 do
        assertClose(gann.roll(layer(x), name:find('Transpose') and 4 or 1, axis), layer(gann.roll(x, 2, axis)))
      end
    end
  end)
end)
