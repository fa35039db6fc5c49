-- Checks of users' arguments. Each takes the name to blame and the value, and returns the value. Where
-- a number is wanted, a tensor with no axes will do, so use what the check returns.
local C = require('gann.library').C
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local recording = require 'gann.recording'

local check = {}

local isLive, ndim = C.gann_is_live, C.gann_ndim

local LARGEST_EXACT = 2 ^ 53

--- Whether surplus arguments and keys pass.
check.isLenient = false

--- pcall for a constructor whose arguments come from a file: those that were ignored when it was written still are.
---@param constructor any
---@param ... any
---@return boolean succeeded, any result
function check.leniently(constructor, ...)
  local former = check.isLenient
  check.isLenient = true
  local succeeded, result = pcall(constructor, ...)
  check.isLenient = former
  return succeeded, result
end

--- Whether a value is a tensor with no axes, which acts as the number that it holds.
---@param value any
---@return boolean
function check.isScalar(value) return handles.isTensor(value) and ndim(value) == 0 and isLive(value) end

--- The number in a tensor with no axes; any other value as it is. Given `what`, a setting's name, it refuses a tensor
--- whose gradient would be lost.
---@param value any
---@param what? string
---@return any
function check.plain(value, what)
  if not check.isScalar(value) then return value end
  if what and C.gann_has_history(value) and recording.isOn() then
    errors.raise('%s is a constant, so a parameter would get no gradient from it; pass its :item()', what)
  end
  return value:item()
end

--- A value as a message shows it.
---@param value any
---@return string
function check.show(value)
  if handles.isTensor(value) then return 'a tensor' end
  if type(value) == 'string' then return ("'%s'"):format(value) end
  if type(value) == 'table' and rawget(value, 'parentClass') then return 'the class ' .. value.className end
  if type(value) == 'table' then return value.className or 'a table' end
  return type(value) == 'function' and 'a function' or tostring(value)
end

--- Raises "<what> must be <expected>, not <value>".
---@param what string
---@param expected string
---@param value any
function check.refuse(what, expected, value)
  errors.raise('%s must be %s, not %s', what, expected, check.show(value))
end

---@generic T
---@param what string
---@param value T
---@param typeName type
---@return T
function check.type(what, value, typeName)
  if type(value) == typeName then return value end
  if typeName ~= 'number' or not check.isScalar(value) then check.refuse(what, 'a ' .. typeName, value) end
  return check.plain(value, what)
end

--- Torch7's `inplace`, a hint that changes no result.
---@param layer nn.Module
---@param value any
function check.inplace(layer, value)
  if type(value) ~= 'nil' and not check.isLenient then check.type(layer.className .. ': inplace', value, 'boolean') end
end

--- An argument that is true, false or absent, as a boolean.
---@param what string
---@param value any
---@return boolean
function check.flag(what, value)
  if check.isLenient or type(value) == 'nil' then return value or false end
  return check.type(what, value, 'boolean')
end

--- A table with no keys but its positions.
---@generic T
---@param what string
---@param value T
---@return T
function check.list(what, value)
  local length = #check.type(what, value, 'table')
  for key in pairs(value) do
    if (type(key) ~= 'number' or key < 1 or key > length or key % 1 ~= 0) and not check.isLenient then
      errors.raise('%s must be a list, with no key %s', what, check.show(key))
    end
  end
  return value
end

local function describeRange(kind, low, high)
  if high then return ('%s from %.15g to %.15g'):format(kind, low, high) end
  return low and ('%s of at least %.15g'):format(kind, low) or kind
end

--- A finite number, within the bounds if any are given.
---@param what string
---@param value any
---@param low? number
---@param high? number
---@return number
function check.number(what, value, low, high)
  if type(value) == 'cdata' then value = check.plain(value, what) end
  local finite = type(value) == 'number' and math.abs(value) < math.huge
  if not (finite and value >= (low or value) and value <= (high or value)) then
    check.refuse(what, describeRange('a finite number', low, high), value)
  end
  return value
end

--- The chance that dropout takes a value: at least 0, and below 1.
---@param what string
---@param value any
---@return number
function check.rate(what, value)
  value = check.number(what, value, 0, 1)
  if value == 1 then check.refuse(what, 'below 1', 1) end
  return value
end

--- A whole number, within the bounds if any are given.
---@param what string
---@param value any
---@param low? number
---@param high? number
---@return integer
function check.integer(what, value, low, high)
  if type(value) == 'cdata' then value = check.plain(value, what) end
  local whole = type(value) == 'number' and value == math.floor(value)
  if not (whole and value >= (low or -LARGEST_EXACT) and value <= (high or LARGEST_EXACT)) then
    check.refuse(what, describeRange(whole and math.abs(value) > LARGEST_EXACT and 'a whole number up to 2^53'
      or 'a whole number', low, high), value)
  end
  return value
end

--- One whole number for both of two axes, or a list of two. Returns a new list.
---@param what string
---@param value any
---@param low? integer
---@return integer[]
function check.pair(what, value, low)
  if type(value) ~= 'table' then value = { value, value } end
  if #check.list(what, value) > 2 then check.refuse(what, 'a number or a list of two', value) end
  return { check.integer(what, value[1], low), check.integer(what, value[2], low) }
end

--- A table's keys, sorted and joined for a message.
---@param map table
---@return string
function check.listKeys(map)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = tostring(key) end
  table.sort(keys)
  return #keys > 0 and table.concat(keys, ', ') or 'none'
end

--- The entry that `key` names in `choices`.
---@generic T
---@param what string
---@param key any
---@param choices table<any, T>
---@return T
function check.choice(what, key, choices)
  if choices[key] == nil then check.refuse(what, 'one of ' .. check.listKeys(choices), key) end
  return choices[key]
end

--- Whether a function of (output, targets) has a parameter for the sample weights too.
---@param fn function
---@return boolean
function check.takesWeights(fn)
  local signature = debug.getinfo(fn, 'u')
  return signature.nparams >= 3 or signature.isvararg
end

--- Refuses a criterion's function that has none.
---@param fn function
function check.weighs(fn)
  errors.check(check.takesWeights(fn),
    'the criterion would ignore the sample weights; it must take (output, targets, weights)')
end

--- A tensor that has not been released.
---@param what string
---@param value any
---@return gann.Tensor
function check.tensor(what, value)
  if not handles.isTensor(value) then check.refuse(what, 'a tensor', value) end
  if not isLive(value) then
    errors.raise('%s', handles.reasons[value]
      or 'this tensor was released when its gann.scope ended; return it from the scope to keep it')
  end
  return value
end

return check
