-- A program as the passes see it: values, each a constant, an input, or the result of a call of a public C function.
local errors = require 'gann.errors'

local calls = {}

--- A tensor, an algebra, a circuit or a forest.
---@class program.Value
---@field shape any[] of a forest, its numbers of trees and nodes
---@field dtype? gann.Dtype only a tensor has one
---@field device? gann.Device
---@field constant? any the tensor or the object itself
---@field call? program.Call the one that makes it
---@field uses? integer by calls and as an output, as of the latest `calls.schedule`
---@field [string] any what a stage notes about it
local Value = {}

---@class program.Call
---@field name string the function's, without "gann_"
---@field args table<string, any> by their names in the header; see program/arguments.lua
---@field results program.Value[]
---@field position integer in the forward pass
---@field place string the user's line and the layer, for messages

---@class program.Program
---@field owner string the user's function, for messages
---@field inputs program.Value[]
---@field outputs program.Value[]
---@field calls program.Call[] in the order that they run
---@field maxBatch? integer if it takes only batches from 1 to this

---@param fields table
---@return program.Value
function calls.value(fields) return setmetatable(fields, Value) end

---@param value any
---@return boolean
function calls.isValue(value) return getmetatable(value) == Value end

---@param tensor gann.Tensor
---@return program.Value
function calls.constant(tensor)
  local shape = { unpack(tensor:size()) }
  return calls.value { constant = tensor, shape = shape, dtype = tensor:dtype(), device = tensor:device() }
end

--- A copy of nested arguments with fn(leaf) for each value, Size, number and so on.
---@param args any
---@param fn function
---@return any
function calls.map(args, fn)
  if type(args) ~= 'table' or getmetatable(args) then return fn(args) end
  local copy = {}
  for key, item in pairs(args) do copy[key] = calls.map(item, fn) end
  return copy
end

--- The values among a call's arguments, in no fixed order.
---@param call program.Call
---@return program.Value[]
function calls.operands(call)
  local values = {}
  calls.map(call.args, function(leaf)
    if calls.isValue(leaf) then values[#values + 1] = leaf end
  end)
  return values
end

--- A copy that shares only tensors and other objects with the program, so that passes may change it.
---@param program program.Program
---@return program.Program
function calls.copy(program)
  local copies = {}
  local function copy(part)
    if type(part) ~= 'table' or getmetatable(part) and not calls.isValue(part) then return part end
    if not copies[part] then
      copies[part] = setmetatable({}, getmetatable(part))
      for key, item in pairs(part) do copies[part][key] = copy(item) end
    end
    return copies[part]
  end
  local ordered = {} -- each call after its operands, which keeps the recursion shallow
  for i, call in ipairs(program.calls) do ordered[i] = copy(call) end
  return { owner = program.owner, calls = ordered, inputs = copy(program.inputs), outputs = copy(program.outputs) }
end

--- A shallow copy of a table, with some entries changed.
---@param fields? table
---@param changes table
---@return table
function calls.with(fields, changes)
  local copy = {}
  for key, value in pairs(fields or {}) do copy[key] = value end
  for key, value in pairs(changes) do copy[key] = value end
  return copy
end

local serial = 0

--- The one result of a new call that does part of the work of `origin`.
---@param origin program.Call
---@param name string
---@param args table
---@param like program.Value gives the result's dtype, its device, and by default its shape
---@param shape? any[]
---@return program.Value
function calls.add(origin, name, args, like, shape)
  serial = serial + 1
  local call = { name = name, args = args, position = origin.position, serial = serial, place = origin.place }
  call.results = { calls.value { call = call, shape = shape or like.shape, dtype = like.dtype, device = like.device } }
  return call.results[1]
end

local function isEarlier(a, b)
  if a.position ~= b.position then return a.position < b.position end
  return (a.serial or 0) < (b.serial or 0)
end

--- Lists the calls that the outputs need, in the order of the forward pass, and counts each value's uses.
---@param program program.Program
---@return program.Call[]
function calls.schedule(program)
  local needed, seen, pending = {}, {}, { unpack(program.outputs) }
  while #pending > 0 do
    local value = table.remove(pending)
    value.uses, seen[value] = seen[value] and value.uses + 1 or 1, true
    if value.call and not seen[value.call] then
      needed[#needed + 1], seen[value.call] = value.call, true
      for _, operand in ipairs(calls.operands(value.call)) do pending[#pending + 1] = operand end
    end
  end
  table.sort(needed, isEarlier)

  -- The calls that share a position were made by different passes, and may be out of order.
  local ordered, isPlaced = {}, {}
  local function place(call)
    if isPlaced[call] then return end
    isPlaced[call] = true
    for _, operand in ipairs(calls.operands(call)) do
      if operand.call then place(operand.call) end
    end
    ordered[#ordered + 1] = call
  end
  for _, call in ipairs(needed) do place(call) end
  program.calls = ordered
  return ordered
end

local function resolve(leaf) return calls.isValue(leaf) and leaf.replacement or leaf end

--- Gives each call in turn to rule(call), which may return values to stand for its results.
---@param program program.Program
---@param rule fun(call: program.Call): program.Value?, ...
function calls.rewrite(program, rule)
  for _, call in ipairs(calls.schedule(program)) do
    call.args = calls.map(call.args, resolve)
    for i, value in ipairs { rule(call) } do
      local result = call.results[i]
      result.replacement, value.uses = value, (value.uses or 1) - 1 + (result.uses or 0)
    end
  end
  program.outputs = calls.map(program.outputs, resolve)
  calls.schedule(program)
end

--- Where the forward pass is now: the start of a message from `owner`.
---@param owner string
---@return string
function calls.place(owner) return select(2, pcall(errors.raise, '%s: ', owner)) end

--- Raises a message at a call's place.
---@param call {place: string}
---@param format string
---@param ... any
---@return any never
function calls.refuse(call, format, ...) error(call.place .. format:format(...), 0) end

return calls
