-- Functions of whole lines of a tensor, and of pairs of tensors. Each makes a new tensor, as a method too.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local options = require 'gann.options'

---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

--- e^x over its sum along axis `d` (the last).
---@param d? integer
---@return gann.Tensor
function Tensor:softmax(d) return core.softmax(self, base.axis(self, d or -1), false) end

--- The logarithm of `softmax`, without its underflow.
---@param d? integer
---@return gann.Tensor
function Tensor:logSoftmax(d) return core.softmax(self, base.axis(self, d or -1), true) end

--- The product of the matrices in the last two axes, or with a vector; the same as a * b. The leading axes broadcast.
---@param other gann.Tensor
---@return gann.Tensor
function Tensor:matmul(other) return core.matmul(self, other) end

--- The cross products of vectors of size 3 along axis `d`; the other axes broadcast. `d` may be left out if just one
--- axis has that size.
---@param other gann.Tensor
---@param d? integer
---@return gann.Tensor
function Tensor:cross(other, d)
  local larger, smaller = self, check.tensor('cross: the second tensor', other)
  if core.ndim(self) < other:dim() then larger, smaller = other, self end
  if d then return core.cross(self, other, base.axis(larger, d)) end
  for axis = -smaller:dim(), -1 do
    if larger:size(axis) == 3 and smaller:size(axis) == 3 then
      errors.check(not d, 'cross: name the axis, since several of %s have the size 3', larger:size())
      d = axis
    end
  end
  return core.cross(self, other, base.axis(larger, d or -1))
end

--- Whether |x - other| <= atol + rtol |other| throughout. The shapes broadcast. By default `rtol` is 1e-5, `atol` is
--- 1e-8, and NaN is close to nothing.
---@param other gann.Tensor|number
---@param settings? {rtol: number?, atol: number?, equal_nan: boolean?}
---@return boolean
function Tensor:allclose(other, settings)
  local chosen = options.read('allclose', settings, { rtol = 1e-5, atol = 1e-8, equal_nan = false })
  local rtol, atol = check.number('allclose: rtol', chosen.rtol, 0), check.number('allclose: atol', chosen.atol, 0)
  local a = core.detach(self)
  if not a:isFloating() then a = a:double() end
  local b = type(other) == 'number' and base.operand(a, other) or core.detach(other)
  if b:dtype() ~= a:dtype() then a, b = a:double(), b:double() end
  while a:dim() < b:dim() do a = a:unsqueeze(1) end
  while b:dim() < a:dim() do b = b:unsqueeze(1) end
  -- Beside an infinity, the excess is infinite or NaN.
  local close = (a - b):abs():add(-rtol, gann.abs(b)):le(atol):cmax(a:eq(b))
  if chosen.equal_nan then close:cmax(gann.cmul(a:ne(a), b:ne(b))) end
  return close:all()
end

gann.softmax, gann.logSoftmax, gann.allclose = Tensor.softmax, Tensor.logSoftmax, Tensor.allclose
gann.matmul, gann.cross = Tensor.matmul, Tensor.cross
