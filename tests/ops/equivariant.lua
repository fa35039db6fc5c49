local cases = require 'tests.cases'
local equivariant = require 'gann.equivariant'
local gann = require 'gann'
local nn = require 'gann.nn'

local normal = cases.normal
local list = {}

local function onPair(layer, a, b) return layer { a, b } end

-- Moves every parameter off its initial value, at which some terms vanish.
local function shaken(make, inputs)
  return function(sizeOf)
    local layer = make()
    gann.noGrad(layer.forward, layer, inputs(sizeOf))
    for _, parameter in ipairs(layer:trainable()) do parameter:add(gann.randn(parameter:size()) / 4) end
    return layer
  end
end

for name, signature in pairs { lorentzian = { 1, 2 }, projective = { 2, 0, 1 } } do
  local algebra = equivariant.Algebra { signature = signature }
  local E, x = equivariant.layers(algebra), normal(8, 'a', 'b')
  local function one(sizeOf) return gann.randn(8, sizeOf('b')) end
  local function two(sizeOf) return { one(sizeOf), one(sizeOf) } end
  -- In a Lorentzian algebra the norms are steep near the light cone, from which this input stays away.
  local function timelike(sizeOf)
    local sizes = gann.DoubleTensor { 3, 3, 0.3, 0.3, 0.3, 0.3, 3, 3 }:view(8, 1, 1)
    return gann.cmul(cases.positive(8, 'a', 'b')(sizeOf) + 0.5, sizes)
  end
  local function residual()
    local input = nn.Input()
    local sum = nn.CAddTable() { E.Linear(3)(input), E.Linear(3, { tied = true })(input) }
    return nn.gModule({ input }, { nn.CAddTable() { sum, E.Product() { sum, sum } } })
  end
  for key, case in pairs {
    linear = { false, x, layer = shaken(function() return E.Linear(5) end, one) },
    product = { onPair, x, x, layer = shaken(E.Product, two) },
    ['full product'] = { onPair, x, x, layer = shaken(function() return E.FullProduct(2) end, two) },
    ['fused sums'] = { false, x, layer = shaken(residual, one) },
    gate = { false, x, layer = shaken(E.Gate, one), tolerance = 4 },
    ['grade norm'] = { false, timelike, layer = shaken(E.GradeNorm, one) },
    ['layer norm'] = {
      false, timelike, layer = shaken(function() return nn.Sequential(nn.MulConstant(0.7), E.LayerNorm()) end, one),
    },
    functions = {
      function(a, b)
        return algebra:outer(a, algebra:dual(b)) + algebra:inner(algebra:reverse(a), b)
          + algebra:join(algebra:grade(a, 2), b)
      end,
      normal(8, 1, 'b'), x,
    },
    scale = { function(a, factors) return algebra:scale(a, factors) end, x, normal(1, 'a', 1) },
    norm = { function(a) return algebra:norm(a) end, timelike },
    motion = {
      function(plane, a) return algebra:sandwich(algebra:exp(algebra:embed(plane, 2) / 2), a) end,
      normal(1, 'a', 1, 3), x, tolerance = 10,
    },
  } do
    list[('%s, %s'):format(key, name)] = case
  end
end

local projective = equivariant.layers(equivariant.Algebra { signature = { 3, 0, 1 } })
for _, name in ipairs { 'Join', 'Attention' } do
  list[name] = { function(layer, a, b) return layer { a, b, a + b } end, normal(16, 2, 2), normal(16, 2, 2),
    layer = function() return projective[name]() end }
end

return list
