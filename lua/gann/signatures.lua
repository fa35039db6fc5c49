-- Refuses surplus arguments, which Lua would drop. `signatures.enforce` replaces each of gann's functions in a table
-- by a wrapper that is written from its parameter list. A function with `...` checks its own arguments.
local C = require('gann.library').C
local check = require 'gann.check'
local errors = require 'gann.errors'
local handles = require 'gann.handles'

local signatures = {}

-- A wrapper ends in a tail call. LuaJIT counts those as unrolled loops, and at first drops a trace with over 15.
-- It also corrupts its stack if a trace runs out of snapshots while it records a C call that returns a bool. A trace
-- has at most 4,000 instructions, so it never needs this many.
if jit.status() then jit.opt.start('loopunroll=200', 'maxsnap=8000') end

local OWN_SOURCES = errors.GENERATED:match('^(.*)%(')

--- Parameters that the source cannot call by their plain names.
signatures.SHOWN_AS = { self = 'x', given = 'options', settings = 'options' }

-- The function behind each wrapper.
local originals = {}

--- The function that a wrapper calls; any other value as it is.
---@generic T
---@param fn T
---@return T
function signatures.original(fn) return originals[fn] or fn end

--- Whether a value is a function from gann's own sources.
---@param value any
---@return boolean
function signatures.isOwn(value)
  return type(value) == 'function' and debug.getinfo(value, 'S').source:sub(1, #OWN_SOURCES) == OWN_SOURCES
end

local latest = setmetatable({}, { __mode = 'v' })

--- Returns values and their indices. Lua passes both on in gann.exp(x:max(2)), so these indices count as no surplus.
---@param values gann.Tensor
---@param indices gann.Tensor
---@return gann.Tensor values, gann.Tensor indices
function signatures.withIndices(values, indices)
  latest.indices = indices
  return values, indices
end

local function isLatestIndices(value)
  return handles.isTensor(value) and handles.isTensor(latest.indices) and C.gann_is_same_view(value, latest.indices)
end

--- Raises unless the further arguments are nil.
---@param signature string for the message
---@param ... any
function signatures.refuseSurplus(signature, ...)
  if check.isLenient then return end
  for i = 1, select('#', ...) do
    local value = select(i, ...)
    if type(value) ~= 'nil' and not isLatestIndices(value) then
      local resultFirst = handles.isTensor(value) and signature:find('^gann%.[%w:]+%(')
      errors.raise('%s: there is an argument too many, %s%s', signature, check.show(value),
        resultFirst and '; for a result in a tensor of yours, write result:copy(gann.f(...))' or '')
    end
  end
end

local function refuse(name, fn, first, ...)
  local shown, isMethod = {}, name:find(':') ~= nil
  for i = isMethod and 2 or 1, debug.getinfo(fn, 'u').nparams do
    local parameter = debug.getlocal(fn, i)
    if parameter ~= 'space' then shown[#shown + 1] = signatures.SHOWN_AS[parameter] or parameter end
  end
  if isMethod and type(first) == 'table' and first.className then name = first.className .. name:match(':.*') end
  name = name:gsub(':init$', ''):gsub(':updateOutput$', ':forward'):gsub(':__call$', '')
  signatures.refuseSurplus(('%s(%s)'):format(name, table.concat(shown, ', ')), ...)
end

-- Named parameters, since LuaJIT starts no trace in a function with `...`. In a trace the tests fold away.
local WRAPPER = [[
  local name, fn, refuse = ...
  return function(%s s1, s2, s3, s4)
    if s1 or s2 or s3 or s4 or s1 == false or s2 == false or s3 == false or s4 == false then
      refuse(name, fn, %s, s1, s2, s3, s4)
    end
    return fn(%s)
  end]]

-- A method that ignores its object need not name it.
local function countParameters(name, fn) return math.max(debug.getinfo(fn, 'u').nparams, name:find(':') and 1 or 0) end

local function wrap(name, fn)
  if debug.getinfo(fn, 'u').isvararg then return fn end
  local parameters = {}
  for i = 1, countParameters(name, fn) do parameters[i] = 'a' .. i end
  local list = table.concat(parameters, ', ')
  local source = WRAPPER:format(#parameters > 0 and list .. ',' or '', parameters[1] or 'nil', list)
  local wrapper = assert(loadstring(source, errors.GENERATED))(name, fn, refuse)
  originals[wrapper] = fn
  return wrapper
end

-- Methods that gann calls on any layer, with all that some layer may need.
local HOOKS = { build = true, describeCircuit = true, settings = true, sizeOfInput = true }

local function wrapAll(prefix, holder)
  for key, value in pairs(holder) do
    local isPublic = type(key) == 'string' and (key:find('^%a') or key == '__call') and not HOOKS[key]
    if isPublic and signatures.isOwn(value) and not originals[value] then holder[key] = wrap(prefix .. key, value) end
  end
end

--- Makes the functions in a table refuse surplus arguments; and the methods of the classes in it, and the functions in
--- the plain tables in it. Call it once the table is full. Returns the table.
---@generic T
---@param prefix string for messages, such as 'optim.' or 'gann.Tensor:'
---@param namespace T
---@return T
function signatures.enforce(prefix, namespace)
  local seen = {}
  local function visit(name, holder)
    if type(holder) ~= 'table' or seen[holder] then return end
    seen[holder] = true
    local className = rawget(holder, 'className')
    wrapAll(className and className .. ':' or name, holder)
    if className then return visit('gann.Object:', rawget(holder, 'parentClass')) end
    for key, value in pairs(holder) do
      if type(key) == 'string' and key ~= 'getters' then visit(name .. key .. '.', value) end
    end
  end
  visit(prefix, namespace)
  return namespace
end

return signatures
