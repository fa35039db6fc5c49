-- gann.upstride: neural layers over geometric algebras, with the names and options of the UpStride engine.
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local layer = require 'gann.upstride.layer'
local options = require 'gann.options'

---@class upstride
local upstride = { Algebra = Algebra, initializers = require 'gann.upstride.initializers' }

local PARTS = {
  'activation', 'conversions', 'dropout', 'fourier', 'group_norm', 'linear', 'norms', 'pools', 'recurrent', 'shapes',
}

local CLASSES = {}
for _, part in ipairs(PARTS) do
  for name, Class in pairs(require('gann.upstride.' .. part)) do CLASSES[name] = Class end
end

--- Every layer, for one algebra. The option `data_format` is 'channels_first' or 'channels_last'.
---@param algebra upstride.Algebra
---@param given? {data_format: string}
---@return table<string, any>
function upstride.layers(algebra, given)
  local format = options.read('upstride.layers', given, { data_format = 'channels_first' }).data_format
  layer.isChannelsLast('upstride.layers', format)
  local space = { algebra = Algebra.check('upstride.layers', algebra), data_format = format }
  local layers = { algebra = algebra }
  for name, Class in pairs(CLASSES) do layers[name] = class.bind(Class, space) end
  return layers
end

--- The layers over real numbers.
upstride.type0 = upstride.layers(Algebra.REAL)
--- The layers over complex numbers.
upstride.type1 = upstride.layers(Algebra { signature = { 2, 0, 0 }, blades = { '', '12' } })
--- The layers over quaternions.
upstride.type2 = upstride.layers(Algebra { signature = { 3, 0, 0 }, blades = { '', '12', '23', '13' } })
--- The layers over all eight blades of Cl(3,0).
upstride.type3 = upstride.layers(Algebra { signature = { 3, 0, 0 } })

--- A layer's width under a factor: Python's width // factor, but at least 1.
---@param width integer
---@param factor number
---@return integer
function upstride.width(width, factor)
  width = check.integer('upstride.width: the width', width, 1)
  return math.max(math.floor(width / check.number('upstride.width: the factor', factor, 2 ^ -16)), 1)
end

--- The geometric product of each pair of elements of two stacked tensors, whose samples broadcast.
---@param algebra upstride.Algebra
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function upstride.cmul(algebra, a, b)
  return core.geometric_mul(Algebra.check('upstride.cmul', algebra).handle, a, b)
end

--- The product of matrices of multivectors: (blades * m, k) by (blades * k, n), or stacked batches of matrices.
---@param algebra upstride.Algebra
---@param a gann.Tensor
---@param b gann.Tensor
---@return gann.Tensor
function upstride.mm(algebra, a, b)
  return core.geometric_matmul(Algebra.check('upstride.mm', algebra).handle, a, b)
end

return require('gann.signatures').enforce('upstride.', upstride)
