local Algebra = require 'gann.algebra'
local gann = require 'gann'
local support = require 'tests.support'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn

local SPACE, PROJECTIVE = Algebra { signature = { 3, 0 } }, Algebra { signature = { 3, 0, 1 } }
local ALGEBRAS = {
  SPACE, PROJECTIVE, Algebra { signature = { 1, 3 } }, Algebra { signature = { 4, 1 } },
  Algebra { signature = { 6, 0 } }, Algebra { signature = { 3, 0 }, blades = { '', '12', '23', '31' } },
}

local function values(list) return gann.DoubleTensor(list) end

-- The sum of the terms of the geometric product whose three grades `keeps` accepts, one pair of blades at a time.
local function byDefinition(algebra, a, b, keeps)
  local left, right = a:view(algebra.size, -1), b:view(algebra.size, -1)
  local sum = left * 0
  for i, first in ipairs(algebra.blades) do
    for j, second in ipairs(algebra.blades) do
      local k, sign = algebra:unitMultiplier(i, j)
      if keeps(#first, #second, #algebra.blades[k]) then sum[k]:add(gann.cmul(left[i], right[j]) * sign) end
    end
  end
  return sum:viewAs(a)
end

describe('the functions on multivectors', function()
  before_each(function() gann.manualSeed(1) end)

  for _, algebra in ipairs(ALGEBRAS) do
    local name, size = ('%d blades of Cl(%s)'):format(algebra.size, table.concat(algebra.signature, ',')), algebra.size

    it('multiply as the table says in ' .. name, function()
      local a, b = randn(size * 3, 7), randn(size * 3, 7)
      assertClose(byDefinition(algebra, a, b, function() return true end), algebra:product(a, b), 1e-13)
      assertClose(byDefinition(algebra, a, b, function(i, j, k) return k == i + j end), algebra:outer(a, b), 1e-13)
      assertClose(byDefinition(algebra, a, b, function(i, j, k) return k == math.abs(i - j) end), algebra:inner(a, b),
        1e-13)
      assertClose(algebra:product(algebra:reverse(a), b):narrow(1, 1, 3), algebra:dot(a, b), 1e-13)
      assertClose(gann.sqrt(gann.abs(algebra:dot(a, a))), algebra:norm(a), 1e-13)
      local factors = randn(3, 7)
      assertClose(algebra:product(algebra:embed(factors:unsqueeze(3), 0), a), algebra:scale(a, factors), 1e-13)
      assertClose(algebra:reverse(algebra:product(a, b)), algebra:product(algebra:reverse(b), algebra:reverse(a)),
        1e-13)
    end)

    it('give rotors as exponentials in ' .. name, function()
      local plane, x, y = algebra:grade(randn(size * 3, 1), 2) / 3, randn(size * 3, 5), randn(size * 3, 5)
      local rotor, half = algebra:exp(plane), algebra:exp(plane / 2)
      assertClose(rotor, algebra:product(half, half), 1e-13)
      assertClose(algebra:embed(gann.ones(3, 1, 1):double(), 0), algebra:product(rotor, algebra:reverse(rotor)), 1e-12)
      assertClose(algebra:sandwich(rotor, algebra:product(x, y)),
        algebra:product(algebra:sandwich(rotor, x), algebra:sandwich(rotor, y)), 1e-11)
    end)

    if size > 4 then
      it('have a dual and a join in ' .. name, function()
        local a, b = randn(size * 2, 3), randn(size * 2, 3)
        assertClose(algebra:dual(algebra:outer(algebra:dual(a), algebra:dual(b))), algebra:join(a, b), 1e-13)
        local pairing = algebra:outer(a, algebra:dual(b)):view(size, 2, 3)[size]
        assertClose(algebra == PROJECTIVE and gann.cmul(a, b):view(size, 2, 3):sum(1)[1] or algebra:dot(a, b), pairing,
          1e-13)
      end)
    end
  end

  it('multiply in one operation', function()
    local a = randn(16, 3)
    assert.equal(1, #gann.listOperations(function() SPACE:product(a, a) end))
  end)

  it('turn e1 towards e2, by small angles beside large ones', function()
    local angles = values { 1e-9, 1, 300 }
    local rotors = SPACE:exp(SPACE:embed(gann.ger(angles, values { -0.5, 0, 0 }), 2))
    local turned = SPACE:extract(SPACE:sandwich(rotors, SPACE:embed(values { { 1, 0, 0 } }, 1)), 1)
    assertClose(gann.cos(angles), turned:select(2, 1), 1e-12)
    assertClose(gann.ones(3):double(), gann.cdiv(turned:select(2, 2), gann.sin(angles)), 1e-12)
  end)

  it('reflect with a vector of any length', function()
    local mirror, x = SPACE:embed(values { { 0, 0, 3 } }, 1), values { 1, 2, 3, 4, 5, 6, 7, 8 }
    assertClose(values { 1, 2, 3, -4, 5, -6, -7, -8 }, SPACE:sandwich(mirror, x), 1e-15)
  end)

  it('keep an infinity out of the other grades, and give the norm of 0 a gradient of 0', function()
    assert.same({ 0, 1, 1, 1, 0, 0, 0, 0 }, SPACE:grade(values { 1 / 0, 1, 1, 1, 0 / 0, 1, 1, 1 }, 1):totable())
    local zero = gann.zeros(8, 2):requiresGrad()
    assert.equal(0, gann.grad(SPACE:norm(zero):sum(), zero):abs():sum():item())
  end)

  it('refuse what does not fit', function()
    assertRaises(function() SPACE:product(randn(7, 2), randn(7, 2)) end, 'multiple of 8')
    assertRaises(function() SPACE:outer(randn(8, 2), randn(8, 3)) end, 'outer product')
    assertRaises(function() SPACE:scale(randn(16, 2), randn(16, 2)) end, 'scale')
    assertRaises(function() ALGEBRAS[6]:dual(randn(4)) end, 'complements')
    assertRaises(function() SPACE:embed(randn(5, 2), 1) end, '(rows, ..., 3)')
    assertRaises(function() SPACE:embedPoints(randn(5, 3)) end, 'projective')
  end)
end)

describe('projective algebra', function()
  for _, signature in ipairs { { 3, 0, 1 }, { 2, 0, 1 }, { 1, 3, 1 } } do
    local P, n = Algebra { signature = signature }, signature[1] + signature[2]

    it(('moves points, directions and planes in Cl(%s)'):format(table.concat(signature, ',')), function()
      local x, normals, offset = randn(5, 2, n), randn(5, 2, n), randn(5, 1, n)
      local shift, points = P:translator(offset), P:embedPoints(x)
      assertClose(gann.ones(5, 2):double(), P:extractWeights(points), 0)
      assertClose(x + offset, P:extractPoints(P:sandwich(shift, points) * -3), 1e-13)
      assertClose(x, P:extractDirections(P:sandwich(shift, P:embedDirections(x))), 1e-13)
      assertClose(P:embedDirections(normals), P:embedPoints(x + normals) - points, 1e-13)

      local function through(where) return gann.cat({ normals, -gann.cmul(normals, where):sum(3) }, 3) end
      local planes = P:embedPlanes(through(x))
      assertClose(points * 0, P:outer(planes, points), 0, 1e-13)
      assertClose(through(x + offset), P:extractPlanes(P:sandwich(shift, planes)), 1e-13)
    end)
  end

  it('joins three points into their plane', function()
    local P = PROJECTIVE
    local function point(...) return P:embedPoints(values { { ... } }) end
    local plane = P:extractPlanes(P:join(P:join(point(0, 0, 2), point(1, 0, 2)), point(0, 1, 2)))[1]
    assertClose(values { 0, 0, 1, -2 }, plane / plane[3], 1e-15)
  end)
end)
