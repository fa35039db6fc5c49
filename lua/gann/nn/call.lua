-- The methods of nn.Module that compute: calling a layer, hooks, and Torch7's forward and backward.
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local invoke = require 'gann.nn.invoke'
local nested = require 'gann.nested'
local pack = require 'gann.pack'
local passes = require 'gann.tensor.passes'
local recording = require 'gann.recording'
require 'gann.namespace'

local C = core.C

--- The base of all layers and containers. `nn.class` derives a new one.
---@class nn.Module: gann.Object
---@field train boolean whether it is in training mode
---@field output any the latest result, if the user called this module
---@field gradInput any the latest result of `backward`
---@field gradWeight? gann.Tensor
---@field gradBias? gann.Tensor
---@field isUsers? boolean its class came from nn.class
---@field _hooks? function[]
---@field _patched? boolean one of its methods has been replaced
---@field _latest? {inputs: any, output: any, gradInput: any, recorded: boolean, superseded: boolean?}
---@overload fun(...): any
local Module = class.define('nn.Module')

Module.train, Module.__newindex = true, fields.assign

local rules = fields.rules(Module)
for _, name in ipairs { 'accGradParameters', 'accUpdateGradParameters', 'backward', 'updateGradInput' } do
  rules.uncalled[name] = 'autograd differentiates `forward`, freeze() stops learning, and gann.Function sets a gradient'
end
for _, name in ipairs { 'parameters', 'trainable', 'updateParameters', 'zeroGradParameters' } do
  rules.uncalled[name] = 'freeze() stops learning, and a class from nn.class may define this method'
end

-- Emptied private handles. Making one, with its finalizer, is a large part of a small model's forward.
local spare, MOST_SPARE = {}, 16

-- A private handle on a tensor, which no scope releases.
local function hold(tensor)
  local held = spare[#spare] or handles.newUnscoped()
  spare[#spare] = nil
  C.gann_alias(held, check.tensor('a tensor', tensor))
  return held
end

local function release(held)
  C.gann_release(held)
  if #spare < MOST_SPARE then spare[#spare + 1] = held end
  return held
end

local function latest(field)
  return function(self)
    local record = rawget(self, '_latest')
    return record and not record.superseded and nested.map(record[field], core.alias) or nil
  end
end

local function gradientOf(name)
  return function(self) return handles.isTensor(self[name]) and self[name]:grad() or nil end
end

Module.getters = {
  output = latest('output'),
  gradInput = latest('gradInput'),
  gradWeight = gradientOf('weight'),
  gradBias = gradientOf('bias'),
}

local function defineOwn(Class, key, value)
  errors.check(key ~= 'forward',
    '%s: containers would not call this `forward`; derive a class with nn.class, or use addHook', Class.className)
  rawset(Class, key, value)
end

--- A class of gann's own layers, which defines `init` and `updateOutput`.
---@param name string
---@param parent? table another layer's class
---@return any
function Module.class(name, parent)
  local given = parent or Module
  parent = class.unbound(given)
  errors.check(type(parent) == 'table' and rawget(parent, 'className') and parent.updateOutput,
    "nn.class: the parent must be a layer's class")
  local Class = class.define(name, parent)
  Class.isUsers, Class.getters = false, parent.getters -- read often, so spare them the search
  -- Parent.forward(self, x), called by a subclass, runs the parent's computation and not the subclass's.
  local function forward(self, ...)
    if getmetatable(self) == Class then return Module.forward(self, ...) end
    if not class.isInstance(self, Class) then
      check.refuse(name .. ': what `forward` is called on, as in layer:forward(x),', 'a layer of that class', self)
    end
    return Class.updateOutput(self, ...)
  end
  local inherited = { forward = forward, init = not rawequal(given, parent) and given.init or nil }
  getmetatable(Class).__index = setmetatable(inherited, { __index = parent })
  getmetatable(Class).__newindex = defineOwn
  return Class
end

--- Whether a value is a layer or a container.
---@param value any
---@return boolean
function Module.isModule(value) return class.isInstance(value, Module) end

--- The layer's own computation.
---@param ... any
---@return any
function Module:updateOutput(...) -- luacheck: no unused args
  errors.raise('%s defines no forward', self.className)
end

-- `given` is the one argument, or else a list of `count`.
local function computeFrom(self, compute, count, given)
  if count == 1 then return invoke.compute(self, compute, given) end
  return invoke.compute(self, compute, unpack(given, 1, count))
end

-- The call that the user made. It marks the inputs and keeps the output, for `backward`.
local function runOutermost(self, compute, count, given)
  local inputs = nested.map(given, core.mark)
  self:forget()
  local record = { inputs = nested.map(inputs, hold), output = false, recorded = recording.isOn() }
  local output = computeFrom(self, compute, count, inputs)
  record.output = nested.map(output, hold)
  rawset(self, '_latest', record)
  -- This ends LuaJIT's trace. It would drop one that began in the layer and went on to return into `run`'s pcall.
  local _ = coroutine.running()
  return output
end

-- `direct` is what the call means within the layer's own replaced `forward`.
local function run(self, compute, direct, count, given)
  local stack = errors.layerStack()
  if rawequal(stack.replaced, self) then
    if count == 1 then return direct(self, given) end
    return direct(self, unpack(given, 1, count))
  end
  if stack.inForward then return computeFrom(self, compute, count, given) end
  stack.inForward = true
  local succeeded, output = pcall(runOutermost, self, compute, count, given)
  stack.inForward, stack.replaced, stack.depth = false, false, 0
  return errors.rethrow(succeeded, output)
end

local function counted(...)
  local count = select('#', ...)
  return count, count ~= 1 and pack.list(...) or (...)
end

--- Computes the output, as a new tensor that autograd records. Calling the module does the same.
---@param ... any
---@return any
function Module:forward(...) return run(self, self.updateOutput, self.updateOutput, counted(...)) end

-- layer.forward = fn makes fn the layer's computation, alone and in containers. Within fn, the former `forward` only
-- computes, so hooks run once and `backward` differentiates all of fn.
local function replaceForward(layer, fn)
  if rawequal(fn, getmetatable(layer).forward) or not fn then return fields.put(layer, 'forward', nil) end
  local function compute(self, ...)
    local stack = errors.layerStack()
    local outer = stack.replaced
    stack.replaced = self
    local output = fn(self, ...)
    stack.replaced = outer
    return output
  end
  fields.put(layer, 'forward', function(self, ...) return run(self, compute, fn, counted(...)) end)
  layer._patched = true
end

rules.setters.forward = { type = 'function', set = replaceForward }

--- Calls fn(module, input, output) after each forward of the module and of its later clones. A value that it returns
--- replaces the output. Returns a function that removes the hook.
---@param fn fun(module: nn.Module, input: any, output: any): any
---@return fun()
function Module:addHook(fn) return invoke.addHook(self, check.type('addHook: the hook', fn, 'function')) end

--- Lets go of the latest input, output and graph.
function Module:forget()
  local record = rawget(self, '_latest')
  if not record then return end
  -- Cut the history at inputs that `backward` has handled. Otherwise an output that is fed back as the next input
  -- would keep the graphs of all earlier steps alive.
  if record.gradInput then
    for _, input in ipairs(nested.list(record.inputs)) do C.gann_cut_at_mark(input) end
  end
  nested.map(record.inputs, release)
  nested.map(record.output, release)
  nested.map(record.gradInput, release)
  rawset(self, '_latest', nil)
end

--- Calls `forget` on the module and on all within it. Returns the module.
---@return self
function Module:clearState() return self:apply(Module.forget) end

local function sameTensors(given, marked)
  if #given ~= #marked then return false end
  for i, tensor in ipairs(given) do
    if not core.is_same_view(tensor, marked[i]) then return false end
  end
  return true
end

-- The input's gradient. `flags` say whether the pass collects the parameters' too.
local function differentiate(self, input, gradOutput, flags)
  local record = errors.check(self._latest, '%s: backward needs a forward first', self.className)
  errors.check(record.recorded, '%s: the latest forward ran under gann.noGrad', self.className)
  local given, stops = nested.list(input), nested.list(record.inputs)
  errors.check(sameTensors(given, stops), '%s: backward needs the input of the latest forward', self.className)
  local outputs, seeds = nested.list(record.output), nested.list(gradOutput)
  errors.check(#seeds == #outputs, '%s: backward needs a gradient for each of %d outputs, but has %d',
    self.className, #outputs, #seeds)
  local gradInput = nested.fill(input, passes.run(outputs, seeds, stops, passes.STOPS + passes.RETAINS + flags))
  nested.map(record.gradInput, release)
  record.gradInput = nested.map(gradInput, hold)
  return gradInput
end

--- Differentiates the latest `forward`, which must have been of `input`. Adds to the parameters'
--- gradients, and returns the input's. Several inputs go in a table.
---@param input any
---@param gradOutput any
---@param surplus? any
---@return any gradInput
function Module:backward(input, gradOutput, surplus)
  errors.check(type(surplus) == 'nil' or surplus == 1, '%s: backward takes no scale; multiply gradOutput by it',
    self.className)
  return differentiate(self, input, gradOutput, passes.COLLECTS)
end

--- As `backward`, but leaves the parameters' gradients as they are.
---@param input any
---@param gradOutput any
---@return any gradInput
function Module:updateGradInput(input, gradOutput) return differentiate(self, input, gradOutput, 0) end

local function isNode(value) return type(value) == 'table' and value.isGraphNode end

function Module:__call(...)
  local first = ...
  if select('#', ...) == 0 or isNode(first) or type(first) == 'table' and isNode(rawget(first, 1)) then
    return require('gann.nn.node').apply(self, ...)
  end
  return self:forward(...)
end

local function showArgument(value)
  if type(value) ~= 'table' or getmetatable(value) then return check.show(value) end
  local entries, named = {}, {}
  for i, item in ipairs(value) do entries[i] = showArgument(item) end
  for key, item in pairs(value) do
    if type(key) == 'string' then named[#named + 1] = key .. ' = ' .. showArgument(item) end
  end
  table.sort(named)
  for _, entry in ipairs(named) do entries[#entries + 1] = entry end
  return '{' .. table.concat(entries, ', ') .. '}'
end

--- The layer in one line: its class and the arguments that it was made with.
---@return string
function Module:label()
  local shown = {}
  for i = 1, self._arguments.n do
    local argument = self._arguments[i]
    local implied = type(argument) == 'table' and (Module.isModule(argument) or argument.algebra)
    if not implied then shown[#shown + 1] = showArgument(argument) end
  end
  return #shown > 0 and ('%s(%s)'):format(self.className, table.concat(shown, ', ')) or self.className
end

function Module:__tostring()
  local children, names = self:children()
  if #children == 0 then return self:label() end
  local lines = { self:label() .. ' {' }
  for i, child in ipairs(children) do
    lines[#lines + 1] = ('  (%s): %s'):format(names[i], (tostring(child):gsub('\n', '\n  ')))
  end
  return table.concat(lines, '\n') .. '\n}'
end

return Module
