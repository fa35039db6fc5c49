local gann = require 'gann'
local support = require 'tests.support'

local assertClose, assertRaises, randn, T = support.assertClose, support.assertRaises, support.randn, gann.DoubleTensor

local function flipped(x) return x:transpose(x:dim() - 1, x:dim()) end
local function scaled(vectors, values) return gann.cmul(vectors, values:unsqueeze(values:dim())) end
local function gradient(fn, a) return gann.grad(fn(a:requiresGrad()):sum(), a) end
local function second(fn) return function(a) return (select(2, fn(a))) end end

local function assertOrthonormal(x, tolerance)
  local product = flipped(x) * x
  assertClose(gann.eye(x:size(x:dim())):typeAs(x):expandAs(product), product, tolerance)
end

local function assertFactorises(a, tolerance)
  local q, r = gann.qr(a)
  assertClose(a, q * r, tolerance)
  assertClose(r[1]:triu(), r[1], 0)
  local u, s, v = gann.svd(a)
  assertClose(a, scaled(u, s) * flipped(v), tolerance)
  assertClose(s:sort(2, true), s, 0)
  local k = s:size(2)
  local symmetric = a[{ {}, { 1, k }, { 1, k } }] + flipped(a[{ {}, { 1, k }, { 1, k } }])
  local w, vectors = gann.eigh(symmetric)
  assertClose(symmetric, scaled(vectors, w) * flipped(vectors), tolerance)
  assertClose(w:sort(2), w, 0)
  for _, basis in ipairs { q, u, v, vectors } do assertOrthonormal(basis, tolerance) end
end

describe('factorisations', function()
  for dtype, tolerance in pairs { float32 = 2e-5, float64 = 1e-13 } do
    it('give back matrices of any shape in ' .. dtype, function()
      for _, sizes in ipairs { { 1, 1, 1 }, { 1, 5, 3 }, { 3, 3, 5 }, { 21, 7, 7 }, { 17, 40, 12 }, { 2, 70, 90 } } do
        assertFactorises(randn(unpack(sizes)):to(dtype), tolerance)
      end
    end)

    it('take matrices of low rank and of extreme size in ' .. dtype, function()
      local thin = randn(20, 6, 2) * randn(20, 2, 4)
      for _, a in ipairs { thin, thin * 0, thin * 0 + 1, thin * 1e30, thin * 1e-30, gann.eye(4):expand(20, 4, 4) } do
        assertFactorises(a:to(dtype), tolerance)
      end
    end)

    it('solve systems of any size in ' .. dtype, function()
      for _, sizes in ipairs { { 1, 1, 1 }, { 37, 6, 2 }, { 1, 130, 1 }, { 1, 130, 70 }, { 3, 90, 4 },
        { 1, 270, 3 } } do
        local count, n, m = unpack(sizes)
        local a = gann.qr(randn(count, n, n)):to(dtype) * 2
        local x = randn(count, n, m):to(dtype)
        assertClose(x, gann.solve(a, a * x), tolerance * 5)
        assertClose(flipped(a) / 4, gann.inverse(a), tolerance * 5)
        assertClose(gann.full({ count }, n * math.log(2), dtype), second(gann.slogdet)(a), tolerance)
        local definite = x * flipped(x) + flipped(a) * a
        local l = gann.cholesky(definite)
        assertClose(definite, l * flipped(l), tolerance)
        assertClose(l[1]:tril(), l[1], 0)
      end
    end)
  end

  it('give known values', function()
    local a = T { { 0, 2 }, { 3, 1 } }
    assertClose(-6, gann.det(a), 1e-15)
    assertClose(T { -1, math.log(6) }, gann.stack { gann.slogdet(a) }, 1e-15)
    assertClose(T { 1, 2 }, gann.solve(a, T { 4, 5 }), 1e-15)
    assertClose(T { { 1 }, { 2 } }, gann.gesv(T { { 4 }, { 5 } }, a), 1e-15)
    assertClose(T { { 2, 0 }, { 1, 3 } }, gann.cholesky(T { { 4, 2 }, { 2, 10 } }), 1e-15)
    assertClose(T { { -5, -4 }, { 0, -3 } }, second(gann.qr)(T { { 3, 4.8 }, { 4, 1.4 } }), 1e-15)
    assertClose(T { { 2, 1 }, { -1, 2 } } / math.sqrt(5), second(gann.eigh)(T { { 2, 2 }, { 2, 5 } }), 1e-15)
    local sign, logarithm = gann.slogdet(gann.ones(3, 3))
    assert.same({ 0, -math.huge, 0 }, { sign:item(), logarithm:item(), math.abs(gann.det(gann.ones(3, 3)):item()) })
  end)

  it('take empty batches and empty matrices', function()
    assert.equal(3, gann.inverse(gann.zeros(0, 3, 3)):size(3))
    assert.equal(0, second(gann.svd)(gann.zeros(0, 3, 2)):nElement())
    assert.equal(1, gann.det(gann.zeros(0, 0)):item())
  end)

  it('refuse bad matrices by name', function()
    local batch = gann.eye(3):repeatTensor(20, 1, 1)
    batch[18][2][2] = 0
    assertRaises(function() gann.inverse(batch) end, 'inverse: the matrix is singular')
    assertRaises(function() gann.solve(batch, gann.ones(3)) end, 'matrix 18 of the batch')
    for _, a in ipairs { batch, -gann.eye(2), -gann.eye(300) } do
      assertRaises(function() gann.cholesky(a) end, 'not positive definite')
    end
    local whole = gann.Tensor { { 400, 2, 0 }, { 2, 3, 1 }, { 0, 1, 5 } }
    for _, factorise in ipairs { gann.cholesky, gann.eigh } do
      assertRaises(function() factorise(gann.tril(whole)) end, 'not symmetric')
      assertRaises(function() factorise(gann.stack({ whole, gann.triu(whole) }, 1)) end, 'not symmetric', 'matrix 2')
      local noise = gann.randn(3, 3) * 1e-3
      assertClose((factorise(whole)), (factorise(whole + noise - noise:t())), 1e-4)
    end
    for _, name in ipairs { 'inverse', 'qr', 'svd', 'eigh' } do
      assertRaises(function() gann[name](gann.Tensor { { 1, 0 / 0 }, { 0, 1 } }) end, 'nan')
      assertRaises(function() gann[name](gann.ones(3)) end, name .. ': needs a')
    end
    assertRaises(function() gann.det(gann.ones(2, 3)) end, 'square')
    assertRaises(function() gann.solve(gann.eye(3), gann.ones(2, 3)) end, 'does not fit')
  end)
end)

describe('matrix products', function()
  it('are sums of products on every path', function()
    local shapes = { { 40, 3, 4, 5 }, { 9, 30, 20, 1 }, { 3, 20, 33, 70 }, { 2, 17, 8, 64 }, { 1, 1, 5000, 1 },
      { 1, 600, 1, 9 }, { 1, 300, 500, 1 }, { 1, 1, 500, 300 }, { 2, 5, 130, 7 }, { 1, 700, 140, 13 },
      { 1, 35, 3001, 15 }, { 1, 6, 131, 1100 }, { 3, 270, 9, 83 } }
    for _, sizes in ipairs(shapes) do
      local count, m, depth, n = unpack(sizes)
      local a, b = randn(count, m, depth), randn(count, depth, n)
      local expected = gann.cmul(a:unsqueeze(4), b:unsqueeze(2)):sum(3):view(count, m, n)
      for dtype, tolerance in pairs { float32 = 2e-5, float64 = 1e-12 } do
        local x, y = a:to(dtype), b:to(dtype)
        assertClose(expected, support.with({ threads = 3 }, gann.mm, x, y), tolerance)
        assertClose(expected, flipped(flipped(x):contiguous()) * flipped(flipped(y):contiguous()), tolerance)
        assertClose(expected, support.scattered(x) * support.scattered(y), tolerance)
      end
    end
  end)
end)

describe('the gradient of a factorisation', function()
  it('reaches the matrix', function()
    local function at(fn) return gradient(fn, T { { 2, 0 }, { 0, 4 } }) end
    local ofInverse = T { { -1 / 4, -1 / 8 }, { -1 / 8, -1 / 16 } }
    assertClose(ofInverse, at(gann.inverse), 1e-15)
    assertClose(ofInverse, at(function(a) return gann.gesv(gann.eye(2):double(), a) end), 1e-15)
    assertClose(T { { 1, 0 }, { 0, 1 } }, at(second(gann.svd)), 1e-15)
    assertClose(T { { 1, 1 }, { 2, 1 } }, at(second(gann.qr)), 1e-15)
  end)

  it('is the matrix of cofactors for a singular determinant', function()
    assertClose(T { { 4, -2 }, { -2, 1 } }, gradient(gann.det, T { { 1, 2 }, { 2, 4 } }), 1e-14)
    assertClose(T { { 0, 0 }, { -3, 0 } }, gradient(gann.det, T { { 0, 3 }, { 0, 0 } }), 1e-14)
  end)

  it('passes repeated values that it does not depend on', function()
    assertClose(gann.eye(3), gradient(gann.eigh, gann.eye(3)), 1e-6)
    local function top(a) return second(gann.eigh)(a):select(2, 3) end
    assertClose(T { { 0, 0, 0.25 }, { 0, 0, 0.25 }, { 0.25, 0.25, 0 } }, gradient(top, T { 1, 1, 3 }:diag()), 1e-15)
  end)

  it('is refused where it does not exist', function()
    assertRaises(function() gradient(second(gann.eigh), gann.eye(3)) end, 'gradient of eigh')
    assertRaises(function() gradient(gann.svd, gann.eye(3)) end, 'gradient of svd')
    assertRaises(function() gradient(gann.svd, T { { 1, 0 }, { 0, 0 }, { 0, 0 } }) end, 'value is zero')
    assertRaises(function() gradient(gann.qr, gann.zeros(3, 2)) end, 'gradient of qr')
    assertRaises(function() gradient(second(gann.slogdet), gann.ones(2, 2)) end, 'gradient of slogdet')
  end)
end)
