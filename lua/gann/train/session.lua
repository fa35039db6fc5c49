-- What fit, predict and evaluate share: borrowing a model, and giving it batches that suit it.
local check = require 'gann.check'
local errors = require 'gann.errors'
local Module = require 'gann.nn.module'
local rows = require 'gann.train.rows'

local session = {}

--- Calls fn(...) with the model training or evaluating. Then, error or not, each layer has its
--- former mode again and the model holds no batch. A model that is training already keeps the modes
--- of its parts, so that a frozen batch norm stays frozen.
---@param model nn.Module
---@param training boolean
---@param fn function
---@param ... any
---@return any ...
function session.inMode(model, training, fn, ...)
  local modes = {}
  model:apply(function(module) modes[module] = module.train end)
  local function restore(...)
    for module, mode in pairs(modes) do module.train = mode end
    model:forget()
    return errors.rethrow(...)
  end
  return restore(pcall(function(...)
    if not training then model:evaluate() elseif not model.train then model:training() end
    return fn(...)
  end, ...))
end

--- A function that takes data to the model's device and floating dtype.
---@param owner string
---@param model nn.Module
---@return fun(data: any): any
function session.placer(owner, model)
  if not Module.isModule(model) then check.refuse(owner .. ': the model', 'a module', model) end
  local dtype, device
  model:apply(function(module)
    for _, slot in ipairs(module._slots or {}) do
      local tensor = module[slot.name]
      if not dtype and tensor and tensor:isFloating() then dtype, device = tensor:dtype(), tensor:device() end
    end
    if not dtype and module.unbuilt then dtype, device = module._dtype or 'float32', module._device or 'cpu' end
  end)
  dtype, device = dtype or model._dtype, device or model._device
  return function(data) return rows.place(data, dtype, device) end
end

return session
