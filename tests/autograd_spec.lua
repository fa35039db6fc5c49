local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertRaises, randn = support.assertRaises, support.randn

local function positive(...) return randn(...):uniform(0.2, 0.9) end

describe('the gradient of', function()
  before_each(function() gann.manualSeed(1) end)

  for name in ([[neg abs sign floor ceil round trunc sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan
    sinh cosh tanh erf sigmoid]]):gmatch('%w+') do
    it(name, function() assert(gann.gradcheck(gann[name], positive(3, 2):t())) end)
  end

  for name in ('add csub cmul cdiv remainder cmax cmin cpow atan2'):gmatch('%w+') do
    it(name, function() assert(gann.gradcheck(gann[name], { positive(2, 1, 3), positive(4, 1) })) end)
  end

  for name in ('sum prod mean var std logsumexp max min cumsum sort median'):gmatch('%w+') do
    it(name, function()
      assert(gann.gradcheck(gann[name], randn(3, 4)))
      assert(gann.gradcheck(gann[name], { randn(2, 3, 4), 2 }))
    end)
  end

  for name in ([[ReLU ReLU6 LeakyReLU Tanh HardTanh Sigmoid LogSigmoid SoftSign SoftPlus SiLU GELU ELU SELU Abs Exp
    Square Identity]]):gmatch('%w+') do
    it('nn.' .. name, function() assert(gann.gradcheck(nn[name](), randn(4, 5):mul(3))) end)
  end

  local repeated = gann.LongTensor { { 1, 1, 4 }, { 2, 3, 2 }, { 4, 1, 2 } }
  for name, fn in pairs {
    pow = function(x) return x ^ 3 + x ^ 2 end,
    clamp = function(x) return gann.clamp(x, -0.5, 0.5) end,
    norm = function(x) return x:norm() + x:norm(1, 1) + x:norm(3, 2) + x:norm(math.huge) end,
    ['a product with zeros'] = function(x) return gann.cmul(x, gann.eye(3, 4):double():neg():add(1)):prod(2) end,
    views = function(x) return x:t():view(2, 6):narrow(2, 2, 4):unsqueeze(1):expand(2, 2, 4):permute(3, 1, 2)[2] end,
    cat = function(x, y) return gann.cat({ x, y, x }, 2) end,
    index = function(x) return x:index(2, { 4, 1, 4 }) + x:gather(2, repeated) end,
    scatter = function(x, y) return x:clone():scatter(2, repeated, y:narrow(2, 1, 3)) end,
    indexAdd = function(x, y) return x:clone():indexAdd(1, { 2, 2, 1 }, y) end,
    masks = function(x, y) return gann.where(x:gt(0), x, y):maskedFill(y:gt(1), 2):maskedSelect(y:gt(-1)) end,
    ['matrix products'] = function(x, y) return x * y:t() * x * y[1] + x[1] * y[2] + x[3] * y:t() end,
    ['batched products'] = function(x, y) return x:view(2, 2, 3) * y:view(2, 3, 2) end,
    ['diagonals'] = function(x, y) return x:diag():diag() + y:tril():trace() end,
    ['chains in place'] = function(x, y) return x:clone():cmul(y):exp():add(2, y):tanh():addcmul(x, y) end,
    ['squaring in place'] = function(x) local z = x:clone() return z:cmul(z) end,
    assignment = function(x, y)
      local z = x * 2
      z[{ { 1, 2 }, 3 }] = y[1]:sum()
      z[3] = y[2]
      z[{ 1, 1 }] = 5
      return z
    end,
  } do
    it(name, function() assert(gann.gradcheck(fn, { randn(3, 4), randn(3, 4) })) end)
  end
end)

describe('gradcheck', function()
  it('finds a wrong gradient', function()
    assertRaises(function() gann.gradcheck(function(x) return gann.cmul(x, x:detach()) end, positive(2)) end,
      'element 1 of input 1')
  end)
end)

describe('backward', function()
  local x
  before_each(function() x = gann.Tensor { 1, 2 }:requiresGrad() end)

  it('accumulates, across dtypes too', function()
    (x * 3):sum():backward()
    x:double():backward(gann.DoubleTensor { 1, 10 })
    assert.same({ 4, 13 }, x:grad():totable())
    assert.is_nil(gann.ones(1):grad())
  end)

  it("gives each tensor a gradient of its own, apart from the caller's", function()
    local y, seed = gann.ones(2):requiresGrad(), gann.ones(2)
    local total = x + y
    total:backward(seed)
    x:grad():mul(5)
    assert.same({ { 1, 1 }, { 1, 1 } }, { y:grad():totable(), seed:totable() })
  end)

  it('keeps the gradient of an intermediate that asks', function()
    local y = (x * 2):requiresGrad()
    gann.cmul(y, y):sum():backward()
    assert.same({ { 4, 8 }, { 8, 16 } }, { y:grad():totable(), x:grad():totable() })
  end)

  it('frees the graph unless asked to retain it', function()
    local y = gann.cmul(x, x):sum()
    y:backward { retain_graph = true }
    y:backward()
    assertRaises(function() y:backward() end, 'retain_graph')
    assert.same({ 4, 8 }, x:grad():totable())
  end)

  it('is finite at the origin of a norm, on a constant and on impossible terms', function()
    local zero = gann.zeros(3):requiresGrad()
    local total = zero:norm() + zero:std()
    total:backward()
    gann.add(zero, -math.huge):logsumexp():backward()
    assert.same({ 0, 0, 0 }, zero:grad():totable())
  end)

  it('refuses a tensor with no history, and a wrong seed', function()
    assertRaises(function() gann.noGrad(gann.sum, x):backward() end, 'noGrad', 'autograd_spec.lua')
    assertRaises(function() x:detach():sum():backward() end, 'depends on none')
    assertRaises(function() gann.exp(x):backward() end, 'needs a gradient')
    assertRaises(function() gann.exp(x):backward(gann.ones(3)) end, 'is 3, not 2')
  end)

  it('refuses when a saved tensor has changed, and collects nothing', function()
    local factor = gann.ones(2)
    local y = gann.cmul(x, factor):sum() + x:sum()
    factor[1] = 5
    assertRaises(function() y:backward() end, 'changed in place')
    assert.same({ 0, 0 }, x:grad():totable())
  end)

  it('refuses a history that a write through a view has outdated', function()
    local y, z = x * 2, gann.zeros(2, 2)
    y:narrow(1, 1, 1):mul(3)
    z[1]:copy(x)
    assertRaises(function() y:sum():backward() end, 'through another view')
    assertRaises(function() (z:sum() + x:sum()):backward() end, 'through another view')
    assert.equal(3, z:sum():item())
  end)

  it('lets parameters be updated in place, but not computed with that way', function()
    x:mul(2):add(1)
    gann.cmul(x, x):sum():backward()
    assert.same({ 6, 10 }, x:grad():totable())
    assertRaises(function() x:pow(2):sum():backward() end, 'gann.pow')
  end)

  it('does not record an update of a frozen parameter', function()
    local model = require('gann.nn').Linear(2, 2)
    local average = model:clone():freeze()
    average.weight:mul(0.9):add(0.1, model.weight)
    support.assertClose(model.weight, average.weight)
    average(gann.ones(2):requiresGrad()):sum():backward()
    assert.equal(0, model.weight:grad():norm():item())
  end)

  it('takes no result for a parameter because a leaf shares its elements', function()
    local y = gann.ones(2):requiresGrad() * 3
    local leaf = y:detach():requiresGrad()
    assertRaises(function() y:mul(2) end, 'elements of a parameter')
    leaf:view(1, 2):t():mul(2)
    assert.same({ 6, 6 }, leaf:totable())
  end)

  it('records again after an error under noGrad', function()
    assertRaises(function() gann.noGrad(error, 'stop') end, 'stop')
    x:sum():backward()
    assert.same({ 1, 1 }, x:grad():totable())
  end)

  it('walks and frees a chain of 100,000 operations', function()
    local y, one = x, gann.ones(2)
    for _ = 1, 100000 do y = y + one end
    y:sum():backward()
    assert.same({ 1, 1 }, x:grad():totable())
  end)
end)
