-- Reductions and orderings. Along an axis, a reduction keeps it with size 1; without one, the
-- result has no axes. Each is also a function: gann.sum(x) is x:sum().
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local signatures = require 'gann.signatures'

local C, withIndices = core.C, signatures.withIndices
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

local function axisOrAll(x, d) return type(d) == 'nil' and C.GANN_ALL_AXES or base.axis(x, d) end

--- The sum; integers sum to int64.
---@param d? integer
---@return gann.Tensor
function Tensor:sum(d) return core.sum(self, axisOrAll(self, d)) end

--- The product.
---@param d? integer
---@return gann.Tensor
function Tensor:prod(d) return core.prod(self, axisOrAll(self, d)) end

--- The mean; that of integers is float64.
---@param d? integer
---@return gann.Tensor
function Tensor:mean(d) return core.mean(self, axisOrAll(self, d)) end

--- The variance, over n - 1, or over n if `biased`.
---@param d? integer
---@param biased? boolean
---@return gann.Tensor
function Tensor:var(d, biased) return core.var(self, axisOrAll(self, d), biased or false) end

--- The standard deviation, over n - 1, or over n if `biased`.
---@param d? integer
---@param biased? boolean
---@return gann.Tensor
function Tensor:std(d, biased)
  local variance = Tensor.var(self, d, biased)
  local flat = variance:eq(0) -- where the root has no slope, the gradient is 0
  return gann.where(flat, 0, gann.sqrt(gann.where(flat, 1, variance)))
end

--- The p-norm; `p` is 2 by default, and may be 0 or math.huge.
---@param p? number
---@param d? integer
---@return gann.Tensor
function Tensor:norm(p, d) return core.norm(self, p or 2, axisOrAll(self, d)) end

--- The p-norm of the difference from another tensor.
---@param other gann.Tensor
---@param p? number
---@return gann.Tensor
function Tensor:dist(other, p) return gann.csub(self, other):norm(p) end

--- log(sum(exp(x))), without overflow.
---@param d? integer
---@return gann.Tensor
function Tensor:logsumexp(d) return core.logsumexp(self, axisOrAll(self, d)) end

local function extreme(x, d, largest)
  local values, indices = core.extreme(x, axisOrAll(x, d), largest)
  if d then return withIndices(values, indices) end
  return values:isFloating() and values or values:long()
end

--- The largest element; along an axis, also its index.
---@param d? integer
---@return gann.Tensor values, gann.Tensor indices
function Tensor:max(d) return extreme(self, d, true) end

--- The smallest element; along an axis, also its index.
---@param d? integer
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
  local values, indices = Tensor.sort(self, d, largest)
  return withIndices(values:narrow(d or -1, 1, k), indices:narrow(d or -1, 1, k))
end

--- The lower median along axis `d` (the last), and its index.
---@param d? integer
---@return gann.Tensor values, gann.Tensor indices
function Tensor:median(d)
  local values, indices = Tensor.sort(self, d)
  local middle = math.ceil(self:size(d or -1) / 2)
  return withIndices(values:narrow(d or -1, middle, 1), indices:narrow(d or -1, middle, 1))
end

--- Whether any element is not 0.
---@return boolean
function Tensor:any() return check.tensor('any: the argument', self):ne(0):sum():item() > 0 end

--- Whether no element is 0.
---@return boolean
function Tensor:all() return not check.tensor('all: the argument', self):eq(0):any() end

--- Whether two tensors have the same shape and elements.
---@param other gann.Tensor
---@return boolean
function Tensor:equal(other)
  return check.tensor('equal: the argument', self):isSameSizeAs(other) and self:eq(other):all()
end

gann.sum, gann.prod, gann.mean, gann.var, gann.std = Tensor.sum, Tensor.prod, Tensor.mean, Tensor.var, Tensor.std
gann.norm, gann.dist, gann.logsumexp, gann.cumsum = Tensor.norm, Tensor.dist, Tensor.logsumexp, Tensor.cumsum
gann.max, gann.min, gann.argmax, gann.argmin = Tensor.max, Tensor.min, Tensor.argmax, Tensor.argmin
gann.sort, gann.topk, gann.median = Tensor.sort, Tensor.topk, Tensor.median
gann.any, gann.all, gann.equal = Tensor.any, Tensor.all, Tensor.equal
