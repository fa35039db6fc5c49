local cases = require 'tests.cases'
local nn = require 'gann.nn'
local upstride = require 'gann.upstride'

local complex, quaternion = upstride.type1, upstride.type2
local normal = cases.normal

-- The case of a layer, from its class and arguments.
local function layer(input, Class, ...)
  local arguments = { ... }
  return { false, input, layer = function() return Class(unpack(arguments)) end }
end

local function refusing(name, case)
  case.refuses = name
  return case
end

return {
  Linear = layer(normal('a', 5), nn.Linear, 5, 3),
  Dense = layer(normal(8, 'a'), quaternion.Dense, 3),
  Conv2D = layer(normal(4, 2, 'a', 'b'), complex.Conv2D, 2, { 3, 3 }, { padding = 'same' }),
  Conv2DTranspose = layer(normal(4, 2, 'a', 3), complex.Conv2DTranspose, 2, { 2, 3 }),
  MaxPooling = layer(normal(2, 'a', 4, 5), nn.SpatialMaxPooling, 2, 2),
  AveragePooling = layer(normal(2, 'a', 4, 5), nn.SpatialAveragePooling, 3, 3, 2, 2, 1, 1),
  ZeroPadding = layer(normal(2, 2, 'a', 'b'), nn.SpatialZeroPadding, 2, -1, -1, 0),
  UpSampling = layer(normal(2, 2, 'a', 'b'), complex.UpSampling2D, { 2, 3 }, { interpolation = 'bilinear' }),
  Dropout = layer(normal(4, 'a', 'b'), complex.Dropout, 0.3),
  ModReLU = layer(normal(8, 'a', 'b'), quaternion.ModReLU, { bias = -1.5 }),
  BatchNormalization = refusing('batch_norm', layer(normal(6, 3, 'a', 'b'), complex.BatchNormalization)),
}
