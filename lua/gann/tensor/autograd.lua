-- Differentiation, as users see it.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local claimed = require 'gann.tensor.claimed'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'
local passes = require 'gann.tensor.passes'
local recording = require 'gann.recording'

---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

--- Makes the tensor collect its gradient, or, given false, stop. Returns the tensor.
---@param on? boolean
---@return gann.Tensor
function Tensor:requiresGrad(on)
  if on == nil then on = true end
  core.set_requires_grad(self, on)
  return self
end

--- The collected gradient, zeros at first; nil unless the tensor requires one.
---@return gann.Tensor?
function Tensor:grad()
  if not core.requires_grad(self) then return nil end
  claimed[self] = true
  return core.grad(self)
end

--- The same elements, cut off from their history.
---@return gann.Tensor
function Tensor:detach() return core.detach(self) end

--- Adds this tensor's gradient to every tensor that requires one. `gradOutput` is optional for
--- one element. What the graph saved is freed, unless `retain_graph` is set.
---@param gradOutput? gann.Tensor
---@param settings? {retain_graph: boolean}
function Tensor:backward(gradOutput, settings)
  if type(gradOutput) == 'table' and not settings then return self:backward(nil, gradOutput) end
  local retain = settings and options.read('backward', settings, { retain_graph = false }).retain_graph
  local seed = type(gradOutput) ~= 'nil' and check.tensor('backward: the gradient', gradOutput)
  passes.run({ self }, { seed }, {}, passes.COLLECTS + (retain and passes.RETAINS or 0))
end

local function asList(what, value)
  if handles.isTensor(value) then return { value } end
  if type(value) ~= 'table' or getmetatable(value) or #value == 0 then
    check.refuse(what, 'a tensor or a list of tensors', value)
  end
  local tensors = {}
  for i, item in ipairs(check.list(what, value)) do tensors[i] = check.tensor(what .. ', item ' .. i .. ',', item) end
  return tensors
end

--- The gradient of y with respect to x, or a list of them for a list. It adds to no `:grad()`. With `create_graph` the
--- result can be differentiated again. y needs a `grad_output` unless it has one element; the gradients of a list of
--- outputs are summed. What the graph saved is freed, unless `retain_graph` or `create_graph` is set.
---@generic T: gann.Tensor|gann.Tensor[]
---@param y gann.Tensor|gann.Tensor[]
---@param x T
---@param settings? {grad_output: gann.Tensor|gann.Tensor[]?, create_graph: boolean?, retain_graph: boolean?}
---@return T
function gann.grad(y, x, settings)
  local chosen = options.read('gann.grad', settings,
    { grad_output = options.TENSOR, create_graph = false, retain_graph = options.NONE })
  local retains = chosen.retain_graph
  if retains == nil then retains = chosen.create_graph end
  check.type('gann.grad: retain_graph', retains, 'boolean')
  local outputs, seeds = asList('gann.grad: the output', y), {}
  if chosen.grad_output then seeds = asList('gann.grad: grad_output', chosen.grad_output) end
  errors.check(#seeds == 0 or #seeds == #outputs,
    'gann.grad: grad_output has %d tensors, for %d outputs', #seeds, #outputs)
  for i = #seeds + 1, #outputs do seeds[i] = false end
  local flags = (retains and passes.RETAINS or 0) + (chosen.create_graph and passes.RECORDS or 0)
  local inputs = asList('gann.grad: the input', x)
  for _, input in ipairs(inputs) do claimed[input] = true end
  local gradients = passes.run(outputs, seeds, inputs, flags)
  return handles.isTensor(x) and gradients[1] or gradients
end

--- Calls fn(...) without recording, and returns its results. Other coroutines go on recording.
---@param fn function
---@param ... any
---@return any ...
function gann.noGrad(fn, ...)
  return recording.with(false, check.type('gann.noGrad: the argument', fn, 'function'), ...)
end

--- Calls fn(...) with recording on, even within `gann.noGrad` or `gann.predict`, and returns its results.
---@param fn function
---@param ... any
---@return any ...
function gann.withGrad(fn, ...)
  return recording.with(true, check.type('gann.withGrad: the argument', fn, 'function'), ...)
end

--- Calls fn(...), and lists the operations that ran, each with its attributes and shapes. Axes there count from 0.
---@param fn function
---@param ... any
---@return string[]
function gann.listOperations(fn, ...)
  check.type('gann.listOperations: the argument', fn, 'function')
  core.start_trace()
  local succeeded, message = pcall(fn, ...)
  local text, lines = core.finish_trace(), {}
  errors.rethrow(succeeded, message)
  for line in ffi.string(core.C.gann_data(text), core.numel(text)):gmatch('[^\n]+') do lines[#lines + 1] = line end
  handles.release(text)
  return lines
end
