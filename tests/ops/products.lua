local cases = require 'tests.cases'
local gann = require 'gann'
local upstride = require 'gann.upstride'

local normal = cases.normal

local function multiply(a, b) return a * b end
local function onPair(layer, a, b) return layer { a, b } end

return {
  matrices = { multiply, normal('a', 'b'), normal('b', 'c') },
  vectors = { function(a, u, v) return a * u + v * (a * a:t()) + u * u end, normal('a', 'b'), normal('b'),
    normal('a') },
  batches = { multiply, normal(3, 'a', 'b'), normal(3, 'b', 'c') },
  geometric = { onPair, normal(8, 1, 'b'), normal(8, 'a', 'b'),
    layer = function() return upstride.type2.GeometricProduct() end },
  ['geometric matrices'] = {
    onPair, normal(4, 'a', 'b'), normal(4, 'b', 'c'),
    layer = function() return upstride.type1.GeometricProduct { matrices = true } end,
  },
  ['broadcast matmul'] = { gann.matmul, normal(2, 1, 'a', 'b'), normal(3, 'b', 'c') },
  einsum = {
    function(...) return gann.einsum('ni,ijk,nj->kn', ...) end, normal('a', 'b'), normal('b', 'c', 2), normal('a', 'c'),
  },
  cross = { function(a, b) return gann.cross(a, b, 2) end, normal('a', 3, 'b'), normal(3, 'b') },
}
