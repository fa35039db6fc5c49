-- Differentiation, as users see it.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'

local C = core.C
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
function Tensor:grad() return core.requires_grad(self) and core.grad(self) or nil end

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
  core.backward(self, gradOutput, retain or false)
end

local function resume(recording, ...)
  C.gann_set_recording(recording)
  return errors.rethrow(...)
end

--- Calls fn(...) without recording, and returns its results.
---@param fn function
---@param ... any
---@return any ...
function gann.noGrad(fn, ...)
  check.type('gann.noGrad: the argument', fn, 'function')
  return resume(C.gann_set_recording(false), pcall(fn, ...))
end

-- Central differences of objective() with respect to each element of x.
local function differences(objective, x, step)
  local original = x:detach():clone():view(-1)
  local function valueAt(i, change)
    local moved = original:clone()
    moved[i] = original[i] + change
    x:copy(moved)
    return objective():item()
  end
  local slopes = {}
  local succeeded, message = pcall(function()
    for i = 1, x:nElement() do
      slopes[i] = (handles.scope(valueAt, i, step) - handles.scope(valueAt, i, -step)) / (2 * step)
    end
  end)
  x:copy(original)
  errors.rethrow(succeeded, message)
  return slopes
end

--- Compares the gradient of fn(inputs...) with finite differences, for each floating input and, if
--- fn is a module, each parameter. All must be float64. Raises on a mismatch, and returns true.
---@param fn function|nn.Module
---@param inputs gann.Tensor|any[]
---@param settings? {step: number?, tolerance: number?}
---@return true
function gann.gradcheck(fn, inputs, settings)
  if not (type(fn) == 'table' and fn.trainable) then check.type('gradcheck: what to check', fn, 'function') end
  local chosen = options.read('gradcheck', settings, { step = 1e-6, tolerance = 1e-5 })
  check.number('gradcheck: tolerance', chosen.tolerance, 0)
  local arguments = handles.isTensor(inputs) and { inputs } or check.type('gradcheck: the inputs', inputs, 'table')
  local seed, draws = core.random_state()
  local function run()
    core.set_random_state(seed, draws) -- so that dropout drops the same units each time
    return check.tensor("gradcheck: the function's result", fn(unpack(arguments --[[@as table]])))
  end
  local weights = gann.noGrad(run):clone():uniform(0.5, 1.5)
  local function objective() return gann.cmul(run(), weights):sum() end

  local subjects, names, grads = {}, {}, {}
  local function include(x, name)
    if not handles.isTensor(x) or not x:isFloating() then return end
    errors.check(x:dtype() == 'float64', 'gradcheck: %s must be float64; convert with :double()', name)
    subjects[#subjects + 1], names[#names + 1], grads[#grads + 1] = x:requiresGrad(), name, handles.new()
  end
  for i, x in ipairs(arguments --[[@as table]]) do include(x, 'input ' .. i) end
  for i, x in ipairs(type(fn) == 'table' and fn:trainable() or {}) do include(x, 'parameter ' .. i) end
  errors.check(#subjects > 0, 'gradcheck: there is no floating input or parameter to check')
  local total = objective()
  core.backward_between(grads, subjects, #subjects, { total }, { base.operand(total, 1) }, 1)

  for k, x in ipairs(subjects) do
    local computed = grads[k]:view(-1):totable()
    for i, slope in ipairs(gann.noGrad(differences, objective, x, check.number('step', chosen.step))) do
      errors.check(math.abs(computed[i] - slope) <= chosen.tolerance * math.max(1, math.abs(slope)),
        'gradcheck: element %d of %s has the gradient %.9g, but differences give %.9g', i, names[k], computed[i], slope)
    end
  end
  return true
end
