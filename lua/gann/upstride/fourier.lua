-- The spectral convolution of Fourier neural operators (Li et al., 2021), in any algebra.
--
-- Each blade is transformed alone, so a frequency holds a multivector with complex coefficients, whose i commutes with
-- every blade. Its product with a weight of that kind is then the transform of a circular geometric convolution.
local Activation = require('gann.upstride.activation').Activation
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local initializers = require 'gann.upstride.initializers'
local invoke = require 'gann.nn.invoke'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

---@class upstride.Layers
local layers = {}

local OPTIONS = {
  filters = options.REQUIRED, modes = options.REQUIRED, activation = options.NONE, use_bias = true,
  kernel_initializer = 'glorot_uniform', bias_initializer = 'zeros',
}

--- Fourier2D(filters, modes, options): a circular convolution as large as the image, with a weight for each low
--- frequency. `modes` is n or {rows, columns}. Options: Dense's, and data_format.
---@class upstride.Fourier2D: upstride.Layer
---@field filters integer
---@field modes integer[]
---@field weight gann.Tensor (blades, 2 rows, columns, real and imaginary, inputs, filters)
---@field bias? gann.Tensor (blades, filters)
---@field activation? nn.Module
---@field _initializers {weight: function, bias?: function}
layers.Fourier2D = Module.class('upstride.Fourier2D')
fields.fix(layers.Fourier2D, 'filters', 'modes')
fields.rules(layers.Fourier2D).assigned.activation = true

-- One of Keras's names, or a module, as a module.
local function activationOf(self, chosen)
  if not chosen or chosen == 'linear' then return nil end
  if Module.isModule(chosen) then return chosen end
  return Activation(self.space, chosen, { data_format = self.channelsLast and 'channels_last' or 'channels_first' })
end

---@param space upstride.Space
---@param filters integer
---@param modes integer|integer[]
---@param given? table
function layers.Fourier2D:init(space, filters, modes, given)
  given = layer.configure(self, space, layer.leading('filters', filters, layer.leading('modes', modes, given)), OPTIONS)
  self.filters = check.integer('Fourier2D: filters', given.filters, 1)
  self.modes = layer.perAxis('Fourier2D: modes', 2, given.modes, 1)
  self.activation = activationOf(self, given.activation)
  self._initializers = {
    weight = initializers.get(given.kernel_initializer),
    bias = given.use_bias and initializers.get(given.bias_initializer) or nil,
  }
  self:deferBuild()
end

function layers.Fourier2D:sizeOfInput(x)
  errors.check(check.tensor('Fourier2D: the input', x):dim() == 4 and x:size(layer.channelAxis(self, x)) > 0,
    'Fourier2D: the input is %s, but must have 4 axes and some channels', x:size())
  return x:size(layer.channelAxis(self, x))
end

function layers.Fourier2D:sizeOfState(state)
  local weight = check.tensor('Fourier2D: the weight', state.weight)
  errors.check(weight:dim() == 6 and weight:size(5) > 0, 'Fourier2D: the weight is %s, but must have 6 axes',
    weight:size())
  return weight:size(5)
end

-- Initialisers know a convolution's order of axes. A complex product sums two real ones, hence the fans.
function layers.Fourier2D:build(channels)
  local function make(name, ...)
    local initializer = self._initializers[name]
    return initializer and initializer({ self.blades, self.filters, ... }, 2 * channels, 2 * self.filters, self.algebra)
  end
  local weight, bias = make('weight', channels, 2 * self.modes[1], self.modes[2], 2), make('bias')
  self:addParameter('weight', weight:permute(1, 4, 5, 6, 3, 2):contiguous())
  if bias then self:addParameter('bias', bias:contiguous()) end
end

-- (N B, H, W, C) becomes the real and imaginary parts of its low frequencies, each (N, frequencies, B, C).
local function analyse(self, x)
  local rows, columns, channels = self.modes[1], self.modes[2], x:size(4)
  local re, im = gann.rfft(x, 3)
  re, im = gann.fft(re:narrow(3, 1, columns), im:narrow(3, 1, columns), 2)
  local function lowest(part)
    local both = gann.cat(part:narrow(2, 1, rows), part:narrow(2, x:size(2) - rows + 1, rows), 2)
    return both:reshape(self.blades, x:size(1) / self.blades, 2 * rows * columns, channels):transpose(2, 3)
  end
  return lowest(re), lowest(im)
end

-- The reverse, with zeros for the other frequencies.
local function synthesise(self, re, im, height, width)
  local rows, columns = self.modes[1], self.modes[2]
  local function whole(part)
    local both = part:transpose(2, 3):reshape(self.blades * part:size(3), 2 * rows, columns, self.filters)
    local zeros = both.new(1):zero():expand(both:size(1), height - 2 * rows, columns, self.filters)
    return gann.cat({ both:narrow(2, 1, rows), zeros, both:narrow(2, rows + 1, rows) }, 2)
  end
  return gann.irfft(whole(re), whole(im), { height, width }, { 2, 3 })
end

-- At each frequency, (re, -im; im, re) times the weight's (re; im) is the product's (re; im).
local function multiply(self, re, im)
  local blades, count, batch, channels = unpack(re:size())
  local left = gann.cat(gann.cat(re, -im, 4), gann.cat(im, re, 4), 3):view(blades * count, 2 * batch, 2 * channels)
  local right = self.weight:reshape(blades * count, 2 * channels, self.filters)
  local product = core.geometric_matmul(self.algebra.handle, left, right):reshape(blades, count, 2, batch, self.filters)
  return product:select(3, 1), product:select(3, 2)
end

function layers.Fourier2D:updateOutput(x)
  self:buildFor(x)
  local channels = self:sizeOfInput(x)
  if not self.channelsLast then x = x:permute(1, 3, 4, 2) end
  local stacked, height, width = unpack(x:size())
  errors.check(channels == self.weight:size(5), 'Fourier2D: the input has %d channels, not %d', channels,
    self.weight:size(5))
  errors.check(stacked % self.blades == 0, 'Fourier2D: %d rows do not stack %d blades', stacked, self.blades)
  errors.check(height >= 2 * self.modes[1] and width >= 2 * self.modes[2] - 2,
    'Fourier2D: %dx%d modes need an image of at least %dx%d, not %dx%d', self.modes[1], self.modes[2],
    2 * self.modes[1], 2 * self.modes[2] - 2, height, width)

  local re, im = multiply(self, analyse(self, x))
  local y = synthesise(self, re, im, height, width)
  if self.bias then
    local byBlade = y:reshape(self.blades, stacked / self.blades, height, width, self.filters)
    y = (byBlade + self.bias:view(self.blades, 1, 1, 1, self.filters)):reshape(y:size())
  end
  if not self.channelsLast then y = y:permute(1, 4, 2, 3) end
  self.activation = activationOf(self, self.activation)
  return self.activation and invoke.child(self.activation, y) or y
end

return layers
