-- The arguments of a C function as plain Lua: numbers, booleans, lists, tables for structs, names for elementwise
-- functions, and values in place of tensors and objects. The headers say how to convert each.
local ffi = require 'ffi'
local calls = require 'gann.program.calls'
local check = require 'gann.check'
local core = require 'gann.core'
local json = require 'gann.io.json'
local library = require 'gann.library'
local size = require 'gann.program.size'

local C = core.C

local arguments = {}

local TENSOR, TENSORS, SHAPE = 'gann_tensor *', 'gann_tensor **', 'gann_shape *'
local LISTS = { [TENSORS] = TENSOR, [SHAPE] = 'int64_t', ['gann_circuit **'] = 'gann_circuit *' } -- of what
local OBJECTS = { ['gann_algebra *'] = true, ['gann_circuit *'] = true, ['gann_forest *'] = true }

local function withoutConst(ctype) return (ctype:gsub('const ?', '')) end

local elementwise = { gann_unary_op = {}, gann_binary_op = {} } -- each name by its number, and the other way
for ctype, names in pairs(elementwise) do
  for op = 0, math.huge do
    local name = core.program_elementwise_name(ctype == 'gann_binary_op', op)
    if not name then break end
    names[op], names[name] = name, op
  end
end

local structs = {}

-- A struct's fields, each with the lengths of its axes if it is an array; false for any other type.
local function fieldsOf(name)
  if structs[name] ~= nil then return structs[name] end
  local body, fields = library.declarations:match('typedef struct ' .. name .. ' (%b{})'), {}
  for ctype, declarators in withoutConst(body or ''):gmatch('([%w_]+)%s+([^;]*);') do
    for pointer, field, axes in declarators:gmatch('(%*?)([%w_]+)([^,]*)') do
      local lengths = {}
      for length in axes:gmatch('[%w_]+') do lengths[#lengths + 1] = tonumber(length) or C[length] end
      fields[#fields + 1] = { name = field, ctype = pointer == '' and ctype or ctype .. ' *', lengths = lengths }
    end
  end
  structs[name] = body and fields or false
  return structs[name]
end

local function readList(count, readItem)
  local items = {}
  for i = 1, count do items[i] = readItem(i) end
  return items
end

local read

local function readField(field, value, depth, source)
  if not field.lengths[depth] then return read(field.ctype, value, source) end
  return readList(field.lengths[depth], function(i) return readField(field, value[i - 1], depth + 1, source) end)
end

function read(ctype, value, source, count)
  if ctype:find('%*$') and (type(value) == 'nil' or type(value) == 'cdata' and ffi.cast('void *', value) == nil) then
    return nil
  end
  if ctype == TENSOR then return source:tensor(check.tensor('an operand', value)) end
  if OBJECTS[ctype] then return source:object(value) end
  if LISTS[ctype] then
    return readList(#check.type('a list', value, 'table'), function(i) return read(LISTS[ctype], value[i], source) end)
  end
  local struct = ctype:match('^[%w_]+')
  if count then return readList(count, function(i) return read(struct, value[i - 1], source) end) end
  if fieldsOf(struct) then
    local fields = {}
    for _, field in ipairs(fieldsOf(struct)) do fields[field.name] = readField(field, value[field.name], 1, source) end
    return fields
  end
  if check.isScalar(value) then return source:number(value) end
  if type(value) == 'cdata' then value = tonumber(value) end
  return elementwise[ctype] and elementwise[ctype][value] or value
end

--- What turns tensors and objects into values, and a tensor with no axes into its number.
---@class program.Source
---@field tensor fun(self: any, x: gann.Tensor): program.Value
---@field object fun(self: any, object: ffi.cdata*): program.Value
---@field number fun(self: any, x: gann.Tensor): number

--- A call's arguments by name.
---@param binding gann.Binding
---@param given any[] as Lua passed them
---@param source program.Source
---@return table<string, any>
function arguments.read(binding, given, source)
  local args = {}
  for i, parameter in ipairs(binding.inputs) do
    local ctype, after = withoutConst(parameter.ctype), binding.inputs[i + 1]
    local isArray = after and after.name:find('_count$') and fieldsOf(ctype:match('^[%w_]+'))
    if ctype ~= 'char **' then args[parameter.name] = read(ctype, given[i], source, isArray and given[i + 1]) end
  end
  return args
end

-- A copy of an argument with form.leaf(ctype, x) for its leaves, and without the fields that are zero.
local function convert(ctype, value, form)
  if type(value) ~= 'table' or getmetatable(value) then return form.leaf(ctype, value) end
  local copy = {}
  for i, item in ipairs(value) do copy[i] = convert(ctype, item, form) end
  if #value > 0 or next(value) == nil then return copy end
  for i, field in ipairs(fieldsOf(ctype:match('^[%w_]+'))) do
    local item = value[field.name]
    -- JSON cannot tell an empty table from a list, so the first field always stays.
    if i == 1 then item = item or field.ctype ~= 'bool' and 0 end
    if i == 1 or item and item ~= 0 then copy[field.name] = convert(field.ctype, item, form) end
  end
  return copy
end

local FOR_C = {}

function FOR_C.leaf(ctype, value)
  if calls.isValue(value) then return value.constant end
  return elementwise[ctype] and elementwise[ctype][value] or value
end

--- Calls a function with arguments whose values are all constants, or are given as tensors.
---@param name string
---@param args table<string, any>
---@return any ...
function arguments.call(name, args)
  local inputs, given = core.bindingOf(name).inputs, {}
  for i, parameter in ipairs(inputs) do
    local ctype = withoutConst(parameter.ctype)
    given[i] = convert(ctype, args[parameter.name], FOR_C)
    if type(given[i]) == 'table' and not LISTS[ctype] then
      given[i] = ffi.new(ctype:sub(1, -3), given[i])
    end
  end
  return core[name](unpack(given, 1, #inputs))
end

local WORDS = { [math.huge] = 'inf', [-math.huge] = '-inf' }

--- A call as a program's file has it: a list of its name and its arguments.
---@param call program.Call
---@param numberOf fun(value: program.Value): integer
---@param device? integer replaces every device
---@return any[]
function arguments.encode(call, numberOf, device)
  local form = {}
  function form.leaf(ctype, value)
    if calls.isValue(value) then return numberOf(value) end
    if size.varies(value) then return { value.base, value.slope } end
    if type(value) == 'nil' then return json.null end
    return ctype == 'gann_device' and device or value ~= value and 'nan' or WORDS[value] or value
  end
  local list = { call.name }
  for i, parameter in ipairs(core.bindingOf(call.name).inputs) do
    list[i + 1] = convert(withoutConst(parameter.ctype), call.args[parameter.name], form)
  end
  return list
end

return arguments
