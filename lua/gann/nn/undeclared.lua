-- Refuses a tensor in a field of a user's layer that requires a gradient and that nothing trains. It would silently
-- keep its first values.
local claimed = require 'gann.tensor.claimed'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'

local undeclared = {}

-- Calls fn(tensor, key) on each tensor in a field, or in a table there, that requires a gradient and is not in `used`.
local function eachUnused(layer, key, used, fn)
  local value = layer[key]
  for _, item in pairs(type(value) == 'table' and not getmetatable(value) and value or { value }) do
    if handles.isTensor(item) and core.C.gann_requires_grad(item) and not used[item] then fn(item, key) end
  end
end

local function refuse(owner, key)
  errors.raise('%s: a tensor in its field %s would not learn; declare it with self:addParameter', owner, key)
end

--- For a loop that knows all that it trains: refuses any other such tensor that `init` left.
---@param owner string
---@param model nn.Module
---@param used table<gann.Tensor, boolean>
function undeclared.refuseAllBut(owner, model, used)
  ---@param layer any
  model:apply(function(layer)
    for _, key in ipairs(layer.isUsers and layer._initialFields or {}) do
      eachUnused(layer, key, used, function() refuse(owner .. ': ' .. layer.className, key) end)
    end
  end)
end

-- A user's own loop may update such a tensor by hand, or only read its gradient. So it is refused on evidence: it has
-- collected a gradient that nothing has asked for, and the model's parameters have taken a step since.

---@class nn.Suspicion
---@field keys table<gann.Tensor, any> the field of each unclaimed tensor
---@field parameters gann.Tensor[] the model's
---@field before number their sum of squares, before any of those tensors had a gradient

---@type table<nn.Module, nn.Suspicion|false>
local suspicions = setmetatable({}, { __mode = 'k' })

local function sumOfSquares(tensors) return core.sum_of_squares(tensors, #tensors) end

--- Looks, once, at the fields of a user's layer in a model whose parameters are being listed.
---@param layer nn.Module
---@param parameters gann.Tensor[]
function undeclared.watch(layer, parameters)
  if suspicions[layer] ~= nil then return end
  local keys = {}
  for key in pairs(layer) do
    if key ~= '_arguments' then eachUnused(layer, key, claimed, function(tensor) keys[tensor] = key end) end
  end
  suspicions[layer] = next(keys) ~= nil
    and { keys = keys, parameters = table.move(parameters, 1, #parameters, 1, {}), before = sumOfSquares(parameters) }
end

local function weigh(layer, suspicion)
  local ignored, remains = nil, false
  for suspect, key in pairs(suspicion.keys) do
    eachUnused(layer, key, claimed, function(tensor)
      if not rawequal(tensor, suspect) then return end
      remains = true
      if sumOfSquares { core.grad(tensor) } ~= 0 then ignored = key end
    end)
  end
  if not remains then
    suspicions[layer] = false
  elseif not ignored then
    suspicion.before = sumOfSquares(suspicion.parameters)
  elseif #suspicion.parameters == 0 or sumOfSquares(suspicion.parameters) ~= suspicion.before then
    refuse(layer.className, ignored)
  end
end

--- Follows each forward of a user's layer.
---@param layer nn.Module
function undeclared.check(layer)
  local suspicion = suspicions[layer]
  if suspicion and not layer.frozen and core.is_recording() then weigh(layer, suspicion) end
end

return undeclared
