-- Runs a user's model temporarily, for training, prediction or a trial, and restores its modes afterwards.
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local class = require 'gann.class'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local nested = require 'gann.nested'

local borrow = {}

--- Whether each layer is in training mode.
---@param model nn.Module
---@return table<nn.Module, boolean>
function borrow.modes(model)
  local modes = {}
  model:apply(function(module) modes[module] = module.train end)
  return modes
end

local function setMode(module, mode, modes)
  if module.train == mode then return end
  fields.put(module, 'train', mode)
  for _, child in ipairs((module:children())) do
    if modes[child] == nil then setMode(child, mode, modes) end
  end
end

--- Restores the result of `borrow.modes`. A layer that was made since, as a model is built, follows its owner.
---@param modes table<nn.Module, boolean>
function borrow.setModes(modes)
  for module, mode in pairs(modes) do setMode(module, mode, modes) end
end

--- Calls fn(...) with the model training or evaluating. Then, error or not, each layer has its
--- former mode again and the model holds no batch. A model that is training already keeps the modes
--- of its parts, so that a frozen batch norm stays frozen.
---@param model nn.Module
---@param training boolean
---@param fn function
---@param ... any
---@return any ...
function borrow.inMode(model, training, fn, ...)
  local modes = borrow.modes(model)
  local function restore(...)
    borrow.setModes(modes)
    model:forget()
    return errors.rethrow(...)
  end
  return restore(pcall(function(...)
    if not training then model:evaluate() elseif not model.train then model:training() end
    return fn(...)
  end, ...))
end

--- The floating dtype and the device that a model's input should have; nil if any will do.
---@param owner string
---@param model nn.Module
---@return gann.Dtype?, gann.Device?
function borrow.placement(owner, model)
  if not Module.isModule(model) then check.refuse(owner .. ': the model', 'a module', model) end
  local dtype, device
  model:apply(function(module)
    for _, slot in ipairs(module._slots or {}) do
      local tensor = module[slot.name]
      if not dtype and tensor and tensor:isFloating() then dtype, device = tensor:dtype(), tensor:device() end
    end
    if not dtype and module.unbuilt then dtype, device = module._dtype or 'float32', module._device or 'cpu' end
  end)
  return dtype or model._dtype, device or model._device
end

local function placed(value, dtype, device)
  return nested.map(value, function(tensor) return tensor:to(tensor:isFloating() and dtype or nil, device) end)
end

--- The state that each stateful layer carries from its last call; false for none.
---@param model nn.Module
---@return table<nn.Module, gann.Tensor[]|false>
function borrow.carried(model)
  local carried = {}
  ---@param module any
  model:apply(function(module)
    if module.cell and module.stateful == true then carried[module] = rawget(module, '_carried') or false end
  end)
  return carried
end

--- Calls fn(...) with the stateful layers starting afresh. Then, error or not, they go on as before.
---@param model nn.Module
---@param fn function
---@param ... any
---@return any ...
function borrow.afresh(model, fn, ...)
  local carried = borrow.carried(model)
  local function restore(...)
    for module, state in pairs(carried) do rawset(module, '_carried', state or nil) end
    return errors.rethrow(...)
  end
  for module in pairs(carried) do rawset(module, '_carried', nil) end
  return restore(pcall(fn, ...))
end

--- Runs the model in evaluate mode, records nothing, and leaves any carried state as it was.
---@param model nn.Module
---@param ... any
---@return any
function borrow.trial(model, ...)
  return (borrow.afresh(model, gann.noGrad, borrow.inMode, model, false, model.forward, model, ...))
end

--- The model's output, in float32 on the CPU, for a list of arguments from anywhere. It builds the
--- model, and changes nothing else.
---@param model nn.Module
---@param arguments any[]
---@return any
function borrow.tryOut(model, arguments)
  arguments = placed(arguments, borrow.placement('a graph', model))
  return placed(borrow.trial(model, unpack(arguments)), 'float32', 'cpu')
end

--- A trial batch. It holds ones, which are valid as indices and in the support of the leaf distributions.
---@param input {shape: integer[], dtype: gann.Dtype?}
---@param rows integer
---@return gann.Tensor
function borrow.sample(input, rows) return gann.full({ rows, unpack(input.shape) }, 1, input.dtype) end

--- Returns attempt(rows) and the rows that it took. Data that comes with its blades stacked needs a
--- row for each, so a geometric model that refuses the first attempt gets a second.
---@param model nn.Module
---@param rows integer
---@param attempt fun(rows: integer): any
---@return any result, integer rows
function borrow.withEnoughRows(model, rows, attempt)
  local succeeded, result = pcall(attempt, rows)
  if succeeded then return result, rows end
  local blades = borrow.blades(model)
  if rows % blades == 0 then error(result, 0) end
  return attempt(rows * blades), rows * blades
end

--- The most blades that any of the model's layers stacks.
---@param model nn.Module
---@return integer
function borrow.blades(model)
  local most = 1
  ---@param module any
  model:apply(function(module)
    if class.isInstance(module.algebra, Algebra) then most = math.max(most, module.algebra.size) end
  end)
  return most
end

return borrow
