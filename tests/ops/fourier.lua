local cases = require 'tests.cases'
local gann = require 'gann'
local upstride = require 'gann.upstride'

local normal = cases.normal

local function both(...) return gann.stack { ... } end

return {
  fft = { function(re, im) return both(gann.fft(re, im, { 1, 3 })) end, normal('a', 'b', 'c'), normal('a', 'b', 'c') },
  ifft = { function(re, im) return both(gann.ifft(re, im, 1)) end, normal('a', 9), normal('a', 9) },
  ['the real part'] = { function(re, im) return (gann.fft(re, im)) end, normal('a', 6), normal('a', 6) },
  ['the imaginary part'] = { function(x) return (select(2, gann.fft(x))) end, normal('a', 'b') },
  rfft = { function(x) return both(gann.rfft(x, { 2, 3 })) end, normal('a', 'b', 'c') },
  ['irfft to an even length'] = { gann.irfft, normal('a', 'b'), normal('a', 'b') },
  ['irfft that cuts and pads'] = {
    function(re, im) return gann.irfft(re, im, { 3, 11 }) end, normal(4, 4), normal(4, 4),
  },
  ['a large prime'] = { function(x) return gann.irfft(x, select(2, gann.rfft(x)):narrow(1, 1, 1):expandAs(x), 83) end,
    normal(83) },
  ['a long signal'] = { function(re, im) return gann.irfft(re, im, 300) end, normal(21), normal(21) },
  stft = { function(x, w) return both(gann.stft(x, 6, { hop = 2, window = w })) end, normal(2, 13), normal(5) },
  istft = { function(re, im) return gann.istft(re, im, 6, { hop = 2 }) end, normal(2, 4, 'a'), normal(2, 4, 'a') },
  Fourier2D = cases.layer(normal(4, 2, 5, 'a'), upstride.type1.Fourier2D, 2, 2),
}
