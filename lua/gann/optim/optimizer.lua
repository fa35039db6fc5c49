-- The base of the optimizers: their options, and the parameters that they follow.
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'
local plateaus = require 'gann.optim.plateau'
local sources = require 'gann.optim.sources'
local watch = require 'gann.optim.watch'

--- The options are fields of the optimizer, and may be changed between steps.
---@class optim.Optimizer: gann.Object
---@field lr number
---@field schedule? optim.Schedule
---@field steps integer how many it has taken
---@field groups table<string, any>[] the options of each group, which may be changed too
---@field [string] any
local Optimizer = class.define('optim.Optimizer')

-- These act on the whole gradient.
local NOT_FOR_GROUPS = { clip_norm = true, clip_value = true }

local function checkOption(optimizer, key, value, isForGroup)
  local what = ('%s: %s'):format(optimizer.className, tostring(key))
  errors.check(optimizer.defaults[key] ~= nil, '%s: unknown option %s; the options are %s', optimizer.className,
    check.show(key), check.listKeys(optimizer.defaults))
  errors.check(not (isForGroup and NOT_FOR_GROUPS[key]), '%s is for the whole optimizer, not for a group', what)
  if type(value) == 'nil' then return nil end
  if key == 'schedule' then return plateaus.checkSchedule(what, value) end
  if key == 'nesterov' then return check.type(what, value, 'boolean') end
  return check.number(what, value, NOT_FOR_GROUPS[key] and 1e-30 or 0)
end

local function setField(optimizer, key, value)
  local replacesMethod = type(value) == 'function' and type(getmetatable(optimizer)[key]) == 'function'
  if not (replacesMethod or tostring(key):find('^_')) then value = checkOption(optimizer, key, value) end
  rawset(optimizer, key, value)
end

local function guarded(optimizer, given)
  local group = setmetatable({}, {
    __newindex = function(own, key, value) rawset(own, key, checkOption(optimizer, key, value, true)) end,
  })
  for key, value in pairs(given) do group[key] = value end
  return group
end

---@param model any a model, a tensor, or a list of those and of groups
---@param given? table
function Optimizer:init(model, given)
  local listed
  self._sources, self._groups, listed = sources.read(self.className, model)
  for key, value in pairs(check.type(self.className .. ': the options', given or {}, 'table')) do
    errors.check(listed[key] == nil, '%s: %s is given twice', self.className, key)
    listed[key] = value
  end
  for key, value in pairs(options.read(self.className, listed, self.defaults)) do self[key] = value end
  rawset(rawset(self, 'steps', 0), 'groups', {})
  for i, group in ipairs(self._groups) do self.groups[i] = guarded(self, group.options) end
end

--- Refuses a group that was added to `groups`, and checks one that was replaced.
function Optimizer:_checkGroups()
  local groups = self.groups
  if #groups ~= #self._groups then errors.raise('%s: only its constructor adds or removes groups', self.className) end
  for i, group in ipairs(groups) do
    if not getmetatable(group) then groups[i] = guarded(self, check.type('a group', group, 'table')) end
  end
end

function Optimizer:__tostring() return ('%s(lr = %g)'):format(self.className, self.lr) end

--- The tensors that a step updates, each once.
---@return gann.Tensor[]
function Optimizer:parameters()
  self._watch = watch(self._sources)
  return self._watch.parameters
end

--- Sets the parameters' gradients to zero.
function Optimizer:zeroGrad()
  for _, source in ipairs(self._sources) do
    if handles.isTensor(source) then core.zero_grad(source) else source:zeroGradParameters() end
  end
end

--- The rate of the next step: `lr`, times the schedule's factor if there is one.
---@return number
function Optimizer:learningRate()
  local lr, schedule = rawget(self, 'lr'), rawget(self, 'schedule')
  if type(lr) ~= 'number' then lr = check.number(self.className .. ': lr', lr) end
  return lr * (schedule and check.number("a schedule's factor", schedule(self.steps)) or 1)
end

function Optimizer:describe()
  local groups = {}
  for i, group in ipairs(self.groups) do
    groups[i] = {}
    for key, value in pairs(group) do groups[i][key] = value end
  end
  return groups
end

function Optimizer:restore(groups)
  errors.check(#check.type('the groups', groups, 'table') == #self.groups, '%s has other groups', self.className)
  for i, group in ipairs(groups) do self.groups[i] = guarded(self, check.type('a group', group, 'table')) end
end

--- All that a later optimizer needs to go on from here. It holds the moments themselves, not copies.
---@return table
function Optimizer:state()
  local state = { kind = self.className, steps = self.steps, lr = check.number('lr', self.lr), groups = {} }
  for i, group in ipairs(self.groups) do state.groups[i] = { lr = checkOption(self, 'lr', group.lr) } end
  for i, plateau in ipairs(plateaus.of(self)) do
    state.plateaus = state.plateaus or {}
    state.plateaus[i] = plateau:state()
  end
  state.parameters = self:_memory()
  return state
end

--- Copies in a `state`. Unless it fits the parameters, it changes nothing.
---@param state table
---@return self
function Optimizer:loadState(state)
  local what = self.className .. ': loadState'
  errors.check(type(state) == 'table' and state.kind == self.className, '%s: needs the state of an %s, not of %s',
    what, self.className, type(state) == 'table' and state.kind or check.show(state))
  local groups = check.type(what .. ': groups', state.groups or self.groups, 'table')
  errors.check(#groups == #self.groups, '%s: the state is for %d groups, not %d', what, #groups, #self.groups)
  for _, group in ipairs(groups) do checkOption(self, 'lr', check.type(what .. ': a group', group, 'table').lr) end
  local steps, lr = check.integer(what .. ': steps', state.steps, 0), check.number(what .. ': lr', state.lr, 0)
  self:_recall(what, check.type(what .. ': parameters', state.parameters, 'table'))
  self.steps, self.lr = steps, lr
  for i, group in ipairs(groups) do self.groups[i].lr = group.lr end
  for i, plateau in ipairs(plateaus.of(self)) do
    if state.plateaus and state.plateaus[i] then plateau:loadState(state.plateaus[i]) end
  end
  return self
end

--- A class of optimizers with these options. It defines `step`; `_memory()`, which returns what it keeps of the
--- parameters; and `_recall(what, memory)`, which takes that back.
---@param name string
---@param defaults table<string, any>
---@param parent? table
---@return any
local function define(name, defaults, parent)
  local Class = class.define('optim.' .. name, parent or Optimizer)
  defaults.schedule = options.NONE
  Class.defaults, Class.__newindex = defaults, setField
  return Class
end

return { Optimizer = Optimizer, define = define }
