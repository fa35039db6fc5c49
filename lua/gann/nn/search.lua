-- Adds to nn.Module Torch7's methods that find and replace the layers within one, and `type`.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local state = require 'gann.nn.state'

---@class nn.Module
local Module = require 'gann.nn.module'

-- gann never calls these, so a layer may have a field of the same name.
for _, name in ipairs { 'findModules', 'listModules', 'replace', 'type' } do
  fields.rules(Module).hideable[name] = true
end
for name, refuse in pairs(require('gann.absent').refusals('nn.Module:')) do Module.getters[name] = refuse end

--- The modules of exactly one class, such as 'nn.Linear', among this one and all within it; and the container of each.
--- A shared layer comes once for each of its places.
---@param className string
---@return nn.Module[] modules, nn.Module[] containers
function Module:findModules(className)
  check.type('findModules: the name of a class', className, 'string')
  local found, containers, path, prefixes = {}, {}, {}, {}
  self:apply(function(module, prefix)
    while #path > 0 and prefix:sub(1, #prefixes[#path]) ~= prefixes[#path] do path[#path] = nil end
    if module.className == className then found[#found + 1], containers[#found + 1] = module, path[#path] or self end
    path[#path + 1], prefixes[#path + 1] = module, prefix
  end)
  return found, containers
end

--- This module and all within it, each container before its layers.
---@return nn.Module[]
function Module:listModules()
  local list = {}
  self:apply(function(module) list[#list + 1] = module end)
  return list
end

-- Puts `new` wherever a module's fields, or the plain tables in them, hold `old` as a child.
local function exchange(holder, replacements, seen)
  for key, value in pairs(holder) do
    if type(key) == 'number' or type(key) == 'string' and key:sub(1, 1) ~= '_' then
      if replacements[value] then
        holder[key] = replacements[value]
      elseif type(value) == 'table' and not getmetatable(value) and not seen[value] then
        seen[value] = true
        exchange(value, replacements, seen)
      end
    end
  end
end

--- Puts fn(module) in the place of this module and of each within it, and returns what stands for this one. fn returns
--- the module itself to keep it and go on to its layers. It sees a shared layer once.
---@param fn fun(module: nn.Module): nn.Module
---@return nn.Module
function Module:replace(fn)
  check.type('replace: the argument', fn, 'function')
  local replacements, kept = {}, {}
  local function visit(module)
    if replacements[module] then return end
    local result = fn(module)
    errors.check(Module.isModule(result), 'replace: the function must return a module, but for %s it returned %s',
      module.className, check.show(result))
    replacements[module] = result
    if not rawequal(result, module) then return end
    kept[#kept + 1] = module
    for _, child in ipairs((module:children())) do visit(child) end
  end
  visit(self)
  local seen = {}
  for _, module in ipairs(kept) do
    module:forget()
    exchange(module, replacements, seen)
    if module.className == 'nn.gModule' then module:restore(module:describe()) end -- its plan depends on its layers
  end
  return replacements[self]
end

--- Converts to one of Torch7's types: 'gann.FloatTensor', 'gann.DoubleTensor' or 'gann.CudaTensor'. With no name, gives
--- the type of the floating tensors.
---@param name? string
---@return any
function Module:type(name)
  if type(name) ~= 'nil' then return self:to(base.typeNamed(name)) end
  for _, tensor in pairs(state.ofBuiltLayers(self)) do
    if tensor:isFloating() then return tensor:type() end
  end
  return gann.full({}, 0, self._dtype):type()
end
