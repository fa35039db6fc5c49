-- Batch normalisation of each blade alone, and whitening of a channel's blades together.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local initializers = require 'gann.upstride.initializers'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local Norm = require 'gann.nn.norm'
local options = require 'gann.options'

---@class upstride.Layers
local layers = {}

-- Keras's `axis` is another way to give the data format.
local CHANNELS_LAST_BY_AXIS = { [1] = false, [-1] = true, [3] = true }

--- Normalises each blade of each channel over the batch. Options: momentum (0.9), epsilon (1e-3), center, scale.
---@class upstride.BatchNormalization: nn.Norm, upstride.Layer
---@field gamma? gann.Tensor
---@field beta? gann.Tensor
---@field running_mean gann.Tensor
---@field epsilon number
local BatchNormalization = Module.class('upstride.BatchNormalization', Norm)
BatchNormalization.epsilon, BatchNormalization.spreadName = 1e-3, 'running_var'
fields.fix(BatchNormalization, 'whitens', 'spreadName')
layers.BatchNormalization = BatchNormalization

function BatchNormalization:init(space, given)
  local chosen = layer.configure(self, space, given, {
    momentum = 0.9, epsilon = self.epsilon, center = true, scale = true, axis = options.NONE,
    beta_initializer = 'zeros', gamma_initializer = 'ones',
  })
  if chosen.axis then
    self.channelsLast = check.choice(self.className .. ': axis', chosen.axis, CHANNELS_LAST_BY_AXIS)
    local agrees = not given.data_format or (given.data_format == 'channels_last') == self.channelsLast
    errors.check(agrees or check.isLenient, '%s: axis %d contradicts data_format', self.className, chosen.axis)
    self._axis = chosen.axis
  end
  self.momentum = check.number(self.className .. ': momentum', chosen.momentum, 0, 1)
  self.epsilon = check.number(self.className .. ': epsilon', chosen.epsilon, 0)
  self._makeGamma = initializers.optional(self.className, chosen, 'gamma_initializer', 'scale', 'ones')
  self._makeBeta = initializers.optional(self.className, chosen, 'beta_initializer', 'center', 'zeros')
  self:deferBuild()
end

function BatchNormalization:sizeOfInput(x)
  core.split_blades(x, self.blades, self.className)
  errors.check(self._axis ~= 3 or x:dim() == 4, '%s: axis 3 needs an input of 4 axes, not %s; the last is -1',
    self.className, x:size())
  return x:size(layer.channelAxis(self, x))
end

function BatchNormalization.sizeOfState(_, state) return state.running_mean:size(-1) end

function BatchNormalization:build(channels)
  local shape = { self.blades, channels }
  local function make(initializer) return initializer(shape, channels, channels, self.algebra) end
  if self._makeGamma then
    local gamma = make(self._makeGamma)
    self:addParameter('gamma', self.whitens and layer.triangles(gamma / math.sqrt(self.blades)) or gamma)
  end
  if self._makeBeta then self:addParameter('beta', make(self._makeBeta)) end
  self:addBuffer('running_mean', gann.zeros(shape))
  self:addBuffer(self.spreadName, self.whitens and layer.triangles(gann.ones(shape)) or gann.ones(shape))
end

function BatchNormalization:settings() return self.momentum, self.epsilon end

function BatchNormalization:tensors() return self.gamma, self.beta, self.running_mean, self[self.spreadName] end

--- Gives each channel's blades zero mean and identity covariance, then a learned symmetric mix, in any
--- algebra. Options: momentum (0.9), epsilon (1e-4), center, scale.
---@class upstride.Whitening: upstride.BatchNormalization
local Whitening = Module.class('upstride.Whitening', BatchNormalization)
Whitening.whitens, Whitening.epsilon, Whitening.spreadName = true, 1e-4, 'running_cov'
layers.Whitening = Whitening

local function whiteningOf(name, blades)
  local Class = Module.class('upstride.' .. name, Whitening)
  function Class:init(space, given)
    Whitening.init(self, space, given)
    errors.check(self.blades == blades, '%s is for %d blades, but the algebra has %d; Whitening takes any',
      name, blades, self.blades)
  end
  return Class
end

--- Whitening of complex numbers, by the inverse square root of their covariance (Trabelsi et al.).
layers.BatchNormalizationC = whiteningOf('BatchNormalizationC', 2)

--- Whitening of quaternions, by the inverse Cholesky factor of their covariance (Gaudet and Maida).
layers.BatchNormalizationH = whiteningOf('BatchNormalizationH', 4)

return layers
