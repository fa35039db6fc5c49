-- The vector functions against libm, which the plain kernels call in float64.
local ffi = require 'ffi'
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local INF, NAN = math.huge, 0 / 0
local FORMATS = {
  float32 = { digits = 24, least = -149, most = 128, largest = 3.4028234663852886e38 },
  float64 = { digits = 53, least = -1074, most = 1024, largest = 1.7976931348623157e308 },
}
local COUNT = tonumber(os.getenv('GANN_ULP_SAMPLES')) or 4000

-- Numbers of every exponent, more of them where functions bend or leave the range, and the special ones.
local function samples(dtype)
  local format = FORMATS[dtype]
  local function between(low, high) return gann.DoubleTensor(COUNT):uniform(low, high) end
  local edge = format.most * math.log(2)
  local sizes = gann.cat {
    gann.cpow(2, between(format.least, format.most)),
    gann.cpow(2, between(-30, 30)),
    between(0, 1.1),
    between(0, 5),
    between(0, 40),
    between(edge - 3, edge + 45),
    gann.range(0, 200):double():mul(0.25),
    gann.range(1, 200):double():mul(math.pi / 2),
    gann.DoubleTensor { INF, NAN, format.largest, 2 ^ format.least, 2 ^ (format.digits - 1) - 0.5 },
    gann.DoubleTensor { 2 ^ format.digits - 1, 0.5 - 2 ^ (-format.digits - 1), 1 - 2 ^ -format.digits },
  }
  return gann.cat(sizes, -sizes):to(dtype)
end

local function numbers(x)
  x = x:double():contiguous()
  local values = ffi.new('double[?]', x:nElement())
  require('gann.core').to_doubles(x, values)
  return values
end

-- Asserts that fn(...) is within `bound` units in the last place of the plain result in float64,
-- at every level. Infinities, NaN and, if `signed`, the signs of zeros must match.
local function assertAccurate(name, bound, signed, fn, ...)
  local inputs, wide = { ... }, {}
  for i, x in ipairs(inputs) do
    wide[i] = x:double()
  end
  local dtype = inputs[1]:dtype()
  local format, reference = FORMATS[dtype], support.with({ kernels = 'plain' }, fn, unpack(wide))
  local exact, rounded, _, levels = numbers(reference), numbers(reference:to(dtype)), gann.getKernels()
  for level = 2, #levels do
    local actual = numbers(support.with({ kernels = levels[level] }, fn, ...))
    local worst, where = 0, nil
    for i = 0, reference:nElement() - 1 do
      local want, got, ulps = rounded[i], actual[i], INF
      if want == got then
        ulps = (signed and want == 0 and 1 / want ~= 1 / got) and INF or 0
      elseif want ~= want and got ~= got then
        ulps = 0
      elseif math.abs(want) < INF and got == got then
        local exponent = want == 0 and -INF or select(2, math.frexp(exact[i]))
        ulps = math.abs(got - exact[i]) / 2 ^ math.max(exponent - format.digits, format.least)
      end
      if ulps > worst then
        worst, where = ulps, i
      end
    end
    if os.getenv('GANN_ULP_SAMPLES') then print(('%-16s %s %-8s %.2f'):format(name, dtype, levels[level], worst)) end
    if worst > bound then
      local at = ('%.17g, %.17g'):format(wide[1][where + 1], wide[#wide][where + 1])
      error(('%s (%s) at %s is %.17g, not %.17g'):format(name, levels[level], at, actual[where], exact[where]))
    end
  end
end

local function gradientOf(fn)
  return function(x)
    x = x:clone():requiresGrad()
    fn(x):backward(x:detach():clone():fill(1))
    return x:grad()
  end
end

for dtype in pairs(FORMATS) do
  describe('vector functions in ' .. dtype, function()
    local x
    before_each(function()
      gann.manualSeed(1)
      x = samples(dtype)
    end)

    for name in ('neg abs sign floor ceil round trunc sqrt'):gmatch('%w+') do
      it('round ' .. name .. ' correctly', function() assertAccurate(name, 0.5, true, gann[name], x) end)
    end

    for name in ('rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh erf sigmoid'):gmatch('%w+') do
      it('keep ' .. name .. ' within 4 ulp', function() assertAccurate(name, 4, true, gann[name], x) end)
    end

    it('keep lgamma within 4 ulp', function() assertAccurate('lgamma', 4, false, gann.lgamma, x) end)

    for name in ('ELU SoftPlus SoftSign SiLU'):gmatch('%w+') do
      it('keep ' .. name .. ' within 4 ulp', function() assertAccurate(name, 4, false, nn[name](), x) end)
    end

    it('keep GELU within 4 ulp', function()
      if dtype == 'float32' then return assertAccurate('GELU', 4, false, nn.GELU(), x) end
      -- libm's own erfc is off by up to 3, and by more where it is subnormal. There the value is mpmath's.
      assertAccurate('GELU', 7, false, nn.GELU(), x[gann.abs(x + 38.1):lt(0.7):eq(0)])
      local tail = support.with({ kernels = 'portable' }, nn.GELU(), gann.DoubleTensor { -37.625 }):item()
      assert.is_true(math.abs(tail - -1.5781487109795678e-308) <= 4 * 2 ^ -1074)
    end)

    -- The others take their gradient from a rounded output, or add terms that cancel.
    for name in ('abs expm1 log log1p sin cos asin acos sinh cosh'):gmatch('%w+') do
      it('keep the gradient of ' .. name .. ' within 4 ulp', function()
        assertAccurate(name .. "'", 4, false, gradientOf(gann[name]), x)
      end)
    end

    it('give the slope of GELU to 6 digits on both sides of its tail', function()
      local points, slope = gann.range(-8, 8, 1 / 64):to(dtype), gradientOf(nn.GELU())
      local exact = support.with({ kernels = 'plain' }, slope, points:double())
      local scale = gann.abs(exact) + gann.exp(gann.pow(points:double(), 2) / -2)
      assert.is_true((slope(points):double() - exact):cdiv(scale):abs():max() < 1e-6)
    end)

    it('keep powers within 4 ulp', function()
      local powers = { -7, -2, -1, -0.5, -0.3, 0, 0.5, 1, 1.7, 2, 3, 4, 5, 31.7, -30, 61.3, 1e10, INF, -INF, NAN }
      for _, power in ipairs(powers) do
        assertAccurate('x^' .. power, 4, true, function(input) return gann.pow(input, power) end, x)
      end
    end)

    for _, name in ipairs { 'cpow', 'atan2', 'remainder' } do
      it('keep ' .. name .. ' within 4 ulp', function()
        local special = gann.DoubleTensor { 0, -0.0, 1, -1, 0.5, -2.5, 2, 3, -3, 1e-42, 1e38, INF, -INF, NAN }
        special = special:to(dtype)
        local n = special:size(1)
        local a = gann.cat { x, x, special:view(n, 1):expand(n, n):reshape(n * n) }
        local b = gann.cat { x:index(1, gann.randperm(x:size(1))), x:clone():normal(0, 9), special:repeatTensor(n) }
        assertAccurate(name, 4, true, gann[name], a, b)
      end)
    end
  end)
end

describe('lgamma', function()
  -- The values are mpmath's.
  local points = { 0.5, 1, 3.25, 40, 1e-3, -0.3, -7.75 }
  local DIGAMMA = {
    -1.96351002602142, -0.577215664901533, 1.01699091106818, 3.67632737403484,
    -1000.57557193181, 2.1133097796354, -1.03076883283093,
  }
  local TRIGAMMA = {
    4.93480220054468, 1.64493406684823, 0.35979829030958, 0.025315103841291,
    1000001.6425332, 13.9451602678057, 19.6181443343523,
  }

  it('has digamma and trigamma as its derivatives', function()
    local x = gann.DoubleTensor(points):requiresGrad()
    local slope = gann.grad(gann.lgamma(x):sum(), x, { create_graph = true })
    support.assertClose(gann.ones(7), gann.cdiv(slope, gann.DoubleTensor(DIGAMMA)), 1e-13)
    support.assertClose(gann.ones(7), gann.cdiv(gann.grad(slope:sum(), x), gann.DoubleTensor(TRIGAMMA)), 1e-13)
    support.assertClose(gann.ones(7), gradientOf(gann.lgamma)(gann.Tensor(points)):cdiv(slope:detach():float()), 2e-6)
  end)
end)

describe('isnan, isinf and isfinite', function()
  it('classify floats, and call every integer finite', function()
    local x, bytes = gann.Tensor { 1, NAN, INF, -INF }, gann.ByteTensor { 0, 255 }
    assert.same({ { 0, 1, 0, 0 }, { 0, 0 } }, { x:isnan():totable(), bytes:isnan():totable() })
    assert.same({ { 0, 0, 1, 1 }, { 0, 0 } }, { x:isinf():totable(), bytes:isinf():totable() })
    assert.same({ { 1, 0, 0, 0 }, { 1, 1 } }, { gann.isfinite(x):totable(), bytes:isfinite():totable() })
  end)
end)
