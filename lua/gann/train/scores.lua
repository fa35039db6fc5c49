-- What the built-in metrics share.
local check = require 'gann.check'
local errors = require 'gann.errors'
local handles = require 'gann.handles'

local scores = {}

--- A number, or a tensor on the GPU that stands for one until a ledger reads it.
---@alias gann.Score number|gann.Tensor

--- A tensor's number, unless reading it would wait for the GPU. Anything else is returned as it is.
---@param value any
---@return any
function scores.of(value) return handles.isTensor(value) and value:device() == 'cpu' and value:item() or value end

--- A score's number, which may wait for the GPU.
---@param score any
---@return number
function scores.read(score) return handles.isTensor(score) and score:item() or score end

--- Whether a score is known, without waiting, to be this number.
---@param score gann.Score
---@param number number
---@return boolean
function scores.is(score, number) return type(score) == 'number' and score == number end

--- The mean of all the values, in which each row has its weight.
---@param values gann.Tensor
---@param weights? gann.Tensor
---@return gann.Tensor
function scores.mean(values, weights)
  values = values:double()
  if not weights then return values:mean() end
  local perRow = values:view(weights:nElement(), -1):mean(2):view(-1)
  return perRow:dot(weights:double():view(-1)) / weights:double():sum()
end

--- Whether two tensors' elements pair up in order: their shapes differ only in axes of size 1, or one is made flat.
---@param a gann.Tensor
---@param b gann.Tensor
---@return boolean
function scores.pairUp(a, b)
  local x, y = a:squeeze(), b:squeeze()
  local isFlat = math.min(x:dim(), y:dim()) <= 1 or math.min(a:dim(), b:dim()) == 2 and a:size(1) == b:size(1)
  return a:nElement() == b:nElement() and (isFlat or x:isSameSizeAs(y))
end

--- The targets in the output's shape and dtype.
---@param name string
---@param output gann.Tensor
---@param targets any
---@return gann.Tensor
function scores.alongside(name, output, targets)
  if not (check.tensor(name .. ': the targets', targets):isSameSizeAs(output) or scores.pairUp(output, targets)) then
    errors.raise('%s: %s values cannot be compared with targets of %s', name, output:size(), targets:size())
  end
  return targets:viewAs(output):typeAs(output)
end

return scores
