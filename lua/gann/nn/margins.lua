-- A divergence, and losses with a margin.
local base = require 'gann.nn.criterion'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local expect = require 'gann.expect'
local gann = require 'gann.namespace'

local C = core.C

---@class nn
local nn = {}

-- Under a root, so that a vector of zeros has a finite gradient.
local TINY = 1e-12

local function hinge(x) return core.unary(C.GANN_RECTIFY, x, 0, 0) end

local function withoutOnes(shape)
  local sizes = {}
  for _, size in ipairs(shape) do sizes[#sizes + 1] = size ~= 1 and size or nil end
  return table.concat(sizes, 'x')
end

-- A tensor of x's shape, but for axes of size 1, as one of x's shape and dtype. A number stands for every element.
local function alongside(self, what, value, x)
  if type(value) == 'number' then return gann.full(x:size(), value, x:dtype(), x:device()) end
  if not gann.isTensor(value) then check.refuse(('%s: %s'):format(self.className, what), 'a tensor', value) end
  if not value:isSameSizeAs(x) then
    errors.check(withoutOnes(value:size()) == withoutOnes(x:size()), '%s: %s must be %s, not %s', self.className, what,
      x:size(), value:size())
    value = value:viewAs(x)
  end
  return value:to(x:dtype())
end

local function single(self, input) return check.tensor(self.className .. ': the input', input) end

local function several(self, input, count)
  if type(input) ~= 'table' or #input ~= count then
    check.refuse(self.className .. ': the input', ('a list of %d tensors'):format(count), input)
  end
  local first = single(self, input[1])
  return first, alongside(self, 'the second input', input[2], first),
    input[3] and alongside(self, 'the third input', input[3], first)
end

local function marginOf(self) return check.number(self.className .. ': margin', self.margin) end

local function rowDots(a, b) return gann.cmul(a, b):sum(a:dim()) end

-- The terms of each row times its weight, and the mean weight.
local function weighted(self, terms, sampleWeights)
  local rows = terms:dim() > 0 and terms:size(1) or 1
  local weights = check.tensor(self.className .. ': the sample weights', sampleWeights):detach()
  errors.check(weights:nElement() == rows, '%s: needs %d sample weights, not %s', self.className, rows, weights:size())
  weights = weights:to(terms:dtype(), terms:device()):view(rows, 1)
  local total = weights:sum()
  expect(weights:ge(0):cmul(total:lt(math.huge)), weights,
    self.className .. ': sample weights must be finite and not negative')
  return core.reshape(gann.where(weights:gt(0), terms:view(rows, -1), 0):cmul(weights), terms:size()), total / rows
end

local function reduced(self, terms, sampleWeights)
  if not sampleWeights then return self.sizeAverage and terms:nElement() > 0 and terms:mean() or terms:sum() end
  local scaled, meanWeight = weighted(self, terms, sampleWeights)
  if not self.sizeAverage then return scaled:sum() end
  local divisor = meanWeight * terms:nElement()
  return gann.cdiv(scaled:sum(), gann.where(divisor:gt(0), divisor, 1))
end

local function newClass(name, argumentNames, margin, configure)
  local Class = class.define('nn.' .. name, base.Criterion)
  function Class:init(...)
    local chosen = base.configure(self, argumentNames, ...)
    if margin then self.margin = check.number(self.className .. ': margin', chosen.margin or margin) end
    if configure then configure(self, chosen) end
  end
  return Class
end

-- Drops the last axis, if the terms are sums along it.
local function perSample(terms, input)
  local wasSummed = terms:dim() > 0 and not terms:isSameSizeAs(gann.isTensor(input) and input or input[1])
  return wasSummed and terms:squeeze(-1) or terms
end

-- A criterion in tensor operations. `terms(self, input, target)` returns the terms, with the rows on the first axis.
---@return any
local function define(name, argumentNames, margin, terms, configure)
  local Class = newClass(name, argumentNames, margin, configure)
  function Class:loss(input, target, sampleWeights) return reduced(self, terms(self, input, target), sampleWeights) end
  function Class:eachTerm(input, target, sampleWeights)
    local each = terms(self, input, target)
    return perSample(sampleWeights and weighted(self, each, sampleWeights) or each, input)
  end
  return Class
end

local MARGIN = { 'margin', 'size_average' }

-- A criterion with targets of 1 and -1, whose kernel takes `scores(self, input)`.
---@return any
local function defineSigned(name, kind, margin, scores)
  local Class = newClass(name, MARGIN, margin)
  local function operands(self, input, target, sampleWeights)
    local x = scores(self, input)
    if not gann.isTensor(target) then target = alongside(self, 'the target', target, x) end
    return kind, marginOf(self), x, target, sampleWeights, self.sizeAverage
  end
  function Class:loss(input, target, sampleWeights)
    return core.margin_loss(operands(self, input, target, sampleWeights))
  end
  function Class:eachTerm(input, target, sampleWeights)
    return perSample(core.margin_loss_terms(operands(self, input, target, sampleWeights)), input)
  end
  return Class
end

local function divergenceTerms(self, input, target)
  local x = single(self, input)
  local t = alongside(self, 'the target', target, x)
  expect(t:ge(0), t, self.className .. ': the targets are probabilities, but one is {}')
  local possible = t:gt(0) -- 0 log 0 is 0
  local ratios = gann.where(possible, gann.log(gann.where(possible, t, 1)) - x, 0)
  local terms = gann.cmul(ratios, t)
  if not self.perRow then return terms end
  return terms:dim() > 1 and terms:view(terms:size(1), -1):sum(2) or terms:sum()
end

--- The Kullback-Leibler divergence of log-probabilities x from probabilities t: the mean of t (log t - x) over all the
--- elements, as in Torch7. With {per_row = true} each row's terms are summed first, which is the divergence proper.
nn.DistKLDivCriterion = define('DistKLDivCriterion', { 'size_average', 'per_row' }, nil, divergenceTerms,
  function(self, chosen) self.perRow = check.type('per_row', chosen.per_row or false, 'boolean') end)

--- Of {a, b} with vectors on the last axis: 1 - cos(a, b) for a target of 1, and max(0, cos(a, b) - margin) for -1.
--- Takes (margin = 0, sizeAverage).
nn.CosineEmbeddingCriterion = defineSigned('CosineEmbeddingCriterion', C.GANN_COSINE_EMBEDDING, 0, function(self, input)
  local a, b = several(self, input, 2)
  return rowDots(a, b):cmul(gann.rsqrt(rowDots(a, a) + TINY)):cmul(gann.rsqrt(rowDots(b, b) + TINY))
end)

--- Of distances x: x for a target of 1, and max(0, margin - x) for -1. Takes (margin = 1, sizeAverage).
nn.HingeEmbeddingCriterion = defineSigned('HingeEmbeddingCriterion', C.GANN_HINGE_EMBEDDING, 1, single)

--- The hinge loss max(0, margin - t x), for targets of 1 and -1. Takes (margin = 1, sizeAverage).
nn.MarginCriterion = defineSigned('MarginCriterion', C.GANN_MARGIN, 1, single)

--- Of {a, b}: max(0, margin - t (a - b)), where a target of 1 ranks a higher and -1 ranks b. Takes (margin = 1,
--- sizeAverage).
nn.MarginRankingCriterion = defineSigned('MarginRankingCriterion', C.GANN_MARGIN_RANKING, 1, function(self, input)
  local a, b = several(self, input, 2)
  return a - b
end)

local function distance(a, b)
  local difference = a - b
  return gann.sqrt(rowDots(difference, difference) + TINY)
end

--- Of {anchor, positive, negative} with vectors on the last axis: max(0, margin + |anchor - positive| -
--- |anchor - negative|). It has no target. Takes (margin = 1, sizeAverage).
nn.TripletMarginCriterion = define('TripletMarginCriterion', MARGIN, 1, function(self, input, target)
  errors.check(type(target) == 'nil', '%s: takes no target', self.className)
  local anchor, positive, negative = several(self, input, 3)
  return hinge(distance(anchor, positive) - distance(anchor, negative) + marginOf(self))
end)

local function multiMarginTerms(self, input, target)
  local x = single(self, input)
  errors.check(x:dim() == 1 or x:dim() == 2, '%s: the input must be (rows, classes), not %s', self.className, x:size())
  x = x:dim() == 1 and x:view(1, -1) or x
  local classes, given = x:size(2), alongside(self, 'the target', target, x:narrow(2, 1, 1):detach())
  expect(given:eq(gann.floor(given):clamp(1, classes)), given,
    ('%s: labels run from 1 to %d'):format(self.className, classes))
  local labels, margin = given:long(), marginOf(self)
  local excess, own = hinge(x - (x:gather(2, labels) - margin)), math.max(margin, 0)
  if check.integer(self.className .. ': p', self.p, 1, 2) == 2 then excess, own = gann.pow(excess, 2), own ^ 2 end
  local terms = (excess:sum(2) - own) / classes -- the label's own term is a constant
  if not self.weights then return terms end
  errors.check(self.weights:nElement() == classes, '%s: needs %d class weights, not %s', self.className, classes,
    self.weights:size())
  return terms:cmul(self.weights:to(x:dtype(), x:device()):view(-1, 1):index(1, labels:view(-1)))
end

--- Of scores (rows, classes) and labels y: the sum of max(0, margin - x[y] + x[i])^p over the other classes i, divided
--- by the number of classes. Takes (p = 1, weights, margin = 1, sizeAverage).
nn.MultiMarginCriterion = define('MultiMarginCriterion', { 'p', 'weights', 'margin', 'size_average' }, 1,
  multiMarginTerms, function(self, chosen) self.p = check.integer(self.className .. ': p', chosen.p or 1, 1, 2) end)

return nn
