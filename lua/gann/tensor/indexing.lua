-- Reading and writing through index tensors and masks.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local views = require 'gann.tensor.views'

local axisOf, indicesFor, operand = base.axis, base.indicesFor, base.operand
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

--- A copy of the slices along axis `d` that an int64 vector, or a list, names.
---@param d integer
---@param indices gann.Tensor|integer[]
---@return gann.Tensor
function Tensor:index(d, indices) return core.index(self, axisOf(self, d), indicesFor(self, indices)) end

--- For axis 1, result[i][j] = x[indices[i][j]][j].
---@param d integer
---@param indices gann.Tensor
---@return gann.Tensor
function Tensor:gather(d, indices) return core.gather(self, axisOf(self, d), indices) end

local function scatter(x, d, indices, source, add)
  views.write(core.scatter_in_place, x, axisOf(x, d), indices, operand(x, source), add)
  return base.written(x)
end

--- In place; for axis 1, x[indices[i][j]][j] = source[i][j].
---@param d integer
---@param indices gann.Tensor
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:scatter(d, indices, source) return scatter(self, d, indices, source, false) end

--- In place; for axis 1, adds source[i][j] to x[indices[i][j]][j].
---@param d integer
---@param indices gann.Tensor
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:scatterAdd(d, indices, source) return scatter(self, d, indices, source, true) end

local function spread(x, d, indices) return core.spread_indices(x, axisOf(x, d), indicesFor(x, indices)) end

--- Overwrites the slices along axis `d` that `indices` names, with those of `source` or with a number.
---@param d integer
---@param indices gann.Tensor|integer[]
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:indexCopy(d, indices, source) return scatter(self, d, spread(self, d, indices), source, false) end
Tensor.indexFill = Tensor.indexCopy

--- Adds the slices of `source` to those along axis `d` that `indices` names.
---@param d integer
---@param indices gann.Tensor|integer[]
---@param source gann.Tensor|number
---@return gann.Tensor
function Tensor:indexAdd(d, indices, source) return scatter(self, d, spread(self, d, indices), source, true) end

--- The positions of the elements that are not 0, one a row.
---@return gann.Tensor
function Tensor:nonzero() return core.nonzero(self) end

--- `a` where the mask is not 0, and otherwise `b`. Either may be a number.
---@param mask gann.Tensor
---@param a gann.Tensor|number
---@param b gann.Tensor|number
---@return gann.Tensor
function gann.where(mask, a, b)
  check.tensor('where: the mask', mask)
  if type(a) == 'number' and type(b) == 'number' then a = gann.full({}, a, nil, mask:device()) end
  return core.where(mask, base.operands(a, b))
end

local function maskPositions(x, mask)
  return check.tensor('the mask', mask):expandAs(x):view(-1):nonzero():view(-1)
end

--- A vector of the elements where the mask, which broadcasts, is not 0.
---@param mask gann.Tensor
---@return gann.Tensor
function Tensor:maskedSelect(mask) return self:view(-1):index(1, maskPositions(self, mask)) end

--- Sets the elements where the mask, which broadcasts, is not 0.
---@param mask gann.Tensor
---@param value number
---@return gann.Tensor
function Tensor:maskedFill(mask, value)
  if not check.isScalar(value) then check.type('maskedFill: the value', value, 'number') end
  views.write(core.copy, self, gann.where(mask, operand(self, value), self))
  return base.written(self)
end

--- Sets the elements where the mask, which broadcasts, is not 0 to those of `source`, in order.
---@param mask gann.Tensor
---@param source gann.Tensor
---@return gann.Tensor
function Tensor:maskedCopy(mask, source)
  local values = check.tensor('maskedCopy: the source', source):view(-1)
  self:copy(core.scatter(self:view(-1), 0, maskPositions(self, mask), values, false))
  return base.written(self)
end
