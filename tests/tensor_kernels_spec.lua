-- The tuned tensor kernels against the plain ones, on seeded random shapes and strides.
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local INF, NAN = math.huge, 0 / 0
local DTYPES = { 'float32', 'float64', 'uint8', 'int64' }
local SIZES = { 1, 2, 3, 4, 7, 8, 10, 16, 17, 33, 50, 100, 150, 300, 2100 }

local function pick(list) return list[math.random(#list)] end

local function randomShape(most)
  while true do
    local shape, count = {}, 1
    for axis = 1, math.random(4) do
      shape[axis] = pick(SIZES)
      count = count * shape[axis]
    end
    if count <= most and count > most / 30 then return shape end
  end
end

-- A view of the given shape whose axes lie in any order, some padded or strided, and with
-- `broadcasts` some repeated. Its elements come from fill(storage).
local function randomView(shape, dtype, fill, broadcasts)
  local order, sizes, kinds, inverse = {}, {}, {}, {}
  for axis = 1, #shape do
    table.insert(order, math.random(3) == 1 and math.random(axis) or axis, axis)
  end
  for place, axis in ipairs(order) do
    inverse[axis] = place
    kinds[place] = pick { 'dense', 'dense', 'dense', 'padded', broadcasts and 'repeated' or 'dense' }
    sizes[place] = kinds[place] == 'repeated' and 1 or shape[axis] + (kinds[place] == 'padded' and 3 or 0)
  end
  sizes[#sizes + 1] = pick { 1, 1, 1, 1, 2, 3 }
  local x = support.with({ kernels = 'plain' }, function() return fill(gann.DoubleTensor(unpack(sizes))):to(dtype) end)
  x = x:select(#sizes, 1)
  for place, axis in ipairs(order) do
    if kinds[place] == 'padded' then x = x:narrow(place, 2, shape[axis]) end
  end
  return x:permute(unpack(inverse)):expand(unpack(shape))
end

local function whole(x) return x:random(0, 9) end
local function normal(x) return x:normal() end

local function withSpecialValues(x)
  local flat = x:random(-20, 20):view(-1)
  for _ = 1, math.random(0, 6) do
    flat[math.random(flat:size(1))] = pick { INF, -INF, NAN, -0.0, 1e30, -1e-30 }
  end
  return x
end

-- For each of `seeds`, setup(shape, dtype) returns a function that gives the results to compare.
local function sweep(seeds, dtypes, tolerance, setup)
  for seed = 1, seeds do
    math.randomseed(seed)
    gann.manualSeed(seed)
    local dtype, shape = dtypes[seed % #dtypes + 1], randomShape(seed % 13 == 0 and 100000 or 5000)
    local succeeded, message = pcall(
      support.assertTunedMatchesPlain,
      setup(shape, dtype),
      dtype == 'float32' and tolerance or tolerance * 1e-7,
      seed
    )
    assert(succeeded, ('%s, on %s of %s'):format(message, table.concat(shape, 'x'), dtype))
  end
end

describe('the tuned tensor kernels', function()
  it("put an image's few channels last", function()
    for channels = 2, 5 do
      support.assertTunedMatchesPlain(function()
        local x = gann.randn(2, channels, 7, 5 + channels):permute(1, 3, 4, 2)
        return { x:contiguous(), x:double():contiguous() }
      end, 0, channels)
    end
  end)

  it('copy, convert and fill in any layout', function()
    sweep(60, DTYPES, 0, function(shape, dtype)
      local x, other = randomView(shape, dtype, withSpecialValues, true), pick(DTYPES)
      local target, converted = randomView(shape, dtype, whole), randomView(shape, other, whole)
      return function()
        return {
          filled = target:fill(7):clone(),
          copied = target:copy(x):clone(),
          converted = converted:fill(0):copy(x):clone(),
        }
      end
    end)
  end)

  it('combine and compare in any layout', function()
    sweep(48, DTYPES, 1e-6, function(shape, dtype)
      local a, b = randomView(shape, dtype, whole, true), randomView(shape, dtype, whole, true)
      local target, mask = randomView(shape, dtype, whole), randomView(shape, 'uint8', whole, true)
      local name = pick { 'add', 'csub', 'cmul', 'cmax', 'cmin' }
      local comparison, unary = pick { 'eq', 'ne', 'lt', 'le', 'gt', 'ge' }, pick { 'neg', 'abs', 'sign', 'floor' }
      return function()
        return {
          [name] = gann[name](a, b),
          [comparison] = gann[comparison](a, b),
          [unary] = gann[unary](a),
          inPlace = target[name](target:copy(a), b):clamp(2, 7):clone(),
          quotient = gann.cdiv(a, b + 1),
          where = gann.where(mask, a, b),
        }
      end
    end)
  end)

  it('divide integers of any size and sign', function()
    sweep(24, { 'uint8', 'int64', 'int64' }, 0, function(shape, dtype)
      local function drawn(x)
        local most = dtype == 'uint8' and 255 or pick { 9, 2 ^ 30 - 1, 2 ^ 30, 2 ^ 31, 2 ^ 45 }
        x:random(dtype == 'uint8' and 0 or -most, most):view(-1)[1] = pick { most, dtype == 'uint8' and 1 or -most }
        return x
      end
      local a = randomView(shape, dtype, drawn, true)
      local b = randomView(shape, dtype, function(x) return drawn(x):maskedFill(x:eq(0), 1) end, true)
      return function()
        support.assertRaises(function() return gann.cdiv(a, b * 0) end, 'division by zero')
        return { quotient = gann.cdiv(a, b), rest = gann.remainder(a, b), inPlace = a:clone():cdiv(b) }
      end
    end)
  end)

  it('sum products over any set of axes', function()
    sweep(40, { 'float32', 'float64' }, 0, function(shape, dtype)
      local thinner = {}
      for axis, size in ipairs(shape) do thinner[axis] = pick { 1, size } end
      local a, factor = randomView(shape, dtype, whole), randomView(thinner, dtype, whole)
      local seed = pick { a, a + 1, randomView(shape, dtype, whole) }
      return function()
        local b = factor:detach():requiresGrad()
        gann.cmul(a, b):backward(seed)
        return { gradient = b:grad(), dot = a:dot(seed) }
      end
    end)
  end)

  it('give the gradients of functions whose operands broadcast', function()
    local names = { 'cmul', 'cdiv', 'remainder', 'cmax', 'cmin', 'cpow', 'atan2' }
    sweep(42, { 'float32', 'float64' }, 1e-5, function(shape, dtype)
      local function positive(x) return x:uniform(0.5, 2) end
      local thinner, name = { unpack(shape) }, table.remove(names, 1)
      names[#names + 1], thinner[math.random(#shape + 1)] = name, 1
      thinner[#shape + 1] = nil
      local operands = { randomView(shape, dtype, positive), randomView(thinner, dtype, positive) }
      local seed, first = randomView(shape, dtype, normal, true), math.random(2)
      return function()
        local a, b = operands[first]:detach():requiresGrad(), operands[3 - first]:detach():requiresGrad()
        gann[name](a, b):backward(seed)
        return { [name .. ' in a'] = a:grad(), [name .. ' in b'] = b:grad() }
      end
    end)
  end)

  it('give the gradient of every function of one operand', function()
    local functions = { nn.LeakyReLU(), nn.SELU(), nn.SoftPlus(2), nn.SoftSign(), nn.SiLU(), nn.GELU(), nn.HardTanh() }
    for name in ('neg abs sqrt rsqrt exp tan atan tanh erf sigmoid lgamma'):gmatch('%w+') do
      functions[#functions + 1] = gann[name]
    end
    for _, power in ipairs { -1, 0, 0.5, 1.7, 2, 3 } do
      functions[#functions + 1] = function(x) return gann.pow(x, power) end
    end
    sweep(2, { 'float32', 'float64' }, 1e-5, function(shape, dtype)
      local values, seed = randomView(shape, dtype, normal), randomView(shape, dtype, normal, true)
      return function()
        local results = {}
        for i, fn in ipairs(functions) do
          local x = values:detach():requiresGrad()
          fn(x):backward(seed)
          results[i] = gann.atan(x:grad()) -- which keeps a pole from hiding the rest
        end
        return results
      end
    end)
  end)

  it('reduce over any set of axes', function()
    sweep(80, DTYPES, 1e-6, function(shape, dtype)
      local x, axes = randomView(shape, dtype, whole, true), {}
      for axis = 1, #shape do axes[#axes + 1] = math.random(2) == 1 and axis or nil end
      local factors = randomView(shape, dtype, function(values) return values:uniform(0.99, 1.01) end)
      local rare = randomView(shape, dtype, function(values) return values:bernoulli(0.02) end)
      return function()
        local results = { total = x:sum(), sums = x:sum(axes), products = factors:prod(axes), any = rare:any(axes) }
        results.all = x:all(axes)
        if x:isFloating() then
          results.var, results.logsumexp = x:var(axes, true), x:logsumexp(axes)
          for p = 1, 3 do results[p] = x:norm(p, axes) end
        end
        return results
      end
    end)
  end)

  it('scan and normalise along any axis', function()
    sweep(45, { 'float32', 'float64', 'int64' }, 2e-6, function(shape, dtype)
      local x, axis = randomView(shape, dtype, whole, true), math.random(#shape)
      local factors = randomView(shape, dtype, function(values) return values:uniform(0.99, 1.01) end)
      local seed, odd = randomView(shape, dtype, normal, true), randomView(shape, dtype, withSpecialValues)
      return function()
        local results = { sums = x:cumsum(axis), products = factors:cumprod(axis) }
        if not x:isFloating() then return results end
        for name, fn in pairs { cumsum = gann.cumsum, softmax = nn.SoftMax(axis), log = nn.LogSoftMax(axis) } do
          local input = x:detach():requiresGrad()
          results[name] = name == 'cumsum' and fn(input, axis) or fn(input)
          results[name]:backward(seed)
          results[name .. ' gradient'] = input:grad()
        end
        results.special = nn.SoftMax(axis)(odd)
        return results
      end
    end)
  end)

  it('work along an axis whose step is a large power of two', function()
    gann.manualSeed(1)
    local x, seed = gann.randn(150, 1024):narrow(2, 2, 200), gann.randn(150, 200)
    support.assertTunedMatchesPlain(function()
      local input = x:detach():requiresGrad()
      gann.softmax(input, 1):backward(seed)
      return { softmax = gann.softmax(x, 1), gradient = input:grad(), sums = x:cumsum(1), argmax = x:argmax(1) }
    end, 2e-6, 1)
  end)

  it('find extremes and orders, with ties and special values', function()
    sweep(60, DTYPES, 0, function(shape, dtype)
      local x, axis = randomView(shape, dtype, pick { withSpecialValues, normal }, true), math.random(#shape)
      local descending, k = math.random(2) == 1, math.ceil(shape[axis] * math.random() ^ 4)
      return function()
        return {
          argmax = x:argmax(axis),
          argmin = x:argmin(axis),
          overall = x:argmax(),
          sorted = select(2, x:sort(axis, descending)),
          top = select(2, x:topk(k, axis, descending)),
          median = select(2, x:median(axis)),
        }
      end
    end)
  end)

  it('find the first extreme at every place of a long line', function()
    for _, dtype in ipairs { 'float32', 'float64' } do
      local ties = gann.ones(301, 301):triu():to(dtype)
      support.assertTunedMatchesPlain(function()
        return {
          ties = ties:argmax(2),
          least = (-ties):argmin(2),
          nan = gann.cdiv(ties - 1, ties - 1):argmax(2),
          infinite = gann.where(ties:gt(0), (ties * INF), -INF):argmax(2),
        }
      end, 0, 1)
    end
  end)

  it('draw the same numbers', function()
    sweep(8, { 'float32', 'float64' }, 1e-7, function(shape, dtype)
      local function new(type) return gann.DoubleTensor(unpack(shape)):to(type or dtype) end
      return function()
        return {
          uniform = new():uniform(-3, 5),
          normal = new():normal(1, 2),
          truncated = new():truncatedNormal(),
          bernoulli = new('uint8'):bernoulli(0.3),
          integers = new('int64'):random(-5, 1e12),
        }
      end
    end)
  end)
end)
