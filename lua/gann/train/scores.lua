-- What the built-in metrics share.
local check = require 'gann.check'
local errors = require 'gann.errors'

local scores = {}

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

--- The targets in the output's shape and dtype.
---@param name string
---@param output gann.Tensor
---@param targets any
---@return gann.Tensor
function scores.alongside(name, output, targets)
  errors.check(check.tensor(name .. ': the targets', targets):nElement() == output:nElement(),
    '%s: %s values cannot be compared with targets of %s', name, output:size(), targets:size())
  return targets:viewAs(output):typeAs(output)
end

return scores
