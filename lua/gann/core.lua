-- The C functions as checked Lua functions: core.narrow calls gann_narrow. Each wrapper is written
-- from its prototype on first use, by the rules in docs/architecture.md.
local ffi = require 'ffi'
local check = require 'gann.check'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local library = require 'gann.library'
local recording = require 'gann.recording'

local C = library.C
local Shape = ffi.typeof('gann_shape')
local InputList, OutputList = ffi.typeof('const gann_tensor *[?]'), ffi.typeof('gann_tensor *[?]')

-- What the generated code calls.
local runtime = {
  C = C, ffi = ffi, check = check, handles = handles, tonumber = tonumber, type = type, recording = recording,
}

-- Each wrapper keeps its own buffers for shapes, lists and numbers, so a call makes no garbage but its results. That is
-- safe because C never calls back.
function runtime.shape(buffer, what, sizes)
  check.type(what, sizes, 'table')
  errors.check(#sizes <= C.GANN_MAX_DIMS, 'a tensor has at most %d axes, not %d', C.GANN_MAX_DIMS, #sizes)
  buffer.shape = buffer.shape or Shape()
  local shape = buffer.shape --[[@as any]]
  shape.ndim = #sizes
  for i = 1, #sizes do shape.sizes[i - 1] = check.integer('a size', sizes[i]) end
  return shape
end

function runtime.tensorList(buffer, what, tensors, areOutputs)
  local count = #check.type(what, tensors, 'table')
  if count > (buffer.capacity or -1) then
    buffer.list, buffer.capacity = (areOutputs and OutputList or InputList)(count), count
  end
  local list = buffer.list --[[@as any]]
  for i = 1, count do
    list[i - 1] = tensors[i] and (areOutputs and tensors[i] or check.tensor(what, tensors[i])) or nil
  end
  return list
end

function runtime.text(what, value)
  errors.check(not check.type(what, value, 'string'):find('\0', 1, true), '%s holds a zero byte', what)
  return value
end

function runtime.pointer(what, value)
  if type(value) ~= 'cdata' or handles.isTensor(value) then check.refuse(what, "one of gann's own objects", value) end
  return value
end

function runtime.circuitList(buffer, what, circuits)
  buffer.list = ffi.new('const gann_circuit *[?]', #check.type(what, circuits, 'table'), circuits)
  return buffer.list
end

function runtime.bytes(what, value) return type(value) == 'string' and value or runtime.pointer(what, value) end

-- The generator's state before the latest call.
runtime.seed, runtime.draws = ffi.new('int64_t[1]'), ffi.new('int64_t[1]')
runtime.readRandomState = C.gann_random_state

-- Garbage may hold the memory that a call lacked. The second try must draw the same numbers.
function runtime.prepareRetry()
  C.gann_set_random_state(runtime.seed[0], runtime.draws[0])
  handles.collect()
end

function runtime.fail(status)
  local message = ffi.string(C.gann_last_error())
  if status == C.GANN_NO_MEMORY then handles.collect() end
  errors.raise('%s', message)
end

-- Expressions that check and convert an argument, from its description and its name.
local INPUTS = {
  ['const gann_tensor *'] = 'check.tensor(%q, %s)',
  ['gann_tensor *'] = 'check.tensor(%q, %s)',
  ['const gann_tensor *const *'] = 'tensorList(BUFFER, %q, %s)',
  ['gann_tensor *const *'] = 'tensorList(BUFFER, %q, %s, true)',
  ['const gann_circuit *const *'] = 'circuitList(BUFFER, %q, %s)',
  ['const gann_shape *'] = 'shape(BUFFER, %q, %s)',
  ['const char *'] = 'text(%q, %s)',
  ['const void *'] = 'bytes(%q, %s)',
  ['int'] = 'check.integer(%q, %s, -2147483647, 2147483647)',
  ['int64_t'] = 'check.integer(%q, %s)',
  ['size_t'] = 'check.integer(%q, %s, 0)',
  ['double'] = 'check.type(%q, %s, "number")',
  ['bool'] = 'check.type(%q, %s, "boolean")',
}

local NUMBER_POINTERS = { ['double *'] = true, ['int *'] = true, ['int64_t *'] = true, ['bool *'] = true }

-- For an output in the local `variable`: the code that prepares it before each call, the expression that reads it
-- afterwards, and the code that runs once.
local function outputCode(ctype, name, variable)
  if ctype == 'gann_tensor *' and name ~= 'self' then
    return ('local %s = handles.new()'):format(variable), variable
  end
  local once = ('local %s = ffi.new(%q)'):format(variable, ctype:sub(1, -2) .. '[1]')
  if NUMBER_POINTERS[ctype] then
    return variable .. '[0] = 0', (ctype == 'bool *' and '%s[0]' or 'tonumber(%s[0])'):format(variable), once
  end
  local object = ctype:match('^(gann_[%w_]+) %*%*$')
  if object then return variable .. '[0] = nil', ('ffi.gc(%s[0], C.%s_release)'):format(variable, object), once end
end

local function inputCode(ctype, name, what, variable)
  local template = INPUTS[ctype] or ctype:find('*', 1, true) and 'pointer(%q, %s)'
  local code = template and template:format(what .. ': ' .. name:gsub('_or_null$', ''), variable) or variable
  return name:find('_or_null$') and ('type(%s) ~= "nil" and %s or nil'):format(variable, code) or code
end

local function prototype(symbol)
  local text = library.declarations
  local at = text:find(' ' .. symbol .. '(', 1, true) or text:find('*' .. symbol .. '(', 1, true)
  if not at then error('the headers declare no ' .. symbol, 3) end
  local parameters = {}
  for declaration in text:match('%((.-)%)', at):gsub('%s+', ' '):gmatch('[^,]+') do
    local ctype, name = declaration:match('^ ?(.-) ?([%w_]+)$')
    if name ~= 'void' then parameters[#parameters + 1] = { ctype = ctype, name = name } end
  end
  return text:sub(math.max(at - 64, 1), at):match('([^\n;]-) ?$'), parameters
end

--- A C function as Lua calls it.
---@class gann.Binding
---@field name string
---@field returnType string
---@field inputs {name: string, ctype: string}[] the parameters that Lua passes

---@type table<string, gann.Binding>
runtime.bindings = {}

-- The call that made each algebra and circuit, from which a program can make it again.
local origins = setmetatable({}, { __mode = 'k' })
local HAS_ORIGIN = { ['gann_algebra **'] = true, ['gann_circuit **'] = true }

local function notingOrigin(name, constructor)
  return function(...)
    local object = constructor(...)
    origins[object] = { name = name, ... }
    return object
  end
end

local function generate(shortName)
  local symbol = 'gann_' .. shortName
  local returnType, parameters = prototype(symbol)
  local setup, lines, formals, outputs, actuals, results, retry = {}, {}, {}, {}, {}, {}, {}
  local function emit(format, ...) lines[#lines + 1] = format:format(...) end

  local binding = { name = shortName, returnType = returnType, inputs = {} }
  runtime.bindings[shortName] = binding

  local anchors = {} -- lists of tensors must outlive the pointers taken from them
  for i, parameter in ipairs(parameters) do
    actuals[i] = 'c' .. i
    local prepare, read, once = outputCode(parameter.ctype, parameter.name, actuals[i])
    if prepare and #formals == 0 then
      outputs[#outputs + 1], results[#results + 1], setup[#setup + 1] = prepare, read, once
      if read == actuals[i] then retry[#retry + 1] = ('C.gann_release(c%d)'):format(i) end
    else
      formals[#formals + 1] = 'a' .. i
      binding.inputs[#formals] = { name = parameter.name:gsub('_or_null$', ''), ctype = parameter.ctype }
      local code, buffers = inputCode(parameter.ctype, parameter.name, shortName, 'a' .. i):gsub('BUFFER', 'b' .. i)
      if buffers > 0 then setup[#setup + 1] = ('local b%d = {}'):format(i) end
      emit('local c%d = %s', i, code)
      if parameter.ctype:find('gann_tensor %*const %*$') then anchors[#anchors + 1] = i end
    end
  end
  emit('%s', table.concat(outputs, '\n'))
  for _, i in ipairs(anchors) do emit('b%d.anchor = a%d', i, i) end
  setup[#setup + 1] = 'local run = C.' .. symbol
  -- An enum comes as cdata, which the interpreter is slow to compare.
  local call = (returnType == 'gann_status' and 'tonumber(run(%s))' or 'run(%s)'):format(table.concat(actuals, ', '))
  local retries = returnType == 'gann_status' and #retry > 0
  if retries then emit('readRandomState(seed, draws)') end
  if returnType == 'gann_status' then emit('if recording.pauses > 0 then recording.apply() end') end
  emit('local result = %s', call)
  if retries then
    emit('if result == %d then %s prepareRetry() result = %s end', C.GANN_NO_MEMORY, table.concat(retry, ' '), call)
  end
  for _, i in ipairs(anchors) do emit('b%d.anchor = false', i) end
  if returnType == 'gann_status' then
    emit('if result ~= %d then fail(result) end', C.GANN_OK)
    if retries then emit('handles.collectIfDue()') end
  elseif returnType == 'const char *' then
    results[#results + 1] = 'result ~= nil and ffi.string(result) or nil'
  elseif returnType ~= 'void' then
    results[#results + 1] = (returnType == 'bool' or returnType:find('*', 1, true)) and 'result' or 'tonumber(result)'
  end
  emit('return %s', table.concat(results, ', '))

  local observed = ('if recording.observer then return recording.observer(bindings[%q]%s%s) end')
    :format(shortName, formals[1] and ', ' or '', table.concat(formals, ', '))
  local source = ('%s return function(%s)\n%s\n%s\nend')
    :format(table.concat(setup, ' '), table.concat(formals, ', '), observed, table.concat(lines, '\n'))
  local wrapper = setfenv(assert(loadstring(source, errors.GENERATED)), runtime)()
  return parameters[1] and HAS_ORIGIN[parameters[1].ctype] and notingOrigin(shortName, wrapper) or wrapper
end

---@class gann.Core
---@field C table<string, any> the unchecked functions, and the constants
---@field [string] fun(...): ...
local core = { C = C }

--- How Lua calls the function of that name.
---@param name string
---@return gann.Binding
function core.bindingOf(name) return core[name] and runtime.bindings[name] end

--- The name and the arguments of the call that made an algebra or a circuit.
---@param object ffi.cdata*
---@return {name: string, [integer]: any}?
function core.originOf(object) return origins[object] end

return setmetatable(core, {
  __index = function(_, name)
    core[name] = generate(name)
    return core[name]
  end,
})
