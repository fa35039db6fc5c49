local gann = require 'gann'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn, T = support.assertClose, support.assertRaises, support.randn, gann.DoubleTensor
local TOLERANCES = { float32 = 3e-6, float64 = 1e-13 }

local function both(...) return gann.stack { ... } end

-- The defining sums over the rows' cells, for the given frequencies.
local function bySums(re, im, frequencies)
  local n = re:size(2)
  local angles = gann.ger(gann.range(0, n - 1):double(), frequencies:double()) % n * (2 * math.pi / n)
  local cosines, sines = gann.cos(angles), gann.sin(angles)
  return both(re * cosines + im * sines, im * cosines - re * sines)
end

local function assertTransforms(lines, n)
  local re, im, half = randn(lines, n), randn(lines, n), math.floor(n / 2) + 1
  local picked = n <= 64 and gann.range(1, n):long() or gann.LongTensor(12):random(n)
  local low = (picked - 1) % half + 1
  for dtype, tolerance in pairs(TOLERANCES) do
    for axis, place in ipairs { function(x) return x:t():contiguous() end, function(x) return x end } do
      local x, y = place(re):to(dtype), place(im):to(dtype)
      local function asRows(z) return axis == 1 and z:transpose(2, 3) or z end
      local spectrum, halved = both(gann.fft(x, y, axis)), both(gann.rfft(x, axis))
      assertClose(bySums(re, im, picked - 1), asRows(spectrum):index(3, picked), tolerance)
      assertClose(bySums(re, im * 0, low - 1), asRows(halved):index(3, low), tolerance)
      assertClose(both(x, y), both(gann.ifft(spectrum[1], spectrum[2], axis)), tolerance)
      assertClose(x, gann.irfft(halved[1], halved[2], n, axis), tolerance)
    end
  end
end

describe('Fourier transforms', function()
  it('give the defining sums at every short length', function()
    for n = 1, 64 do assertTransforms(1 + n * 7 % 20, n) end
  end)

  it('give them for large factors and long signals', function()
    for _, n in ipairs { 79, 83, 158, 166, 256, 375, 1009, 1024, 4410, 8192, 10007 } do
      assertTransforms(1, n)
      assertTransforms(9, n)
    end
  end)

  it("have NumPy's values, and ignore what irfft cannot represent", function()
    assertClose(T { { 10, -2, -2 }, { 0, 2, 0 } }, both(gann.rfft(T { 1, 2, 3, 4 })), 1e-15)
    assertClose(T { 1, 2, 3, 4 }, gann.irfft(T { 10, -2, -2 }, T { 7, 2, 7 }), 1e-15)
    assertClose(T { 4, 6 }, gann.irfft(T { 10, -2, -2 }, T { 0, 2, 0 }, 2), 1e-15)
    assertClose(T { { 10, -2 }, { -4, 0 } }, gann.fft(T { { 1, 2 }, { 3, 4 } }, nil, { 1, 2 }), 1e-15)
  end)

  it("keep one signal's NaN from the others", function()
    local x = gann.randn(20, 12)
    x[3][1] = 0 / 0
    assert.equal(7, gann.rfft(x):isnan():sum():item())
  end)

  it('take an empty batch, and refuse bad arguments', function()
    assert.equal(3, gann.rfft(gann.zeros(0, 4)):size(2))
    assertRaises(function() gann.rfft(gann.zeros(4, 0)) end, 'length')
    assertRaises(function() gann.fft(gann.ones(4), gann.ones(5)) end, 'imaginary part')
    assertRaises(function() gann.rfft(gann.ones(4, 4), { 1, 1 }) end, 'twice')
    assertRaises(function() gann.irfft(gann.ones(4, 4), gann.ones(4, 4), { 4 }, { 1, 2 }) end, 'sizes')
  end)
end)

describe('the short-time transform', function()
  it('transforms each windowed frame', function()
    local re, im = gann.stft(T { 1, 2, 3, 4, 5, 6 }, 4, { hop = 2, center = false })
    assertClose(both(gann.rfft(T { { 0, 1, 3, 2 }, { 0, 2, 5, 3 } })), both(re:t(), im:t()), 1e-15)
  end)

  it('is undone by istft', function()
    local x = randn(2, 3, 101)
    for size, hop in pairs { [16] = 4, [15] = 7, [40] = 1 } do
      local re, im = gann.stft(x, size, { hop = hop })
      assertClose(x, gann.istft(re, im, size, { hop = hop, length = 101 }), 1e-12)
    end
  end)

  it('refuses to invent samples that no window covers', function()
    local re, im = gann.stft(randn(64), 8, { hop = 8 })
    assertRaises(function() gann.istft(re, im, 8, { hop = 8 }) end, 'no window covers')
    assertRaises(function() gann.istft(re, im, 16) end, 'need a spectrum')
  end)
end)

describe('Fourier2D', function()
  local ALGEBRAS = { upstride.type0, upstride.type2, upstride.layers(upstride.Algebra { signature = { 1, 0, 1 } }) }

  it('is the circular geometric convolution whose spectrum is its weight', function()
    for _, layers in ipairs(ALGEBRAS) do
      local blades, x = layers.algebra.size, randn(layers.algebra.size * 2, 2, 7, 5)
      local spectral = layers.Fourier2D(3, { 2, 2 }, { bias_initializer = 'random_normal' }):double()
      local y = spectral(x)
      local weight = spectral.weight:detach()
      local spectrum = gann.cat({ weight:narrow(2, 1, 2), gann.zeros(blades, 3, 2, 2, 2, 3):double(),
        weight:narrow(2, 3, 2) }, 2)
      local kernel = gann.irfft(spectrum:select(4, 1), spectrum:select(4, 2), { 7, 5 }, { 2, 3 })
      local direct = layers.Conv2D(3, { 7, 5 }, { padding = { { 6, 0 }, { 4, 0 } }, padding_mode = 'circular' })
      direct:double():loadState { weight = kernel:flip { 2, 3 }:permute(1, 5, 4, 2, 3), bias = spectral.bias }
      assertClose(direct(x), y, 1e-12)
    end
  end)

  it('takes either data format, any resolution, and its state from another', function()
    local first = upstride.type1.Fourier2D(3, 2, { activation = 'tanh' })
    local last = upstride.type1.Fourier2D(3, 2, { activation = 'tanh', data_format = 'channels_last' })
    local x = gann.randn(4, 2, 6, 9)
    local y = first(x)
    assertClose(y, last:loadState(first:state())(x:permute(1, 3, 4, 2)):permute(1, 4, 2, 3), 1e-6)
    assertClose(y, first:clone()(x), 0)
    assert.equal(12, first(gann.randn(2, 2, 12, 4)):size(3))
    assertRaises(function() first(gann.randn(2, 2, 3, 8)) end, 'at least 4x2')
    assertRaises(function() first(gann.randn(2, 5, 8, 8)) end, 'channels')
    assertRaises(function() first(gann.randn(3, 2, 8, 8)) end, 'blades')
  end)
end)
