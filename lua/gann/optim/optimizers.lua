-- The optimizers. Each step is one call to C with all the parameters.
local ffi = require 'ffi'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local watch = require 'gann.optim.watch'

local C, NONE = core.C, options.NONE
local Settings, Slots = ffi.typeof('gann_optimizer'), ffi.typeof('gann_optimizer_slot[?]')
local MOMENTS = { 'first_moment', 'second_moment' }

---@class optim
local optim = {}

--- The options are fields of the optimizer, and may be changed between steps.
---@class optim.Optimizer: gann.Object
---@field lr number
---@field schedule? optim.Schedule
---@field steps integer how many it has taken
---@field [string] any
local Optimizer = class.define('optim.Optimizer')

local function readSources(owner, model)
  local isList = type(model) == 'table' and not getmetatable(model)
  local sources = isList and { unpack(model) } or { model }
  errors.check(#sources > 0, '%s: needs a model, or a list of models and tensors', owner)
  for _, source in ipairs(sources) do
    if handles.isTensor(source) then
      errors.check(core.requires_grad(source), '%s: a tensor collects no gradient; call :requiresGrad() on it', owner)
    elseif not Module.isModule(source) then
      check.refuse(owner .. ': what it trains', 'a model or a tensor', source)
    end
  end
  return sources
end

local function field(self, name)
  local value = rawget(self, name) or 0
  return type(value) == 'number' and value or check.refuse(('%s: %s'):format(self.className, name), 'a number', value)
end

-- The fields, as C takes them.
local function settingsOf(self, lr)
  local settings, isAdam = self._settings, self.rule == C.GANN_ADAM
  settings.lr, settings.weight_decay, settings.epsilon = lr, field(self, 'weight_decay'), field(self, 'epsilon')
  settings.momentum = field(self, isAdam and 'beta1' or 'momentum')
  settings.square_decay = field(self, isAdam and 'beta2' or 'alpha')
  settings.dampening, settings.nesterov = field(self, 'dampening'), rawget(self, 'nesterov') == true
  settings.clip_norm, settings.clip_value = field(self, 'clip_norm'), field(self, 'clip_value')
  return settings
end

---@param model nn.Module|gann.Tensor|(nn.Module|gann.Tensor)[]
---@param given? table
function Optimizer:init(model, given)
  self._sources = readSources(self.className, model)
  for key, value in pairs(options.read(self.className, given, self.defaults)) do
    local what = ('%s: %s'):format(self.className, key)
    if key == 'schedule' then
      check.type(what, value, 'function')
    elseif key ~= 'nesterov' then
      check.number(what, value, key:find('^clip') and 1e-30 or 0)
    end
    self[key] = value
  end
  self.steps, self._states, self._count, self._slots = 0, {}, 0, Slots(0)
  self._settings = Settings { rule = self.rule, decoupled = self.decoupled }
  core.check_optimizer(settingsOf(self, self.lr))
end

function Optimizer:__tostring() return ('%s(lr = %g)'):format(self.className, self.lr) end

local function sameItems(a, b)
  for i = 1, math.max(#a, #b) do
    if not rawequal(a[i], b[i]) then return false end
  end
  return true
end

-- Lists the parameters for C. Those that were listed before keep their moments.
local function refresh(self)
  local former, current = self._watch, watch(self._sources)
  if not (former and sameItems(former.parameters, current.parameters)) then
    local states, slots = {}, Slots(#current.parameters) --[[@as any]]
    for i, parameter in ipairs(current.parameters) do
      local known = self._states[parameter]
      local state = { slot = slots[i - 1] }
      state.slot.parameter, state.slot.steps = parameter, known and known.slot.steps or 0
      for _, name in ipairs(MOMENTS) do
        state[name] = known and known[name] or handles.newUnscoped()
        state.slot[name] = state[name]
      end
      states[parameter] = state
    end
    self._states, self._slots, self._count = states, slots, #current.parameters
  end
  self._watch = current
end

local function isCurrent(self) return self._watch and self._watch:isCurrent() end

--- The tensors that a step updates, each once.
---@return gann.Tensor[]
function Optimizer:parameters()
  refresh(self)
  return self._watch.parameters
end

--- Sets the parameters' gradients to zero.
function Optimizer:zeroGrad()
  if isCurrent(self) then return core.optimizer_zero_grad(self._slots, self._count) end
  for _, source in ipairs(self._sources) do
    if handles.isTensor(source) then core.zero_grad(source) else source:zeroGradParameters() end
  end
end

--- The rate of the next step: `lr`, times the schedule's factor if there is one.
---@return number
function Optimizer:learningRate()
  local schedule = rawget(self, 'schedule')
  return field(self, 'lr') * (schedule and check.number("a schedule's factor", schedule(self.steps)) or 1)
end

--- Moves the parameters along their gradients. A factor scales the learning rate for this step.
---@param factor? number
function Optimizer:step(factor)
  if not isCurrent(self) then refresh(self) end
  local lr = self:learningRate() * check.number('step: the factor', factor or 1)
  core.optimizer_step(settingsOf(self, lr), self._slots, self._count)
  self.steps = self.steps + 1
end

--- All that a later optimizer needs to go on from here. It holds the moments themselves, not copies.
---@return table
function Optimizer:state()
  local state = { kind = self.className, steps = self.steps, lr = self.lr, parameters = {} }
  for i, parameter in ipairs(self:parameters()) do
    local own = self._states[parameter]
    state.parameters[i] = { steps = tonumber(own.slot.steps) }
    for _, name in ipairs(MOMENTS) do state.parameters[i][name] = C.gann_is_live(own[name]) and own[name] or nil end
  end
  return state
end

--- Copies in a `state`. Unless it fits the parameters, it changes nothing.
---@param state table
---@return self
function Optimizer:loadState(state)
  local parameters, what = self:parameters(), self.className .. ': loadState'
  errors.check(type(state) == 'table' and state.kind == self.className, '%s: needs the state of an %s, not of %s',
    what, self.className, type(state) == 'table' and state.kind or check.show(state))
  local saved = check.type(what .. ': parameters', state.parameters, 'table')
  errors.check(#saved == #parameters, '%s: the state is for %d parameters, not %d', what, #saved, #parameters)
  local copies = {}
  for i, parameter in ipairs(parameters) do
    copies[i] = { steps = check.integer(what .. ': steps', check.type(what, saved[i], 'table').steps, 0) }
    for _, name in ipairs(MOMENTS) do
      local moment = saved[i][name]
      errors.check(not moment or parameter:isSameSizeAs(moment), '%s: parameter %d has another shape', what, i)
      copies[i][name] = moment and moment:detach():clone()
    end
  end
  self.steps, self.lr = check.integer(what .. ': steps', state.steps, 0), check.number(what .. ': lr', state.lr, 0)
  for i, parameter in ipairs(parameters) do
    local own = self._states[parameter]
    own.slot.steps = copies[i].steps
    for _, name in ipairs(MOMENTS) do
      C.gann_release(own[name])
      if copies[i][name] then C.gann_alias(own[name], copies[i][name]) end
    end
  end
  return self
end

---@return any
local function define(name, rule, defaults, decoupled)
  local Class = class.define('optim.' .. name, Optimizer)
  defaults.weight_decay = defaults.weight_decay or 0
  defaults.clip_norm, defaults.clip_value, defaults.schedule = NONE, NONE, NONE
  Class.rule, Class.defaults, Class.decoupled = rule, defaults, decoupled or false
  return Class
end

--- Gradient descent: optim.SGD(model, {lr = 0.01, momentum = 0, dampening = 0, nesterov = false}).
--- Every optimizer also takes weight_decay, clip_norm, clip_value and schedule.
optim.SGD = define('SGD', C.GANN_SGD, { lr = 0.01, momentum = 0, dampening = 0, nesterov = false })
--- optim.Adam(model, {lr = 1e-3, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8}).
optim.Adam = define('Adam', C.GANN_ADAM, { lr = 1e-3, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8 })
--- Adam whose weight_decay, 0.01 by default, shrinks the weights instead of joining their gradient.
optim.AdamW =
  define('AdamW', C.GANN_ADAM, { lr = 1e-3, beta1 = 0.9, beta2 = 0.999, epsilon = 1e-8, weight_decay = 0.01 }, true)
--- optim.RMSprop(model, {lr = 0.01, alpha = 0.99, epsilon = 1e-8, momentum = 0}).
optim.RMSprop = define('RMSprop', C.GANN_RMSPROP, { lr = 0.01, alpha = 0.99, epsilon = 1e-8, momentum = 0 })

return optim
