-- nn.class: the classes of users' layers. gann never fuses them, and frees no tensor that they have seen.
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'
local state = require 'gann.nn.state'
local undeclared = require 'gann.nn.undeclared'

---@class nn
local nn = {}

-- Torch7's methods that gann would never call, and what to do instead.
local UNCALLED = { __init = 'name it `init`' }
for _, name in ipairs { 'accGradParameters', 'accUpdateGradParameters', 'backward', 'updateGradInput' } do
  UNCALLED[name] = fields.rules(Module).uncalled[name]
end

-- Detaches the buffers after a forward. One that kept its history would hold the graph of every batch so far.
local function settle(layer, ...)
  for _, slot in ipairs(layer._slots or {}) do
    local tensor = layer[slot.name]
    if not slot.isParameter and tensor and core.has_history(tensor) then layer[slot.name] = tensor:detach() end
  end
  undeclared.check(layer)
  return ...
end

-- A user's layer may keep the flag `frozen` for a purpose of its own, so setting it spares the children.
local function followFrozen(layer)
  if not layer:children()[1] then return Module._followFrozen(layer) end
  for _, slot in ipairs(layer._slots or {}) do
    if slot.isParameter and layer[slot.name] then layer[slot.name]:requiresGrad(not layer.frozen) end
  end
end

local function define(Class, key, value)
  errors.check(not UNCALLED[key], '%s: gann would never call %s; %s', Class.className, key, UNCALLED[key])
  if state.OVERRIDABLE[key] and type(value) == 'function' then return state.override(Class, key, value) end
  if key ~= 'forward' and key ~= 'updateOutput' or not value then return rawset(Class, key, value) end
  rawset(Class, 'updateOutput', function(layer, ...)
    handles.keepAtEnd(layer)
    if not layer.unbuilt then Module.buildFor(layer) end -- a tensor assigned in place of a parameter learns at once
    return settle(layer, value(layer, ...))
  end)
  errors.usersWrappers[Class.updateOutput] = true
end

--- A new kind of layer. Define `init` and `forward` on it, and call it to make one.
---@param name string
---@param parent? table another layer's class
---@return any
function nn.class(name, parent)
  local Class = Module.class(name, parent)
  Class.isUsers, Class._followFrozen = true, followFrozen
  getmetatable(Class).__newindex = define
  return Class
end

return nn
