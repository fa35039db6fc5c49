-- Leaves: `multiplicity` distributions for each feature. They take (batch, features), where NaN is a
-- missing value, and give log-probabilities. In training, `dropout` is the chance that a cell counts
-- as missing.
local C = require('gann.core').C
local check = require 'gann.check'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local stack = require 'gann.spn.stack'

local REQUIRED = options.REQUIRED
local MIN_SCALE = 1e-4 -- until the leaves have seen data

---@class spn
local spn = {}

---@alias spn.LeafOptions {multiplicity: integer, in_features: integer, dropout: number?, [string]: any}
--- A family's name, alone or with options: 'Normal', {'Categorical', categories = 5}.
---@alias spn.LeafChoice string|{[1]: string, [string]: any}

---@class spn.Family
---@field code integer
---@field parameters {[1]: string, [2]: number}[] names, and the deviations that they start with
---@field size? string the option that gives the trials, categories or cardinality
---@field floor? string the option that gives the least scale
---@field least? number that scale's default, where the data does not set it
---@field inflates? boolean it takes the option `zero_inflated`
---@field floored? boolean its deviation has a floor for each column, once it has seen data
---@field isChoice? boolean its values have no scale, so that no start is far from them

---@class spn.Leaves: spn.Layer
---@field multiplicity integer
---@field floors? gann.Tensor (features)
---@field lower? gann.Tensor
---@field zero_logits? gann.Tensor
---@field edges? gann.Tensor (features, bins + 1)
---@field whole? boolean
---@field _exact? {edges: gann.Tensor} as they were given
local Leaves = Module.class('spn.Leaves', stack.Layer)
fields.fix(Leaves, 'trials', 'categories', 'zero_inflated', 'whole')

local FAMILIES = {}

-- A histogram's edges, (features, bins + 1), in float64.
local function readEdges(leaves, given)
  local what = leaves.className .. ': edges'
  local edges = type(given) == 'table' and gann.DoubleTensor(given) or check.tensor(what, given):detach():double():cpu()
  if edges:dim() == 1 then edges = edges:view(1, -1):expand(leaves.in_features, edges:size(1)) end
  errors.check(edges:dim() == 2 and edges:size(1) == leaves.in_features and edges:size(2) >= 2,
    '%s must be a list of at least two, or one for each feature, not a tensor of %s', what, edges:size())
  local rounded = edges:typeAs(gann.Tensor())
  local widths = rounded[{ {}, { 2, -1 } }] - rounded[{ {}, { 1, -2 } }]
  errors.check(widths:min():item() > 0 and widths:max():item() < math.huge, '%s must be finite, and rise in %s', what,
    rounded:dtype())
  errors.check(not leaves.whole or gann.floor(edges):equal(edges), '%s must be whole numbers, if `whole` is true', what)
  return edges:clone()
end

function Leaves:init(given)
  local family, defaults = self.family, { multiplicity = REQUIRED, in_features = REQUIRED, dropout = 0 }
  if family.size then defaults[family.size] = REQUIRED end
  if family.floor then defaults[family.floor] = options.NONE end
  if family.inflates then defaults.zero_inflated = false end
  if family.code == C.GANN_SPN_HISTOGRAM then defaults.edges, defaults.whole = REQUIRED, false end
  local chosen = options.read(self.className, given, defaults)
  self.multiplicity = stack.size(self, chosen, 'multiplicity')
  self.in_features = stack.size(self, chosen, 'in_features')
  self.out_features, self.out_channels = self.in_features, self.multiplicity
  self.dropout = stack.rate(self, chosen, 'dropout')

  local multivariate = family.code == C.GANN_SPN_MULTIVARIATE_NORMAL
  local size = family.size and stack.size(self, chosen, family.size, multivariate and 32 or nil) or 1
  if family.size then self[family.size] = size end
  if family.floor then
    local floor = chosen[family.floor]
    self[family.floor] = floor ~= nil and check.number(self.className .. ': ' .. family.floor, floor, 0) or nil
  end
  if multivariate then self.out_features = math.ceil(self.in_features / size) end
  if defaults.edges then
    self.whole = chosen.whole
    self._exact = { edges = readEdges(self, chosen.edges) }
    size = self:addBuffer('edges', self._exact.edges:typeAs(gann.Tensor()):clone()):size(2) - 1
  end

  local hasBins = family.code == C.GANN_SPN_CATEGORICAL or family.code == C.GANN_SPN_HISTOGRAM
  for _, parameter in ipairs(family.parameters) do
    local shape = { self.in_features, self.multiplicity, hasBins and size or nil }
    if parameter[1] == 'lower' then shape = { self.out_features, self.multiplicity, size * (size - 1) / 2 } end
    self:addParameter(parameter[1], gann.randn(shape):mul(parameter[2]))
  end
  if chosen.zero_inflated then
    self.zero_inflated = true
    self:addParameter('zero_logits', gann.randn(self.in_features, self.multiplicity):mul(0.5))
  end
end

-- Edges such as 0.1 are rounded anew for each dtype, so that a value on an edge stays in its bin.
function Leaves:convert(dtype, device)
  local isAsGiven = self._exact and self.edges:equal(self._exact.edges:to(self.edges:dtype(), self.edges:device()))
  Module.convert(self, dtype, device)
  if isAsGiven then self.edges:copy(self._exact.edges) end
end

--- The family's i-th parameter.
---@param i integer
---@return gann.Tensor
function Leaves:parameter(i) return self[self.family.parameters[i][1]] end

function Leaves:optionalBuffers()
  return { floors = self.family.floored and self:parameter(1):new(self.in_features) or nil }
end

function Leaves:countValues()
  if self.family.code == C.GANN_SPN_BINOMIAL then return (self.trials or 1) + 1 end
  if self.whole and self.edges:min():item() >= 0 then return self.edges:max():item() end
  return self.categories
end

function Leaves:collect(groups, parameters)
  self:buildFor()
  local family = self.family
  local ownFloor = family.floor and self[family.floor]
  local floors = not ownFloor and self.floors
  groups[#groups + 1] = {
    family = family.code,
    features = self.in_features,
    channels = self.multiplicity,
    size = family.size and self[family.size] or self.edges and self.edges:size(2) - 1 or 1,
    min_scale = ownFloor and check.number(self.className .. ': ' .. family.floor, ownFloor, 0)
      or family.floor and (family.least or MIN_SCALE),
    has_floors = floors and true,
    zero_inflated = self.zero_logits and true,
    whole = self.whole,
  }
  for i = 1, #family.parameters do parameters[#parameters + 1] = self:parameter(i) end
  parameters[#parameters + 1] = self.zero_logits
  parameters[#parameters + 1] = floors or self.edges and self.edges:reshape(-1) or nil
end

---@param name string
---@param family spn.Family
---@return fun(options: spn.LeafOptions): spn.Leaves
local function define(name, family)
  FAMILIES[name] = Module.class('spn.' .. name, Leaves)
  FAMILIES[name].family = family
  return FAMILIES[name]
end

--- Normal leaves, with `mean` and `log_std`. The deviation is at least `min_std`, or the data's resolution.
spn.Normal = define('Normal',
  { code = C.GANN_SPN_NORMAL, parameters = { { 'mean', 1 }, { 'log_std', 0 } }, floor = 'min_std', floored = true })

--- Cauchy leaves, with `location` and `log_scale`. The scale is at least `min_scale`, or the data's resolution.
spn.Cauchy = define('Cauchy', {
  code = C.GANN_SPN_CAUCHY, parameters = { { 'location', 1 }, { 'log_scale', 0 } }, floor = 'min_scale', floored = true,
})

--- Leaves on 0 and 1, with the `logits` of 1.
spn.Bernoulli = define('Bernoulli', { code = C.GANN_SPN_BINOMIAL, parameters = { { 'logits', 1 } }, isChoice = true })

--- Leaves on 0 to `trials`, with the `logits` of a success.
spn.Binomial = define('Binomial',
  { code = C.GANN_SPN_BINOMIAL, parameters = { { 'logits', 1 } }, size = 'trials', inflates = true })

--- Leaves on 0 to `categories` - 1, with `logits` (features, multiplicity, categories).
spn.Categorical = define('Categorical',
  { code = C.GANN_SPN_CATEGORICAL, parameters = { { 'logits', 1 } }, size = 'categories', isChoice = true })

--- Leaves that are even within each bin between `edges`, with `logits` (features, multiplicity, bins). If `whole` is
--- true, they are on the whole numbers below the last edge.
spn.Histogram = define('Histogram', { code = C.GANN_SPN_HISTOGRAM, parameters = { { 'logits', 1 } }, isChoice = true })

--- Logistic leaves, rounded to 0 to `categories` - 1, with `location` and `log_scale`. The ends take the tails.
spn.DiscreteLogistic = define('DiscreteLogistic', {
  code = C.GANN_SPN_DISCRETE_LOGISTIC,
  parameters = { { 'location', 1 }, { 'log_scale', 0 } },
  size = 'categories',
  floor = 'min_scale',
  least = 0.05,
})

--- Leaves on positive numbers whose log is Normal, with that Normal's `mean`, `log_std` and `min_std`.
spn.LogNormal = define('LogNormal', {
  code = C.GANN_SPN_LOG_NORMAL,
  parameters = { { 'mean', 1 }, { 'log_std', 0 } },
  floor = 'min_std',
  floored = true,
  inflates = true,
})

--- Leaves on counts, with `log_rate`.
spn.Poisson = define('Poisson', { code = C.GANN_SPN_POISSON, parameters = { { 'log_rate', 0.5 } }, inflates = true })

--- Leaves on positive numbers, with `log_concentration` and `log_rate`.
spn.Gamma = define('Gamma', {
  code = C.GANN_SPN_GAMMA,
  parameters = { { 'log_concentration', 0.5 }, { 'log_rate', 0.5 } },
  floored = true,
  inflates = true,
})

--- Chi-squared leaves on positive numbers, with `log_df`.
spn.Chi2 = define('Chi2', { code = C.GANN_SPN_CHI2, parameters = { { 'log_df', 0.5 } }, inflates = true })

--- Leaves on numbers strictly between 0 and 1, with `log_alpha` and `log_beta`.
spn.Beta = define('Beta', {
  code = C.GANN_SPN_BETA, parameters = { { 'log_alpha', 0.5 }, { 'log_beta', 0.5 } }, floored = true, inflates = true,
})

--- One Normal with a full covariance for each `cardinality` neighbouring features, at most 32. It holds
--- `mean`, and the covariance's Cholesky factor as `log_std`, its diagonal, and `lower`, the rest.
spn.MultivariateNormal = define('MultivariateNormal', {
  code = C.GANN_SPN_MULTIVARIATE_NORMAL,
  parameters = { { 'mean', 1 }, { 'log_std', 0 }, { 'lower', 0 } },
  size = 'cardinality',
  floor = 'min_std',
  floored = true,
})

---@param choice spn.LeafChoice
local function build(choice, multiplicity, features)
  local given = { in_features = features }
  for key, value in pairs(type(choice) == 'table' and choice or { choice }) do given[key] = value end
  local Family = check.choice('spn: the leaf', given[1], FAMILIES)
  errors.check(not given.multiplicity and not given.dropout, 'spn: multiplicity and dropout are not set leaf by leaf')
  given[1], given.multiplicity = nil, multiplicity
  return Family(given)
end

--- A different leaf for each column: `leaves = {'Normal', {'Categorical', categories = 3}}`. An entry
--- with `in_features` covers that many columns.
---@class spn.Mixed: spn.Layer
---@field modules spn.Leaves[]
---@overload fun(options: {multiplicity: integer, leaves: spn.LeafChoice[], dropout: number?}): spn.Mixed
local Mixed = Module.class('spn.Mixed', stack.Layer)
spn.Mixed = Mixed
fields.fix(Mixed, 'min_std', 'min_scale', 'trials', 'categories', 'zero_inflated', 'whole')

function Mixed:init(given)
  local chosen = options.read(self.className, given, { multiplicity = REQUIRED, leaves = REQUIRED, dropout = 0 })
  self.multiplicity, self.dropout = stack.size(self, chosen, 'multiplicity'), stack.rate(self, chosen, 'dropout')
  errors.check(type(chosen.leaves) == 'table' and #chosen.leaves > 0,
    'spn.Mixed: leaves must list a leaf for each column')
  self.modules, self.in_features, self.out_features, self.out_channels = {}, 0, 0, self.multiplicity
  for i, choice in ipairs(chosen.leaves) do
    local leaves = build(choice, self.multiplicity, 1)
    self.modules[i] = leaves
    self.in_features, self.out_features = self.in_features + leaves.in_features, self.out_features + leaves.out_features
  end
end

function Mixed:collect(groups, parameters)
  for _, leaves in ipairs(self.modules) do
    errors.check(leaves.dropout == 0, 'spn.Mixed: dropout is set for all its leaves together, not leaf by leaf')
    stack.checkPlain(self.className, leaves)
    leaves:collect(groups, parameters)
  end
end

--- The leaves that a built circuit's `leaf` option names: one family, or a list as for `spn.Mixed`.
---@param leaf spn.LeafChoice|spn.LeafChoice[]
---@param multiplicity integer
---@param features integer
---@return spn.Layer
local function choose(leaf, multiplicity, features)
  local listed = type(leaf) == 'table' and (#leaf > 1 or type(leaf[1]) == 'table')
  local leaves = listed and Mixed { multiplicity = multiplicity, leaves = leaf } or build(leaf, multiplicity, features)
  errors.check(leaves.in_features == features, 'spn: the leaves cover %d features, not %d', leaves.in_features,
    features)
  return leaves
end

return { classes = spn, choose = choose }
