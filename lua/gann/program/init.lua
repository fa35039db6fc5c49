-- Serving: gann.compile, gann.export and gann.loadProgram. docs/deployment.md is their manual.
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local forms = require 'gann.program.forms'
local handles = require 'gann.handles'
local invoke = require 'gann.nn.invoke'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

---@class gann
local gann = require 'gann.namespace'
local pack = require 'gann.pack'

-- A file cannot ask the model about a new batch size, so by default these are checked as it is written.
local EXPORTED_BATCHES = 1024

-- The rest of the package loads on first use.
local function part(name) return require('gann.program.' .. name) end

local function hasLayer(model, test)
  local found = false
  model:apply(function(layer) found = found or test(layer) end)
  return found
end

local function batchAxes(owner, inputs, chosen)
  local axes = {}
  errors.check(type(chosen) == 'nil' or #check.list(owner .. ': batch_axes', chosen) == #inputs,
    "%s: batch_axes needs an entry for each of the example's %d tensors", owner, #inputs)
  for i, x in ipairs(inputs) do
    axes[i] = chosen and check.integer(owner .. ': a batch axis', chosen[i], 0, x:dim()) or math.min(x:dim(), 1)
  end
  return axes
end

-- The program, the forms of its input and of the list of its outputs, and any check for a call's inputs.
local function capture(owner, model, example, given, defaultMaxBatch)
  local isFunction = type(model) == 'function'
  if not isFunction and not Module.isModule(model) then
    check.refuse(owner .. ': the model', 'a module or a function', model)
  end
  local inputs, inputForm = forms.flatten(owner .. ': the example', example)
  local chosen = options.read(owner, given, { batch_axes = options.NONE, max_batch = options.NONE })
  local subject = {
    owner = owner, example = inputs, axes = batchAxes(owner, inputs, chosen.batch_axes), isUsers = isFunction,
    defaultMaxBatch = defaultMaxBatch,
  }
  if type(chosen.max_batch) ~= 'nil' then
    subject.maxBatch = check.integer(owner .. ': max_batch', chosen.max_batch, 1, 2 ^ 24)
    errors.check(math.max(unpack(subject.axes)) > 0, '%s: max_batch needs an input with a batch axis', owner)
  end

  local running = model
  function subject.forward(tensors)
    return forms.flatten(owner .. ": the model's output", pack.counted(running(forms.fill(inputForm, tensors))))
  end
  local function evaluating(...)
    if isFunction then return handles.unscoped(gann.noGrad, ...) end
    return handles.unscoped(gann.noGrad, borrow.inMode, running, false, ...)
  end
  local function run()
    -- Users' layers may keep what they see, and a rehearsal shows them stand-ins.
    if not isFunction and hasLayer(model, function(layer) return not invoke.isPlain(layer) end) then
      if hasLayer(model, function(layer) return layer.unbuilt end) then
        subject.forward(part('calls').map(inputs, core.clone))
      end
      model:forget()
      running = model:clone()
    end
    local program, outputForm, verify = part('capture')(subject)
    part('products').dropBlades(program)
    return program, inputForm, outputForm, verify and function(tensors) verify(tensors, evaluating) end
  end
  errors.check(isFunction or not hasLayer(model, function(layer) return layer.stateful end),
    '%s: a program carries no state; in place of `stateful`, pass the state in and use `return_state`', owner)
  return evaluating(run)
end

local function fuse(program)
  gann.noGrad(part('products').fuse, program)
  return program
end

--- A compiled model. Calling it gives the model's outputs, and `tostring` lists its calls.
---@class gann.Program
---@field private handle ffi.cdata*
---@field private listing string
---@field private inputForm any
---@field private outputForm table
---@field private verify? fun(inputs: gann.Tensor[])
---@overload fun(input: any): any
local Program = { className = 'gann.Program' }
Program.__index = Program

function Program:__call(input, ...)
  errors.check(select('#', ...) == 0, 'a program takes one argument; put several inputs in a table')
  local inputs = { input }
  if not (gann.isTensor(input) and self.inputForm == forms.TENSOR) then
    local form
    inputs, form = forms.flatten("a program's input", input)
    errors.check(not self.inputForm or part('match').equal(form, self.inputForm),
      "a program's input must have the example's tables, and differ from it only in its tensors")
  end
  local outputs, form = part('runner').run(self.handle, inputs), self.outputForm
  if self.verify then self.verify(inputs) end -- after the runner has checked their shapes
  if form.n == 1 and form[1] == forms.TENSOR then return outputs[1] end
  return unpack(forms.fill(form, outputs), 1, form.n)
end

function Program:__tostring() return self.listing end

local function listingOf(program)
  local lines = { 'gann.Program {' }
  for _, call in ipairs(program.calls) do
    local words, fusion = { call.args.op or call.name }, call.args.fusion or {}
    if fusion.real_input then words[#words + 1] = 'real input' end
    if fusion.joined then words[#words + 1] = 'joined input' end
    if fusion.real_output then words[#words + 1] = 'real output' end
    for _, step in ipairs(part('products').stepsOf(call)) do words[#words + 1] = part('products').nameOf(step) end
    if not call.results[1].constant then lines[#lines + 1] = '  ' .. table.concat(words, ', ') end
  end
  return table.concat(lines, '\n') .. '\n}'
end

---@class gann.CompileOptions
---@field batch_axes? integer[] for each of the example's tensors, its batch axis, or 0 for none; by default the first
---@field max_batch? integer check each batch size up to this now, and refuse any other

--- A callable that gives the model's outputs in evaluate mode, for any batch size, with the weights as they are now.
--- It records no gradient. A forward that reads values in Lua, or that changes with the batch size, is refused.
---@param model nn.Module|function
---@param example any an input for it: a tensor, a tree.Batch, or a table of them
---@param settings? gann.CompileOptions
---@return gann.Program
function gann.compile(model, example, settings)
  local program, inputForm, outputForm, verify = capture('gann.compile', model, example, settings)
  local handle = part('runner').load(fuse(program))
  return setmetatable({
    handle = handle, listing = listingOf(program), inputForm = inputForm, outputForm = outputForm, verify = verify,
  }, Program)
end

--- Writes the model for use without Lua, with a free batch size: as ONNX if the path ends in .onnx, and otherwise as a
--- program for gann_program_load. If your code reads the batch size, the file takes at most `max_batch`, or 1,024.
---@param path string
---@param model nn.Module|function
---@param example any as for gann.compile
---@param settings? gann.CompileOptions
function gann.export(path, model, example, settings)
  check.type('gann.export: the path', path, 'string')
  local program = capture('gann.export', model, example, settings, EXPORTED_BATCHES)
  if path:lower():find('%.onnx$') then return gann.noGrad(part('onnx'), program, path) end
  part('runner').save(fuse(program), path)
end

--- Reads a program that gann.export wrote. It takes a tensor or a table of them, and gives one or a list.
---@param path string
---@return gann.Program
function gann.loadProgram(path)
  local handle = core.program_load(check.type('gann.loadProgram: the path', path, 'string'))
  local outputs = {}
  for i = 1, core.program_output_count(handle) do outputs[i] = forms.TENSOR end
  local outputForm = { n = 1, #outputs == 1 and forms.TENSOR or outputs }
  return setmetatable({ handle = handle, listing = 'gann.Program from ' .. path, outputForm = outputForm }, Program)
end
