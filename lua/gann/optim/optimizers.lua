-- SGD, Adam and RMSprop. Each step is one call to C with all the parameters.
local ffi = require 'ffi'
local base = require 'gann.optim.optimizer'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'
local sources = require 'gann.optim.sources'

local C, NONE, Optimizer = core.C, options.NONE, base.Optimizer
local Settings, Slots = ffi.typeof('gann_optimizer'), ffi.typeof('gann_optimizer_slot[?]')
local MOMENTS = { 'first_moment', 'second_moment' }

---@class optim
local optim = {}

--- An optimizer that updates each element from its gradient and its moments.
---@class optim.Elementwise: optim.Optimizer
local Elementwise = class.define('optim.Elementwise', Optimizer)

-- A cohort is the parameters that belong to the same groups: the list of those groups' numbers, with the `settings`
-- and the `parameters`. A later group's option overrides an earlier one's.
local function option(self, cohort, name)
  for i = #cohort, 1, -1 do
    local value = self.groups[cohort[i]][name]
    if type(value) ~= 'nil' then return value end
  end
  return rawget(self, name)
end

local function number(self, cohort, name)
  local value = option(self, cohort, name) or 0
  return type(value) == 'number' and value or check.number(('%s: %s'):format(self.className, name), value)
end

-- The options, as C takes them.
local function fillSettings(self, cohort, factor)
  local settings, isAdam = cohort.settings, self.rule == C.GANN_ADAM
  settings.lr, settings.weight_decay = number(self, cohort, 'lr') * factor, number(self, cohort, 'weight_decay')
  settings.momentum = number(self, cohort, isAdam and 'beta1' or 'momentum')
  settings.square_decay = number(self, cohort, isAdam and 'beta2' or 'alpha')
  settings.epsilon, settings.dampening = number(self, cohort, 'epsilon'), number(self, cohort, 'dampening')
  settings.clip_norm, settings.clip_value = number(self, cohort, 'clip_norm'), number(self, cohort, 'clip_value')
  local nesterov = option(self, cohort, 'nesterov') or false
  if type(nesterov) ~= 'boolean' then check.refuse(self.className .. ': nesterov', 'a boolean', nesterov) end
  settings.nesterov = nesterov
  return settings
end

local function newCohort(self, groupNumbers)
  groupNumbers.settings, groupNumbers.parameters = Settings { rule = self.rule, decoupled = self.decoupled }, {}
  return groupNumbers
end

---@param model any a model, a tensor, or a list of those and of groups
---@param given? table
function Elementwise:init(model, given)
  Optimizer.init(self, model, given)
  self._states, self._listed, self._slots, self._cohorts = {}, {}, Slots(0), { newCohort(self, {}) }
  core.check_optimizer(fillSettings(self, self._cohorts[1], 1))
  for i = 1, #self.groups do core.check_optimizer(fillSettings(self, newCohort(self, { i }), 1)) end
end

local function cohortsOf(self, parameters)
  local members, cohorts = {}, { newCohort(self, {}) }
  local byKey = { [''] = cohorts[1] }
  for i, group in ipairs(self._groups) do members[i] = sources.tensorsOf(self.className, group) end
  for _, parameter in ipairs(parameters) do
    local numbers = {}
    for i, tensors in ipairs(members) do numbers[#numbers + 1] = tensors[parameter] and i or nil end
    local key = table.concat(numbers, ' ')
    if not byKey[key] then byKey[key], cohorts[#cohorts + 1] = numbers, newCohort(self, numbers) end
    table.insert(byKey[key].parameters, parameter)
  end
  return cohorts
end

-- Lists the parameters for C, cohort by cohort. Those that were listed before keep their moments.
local function list(self, parameters)
  local cohorts, states, slots, count = cohortsOf(self, parameters), {}, Slots(#parameters) --[[@as any]], 0
  for _, cohort in ipairs(cohorts) do
    for _, parameter in ipairs(cohort.parameters) do
      local known, slot = self._states[parameter], slots[count]
      slot.parameter, slot.settings, slot.steps = parameter, cohort.settings, known and known.slot.steps or 0
      states[parameter], count = { slot = slot }, count + 1
      for _, name in ipairs(MOMENTS) do
        states[parameter][name] = known and known[name] or handles.newUnscoped()
        slot[name] = states[parameter][name]
      end
    end
  end
  self._states, self._slots, self._cohorts, self._listed = states, slots, cohorts, parameters
end

local function sameItems(a, b)
  for i = 1, math.max(#a, #b) do
    if not rawequal(a[i], b[i]) then return false end
  end
  return true
end

local function isCurrent(self) return self._watch and self._watch:isCurrent() end

function Elementwise:parameters()
  local parameters = Optimizer.parameters(self)
  if not sameItems(parameters, self._listed) then
    local listing = self._watch
    self._watch = nil -- in case a group is refused
    list(self, parameters)
    self._watch = listing
  end
  return parameters
end

function Elementwise:zeroGrad()
  if isCurrent(self) then return core.optimizer_zero_grad(self._slots, #self._listed) end
  Optimizer.zeroGrad(self)
end

--- Moves the parameters along their gradients, unless one of those is not finite: that is an error, and changes
--- nothing. On the GPU, the next read raises it. A factor scales the learning rates for this step.
---@param factor? number
function Elementwise:step(factor)
  if not isCurrent(self) then self:parameters() end
  self:_checkGroups()
  factor = check.number('step: the factor', factor or 1)
  for _, cohort in ipairs(self._cohorts) do
    local schedule = option(self, cohort, 'schedule')
    fillSettings(self, cohort, factor * (schedule and check.number("a schedule's factor", schedule(self.steps)) or 1))
  end
  core.optimizer_step(self._cohorts[1].settings, self._slots, #self._listed)
  self.steps = self.steps + 1
end

-- Whether `step` is the one above, which the GPU skips after bad data.
function Elementwise:_skipsBadSteps()
  if self.step ~= Elementwise.step then return false end
  for _, parameter in ipairs(self:parameters()) do
    if parameter:device() ~= 'cuda' then return false end
  end
  return true
end

-- Takes back the count of steps that the GPU skipped.
function Elementwise:_uncount(steps)
  self.steps = self.steps - steps
  for parameter, own in pairs(self._states) do
    if core.requires_grad(parameter) then own.slot.steps = own.slot.steps - steps end
  end
end

function Elementwise:_memory()
  local memory = {}
  for i, parameter in ipairs(self:parameters()) do
    local own = self._states[parameter]
    memory[i] = { steps = tonumber(own.slot.steps) }
    for _, name in ipairs(MOMENTS) do memory[i][name] = C.gann_is_live(own[name]) and own[name] or nil end
  end
  return memory
end

function Elementwise:_recall(what, memory)
  local parameters, copies = self:parameters(), {}
  errors.check(#memory == #parameters, '%s: the state is for %d parameters, not %d', what, #memory, #parameters)
  for i, parameter in ipairs(parameters) do
    copies[i] = { steps = check.integer(what .. ': steps', check.type(what, memory[i], 'table').steps, 0) }
    for _, name in ipairs(MOMENTS) do
      local moment = memory[i][name]
      errors.check(not moment or parameter:isSameSizeAs(moment), '%s: parameter %d has another shape', what, i)
      copies[i][name] = moment and moment:detach():clone()
    end
  end
  for i, parameter in ipairs(parameters) do
    local own = self._states[parameter]
    own.slot.steps = copies[i].steps
    for _, name in ipairs(MOMENTS) do
      C.gann_release(own[name])
      if copies[i][name] then C.gann_alias(own[name], copies[i][name]) end
    end
  end
end

---@return any
local function define(name, rule, defaults, decoupled)
  defaults.weight_decay, defaults.clip_norm, defaults.clip_value = defaults.weight_decay or 0, NONE, NONE
  local Class = base.define(name, defaults, Elementwise)
  Class.rule, Class.decoupled = rule, decoupled or false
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
