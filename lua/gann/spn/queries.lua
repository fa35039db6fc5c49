-- Exact questions to a stack or a built circuit. All ignore dropout, and read NaN as a missing value.
-- Several root channels are a uniform mixture, unless `class` picks one, or one for each row.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local options = require 'gann.options'
local stack = require 'gann.spn.stack'

local NONE = options.NONE

---@class spn
local spn = {}

---@alias spn.QueryOptions {class: (integer|gann.Tensor)?}

local function ask(name, model, given)
  local owner = 'spn.' .. name
  local circuit, parameters, leaves = stack.resolve(owner, model)
  return circuit, parameters, stack.classes(owner, options.read(owner, given, { class = NONE }).class), leaves
end

--- log p(x) for each row, with its missing values summed out. Differentiable.
---@param model nn.Module
---@param x gann.Tensor (batch, features)
---@param given? spn.QueryOptions
---@return gann.Tensor
function spn.logLikelihood(model, x, given)
  local circuit, parameters, classes = ask('logLikelihood', model, given)
  check.tensor('spn.logLikelihood: the data', x)
  return core.spn_log_likelihood(circuit, parameters, #parameters, x, classes)
end

--- log p(query | evidence) for each row. Both are NaN outside their own variables. Differentiable.
---@param model nn.Module
---@param query gann.Tensor
---@param evidence gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor
function spn.conditional(model, query, evidence, given)
  local circuit, parameters, classes = ask('conditional', model, given)
  check.tensor('spn.conditional: the query', query)
  check.tensor('spn.conditional: the evidence', evidence)
  return core.spn_conditional(circuit, parameters, #parameters, query, evidence, classes)
end

--- Draws a number of rows, or draws the missing values of some rows given their other values.
---@param model nn.Module
---@param evidence integer|gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor
function spn.sample(model, evidence, given)
  local circuit, parameters, classes, leaves = ask('sample', model, given)
  if not gann.isTensor(evidence) then
    local shape = { check.integer('spn.sample: the number of rows', evidence, 0), leaves.in_features }
    evidence = gann.full(shape, 0 / 0, parameters[1]:dtype(), parameters[1]:device())
  end
  return core.spn_complete(circuit, parameters, #parameters, evidence, classes, false)
end

--- Fills in missing values by max-product: they and the sums' choices are the most probable together.
---@param model nn.Module
---@param evidence gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor
function spn.mpe(model, evidence, given)
  local circuit, parameters, classes = ask('mpe', model, given)
  check.tensor('spn.mpe: the evidence', evidence)
  return core.spn_complete(circuit, parameters, #parameters, evidence, classes, true)
end

--- Each variable's posterior, (batch, features, values): its probability or density at each of `values`,
--- given the row's evidence. Where all leaves have finitely many values, those are the default.
---@param model nn.Module
---@param evidence gann.Tensor
---@param given? {values: (number[]|gann.Tensor)?, class: (integer|gann.Tensor)?}
---@return gann.Tensor
function spn.posterior(model, evidence, given)
  local circuit, parameters, leaves = stack.resolve('spn.posterior', model)
  local chosen = options.read('spn.posterior', given, { values = NONE, class = NONE })
  local values = chosen.values or gann.range(0, errors.check(leaves:countValues(),
    'spn.posterior: these leaves have infinitely many values; name some in `values`, or use spn.moments') - 1)
  if type(values) == 'table' then values = gann.DoubleTensor(values) end
  check.tensor('spn.posterior: the evidence', evidence)
  return core.spn_posterior(circuit, parameters, #parameters, evidence, stack.classes('spn.posterior', chosen.class),
    check.tensor('spn.posterior: values', values))
end

--- The mean and the variance of each variable's posterior, both (batch, features).
---@param model nn.Module
---@param evidence gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor mean, gann.Tensor variance
function spn.moments(model, evidence, given)
  local circuit, parameters, classes = ask('moments', model, given)
  check.tensor('spn.moments: the evidence', evidence)
  return core.spn_moments(circuit, parameters, #parameters, evidence, classes)
end

--- log p(class | x), (batch, classes), with the root's channels as the classes. `prior` weighs them.
---@param model nn.Module
---@param x gann.Tensor
---@param given? {prior: (number[]|gann.Tensor)?}
---@return gann.Tensor
function spn.classify(model, x, given)
  local circuit, parameters = stack.resolve('spn.classify', model)
  local prior = options.read('spn.classify', given, { prior = NONE }).prior
  if type(prior) == 'table' then prior = gann.DoubleTensor(prior) end
  check.tensor('spn.classify: the data', x)
  return core.spn_classify(circuit, parameters, #parameters, x, prior)
end

return spn
