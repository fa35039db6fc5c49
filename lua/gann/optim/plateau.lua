-- A schedule that falls when a score has stopped improving.
local check = require 'gann.check'
local class = require 'gann.class'
local fields = require 'gann.fields'
local options = require 'gann.options'

local plateaus = {}

local SIGNS = { min = 1, max = -1 }

--- Multiplies its factor by `gamma` (0.1), down to `last` (0), whenever `patience` (3) scores in a row have not beaten
--- the best by `min_delta` (0). gann.fit gives it `monitor` after each epoch; in your own loop, call `observe`.
---@class optim.Plateau: gann.Object
---@field factor number
---@field monitor? string
---@field mode? 'min'|'max'
---@overload fun(settings?: table): optim.Plateau
local Plateau = class.define('optim.plateau')
plateaus.Plateau = Plateau
fields.close(Plateau, 'factor', 'gamma', 'last', 'min_delta', 'mode', 'monitor', 'patience')

---@param given? table
function Plateau:init(given)
  local chosen = options.read('optim.plateau', given,
    { gamma = 0.1, patience = 3, min_delta = 0, last = 0, monitor = options.NONE, mode = options.NONE })
  self.gamma = check.number('optim.plateau: gamma', chosen.gamma, 0, 1)
  self.last = check.number('optim.plateau: last', chosen.last, 0, 1)
  self.patience = check.integer('optim.plateau: patience', chosen.patience, 1)
  self.min_delta = check.number('optim.plateau: min_delta', chosen.min_delta, 0)
  check.choice('optim.plateau: mode', chosen.mode or 'min', SIGNS)
  self.monitor, self.mode = chosen.monitor, chosen.mode
  self.factor, self._best, self._waited = 1, math.huge, 0
end

function Plateau.__call(self, ...) return self.factor end -- luacheck: no unused args

--- Takes the latest score, which is the better the lower it is unless the mode is 'max'. Returns the factor.
---@param score number
---@return number
function Plateau:observe(score)
  score = check.type('optim.plateau: the score', check.plain(score), 'number')
    * check.choice('mode', self.mode or 'min', SIGNS)
  if score < self._best - self.min_delta then
    self._best, self._waited = score, 0
  elseif self._waited + 1 < self.patience then
    self._waited = self._waited + 1
  else
    self.factor, self._waited = math.max(self.factor * self.gamma, self.last), 0
  end
  return self.factor
end

--- All that a later schedule needs to go on from here.
---@return table
function Plateau:state() return { factor = self.factor, best = self._best, waited = self._waited } end

--- Takes over a `state`.
---@param state table
---@return self
function Plateau:loadState(state)
  local what = 'optim.plateau: loadState'
  self.factor, self._best, self._waited = check.number(what .. ': factor', check.type(what, state, 'table').factor, 0),
    check.type(what .. ': best', state.best, 'number'), check.integer(what .. ': waited', state.waited, 0)
  return self
end

--- The schedule that each result of optim.warmup goes on with.
---@type table<optim.Schedule, optim.Schedule>
plateaus.sequels = setmetatable({}, { __mode = 'k' })

--- A function or a plateau.
---@param what string
---@param value any
---@return optim.Schedule
function plateaus.checkSchedule(what, value)
  return class.isInstance(value, Plateau) and value or check.type(what, value, 'function')
end

--- The plateaus, each once, among the schedules of an optimizer and of its groups, and in one more.
---@param optimizer optim.Optimizer|{}
---@param schedule? optim.Schedule
---@return optim.Plateau[]
function plateaus.of(optimizer, schedule)
  local found, seen = {}, {}
  local function look(each)
    if not each or seen[each] then return end
    seen[each] = true
    if class.isInstance(each, Plateau) then found[#found + 1] = each end
    look(plateaus.sequels[each])
  end
  look(optimizer.schedule)
  for _, group in ipairs(optimizer.groups or {}) do look(group.schedule) end
  look(schedule)
  return found
end

return plateaus
