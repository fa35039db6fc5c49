-- A running average of a model's weights, which often scores better than the latest ones.
local ffi = require 'ffi'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local options = require 'gann.options'
local sources = require 'gann.optim.sources'
local watch = require 'gann.optim.watch'

local Slots = ffi.typeof('gann_optimizer_slot[?]')

---@class optim
local optim = {}

--- The mean of the parameters and running statistics at each `update`, in which an update counts `decay` (0.999) times
--- as much as the next: optim.Average(model, {decay = 0.99}). A decay of 1 gives the plain mean.
---@class optim.Average: gann.Object
---@field decay number
---@field _entries table<string, {tensor: gann.Tensor?, mean: gann.Tensor, slot: any}> by name
---@field _slots ffi.cdata* the entries, as C takes them
---@field _count integer
---@overload fun(model: any, settings?: table): optim.Average
local Average = class.define('optim.Average')
optim.Average = Average
fields.close(Average, 'decay')

---@param model any a model, a tensor, or a list of those
---@param given? {decay?: number}
function Average:init(model, given)
  local all, groups, listed = sources.read('optim.Average', model)
  errors.check(#groups == 0 and not next(listed), 'optim.Average: its list takes no groups or options')
  self.decay = check.number('optim.Average: decay', options.read('optim.Average', given, { decay = 0.999 }).decay, 0, 1)
  self._sources, self._entries = all, {}
end

-- By name, since a layer may replace a buffer. A tensor that holds an infinity has no mean, and stays as it is.
local function averagedTensors(self)
  local tensors, skipped = {}, {}
  for _, frozen in ipairs(self._watch.resting) do skipped[frozen] = true end
  for i, source in ipairs(self._sources) do
    local state, names = handles.isTensor(source) and { source } or source:state(), {}
    for name in pairs(state) do names[#names + 1] = name end
    table.sort(names)
    for _, name in ipairs(names) do
      local tensor, key = state[name], i .. '.' .. name
      local hasMean = self._entries[key] or tensor:isFloating() and core.sum_of_squares({ tensor }, 1) < math.huge
      if hasMean and not skipped[tensor] then tensors[key], skipped[tensor] = tensor, true end
    end
  end
  return tensors
end

local function refresh(self)
  if self._watch and self._watch:isCurrent() then return end
  self._watch = watch(self._sources)
  local tensors, entries, count = averagedTensors(self), {}, 0
  for _ in pairs(tensors) do count = count + 1 end
  local slots = Slots(count) --[[@as any]]
  self._count = count
  for name, tensor in pairs(tensors) do
    local known = self._entries[name]
    count = count - 1
    local entry = { tensor = tensor, mean = known and known.mean or handles.newUnscoped(), slot = slots[count] }
    entry.slot.parameter, entry.slot.first_moment = tensor, entry.mean
    entry.slot.steps = known and known.slot.steps or 0
    entries[name] = entry
  end
  self._entries, self._slots = entries, slots
end

--- Counts the present values in. Call it after each step.
function Average:update()
  refresh(self)
  core.update_averages(self._slots, self._count, check.number('optim.Average: decay', self.decay, 0, 1))
end

--- Overwrites the model's values with the means.
function Average:apply()
  refresh(self)
  for _, entry in pairs(self._entries) do
    if entry.slot.steps > 0 then core.copy(entry.tensor, entry.mean) end
  end
end

--- Calls fn(...) with the means in the model. Then, error or not, the model has its own values again.
---@param fn function
---@param ... any
---@return any ...
function Average:use(fn, ...)
  check.type('optim.Average: use: the argument', fn, 'function')
  refresh(self)
  local own = {}
  for _, entry in pairs(self._entries) do own[entry.tensor] = entry.tensor:detach():clone() end
  local function restore(...)
    for tensor, values in pairs(own) do
      core.copy(tensor, values)
      handles.release(values)
    end
    return errors.rethrow(...)
  end
  self:apply()
  return restore(pcall(fn, ...))
end

--- All that a later average needs to go on from here. It holds the means themselves, not copies.
---@return table
function Average:state()
  local state = {}
  for name, entry in pairs(self._entries) do
    if entry.slot.steps > 0 then state[name] = { mean = entry.mean, steps = tonumber(entry.slot.steps) } end
  end
  return state
end

--- Copies in a `state`. Unless it fits the model, it changes nothing.
---@param state table
---@return self
function Average:loadState(state)
  local what = 'optim.Average: loadState'
  if next(check.type(what, state, 'table')) then refresh(self) end
  for name, saved in pairs(state) do
    local entry = errors.check(self._entries[name], '%s: the model has no %s', what, name)
    check.integer(what .. ': steps', check.type(what, saved, 'table').steps, 1)
    errors.check(entry.tensor:isSameSizeAs(saved.mean), '%s: %s has another shape', what, name)
  end
  for name, entry in pairs(self._entries) do
    local mean = state[name] and state[name].mean:detach():clone()
    entry.slot.steps = mean and state[name].steps or 0
    core.C.gann_release(entry.mean)
    if mean then core.C.gann_alias(entry.mean, mean) end
  end
  return self
end

return optim
