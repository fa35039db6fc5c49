local gann = require 'gann'
local support = require 'tests.support'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn

describe('the matrix product', function()
  it('broadcasts over the leading axes', function()
    for _, shapes in ipairs {
      { { 2, 3, 4, 5 }, { 5, 2 } }, { { 4, 5 }, { 2, 3, 5, 6 } }, { { 6, 5 }, { 3, 5, 2 } },
      { { 2, 3, 4, 5 }, { 2, 1, 5, 2 } }, { { 2, 1, 4, 5 }, { 3, 5, 2 } }, { { 2, 3, 4, 5 }, { 2, 3, 5, 2 } },
      { { 3, 4, 5 }, { 1, 1, 5, 2 } }, { { 0, 4, 5 }, { 5, 2 } }, { { 4, 5 }, { 0, 5, 2 } },
      { { 1, 4, 5 }, { 3, 5, 1 } },
    } do
      local a, b = randn(shapes[1]), randn(shapes[2])
      assertClose(gann.cmul(a:unsqueeze(-1), b:unsqueeze(-3)):sum(-2):squeeze(-2), a * b, 1e-12)
      assert(gann.gradcheck(gann.matmul, { a, b }))
    end
    local stack, vector = randn(2, 3, 3), randn(3)
    assertClose(gann.cmul(stack, vector):sum(3):squeeze(3), stack * vector, 1e-12)
    assertClose(stack:transpose(2, 3) * vector, vector * stack, 1e-12)
    assertRaises(function() return randn(2, 3, 4) * randn(3, 4, 5) end, '2x3x4 by 3x4x5')
  end)
end)

describe('einsum', function()
  local SIZES = { a = 2, b = 3, c = 4, d = 2, e = 1 }

  -- Adds up the products for every value of every letter.
  local function byLoops(spec, operands)
    local inputs, output = spec:match('^(.*)%->(.*)$')
    local function keyOf(letters, at)
      local key = {}
      for letter in letters:gmatch('.') do key[#key + 1] = at[letter] end
      return key
    end
    local letters, result = {}, gann.full(keyOf(output, SIZES), 0, 'float64')
    for letter in pairs(SIZES) do letters[#letters + 1] = inputs:find(letter) and letter or nil end
    local function loop(depth, at)
      if depth <= #letters then
        for i = 1, SIZES[letters[depth]] do
          at[letters[depth]] = i
          loop(depth + 1, at)
        end
        return
      end
      local product, i = 1, 0
      for term in (inputs .. ','):gmatch('(%a*),') do product, i = product * operands[i + 1][keyOf(term, at)], i + 1 end
      result[keyOf(output, at)] = result[keyOf(output, at)] + product
    end
    loop(1, {})
    return result
  end

  it('agrees with loops, in any layout', function()
    gann.manualSeed(1)
    for spec in ([[
      ab,bc->ac abc,cd->dba abc,adc->abd ab,ab->a ab,ab-> a,b->ba abc->ca aa-> aba->ba aab,bb->a ab,bc,cd->ad
      ab,cd,bc,a->d abc,d->b ab,->ba abe,ebc->cea abc,bcd->ad abcd,dcb->a aaa->a
    ]]):gmatch('%S+') do
      local operands = {}
      for term in (spec:match('^(.*)%-') .. ','):gmatch('(%a*),') do
        local order, shape, back = gann.randperm(#term):totable(), {}, {}
        for i, d in ipairs(order) do shape[i], back[d] = SIZES[term:sub(d, d)], i end
        operands[#operands + 1] = gann.full(shape, 0, 'float64'):random(-3, 3):permute(back)
      end
      local expected, whole = byLoops(spec, operands), {}
      for i, operand in ipairs(operands) do whole[i] = operand:long() end
      assertClose(expected, gann.einsum(spec, unpack(operands)))
      assertClose(expected, gann.einsum(spec, unpack(whole)))
      assert(gann.gradcheck(function(...) return gann.einsum(spec, ...) end, operands))
    end
  end)

  it('broadcasts, and infers the result', function()
    local a, b = randn(2, 1, 3, 4), randn(5, 4, 2)
    assertClose(a * b, gann.einsum('...ij, ...jk', a, b), 1e-12)
    assertClose(b:permute(3, 1, 2), gann.einsum('...i->i...', b))
    assertClose(b[1]:t(), gann.einsum('ji', b[1]))
    assertClose({ 3, 6 }, gann.einsum('ij,ij->i', gann.Tensor { { 1 }, { 2 } }, gann.ones(2, 3)))
  end)

  it('is right when a later call has other values, strides or dtypes', function()
    local a, b = randn(3, 3), randn(3, 3)
    for _, pair in ipairs { { a, a }, { a, b }, { b, a }, { b:t(), a }, { a:gt(0), b }, { b:gt(0), a } } do
      assertClose(pair[1]:double() * pair[2], gann.einsum('ij,jk->ik', pair[1], pair[2]), 1e-12)
    end
  end)

  it('names what is wrong', function()
    local x = randn(2, 3)
    assertRaises(function() gann.einsum('ij,jk', x, x) end, "'j' has the sizes 3 and 2", 'products_spec.lua')
    assertRaises(function() gann.einsum('ijk', x) end, "'ijk' does not name the axes of 2x3")
    assertRaises(function() gann.einsum('ij', x, x) end, 'needs 1 tensors, not 2')
    assertRaises(function() gann.einsum('ij->k', x) end, "'k' must come once")
    assertRaises(function() gann.einsum('ij->ii', x) end, "'i' must come once")
    assertRaises(function() gann.einsum('i.j', x) end, 'is not letters')
    assertRaises(function() gann.einsum('ii', randn(1, 3)) end, "the axes 'i' of 1x3 differ")
  end)
end)

describe('cross', function()
  it('multiplies vectors along an axis, and broadcasts the others', function()
    local a, b = gann.Tensor { { 1, 0, 0 }, { 1, 2, 3 } }, gann.Tensor { 4, 5, 6 }
    assertClose({ { 0, -6, 5 }, { -3, 6, -3 } }, gann.cross(a, b))
    assertClose(gann.cross(a, b, 2):t(), gann.cross(a:t(), b:unsqueeze(2), 1))
    assertRaises(function() gann.cross(a, a, 1) end, 'size 3 on axis 1')
    assertRaises(function() gann.cross(gann.eye(3), gann.eye(3)) end, 'name the axis')
  end)
end)

describe('a mask', function()
  it('multiplies floats', function()
    local x, mask = gann.DoubleTensor { 2, 3 }, gann.ByteTensor { 0, 1 }
    for _, product in ipairs { gann.cmul(x, mask), gann.cmul(mask, x), x:clone():cmul(mask), mask * x:max() } do
      assert.is_true(product:equal(gann.DoubleTensor { 0, 3 }))
    end
    assertClose(3, gann.einsum('i,i', mask, x))
    assertClose(400, gann.einsum('i,i', mask * 200, mask * 2))
    assertClose({ 0, -0.5 }, mask * -0.5)
    assert(gann.gradcheck(gann.cmul, { x, mask }))
  end)
end)

describe('softmax and allclose', function()
  it('normalise along an axis', function()
    local x = gann.log(gann.Tensor { { 1, 3 }, { 1, 1 } })
    assertClose({ { 0.25, 0.75 }, { 0.5, 0.5 } }, gann.softmax(x))
    assertClose(gann.log(gann.Tensor { { 0.5, 0.75 }, { 0.5, 0.25 } }), gann.logSoftmax(x, 1))
  end)

  it('compare within tolerances', function()
    local x, nan = gann.DoubleTensor { 1, math.huge }, gann.Tensor { 0 / 0 }
    assert.is_true(gann.allclose(x, x * 1.000001) and x:allclose(x + 0.1, { atol = 0.2 }) and gann.ones(2):allclose(1))
    assert.is_false(gann.allclose(x, x * 1.001) or x:allclose(1) or gann.ones(2):allclose(x) or nan:allclose(nan))
    assert.is_true(nan:allclose(nan, { equal_nan = true }) and gann.LongTensor { 1 }:allclose(gann.ones(1)))
  end)
end)
