-- Gives tensors their methods and operators, and returns the functions that go with them.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local format = require 'gann.tensor.print'
local signatures = require 'gann.signatures'
local subscripts = require 'gann.tensor.subscripts'
require 'gann.tensor.attention'
require 'gann.tensor.autograd'
require 'gann.tensor.create'
require 'gann.tensor.einsum'
require 'gann.tensor.elementwise'
require 'gann.tensor.fourier'
require 'gann.tensor.function'
require 'gann.tensor.gradcheck'
require 'gann.tensor.indexing'
require 'gann.tensor.lines'
require 'gann.tensor.matrix'
require 'gann.tensor.rearrange'
require 'gann.tensor.reduce'
require 'gann.tensor.sets'
require 'gann.tensor.shape'
require 'gann.tensor.torch7'

local Tensor, gann, isTensor = base.Tensor, base.gann, handles.isTensor

signatures.enforce('gann.Tensor:', Tensor)
signatures.enforce('gann.', gann)
require('gann.absent').advise('gann.Tensor:', Tensor)

local function number(value) return isTensor(value) and value:item() or value end

local function hasAxes(value) return isTensor(value) and core.ndim(value) > 0 end

local function text(value)
  if not isTensor(value) then return tostring(value) end
  return core.C.gann_is_live(value) and format(value) or '[a tensor that gann.scope released]'
end

-- Both x.new(...), as in Torch7, and x:new(...).
local function constructorLike(x)
  return function(...)
    if select('#', ...) > 1 and rawequal(..., x) then return Tensor.new(...) end
    return Tensor.new(x, ...)
  end
end

local function isNumber(value) return type(value) == 'number' or check.isScalar(value) end

local function equal(a, b)
  if type(a) == 'number' or type(b) == 'number' or isNumber(a) and isNumber(b) then return number(a) == number(b) end
  if not (isTensor(a) and isTensor(b)) then return false end
  if (isNumber(a) or isNumber(b)) and core.numel(a) == core.numel(b) then return a:item() == b:item() end
  return rawequal(a, b) or core.is_same_view(a, b)
end

ffi.metatype(handles.ctype, {
  __index = function(x, key)
    if type(key) == 'string' then return key == 'new' and constructorLike(x) or Tensor[key] end
    return subscripts.read(x, key)
  end,
  __newindex = function(x, key, value)
    errors.check(type(key) ~= 'string', 'a tensor has no fields to set')
    subscripts.write(x, key, value)
  end,
  __add = function(a, b) return gann.add(a, b) end,
  __sub = function(a, b) return gann.csub(a, b) end,
  __mul = function(a, b) return hasAxes(a) and hasAxes(b) and gann.mm(a, b) or gann.cmul(a, b) end,
  __div = gann.cdiv,
  __mod = gann.remainder,
  __pow = gann.pow,
  __unm = function(x) return gann.neg(x) end,
  __len = function(x) return x:size() end,
  __eq = equal, -- tensors with axes are equal if they are the same view
  __lt = function(a, b) return number(a) < number(b) end,
  __le = function(a, b) return number(a) <= number(b) end,
  __concat = function(a, b) return text(check.plain(a)) .. text(check.plain(b)) end,
  __tostring = text,
})

return gann
