-- Whether a model takes stacked multivectors, where a sample is one row in each blade's block of rows.
local Algebra = require 'gann.algebra'
local borrow = require 'gann.nn.borrow'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local recording = require 'gann.recording'
local rows = require 'gann.train.rows'

local stacking = {}

--- Each function takes a batch, and the fewest rows that a part of it has.
---@class gann.Stacking
---@field blades fun(inputs: any, targets: any, count: integer): integer the most that any layer stacks
---@field ofInputs fun(inputs: any, targets: any, count: integer): integer the blades in the inputs

local MOST_BLADES = 64

local function greatestCommonDivisor(a, b) return b == 0 and a or greatestCommonDivisor(b, a % b) end

-- A user's layer may run its children in any order.
local function startsByLifting(model)
  local first
  ---@param module any
  model:apply(function(module)
    first = first or (module.isUsers or class.isInstance(module.algebra, Algebra)) and module
  end)
  return first and first.lifts
end

-- Whether a user's layer could be computing in an algebra that it does not name.
local function mayHideAlgebra(model)
  local found = false
  ---@param module any
  model:apply(function(module) found = found or module.isUsers and not class.isInstance(module.algebra, Algebra) end)
  return found and (package.loaded['gann.upstride'] or package.loaded['gann.equivariant']) ~= nil
end

--- pcall of the model on the inputs that `load` gives. A clone without hooks runs, so that no layer's state moves.
--- Closures in the clone may still call the model's own layers, which therefore evaluate.
---@param model nn.Module
---@param load fun(): any
---@return boolean succeeded, any output
function stacking.try(model, load)
  local seed, draws = core.random_state()
  local succeeded, output = pcall(gann.scope, function()
    local copy = model:isBuilt() and model:clone('weight', 'bias') or model:clone()
    copy:apply(function(module) rawset(module, '_hooks', nil) end)
    return borrow.afresh(model, borrow.inMode, model, false, borrow.trial, copy, load())
  end)
  core.set_random_state(seed, draws)
  return succeeded, output
end

-- Whether the model runs on so many copies of the first row.
local function takes(rowCount, model, prepare, inputs, targets, count)
  local first = gann.full({ rowCount }, 1, 'int64')
  return (stacking.try(model, function()
    return prepare(rows.pick(inputs, first, count), rows.pick(targets, first, count))
  end))
end

-- The most blades among the algebras that a trial passes to C.
local function bladesInTrial(model, prepare, inputs, targets, count)
  local most, former = 1, recording.observer
  local observer ---@type function
  local function resume(...)
    recording.observer = observer
    return ...
  end
  function observer(binding, ...)
    recording.observer = false
    for i, parameter in ipairs(binding.inputs) do
      if parameter.ctype == 'const gann_algebra *' then most = math.max(most, core.algebra_blades((select(i, ...)))) end
    end
    return errors.rethrow(resume(pcall(core[binding.name], ...)))
  end
  recording.observer = observer
  if not takes(1, model, prepare, inputs, targets, count) then
    takes(greatestCommonDivisor(count, MOST_BLADES), model, prepare, inputs, targets, count)
  end
  recording.observer = former
  return most
end

-- Geometric operations refuse rows that are no multiple of their blades, so the model itself can be asked.
local function bladesOfInputs(blades, model, prepare, inputs, targets, count)
  if takes(blades + 1, model, prepare, inputs, targets, count) then return 1 end
  for candidate = 2, blades do
    if count % candidate == 0 and takes(candidate, model, prepare, inputs, targets, count) then return candidate end
  end
  return 1
end

--- How to find the samples in a model's data; nil if they are its rows. `prepare` makes inputs ready for the model.
---@param model nn.Module
---@param prepare fun(inputs: any, targets: any): any
---@return gann.Stacking?
function stacking.of(model, prepare)
  local most, needsTrial = borrow.blades(model), mayHideAlgebra(model)
  if most == 1 and not needsTrial then return nil end
  local known = startsByLifting(model) and 1
  local function blades(inputs, targets, count)
    if needsTrial and count > 0 then
      most, needsTrial = math.max(most, bladesInTrial(model, prepare, inputs, targets, count)), false
    end
    return most
  end
  local function ofInputs(inputs, targets, count)
    if not known and count > 0 and greatestCommonDivisor(count, blades(inputs, targets, count)) > 1 then
      known = bladesOfInputs(most, model, prepare, inputs, targets, count)
    end
    return known and count % known == 0 and known or 1
  end
  return { blades = blades, ofInputs = ofInputs }
end

local bladesByModel = setmetatable({}, { __mode = 'k' })

local function firstPart(batch) return type(batch) == 'table' and not getmetatable(batch) and batch[1] or batch end

--- The same for a batch of which the model may take any part. Rows that may be the blades of one sample stay together.
---@param model nn.Module
---@param batch any
---@return gann.Stacking
function stacking.cautious(model, batch)
  if not bladesByModel[model] and mayHideAlgebra(model) then
    local count = rows.counts('the parts of the batch', batch)[1]
    bladesByModel[model] = count > 0 and bladesInTrial(model, firstPart, batch, nil, count) or nil
  end
  local blades, lifts = math.max(borrow.blades(model), bladesByModel[model] or 1), startsByLifting(model)
  local function ofInputs(_, _, count) return lifts and 1 or greatestCommonDivisor(count, blades) end
  return { blades = function() return blades end, ofInputs = ofInputs }
end

return stacking
