-- nn.Module, the base of all layers: its children, modes and clones. nn/call.lua has the methods that compute, and
-- nn/state.lua those for parameters and buffers.
--
-- A layer defines `init` and `updateOutput`. One that infers its size follows `Module:deferBuild`. Fields that start
-- with _ are never children.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local signatures = require 'gann.signatures'
local refuseUnbuilt = require('gann.nn.state').refuseUnbuilt

---@class nn.Module
local Module = require 'gann.nn.call'

local isModule, isTensor = Module.isModule, handles.isTensor

local function isPublic(key) return type(key) == 'string' and key:sub(1, 1) ~= '_' end

-- Calls fn(name, module) on a module, or on each one in plain tables of any depth.
local function findModules(name, value, fn, enclosing)
  if getmetatable(value) then return isModule(value) and fn(name, value) end
  if enclosing[value] then return end
  enclosing[value] = true
  for key, item in pairs(value) do
    local isName = type(key) == 'number' or isPublic(key)
    if isName and type(item) == 'table' then findModules(name .. '.' .. key, item, fn, enclosing) end
  end
  enclosing[value] = nil
end

--- The layers held in `modules`, in other fields, or in tables in those fields; and their names.
---@return nn.Module[] children, string[] names
function Module:children()
  local children, names, byName, others, enclosing = {}, {}, {}, {}, {}
  local function note(name, module) byName[name], others[#others + 1] = module, name end
  for key, value in pairs(self) do
    if key == 'modules' and isModule(value[1]) then
      for i, child in ipairs(value) do children[i], names[i] = child, tostring(i) end
    elseif type(value) == 'table' and isPublic(key) then
      findModules(key, value, note, enclosing)
    end
  end
  table.sort(others)
  for _, name in ipairs(others) do children[#children + 1], names[#names + 1] = byName[name], name end
  return children, names
end

--- Calls fn(module, prefix) on this module and all within it, where `prefix` starts the names of
--- that module's state. A shared layer is visited under each of its names.
---@param fn fun(module: nn.Module, prefix: string)
---@return self
function Module:apply(fn)
  fn = signatures.original(check.type('apply: the argument', fn, 'function')) -- a method may ignore the prefix
  local enclosing = {}
  local function visit(module, prefix)
    fn(module, prefix)
    enclosing[module] = true
    local children, names = module:children()
    for i, child in ipairs(children) do
      if not enclosing[child] then visit(child, prefix .. names[i] .. '.') end
    end
    enclosing[module] = nil
  end
  visit(self, '')
  return self
end

-- The layers whose mode is being set, since a layer may refer back to its owner.
local switching = {}

local function setModeOfChildren(module, train)
  local method = train and 'training' or 'evaluate'
  for _, child in ipairs((module:children())) do
    if not switching[child] then child[method](child) end
  end
end

-- Each child's own method runs, as in Torch7, so a layer may override it.
local function setMode(module, train)
  fields.put(module, 'train', train)
  switching[module] = true
  local succeeded, message = pcall(setModeOfChildren, module, train)
  switching[module] = nil
  errors.rethrow(succeeded, message)
  return module
end

--- Turns on dropout and batch statistics.
---@return self
function Module:training() return setMode(self, true) end

--- Turns off dropout, and normalises by running statistics.
---@return self
function Module:evaluate() return setMode(self, false) end

fields.rules(Module).setters.train = {
  type = 'boolean',
  set = function(module, train)
    if rawget(module, '_constructing') then return fields.put(module, 'train', train) end
    setMode(module, train ~= false)
  end,
}

fields.rules(Module).setters.frozen = {
  type = 'boolean',
  set = function(module, frozen)
    local changes = not module.frozen ~= not frozen
    fields.put(module, 'frozen', frozen)
    if changes then module:_followFrozen() end
  end,
}

--- Makes a change of the field `frozen` act as freeze() or unfreeze().
function Module:_followFrozen() Module[self.frozen and 'freeze' or 'unfreeze'](self) end

-- Torch7's scripts name these whether or not the layers have them.
local USUALLY_SHARED = {
  weight = true, bias = true, gradWeight = true, gradBias = true, running_mean = true, running_var = true,
}

local NOT_CLONED = { _latest = true, _flat = true }

--- A deep copy. Tensors in the named fields, such as 'weight' and 'bias', are shared instead.
---@param ... string
---@return self
function Module:clone(...)
  local copies, pending, shared, found = {}, {}, { ... }, {}
  self:apply(function(module, prefix)
    if #shared > 0 and module.unbuilt then refuseUnbuilt(module, prefix) end
    for _, name in ipairs(shared) do
      local tensor = rawget(module, name)
      if isTensor(tensor) then copies[tensor], found[name] = tensor, true end
    end
  end)
  for _, name in pairs(shared) do
    errors.check(found[name] or USUALLY_SHARED[name], 'clone: no layer has a tensor %s to share', check.show(name))
  end
  local function copyOf(value)
    if not copies[value] and isTensor(value) then
      copies[value] = value:detach():clone():requiresGrad(core.requires_grad(value))
    elseif not copies[value] and type(value) == 'table' and not value.immutable then
      copies[value], pending[#pending + 1] = setmetatable({}, getmetatable(value)), value
    end
    return copies[value] or value
  end
  local clone = copyOf(self)
  while #pending > 0 do
    local source = table.remove(pending)
    for key, value in next, source do
      if not NOT_CLONED[key] then rawset(copies[source], copyOf(key), copyOf(value)) end
    end
  end
  return handles.keep(clone:apply(Module._markFrozen))
end

return Module
