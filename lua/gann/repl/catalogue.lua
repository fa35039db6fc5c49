-- gann's public names, each with its annotations: the source of the help and of docs/reference.md.
-- What exists comes from the loaded modules, and what is said of it from their source files.
local annotations = require 'gann.repl.annotations'
local names = require 'gann.repl.names'
local signatures = require 'gann.signatures'
local Tensor = require('gann.tensor.base').Tensor

local catalogue = {}

---@class gann.repl.Entry
---@field name string
---@field key string the name's last part
---@field value any
---@field class? gann.Object if calling the value makes an instance
---@field signature string
---@field description? string
---@field parameters gann.repl.Parameter[] with the fields of option tables, as 'options.field'
---@field returns string[]

---@class gann.repl.Section
---@field name string
---@field value table
---@field entries gann.repl.Entry[]
---@field holdsMethods? boolean

-- Modules that users require by name.
local FURTHER_MODULES = { 'gann.image', 'gann.tree.plans' }
-- Every algebra has the same layers, so one of them stands for all.
local NESTED_SECTIONS = {
  ['gann.cuda'] = true, ['gann.distributed'] = true, ['upstride.type2'] = true, ['equivariant.projective'] = true,
}
-- Arguments that the caller never passes.
local IMPLIED = { self = true, space = true }
-- An argument that is read only to be refused.
local SURPLUS = 'surplus'
local SHOWN_AS = signatures.SHOWN_AS
-- Functions of classes that only gann itself calls.
local INTERNAL = {
  check = true, checkLists = true, class = true, compile = true, convert = true, describe = true, divisor = true,
  ownActivation = true, init = true, isModule = true, pooling = true, restore = true,
  constructorArguments = true, parameter = true,
}

local NOTHING = { parameters = {}, returns = {} }

local files, byName, classes = {}, {}, {}

local function readOwnSources()
  for _, module in ipairs(names.public(package.loaded)) do
    local path = module:find('^gann%f[.%z]') and package.searchpath(module, package.path)
    if path and not files[path] then
      files[path] = annotations.read(path)
      for name, block in pairs(files[path].byName) do byName[name] = block end
      for name, block in pairs(files[path].classes) do classes[name] = block end
    end
  end
end

-- The block right above a function, in gann or in a user's file.
local function blockOf(fn)
  local where = debug.getinfo(fn, 'S')
  local path = where.source:match('^@(.*)')
  return path and (files[path] or annotations.read(path)).byLine[where.linedefined] or NOTHING
end

local function argumentList(fn, block, isMethod)
  local optional, shown, info = {}, {}, debug.getinfo(fn, 'u')
  for _, parameter in ipairs(block.parameters) do optional[parameter.name] = parameter.optional end
  for i = isMethod and 2 or 1, info.nparams do
    local name = debug.getlocal(fn, i)
    if name ~= SURPLUS and not (isMethod and IMPLIED[name]) then
      shown[#shown + 1] = (optional[name] and '[%s]' or '%s'):format(SHOWN_AS[name] or name)
    end
  end
  if info.isvararg then shown[#shown + 1] = '...' end
  return '(' .. table.concat(shown, ', ') .. ')'
end

-- Parameters, each followed by its fields if it is a table of options.
local function withOptions(parameters)
  local all = {}
  local function add(parameter, name) all[#all + 1] = setmetatable({ name = name }, { __index = parameter }) end
  for _, parameter in ipairs(parameters) do
    local name = SHOWN_AS[parameter.name] or parameter.name
    if name ~= SURPLUS and not IMPLIED[parameter.name] then add(parameter, name) end
    local declared = parameter.type:find('Options$') and classes[parameter.type]
    while declared do
      for _, field in ipairs(declared.fields) do add(field, name .. '.' .. field.name) end
      declared = classes[declared.parents]
    end
  end
  return all
end

-- The class that calling a value instantiates. A geometric layer's constructor wraps its class.
local function classBehind(value)
  if type(value) ~= 'table' then return nil end
  if rawget(value, 'className') then return value end
  return classBehind(rawget(value, 'class'))
end

--- Describes a value that goes by `name`, or, if that holds a colon, a method.
---@param name string
---@param value any
---@return gann.repl.Entry
function catalogue.describe(name, value)
  local class = classBehind(value)
  local fn = signatures.original(class and class.init or type(value) == 'function' and value)
  local own = fn and blockOf(fn) or NOTHING
  local declaredAs = name:gsub(':', '.'):gsub('^upstride%.type%d%.', 'upstride.Layers.')
  local named = byName[declaredAs] or class and byName[class.className] or own
  local isMethod = class ~= nil or name:find(':') ~= nil
  return {
    name = name,
    key = name:match('[%w_]*$'),
    value = value,
    class = class,
    signature = name .. (fn and argumentList(fn, own, isMethod) or ''),
    description = named.description,
    parameters = withOptions(own.parameters),
    returns = own.returns,
  }
end

--- The described methods that a class, or the tensor, defines itself.
---@param name string
---@param class table
---@return gann.repl.Section
function catalogue.methods(name, class)
  local entries = {}
  for _, key in ipairs(names.public(class)) do
    local isMethod = type(class[key]) == 'function' and not INTERNAL[key]
    local entry = isMethod and catalogue.describe(name .. ':' .. key, class[key])
    if entry and entry.description then entries[#entries + 1] = entry end
  end
  return { name = name, value = class, entries = entries, holdsMethods = true }
end

--- The methods of tensors.
---@return gann.repl.Section
function catalogue.tensorMethods() return catalogue.methods('gann.Tensor', Tensor) end

local function addMethods(sections, class, seen)
  if not class or not class.className or seen[class] then return end
  seen[class] = true
  addMethods(sections, class.parentClass, seen)
  local section = catalogue.methods(class.className, class)
  if #section.entries > 0 then sections[#sections + 1] = section end
end

local function addModule(sections, name, module, seen)
  local entries = {}
  sections[#sections + 1] = { name = name, value = module, entries = entries }
  for _, key in ipairs(names.public(module)) do
    local entry = catalogue.describe(name .. '.' .. key, module[key])
    if entry.description or entry.signature ~= entry.name then entries[#entries + 1] = entry end -- else mere data
  end
  if name == 'gann' then sections[#sections + 1] = catalogue.tensorMethods() end
  for _, entry in ipairs(entries) do
    if NESTED_SECTIONS[entry.name] then addModule(sections, entry.name, entry.value, seen) end
    addMethods(sections, entry.class, seen)
  end
end

local sections

--- Every public module, each followed by the methods of its classes.
---@return gann.repl.Section[]
function catalogue.sections()
  if sections then return sections end
  local modules = {}
  for i, name in ipairs(names.GLOBALS) do modules[i] = { name, names.module(name) } end
  for _, name in ipairs(FURTHER_MODULES) do modules[#modules + 1] = { name:match('%w+$'), require(name) } end
  readOwnSources()
  local found, seen = {}, {}
  for _, module in ipairs(modules) do addModule(found, module[1], module[2], seen) end
  sections = found
  return sections
end

return catalogue
