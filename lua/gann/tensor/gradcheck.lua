-- Checks gradients against finite differences.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'
local passes = require 'gann.tensor.passes'
local recording = require 'gann.recording'

---@class gann
local gann = base.gann

-- How much rounding a float64 result may have gathered, relative to the size of its terms.
local ROUNDING = 2 ^ -47

-- Central differences of objective() with respect to each element of x.
local function differences(objective, x, step)
  local original = x:detach():clone():view(-1)
  local function valueAt(i, change)
    local moved = original:clone()
    moved[i] = original[i] + change
    gann.noGrad(x.copy, x, moved)
    return objective():item()
  end
  local slopes = {}
  local succeeded, message = pcall(function()
    for i = 1, x:nElement() do
      slopes[i] = (handles.scope(valueAt, i, step) - handles.scope(valueAt, i, -step)) / (2 * step)
    end
  end)
  gann.noGrad(x.copy, x, original)
  errors.rethrow(succeeded, message)
  return slopes
end

local function randomWeights(like) return like:detach():clone():uniform(0.5, 1.5) end

-- A function that gives a gradient of run's result, as one vector. The sum that it differentiates is not linear in that
-- result, so the derivatives with respect to each incoming gradient are checked too.
local function gradientOf(run, subjects)
  local weights = randomWeights(run())
  return function()
    local y = run()
    local total = gann.cmul(weights + y * 0.5, y):sum()
    local gradients = passes.run({ total }, { false }, subjects, passes.STOPS + passes.RETAINS + passes.RECORDS)
    for i, gradient in ipairs(gradients) do gradients[i] = core.reshape(gradient, { -1 }) end
    return gann.cat(gradients, 1)
  end
end

local function compare(name, computed, slopes, tolerance, noise)
  local size = 0
  for _, slope in ipairs(slopes) do size = math.max(size, math.abs(slope)) end
  for i, slope in ipairs(slopes) do
    errors.check(math.abs(computed[i] - slope) <= tolerance * size + noise,
      'gradcheck: element %d of %s has the gradient %.9g, but differences give %.9g', i, name, computed[i], slope)
  end
end

--- Compares the gradient of fn(inputs...) with finite differences, for each floating input and, if fn is a module, each
--- parameter. All must be float64. `tolerance` is relative to each gradient's largest element. With `order = 2` it
--- checks the gradient's own gradient, and so on. Raises on a mismatch, and returns true.
---@param fn function|nn.Module
---@param inputs gann.Tensor|any[]
---@param settings? {step: number?, tolerance: number?, order: integer?}
---@return true
function gann.gradcheck(fn, inputs, settings)
  if not (type(fn) == 'table' and fn.trainable) then check.type('gradcheck: what to check', fn, 'function') end
  local chosen = options.read('gradcheck', settings, { step = 1e-6, tolerance = 1e-5, order = 1 })
  local tolerance = check.number('gradcheck: tolerance', chosen.tolerance, 0)
  local step = check.number('gradcheck: step', chosen.step)
  local arguments = handles.isTensor(inputs) and { inputs } or check.type('gradcheck: the inputs', inputs, 'table')
  local seed, draws = core.random_state()
  local function run()
    core.set_random_state(seed, draws) -- so that dropout drops the same units each time
    return check.tensor("gradcheck: the function's result", fn(unpack(arguments --[[@as table]])))
  end
  gann.noGrad(run) -- builds the layers that wait for a size

  local subjects, names = {}, {}
  local function include(x, name)
    if not handles.isTensor(x) or not x:isFloating() then return end
    errors.check(x:dtype() == 'float64', 'gradcheck: %s must be float64; convert with :double()', name)
    subjects[#subjects + 1], names[#names + 1] = x:requiresGrad(), name
  end
  for i, x in ipairs(arguments --[[@as table]]) do include(x, 'input ' .. i) end
  for i, x in ipairs(type(fn) == 'table' and fn:trainable() or {}) do include(x, 'parameter ' .. i) end
  errors.check(#subjects > 0, 'gradcheck: there is no floating input or parameter to check')

  local checked = run
  for _ = 2, check.integer('gradcheck: order', chosen.order, 1, 8) do checked = gradientOf(checked, subjects) end
  local result = checked()
  local weights = randomWeights(result)
  local function objective() return gann.cmul(checked(), weights):sum() end
  local gradients = passes.run({ objective() }, { false }, subjects, passes.STOPS + passes.RETAINS)
  local noise = ROUNDING * gann.abs(result:detach()):sum():item() / math.abs(step)
  for i, x in ipairs(subjects) do
    local slopes = recording.with(chosen.order > 1, differences, objective, x, step)
    compare(names[i], gradients[i]:view(-1):totable(), slopes, tolerance, noise)
  end
  return true
end
