-- The inputs of a layer that takes several, whether they come in a list or as separate arguments.
local check = require 'gann.check'
local errors = require 'gann.errors'
local pack = require 'gann.pack'

local inputs = {}

local function gathered(...)
  local first = ...
  return select('#', ...) == 1 and type(first) == 'table' and not getmetatable(first) and first or pack.list(...)
end

local function checkList(layer, count, list)
  errors.check(#check.list('the inputs', list) == (count or math.max(#list, 1)),
    '%s: needs a list of %s inputs, not of %d', layer.className, count or 'one or more', #list)
  return list
end

local function checkTensors(layer, count, list)
  for i = 1, #checkList(layer, count, list) do check.tensor('each input', list[i]) end
  return list
end

--- The list of `count` inputs, or, for nil, of one or more.
---@param layer nn.Module
---@param count? integer
---@param ... any
---@return any[]
function inputs.list(layer, count, ...) return checkList(layer, count, gathered(...)) end

--- The same, where each must be a tensor.
---@param layer nn.Module
---@param count? integer
---@param ... any
---@return gann.Tensor[]
function inputs.tensors(layer, count, ...) return checkTensors(layer, count, gathered(...)) end

return inputs
