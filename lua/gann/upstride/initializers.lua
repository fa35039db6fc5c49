-- First values for weights, by Keras's names.
--
-- An initialiser is function(shape, fanIn, fanOut, algebra), and returns a float32 tensor. The shape
-- has the blades first, and the fans count multivectors. Each blade of a geometric product sums
-- several real products, so the scaled initialisers divide their variance by that number: on a square
-- layer, He's doubles the variance of its input and Glorot's keeps it, in every algebra.
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'

local initializers = {}

---@alias upstride.Initializer fun(shape: integer[], fanIn: number, fanOut: number, algebra: any): gann.Tensor

-- For each blade of a weight, the share of the input's blades whose product with it is not zero.
local function bladeReach(algebra)
  local reach = {}
  for right = 1, algebra.size do
    reach[right] = 0
    for left = 1, algebra.size do
      reach[right] = reach[right] + math.abs(select(2, algebra:unitMultiplier(left, right))) / algebra.size
    end
  end
  return gann.Tensor(reach)
end

-- The real products in one blade of a geometric product, on average.
local function termCount(algebra) return bladeReach(algebra):sum():item() end

local function withFirst(shape, size) return { size, unpack(shape, 2) } end

-- Each draws values whose mean square, over all the blades, is 1.
local DISTRIBUTIONS = {}

function DISTRIBUTIONS.untruncated_normal(shape) return gann.randn(shape) end

function DISTRIBUTIONS.uniform(shape) return gann.zeros(shape):uniform(-math.sqrt(3), math.sqrt(3)) end

-- The deviation of a standard normal that is cut off at two.
local TRUNCATED_DEVIATION = 0.87962566103423978

function DISTRIBUTIONS.truncated_normal(shape)
  return gann.zeros(shape):truncatedNormal(0, 1 / TRUNCATED_DEVIATION)
end

-- A modulus with the chi distribution, which is Rayleigh's for two blades. Quaternions are
-- |w| (cos a + u sin a), for a uniform angle a and a random imaginary unit u (Gaudet and Maida).
-- Elsewhere the direction is uniform, which is a uniform phase for complex numbers (Trabelsi et al.).
function DISTRIBUTIONS.polar(shape, algebra)
  local normal = gann.randn(shape)
  if algebra.size ~= 4 or termCount(algebra) ~= 4 then return normal end
  local angle, imaginary = gann.rand(withFirst(shape, 1)) * (2 * math.pi), normal:narrow(1, 2, 3)
  local unit = gann.cdiv(imaginary, imaginary:norm(2, 1))
  return gann.cat({ gann.cos(angle), unit:cmul(gann.sin(angle)) }, 1):cmul(normal:norm(2, 1))
end

-- A random (rows, columns) matrix over the algebra, with orthonormal rows or columns, as
-- (blades, rows, columns). It is the polar factor of a normal one, taken as a real block matrix.
local function semiUnitary(rows, columns, algebra)
  local blades = algebra.size
  local normal, blocks = gann.randn(blades, rows, columns), gann.zeros(blades, rows, blades, columns)
  for left = 1, blades do
    for right = 1, blades do
      local blade, sign = algebra:unitMultiplier(left, right)
      if sign ~= 0 then blocks[left]:select(2, blade):copy(normal[right] * sign) end
    end
  end
  local u, _, v = gann.svd(blocks:view(blades * rows, blades * columns))
  return gann.mm(u:narrow(1, 1, rows), v:t()):view(rows, blades, columns):transpose(1, 2)
end

-- The same with the given shape, whose first `rowAxes` axes after the blades make the rows, scaled to
-- multiply a variance as much as values of mean square 1 would.
local function semiUnitaryDraw(shape, rowAxes, algebra)
  local sizes = { 1, 1 }
  for axis = 2, #shape do
    local side = axis <= rowAxes + 1 and 1 or 2
    sizes[side] = sizes[side] * shape[axis]
  end
  if sizes[1] * sizes[2] == 0 then return gann.zeros(shape), 1 end
  local matrix = semiUnitary(sizes[1], sizes[2], algebra):view(algebra.size, -1)
  local gain = gann.cmul(matrix, matrix):mean(2):dot(bladeReach(algebra)):item()
  return matrix:view(shape) * math.sqrt(termCount(algebra) / gain), math.max(sizes[1], sizes[2])
end

-- Filters as unlike each other as can be (Trabelsi et al.): one row for each pair of channels.
function DISTRIBUTIONS.independent(shape, algebra)
  return (semiUnitaryDraw(shape, math.min(#shape - 2, 2), algebra))
end

local FANS = {
  fan_in = function(fanIn) return fanIn end,
  fan_out = function(_, fanOut) return fanOut end,
  fan_avg = function(fanIn, fanOut) return (fanIn + fanOut) / 2 end,
}

--- Keras's VarianceScaling: weights under which a layer multiplies its input's variance by `scale`.
---@param scale number
---@param mode 'fan_in'|'fan_out'|'fan_avg'
---@param distribution 'uniform'|'truncated_normal'|'untruncated_normal'|'polar'|'independent'
---@return upstride.Initializer
function initializers.varianceScaling(scale, mode, distribution)
  scale = check.number('varianceScaling: the scale', scale, 0)
  local fan = check.choice('varianceScaling: the mode', mode, FANS)
  local draw = check.choice('varianceScaling: the distribution', distribution, DISTRIBUTIONS)
  return function(shape, fanIn, fanOut, algebra)
    return draw(shape, algebra) * math.sqrt(scale / (math.max(fan(fanIn, fanOut), 1) * termCount(algebra)))
  end
end

--- One value, in every blade.
---@param value number
---@return upstride.Initializer
function initializers.constant(value)
  value = check.number('constant: the value', value)
  return function(shape) return gann.full(shape, value) end
end

local NAMED = {
  zeros = initializers.constant(0),
  ones = initializers.constant(1),
  random_normal = function(shape) return gann.zeros(shape):normal(0, 0.05) end,
  random_uniform = function(shape) return gann.zeros(shape):uniform(-0.05, 0.05) end,
  truncated_normal = function(shape) return gann.zeros(shape):truncatedNormal(0, 0.05) end,
  variance_scaling = initializers.varianceScaling(1, 'fan_in', 'truncated_normal'),
}

for name, rule in pairs { he = { 2, 'fan_in' }, glorot = { 1, 'fan_avg' }, lecun = { 1, 'fan_in' } } do
  local scale, mode = unpack(rule)
  NAMED[name] = initializers.varianceScaling(scale, mode, 'polar')
  NAMED[name .. '_normal'] = initializers.varianceScaling(scale, mode, 'truncated_normal')
  NAMED[name .. '_uniform'] = initializers.varianceScaling(scale, mode, 'uniform')
  NAMED[name .. '_independent'] = initializers.varianceScaling(scale, mode, 'independent')
end

function NAMED.orthogonal(shape, _, _, algebra)
  local weight, longerSide = semiUnitaryDraw(shape, 1, algebra)
  return weight * math.sqrt(1 / (longerSide * termCount(algebra)))
end

function NAMED.identity(shape)
  errors.check(#shape == 3, "the initializer 'identity' is only for the weight of a Dense layer")
  local weight = gann.zeros(shape)
  weight[1]:copy(gann.eye(shape[2], shape[3]))
  return weight
end

--- The initialiser of that name. A function is one already, and its result is checked.
---@param initializer string|upstride.Initializer
---@return upstride.Initializer
function initializers.get(initializer)
  if type(initializer) ~= 'function' then return check.choice('an initializer', initializer, NAMED) end
  return function(shape, ...)
    local values = check.tensor("the initializer's result", initializer(shape, ...))
    local made, wanted = table.concat(values:size(), 'x'), table.concat(shape, 'x')
    errors.check(made == wanted, 'the initializer made a tensor of %s, not %s', made, wanted)
    return values:detach():float():clone()
  end
end

--- The initialiser of a parameter that an option can switch off. If that is off, any but the default is refused.
---@param owner string for messages
---@param chosen table<string, any> the layer's options
---@param name string the initialiser's option
---@param switch string
---@param default string
---@return upstride.Initializer?
function initializers.optional(owner, chosen, name, switch, default)
  if chosen[switch] then return initializers.get(chosen[name]) end
  errors.check(chosen[name] == default or check.isLenient, '%s: %s has nothing to fill, since %s is false', owner, name,
    switch)
end

return initializers
