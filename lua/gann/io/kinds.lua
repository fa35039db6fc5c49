-- The kinds of value that saving tells apart.
local base = require 'gann.tensor.base'
local class = require 'gann.class'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'

local kinds = {}

--- How deep tables and layers may nest in a file. A container and its list of layers count as two.
kinds.MAX_DEPTH = 400

-- What a layer holds of its latest call, and what its record has elsewhere.
local NOT_FIELDS = {
  _latest = true, _flat = true, _initialFields = true, _guarded = true, _patched = true,
  _arguments = true, _serial = true, _slots = true, _dtype = true, _device = true,
}

-- The private fields that the arguments of gann's own layers do not determine.
local PRIVATE_STATE = { _carried = true, _hooks = true }

local SCALARS = { ['nil'] = true, boolean = true, number = true, string = true }

--- A scalar's type; 'tensor', 'shape', or 'table' for a plain one; 'module' or another 'object';
--- a 'class', or a 'layer' for one that is bound to an algebra; and 'gap' for what no file can hold.
---@param value any
---@return string
function kinds.of(value)
  if SCALARS[type(value)] then return type(value) end
  if type(value) ~= 'table' then return handles.isTensor(value) and 'tensor' or 'gap' end
  local metatable = getmetatable(value)
  if not metatable then return 'table' end
  if metatable == base.Shape then return 'shape' end
  if type(metatable) == 'table' and rawget(metatable, 'constructorArguments') then return 'object' end
  if rawget(value, '_arguments') then return Module.isModule(value) and 'module' or 'object' end
  if rawget(value, 'parentClass') and class.registry[value.className] then return 'class' end
  return rawget(value, 'space') and kinds.of(rawget(value, 'class')) == 'class' and 'layer' or 'gap'
end

local function isStorable(value, verdicts, depth)
  local kind = kinds.of(value)
  if kind ~= 'table' then return kind ~= 'gap' end
  if verdicts[value] ~= nil or depth > kinds.MAX_DEPTH then return verdicts[value] or false end
  verdicts[value] = false -- should it hold itself
  for key, item in next, value do
    if not (isStorable(key, verdicts, depth + 1) and isStorable(item, verdicts, depth + 1)) then return false end
  end
  verdicts[value] = true
  return true
end

--- Whether a value has no gaps, without looking into objects.
---@param value any
---@return boolean
function kinds.isStorable(value) return isStorable(value, {}, 0) end

--- Whether a value is a module, or a plain table of them.
---@param value any
---@return boolean
function kinds.holdsModules(value)
  if kinds.of(value) == 'table' then value = select(2, next(value)) end
  return kinds.of(value) == 'module'
end

--- Whether a value is a list of numbers, and not an empty one.
---@param value any
---@return boolean
function kinds.isNumbers(value)
  if kinds.of(value) ~= 'table' then return false end
  for key, item in next, value do
    if type(key) ~= 'number' or type(item) ~= 'number' then return false end
  end
  return #value > 0
end

--- Whether a file may hold a layer's field. gann's own layers make their private ones from their arguments.
---@param module nn.Module
---@param key any
---@return boolean
function kinds.mayHoldField(module, key)
  if type(key) ~= 'string' or NOT_FIELDS[key] then return false end
  return module.isUsers or key:sub(1, 1) ~= '_' or PRIVATE_STATE[key] or false
end

--- Whether a class derives from nn.Module through users' classes alone.
---@param Class table
---@return boolean
function kinds.isUsersOnly(Class) return Class == Module or Class.isUsers and kinds.isUsersOnly(Class.parentClass) end

-- Activations. Nothing that reads or writes files, or allocates by its arguments, may be named by a file.
local FUNCTIONS = {}
for name in ([[abs acos asin atan ceil cos cosh erf exp expm1 floor log log1p neg round rsqrt sigmoid sign sin sinh
  sqrt tan tanh trunc]]):gmatch('%S+') do FUNCTIONS[name] = true end

--- The elementwise function of gann's that a file names so, if there is one.
---@param name any
---@return function?
function kinds.functionNamed(name) return FUNCTIONS[name] and gann[name] end

--- The name of such a function.
---@param value any
---@return string?
function kinds.nameOfFunction(value)
  for name in pairs(type(value) == 'function' and FUNCTIONS or {}) do
    if gann[name] == value then return name end
  end
end

--- What tensors have in common if they show one storage.
---@param tensor gann.Tensor
---@return string
function kinds.storageOf(tensor) return tostring(core.C.gann_storage_id(tensor)) end

--- Stands for the arguments of a layer that was loaded without them.
function kinds.LOST() end

return kinds
