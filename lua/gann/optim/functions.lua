-- Torch7's optimizers: functions that take one step on a vector, with Torch7's names and defaults.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local handles = require 'gann.handles'
local options = require 'gann.options'

local C, NONE = core.C, options.NONE
local Settings, Slot = ffi.typeof('gann_optimizer'), ffi.typeof('gann_optimizer_slot')

---@class optim
local optim = {}

-- `fields` says under which keys a state keeps its step count and its moments.
local function define(name, defaults, fields, configure)
  local known = { learningRateDecay = 0, weightDecay = 0 }
  for key, default in pairs(defaults) do known[key] = default end
  for _, key in pairs(fields) do known[key] = NONE end

  return function(feval, x, config, state)
    local chosen = options.read(name, config, known)
    for key in pairs(known) do
      local isNumber = type(known[key]) == 'number' or key == 'dampening' and chosen[key]
      if isNumber then check.number(('%s: %s'):format(name, key), chosen[key], 0) end
    end
    state = check.type(name .. ': the state', state or config or {}, 'table')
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
    local slot = Slot(x, check.tensor(name .. ": feval's gradient", gradient), first, second, steps)
    core.optimizer_step(settings, slot, 1)

    state[fields.steps] = steps + 1
    if C.gann_is_live(first) then state[fields.first] = first end
    if C.gann_is_live(second) then state[fields.second] = second end
    return C.gann_is_live(gradient) and x, { value } -- the gradient must outlive the step
  end
end

--- optim.sgd(feval, x, state): one step on x, where feval(x) returns the loss and its gradient. The state may set
--- learningRate, learningRateDecay, weightDecay, momentum, dampening and nesterov. Returns x and {loss}.
optim.sgd = define('optim.sgd', { learningRate = 1e-3, momentum = 0, dampening = NONE, nesterov = false },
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
