-- gann.equivariant: layers that commute with the rotations and reflections of a geometric algebra.
local Algebra = require 'gann.algebra'
local class = require 'gann.class'
local signatures = require 'gann.signatures'

---@class equivariant
local equivariant = { Algebra = Algebra }

local CLASSES = {}
for _, part in ipairs { 'attention', 'graphs', 'products', 'scalings' } do
  for name, Class in pairs(require('gann.equivariant.' .. part)) do CLASSES[name] = Class end
end
signatures.enforce('equivariant.', CLASSES)

--- Every layer, and the class of graphs, for one algebra. They take stacked tensors, (blades * rows, ..., channels).
---@param algebra upstride.Algebra
---@return table<string, any>
function equivariant.layers(algebra)
  local space = { algebra = Algebra.check('equivariant.layers', algebra) }
  local layers = { algebra = algebra }
  for name, Class in pairs(CLASSES) do layers[name] = class.bind(Class, space) end
  return layers
end

--- The layers of Cl(3,0), which commute with rotations and reflections of space.
equivariant.euclidean = equivariant.layers(Algebra { signature = { 3, 0, 0 } })
--- The layers of Cl(3,0,1), which commute with translations too.
equivariant.projective = equivariant.layers(Algebra { signature = { 3, 0, 1 } })

return signatures.enforce('equivariant.', equivariant)
