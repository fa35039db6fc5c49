-- Traces one forward pass: lists its calls of C, and refuses whatever a program could not repeat.
--
-- Data leaves a tensor only through such a call. So if every call that sees the input is one that a program can make,
-- the list depends on nothing but the input's shapes.
--
-- Given a script, which is such a list for any batch size, a trace checks each call against it. A rehearsal does so
-- without computing: a result that depends on the batch is one zero, expanded to the shape that the script gives.
local ffi = require 'ffi'
local arguments = require 'gann.program.arguments'
local base = require 'gann.tensor.base'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local match = require 'gann.program.match'
local recording = require 'gann.recording'
local simplify = require 'gann.program.simplify'
local size = require 'gann.program.size'
local writes = require 'gann.program.writes'

local C = core.C

local trace = {}

local DEPARTS = 'the forward does something else at a batch size of %d, which a program cannot repeat'
local CHANGES_STATE = "the forward changes the model's state, which a program keeps as it was"
local DRAWS = 'the forward draws random numbers'

---@class program.Trace: program.Program
---@field results gann.Tensor[] the outputs themselves
---@field form any the outputs' tables; see program/forms.lua
---@field place string
---@field followedAt table<integer, boolean> of a script, the batch sizes that are checked
---@field sizesRead table[] by users' code; see `recording.disclose`

---@class program.Script
---@field program program.Trace
---@field batch integer
---@field rehearses? boolean

---@class program.Tracer: program.Source
---@field [string] any
local Tracer = {}
Tracer.__index = Tracer

local function addressOf(handle) return tonumber(ffi.cast('uintptr_t', ffi.cast('void *', handle))) end

function Tracer:refuse(format, ...)
  self.hasRefused = true
  errors.raise('%s: %s', self.owner, format:format(...))
end

-- Keeps the handle alive, so that its address stays its own.
function Tracer:bind(handle, value) self.values[addressOf(handle)], self.anchors[handle] = value, true end

function Tracer:newValue(handle, call)
  self.count = self.count + 1
  local value = calls.value { id = self.count, shape = {}, call = call }
  if not handles.isTensor(handle) then
    if ffi.istype('gann_forest *', handle) then
      value.shape = { core.forest_tree_count(handle), core.forest_node_count(handle) }
    end
  elseif C.gann_is_live(handle) then
    value.shape, value.dtype, value.device = { unpack(handle:size()) }, handle:dtype(), handle:device()
    value.isContiguous = handle:isContiguous()
  end
  value.root = value
  return value
end

-- A tensor that no traced call made is a constant: a literal that this pass made, or else part of the model.
function Tracer:tensor(x)
  local value = self.values[addressOf(x)]
  if value then return value end
  if self.literals[addressOf(x)] then
    value = self:newValue(x)
    value.constant = x:clone()
    self:bind(x, value)
    return value
  end

  local storage = addressOf(C.gann_storage_id(x))
  self.state[storage] = self.state[storage] or {}
  for _, known in ipairs(self.state[storage]) do
    if core.is_same_view(known.constant, x) then return known end
  end
  local held = core.detach(x)
  value = self:newValue(held)
  value.constant, value.isState = held, true
  table.insert(self.state[storage], value)
  return value
end

-- Trees that are no part of the input are constants. Edges, which binary ones have, also keep their padding.
function Tracer:originOfForest(forest)
  local isBinary, edges = pcall(core.forest_edges, forest, C.GANN_CPU)
  local origin = isBinary and { edges } or { core.forest_lineage(forest) }
  for _, x in ipairs(origin) do self.literals[addressOf(x)] = x end
  return calls.with(origin, { name = isBinary and 'forest_from_edges' or 'forest_from_lineage' })
end

function Tracer:object(object)
  if self.values[addressOf(object)] then return self.values[addressOf(object)] end
  local origin = core.originOf(object) or self:originOfForest(object)
  local call = self:newCall(origin.name, arguments.read(core.bindingOf(origin.name), origin, self))
  if origin.name == 'algebra_new' then
    call.args.names, call.args.name_count = {}, core.algebra_blades(object)
    for i = 1, call.args.name_count do call.args.names[i] = core.algebra_blade_name(object, i - 1) end
  end
  self:follow(call)
  call.results[1] = self:newValue(object, call)
  call.results[1].constant = object
  self:bind(object, call.results[1])
  return call.results[1]
end

function Tracer:varies(handle)
  local value = self.values[addressOf(handle)]
  return value and value.root.varies
end

function Tracer:number(x)
  if self:varies(x) then self:refuse("the forward reads a tensor's values, which a program cannot repeat") end
  return x:item()
end

function Tracer:newCall(name, args)
  local call = { name = name, args = args, results = {}, position = #self.calls + 1, place = self.place }
  if not self.script then call.place = calls.place(self.owner) end
  self.calls[call.position] = call
  return call
end

-- The script's call for this one, if there is a script.
function Tracer:follow(call)
  if not self.script then return nil end
  local expected = self.script.program.calls[call.position]
  if not match.follows(call, expected, self.script.batch) then
    self.hasDeparted = true
    self:refuse(DEPARTS, self.script.batch)
  end
  return expected
end

-- The stand-in, in a rehearsal, for a value of the script.
function Tracer:standIn(expected, shown)
  if expected.forest then return ffi.cast('gann_forest *', expected.forest) end
  if not expected.dtype then return handles.new() end
  local shape = {}
  for axis, length in ipairs(expected.rehearsed) do shape[axis] = math.floor(size.at(length, self.script.batch)) end
  local zero = shown and shown.zero or core.full({}, 0, base.DTYPES[expected.dtype], base.DEVICES[expected.device])
  return core.expand(zero, shape), zero
end

local function dependsOnBatch(call)
  local found = false
  calls.map(call.args, function(leaf) found = found or size.varies(leaf) end)
  return found
end

function Tracer:rehearse(call, expected)
  local results = {}
  for i, planned in ipairs(expected.results) do
    local shown = planned.parent and call.args.x
    local handle, zero = self:standIn(planned, shown)
    local value = self:newValue(handle, call)
    value.zero, value.planned, value.varies, value.root = zero, planned, true, shown and shown.root or value
    value.root.varies, results[i], call.results[i] = true, handle, value
    self:bind(handle, value)
  end
  return results
end

function Tracer:run(binding, given)
  local _, draws = core.random_state()
  local results = { core[binding.name](unpack(given, 1, #binding.inputs)) }
  if select(2, core.random_state()) ~= draws then self:refuse(DRAWS) end
  return results
end

function Tracer:perform(call, binding, given, varies)
  local results = self:run(binding, given)
  for i, handle in ipairs(results) do
    local value = self:newValue(handle, call)
    value.varies, value.forest, call.results[i] = varies, not handles.isTensor(handle) and handle or nil, value
    for k, parameter in ipairs(binding.inputs) do
      if parameter.name == 'x' and value.dtype and C.gann_storage_id(given[k]) == C.gann_storage_id(handle) then
        value.parent, value.root = call.args.x, call.args.x.root
      end
    end
    self:bind(handle, value)
  end
  return results
end

function Tracer:record(binding, given)
  local call = self:newCall(binding.name, arguments.read(binding, given, self))
  local target, options = call.args.self, call.args.options
  if target and target.root.isState or options and options.training then
    self:refuse(CHANGES_STATE)
  end
  local expected = self:follow(call)
  local rehearses = expected and self.script.rehearses
  local varies = rehearses and dependsOnBatch(expected)
  for _, operand in ipairs(calls.operands(call)) do varies = varies or operand.root.varies end
  if target then target.root.varies = varies end
  return unpack(rehearses and varies and self:rehearse(call, expected) or self:perform(call, binding, given, varies))
end

local READERS = { data = true, item = true, to_doubles = true, differ = true }

-- A function that programs cannot call may still make a literal from constants.
function Tracer:evaluate(binding, given)
  local storages = {}
  for i, parameter in ipairs(binding.inputs) do
    for _, argument in ipairs(type(given[i]) == 'table' and given[i] or { given[i] }) do
      local isTensor = handles.isTensor(argument)
      if (isTensor or ffi.istype('gann_forest *', argument)) and self:varies(argument) then
        if READERS[binding.name] or not parameter.ctype:find('*', 1, true) then self:number(argument) end
        self:refuse("a program cannot do '%s' to a tensor that depends on the input", binding.name)
      end
      if isTensor then storages[addressOf(C.gann_storage_id(argument))] = true end
    end
    if parameter.name == 'self' then
      self:refuse(binding.name == 'randomize' and DRAWS or "a program cannot do '%s'", binding.name)
    end
  end

  local results = self:run(binding, given)
  for _, result in ipairs(results) do
    if handles.isTensor(result) and not storages[addressOf(C.gann_storage_id(result))] then
      self.literals[addressOf(result)] = result
    end
  end
  return unpack(results)
end

-- Functions that change only which elements a handle shows, and those that ask about a stand-in.
local SPECIAL = {}

for _, name in ipairs { 'alias', 'detach', 'mark', 'as_stand_in', 'before_overwrite', 'after_overwrite' } do
  SPECIAL[name] = function(self, x)
    local result = core[name](x)
    self:bind(result, self:tensor(x))
    return result
  end
end

function SPECIAL.record_function(self, results, outputs, ...)
  for i, result in ipairs(results) do self:bind(result, self:tensor(outputs[i])) end
  return core.record_function(results, outputs, ...)
end

function SPECIAL.rebind(self, x, source)
  if self:tensor(x).root.isState then self:refuse(CHANGES_STATE) end
  self:bind(x, self:tensor(source))
  return core.rebind(x, source)
end

-- A tensor with no elements becomes zeros; one that keeps its elements, a view.
function SPECIAL.resize(self, x, shape)
  if size.sameShape(x:size(), shape) then return end
  if x:nElement() > 0 and x:nElement() ~= size.product(shape) then self:refuse("a program cannot do 'resize'") end
  local resized = x:nElement() > 0 and self:record(core.bindingOf('reshape'), { x, shape })
    or self:record(core.bindingOf('full'), { shape, 0, core.dtype_of(x), core.device_of(x) })
  return SPECIAL.rebind(self, x, resized)
end

function SPECIAL.is_contiguous(self, x)
  local value = handles.isTensor(x) and self.values[addressOf(x)]
  if value and value.planned then return value.planned.isContiguous end
  return core.is_contiguous(x)
end

function SPECIAL.stride(self, x, axis)
  if self:varies(x) then self:refuse("the forward reads a tensor's strides, which a program does not keep") end
  return core.stride(x, axis)
end

for axis, name in ipairs { 'forest_tree_count', 'forest_node_count' } do
  SPECIAL[name] = function(self, forest)
    local planned = (self.values[addressOf(forest)] or {}).planned
    return planned and math.floor(size.at(planned.rehearsed[axis], self.script.batch)) or core[name](forest)
  end
end

local READS_NO_ELEMENTS = {
  device_of = true, dtype_of = true, has_history = true, is_parameter = true, is_same_view = true, ndim = true,
  numel = true, requires_grad = true, size = true, storage_id = true,
}

function Tracer:dispatch(binding, ...)
  local name = binding.name
  if SPECIAL[name] then return SPECIAL[name](self, ...) end
  if READS_NO_ELEMENTS[name] or name:find('^algebra_') or name:find('^circuit_of') then return core[name](...) end
  -- Trees that come from a lineage could not be varied, so they must be constants.
  local isRecorded = writes.IN_PLACE[name] or simplify.SYNONYMS[name]
    or core.program_can_call(name) and name ~= 'forest_from_lineage'
  return (isRecorded and self.record or self.evaluate)(self, binding, { ... })
end

-- Hands the binding's calls to the tracer while `forward` runs. The tracer's own calls go straight to C.
local function observing(tracer, forward, inputs)
  local observer
  local function resume(succeeded, ...)
    recording.observer = observer
    if not succeeded then tracer.failure = tracer.failure or (...) end
    return errors.rethrow(succeeded, ...)
  end
  function observer(...)
    recording.observer = false
    return resume(pcall(handles.unscoped, tracer.dispatch, tracer, ...))
  end
  errors.check(not recording.observer, '%s: another model is being compiled', tracer.owner)
  recording.observer, recording.sizesRead = observer, tracer.sizesRead
  local succeeded, results, form = pcall(forward, inputs)
  recording.observer, recording.sizesRead = false, false
  -- An error that the forward caught may have depended on the data.
  return succeeded and not tracer.failure, tracer.failure or results, form
end

--- The trace of forward(inputs), which returns a list of tensors and their form. Or else nil, a message, and its
--- cause: 'departed' from the script, 'refused', or 'failed' in the model itself.
---@param owner string
---@param forward fun(inputs: gann.Tensor[]): gann.Tensor[], any
---@param inputs? gann.Tensor[] nil for a rehearsal
---@param script? program.Script
---@return program.Trace?, string?, string?
function trace.run(owner, forward, inputs, script)
  local tracer = setmetatable({
    owner = owner, script = script, place = calls.place(owner), calls = {}, count = 0,
    values = {}, literals = {}, state = {}, anchors = {}, sizesRead = {},
  }, Tracer)
  local traced = { owner = owner, place = tracer.place, calls = tracer.calls, inputs = {}, outputs = {} }

  local given = {}
  for i, input in ipairs(inputs or assert(script).program.inputs) do
    local zero
    if inputs then given[i] = input:detach():clone() else given[i], zero = tracer:standIn(input) end
    local value = tracer:newValue(given[i])
    value.varies, value.zero, value.planned, traced.inputs[i] = true, zero, not inputs and input or nil, value
    tracer:bind(given[i], value)
  end

  local succeeded, results, form = observing(tracer, forward, given)
  if not succeeded then
    return nil, results, tracer.hasDeparted and 'departed' or tracer.hasRefused and 'refused' or 'failed'
  end
  traced.results, traced.form, traced.sizesRead = results, form, tracer.sizesRead
  for i, result in ipairs(results) do traced.outputs[i] = tracer:tensor(result) end
  if script and not match.ends(traced, script.program) then
    local missing = script.program.calls[#traced.calls + 1] or traced
    return nil, missing.place .. DEPARTS:format(script.batch), 'departed'
  end
  return traced
end

return trace
