-- Fourier transforms. A complex tensor is a pair of real ones.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local options = require 'gann.options'

---@class gann
local gann = base.gann

local function asList(what, value) return type(value) == 'table' and check.list(what, value) or { value } end

-- C's numbers for one axis or a list. By default they are the last `count` (1).
local function axesOf(name, x, axes, count)
  local list = {}
  check.tensor(name .. ': the input', x)
  if type(axes) == 'nil' then
    for i = 1, count or 1 do list[i] = base.axis(x, i - 1 - (count or 1)) end
  else
    for i, d in ipairs(asList(name .. ': the axes', axes)) do list[i] = base.axis(x, d) end
  end
  return list
end

--- The discrete Fourier transform along an axis or a list of axes (the last).
---@param re gann.Tensor
---@param im? gann.Tensor zeros by default
---@param axes? integer|integer[]
---@return gann.Tensor re, gann.Tensor im
function gann.fft(re, im, axes) return core.fft(re, im, axesOf('fft', re, axes), false) end

--- The inverse of `gann.fft`, which divides by the length.
---@param re gann.Tensor
---@param im? gann.Tensor zeros by default
---@param axes? integer|integer[]
---@return gann.Tensor re, gann.Tensor im
function gann.ifft(re, im, axes) return core.fft(re, im, axesOf('ifft', re, axes), true) end

--- The Fourier transform of real values. The last listed axis, of n cells, keeps the frequencies 0 to n / 2.
---@param x gann.Tensor
---@param axes? integer|integer[]
---@return gann.Tensor re, gann.Tensor im
function gann.rfft(x, axes) return core.rfft(x, axesOf('rfft', x, axes)) end

--- The inverse of `gann.rfft`, with the given sizes along the axes. Without them, the last is even.
---@param re gann.Tensor
---@param im gann.Tensor
---@param sizes? integer|integer[]
---@param axes? integer|integer[]
---@return gann.Tensor
function gann.irfft(re, im, sizes, axes)
  local lengths = asList('irfft: the sizes', sizes)
  local list = axesOf('irfft', re, axes, sizes and #lengths)
  if type(sizes) == 'nil' then
    for i, axis in ipairs(list) do lengths[i] = i < #list and re:size(axis + 1) or 2 * re:size(axis + 1) - 2 end
  end
  return core.irfft(re, im, lengths, list)
end

local NONE, TENSOR = options.NONE, options.TENSOR
local STFT_OPTIONS = { hop = NONE, window = TENSOR, center = true, padding_mode = NONE }
local ISTFT_OPTIONS = { hop = NONE, window = TENSOR, center = true, length = NONE }

local function hann(size)
  if size == 1 then return gann.ones(1) end
  return (gann.range(0, size - 1, 1, 'float64') * (math.pi / size)):sin():pow(2)
end

-- The options, with a hop, a window of `size` samples that suits x, and the margin that centres the frames.
local function readFraming(name, x, size, given, defaults)
  local framing = options.read(name, given, defaults)
  check.tensor(name .. ': the input', x)
  errors.check(x:isFloating(), '%s: needs floating values, not %s', name, x:dtype())
  framing.hop = check.integer(name .. ': hop', framing.hop or math.max(math.floor(size / 4), 1), 1)
  framing.margin = framing.center and math.floor(size / 2) or 0
  local window = check.tensor(name .. ': window', framing.window or hann(size))
  local spare = size - window:nElement()
  errors.check(window:dim() == 1 and spare >= 0, '%s: the window must be a vector of at most %d samples, not %s', name,
    size, window:size())
  window = window:to(x:dtype(), x:device())
  framing.window = spare > 0 and gann.pad(window, { { math.floor(spare / 2), math.ceil(spare / 2) } }) or window
  return framing
end

--- The short-time Fourier transform of the last axis, as (..., size / 2 + 1, frames). Options: hop (size / 4), window
--- (Hann's), center (true) and padding_mode ('reflect').
---@param x gann.Tensor
---@param size integer the samples in a frame
---@param given? table
---@return gann.Tensor re, gann.Tensor im
function gann.stft(x, size, given)
  size = check.integer('stft: the size', size, 1, 2 ^ 30)
  local framing = readFraming('stft', x, size, given, STFT_OPTIONS)
  errors.check(framing.center or not framing.padding_mode, 'stft: padding_mode needs center = true')
  local last, margin = base.axis(x, -1) + 1, framing.margin
  errors.check(x:size(last) + 2 * margin >= size, 'stft: %d samples do not fill a frame of %d', x:size(last), size)
  if framing.center then x = gann.pad(x, { { margin, margin } }, framing.padding_mode or 'reflect') end
  local re, im = gann.rfft(gann.cmul(x:unfold(last, size, framing.hop), framing.window))
  return re:transpose(last, last + 1), im:transpose(last, last + 1)
end

--- The inverse of `gann.stft`. Options: hop, window and center as there, and length, the samples to return.
---@param re gann.Tensor
---@param im gann.Tensor
---@param size integer the samples in a frame
---@param given? table
---@return gann.Tensor
function gann.istft(re, im, size, given)
  size = check.integer('istft: the size', size, 1, 2 ^ 30)
  local framing = readFraming('istft', re, size, given, ISTFT_OPTIONS)
  local last, frequencies = re:dim() - 1, math.floor(size / 2) + 1
  errors.check(last >= 1 and re:size(last) == frequencies and re:size(last + 1) > 0,
    'istft: frames of %d samples need a spectrum of (..., %d, frames), not %s', size, frequencies, re:size())
  local count, hop, window, margin = re:size(last + 1), framing.hop, framing.window, framing.margin
  local covered = size + (count - 1) * hop
  local length = check.integer('istft: length', framing.length or covered - 2 * margin, 0)
  local kept = math.min(length, covered - margin)

  local envelope = core.fold(gann.cmul(window, window):expand(count, size), 0, covered, hop):narrow(1, margin + 1, kept)
  errors.check(kept == 0 or envelope:min():item() > 1e-11,
    'istft: no window covers some of the samples; use a shorter hop, center = true, or a window without zeros')
  local frames = gann.irfft(re, im, size, last):transpose(last, last + 1)
  local sums = core.fold(gann.cmul(frames, window), last - 1, covered, hop):narrow(last, margin + 1, kept)
  local signal = gann.cdiv(sums, envelope)
  return length > kept and gann.pad(signal, { { 0, length - kept } }) or signal
end
