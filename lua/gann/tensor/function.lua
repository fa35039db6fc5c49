-- Functions whose gradients the user writes.
--
-- The graph's node holds the tensors of the context, so they are checked for writes and freed like any saved tensor,
-- and a context that holds an output makes no cycle. Between the two calls the context holds only its other values.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local options = require 'gann.options'
local pack = require 'gann.pack'
local passes = require 'gann.tensor.passes'
local recording = require 'gann.recording'

---@class gann
local gann = base.gann

local lastId = 0

-- The tensors among packed values, and for each the number of the value that holds it.
local function flatten(values)
  local tensors, owners = {}, {}
  for i = 1, values.n do
    for _, tensor in ipairs(nested.list(values[i])) do tensors[#tensors + 1], owners[#tensors + 1] = tensor, i end
  end
  return tensors, owners
end

-- A copy of packed values with `tensors`, in the order of `flatten`, in place of their own.
local function refill(values, tensors)
  local copy, count = { n = values.n }, 0
  for i = 1, values.n do
    copy[i] = nested.fill(values[i], tensors, count)
    count = count + #nested.list(values[i])
  end
  return copy
end

local function find(tensors, x)
  for i, tensor in ipairs(tensors) do
    if rawequal(tensor, x) then return i end
  end
end

-- Where the node is to keep the context's tensors: among its inputs, its outputs, or after both. One with a history of
-- its own, such as a parameter, becomes a further input. Returns the list to save, and each tensor's place in it.
local function arrange(kept, inputs, outputs)
  for _, x in ipairs(kept) do
    if core.has_history(x) and not find(inputs, x) then inputs[#inputs + 1] = x end
  end
  local saved, places = {}, {}
  for i = 1, #inputs + #outputs do saved[i] = false end
  for i, x in ipairs(kept) do
    local output = find(outputs, x)
    places[i] = find(inputs, x) or output and #inputs + output or #saved + 1
    saved[places[i]] = x
  end
  return saved, places
end

-- Stands for a tensor in the shape of a value, without keeping any elements alive.
local PLACEHOLDER = handles.newUnscoped()

local function hollow(value) return nested.map(value, function() return PLACEHOLDER end) end

-- The gradients that backward returned, one for each tensor among the arguments, with false for none.
local function readGradients(returned, arguments, lastNeeded)
  errors.check(returned.n >= lastNeeded,
    'gann.Function: backward gave %d gradients, but argument %d needs one (nil for zeros)', returned.n, lastNeeded)
  local gradients = {}
  for i = 1, math.max(returned.n, arguments.n) do
    local count, given = #nested.list(arguments[i]), nested.list(returned[i])
    local isAbsent = type(returned[i]) == 'nil' or returned[i] == false
    errors.check(isAbsent or count > 0 and #given == count,
      'gann.Function: backward gave %s for argument %d, which holds %d tensors', check.show(returned[i]), i, count)
    for k = 1, count do gradients[#gradients + 1] = given[k] or false end
  end
  return gradients
end

-- What runs when a pass reaches this call. `fields` are those of the context that hold tensors.
local function backwardOf(backward, context, fields, places, arguments, results, lastNeeded)
  return function(pass)
    local count, seeds = 0, {}
    for _, field in ipairs(fields) do
      local tensors = {}
      for i = 1, #nested.list(field.value) do tensors[i] = core.function_saved(pass, places[count + i] - 1) end
      context[field.key], count = nested.fill(field.value, tensors), count + #tensors
    end
    for i = 1, #flatten(results) do seeds[i] = core.function_grad(pass, i - 1) end
    local returned =
      pack.counted(recording.with(true, backward, context, unpack(refill(results, seeds), 1, results.n)))
    for _, field in ipairs(fields) do context[field.key] = nil end
    local gradients = readGradients(returned, arguments, lastNeeded)
    core.function_return(pass, gradients, #gradients)
  end
end

-- The context's fields that hold tensors, hollowed out, and those tensors.
local function survey(context)
  local fields, kept = {}, {}
  for key, value in pairs(context) do
    local tensors = nested.list(value)
    if #tensors > 0 then fields[#fields + 1] = { key = key, value = hollow(value) } end
    for _, tensor in ipairs(tensors) do kept[#kept + 1] = tensor end
  end
  return fields, kept
end

local function call(definition, ...)
  for id in core.released_function do
    if id == 0 then break end
    passes.functions[id] = nil
  end
  local context, arguments = {}, pack.counted(...)
  local results = pack.counted(recording.with(false, definition.forward, context, ...))
  local inputs, owners = flatten(arguments)
  local outputs, lastNeeded = flatten(results), 0
  errors.check(#outputs > 0, 'gann.Function: forward must return a tensor')
  for i, input in ipairs(inputs) do
    if core.has_history(input) then lastNeeded = owners[i] end
  end
  local fields, kept = survey(context)
  local saved, places = arrange(kept, inputs, outputs)
  local recorded = {}
  for i = 1, #outputs do recorded[i] = handles.new() end
  lastId = lastId + 1
  if core.record_function(recorded, outputs, #outputs, inputs, #inputs, saved, #saved, lastId) then
    for _, field in ipairs(fields) do context[field.key] = nil end
    passes.functions[lastId] =
      backwardOf(definition.backward, context, fields, places, hollow(arguments), hollow(results), lastNeeded)
  end
  return unpack(refill(results, recorded), 1, results.n)
end

--- A function with a gradient of your own. forward(context, ...) runs without recording. backward(context, ...) is
--- given a gradient for each result, and returns one for each argument, or nil. The two share the table `context`.
---@param definition {forward: function, backward: function}
---@return function
function gann.Function(definition)
  local chosen = options.read('gann.Function', definition, { forward = options.REQUIRED, backward = options.REQUIRED })
  check.type('gann.Function: forward', chosen.forward, 'function')
  check.type('gann.Function: backward', chosen.backward, 'function')
  return function(...) return call(chosen, ...) end
end
