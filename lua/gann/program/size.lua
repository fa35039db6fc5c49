-- Numbers that depend on the batch size. Wherever a program has a number, it may have a Size, base + slope * batch.
-- One that depends on it in any other way, or on the data, is NaN, which equals nothing.
local size = { UNKNOWN = 0 / 0 }

---@class program.Size
---@field base number
---@field slope number never 0
local Size = {}

--- A Size, or a plain number if the slope is 0.
---@param base number
---@param slope number
---@return any
function size.new(base, slope)
  if base ~= base or slope ~= slope then return size.UNKNOWN end
  return slope == 0 and base or setmetatable({ base = base, slope = slope }, Size)
end

---@param value any
---@return boolean
function size.varies(value) return getmetatable(value) == Size end

---@param value any
---@return boolean
function size.isUnknown(value) return value ~= value end

--- The base and the slope.
---@param value any a Size or a number
---@return number, number
function size.parts(value)
  if size.varies(value) then return value.base, value.slope end
  return value, 0
end

--- The number at a batch size.
---@param value any
---@param batch integer
---@return number
function size.at(value, batch) return size.varies(value) and value.base + value.slope * batch or value end

--- The product of entries `first` (1) to `last` (all) of a shape.
---@param shape any[]
---@param first? integer
---@param last? integer
---@return any
function size.product(shape, first, last)
  local product = 1
  for axis = first or 1, last or #shape do product = product * shape[axis] end
  return product
end

--- Whether two shapes are known to be equal at every batch size.
---@param a any[]
---@param b any[]
---@return boolean
function size.sameShape(a, b)
  for axis = 1, math.max(#a, #b) do
    if a[axis] ~= b[axis] then return false end
  end
  return true
end

--- A copy of a shape with another size on one axis.
---@param shape any[]
---@param axis integer from 1
---@param value any
---@return any[]
function size.with(shape, axis, value)
  local changed = { unpack(shape) }
  changed[axis] = value
  return changed
end

function Size.__add(a, b)
  local aBase, aSlope = size.parts(a)
  local bBase, bSlope = size.parts(b)
  return size.new(aBase + bBase, aSlope + bSlope)
end

function Size.__mul(a, b)
  if not size.varies(a) then a, b = b, a end
  return size.varies(b) and size.UNKNOWN or size.new(a.base * b, a.slope * b)
end

function Size.__div(a, b) return size.varies(b) and size.UNKNOWN or size.new(a.base / b, a.slope / b) end
function Size.__sub(a, b) return a + b * -1 end
function Size.__eq(a, b) return a.base == b.base and a.slope == b.slope end

return size
