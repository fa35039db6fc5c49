-- The classes of users' layers, whose code gann knows nothing about.
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'

---@class nn
local nn = {}

local BY_AUTOGRAD = 'autograd differentiates `forward`'

-- Torch7's methods that gann would never call.
local UNCALLED = {
  __init = 'name it `init`', backward = BY_AUTOGRAD, updateGradInput = BY_AUTOGRAD, accGradParameters = BY_AUTOGRAD,
}

-- Ends a forward. A buffer that kept its history would hold the graph of every batch so far.
local function settle(layer, ...)
  for _, slot in ipairs(layer._slots or {}) do
    local tensor = layer[slot.name]
    if not slot.isParameter and tensor and core.has_history(tensor) then layer[slot.name] = tensor:detach() end
  end
  return ...
end

local function define(Class, key, value)
  errors.check(not UNCALLED[key], '%s: gann would never call %s; %s', Class.className, key, UNCALLED[key])
  if key ~= 'forward' and key ~= 'updateOutput' or not value then return rawset(Class, key, value) end
  rawset(Class, 'updateOutput', function(layer, ...)
    handles.keepAtEnd(layer)
    return settle(layer, value(layer, ...))
  end)
end

local function setField(layer, key, value)
  errors.check(type(key) ~= 'number', '%s: self[%s] would be neither trained nor saved; use a list in a named field',
    layer.className, key)
  errors.check(type(Module[key]) ~= 'function' or type(value) == 'function' or type(value) == 'nil',
    "%s: the field '%s' would hide a method of every module; give it another name", layer.className, key)
  rawset(layer, key, value)
end

--- A new kind of layer. Define `init` and `forward` on it, and call it to make one.
---@param name string
---@param parent? table another layer's class
---@return any
function nn.class(name, parent)
  local Class = Module.class(name, parent)
  Class.isUsers = true
  Class.__newindex, getmetatable(Class).__newindex = setField, define
  return Class
end

return nn
