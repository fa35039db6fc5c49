-- Linear algebra.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'

---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

--- The product of matrices, vectors, or two batches of matrices; the same as a * b.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function gann.mm(a, b) return core.matmul(a, b) end
gann.mv, gann.bmm = gann.mm, gann.mm

--- x:mm(b) is the new product x b, and x:mm(a, b) sets x to a b.
---@param a gann.Tensor
---@param b? gann.Tensor
---@return gann.Tensor
function Tensor:mm(a, b) return b and base.setTo(self, core.matmul(a, b)) or core.matmul(self, a) end
Tensor.mv, Tensor.bmm = Tensor.mm, Tensor.mm

local function hasAxes(value) return handles.isTensor(value) and core.ndim(value) > 0 end

-- Reads ([beta,] [m,] [alpha,] a, b). Only a method may leave out m, and it is then `default`.
local function readAddmm(default, ...)
  local given = {}
  for i = 1, select('#', ...) do given[#given + 1] = select(i, ...) end
  errors.check(#given >= (default and 2 or 3), 'addmm: takes ([beta,] m, [alpha,] a, b)')
  local b, a = table.remove(given), table.remove(given)
  local place = hasAxes(given[2]) and 2 or (hasAxes(given[1]) or not default) and 1
  local beta, m, alpha, surplus
  if place then
    beta, m, alpha, surplus = given[place - 1], given[place], given[place + 1], given[place + 2]
  else
    beta, m, alpha, surplus = given[#given - 1], default, given[#given], given[3]
  end
  errors.check(not (surplus or hasAxes(beta) or hasAxes(alpha)), 'addmm: takes ([beta,] m, [alpha,] a, b), where beta '
    .. 'and alpha are numbers; for a result in a tensor of yours, write result:addmm(...)')
  return beta or 1, m, alpha or 1, a, b
end

-- As in BLAS, a beta of 0 leaves m unread.
local function sumWithProduct(beta, m, alpha, product)
  if type(beta) == 'number' and beta == 0 then m, beta = base.operand(product, m):detach():clone():zero(), 1 end
  return gann.add(rawequal(beta, 1) and m or gann.cmul(m, beta), alpha, product)
end

--- beta m + alpha a b, for a matrix a, and a matrix or vector b: addmm([beta,] m, [alpha,] a, b).
---@return gann.Tensor
function gann.addmm(first, second, third, fourth, fifth)
  local beta, m, alpha, a, b = readAddmm(nil, first, second, third, fourth, fifth)
  return sumWithProduct(beta, m, alpha, core.matmul(a, b))
end

--- x:addmm([beta,] m, [alpha,] a, b) sets x to beta m + alpha a b. In x:addmm([[beta,] alpha,] a, b), m is x.
---@return gann.Tensor
function Tensor:addmm(first, second, third, fourth, fifth)
  local function apart(value) return rawequal(value, self) and core.before_overwrite(self) or value end
  local beta, m, alpha, a, b = readAddmm(self, first, second, third, fourth, fifth)
  local product = core.matmul(apart(a), apart(b))
  if rawequal(m, self) and rawequal(beta, 1) then
    return self:add(check.isScalar(alpha) and alpha or check.type('addmm: alpha', alpha, 'number'), product)
  end
  return base.setTo(self, sumWithProduct(beta, apart(m), alpha, product))
end

--- `addmm` with a vector b.
gann.addmv, Tensor.addmv = gann.addmm, Tensor.addmm

--- The sum of the products of two tensors' elements.
---@param other gann.Tensor
---@return gann.Tensor
function Tensor:dot(other) return core.matmul(core.reshape(self, { -1 }), core.reshape(other, { -1 })) end
gann.dot = Tensor.dot

--- The outer product of two vectors.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function gann.ger(a, b)
  errors.check(core.ndim(a) == 1 and core.ndim(b) == 1, 'ger: needs two vectors')
  return gann.cmul(a:unsqueeze(2), b)
end

-- x where `compare` holds between each column's number and its row's plus k, and 0 elsewhere.
local function triangle(name, x, k, compare)
  local axes = core.ndim(x)
  errors.check(axes >= 2, '%s: needs a matrix or a batch of them, not a tensor of %d axes', name, axes)
  local rows, columns = x:size(axes - 1), x:size(axes)
  if core.numel(x) == 0 then return x:clone() end
  -- The mask is constant along diagonals, so its rows are windows on one line, from the last to the first.
  local line = compare(gann.range(1 - rows, columns - 1, 1, 'int64'), check.integer(name .. ': k', k or 0))
  return gann.where(line:to(nil, x:device()):unfold(1, columns, 1):flip(1), x, 0)
end

--- A copy of a matrix, or of a batch, with zeros above diagonal `k` (0).
---@param k? integer
---@return gann.Tensor
function Tensor:tril(k) return triangle('tril', self, k, gann.le) end

--- A copy of a matrix, or of a batch, with zeros below diagonal `k` (0).
---@param k? integer
---@return gann.Tensor
function Tensor:triu(k) return triangle('triu', self, k, gann.ge) end

-- A view where the matrix, or its transpose, is contiguous.
local function diagonal(x)
  local side = math.min(x:size(1), x:size(2))
  local rows = core.narrow(x, 0, 0, side)
  if not rows:isContiguous() then rows = core.narrow(rows, 1, 0, side):t() end
  return core.every(core.reshape(rows, { -1 }), 0, rows:size(2) + 1)
end

--- A matrix's diagonal, or the diagonal matrix of a vector.
---@param k? 0 only the main diagonal
---@return gann.Tensor
function Tensor:diag(k)
  errors.check(not k or k == 0, 'diag: takes only the main diagonal; narrow the matrix for another')
  if core.ndim(self) == 1 then
    local side = self:size(1)
    return gann.pad(self:unsqueeze(2), { { 0, side } }):reshape(-1):narrow(1, 1, side * side):view(side, side)
  end
  errors.check(self:dim() == 2, 'diag: needs a vector or a matrix, not a tensor of %d axes', self:dim())
  return diagonal(self):clone()
end

--- The sum of a matrix's diagonal.
---@return gann.Tensor
function Tensor:trace()
  errors.check(core.ndim(self) == 2, 'trace: needs a matrix, not a tensor of %d axes', self:dim())
  return diagonal(self):sum()
end

gann.tril, gann.triu, gann.diag, gann.trace = Tensor.tril, Tensor.triu, Tensor.diag, Tensor.trace

--- The thin factors of a = q r.
---@param a gann.Tensor
---@return gann.Tensor q, gann.Tensor r
function gann.qr(a) return core.qr(a) end

--- The thin factors of a = u diag(s) v', with s descending.
---@param a gann.Tensor
---@return gann.Tensor u, gann.Tensor s, gann.Tensor v
function gann.svd(a) return core.svd(a) end

--- The ascending eigenvalues of a symmetric matrix, and its eigenvectors as columns: a = v diag(w) v'.
---@param a gann.Tensor
---@return gann.Tensor w, gann.Tensor v
function gann.eigh(a) return core.eigh(a) end

--- The lower triangular l for which l l' is the positive definite matrix a.
---@param a gann.Tensor
---@return gann.Tensor
function gann.cholesky(a) return core.cholesky(a) end

--- The x for which a x = b, where b holds matrices or vectors. Batch axes broadcast.
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function gann.solve(a, b) return core.solve(a, b) end

--- `gann.solve(a, b)`, with Torch7's name and order.
---@param b gann.Tensor
---@param a gann.Tensor
---@return gann.Tensor
function gann.gesv(b, a) return core.solve(a, b) end

--- The inverse of a square matrix.
---@param a gann.Tensor
---@return gann.Tensor
function gann.inverse(a) return core.inverse(a) end

--- The determinant of a square matrix.
---@param a gann.Tensor
---@return gann.Tensor
function gann.det(a) return core.det(a) end

--- The determinant's sign, and the logarithm of its absolute value, which does not overflow.
---@param a gann.Tensor
---@return gann.Tensor sign, gann.Tensor logarithm
function gann.slogdet(a) return core.slogdet(a) end
