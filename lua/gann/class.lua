-- Named classes whose instances can be rebuilt from a file.
--
-- An instance records its constructor's arguments in `_arguments`. One that changes afterwards also
-- defines `describe()`, which returns those changes, and `restore(description)`, which repeats them.
-- Both hold only numbers, strings, booleans, tensors, instances and plain tables of them. An object that is made
-- some other way can be saved if its registered class has the method `constructorArguments`.
local C = require('gann.library').C
local check = require 'gann.check'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local pack = require 'gann.pack'
local recording = require 'gann.recording'
local signatures = require 'gann.signatures'

local class = {}

--- Every class, by name.
---@type table<string, gann.Object>
class.registry = {}

--- The module that defines gann's classes of each prefix. init.lua lists them.
---@type table<string, string>
class.packages = {}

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

local INHERITED_METAMETHODS = { '__call', '__eq', '__newindex', '__tostring' }

function Object.init() end

local function construct(Class, ...)
  local instance, arguments = setmetatable({}, Class), pack.counted(...)
  local isOwn = signatures.isOwn(Class.init)
  for i = 1, isOwn and arguments.n or 0 do -- as in nn.Linear(8, labels:max())
    local value = arguments[i]
    if check.isScalar(value) and not (C.gann_has_history(value) and recording.isOn()) then
      arguments[i] = value:item()
    end
  end
  instance._arguments = nested.map(arguments, function(tensor)
    return isOwn and check.isScalar(tensor) and not tensor:isFloating() and tensor:item() or tensor
  end)
  class.made = class.made + 1
  instance._serial = class.made
  fields.initialize(instance, unpack(arguments, 1, arguments.n))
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
    local guarded = rawget(instance, '_guarded')
    if guarded and type(guarded[key]) ~= 'nil' then return guarded[key] end
    local value = Class[key]
    if type(value) ~= 'nil' then return value end
    local getter = Class.getters[key]
    return getter and getter(instance)
  end
  class.registry[name] = Class
  return setmetatable(Class, { __index = parent, __call = construct, __tostring = function() return name end })
end

--- The class of that name, if gann or the program defines one.
---@param name string
---@return any
function class.find(name)
  local package = class.packages[name:match('^(%a+)%.')]
  if package and not class.registry[name] then require(package) end
  return class.registry[name]
end

-- A class with its first argument filled in. It has the class's methods, so it can be a parent.
local Bound = {}

function Bound:__call(...) return self.class(self.space, ...) end

function Bound:__index(key)
  if key ~= 'init' then return self.class[key] end
  return function(instance, ...) return self.class.init(instance, self.space, ...) end
end

function Bound:__newindex(key)
  errors.raise('%s is shared by all algebras; set %s on a class that nn.class derives from it', self.className, key)
end

function Bound:__tostring() return self.className end

--- A class whose constructor takes `space` first, as one that takes the other arguments.
---@param Class table
---@param space table
---@return any
function class.bind(Class, space) return setmetatable({ class = Class, space = space }, Bound) end

--- The class behind a result of `class.bind`; any other value as it is.
---@param value any
---@return any
function class.unbound(value) return getmetatable(value) == Bound and value.class or value end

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
