-- Activations. Torch7's `inplace` argument is accepted and has no effect.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local Module = require 'gann.nn.module'

local C = core.C

---@class nn
local nn = {}

---@class nn.Activation: nn.Module
---@field op integer
---@field alpha number
---@field beta number
local Activation = Module.class('nn.Activation')
Activation.alpha, Activation.beta = 0, 0

---@param inplace? boolean Torch7's hint, which changes no result
function Activation:init(inplace) check.inplace(self, inplace) end

function Activation:updateOutput(x) return core.unary(self.op, x, self.alpha, self.beta) end

fusion.declare(Activation, 'activation')

-- Products and batch norms take any activation. Other kernels only rectify, with a slope of at least 0, since their
-- gradients tell the two sides apart by the output's sign.
function Activation:addStep(steps, _)
  local op, alpha, beta = self.op, self.alpha, self.beta
  if type(alpha) ~= 'number' or type(beta) ~= 'number' then return false end
  local slope = op == C.GANN_RECTIFY and alpha >= 0 and alpha or nil
  if steps.after then
    steps.after[#steps.after + 1] = { op = op, alpha = alpha, beta = beta }
  elseif not slope then
    return false
  end
  steps.slope = slope
  return true
end

-- How many of alpha and beta each function reads.
local CONSTANTS_READ = {
  [C.GANN_RECTIFY] = 1, [C.GANN_SOFTPLUS] = 1, [C.GANN_POWER] = 1, [C.GANN_CLAMP] = 2, [C.GANN_ELU] = 2,
}

---@return any
local function define(name, op, constants)
  local Class = Module.class('nn.' .. name, Activation)
  Class.op = op
  fields.fix(Class, select((CONSTANTS_READ[op] or 0) + 1, 'alpha', 'beta'))
  for key, value in pairs(constants or {}) do Class[key] = value end
  return Class
end

--- max(x, 0).
nn.ReLU = define('ReLU', C.GANN_RECTIFY)
--- x limited to the range from 0 to 6.
nn.ReLU6 = define('ReLU6', C.GANN_CLAMP, { beta = 6 })
--- The hyperbolic tangent.
nn.Tanh = define('Tanh', C.GANN_TANH)
--- 1 / (1 + e^-x).
nn.Sigmoid = define('Sigmoid', C.GANN_SIGMOID)
--- log(1 / (1 + e^-x)).
nn.LogSigmoid = define('LogSigmoid', C.GANN_SOFTPLUS, { alpha = -1 })
--- x / (1 + |x|).
nn.SoftSign = define('SoftSign', C.GANN_SOFTSIGN)
--- x sigmoid(x).
nn.SiLU = define('SiLU', C.GANN_SILU)
--- x times the standard normal distribution function of x.
nn.GELU = define('GELU', C.GANN_GELU)
--- The self-normalising ELU.
nn.SELU = define('SELU', C.GANN_ELU, { alpha = 1.6732632423543772, beta = 1.0507009873554805 })
--- |x|.
nn.Abs = define('Abs', C.GANN_ABS)
--- e^x.
nn.Exp = define('Exp', C.GANN_EXP)
--- The natural logarithm.
nn.Log = define('Log', C.GANN_LOG)
--- The square root.
nn.Sqrt = define('Sqrt', C.GANN_SQRT)
--- x^2.
nn.Square = define('Square', C.GANN_POWER, { alpha = 2 })

--- x above 0, and otherwise slope x.
nn.LeakyReLU = define('LeakyReLU', C.GANN_RECTIFY)

---@param slope? number 0.01 by default
---@param inplace? boolean
function nn.LeakyReLU:init(slope, inplace)
  Activation.init(self, inplace)
  self.alpha = check.number('LeakyReLU: the slope', slope or 0.01)
end

--- x above 0, and otherwise alpha (e^x - 1).
nn.ELU = define('ELU', C.GANN_ELU, { beta = 1 })

---@param alpha? number 1 by default
---@param inplace? boolean
function nn.ELU:init(alpha, inplace)
  Activation.init(self, inplace)
  self.alpha = check.number('ELU: alpha', alpha or 1)
end

--- log(1 + e^(beta x)) / beta.
nn.SoftPlus = define('SoftPlus', C.GANN_SOFTPLUS)

---@param beta? number 1 by default
function nn.SoftPlus:init(beta) self.alpha = check.number('SoftPlus: beta', beta or 1) end

--- x limited to a range.
nn.HardTanh = define('HardTanh', C.GANN_CLAMP)

---@param low? number -1 by default
---@param high? number 1 by default
---@param inplace? boolean
function nn.HardTanh:init(low, high, inplace)
  Activation.init(self, inplace)
  self.alpha = check.number('HardTanh: the lower bound', low or -1)
  self.beta = check.number('HardTanh: the upper bound', high or 1, self.alpha)
end

--- x above a threshold, and otherwise a constant.
nn.Threshold = Module.class('nn.Threshold')

---@param threshold? number 1e-6 by default
---@param value? number 0 by default
---@param inplace? boolean
function nn.Threshold:init(threshold, value, inplace)
  check.inplace(self, inplace)
  self.threshold = check.number('Threshold: the threshold', threshold or 1e-6)
  self.val = check.number('Threshold: the value', value or 0)
end

function nn.Threshold:updateOutput(x) return core.unary(C.GANN_THRESHOLD, x, self.threshold, self.val) end

--- Probabilities along an axis: by default the second, or a vector's only one.
nn.SoftMax = Module.class('nn.SoftMax')
nn.SoftMax.logarithm = false

---@param axis? integer|'channels' 'channels' takes three axes as one image, as Torch7 does
function nn.SoftMax:init(axis)
  self.axis = axis == 'channels' and axis or axis and check.integer(self.className .. ': the axis', axis)
end

function nn.SoftMax:updateOutput(x)
  local axis = self.axis or math.min(check.tensor('the input', x):dim(), 2)
  if axis == 'channels' then axis = 2 - check.tensor('the input', x):dim() % 2 end
  return core.softmax(x, base.axis(x, axis), self.logarithm)
end

--- The logarithm of SoftMax, without its underflow.
nn.LogSoftMax = Module.class('nn.LogSoftMax', nn.SoftMax)
nn.LogSoftMax.logarithm = true

--- Passes its input on.
nn.Identity = Module.class('nn.Identity')

function nn.Identity.updateOutput(_, x) return x end

fusion.declare(nn.Identity, 'identity')

return nn
