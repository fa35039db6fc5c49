-- The ONNX forms of circuits' leaves, in float64. lib/spn/univariate.h and multivariate.h have the formulae.
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local elementwise = require 'gann.program.onnx.elementwise'
local gann = require 'gann.namespace'

local C = core.C

local LOG_SQRT_2PI = math.log(2 * math.pi) / 2

local function log(x) return x:apply('Log') end
local function both(a, b) return a:apply('And', b) end

-- For x >= 0: Stirling's series at x + 8, and eight steps down.
local function logGamma(x)
  local z, product = x + 8, x
  for step = 1, 7 do product = product * (x + step) end
  local square = 1 / (z * z)
  local series = (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680))) / z
  return (z - 0.5) * log(z) - z + LOG_SQRT_2PI + series - log(product)
end

local function isCount(x, most)
  return both(both(x:is('GreaterOrEqual', 0), x:is('LessOrEqual', most)), x:is('Equal', x:cast('int64'):cast(x.dtype)))
end

-- A count of 0 takes nothing from a log-probability of -inf.
local function times(count, logProbability) return count:is('Equal', 0):choose(0, count * logProbability) end

local function logSigmoid(x) return x:apply('Min', 0) - elementwise.log1p(x:apply('Abs'):apply('Neg'):apply('Exp')) end

local function gamma(x, concentration, rate)
  local density = concentration * log(rate) - logGamma(concentration) + (concentration - 1) * log(x) - rate * x
  return density, both(x:is('Greater', 0), x:is('Less', math.huge))
end

-- Each has a number of parameters, and gives the log-densities and where they hold, for x of (rows, features, 1) and
-- parameters of (features, channels). `leaves` is the group, with `floors`.
local FAMILIES = {}

FAMILIES[C.GANN_SPN_NORMAL] = { 2, function(x, leaves, mean, logDeviation)
  local deviation = logDeviation:apply('Exp'):apply('Max', leaves.floors)
  local z = (x - mean) / deviation
  return -(log(deviation) + LOG_SQRT_2PI) - z * z * 0.5
end }

FAMILIES[C.GANN_SPN_CAUCHY] = { 2, function(x, leaves, location, logScale)
  local scale = logScale:apply('Exp'):apply('Max', leaves.floors)
  local z = (x - location) / scale
  return -log(math.pi * scale * (1 + z * z))
end }

FAMILIES[C.GANN_SPN_BINOMIAL] = { 1, function(x, leaves, logits)
  local failures = leaves.size - x
  local density = times(x, logSigmoid(logits)) + times(failures, logSigmoid(-logits))
  local ways = leaves.size > 1 and logGamma(x:like(leaves.size + 1)) - logGamma(x + 1) - logGamma(failures + 1)
  return ways and density + ways or density, isCount(x, leaves.size)
end }

FAMILIES[C.GANN_SPN_POISSON] = { 1, function(x, _, logRate)
  return times(x, logRate) - logRate:apply('Exp') - logGamma(x + 1), isCount(x, 2 ^ 62)
end }

FAMILIES[C.GANN_SPN_GAMMA] = { 2, function(x, _, logConcentration, logRate)
  return gamma(x, logConcentration:apply('Exp'), logRate:apply('Exp'))
end }

FAMILIES[C.GANN_SPN_CHI2] = { 1, function(x, _, logDegrees)
  return gamma(x, logDegrees:apply('Exp') / 2, x:like(0.5))
end }

FAMILIES[C.GANN_SPN_BETA] = { 2, function(x, _, logAlpha, logBeta)
  local a, b = logAlpha:apply('Exp'), logBeta:apply('Exp')
  local density = logGamma(a + b) - logGamma(a) - logGamma(b) + (a - 1) * log(x) + (b - 1) * elementwise.log1p(-x)
  return density, both(x:is('Greater', 0), x:is('Less', 1))
end }

FAMILIES[C.GANN_SPN_LOG_NORMAL] = { 2, function(x, ...)
  return FAMILIES[C.GANN_SPN_NORMAL][2](log(x), ...) - log(x), both(x:is('Greater', 0), x:is('Less', math.huge))
end }

FAMILIES[C.GANN_SPN_DISCRETE_LOGISTIC] = { 2, function(x, leaves, location, logScale)
  local scale = logScale:apply('Exp'):apply('Max', leaves.floors)
  local isFirst, isLast = x:is('Equal', 0), x:is('Equal', leaves.size - 1)
  local inner = isFirst:choose(0, isLast:choose(0, log(1 - (-1 / scale):apply('Exp'))))
  return isLast:choose(0, logSigmoid((x + 0.5 - location) / scale))
    + isFirst:choose(0, logSigmoid((location - x + 0.5) / scale)) + inner, isCount(x, leaves.size - 1)
end }

-- The entries of `logs`, (features, channels, bins), in the bins of (rows, features, 1).
local function lookUp(bins, leaves, logs)
  local rows = logs:permute({ 0, 2, 1 }):reshape { -1, leaves.channels }
  return rows:take(0, bins:cast('int64'):select(2, 0) + bins.graph:range(0, leaves.features) * leaves.size)
end

FAMILIES[C.GANN_SPN_CATEGORICAL] = { 1, function(x, leaves, logits)
  local isValid = isCount(x, leaves.size - 1)
  return lookUp(isValid:choose(x, 0), leaves, logits - logits:logSumExp { 2 }), isValid
end }

FAMILIES[C.GANN_SPN_HISTOGRAM] = { 2, function(x, leaves, logits, allEdges)
  local edges = allEdges:reshape { leaves.features, -1 }
  local starts, last = edges:narrow(1, 0, leaves.size), edges:narrow(1, leaves.size, 1)
  local isValid = both(x:is('GreaterOrEqual', edges:narrow(1, 0, 1)),
    x:is(leaves.whole and 'Less' or 'LessOrEqual', last))
  if leaves.whole then isValid = both(isValid, isCount(x:apply('Abs'), 2 ^ 62)) end
  local bins = (x:is('GreaterOrEqual', starts):cast(x.dtype):reduce('Sum', { 2 }) - 1):apply('Max', 0)
  local widths = (edges:narrow(1, 1, leaves.size) - starts):unsqueeze(1)
  return lookUp(bins, leaves, logits - logits:logSumExp { 2 } - log(widths)), isValid
end }

local function inflate(x, density, logits)
  local own, extra = density + logSigmoid(-logits), logSigmoid(logits)
  local top = own:apply('Max', extra)
  return x:is('Equal', 0):choose(top + log((own - top):apply('Exp') + (extra - top):apply('Exp')), own)
end

-- The means, (leaves, channels, size), and the covariances of multivariate leaves. The last may cover fewer features.
local function gaussiansOf(leaves, mean, logDeviation, below, floors)
  local width, count = leaves.size, below:size(1)
  local function byLeaf(x)
    return gann.pad(x, { { 0, count * width - leaves.features }, { 0, 0 } }):view(count, width, -1):transpose(2, 3)
  end
  local deviations = byLeaf(gann.cmax(gann.exp(logDeviation), floors))
  local lower = gann.cmul(deviations:unsqueeze(4), gann.eye(width):typeAs(mean))
  for i = 2, width do lower[{ {}, {}, i, { 1, i - 1 } }] = below:narrow(3, (i - 1) * (i - 2) / 2 + 1, i - 1) end
  return byLeaf(mean), lower * lower:transpose(3, 4)
end

-- A missing variable becomes an independent one at its mean. Gaussian elimination then gives the log-determinant and
-- the distance, for each row's own matrix.
local function multivariate(x, leaves, means, covariances)
  local width, count = leaves.size, means:size(1)
  x = x:pad({ 0, 0, 0 }, { 0, count * width - leaves.features, 0 }, 0 / 0):reshape { -1, count, 1, width, 1 }
  local isSeen = x:is('Equal', x)
  local isPair = both(isSeen, isSeen:permute { 0, 1, 2, 4, 3 })
  local matrix = isPair:choose(x:like(covariances), x:like(gann.eye(width)))
  local rest = isSeen:choose(x - means:unsqueeze(4), 0)
  local total = isSeen:cast(x.dtype):reduce('Sum', { 3 }) * (2 * LOG_SQRT_2PI)
  for i = 0, width - 1 do
    local row, offset = matrix:narrow(3, i, 1), rest:narrow(3, i, 1)
    local pivot = row:narrow(4, i, 1)
    local column = matrix:narrow(4, i, 1) / pivot
    total, rest, matrix = total + log(pivot) + offset * offset / pivot, rest - column * offset, matrix - column * row
  end
  local isFinite = x:apply('Abs'):is('Equal', math.huge):cast(x.dtype):reduce('Sum', { 3 }):is('Equal', 0)
  return isFinite:choose(total * -0.5, -math.huge):reshape { -1, count, leaves.channels }
end

--- The log-densities of all leaves, (rows, leaves, channels), and the number of leaves.
---@param x onnx.Term (rows, features)
---@param groups table[] as gann_spn_leaves
---@param take fun(): gann.Tensor gives the circuit's next parameter, in float64
---@return onnx.Term, integer
return function(x, groups, take)
  local graph, parts, column, count = x.graph, {}, 0, 0
  for i, group in ipairs(groups) do
    local values = x:narrow(1, column, group.features):unsqueeze(2)
    local isMultivariate = group.family == C.GANN_SPN_MULTIVARIATE_NORMAL
    local family = isMultivariate and { 3 } or FAMILIES[group.family] or graph:refuse('with leaves of this family')
    local parameters = {}
    for k = 1, family[1] do parameters[k] = isMultivariate and take() or graph:constant(take()) end
    local zeroLogits = group.zero_inflated and graph:constant(take())
    local floors = group.has_floors and take():view(-1, 1) or group.min_scale

    if isMultivariate then
      parts[i] = multivariate(values, group, gaussiansOf(group, parameters[1], parameters[2], parameters[3], floors))
    else
      local density, isValid = family[2](values, calls.with(group, { floors = floors }), unpack(parameters))
      density = isValid and isValid:choose(density, -math.huge) or density
      parts[i] = values:is('Equal', values):choose(zeroLogits and inflate(values, density, zeroLogits) or density, 0)
    end
    column, count = column + group.features, count + math.ceil(group.features / (isMultivariate and group.size or 1))
  end
  return graph:cat(parts, 1), count
end
