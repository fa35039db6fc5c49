-- Steps of expectation-maximisation, over the rows of all ranks.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local interrupt = require 'gann.interrupt'
local ranks = require 'gann.train.ranks'

local steps = {}

---@class spn.Rows
---@field x gann.Tensor (rows, features)
---@field classes? gann.Tensor one for all rows, or a vector
---@field weights? gann.Tensor a float64 vector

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

--- Checks the weights of some rows, and returns them as a float64 vector on the CPU.
---@param owner string
---@param weights gann.Tensor|number[]
---@param count integer
---@return gann.Tensor
function steps.checkWeights(owner, weights, count)
  weights = check.tensor(owner .. ': weights', type(weights) == 'table' and gann.DoubleTensor(weights) or weights)
  errors.check(weights:nElement() == count, '%s: %d weights were given for %d rows', owner, weights:nElement(), count)
  weights = weights:detach():reshape(-1):to('float64', 'cpu')
  local mass = weights:sum():item()
  errors.check(weights:min():item() >= 0 and mass > 0 and mass < math.huge,
    '%s: the weights must be finite and not negative, with one above 0', owner)
  return weights
end

--- Refuses, by its number, a row that has no probability.
---@param circuit ffi.cdata*
---@param parameters gann.Tensor[]
---@param rows spn.Rows
---@param within? string says which data it is
function steps.checkPossible(circuit, parameters, rows, within)
  gann.scope(gann.noGrad, function()
    local least, row = core.spn_log_likelihood(circuit, parameters, #parameters, rows.x, rows.classes):min(1)
    errors.check(least:item() == least:item(), 'spn: row %d%s has no probability, since a parameter is not finite',
      row:item(), within or '')
    errors.check(least:item() > -math.huge,
      "spn: row %d%s has probability zero; is a value outside its leaf's support?", row:item(), within or '')
  end)
end

--- Some of the rows: `pick` chooses them from a tensor with an entry for each.
---@param rows spn.Rows
---@param pick fun(tensor: gann.Tensor): gann.Tensor
---@return spn.Rows
function steps.select(rows, pick)
  local classes = rows.classes
  return {
    x = pick(rows.x),
    classes = classes and classes:nElement() > 1 and pick(classes:reshape(-1)) or classes,
    weights = rows.weights and pick(rows.weights),
  }
end

--- This rank's rows.
---@param rows spn.Rows
---@return spn.Rows
function steps.shard(rows)
  if ranks.count == 1 then return rows end
  local first, length = ranks.span(rows.x:size(1))
  return steps.select(rows, function(tensor) return tensor:narrow(1, first, length) end)
end

--- The weighted sum of every rank's log-likelihoods.
---@param logLikelihoods gann.Tensor
---@param weights? gann.Tensor
---@return number
function steps.total(logLikelihoods, weights)
  local terms = logLikelihoods:double()
  return ranks.sumNumbers({ (weights and gann.cmul(terms, weights) or terms):sum():item() })[1]
end

--- Updates a packed copy of a circuit's parameters, step after step, until `finish` writes them back.
---@class spn.Learner
---@field circuit ffi.cdata*
---@field parameters gann.Tensor[]
---@field writable (gann.Tensor|false)[] the parameters that are not frozen
---@field packed gann.Tensor
---@field hasFrozen boolean
---@field competition number
local Learner = {}
Learner.__index = Learner

---@param circuit ffi.cdata*
---@param parameters gann.Tensor[]
---@param competition? number see spn.em
---@return spn.Learner
function steps.learner(circuit, parameters, competition)
  local learner = { circuit = circuit, parameters = parameters, writable = {}, competition = competition or 1 }
  for i, parameter in ipairs(parameters) do
    learner.writable[i] = core.requires_grad(parameter) and parameter
    learner.hasFrozen = learner.hasFrozen or not learner.writable[i] and parameter:dim() > 1 -- vectors are constants
  end
  learner.packed = core.spn_pack(circuit, parameters, #parameters)
  return setmetatable(learner, Learner)
end

function Learner:finish() core.spn_unpack(self.circuit, self.packed, self.writable, #self.writable) end

--- Learns from a batch. Returns the batch's total log-likelihood before that.
---@param rows spn.Rows
---@param step number
---@param smoothing number
---@return number
function Learner:update(rows, step, smoothing)
  interrupt.poll()
  rows = steps.shard(rows)
  -- All that the update knows of the data is this one vector, which adds up over batches and ranks.
  local statistics, logLikelihoods =
    core.spn_expect(self.circuit, self.packed, rows.x, rows.classes, rows.weights, self.competition)
  ranks.sum { statistics }
  core.spn_maximize(self.circuit, self.packed, statistics, step, smoothing)
  if self.hasFrozen then
    self:finish()
    self.packed:copy(core.spn_pack(self.circuit, self.parameters, #self.parameters))
  end
  return steps.total(logLikelihoods, rows.weights)
end

return steps
