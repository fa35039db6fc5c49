local cases = require 'tests.cases'
local nn = require 'gann.nn'
local upstride = require 'gann.upstride'

local complex, quaternion = upstride.type1, upstride.type2
local layer, normal = cases.layer, cases.normal

return {
  MaxPooling = layer(normal(2, 'a', 4, 5), nn.SpatialMaxPooling, 2, 2),
  AveragePooling = layer(normal(2, 'a', 4, 5), nn.SpatialAveragePooling, 3, 3, 2, 2, 1, 1),
  ModulusPooling3D = layer(normal(2, 'a', 3, 2, 4), complex.ModulusPooling3D, 2, { padding = 'same' }),
  GlobalAveragePooling3D = layer(normal(2, 'a', 2, 3, 2), complex.GlobalAveragePooling3D),
  AdaptiveMaxPooling = layer(normal(2, 'a', 5, 'b'), nn.SpatialAdaptiveMaxPooling, 3, 2),
  AdaptiveAveragePooling = layer(normal(2, 'a', 5, 'b'), nn.SpatialAdaptiveAveragePooling, 3, 2),
  ReflectionPadding = layer(normal(2, 'a', 'b'), nn.SpatialReflectionPadding, 2, -1, 0, 1),
  ZReLU = layer(normal(4, 'a', 'b'), complex.ZReLU),
  ZeroPadding = layer(normal(2, 2, 'a', 'b'), nn.SpatialZeroPadding, 2, -1, -1, 0),
  UpSampling = layer(normal(2, 2, 'a', 'b'), complex.UpSampling2D, { 2, 3 }, { interpolation = 'bilinear' }),
  Dropout = layer(normal(4, 'a', 'b'), complex.Dropout, 0.3),
  ModReLU = layer(normal(8, 'a', 'b'), quaternion.ModReLU, { bias = -1.5 }),
  BatchNormalization = layer(normal(6, 3, 'a', 'b'), complex.BatchNormalization),
}
