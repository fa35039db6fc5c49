-- One step of expectation-maximisation, over the rows of all ranks.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local interrupt = require 'gann.interrupt'
local ranks = require 'gann.train.ranks'

local steps = {}

--- Checks that data is (rows, features) and not empty, and returns it without its history.
---@param owner string
---@param what string
---@param x any
---@return gann.Tensor
function steps.checkRows(owner, what, x)
  check.tensor(owner .. ': ' .. what, x)
  errors.check(x:dim() == 2 and x:nElement() > 0, '%s: %s must be rows of features, not a tensor of %s', owner, what,
    x:size())
  return x:detach()
end

--- Refuses, by their number, rows that the circuit cannot learn from.
---@param circuit ffi.cdata*
---@param parameters gann.Tensor[]
---@param x gann.Tensor
---@param classes? gann.Tensor
function steps.checkLearnable(circuit, parameters, x, classes)
  gann.scope(function() core.spn_expect(circuit, parameters, #parameters, x, classes) end)
end

--- This rank's rows, and their classes.
---@param x gann.Tensor
---@param classes? gann.Tensor
---@return gann.Tensor x, gann.Tensor? classes
function steps.shard(x, classes)
  if ranks.count == 1 then return x, classes end
  local first, length = ranks.span(x:size(1))
  if classes and classes:nElement() > 1 then classes = classes:view(-1):narrow(1, first, length) end
  return x:narrow(1, first, length), classes
end

--- The sum of every rank's log-likelihoods.
---@param logLikelihoods gann.Tensor
---@return number
function steps.total(logLikelihoods) return ranks.sumNumbers({ logLikelihoods:double():sum():item() })[1] end

-- The parameters as EM may write them, with a copy in place of a frozen one. It never writes floors, the only vectors.
local function writable(parameters)
  local list = {}
  for i, parameter in ipairs(parameters) do
    list[i] = (core.requires_grad(parameter) or parameter:dim() == 1) and parameter or parameter:clone()
  end
  return list
end

--- Updates the parameters from a batch. Returns the batch's total log-likelihood before that.
---@param circuit ffi.cdata*
---@param parameters gann.Tensor[]
---@param x gann.Tensor
---@param classes? gann.Tensor
---@param step number
---@param smoothing number
---@return number
function steps.update(circuit, parameters, x, classes, step, smoothing)
  interrupt.poll()
  -- All that the update knows of the data is this one vector, which adds up over batches and ranks.
  local statistics, logLikelihoods = core.spn_expect(circuit, parameters, #parameters, steps.shard(x, classes))
  ranks.sum { statistics }
  core.spn_maximize(circuit, writable(parameters), #parameters, statistics, step, smoothing)
  return steps.total(logLikelihoods)
end

return steps
