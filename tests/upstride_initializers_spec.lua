local gann = require 'gann'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises
local initializers = upstride.initializers
local complex, quaternion = upstride.type1.algebra, upstride.type2.algebra

local function meanSquare(x) return gann.cmul(x, x):mean():item() end

describe('initialisers', function()
  before_each(function() gann.manualSeed(1) end)

  it("multiply a square layer's variance by 2 for He and 1 for Glorot, in every algebra", function()
    local GAINS = { orthogonal = 1, identity = 1, variance_scaling = 1, lecun_uniform = 1 }
    for _, suffix in ipairs { '', '_normal', '_uniform', '_independent' } do
      GAINS['he' .. suffix], GAINS['glorot' .. suffix] = 2, 1
    end
    for _, algebra in ipairs { upstride.type0.algebra, complex, quaternion, upstride.type3.algebra,
      upstride.Algebra { signature = { 0, 0, 1 } }, upstride.Algebra { signature = { 1, 0, 2 } } } do
      local width = 128 / algebra.size
      local x = gann.randn(algebra.size * 200, width)
      for name, gain in pairs(GAINS) do
        local y = upstride.layers(algebra).Dense(width, { kernel_initializer = name })(x)
        assert.near(gain, meanSquare(y), 0.12 * gain, ('%s on %d blades'):format(name, algebra.size))
      end
    end
  end)

  it('count the taps of a convolution in its fans', function()
    for _, name in ipairs { 'he', 'he_normal', 'he_independent' } do
      local y = upstride.type2.Conv2D(16, 3, { kernel_initializer = name })(gann.randn(16, 8, 10, 10))
      assert.near(2, meanSquare(y), 0.2)
    end
  end)

  it("draw Rayleigh moduli for complex numbers, and chi-4 ones with a uniform angle for quaternions", function()
    local function draw(algebra)
      local weight = initializers.get('he')({ algebra.size, 200, 200 }, 200, 200, algebra)
      local modulus = weight:norm(2, 1)
      return modulus:mean():item() ^ 2 / meanSquare(modulus), gann.cdiv(weight[1], modulus)
    end
    assert.near(math.pi / 4, draw(complex), 0.01)
    local ratio, cosine = draw(quaternion)
    assert.near(9 * math.pi / 32, ratio, 0.01)
    assert.near(0.5, meanSquare(cosine), 0.01)
  end)

  it('make independent filters unitary over the algebra', function()
    local filters = initializers.get('glorot_independent')({ 4, 2, 3, 3, 3 }, 27, 18, quaternion):view(4, 6, 9)
    local adjoint = gann.cmul(filters:transpose(2, 3), gann.Tensor { 1, -1, -1, -1 }:view(4, 1, 1))
    local gram = upstride.mm(quaternion, filters, adjoint)
    assertClose(gann.cat({ gann.eye(6):view(1, 6, 6), gann.zeros(3, 6, 6) }, 1), gram / gram[1][1][1], 1e-5)
  end)

  it("take a user's function, and check what it makes", function()
    local shared = gann.ones(2, 3)
    local made = initializers.get(function() return shared end)({ 2, 3 }, 1, 1, complex)
    assertClose(shared, made)
    assertClose(6, made:zero() and shared:sum())
    assertRaises(function() initializers.get(function() return shared end)({ 2, 4 }, 1, 1, complex) end, '2x3, not 2x4')
    assertRaises(function() initializers.get('hee') end, 'he_normal')
  end)
end)
