local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local DTYPES = { 'float32', 'float64', 'int64', 'uint8' }
local matches, pick, scattered = cuda.assertMatchesCpu, cuda.pick, cuda.scattered

local function random(shape, dtype)
  local x = gann.full(shape, 0, dtype)
  return x:isFloating() and x:normal() or x:random(dtype == 'int64' and -9 or 0, 9)
end

local function withGradient(fn)
  return function(x, ...)
    x = scattered(x):requiresGrad()
    local y = fn(x, ...)
    y:backward(gann.ones(y:size()):typeAs(y):uniform())
    return { value = y:detach(), gradient = x:grad() }
  end
end

describe('elementwise kernels on the GPU', function()
  it('fill and convert between all dtypes and layouts', function()
    local extremes = gann.DoubleTensor { 0 / 0, 1 / 0, -1 / 0, -2.7, 300.5, 2 ^ 40 + 1 }
    cuda.trials(16, function(trial)
      local from, to = DTYPES[trial % 4 + 1], DTYPES[math.ceil(trial / 4)]
      matches(function(x, odd)
        return { scattered(x):to(to), scattered(x):fill(7), x:clone():fill(3), odd:to(to) }
      end, random(cuda.randomShape(5), from), extremes:to(from))
    end)
  end)

  it('compute every function and its gradient', function()
    local functions = { nn.ReLU(), nn.LeakyReLU(), nn.ELU(), nn.SoftPlus(), nn.SoftSign(), nn.SiLU(), nn.GELU() }
    for name in ([[neg abs sign floor ceil round trunc sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan
                   sinh cosh tanh erf sigmoid lgamma]]):gmatch('%w+') do
      table.insert(functions, gann[name])
    end
    table.insert(functions, function(x) return gann.clamp(x, -0.3, 0.1) end)
    table.insert(functions, function(x) return gann.pow(x, 1.5) end)
    cuda.trials(#functions, function(trial)
      for _, dtype in ipairs(cuda.REALS) do
        matches(withGradient(functions[trial]), random(cuda.randomShape(3, 300), dtype):uniform(-0.9, 0.9))
      end
    end)
  end)

  it('combine and compare operands that broadcast', function()
    local names = { 'add', 'csub', 'cmul', 'cdiv', 'remainder', 'cmax', 'cmin', 'eq', 'ne', 'lt', 'le', 'gt', 'ge' }
    cuda.trials(8, function(trial)
      local dtype, shape = DTYPES[trial % 4 + 1], cuda.randomShape(4, 300)
      local a = random(shape, dtype)
      shape[math.random(#shape)] = 1
      matches(function(x, y)
        local results = { where = gann.where(x:gt(2), x, y), neg = gann.neg(x), clamp = gann.clamp(x, 1, 4) }
        for _, name in ipairs(names) do results[name] = gann[name](scattered(x), scattered(y)) end
        if x:isFloating() then results.cpow, results.atan2 = gann.cpow(y, x), gann.atan2(x, y) end
        return results
      end, a, random(shape, dtype):random(1, 5))
    end)
  end)

  it('take four floats at a time only where they are aligned', function()
    for first = 1, 5 do
      matches(function(x)
        local part = x:narrow(1, first, 1024)
        return { part + 1, gann.cmul(part, part), nn.ReLU()(part), part:add(2, x:narrow(1, 1033, 1024)), x }
      end, gann.randn(2056))
    end
  end)

  it('draw the numbers that the CPU draws', function()
    for _, dtype in ipairs(cuda.REALS) do
      matches(function(x)
        return { x:clone():uniform(2, 3), x:clone():normal(), scattered(x):truncatedNormal(), x:byte():bernoulli(0.3),
          x:long():random(-5, 5) }
      end, random({ 30, 11 }, dtype))
    end
  end)

  it('take tensors with no elements', function()
    matches(function(x)
      return { x + 1, x:sum(1), x:sum(2), x:prod(2), x:cumsum(2), (x:sort(2)), x * x:t(), x:gather(2, x:long()) }
    end, gann.zeros(3, 0))
  end)
end)

describe('reductions on the GPU', function()
  it('agree along any axis', function()
    cuda.trials(24, function(trial)
      local shape = cuda.randomShape()
      local axis = math.random(#shape)
      matches(function(x)
        x = scattered(x)
        return { x:sum(axis), x:sum(), x:argmax(axis), x:argmin(axis), (x:max()), x:cumsum(axis),
          gann.sign(x):prod(axis), select(2, x:sort(axis, trial % 3 == 0)) }
      end, random(shape, DTYPES[trial % 4 + 1]))
    end)
  end)

  it('agree over a list of axes', function()
    cuda.trials(8, function(trial)
      matches(function(x)
        x = scattered(x)
        local results = { x:sum { 1, 3 }, x:mean { 2, 3 }, x:any(2), x:all { 1, 2 }, x:max { 1, 3 }, x:cumprod(2),
          select(2, x:topk(2, 3, true)) }
        if x:isFloating() then
          results.var, results.logsumexp = x:var { 1, 3 }, x:logsumexp { 1, 2 }
          for p = 1, 3 do results['norm ' .. p] = x:norm(p, { 2, 3 }) end
        end
        return results
      end, random({ 3, 4, 5 }, DTYPES[trial % 4 + 1]))
    end)
  end)

  it('split long axes over blocks', function()
    for _, shape in ipairs { { 20011, 1 }, { 3, 9001 }, { 1500, 37 } } do
      matches(function(x) return { x:sum(1), x:sum(2), x:argmax(1), x:argmin(2), x:cumsum(1) } end, gann.randn(shape))
    end
  end)

  it('scan a long line in several blocks, either way', function()
    for _, name in ipairs { 'cumsum', 'cumprod' } do
      matches(1e-10, withGradient(function(x) return x[name](x, 2) end), support.randn(2, 9001) / 100 + 1)
    end
  end)

  it('give gradients, over axes that are apart too', function()
    local x = support.randn(5, 6, 40)
    matches(withGradient(function(bias, wide) return gann.cmul(wide, bias) end), support.randn(1, 6, 1), x)
    for _, name in ipairs { 'cdiv', 'remainder', 'cmax', 'cmin', 'cpow', 'atan2' } do
      local positive = support.randn(5, 6, 40):abs()
      matches(withGradient(function(a, b) return gann[name](a, b) end), positive, x)
      matches(withGradient(function(b, a) return gann[name](a, b) end), x:narrow(3, 1, 1), positive)
    end
    for axis = 1, 3 do matches(withGradient(function(input) return nn.LogSoftMax(axis)(input) end), x) end
    for _, name in ipairs { 'cumsum', 'cumprod', 'norm', 'median', 'prod', 'var', 'logsumexp', 'max', 'sort' } do
      matches(withGradient(function(input) return (input[name](input, 3)) end), x)
    end
  end)

  it('let NaN win, and the first of equals', function()
    matches(function(x)
      return { x:argmax(2), x:argmin(2), select(2, x:sort(2)), select(2, x:sort(2, true)) }
    end, gann.Tensor { { 1, 0 / 0, 3, 0 / 0, 1 }, { 2, 5, 5, 2, 5 }, { -1 / 0, -1 / 0, -1 / 0, -1 / 0, -1 / 0 } })
  end)

  it('keep a product whose parts overflow', function()
    support.assertClose(1, gann.Tensor({ 1e30, 1e30, 1e-30, 1e-30 }):cuda():prod())
  end)

  it('give the same bits every time', function()
    local x, places = gann.randn(5000):cuda(), gann.LongTensor(5000):random(1, 3):cuda()
    local function totals() return gann.cat { x:sum(1), x:narrow(1, 1, 3):clone():indexAdd(1, places, x) } end
    local first = totals()
    for _ = 1, 3 do assert.is_true(first:equal(totals())) end
  end)
end)

describe('indexing on the GPU', function()
  it('gathers and scatters, with the last write winning', function()
    cuda.trials(16, function(trial)
      local shape, dtype = cuda.randomShape(3, 300), DTYPES[trial % 4 + 1]
      local axis, x = math.random(#shape), random(shape, dtype)
      shape[axis] = math.random(40)
      local function places(sizes) return gann.full(sizes, 0, 'int64'):random(1, x:size(axis)) end
      matches(function(target, source, each, list)
        return { scattered(target):gather(axis, scattered(each)), target:index(axis, list),
          scattered(target):scatter(axis, each, scattered(source)), target:clone():indexCopy(axis, list, source),
          target:clone():indexAdd(axis, list, source) }
      end, x, random(shape, dtype), places(shape), places { shape[axis] })
    end)
  end)

  it('adds and writes to indices that repeat a great deal', function()
    for axis, shape in ipairs { { 700, 3 }, { 2, 1300 } } do
      local list = gann.zeros(shape[axis]):random(1, 40):clamp(1, 5):long()
      matches(function(target, source, indices)
        return { target:clone():indexAdd(axis, indices, source), target:clone():indexCopy(axis, indices, source) }
      end, random(axis == 1 and { 5, 3 } or { 2, 5 }, 'float64'), random(shape, 'float64'), list)
    end
  end)

  it('reports a bad index at the next read', function()
    for _, bad in ipairs { 0, 4, -2 ^ 20, 2 ^ 24 } do
      local x, list = gann.randn(3, 2), gann.LongTensor { 1, bad, 3 }
      cuda.assertRaisesAtRead(x.index, x, 1, list)
      cuda.assertRaisesAtRead(x.indexAdd, x, 1, list, x)
    end
  end)

  it('reports a division by zero, and the earlier of two faults', function()
    local numbers = gann.LongTensor { 7, 0 }
    cuda.assertRaisesAtRead(function(x) return gann.cdiv(x, x), x:index(1, x) end, numbers)
    cuda.assertRaisesAtRead(function(x) return x:index(1, x), gann.cdiv(x, x) end, numbers)
  end)
end)

describe('matrix products on the GPU', function()
  it('agree for every layout', function()
    cuda.trials(24, function()
      local function size() return pick { 1, 2, 7, 33 } end
      local batch, m, n, k, dtype = pick { 1, 3 }, size(), size(), size(), pick(cuda.REALS)
      matches(function(a, b)
        return { gann.mm(scattered(a), scattered(b)), scattered(a[1]) * scattered(b[1]), a[1] * b[1]:select(2, 1),
          gann.mm(a, b:narrow(1, 1, 1):expandAs(b)) }
      end, random({ batch, m, k }, dtype), random({ batch, k, n }, dtype))
    end)
  end)
end)
