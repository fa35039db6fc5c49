-- Named classes whose instances can be rebuilt from a file.
--
-- An instance records its constructor's arguments in `_arguments`. One that changes afterwards also
-- defines `describe()`, which returns those changes, and `restore(description)`, which repeats them.
-- Both hold only numbers, strings, booleans, tensors, instances and plain tables of them.
local check = require 'gann.check'
local handles = require 'gann.handles'
local nested = require 'gann.nested'

local class = {}

--- Every class, by name.
---@type table<string, gann.Object>
class.registry = {}

--- How many instances have been made. Each has its number in `_serial`.
class.made = 0

---@class gann.Object
---@field className string
---@field parentClass? gann.Object
---@field immutable? boolean clones share the instance instead of copying it
---@field getters table<string, fun(self: any): any> fields that are computed on each read
---@field _arguments {n: integer, [integer]: any}
---@field _serial integer
---@field _initialFields any[] the keys that `init` set, so that a file can tell which were removed since
---@field init fun(self: any, ...)
---@field describe? fun(self: any): any
---@field restore? fun(self: any, description: any)
local Object = { getters = {} }

local INHERITED_METAMETHODS = { '__call', '__tostring', '__eq' }

function Object.init() end

local function construct(Class, ...)
  local instance = setmetatable({}, Class)
  instance._arguments = nested.map({ n = select('#', ...), ... }, function(tensor) return tensor end)
  class.made = class.made + 1
  instance._serial = class.made
  instance:init(...)
  local keys = {}
  for key in pairs(instance) do keys[#keys + 1] = key end
  instance._initialFields = keys
  return handles.keep(instance)
end

--- A new class. Calling it makes an instance and runs `init` on the arguments.
---@param name string
---@param parent? table
---@return any
function class.define(name, parent)
  parent = parent or Object
  local Class = { className = check.type('a class name', name, 'string'), parentClass = parent }
  for _, metamethod in ipairs(INHERITED_METAMETHODS) do Class[metamethod] = parent[metamethod] end
  function Class.__index(instance, key)
    local value = Class[key]
    if type(value) ~= 'nil' then return value end
    local getter = Class.getters[key]
    return getter and getter(instance)
  end
  class.registry[name] = Class
  return setmetatable(Class, { __index = parent, __call = construct, __tostring = function() return name end })
end

--- Whether a value is an instance of the class, or of one derived from it.
---@param value any
---@param Class table
---@return boolean
function class.isInstance(value, Class)
  local own = type(value) == 'table' and getmetatable(value)
  while type(own) == 'table' and not rawequal(own, Class) do own = rawget(own, 'parentClass') end
  return rawequal(own, Class)
end

return class
