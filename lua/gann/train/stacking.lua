-- Whether a model takes stacked multivectors, where a sample is one row in each blade's block of rows.
local Algebra = require 'gann.algebra'
local borrow = require 'gann.nn.borrow'
local class = require 'gann.class'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local rows = require 'gann.train.rows'

local stacking = {}

---@class gann.Stacking
---@field blades integer the most that any layer stacks
---@field ofInputs fun(inputs: any, targets: any, count: integer): integer the blades in inputs of so many rows

local function greatestCommonDivisor(a, b) return b == 0 and a or greatestCommonDivisor(b, a % b) end

local function startsByLifting(model)
  local first
  ---@param module any
  model:apply(function(module) first = first or class.isInstance(module.algebra, Algebra) and module end)
  return first and first.lifts
end

-- A geometric layer refuses rows that are no multiple of its blades, so the model itself can be asked.
local function tryModel(model, blades, prepare, inputs, targets, count)
  local function takes(rowCount)
    local first = gann.full({ rowCount }, 1, 'int64')
    local trial = model:isBuilt() and model or model:clone()
    return (pcall(gann.scope, function()
      local prepared = prepare(rows.pick(inputs, first, count), rows.pick(targets, first, count))
      borrow.trial(trial, prepared)
    end))
  end
  if takes(blades + 1) then return 1 end
  for candidate = 2, blades do
    if count % candidate == 0 and takes(candidate) then return candidate end
  end
  return 1
end

--- How to find the samples in a model's data; nil if they are its rows. `prepare` makes inputs ready for the model.
---@param model nn.Module
---@param prepare fun(inputs: any, targets: any): any
---@return gann.Stacking?
function stacking.of(model, prepare)
  local blades = borrow.blades(model)
  if blades == 1 then return nil end
  local known = startsByLifting(model) and 1
  local function ofInputs(inputs, targets, count)
    if not known and count > 0 and greatestCommonDivisor(count, blades) > 1 then
      local seed, draws = core.random_state()
      known = tryModel(model, blades, prepare, inputs, targets, count)
      core.set_random_state(seed, draws)
    end
    return known and count % known == 0 and known or 1
  end
  return { blades = blades, ofInputs = ofInputs }
end

--- The same where the model cannot be asked. Rows that may be the blades of one sample stay together.
---@param model nn.Module
---@return gann.Stacking
function stacking.cautious(model)
  local blades, lifts = borrow.blades(model), startsByLifting(model)
  local function ofInputs(_, _, count) return lifts and 1 or greatestCommonDivisor(count, blades) end
  return { blades = blades, ofInputs = ofInputs }
end

return stacking
