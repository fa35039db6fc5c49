-- Elementwise maths. gann.f(x) makes a new tensor, x:f() works in place, and y:f(x) sets y to f(x).
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local recording = require 'gann.recording'
local views = require 'gann.tensor.views'

local C, isScalar, operand, setTo, written = core.C, check.isScalar, base.operand, base.setTo, base.written
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

---@alias gann.Operand gann.Tensor|number

-- An operand of an operation whose result will overwrite x.
local function apartFrom(x, value) return rawequal(x, value) and core.before_overwrite(x) or value end

local function isByte(number) return number >= 0 and number <= 255 and number % 1 == 0 end

local ON_INTEGERS = {
  [C.GANN_NEG] = true, [C.GANN_ABS] = true, [C.GANN_SIGN] = true, [C.GANN_FLOOR] = true, [C.GANN_CEIL] = true,
  [C.GANN_ROUND] = true, [C.GANN_TRUNC] = true,
}

-- A count, such as mask:sum(), in a dtype that can hold a function of it.
local function widened(x, dtype) return isScalar(x) and not x:isFloating() and x:to(dtype) or x end

---@return fun(x: gann.Tensor): gann.Tensor
---@return fun(self: gann.Tensor, source?: gann.Tensor): gann.Tensor
local function unary(op)
  local dtype = ON_INTEGERS[op] and 'int64' or 'float64'
  local function new(x) return core.unary(op, widened(x, dtype), 0, 0) end
  return new, function(self, source)
    if source then return setTo(self, new(apartFrom(self, source))) end
    views.write(core.unary_in_place, self, op, 0, 0)
    return written(self)
  end
end

-- A mask in the dtype of the floats, or of the number beyond its own range, that it multiplies.
local function asFactor(x, other)
  if not handles.isTensor(x) or C.gann_dtype_of(x) ~= C.GANN_UINT8 or isScalar(x) then return x end
  if type(other) == 'number' then return isByte(other) and x or x:float() end
  return handles.isTensor(other) and other:isFloating() and x:to(other:dtype()) or x
end

local FRACTIONAL = { [C.GANN_DIV] = true, [C.GANN_POW] = true, [C.GANN_ATAN2] = true }

local function combine(op, a, b, alpha)
  if op == C.GANN_MUL then a, b = asFactor(a, b), asFactor(b, a) end
  a, b = base.operands(a, b)
  if FRACTIONAL[op] and isScalar(a) and isScalar(b) then a, b = widened(a, 'float64'), widened(b, 'float64') end
  return core.binary(op, a, b, alpha)
end

local function combineInPlace(x, op, b, alpha)
  local dtype = isScalar(x) and core.dtype_of(x)
  if dtype == C.GANN_UINT8 or dtype == C.GANN_INT64 and op == C.GANN_DIV then
    return x:fill(combine(op, x, b, alpha):item()) -- which refuses a number that x cannot hold
  end
  views.write(core.binary_in_place, x, op, operand(x, op == C.GANN_MUL and asFactor(b, x) or b), alpha)
  return written(x)
end

---@return fun(a: gann.Operand, b: gann.Operand): gann.Tensor
---@return fun(self: gann.Tensor, a: gann.Operand, b?: gann.Operand): gann.Tensor
local function binary(op)
  local function new(a, b) return combine(op, a, b, 1) end
  return new, function(self, a, b)
    if b then return setTo(self, new(apartFrom(self, a), apartFrom(self, b))) end
    return combineInPlace(self, op, a, 1)
  end
end

-- factor * b, as a number and an operand. A factor with a history keeps it.
local function scaled(factor, b, overwritten)
  if base.isLearned(factor) then
    return 1, combine(C.GANN_MUL, apartFrom(overwritten, factor), apartFrom(overwritten, b), 1)
  end
  return check.type('the factor', factor, 'number'), b
end

-- Takes (a, b) or (a, factor, b); the method also takes those without `a`.
---@return fun(a: gann.Operand, b: gann.Operand, c?: gann.Tensor): gann.Tensor
---@return fun(self: gann.Tensor, a: gann.Operand, b?: gann.Operand, c?: gann.Tensor): gann.Tensor
local function addition(sign)
  local function sum(a, b, c, overwritten)
    if not c then return combine(C.GANN_ADD, a, b, sign) end
    local factor, term = scaled(b, c, overwritten)
    return combine(C.GANN_ADD, factor % 1 == 0 and a or widened(a, 'float64'), term, sign * factor)
  end
  return function(a, b, c) return sum(a, b, c) end, function(self, a, b, c)
    if not b then return combineInPlace(self, C.GANN_ADD, a, sign) end
    local hasFactor = type(a) == 'number' or isScalar(a) and core.numel(self) > 0
    if c or not hasFactor then return setTo(self, sum(a, b, c, self)) end
    local factor, term = scaled(a, b, self)
    return combineInPlace(self, C.GANN_ADD, term, sign * factor)
  end
end

-- An integer tensor may be compared with a number that it could not hold.
local function ableToHold(x, other)
  if not handles.isTensor(x) or x:isFloating() then return x end
  if not isScalar(other) then return type(other) == 'number' and not isByte(other) and x:double() or x end
  if other:isFloating() then return x:double() end
  return other:dtype() == 'int64' and x:long() or x
end

-- Torch7 pairs the elements of (B, 1) and (B), as in select(2, scores:max(2)):eq(labels). Broadcast, they would
-- count B^2 pairs. A tensor against another view of itself is meant to, as is one that was made a column.
local function refuseAllPairs(a, b)
  if not (handles.isTensor(a) and handles.isTensor(b)) or core.ndim(a) == core.ndim(b) then return end
  if core.numel(a) ~= core.numel(b) or core.numel(a) <= 1 or C.gann_data(a) == C.gann_data(b) then return end
  if views.columns[a:dim() > b:dim() and a or b] then return end
  for d = -math.min(a:dim(), b:dim()), -1 do
    if a:size(d) ~= b:size(d) and (a:size(d) == 1 or b:size(d) == 1) then
      errors.raise('comparing %s with %s would pair each element with many; use a:viewAs(b) to pair them in order, '
        .. 'or give both as many axes to broadcast', a:size(), b:size())
    end
  end
end

---@return fun(a: gann.Operand, b: gann.Operand): gann.Tensor
---@return fun(self: gann.Tensor, b: gann.Operand): gann.Tensor
local function comparison(op)
  local function compare(a, b)
    if op == C.GANN_EQ or op == C.GANN_NE then refuseAllPairs(a, b) end
    return combine(op, ableToHold(a, b), ableToHold(b, a), 1)
  end
  return compare, compare
end

--- -x.
gann.neg, Tensor.neg = unary(C.GANN_NEG)
--- The absolute value.
gann.abs, Tensor.abs = unary(C.GANN_ABS)
--- The sign: -1, 0 or 1.
gann.sign, Tensor.sign = unary(C.GANN_SIGN)
--- Rounds down.
gann.floor, Tensor.floor = unary(C.GANN_FLOOR)
--- Rounds up.
gann.ceil, Tensor.ceil = unary(C.GANN_CEIL)
--- Rounds to the nearest whole number, halves away from zero.
gann.round, Tensor.round = unary(C.GANN_ROUND)
--- Rounds towards zero.
gann.trunc, Tensor.trunc = unary(C.GANN_TRUNC)
--- The square root.
gann.sqrt, Tensor.sqrt = unary(C.GANN_SQRT)
--- 1 / sqrt(x).
gann.rsqrt, Tensor.rsqrt = unary(C.GANN_RSQRT)
--- e^x.
gann.exp, Tensor.exp = unary(C.GANN_EXP)
--- e^x - 1.
gann.expm1, Tensor.expm1 = unary(C.GANN_EXPM1)
--- The natural logarithm.
gann.log, Tensor.log = unary(C.GANN_LOG)
--- log(1 + x).
gann.log1p, Tensor.log1p = unary(C.GANN_LOG1P)
--- The sine.
gann.sin, Tensor.sin = unary(C.GANN_SIN)
--- The cosine.
gann.cos, Tensor.cos = unary(C.GANN_COS)
--- The tangent.
gann.tan, Tensor.tan = unary(C.GANN_TAN)
--- The inverse sine.
gann.asin, Tensor.asin = unary(C.GANN_ASIN)
--- The inverse cosine.
gann.acos, Tensor.acos = unary(C.GANN_ACOS)
--- The inverse tangent.
gann.atan, Tensor.atan = unary(C.GANN_ATAN)
--- The hyperbolic sine.
gann.sinh, Tensor.sinh = unary(C.GANN_SINH)
--- The hyperbolic cosine.
gann.cosh, Tensor.cosh = unary(C.GANN_COSH)
--- The hyperbolic tangent.
gann.tanh, Tensor.tanh = unary(C.GANN_TANH)
--- The error function.
gann.erf, Tensor.erf = unary(C.GANN_ERF)
--- The logarithm of the gamma function's magnitude.
gann.lgamma, Tensor.lgamma = unary(C.GANN_LGAMMA)
--- 1 / (1 + e^-x).
gann.sigmoid, Tensor.sigmoid = unary(C.GANN_SIGMOID)

--- a + b, or a + factor * b. As a method: x:add(b), x:add(factor, b) or x:add(a, b).
gann.add, Tensor.add = addition(1)
--- a - b, with the forms of `add`.
gann.csub, Tensor.csub = addition(-1)
--- The elementwise product. A uint8 mask may multiply floats.
gann.cmul, Tensor.cmul = binary(C.GANN_MUL)
--- The elementwise quotient; integers with axes round towards zero.
gann.cdiv, Tensor.cdiv = binary(C.GANN_DIV)
--- The remainder, with the divisor's sign.
gann.remainder, Tensor.remainder = binary(C.GANN_MOD)
--- The elementwise larger.
gann.cmax, Tensor.cmax = binary(C.GANN_MAXIMUM)
--- The elementwise smaller.
gann.cmin, Tensor.cmin = binary(C.GANN_MINIMUM)
--- The elementwise power.
gann.cpow, Tensor.cpow = binary(C.GANN_POW)
--- The angle of the point (b, a).
gann.atan2, Tensor.atan2 = binary(C.GANN_ATAN2)
--- a - b.
gann.sub = gann.csub
--- The product with a number.
gann.mul, Tensor.mul = gann.cmul, Tensor.cmul
--- The quotient by a number.
gann.div, Tensor.div = gann.cdiv, Tensor.cdiv

--- A new uint8 mask of a == b.
gann.eq, Tensor.eq = comparison(C.GANN_EQ)
--- A new uint8 mask of a ~= b.
gann.ne, Tensor.ne = comparison(C.GANN_NE)
--- A new uint8 mask of a < b.
gann.lt, Tensor.lt = comparison(C.GANN_LT)
--- A new uint8 mask of a <= b.
gann.le, Tensor.le = comparison(C.GANN_LE)
--- A new uint8 mask of a > b.
gann.gt, Tensor.gt = comparison(C.GANN_GT)
--- A new uint8 mask of a >= b.
gann.ge, Tensor.ge = comparison(C.GANN_GE)

local function magnitude(x) return core.unary(C.GANN_ABS, core.detach(x), 0, 0) end

--- A new uint8 mask of the elements that are NaN.
---@return gann.Tensor
function Tensor:isnan() return core.binary(C.GANN_NE, self, self, 1) end

--- A new uint8 mask of the elements that are infinite.
---@return gann.Tensor
function Tensor:isinf()
  if not check.tensor('isinf: the argument', self):isFloating() then return self:isnan() end
  return magnitude(self):eq(math.huge)
end

--- A new uint8 mask of the elements that are neither infinite nor NaN.
---@return gann.Tensor
function Tensor:isfinite()
  if not check.tensor('isfinite: the argument', self):isFloating() then return self:eq(self) end
  return magnitude(self):lt(math.huge)
end

gann.isnan, gann.isinf, gann.isfinite = Tensor.isnan, Tensor.isinf, Tensor.isfinite

--- x^power.
---@param x gann.Operand
---@param power gann.Operand
---@return gann.Tensor
function gann.pow(x, power)
  if type(power) ~= 'number' then return gann.cpow(x, power) end
  return core.unary(C.GANN_POWER, widened(x, 'float64'), power, 0)
end

--- Raises to a power in place; y:pow(x, power) sets y to x^power.
---@param power gann.Operand
---@param second? gann.Operand
---@return gann.Tensor
function Tensor:pow(power, second)
  if second then return setTo(self, gann.pow(apartFrom(self, power), second)) end
  if type(power) ~= 'number' then return self:cpow(power) end
  views.write(core.unary_in_place, self, C.GANN_POWER, power, 0)
  return written(self)
end

--- x limited to the range from `low` to `high`.
---@param x gann.Tensor
---@param low number
---@param high number
---@return gann.Tensor
function gann.clamp(x, low, high)
  if base.isLearned(low) or base.isLearned(high) then return gann.cmin(gann.cmax(x, low), high) end
  return core.unary(C.GANN_CLAMP, widened(x, 'float64'), low, high)
end

--- Limits to the range from `low` to `high`, in place.
---@param low number
---@param high number
---@return gann.Tensor
function Tensor:clamp(low, high)
  if base.isLearned(low) or base.isLearned(high) then return self:cmax(low):cmin(high) end
  views.write(core.unary_in_place, self, C.GANN_CLAMP, low, high)
  return written(self)
end

-- Whether x + term may overwrite the term. A program's calls must not depend on sizes and strides.
local function canHoldSum(term, x)
  return not recording.observer and handles.isTensor(x) and x:isFloating() and x:dtype() == term:dtype()
    and x:isSameSizeAs(term) and x:isContiguous() and term:isContiguous()
end

---@return fun(x: gann.Tensor, factor: gann.Operand, a: gann.Tensor, b?: gann.Tensor): gann.Tensor
---@return fun(self: gann.Tensor, factor: gann.Operand, a: gann.Tensor, b?: gann.Tensor): gann.Tensor
local function addingResultOf(fn)
  local function term(x, factor, a, b)
    if not b then factor, a, b = 1, factor, a end
    return factor, fn(apartFrom(x, a), apartFrom(x, b))
  end
  local function new(x, factor, a, b)
    factor, a = term(nil, factor, a, b)
    return rawequal(factor, 1) and canHoldSum(a, x) and a:add(x) or gann.add(x, factor, a)
  end
  return new, function(self, factor, a, b)
    factor, a = term(self, factor, a, b)
    return self:add(isScalar(factor) and factor or check.type('the factor', factor, 'number'), a)
  end
end

--- x + [factor] a b, elementwise.
gann.addcmul, Tensor.addcmul = addingResultOf(gann.cmul)
--- x + [factor] a / b, elementwise.
gann.addcdiv, Tensor.addcdiv = addingResultOf(gann.cdiv)
