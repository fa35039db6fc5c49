-- An algebra's functions on stacked tensors, (blades * rows, ...). Two operands have as many axes as each other, and
-- their samples broadcast.
local check = require 'gann.check'
local core = require 'gann.core'

---@class upstride.Algebra
local Algebra = {}

--- The part of grade k, with zeros in the other blades.
---@param x gann.Tensor
---@param k integer
---@return gann.Tensor
function Algebra:grade(x, k) return core.grade_part(self.handle, x, check.integer('grade: the grade', k, 0, 2 ^ 30)) end

--- Reverses the order of the vectors in each blade.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:reverse(x) return core.reverse_blades(self.handle, x) end

--- The Hodge dual, reverse(x) I. Where the pseudoscalar I squares to 0, a blade's dual is the blade whose outer product
--- with it, from the right, is I.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:dual(x) return core.dual(self.handle, x) end

--- The geometric product.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function Algebra:product(a, b) return core.geometric_mul(self.handle, a, b) end

--- The outer product, which keeps grade i + j of the product of grades i and j.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function Algebra:outer(a, b) return core.outer_product(self.handle, a, b) end

--- The inner product, which keeps grade |i - j| of the product of grades i and j.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function Algebra:inner(a, b) return core.inner_product(self.handle, a, b) end

--- dual(outer(dual(a), dual(b))): in projective algebra, the line through two points.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function Algebra:join(a, b) return core.regressive_product(self.handle, a, b) end

--- The scalar part of reverse(a) b, as real numbers: (rows, ...).
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function Algebra:dot(a, b) return core.scalar_product(self.handle, a, b) end

--- The root of |dot(x, x)|, as real numbers: (rows, ...).
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:norm(x) return core.multivector_norm(self.handle, x) end

--- x times real numbers, (rows, ...), such as those of `dot` and `norm`.
---@param x gann.Tensor
---@param factors gann.Tensor
---@return gann.Tensor
function Algebra:scale(x, factors)
  return core.scale_multivectors(self.handle, x, check.tensor('scale: the factors', factors))
end

--- x as a versor moves it: v x / v for a rotor. For an odd versor the odd grades of x change sign first, so that a
--- vector reflects in the plane that it is normal to.
---@param versor gann.Tensor
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:sandwich(versor, x) return core.sandwich(self.handle, versor, x) end

--- e^x. That of a bivector is a rotor: exp(-angle e12 / 2) turns e1 towards e2.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:exp(x) return core.multivector_exp(self.handle, x) end

return Algebra
