-- Groups of rows, as in graphs and sets, and the distribution of a tensor's values.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local options = require 'gann.options'

---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

---@return fun(x: gann.Tensor, indices: gann.Tensor|integer[], count?: integer): gann.Tensor
local function overSegments(name)
  return function(x, indices, count)
    indices = check.tensor('the indices', base.indicesFor(check.tensor('the rows', x), indices))
    return core[name](x, indices, count or indices:nElement() > 0 and indices:max() or 0)
  end
end

--- Row s of the result is the sum of the rows of x whose index is s, for s up to `count` (the largest index).
gann.segmentSum = overSegments('segment_sum')
--- As `segmentSum`, with the mean; it is 0 for a segment with no rows.
gann.segmentMean = overSegments('segment_mean')
--- As `segmentSum`, with the maximum; it is -inf for a segment with no rows.
gann.segmentMax = overSegments('segment_max')
--- With x's shape: a softmax over the rows that have one index.
gann.segmentSoftmax = overSegments('segment_softmax')

local function flat(x) return core.reshape(x, { -1 }) end

local function tensorLike(x, values) return gann.DoubleTensor(values):typeAs(x) end

--- The value below which a share `q` of the elements lie, interpolated linearly; NaN if any element is. For a list or
--- a vector of shares, the result has one slice for each along axis `d`.
---@param q number|number[]|gann.Tensor
---@param d? integer
---@return gann.Tensor
function Tensor:quantile(q, d)
  local x = d and self or flat(self)
  local axis = base.axis(x, d or 1) + 1
  local count, shares = x:size(axis), handles.isTensor(q) and q:totable() or q
  errors.check(count > 0, 'quantile: there are no elements to choose from')
  local below, above, weights = {}, {}, {}
  for i, share in ipairs(type(shares) == 'table' and check.list('quantile: q', shares) or { shares or false }) do
    local rank = 1 + check.number('quantile: q', share, 0, 1) * (count - 1)
    below[i], above[i], weights[i] = math.floor(rank), math.ceil(rank), rank % 1
  end
  local sorted, along = (x:isFloating() and x or x:double()):sort(axis), x:size()
  for i = 1, #along do along[i] = i == axis and #weights or 1 end
  local low, high, last = sorted:index(axis, below), sorted:index(axis, above), sorted:narrow(axis, count, 1)
  local weight = tensorLike(sorted, weights):view(along)
  local between = gann.where(low:eq(high), high, gann.cmul(low, 1 - weight) + gann.cmul(high, weight))
  local result = gann.where(last:ne(last), 0 / 0, between) -- NaN sorts last
  return (d or type(shares) == 'table') and result or result:view {}
end

--- How many elements lie in each of `bins` (100) equal intervals from `low` to `high`: by default, or if both are 0,
--- from the least element to the largest. The counts have the tensor's dtype, or are int64.
---@param bins? integer
---@param low? number
---@param high? number
---@return gann.Tensor
function Tensor:histc(bins, low, high)
  if low == 0 and high == 0 then low, high = nil, nil end
  local isEmpty = core.numel(self) == 0
  low = check.number('histc: the lower bound', low or isEmpty and 0 or self:detach():min())
  high = check.number('histc: the upper bound', high or isEmpty and low or self:detach():max(), low)
  local margin = low == high and math.max(1, math.abs(low) * 2 ^ -20) or 0
  local counts = core.histogram(self, bins or 100, low - margin, high + margin)
  return self:isFloating() and counts:typeAs(self) or counts
end

--- The index at which each value would keep `sorted` in order: before its equals, or, with `right`, after them.
--- `sorted` is a vector, or has the leading axes of `values`.
---@param sorted gann.Tensor
---@param values gann.Tensor|number
---@param right? boolean
---@return gann.Tensor
function gann.searchsorted(sorted, values, right)
  check.tensor('searchsorted: the sorted values', sorted)
  local number = check.plain(values)
  if type(number) == 'number' and not sorted:isFloating() and (sorted:dtype() == 'uint8' or number % 1 ~= 0) then
    sorted = sorted:double()
  end
  return core.search_sorted(sorted, base.operand(sorted, values), right or false)
end

-- The distinct values of a vector, their counts, and, if wanted, each element's place among them.
local function uniqueBySorting(x, wantsInverse)
  local count, sorted, order = x:size(1), x:sort(1)
  local isFirst = gann.full({ count }, 1, 'uint8', x:device())
  if count > 1 then
    local previous = sorted:narrow(1, 1, count - 1)
    isFirst:narrow(1, 2, count - 1):cmul(previous:ne(sorted:narrow(1, 2, count - 1)), previous:eq(previous))
  end
  local starts = flat(isFirst:nonzero())
  local ends = gann.cat(starts, starts:new { count + 1 }):narrow(1, 2, starts:size(1))
  local inverse = wantsInverse and order:clone():scatter(1, order, isFirst:long():cumsum())
  return sorted:index(1, starts), ends - starts, inverse
end

-- The same for whole numbers that lie close together.
local function uniqueByCounting(x, wantsInverse, low, high)
  local counts = core.histogram(x, high - low + 1, low - 0.5, high + 0.5)
  local present = flat(counts:nonzero())
  local inverse = wantsInverse and counts:ne(0):long():cumsum():index(1, x:long() + (1 - low))
  return (present + (low - 1)):typeAs(x), counts:index(1, present), inverse
end

--- The distinct elements, in ascending order, with NaN once at the end. Then, if asked for and in this order: each
--- element's index among them, and how often each occurs.
---@param settings? {inverse: boolean?, counts: boolean?}
---@return gann.Tensor values, gann.Tensor ...
function Tensor:unique(settings)
  local wanted, x = options.read('unique', settings, { inverse = false, counts = false }), flat(self)
  local low, high = -math.huge, math.huge
  if not x:isFloating() and x:size(1) > 0 then low, high = x:min():item(), x:max():item() end
  local areClose = high - low <= math.min(x:size(1), 2 ^ 24) and math.max(-low, high) < 2 ^ 40
  local values, counts, inverse = (areClose and uniqueByCounting or uniqueBySorting)(x, wanted.inverse, low, high)
  local results = { values, inverse and inverse:viewAs(self) or nil }
  results[#results + 1] = wanted.counts and counts or nil
  return unpack(results)
end

--- Draws `count` (1) int64 indices for each row, with probabilities in proportion to its weights. No index comes
--- twice in a row, unless `replacement` is true.
---@param count? integer
---@param replacement? boolean
---@return gann.Tensor
function Tensor:multinomial(count, replacement)
  count, replacement = check.integer('multinomial: the count', count or 1, 0), replacement or false
  check.type('multinomial: replacement', replacement, 'boolean')
  errors.check(core.ndim(self) > 0 and self:size(-1) > 0, 'multinomial: there are no weights to draw by')
  local weights, shape = self:detach():double(), self:size()
  shape[#shape] = count
  if weights:nElement() == 0 then return gann.full(shape, 0, 'int64', self:device()) end
  local sums = weights:cumsum(-1)
  local totals = sums:narrow(-1, sums:size(-1), 1)
  errors.check(self:detach():min() >= 0 and totals:min() > 0 and totals:max() < math.huge,
    'multinomial: the weights must be finite and not negative, with one above 0 in each row')
  if replacement or count <= 1 then -- the first running sum that reaches a point above 0
    return core.search_sorted(sums, weights:new(shape):uniform():cmul(totals):cmax(2 ^ -1074), false)
  end
  errors.check(weights:gt(0):sum(-1):min() >= count,
    'multinomial: a row has fewer than %d weights above 0; draw with replacement', count)
  -- Each index arrives after an exponential time whose rate is its weight. The first to arrive are the draws.
  return (select(2, sums:uniform():log():neg():log():csub(gann.log(weights)):topk(count, -1)))
end

gann.quantile, gann.histc, gann.unique = Tensor.quantile, Tensor.histc, Tensor.unique
gann.multinomial = Tensor.multinomial
