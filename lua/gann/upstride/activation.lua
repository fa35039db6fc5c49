-- Activations: by Keras's names on each blade alone, and modReLU on whole multivectors.
local check = require 'gann.check'
local core = require 'gann.core'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local invoke = require 'gann.nn.invoke'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local real = require 'gann.nn.activations'

---@class upstride.Layers
local layers = {}

local MODULES = {
  elu = real.ELU,
  exponential = real.Exp,
  gelu = real.GELU,
  leaky_relu = function() return real.LeakyReLU(0.2) end,
  linear = real.Identity,
  relu = real.ReLU,
  relu6 = real.ReLU6,
  selu = real.SELU,
  sigmoid = real.Sigmoid,
  silu = real.SiLU,
  softplus = real.SoftPlus,
  softsign = real.SoftSign,
  swish = real.SiLU,
  tanh = real.Tanh,
}

local function softmax(logarithm)
  return function(x, self) return core.softmax(x, layer.channelAxis(self, x) - 1, logarithm) end
end

local FORMULAS = {
  hard_sigmoid = function(x) return gann.clamp(x * 0.2 + 0.5, 0, 1) end,
  log_softmax = softmax(true),
  softmax = softmax(false),
}

local NAMES = {}
for _, group in ipairs { MODULES, FORMULAS } do
  for name in pairs(group) do NAMES[name] = true end
end

--- Applies a real activation to each blade: Activation('relu'). Takes Keras's names, a module or a function.
---@class upstride.Activation: upstride.Layer
---@field activation? nn.Module
---@field formula? fun(x: gann.Tensor, layer: upstride.Layer): gann.Tensor
local Activation = Module.class('upstride.Activation')
layers.Activation = Activation

local function choose(self, chosen)
  self.activation, self.formula = nil, nil
  if Module.isModule(chosen) then
    self.activation = chosen
  elseif type(chosen) == 'function' then
    self.formula = function(x)
      invoke.noteUsersCall()
      return chosen(x)
    end
  else
    check.choice('the activation', chosen, NAMES)
    self._builtIn, self.formula = MODULES[chosen] and MODULES[chosen](), FORMULAS[chosen]
  end
end

function Activation:init(space, activation, given)
  given = layer.leading('activation', activation, given)
  choose(self, layer.configure(self, space, given, { activation = options.REQUIRED }).activation)
end

-- The module that does the work, unless a formula does.
local function innerModule(self)
  if type(self.activation) == 'string' then choose(self, self.activation) end
  local assigned = self.activation
  if assigned and not Module.isModule(assigned) then
    check.refuse('Activation: the field activation', 'a module or a name', assigned)
  end
  return assigned or not self.formula and self._builtIn
end

function Activation:updateOutput(x)
  local module = innerModule(self)
  if module then return invoke.child(module, x) end
  return self.formula(check.tensor('the input', x), self)
end

fusion.declare(Activation, 'activation')

function Activation:addStep(steps, x) return fusion.join(innerModule(self), 'activation', steps, x) end

--- max(x, 0) on each blade.
layers.ReLU = Module.class('upstride.ReLU', real.ReLU)

function layers.ReLU:init(space, given) layer.configure(self, space, given) end

--- x above 0, and otherwise alpha x, on each blade: LeakyReLU(alpha), 0.3 by default.
layers.LeakyReLU = Module.class('upstride.LeakyReLU', real.LeakyReLU)

function layers.LeakyReLU:init(space, alpha, given)
  real.LeakyReLU.init(self, layer.configure(self, space, layer.leading('alpha', alpha, given), { alpha = 0.3 }).alpha)
end

--- Rectifies the modulus and keeps the direction: x max(0, |x| + bias) / |x|, with a learned bias for each channel.
---@class upstride.ModReLU: upstride.Layer
---@field bias gann.Tensor
local ModReLU = Module.class('upstride.ModReLU')
fields.fix(ModReLU, 'initialBias')
layers.ModReLU = ModReLU

function ModReLU:init(space, given)
  self.initialBias = check.number('ModReLU: bias', layer.configure(self, space, given, { bias = 0 }).bias)
  self:deferBuild()
end

function ModReLU:sizeOfInput(x) return check.tensor('the input', x):size(layer.channelAxis(self, x)) end

function ModReLU.sizeOfState(_, state) return state.bias:nElement() end

function ModReLU:build(channels) self:addParameter('bias', gann.full({ channels }, self.initialBias)) end

function ModReLU:updateOutput(x)
  self:buildFor(x)
  return core.mod_relu(x, self.bias, self.blades, self.channelsLast)
end

--- Keeps each multivector that has no negative blade, and zeroes the others. For complex numbers, that is the first
--- quadrant.
---@class upstride.ZReLU: upstride.Layer
layers.ZReLU = Module.class('upstride.ZReLU')

function layers.ZReLU:init(space, given) layer.configure(self, space, given) end

function layers.ZReLU:updateOutput(x) return core.zrelu(x, self.blades) end

return layers
