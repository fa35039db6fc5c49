-- Compares traces, and fits one list of calls to those of several batch sizes.
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local size = require 'gann.program.size'

local match = {}

local function sameNumber(a, b) return a == b or a ~= a and b ~= b end
local function isClose(a, b) return math.abs(a - b) <= 1e-12 * math.abs(a) end

local function sameValue(a, b)
  if a.id ~= b.id or a.isState ~= b.isState then return false end
  local x, y = a.constant, b.constant
  if a.isState then return core.is_same_view(x, y) end
  if not gann.isTensor(x) or not gann.isTensor(y) then return gann.isTensor(x) == gann.isTensor(y) end
  if x:size() ~= y:size() or a.dtype ~= b.dtype then return false end
  return x:ne(y):cmul(x:eq(x):add(y:eq(y))):long():sum():item() == 0
end

-- Whether two nested arguments have the same form and values, and sameNumbers(a, b) holds for their numbers.
local function alike(a, b, sameNumbers)
  if calls.isValue(a) then return calls.isValue(b) and sameValue(a, b) end
  if type(a) == 'number' then return (type(b) == 'number' or size.varies(b)) and sameNumbers(a, b) end
  if type(a) ~= 'table' or type(b) ~= 'table' or getmetatable(a) or getmetatable(b) then return rawequal(a, b) end
  for key in pairs(b) do
    if type(a[key]) == 'nil' then return false end
  end
  for key, item in pairs(a) do
    if not alike(item, b[key], sameNumbers) then return false end
  end
  return true
end

--- Whether two nested values are the same.
---@param a any
---@param b any
---@return boolean
function match.equal(a, b) return alike(a, b, sameNumber) end

--- Whether a call is the script's call, at a batch size.
---@param call program.Call
---@param expected? program.Call
---@param batch integer
---@return boolean
function match.follows(call, expected, batch)
  return expected ~= nil and call.name == expected.name and alike(call.args, expected.args, function(number, planned)
    return sameNumber(number, planned) or size.varies(planned) and isClose(number, size.at(planned, batch))
  end)
end

--- Whether two traces that agree so far have as many calls, and the same outputs.
---@param a program.Trace
---@param b program.Trace
---@return boolean
function match.ends(a, b)
  return #a.calls == #b.calls and match.equal(a.outputs, b.outputs) and match.equal(a.form, b.form)
end

--- The first line at which users' code read other sizes in one trace than in the other; nil if there is none.
---@param a program.Trace
---@param b program.Trace
---@return string?
function match.lineThatTells(a, b)
  for i = 1, math.max(#a.sizesRead, #b.sizesRead) do
    local first, second = a.sizesRead[i], b.sizesRead[i]
    if not (first and second and first.sizes == second.sizes) then return (first or second).line or '?' end
  end
end

local function anyNumbers() return true end

-- The line through three numbers, as a function of the multiple of the example; nil if there is none.
local function line(multiples, a, b, c)
  if sameNumber(a, b) and sameNumber(a, c) then return a end
  local slope = (b - a) / (multiples[2] - multiples[1])
  local fitted = size.new(a - slope * multiples[1], slope)
  return isClose(c, size.at(fitted, multiples[3])) and fitted or nil
end

local function fitArguments(call, multiples, a, b, c)
  if type(a) == 'number' then
    return line(multiples, a, b, c) or calls.refuse(call,
      "'%s' is given %.15g, %.15g and %.15g as the batch grows; a program's numbers can only be a + b * the batch size",
      call.name, a, b, c)
  end
  if type(a) ~= 'table' or getmetatable(a) then return a end
  for key, item in pairs(a) do a[key] = fitArguments(call, multiples, item, b[key], c[key]) end
  return a
end

local function fitShape(multiples, value, second, third)
  value.rehearsed = {}
  for axis, length in ipairs(value.shape) do
    local fitted = line(multiples, length, second.shape[axis], third.shape[axis])
    value.shape[axis], value.rehearsed[axis] = fitted or size.UNKNOWN, fitted or length
  end
end

local function checkSameCalls(first, other)
  for i = 1, math.max(#first.calls, #other.calls) do
    local a, b = first.calls[i], other.calls[i]
    if not (a and b and a.name == b.name and alike(a.args, b.args, anyNumbers)) then
      calls.refuse(b or a,
        'the forward does something else at another batch size, or at each call, which a program cannot repeat')
    end
  end
  if not match.ends(first, other) then calls.refuse(first, "the forward's outputs change from call to call") end
end

--- Makes the first of three traces a script, whose Sizes count multiples of the example.
---@param traces program.Trace[]
---@param multiples integer[]
---@return program.Trace
function match.fit(traces, multiples)
  local first, second, third = unpack(traces)
  checkSameCalls(first, second)
  checkSameCalls(first, third)
  for i, input in ipairs(first.inputs) do fitShape(multiples, input, second.inputs[i], third.inputs[i]) end
  for i, call in ipairs(first.calls) do
    fitArguments(call, multiples, call.args, second.calls[i].args, third.calls[i].args)
    for k, result in ipairs(call.results) do
      fitShape(multiples, result, second.calls[i].results[k], third.calls[i].results[k])
    end
  end
  return first
end

-- The inputs, and then every result.
local function valuesOf(traced)
  local values = { unpack(traced.inputs) }
  for _, call in ipairs(traced.calls) do
    for _, result in ipairs(call.results) do values[#values + 1] = result end
  end
  return values
end

--- Marks as unknown the script's sizes that a trace which followed it did not have.
---@param script program.Trace
---@param traced program.Trace
---@param batch integer
function match.loosen(script, traced, batch)
  local seen = valuesOf(traced)
  for i, value in ipairs(valuesOf(script)) do
    for axis, length in ipairs(value.shape) do
      if size.at(length, batch) ~= seen[i].shape[axis] then value.shape[axis] = size.UNKNOWN end
    end
  end
end

local function gcd(a, b) return b == 0 and a or gcd(b, a % b) end

--- Makes the script's Sizes count the smallest batches for which all of them are whole. Returns how many of those
--- the example has.
---@param script program.Trace
---@return integer
function match.findUnit(script)
  local count = 0
  local function include(leaf)
    if size.varies(leaf) and leaf.slope % 1 == 0 then count = gcd(count, math.abs(leaf.slope)) end
  end
  for _, value in ipairs(valuesOf(script)) do calls.map(value.shape, include) end
  for _, call in ipairs(script.calls) do
    for _, parameter in ipairs(core.bindingOf(call.name).inputs) do
      if parameter.ctype ~= 'double' then calls.map(call.args[parameter.name], include) end
    end
  end

  local function rescale(leaf) return size.varies(leaf) and size.new(leaf.base, leaf.slope / count) or leaf end
  for _, value in ipairs(valuesOf(script)) do
    value.shape, value.rehearsed = calls.map(value.shape, rescale), calls.map(value.rehearsed, rescale)
  end
  for _, call in ipairs(script.calls) do call.args = calls.map(call.args, rescale) end
  return math.max(count, 1)
end

return match
