local core = require 'gann.core'
local gann = require 'gann'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises
local INF, NAN = math.huge, 0 / 0

local function gradientOf(fn, values)
  local x = gann.DoubleTensor(values):requiresGrad()
  fn(x):sum():backward()
  return x:grad()
end

describe('a reduction over a list of axes', function()
  local reductions = {
    sum = gann.sum, prod = gann.prod, mean = gann.mean, var = gann.var, std = gann.std, logsumexp = gann.logsumexp,
    max = gann.max, min = gann.min,
  }
  for _, p in ipairs { 0.5, 1, 2, 3, INF } do
    reductions['norm ' .. p] = function(x, d) return x:norm(p, d) end
  end

  for name, reduce in pairs(reductions) do
    it('gives the ' .. name .. ' of those axes joined', function()
      gann.manualSeed(1)
      local x = support.randn(3, 2, 4)
      assertClose(reduce(x:permute(2, 1, 3):reshape(2, 12), 2):view(1, 2, 1), reduce(x, { -1, 1 }), 1e-13)
      assertClose(reduce(x:view(-1), 1):view {}, reduce(x:permute(3, 1, 2)), 1e-13)
    end)
  end

  it('finds the largest in any layout', function()
    gann.manualSeed(1)
    for _, order in ipairs { { 1, 2, 3, 4 }, { 4, 1, 3, 2 }, { 2, 3, 4, 1 } } do
      for _, length in ipairs { 1, 3, 5 } do
        local x = support.randn(2, 3, 4, 5):narrow(4, 1, length):permute(order)
        assertClose(x:max(1):max(3):max(4), x:max { 1, 3, 4 }, 0)
        assertClose(x:min(2):min(3), x:min { 3, 2 }, 0)
      end
    end
  end)

  it('reduces nothing for an empty list, and refuses a bad one', function()
    local x = gann.Tensor { { 1, 2 }, { 3, 4 } }
    assertClose(x, x:sum {})
    assertClose(x, x:max {})
    assertRaises(function() return x:sum { 2, -1 } end, 'sum: axis 2 is named twice')
    assertRaises(function() return x:max { 1, 1 } end, 'max: axis 1 is named twice')
    assertRaises(function() return x:mean { 1, 3 } end, 'there is no axis 3 in 2x2')
  end)
end)

describe('norms, variances and logsumexp', function()
  it('keep float32 and float64 in range', function()
    for dtype, scale in pairs { float32 = 1e30, float64 = 1e300 } do
      for _, unit in ipairs { scale, 1 / scale } do
        local x = gann.DoubleTensor({ 3 * unit, -4 * unit }):to(dtype):requiresGrad()
        assertClose({ 5, 91 ^ (1 / 3) }, { x:norm():item() / unit, x:norm(3):item() / unit })
        x:norm():backward()
        assertClose({ 0.6, -0.8 }, x:grad())
      end
    end
    assertClose({ INF, NAN }, gann.DoubleTensor({ { 1, INF }, { NAN, 1 } }):norm(3, 2):view(2))
    assertClose({ -INF, INF, NAN }, gann.Tensor({ { -INF, -INF }, { 1, INF }, { NAN, 1 } }):logsumexp(2):view(3))
  end)

  it('have a gradient of 0 at a zero', function()
    for _, p in ipairs { 0.5, 1, 2, 3 } do
      assertClose({ { 0, 0 }, { 0, -1 } }, gradientOf(function(x) return x:norm(p, 2) end, { { 0, 0 }, { 0, -2 } }))
    end
  end)

  it('let their input be normalised in place, and their result be changed', function()
    local values = { 1, 2, 4 }
    assertClose(
      gradientOf(function(x) return gann.pow(x - x:logsumexp(), 2) end, values),
      gradientOf(function(x) local y = x:clone() return gann.pow(y:csub(y:logsumexp()), 2) end, values))
    assertClose(
      gradientOf(function(x) return x / x:std() end, values),
      gradientOf(function(x) local y = x:clone() return y:div(y:std()) end, values))
    assertClose({ 0.6, 0.8 }, gradientOf(function(x) return x:norm():add(1) end, { 3, 4 }))
  end)
end)

describe('any, all and equal', function()
  it('give a mask along axes, and otherwise a boolean', function()
    local x = gann.Tensor { { 0, 0 }, { 0, NAN }, { 2, -1 } }
    assert.same({ { 0 }, { 1 }, { 1 } }, x:any(2):totable())
    assert.same({ { 0 }, { 0 }, { 1 } }, x:all(2):totable())
    assert.same({ 'uint8', true, false }, { x:any({ 1, 2 }):dtype(), x:any(), x:all() })
    assert.same({ false, true }, { gann.zeros(0):any(), gann.zeros(0):all() })
    assert.same({ true, false }, { x[3]:equal(x[3]:clone()), x:equal(x) })
  end)
end)

describe('reductions of bytes', function()
  it('need no copy of them', function()
    local images = gann.ByteTensor(400, 3, 32, 32):fill(200)
    local other = images:clone()
    local C = require('gann.core').C
    local former = C.gann_limit_memory(C.gann_bytes_in_use(C.GANN_CPU) + images:nElement() / 4)
    local succeeded, results = pcall(function()
      return {
        images:sum():item(), images:mean():item(), images:mean({ 1, 3, 4 })[1][2][1][1],
        images:transpose(2, 4):max():item(), images:any(), images:all(), images:equal(other),
      }
    end)
    C.gann_limit_memory(former)
    assert(succeeded, results)
    assert.same({ 200 * images:nElement(), 200, 200, 200, true, true, true }, results)
  end)
end)

describe('cumprod', function()
  it('multiplies along an axis, and widens bytes', function()
    assert.same({ { 2, 3 }, { 8, 15 } }, gann.Tensor({ { 2, 3 }, { 4, 5 } }):cumprod():totable())
    assert.same({ 200, 40000 }, gann.ByteTensor({ 200, 200 }):cumprod():totable())
  end)
end)

describe('topk, kthvalue and median', function()
  it('give what a stable sort puts there', function()
    gann.manualSeed(1)
    local x = gann.Tensor(3, 500):random(40)
    x[2][7] = NAN
    for _, largest in ipairs { false, true } do
      local values, indices = x:sort(2, largest)
      for _, k in ipairs { 0, 1, 5, 200, 500 } do
        assertClose(values:narrow(2, 1, k), (x:topk(k, 2, largest)), 0)
        assertClose(indices:narrow(2, 1, k), select(2, x:topk(k, 2, largest)), 0)
      end
    end
    local _, order = x:sort(2)
    assertClose(order:narrow(2, 77, 1), select(2, x:kthvalue(77)), 0)
    assertClose(order:narrow(2, 250, 1), select(2, x:median()), 0)
  end)

  it('refuse a place that is not there', function()
    assertRaises(function() return gann.zeros(3):topk(4) end, 'topk: k', 'from 0 to 3')
    assertRaises(function() return gann.zeros(3):kthvalue(0) end, 'kthvalue: k', 'from 1 to 3')
    assertRaises(function() return gann.zeros(0):median() end, 'median: there are no elements')
  end)
end)

describe('gann_var', function()
  it('divides by one less than the count, unless it is biased', function()
    local x = gann.DoubleTensor { { 1, 2, 6 }, { 3, 6, 6 } }
    assertClose({ { 7 }, { 3 } }, core.var(x, 1, false))
    assertClose({ { 1, 4, 0 } }, core.var(x, 0, true))
    assertClose(26 / 5, core.var(x, core.C.GANN_ALL_AXES, false))
    assertClose({ -2, -1, 3 }, gradientOf(function(v) return core.var(v, 0, false) end, { 1, 2, 6 }))
    assertRaises(function() core.var(x, 2, false) end, 'axis')
  end)
end)
