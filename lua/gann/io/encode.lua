-- A Lua value as a description in JSON, and named tensors. docs/file-format.md has the
-- format, and decode.lua is the way back.
local ffi = require 'ffi'
local Container = require('gann.nn.container').Container
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local invoke = require 'gann.nn.invoke'
local json = require 'gann.io.json'
local kinds = require 'gann.io.kinds'

---@class gann.Encoder
---@field tensors table<string, gann.Tensor>
---@field names table<string, string> of the tensors, by the view that they show
---@field objects table[] the records of instances
---@field numbers table<table, integer> their positions, by instance
---@field enclosing table<table, boolean> the plain tables that are being encoded
---@field firsts table<table, table> the first encoding of each plain table in users' layers
---@field isInUsers? boolean one of their fields is being encoded
---@field depth integer
---@field tables integer how many plain ones have been encoded
---@field gaps table<string, any> what could not be stored, by its place
---@field lacking integer counts the gaps met so far that only a constructor can fill
---@field lacks table<table, boolean> the instances that hold such a gap, at any depth
local Encoder = {}
Encoder.__index = Encoder

-- A few tables that hold each other twice can stand for a vast number.
local MOST_TABLES = 500000

local function join(path, key)
  local name = tostring(key):gsub('[^ -~]', '?')
  return path == '' and name or path .. '.' .. name
end

local function sortedKeys(map)
  local keys = {}
  for key in next, map do keys[#keys + 1] = key end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return type(a) < type(b) end
    if type(a) == 'number' then return a < b end
    return tostring(a) < tostring(b)
  end)
  return keys
end

local function isText(value)
  if type(value) ~= 'string' or value:find('%z') then return false end
  return not value:find('[\128-\255]') or (pcall(json.encode, value))
end

local function viewOf(tensor)
  local parts = { tostring(ffi.cast('uintptr_t', core.data(tensor))), tensor:dtype(), tostring(tensor:size()) }
  for axis = 1, tensor:dim() do parts[#parts + 1] = core.stride(tensor, axis - 1) end
  return table.concat(parts, ' ')
end

function Encoder:tensor(tensor, path)
  local view = viewOf(tensor)
  if not self.names[view] then
    local name = path == '' and 'tensor' or path
    while self.tensors[name] or name == '__metadata__' do name = name .. '_' end
    self.names[view], self.tensors[name] = name, tensor
  end
  return { tensor = self.names[view], grad = core.requires_grad(tensor) or nil }
end

function Encoder:entries(map, path)
  self.tables = self.tables + 1
  errors.check(self.tables <= MOST_TABLES, 'gann.save: a file holds at most %d tables; use tensors', MOST_TABLES)
  local keys, items, isList, isRecord = sortedKeys(map), {}, true, true
  for i, key in ipairs(keys) do isList, isRecord = isList and key == i, isRecord and isText(key) end
  self.enclosing[map] = true
  for i, key in ipairs(keys) do
    local item = self:value(map[key], join(path, type(key) == 'table' and i or key))
    if isList or isRecord then items[key] = item else items[i] = { self:value(key, join(path, 'key')), item } end
  end
  self.enclosing[map] = nil
  return isList and items or isRecord and { table = items } or { pairs = items }
end

-- A table that users' layers share is written out each time, under one number.
function Encoder:table(map, path)
  local encoded, first = self:entries(map, path), self.firsts[map]
  if not self.isInUsers then return encoded end
  if not first then
    self.firsts[map] = encoded
    return encoded
  end
  if not first.shared then
    local content = {}
    for key, item in pairs(first) do content[key], first[key] = item, nil end
    first.shared, first.value = self.tables, content
  end
  return { shared = first.shared, value = encoded }
end

local function wasSetByInit(object, key)
  for _, each in ipairs(object._initialFields or {}) do
    if each == key then return true end
  end
  return false
end

-- What a call left behind, and the next one does not read.
local function isIntermediate(object, key, value)
  if handles.isTensor(value) and not core.C.gann_is_live(value) then return true end
  return (key == 'output' or key == 'gradInput') and not kinds.holdsModules(value) and not wasSetByInit(object, key)
end

-- gann's own layers make their functions and C values themselves, unless a method has been replaced.
local function isSavedField(module, key, value)
  if not kinds.mayHoldField(module, key) or isIntermediate(module, key, value) then return false end
  local isUsersCode = key == '_hooks' or type(value) == 'function' and getmetatable(module)[key]
  return module.isUsers or isUsersCode or kinds.isStorable(value)
end

-- Whether a user's `init` may have left anything where a record has no place for it: in a parent of gann's, under a
-- key that is no name, or in a table of private values by instance.
local function hasHiddenState(module)
  local Class = getmetatable(module)
  if not kinds.isUsersOnly(Class) or module.describe then return true end
  for key in next, module do
    if type(key) ~= 'string' then return true end
  end
  while Class.isUsers do
    for i = 1, debug.getinfo(Class.init, 'u').nups do
      local _, upvalue = debug.getupvalue(Class.init, i)
      if type(upvalue) == 'table' and rawget(upvalue, module) then return true end
    end
    Class = Class.parentClass
  end
  return false
end

-- The constructor would bring these fields back.
local function noteRemovedFields(record, object)
  for _, key in ipairs(object._initialFields or {}) do
    local isRemoved = type(fields.get(object, key)) == 'nil' and key ~= 'unbuilt' and key ~= '_hooks'
    if isRemoved and kinds.mayHoldField(object, key) then record.fields[key] = json.null end
  end
end

-- Only `init` can make a field a view of a parameter or a buffer again.
function Encoder:noteViews(record, module, state)
  local views, storages = {}, {}
  for _, tensor in pairs(state) do views[viewOf(tensor)], storages[kinds.storageOf(tensor)] = true, true end
  for key, encoded in pairs(record.fields) do
    local field = module[key]
    if handles.isTensor(field) and storages[kinds.storageOf(field)] and not rawequal(state[key], field)
      and (not views[viewOf(field)] or core.has_history(field) and not core.requires_grad(field)) then
      encoded.view, self.lacking = true, self.lacking + 1
    end
  end
end

function Encoder:module(record, module, path)
  local state = module:isBuilt() and module:state()
  invoke.hooksOf(module) -- drops those that were removed
  record.dtype, record.fields, record.slots = module._dtype, {}, {}
  if module.isUsers then noteRemovedFields(record, module) end
  for i, slot in ipairs(module._slots or {}) do
    record.slots[i] = { name = slot.name, parameter = slot.isParameter }
    record.fields[slot.name] = module[slot.name] and self:value(module[slot.name], join(path, slot.name)) or nil
  end
  self.isInUsers = module.isUsers
  for _, key in ipairs(sortedKeys(fields.all(module))) do
    if not record.fields[key] and isSavedField(module, key, module[key]) then
      record.fields[key] = self:value(module[key], key == 'modules' and path or join(path, key))
    end
  end
  self.isInUsers = false
  if state and module.isUsers then self:noteViews(record, module, state) end
  if state and module.sizeOfState then
    record.state = {}
    for _, name in ipairs(sortedKeys(state)) do
      record.state[name] = self:tensor(state[name], join(path, name)).tensor
    end
  end
end

local SETTINGS = { number = true, boolean = true, string = true, ['function'] = true }

-- A criterion or an optimizer: its settings, which users may assign, and its state.
function Encoder:settings(record, object, path)
  record.fields = {}
  noteRemovedFields(record, object)
  for _, key in ipairs(sortedKeys(object)) do
    local value = object[key]
    local isSetting = (SETTINGS[type(value)] or handles.isTensor(value)) and not isIntermediate(object, key, value)
    if isSetting and kinds.mayHoldField(object, key) then record.fields[key] = self:value(value, join(path, key)) end
  end
  if object.loadState then record.state = self:value(object:state(), path) end
end

function Encoder:object(object, path)
  if self.lacks[object] then self.lacking = self.lacking + 1 end
  if self.numbers[object] then return { object = self.numbers[object] } end
  local record, enclosing, lacking = { class = object.className, arguments = {} }, self.enclosing, self.lacking
  table.insert(self.objects, record)
  local wasInUsers = self.isInUsers
  self.numbers[object], self.enclosing, self.isInUsers = #self.objects, {}, false
  if kinds.of(object) == 'module' then
    self:module(record, object, path)
  elseif not object.immutable then
    self:settings(record, object, path)
  end
  if object.describe then record.description = self:value(object:describe(), join(path, 'description')) end
  record.complete = object.isUsers and self.lacking == lacking and not hasHiddenState(object) or nil
  -- A container describes the layers that it has now, which may not be those it was given.
  local arguments = object._arguments or object:constructorArguments()
  for i = 1, object.init == Container.init and 0 or arguments.n do
    record.arguments[i] = self:value(arguments[i], join(path, 'argument' .. i))
  end
  if record.complete then self.lacking = lacking end
  self.enclosing, self.isInUsers, self.lacks[object] = enclosing, wasInUsers, self.lacking > lacking
  return { object = self.numbers[object] }
end

local function hexadecimal(byte) return ('%02x'):format(byte:byte()) end

local ENCODERS = {
  ['nil'] = function() return json.null end,
  boolean = function(_, value) return value end,
  number = function(_, value) return math.abs(value) < math.huge and value or { number = tostring(value) } end,
  string = function(_, value) return isText(value) and value or { bytes = (value:gsub('.', hexadecimal)) } end,
  shape = function(self, value, path) return { shape = self:entries(value, path) } end,
  class = function(_, value) return { class = value.className } end,
  layer = function(self, value, path)
    return { layer = value.class.className, space = self:value(value.space, path) }
  end,
  tensor = Encoder.tensor,
  table = Encoder.table,
  module = Encoder.object,
  object = Encoder.object,
}

function Encoder:value(value, path)
  local kind, name = kinds.of(value), kinds.nameOfFunction(value)
  if name then return { builtin = name } end
  if not ENCODERS[kind] or kind == 'table' and self.enclosing[value] then
    while self.gaps[path] do path = path .. '_' end
    self.gaps[path], self.lacking = value, self.lacking + 1
    return { gap = type(value), at = path }
  end
  errors.check(self.depth < kinds.MAX_DEPTH, 'gann.save: tables and layers nest at most %d deep', kinds.MAX_DEPTH)
  self.depth = self.depth + 1
  local encoded = ENCODERS[kind](self, value, path)
  self.depth = self.depth - 1
  return encoded
end

--- The description of a value, its tensors, and the parts that could not be stored, by their places.
---@param value any
---@return string description, table<string, gann.Tensor> tensors, table<string, any> gaps
return function(value)
  local encoder = setmetatable({
    tensors = {}, names = {}, objects = {}, numbers = {}, enclosing = {}, gaps = {}, lacks = {}, firsts = {},
    lacking = 0, depth = 0, tables = 0,
  }, Encoder)
  local description = { value = encoder:value(value, ''), objects = encoder.objects }
  return json.encode(description), encoder.tensors, encoder.gaps
end
