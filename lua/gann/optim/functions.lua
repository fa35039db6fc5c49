-- Torch7's optimizers: functions that take one step on a vector, with Torch7's names and defaults.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'

local C, NONE = core.C, options.NONE
local Settings, Slot = ffi.typeof('gann_optimizer'), ffi.typeof('gann_optimizer_slot')

---@class optim
local optim = {}

-- A tensor with a factor for each value of x, if the option is given.
local function perValue(name, chosen, key, x)
  local what, factors = ('%s: %s'):format(name, key), chosen[key]
  if not factors then return nil end
  errors.check(check.tensor(what, factors):nElement() == x:nElement(), '%s is %s, but x is %s', what, factors:size(),
    x:size())
  errors.check(factors:ge(0):cmul(factors:lt(math.huge)):all(), '%s must be finite and not negative', what)
  return factors:detach():to(x:dtype(), x:device()):contiguous():viewAs(x)
end

-- Rates scale the step, but not the momentum. So the step is taken from zero, and then scaled and added.
local function stepPerValue(name, chosen, settings, x, gradient, step)
  local rates, decays = perValue(name, chosen, 'learningRates', x), perValue(name, chosen, 'weightDecays', x)
  errors.check(not decays or chosen.weightDecay == 0, '%s: takes weightDecay or weightDecays, not both', name)
  errors.check(gradient:isSameSizeAs(x), '%s: the gradient is %s, not %s', name, gradient:size(), x:size())
  x, settings.weight_decay = x:detach(), 0
  local decay, change = decays and x:clone():cmul(decays) or x * chosen.weightDecay, x:clone():zero()
  step(change, decay:add(gradient:detach()))
  x:add(rates and change:cmul(rates) or change)
end

-- `fields` says under which keys a state keeps its step count and its moments.
local function define(name, defaults, fields, configure)
  local known = { learningRateDecay = 0, weightDecay = 0 }
  for key, default in pairs(defaults) do known[key] = default end
  local isKept = {}
  for _, key in pairs(fields) do known[key], isKept[key] = NONE, true end

  return function(feval, x, config, state)
    local chosen = options.read(name, config, known)
    for key in pairs(known) do
      local isNumber = type(known[key]) == 'number' or key == 'dampening' and chosen[key]
      if isNumber then check.number(('%s: %s'):format(name, key), chosen[key], 0) end
    end
    state = check.type(name .. ': the state', state or config or {}, 'table')
    for key in pairs(rawequal(state, config) and {} or state) do
      local isOption = type(known[key]) ~= 'nil' and not isKept[key]
      errors.check(not isOption or state[key] == chosen[key], '%s: %s is in the state, but options go in the config',
        name, key)
    end
    local value, gradient = check.type(name .. ': feval', feval, 'function')(check.tensor(name .. ': x', x))
    local steps = check.integer(name .. ': ' .. fields.steps, state[fields.steps] or 0, 0)

    local settings = Settings() --[[@as any]]
    settings.lr = chosen.learningRate / (1 + steps * chosen.learningRateDecay)
    settings.weight_decay = chosen.weightDecay
    configure(settings, chosen, steps + 1)
    local function moment(key)
      return state[key] and check.tensor(('%s: %s'):format(name, key), state[key]) or handles.newUnscoped()
    end
    local first, second = moment(fields.first), moment(fields.second)
    local function step(vector, direction)
      core.optimizer_step(settings, Slot(vector, direction, first, second, steps), 1)
      return C.gann_is_live(vector) and C.gann_is_live(direction) -- they must outlive the call
    end
    check.tensor(name .. ": feval's gradient", gradient)
    if chosen.learningRates or chosen.weightDecays then
      handles.scope(stepPerValue, name, chosen, settings, x, gradient, step)
    else
      step(check.tensor(name .. ': x', x), gradient)
    end

    state[fields.steps] = steps + 1
    if C.gann_is_live(first) then state[fields.first] = first end
    if C.gann_is_live(second) then state[fields.second] = second end
    return x, { value }
  end
end

--- optim.sgd(feval, x, state): one step on x, where feval(x) returns the loss and its gradient. The state may set
--- learningRate, learningRateDecay, weightDecay, momentum, dampening and nesterov, and for each value learningRates
--- and weightDecays. Returns x and {loss}.
optim.sgd = define('optim.sgd',
  { learningRate = 1e-3, momentum = 0, dampening = NONE, nesterov = false, learningRates = NONE, weightDecays = NONE },
  { steps = 'evalCounter', first = 'dfdx' },
  function(settings, chosen)
    settings.rule, settings.momentum, settings.nesterov = C.GANN_SGD, chosen.momentum, chosen.nesterov
    settings.dampening = chosen.dampening or chosen.momentum
  end)

--- optim.adam(feval, x, state), as optim.sgd, with learningRate, learningRateDecay, weightDecay, beta1, beta2
--- and epsilon.
optim.adam = define('optim.adam', { learningRate = 1e-3, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8 },
  { steps = 't', first = 'm', second = 'v' },
  function(settings, chosen, step)
    settings.rule, settings.momentum, settings.square_decay = C.GANN_ADAM, chosen.beta1, chosen.beta2
    -- Torch7 adds epsilon before the bias correction.
    settings.epsilon = chosen.epsilon / math.sqrt(1 - chosen.beta2 ^ step)
  end)

--- optim.rmsprop(feval, x, state), as optim.sgd, with learningRate, learningRateDecay, weightDecay, alpha and epsilon.
optim.rmsprop = define('optim.rmsprop', { learningRate = 1e-2, alpha = 0.99, epsilon = 1e-8 },
  { steps = 'evalCounter', second = 'm' },
  function(settings, chosen)
    settings.rule, settings.square_decay, settings.epsilon = C.GANN_RMSPROP, chosen.alpha, chosen.epsilon
  end)

return optim
