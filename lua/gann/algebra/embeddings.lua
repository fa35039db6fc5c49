-- Puts coordinates, (rows, ..., coordinates), into stacked multivectors, (blades * rows, ...), and takes them out.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'

---@class upstride.Algebra
local Algebra = {}

---@class gann.Frame
---@field blades integer[] where each coordinate goes
---@field signs? number[]

local function checkCoordinates(owner, values, count)
  local fits = check.tensor(owner .. ': the coordinates', values):dim() >= 2 and values:size(-1) == count
  errors.check(fits, '%s: the coordinates are %s, but must be (rows, ..., %d)', owner, values:size(), count)
  errors.check(values:isFloating(), '%s: the coordinates must be floating, not %s', owner, values:dtype())
  return values
end

local function signed(values, frame)
  return frame.signs and gann.cmul(values, gann.DoubleTensor(frame.signs):to(values:dtype(), values:device())) or values
end

-- From C, since gann.fit and gann.predict watch those calls to learn the algebra of a user's layer.
local function sizeOf(algebra) return core.algebra_blades(algebra.handle) end

local function bladesOf(frame, like) return gann.LongTensor(frame.blades):to(nil, like:device()) end

local function place(owner, algebra, frame, values)
  local shape = checkCoordinates(owner, values, #frame.blades):size()
  local count = values:nElement() / table.remove(shape)
  local columns = core.reshape(signed(values, frame), { count, #frame.blades })
  shape[1] = shape[1] * sizeOf(algebra)
  return core.reshape(core.segment_sum(columns:t(), bladesOf(frame, values), algebra.size), shape)
end

local function take(owner, algebra, frame, x)
  local split = core.split_blades(check.tensor(owner .. ': the input', x), sizeOf(algebra), owner)
  local order = {}
  for axis = 1, split:dim() do order[axis] = axis % split:dim() + 1 end
  return signed(split:index(1, bladesOf(frame, x)):permute(order), frame):contiguous()
end

local function frameOfGrade(owner, algebra, grade)
  grade = check.integer(owner .. ': the grade', grade, 0)
  local blades = {}
  for i, name in ipairs(algebra.blades) do
    if #name == grade then blades[#blades + 1] = i end
  end
  errors.check(blades[1], '%s: the algebra has no blade of grade %d', owner, grade)
  return { blades = blades }
end

--- Multivectors of one grade, from (rows, ..., the blades of that grade).
---@param values gann.Tensor
---@param grade integer
---@return gann.Tensor
function Algebra:embed(values, grade) return place('embed', self, frameOfGrade('embed', self, grade), values) end

--- The blades of one grade, as (rows, ..., their number).
---@param x gann.Tensor
---@param grade integer
---@return gann.Tensor
function Algebra:extract(x, grade) return take('extract', self, frameOfGrade('extract', self, grade), x) end

---@class gann.ProjectiveFrames
---@field plane gann.Frame the vectors, with e0 last
---@field point gann.Frame their duals, signed so that the last has the sign 1
---@field direction gann.Frame the same without the last

local projectiveFrames = setmetatable({}, { __mode = 'k' })

local function findFrames(algebra)
  local vectors, size = frameOfGrade('', algebra, 1).blades, algebra.size
  table.sort(vectors, function(i, j) return algebra.blades[i] < algebra.blades[j] end)
  local duals = gann.noGrad(algebra.dual, algebra, gann.eye(size):cpu():view(-1)):view(size, size):totable()
  local blades, signs = {}, {}
  for n, vector in ipairs(vectors) do
    for blade = 1, size do
      if duals[blade][vector] ~= 0 then blades[n], signs[n] = blade, duals[blade][vector] end
    end
  end
  local last = #vectors
  for n = 1, last do signs[n] = signs[n] * signs[last] end
  return {
    plane = { blades = vectors },
    point = { blades = blades, signs = signs },
    direction = { blades = { unpack(blades, 1, last - 1) }, signs = { unpack(signs, 1, last - 1) } },
  }
end

---@return gann.ProjectiveFrames
local function framesOf(owner, algebra)
  local p, q, r = unpack(algebra.signature)
  errors.check(r == 1 and p + q > 0 and algebra.size == 2 ^ (p + q + r),
    '%s needs a whole projective algebra, such as that of signature {3, 0, 1}', owner)
  projectiveFrames[algebra] = projectiveFrames[algebra] or findFrames(algebra)
  return projectiveFrames[algebra]
end

--- Projective points of weight 1, from (rows, ..., dimensions).
---@param positions gann.Tensor
---@return gann.Tensor
function Algebra:embedPoints(positions)
  local frame = framesOf('embedPoints', self).point
  local weights = checkCoordinates('embedPoints', positions, #frame.blades - 1):narrow(-1, 1, 1):detach():clone()
  return place('embedPoints', self, frame, gann.cat({ positions, weights:fill(1) }, -1))
end

--- The positions of projective points: their coordinates over their weights.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:extractPoints(x)
  local parts = take('extractPoints', self, framesOf('extractPoints', self).point, x)
  local dimensions = parts:size(-1) - 1
  return gann.cdiv(parts:narrow(-1, 1, dimensions), parts:narrow(-1, dimensions + 1, 1))
end

--- Directions, which translations leave alone: points of weight 0, from (rows, ..., dimensions).
---@param vectors gann.Tensor
---@return gann.Tensor
function Algebra:embedDirections(vectors)
  return place('embedDirections', self, framesOf('embedDirections', self).direction, vectors)
end

--- The coordinates of points, whatever their weights.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:extractDirections(x)
  return take('extractDirections', self, framesOf('extractDirections', self).direction, x)
end

--- The planes n . x + d = 0, from (rows, ..., dimensions + 1): the normal n, and then d.
---@param coefficients gann.Tensor
---@return gann.Tensor
function Algebra:embedPlanes(coefficients)
  return place('embedPlanes', self, framesOf('embedPlanes', self).plane, coefficients)
end

--- The normal and the offset of planes, as `embedPlanes` takes them.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:extractPlanes(x) return take('extractPlanes', self, framesOf('extractPlanes', self).plane, x) end

--- The versors by which `sandwich` moves points by these offsets, from (rows, ..., dimensions).
---@param offsets gann.Tensor
---@return gann.Tensor
function Algebra:translator(offsets)
  local vectors = framesOf('translator', self).plane.blades
  local frame = { blades = {}, signs = {} }
  for n = 1, #vectors - 1 do -- 1 + t e0 / 2, with the index of t raised by the metric
    local blade, sign = self:unitMultiplier(vectors[n], vectors[#vectors])
    frame.blades[n], frame.signs[n] = blade, sign * select(2, self:unitMultiplier(vectors[n], vectors[n])) / 2
  end
  local ones = checkCoordinates('translator', offsets, #frame.blades):narrow(-1, 1, 1):detach():clone():fill(1)
  return place('translator', self, frame, offsets) + self:embed(ones, 0)
end

--- The weights of projective points, as real numbers: the blade e123 in three dimensions.
---@param x gann.Tensor
---@return gann.Tensor
function Algebra:extractWeights(x)
  local blades = framesOf('extractWeights', self).point.blades
  local split = core.split_blades(check.tensor('extractWeights: the input', x), sizeOf(self), 'extractWeights')
  return split[blades[#blades]]
end

return Algebra
