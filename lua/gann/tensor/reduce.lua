-- Reductions and orderings. Along an axis or a list of axes, a reduction keeps them with size 1; without
-- any, the result has no axes. Each is also a function: gann.sum(x) is x:sum().
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local signatures = require 'gann.signatures'

local C, withIndices = core.C, signatures.withIndices
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

local function axisOrAll(x, d) return type(d) == 'nil' and C.GANN_ALL_AXES or base.axis(x, d) end

---@alias gann.Axes integer|integer[]

local function reduce(reduction, x, d, parameter)
  local axes
  if type(d) == 'table' then
    axes = {}
    for i, axis in ipairs(check.list('the axes', d)) do axes[i] = base.axis(x, axis) end
  elseif type(d) ~= 'nil' then
    axes = { base.axis(x, d) }
  end
  return core.reduce(reduction, x, axes, parameter or 0)
end

--- The sum; integers sum to int64.
---@param d? gann.Axes
---@return gann.Tensor
function Tensor:sum(d) return reduce(C.GANN_REDUCE_SUM, self, d) end

--- The product.
---@param d? gann.Axes
---@return gann.Tensor
function Tensor:prod(d) return reduce(C.GANN_REDUCE_PROD, self, d) end

--- The mean; that of integers is float64.
---@param d? gann.Axes
---@return gann.Tensor
function Tensor:mean(d) return reduce(C.GANN_REDUCE_MEAN, self, d) end

--- The variance, over n - 1, or over n if `biased`.
---@param d? gann.Axes
---@param biased? boolean
---@return gann.Tensor
function Tensor:var(d, biased)
  return reduce(C.GANN_REDUCE_VAR, self, d, check.flag('var: biased', biased) and 0 or 1)
end

--- The standard deviation, over n - 1, or over n if `biased`.
---@param d? gann.Axes
---@param biased? boolean
---@return gann.Tensor
function Tensor:std(d, biased)
  local variance = Tensor.var(self, d, biased)
  if not core.has_history(variance) then return gann.sqrt(variance) end
  local flat = variance:eq(0) -- where the root has no slope, the gradient is 0
  return gann.where(flat, 0, gann.sqrt(gann.where(flat, 1, variance)))
end

--- The p-norm; `p` is 2 by default, and may be 0 or math.huge.
---@param p? number
---@param d? gann.Axes
---@return gann.Tensor
function Tensor:norm(p, d) return reduce(C.GANN_REDUCE_NORM, self, d, check.type('norm: p', p or 2, 'number')) end

--- The p-norm of the difference from another tensor.
---@param other gann.Tensor
---@param p? number
---@return gann.Tensor
function Tensor:dist(other, p) return gann.csub(self, other):norm(p) end

--- log(sum(exp(x))), without overflow.
---@param d? gann.Axes
---@return gann.Tensor
function Tensor:logsumexp(d) return reduce(C.GANN_REDUCE_LOGSUMEXP, self, d) end

local function extreme(x, d, largest)
  if type(d) ~= 'nil' and type(d) ~= 'table' then return withIndices(core.extreme(x, base.axis(x, d), largest)) end
  local values = reduce(largest and C.GANN_REDUCE_MAX or C.GANN_REDUCE_MIN, x, d)
  return (d or values:isFloating()) and values or values:long()
end

--- The largest element; along one axis, also its index.
---@param d? gann.Axes
---@return gann.Tensor values, gann.Tensor indices
function Tensor:max(d) return extreme(self, d, true) end

--- The smallest element; along one axis, also its index.
---@param d? gann.Axes
---@return gann.Tensor values, gann.Tensor indices
function Tensor:min(d) return extreme(self, d, false) end

--- The index of the first largest element; without an axis, in row-major order.
---@param d? integer
---@return gann.Tensor
function Tensor:argmax(d) return (select(2, core.extreme(core.detach(self), axisOrAll(self, d), true))) end

--- The index of the first smallest element; without an axis, in row-major order.
---@param d? integer
---@return gann.Tensor
function Tensor:argmin(d) return (select(2, core.extreme(core.detach(self), axisOrAll(self, d), false))) end

--- The running sum along axis `d` (1).
---@param d? integer
---@return gann.Tensor
function Tensor:cumsum(d) return core.cumsum(self, base.axis(self, d or 1), false) end

--- The running product along axis `d` (1).
---@param d? integer
---@return gann.Tensor
function Tensor:cumprod(d) return core.cumprod(self, base.axis(self, d or 1)) end

--- Sorted values and their former indices, along axis `d` (the last). Stable; NaN is largest.
---@param d? integer
---@param descending? boolean
---@return gann.Tensor values, gann.Tensor indices
function Tensor:sort(d, descending)
  return withIndices(core.sort(self, base.axis(self, d or -1), descending or false))
end

--- The k smallest elements, or the largest, in order along axis `d` (the last), and their indices.
---@param k integer
---@param d? integer
---@param largest? boolean
---@return gann.Tensor values, gann.Tensor indices
function Tensor:topk(k, d, largest)
  local axis = base.axis(self, d or -1)
  k = check.integer('topk: k', k, 0, self:size(axis + 1))
  return withIndices(core.ranked(self, axis, largest or false, 0, k))
end

--- The kth smallest element along axis `d` (the last), and its index.
---@param k integer
---@param d? integer
---@return gann.Tensor values, gann.Tensor indices
function Tensor:kthvalue(k, d)
  local axis = base.axis(self, d or -1)
  return withIndices(core.ranked(self, axis, false, check.integer('kthvalue: k', k, 1, self:size(axis + 1)) - 1, 1))
end

--- The lower median along axis `d` (the last), and its index.
---@param d? integer
---@return gann.Tensor values, gann.Tensor indices
function Tensor:median(d)
  local length = core.size(self, base.axis(self, d or -1))
  errors.check(length > 0, 'median: there are no elements to choose from')
  return Tensor.kthvalue(self, math.ceil(tonumber(length) / 2), d)
end

local function test(reduction, x, d)
  local mask = reduce(reduction, x, d)
  if type(d) == 'nil' then return mask:item() ~= 0 end
  return mask
end

--- Whether any element is not 0: a boolean, or along axes a uint8 mask.
---@param d? gann.Axes
---@return any
function Tensor:any(d) return test(C.GANN_REDUCE_ANY, self, d) end

--- Whether no element is 0: a boolean, or along axes a uint8 mask.
---@param d? gann.Axes
---@return any
function Tensor:all(d) return test(C.GANN_REDUCE_ALL, self, d) end

--- Whether two tensors have the same shape and elements.
---@param other gann.Tensor
---@return boolean
function Tensor:equal(other)
  if not check.tensor('equal: the argument', self):isSameSizeAs(other) then return false end
  return core.differ(base.operands(self, other)):item() == 0
end

gann.sum, gann.prod, gann.mean, gann.var, gann.std = Tensor.sum, Tensor.prod, Tensor.mean, Tensor.var, Tensor.std
gann.norm, gann.dist, gann.logsumexp, gann.cumsum = Tensor.norm, Tensor.dist, Tensor.logsumexp, Tensor.cumsum
gann.max, gann.min, gann.argmax, gann.argmin = Tensor.max, Tensor.min, Tensor.argmax, Tensor.argmin
gann.sort, gann.topk, gann.median, gann.kthvalue = Tensor.sort, Tensor.topk, Tensor.median, Tensor.kthvalue
gann.cumprod = Tensor.cumprod
gann.any, gann.all, gann.equal = Tensor.any, Tensor.all, Tensor.equal
