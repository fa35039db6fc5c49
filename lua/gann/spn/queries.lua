-- Exact questions to a stack or a built circuit. All ignore dropout, and read NaN as a missing value.
-- Several root channels are a uniform mixture, unless `class` picks one, or one for each row.
local check = require 'gann.check'
local conditions = require 'gann.spn.conditions'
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

-- The results of a query without a gradient. If the evidence has a history, as inside a layer, they keep it, so that a
-- pass which needs a gradient for the evidence or the circuit is refused.
local function withoutGradient(name, evidence, parameters, ...)
  if not core.has_history(evidence) then return ... end
  local results = { ... }
  return gann.Function {
    forward = function() return unpack(results) end,
    backward = function() errors.raise('spn.%s has no gradient; :detach() its result', name) end,
  }(evidence, parameters)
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

--- The log-probability that each feature lies from `low` to `high`, (batch). Both are (batch, features), and are
--- included; NaN leaves that side open.
---@param model nn.Module
---@param low gann.Tensor
---@param high gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor
function spn.between(model, low, high, given)
  local circuit, parameters, classes = ask('between', model, given)
  check.tensor('spn.between: low', low)
  errors.check(check.tensor('spn.between: high', high):isSameSizeAs(low) and low:dim() == 2,
    'spn.between: low and high must be rows of features, of one size, not %s and %s', low:size(), high:size())
  local function bound(x, open)
    return gann.where(x:eq(x), x:detach():double(), open):view(x:size(1), x:size(2), 1, 1)
  end
  local lows = bound(low, -math.huge)
  local intervals = gann.cat({ lows, bound(high, math.huge), lows:clone():fill(1) }, 4)
  local missing = gann.full(low:size(), 0 / 0, parameters[1]:dtype(), low:device())
  return withoutGradient('between', core.has_history(low) and low or high, parameters,
    core.spn_log_probability(circuit, parameters, #parameters, missing, classes, intervals))
end

local function readEvent(what, event, features)
  local read = {}
  for feature, condition in pairs(check.type(what, event, 'table')) do
    local own = ('%s[%d]'):format(what, check.integer(what .. ': a feature', feature, 1, features))
    read[feature] = conditions.read(own, condition, function(value) return conditions.number(own, value) end)
  end
  return read
end

--- The probability that a row meets conditions such as {[1] = {min = 0, max = 2}, [3] = {0, 4}}: by feature, a
--- value, a range that includes its ends, or a list of those. The option `given` has conditions that are known to hold.
---@param model nn.Module
---@param event table<integer, spn.Condition>
---@param settings? {given: table<integer, spn.Condition>?, class: integer?}
---@return number
function spn.probability(model, event, settings)
  local circuit, parameters, leaves = stack.resolve('spn.probability', model)
  local chosen = options.read('spn.probability', settings, { given = {}, class = NONE })
  local both = readEvent('spn.probability: event', event, leaves.in_features)
  local known = readEvent('spn.probability: given', chosen.given, leaves.in_features)
  local x = gann.full({ 2, leaves.in_features }, 0 / 0, 'float64')
  for feature, intervals in pairs(known) do
    both[feature] = conditions.intersect(both[feature] or conditions.ANY, intervals)
    if #intervals == 1 and intervals[1][1] == intervals[1][2] then -- a point brings its density
      x:select(2, feature):fill(intervals[1][1])
      known[feature], both[feature] = nil, #both[feature] == 0 and {} or nil
    end
  end
  local logs = core.spn_log_probability(circuit, parameters, #parameters,
    x:to(parameters[1]:dtype(), parameters[1]:device()),
    stack.classes('spn.probability', chosen.class), conditions.pack({ both, known }, leaves.in_features)):totable()
  errors.check(logs[2] > -math.huge, 'spn.probability: what is given has probability zero')
  return math.min(math.exp(logs[1] - logs[2]), 1)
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
  return withoutGradient('sample', evidence, {},
    core.spn_complete(circuit, parameters, #parameters, evidence, classes, false))
end

--- Fills in missing values by max-product: they and the sums' choices are the most probable together.
---@param model nn.Module
---@param evidence gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor
function spn.mpe(model, evidence, given)
  local circuit, parameters, classes = ask('mpe', model, given)
  check.tensor('spn.mpe: the evidence', evidence)
  return withoutGradient('mpe', evidence, parameters,
    core.spn_complete(circuit, parameters, #parameters, evidence, classes, true))
end

-- The most values that one of some columns, or of all, can take.
local function countValues(model, columns)
  local most = 0
  for _, leaves in ipairs(stack.allLeaves(model)) do
    local first = 1
    for _, group in ipairs(leaves.modules or { leaves }) do
      local isChosen = not columns
      for _, column in ipairs(columns or {}) do
        isChosen = isChosen or column >= first and column < first + group.in_features
      end
      most = math.max(most, not isChosen and 0 or errors.check(group:countValues(),
        'spn.posterior: these leaves have infinitely many values; name some in `values`, or use spn.moments'))
      first = first + group.in_features
    end
  end
  return most
end

--- Each variable's posterior, (batch, features, values): its probability or density at each of `values`,
--- given the row's evidence. Where all leaves have finitely many values, those are the default. `columns`
--- picks some features.
---@param model nn.Module
---@param evidence gann.Tensor
---@param given? {values: (number[]|gann.Tensor)?, columns: integer[]?, class: (integer|gann.Tensor)?}
---@return gann.Tensor
function spn.posterior(model, evidence, given)
  local circuit, parameters, leaves = stack.resolve('spn.posterior', model)
  local chosen = options.read('spn.posterior', given, { values = NONE, columns = NONE, class = NONE })
  local columns = chosen.columns and {}
  for i, column in ipairs(columns and check.list('spn.posterior: columns', chosen.columns) or {}) do
    columns[i] = check.integer('spn.posterior: a column', column, 1, leaves.in_features)
  end
  errors.check(not columns or #columns > 0, 'spn.posterior: columns is empty')
  local values = chosen.values or gann.range(0, countValues(model, columns) - 1)
  if type(values) == 'table' then values = gann.DoubleTensor(values) end
  check.tensor('spn.posterior: the evidence', evidence)
  return withoutGradient('posterior', evidence, parameters,
    core.spn_posterior(circuit, parameters, #parameters, evidence, stack.classes('spn.posterior', chosen.class),
      check.tensor('spn.posterior: values', values), columns and gann.LongTensor(columns)))
end

--- The mean and the variance of each variable's posterior, both (batch, features).
---@param model nn.Module
---@param evidence gann.Tensor
---@param given? spn.QueryOptions
---@return gann.Tensor mean, gann.Tensor variance
function spn.moments(model, evidence, given)
  local circuit, parameters, classes = ask('moments', model, given)
  check.tensor('spn.moments: the evidence', evidence)
  return withoutGradient('moments', evidence, parameters,
    core.spn_moments(circuit, parameters, #parameters, evidence, classes))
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
