local gann = require 'gann'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local Algebra = upstride.Algebra

describe('upstride.Algebra', function()
  it('multiplies quaternions as Hamilton did', function()
    local quaternions = upstride.type2.algebra
    assert.same({ 4, 1 }, { quaternions:unitMultiplier(2, 3) })
    assert.same({ 4, -1 }, { quaternions:unitMultiplier(3, 2) })
    for unit = 2, 4 do assert.same({ 1, -1 }, { quaternions:unitMultiplier(unit, unit) }) end
  end)

  it('lists every blade by grade, and squares each vector by the signature', function()
    local algebra = Algebra { signature = { 1, 1, 1 } }
    assert.same({ '', '1', '2', '3', '12', '13', '23', '123' }, algebra.blades)
    for vector, square in ipairs { 1, -1, 0 } do
      assert.equal(square, select(2, algebra:unitMultiplier(vector + 1, vector + 1)))
    end
  end)

  it('takes the orientation of a blade from its name', function()
    local algebra = Algebra { signature = { 3, 0, 0 }, blades = { '', '12', '23', '31' } }
    assert.same({ 4, -1 }, { algebra:unitMultiplier(2, 3) })
  end)

  it('is associative', function()
    local algebra = Algebra { signature = { 2, 1, 1 } }
    for i = 1, 16 do
      for j = 1, 16 do
        for k = 1, 16 do
          local ij, first = algebra:unitMultiplier(i, j)
          local left, second = algebra:unitMultiplier(ij, k)
          local jk, third = algebra:unitMultiplier(j, k)
          local right, fourth = algebra:unitMultiplier(i, jk)
          assert(left * first * second == right * third * fourth)
        end
      end
    end
  end)

  it('equals an algebra with the same signature and blades', function()
    assert.is_true(Algebra { signature = { 2 }, blades = { '', '12' } } == upstride.type1.algebra)
    assert.is_false(Algebra { signature = { 1, 1 }, blades = { '', '12' } } == upstride.type1.algebra)
  end)

  it('says what is wrong with a definition', function()
    local function refuses(signature, blades, text)
      support.assertRaises(function() Algebra { signature = signature, blades = blades } end, text, 'algebra_spec')
    end
    refuses({ 3, 0, 0 }, { '', '1', '2' }, 'not closed under the product')
    refuses({ 2, 0, 0 }, { '', '12', '21' }, 'listed twice')
    refuses({ 2, 0, 0 }, { '', '13' }, 'digits from 1 to 2')
    refuses({ 2, 0, 0 }, { '', '11' }, 'distinct digits')
    refuses({ 2, 0, 0 }, { '12', '' }, 'the scalar')
    refuses({ 2, 0, 0 }, { '', 12 }, 'a string of digits')
    refuses({ 2, 0, 0 }, {}, 'needs 1 to 64 blades')
    refuses({ 7, 0, 0 }, nil, 'the limit is 64')
    refuses({ 9, 9, 9 }, nil, '0 to 9 vectors')
    refuses({ -1, 0, 0 }, nil, 'a whole number')
    refuses({ 1.5 }, nil, 'a whole number')
    support.assertRaises(function() upstride.type2.algebra:unitMultiplier(0, 1) end, 'from 1 to 4')
  end)
end)

describe('the scheme of', function()
  local SCHEMES = {
    { 'the real numbers', 1, { 0, 0, 0 } },
    { 'the complex numbers', 3, { 2, 0, 0 }, { '', '12' } },
    { 'Cl(0,1)', 3, { 0, 1, 0 } },
    { 'the split-complex numbers', 2, { 1, 0, 0 } },
    { 'the dual numbers', 3, { 0, 0, 1 } },
    { 'the quaternions', 8, { 3, 0, 0 }, { '', '12', '23', '13' } },
    { 'the quaternions in another order', 8, { 3, 0, 0 }, { '', '23', '12', '31' } },
    { 'Cl(0,2)', 8, { 0, 2, 0 } },
    { 'Cl(2,0)', 8, { 2, 0, 0 } },
    { 'Cl(1,1)', 8, { 1, 1, 0 } },
    { 'Cl(3,0)', 24, { 3, 0, 0 } },
    { 'Cl(0,3)', 16, { 0, 3, 0 } },
    { 'the dual quaternions', 24, { 3, 0, 1 }, { '', '12', '13', '23', '14', '24', '34', '1234' } },
    { 'the exterior algebra of three vectors', 27, { 0, 0, 3 } },
    { 'Cl(1,3)', 64, { 1, 3, 0 } },
    { 'Cl(3,0,1)', 96, { 3, 0, 1 } },
    { 'Cl(4,1)', 192, { 4, 1, 0 } },
    { 'Cl(0,2,4)', 648, { 0, 2, 4 } },
  }

  for _, case in ipairs(SCHEMES) do
    local name, products = case[1], case[2]
    it(('%s gives the product table exactly, in %d products'):format(name, products), function()
      local algebra = Algebra { signature = case[3], blades = case[4] }
      assert.equal(products, algebra.products)

      -- Sample i is blade i and filter j is blade j. A kernel of two taps keeps the layer on its scheme.
      local size = algebra.size
      local x, weight = gann.zeros(size * size, 1, 2), gann.zeros(size, size, 1, 2)
      local expected = gann.zeros(size * size, size, 1)
      for i = 1, size do
        x[(i - 1) * size + i][1][1], weight[i][i][1][1] = 1, 1
        for j = 1, size do
          local k, sign = algebra:unitMultiplier(i, j)
          expected[(k - 1) * size + i][j][1] = sign
        end
      end
      local layer = upstride.layers(algebra).Conv1D(size, 2, { use_bias = false }):loadState { weight = weight }
      assert.equal(0, (layer:forward(x) - expected):abs():max():item())
    end)
  end
end)
