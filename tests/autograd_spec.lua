local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertRaises, randn = support.assertRaises, support.randn

local function positive(...) return randn(...):uniform(0.2, 0.9) end

describe('gradcheck', function()
  it('finds a wrong gradient', function()
    assertRaises(function() gann.gradcheck(function(x) return gann.cmul(x, x:detach()) end, positive(2)) end,
      'element 1 of input 1')
  end)

  it('finds one that is small', function()
    assertRaises(function() gann.gradcheck(function(x) return gann.cmul(x, x:detach()) * 1e-9 end, positive(2)) end,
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

  it('refuses a gradient through apply, unless it changed a parameter', function()
    local w = randn(2):requiresGrad()
    assertRaises(function() ((w * 1):apply(math.sin) + w):sum():backward() end, 'apply has no gradient')
    w:apply(math.sin):grad():zero()
    gann.cmul(w, w):sum():backward()
    support.assertClose(w * 2, w:grad())
  end)

  it('lets parameters be updated in place, but not computed with that way', function()
    x:mul(2):add(1)
    gann.cmul(x, x):sum():backward()
    assert.same({ 6, 10 }, x:grad():totable())
    assertRaises(function() x:pow(2):sum():backward() end, 'gann.pow')
  end)

  it('does not record an update of a frozen parameter', function()
    local model = require('gann.nn').Linear(2, 2)
    local path = os.tmpname()
    gann.save(path, model:clone():freeze())
    local loaded = gann.load(path)
    os.remove(path)
    for _, average in ipairs { model:clone():freeze(), loaded, loaded:clone(), loaded:clone():double():float() } do
      average.weight:mul(0.9):add(0.1, model.weight)
      support.assertClose(model.weight, average.weight)
      average(gann.ones(2):requiresGrad()):sum():backward()
      assert.equal(0, model.weight:grad():norm():item())
    end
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

describe('gann.grad', function()
  local x
  before_each(function() x = gann.DoubleTensor { 1, 2 }:requiresGrad() end)

  local function slope(y, input) return gann.grad(y:sum(), input or x, { create_graph = true }) end

  it('gives derivatives of any order, and collects nothing', function()
    local y = x ^ 4
    for _, expected in ipairs { { 4, 32 }, { 12, 48 }, { 24, 48 }, { 24, 24 }, { 0, 0 }, { 0, 0 } } do
      y = slope(y)
      assert.same(expected, y:totable())
    end
    assert.same({ 0, 0 }, x:grad():totable())
    assert(gann.gradcheck(function(a) return nn.SoftMax()(gann.tanh(a[{ { 1, 2 } }])) end, randn(3), { order = 4 }))
  end)

  it('takes lists, seeds and intermediate results', function()
    local unused, middle = gann.ones(3):requiresGrad(), x * 3
    local gradients = gann.grad({ middle ^ 2, x * 1 }, { x, middle, unused, x },
      { grad_output = { x:detach(), x:detach() } })
    assert.same({ { 19, 74 }, { 6, 24 }, { 0, 0, 0 } },
      { gradients[1]:totable(), gradients[2]:totable(), gradients[3]:totable() })
    gradients[1]:zero()
    assert.same({ 19, 74 }, gradients[4]:totable())
  end)

  it('sees a view that slices were taken from', function()
    local row = x:view(1, 2)
    assert.same({ { 0, 4 } }, gann.grad(row:t():select(1, 2):sum() ^ 2, row):totable())
  end)

  it('refuses a loss that depends on a collected gradient, unless that is detached', function()
    x:sum():backward()
    assertRaises(function() (x:sum() + x:grad():norm()):backward() end, ':grad()', 'create_graph')
    assert.same({ 1, 1 }, slope(gann.cmul(x, x:grad():detach())):totable())
    assert.same({ 1, 1 }, slope(gann.cmul(x, gann.sign(x:grad()))):totable())
  end)

  it('passes twice through loops of reads and writes by index, in time that is linear in their length', function()
    local function recur(steps, input)
      local output = gann.zeros(input:size()):double()
      for t = 2, steps do
        local last, this = gann.LongTensor { t - 1 }, gann.LongTensor { t }
        output[t] = gann.tanh(output[t - 1] + input[t])
        output:indexCopy(1, this, gann.tanh(output:index(1, this) + input:index(1, last)))
        output:indexAdd(1, last, gann.tanh(output:index(1, this)))
      end
      return output
    end
    assert(gann.gradcheck(function(input) return recur(4, input) end, gann.randn(4, 2):double(), { order = 2 }))
    local input = gann.randn(2000, 256):double():requiresGrad()
    local function seconds(steps)
      local start = os.clock()
      slope(slope(recur(steps, input) ^ 2, input) ^ 2, input)
      return os.clock() - start
    end
    local few = math.min(seconds(2), seconds(2)) -- a dozen passes over the whole tensor; each step would add six
    assert.is_true(math.min(seconds(100), seconds(100)) < 12 * few)
  end)

  it('gives zeros for a mixed derivative that is zero', function()
    local t = gann.DoubleTensor { 3, 4 }:requiresGrad()
    assert.same({ 0, 0 }, slope(slope(x * 2 + t ^ 2), t):totable())
  end)

  it('refuses an input that the output does not come from', function()
    local y = (x * 2):sum()
    assertRaises(function() gann.grad(y, x:view(2)) end, 'not computed from', 'autograd_spec.lua')
    assertRaises(function() gann.grad(y, x:detach()) end, 'requiresGrad')
    assertRaises(function() gann.grad(gann.noGrad(gann.sum, x), x) end, 'noGrad')
    assertRaises(function() gann.grad(x * 2, x) end, 'needs a gradient')
    assertRaises(function() gann.grad(y, { x, 1 }) end, 'item 2')
    assertRaises(function() gann.grad(y, x, { grad_output = { y, y } }) end, '2 tensors, for 1 outputs')
  end)

  it('frees the graph unless it is retained or recorded', function()
    local y = (x ^ 2):sum()
    gann.grad(y, x, { retain_graph = true })
    gann.grad(y, x, { create_graph = true })
    gann.grad(y, x)
    assertRaises(function() gann.grad(y, x) end, 'retain_graph')
  end)

  it('serves a layer that is being evaluated, within gann.withGrad', function()
    local Force = nn.class('test.Force')
    function Force.forward(_, input)
      return gann.withGrad(function()
        local position = input:detach():requiresGrad()
        return gann.grad(gann.pow(position, 2):sum(), position)
      end)
    end
    local points = randn(5, 2)
    support.assertClose(points * 2, gann.predict(Force(), points, { batch_size = 2 }))
  end)

  it('trains a gradient penalty', function()
    local layer = nn.Linear(2, 1):double()
    ;(slope(layer(x)) ^ 2):sum():backward()
    support.assertClose(layer.weight * 2, layer.weight:grad())
  end)

  it('is finite at the origin of atan2, and near it', function()
    local y, real = gann.Tensor { 0, 0 }:requiresGrad(), gann.Tensor { 0, 1e-30 }:requiresGrad()
    support.assertClose({ 0, 1e30 }, gann.grad(gann.atan2(y, real):sum(), y))
  end)
end)

describe('a gradient that was not recorded', function()
  local layer, x
  before_each(function() layer, x = nn.Linear(3, 1), gann.randn(4, 3) end)

  for name, gradientOf in pairs {
    backward = function() return layer:backward(x, layer:forward(x):detach()) end,
    updateGradInput = function() return layer:updateGradInput(x, layer:forward(x):detach()) end,
    gradInput = function() return layer:backward(x, layer:forward(x):detach()) and layer.gradInput end,
    ['a criterion'] = function() return nn.MSECriterion():backward(layer(x), gann.zeros(4, 1)) end,
    ['gann.grad'] = function() return gann.grad(layer(x:requiresGrad()):sum(), x) end,
  } do
    it('is refused in a loss, from ' .. name, function()
      local copied = gann.zeros(1)
      copied:add(gradientOf():norm())
      for _, penalty in ipairs { (gradientOf() ^ 2):sum(), copied:sum() } do
        assertRaises(function() (layer(x):sum() + penalty):backward() end, 'create_graph', 'detach')
      end
      ;(layer(x):sum() + gradientOf():detach():sum() + gann.sign(gradientOf()):sum()):backward()
    end)
  end

  it('updates inputs and parameters in flat memory', function()
    local parameters, used = layer:getParameters(), {}
    for step = 1, 40 do
      gann.scope(function()
        local gradient = layer:backward(x, layer:forward(x):detach())
        x:add(-0.01, gradient):clamp(-1, 1)
        parameters:add(1e-9, gradient:sum())
      end)
      used[step] = gann.memoryInUse()
    end
    assert.is_true(used[40] <= used[4])
  end)
end)

describe('backward through many small parts of a tensor', function()
  -- The elements that the pass's operations write, in units of the tensor's size.
  local function cost(part)
    local w, total = gann.randn(4, 50, 3):requiresGrad(), 0
    local x = w * 1
    for step = 1, 50 do total = gann.exp((part(x, step))):sum() + total end
    local function differentiate() gann.grad(total, w, { retain_graph = true }) end
    local whole = 0
    for _, line in ipairs(gann.listOperations(differentiate)) do
      local writesAll = line:find('%-> 4x50x3$') or line:find('%-> 50x4x3$') or line:find('%-> 200x3$')
      whole = whole + (writesAll and not line:find('^add_to_window') and 1 or 0)
    end
    return whole
  end

  for name, part in pairs {
    select = function(x, t) return x:select(2, t) end,
    ranges = function(x, t) return x[{ {}, { t, t }, {} }] end,
    ['a transpose'] = function(x, t) return x:transpose(1, 2)[t] end,
    ['a reshape'] = function(x, t) return x:view(200, 3):narrow(1, t, 4) end,
    ['nn.Select'] = function(x, t) return nn.Select(2, t)(x) end,
    ['nn.SplitTable'] = function(x, t) return nn.SplitTable(2)(x)[t] end,
    split = function(x, t) return x:split(1, 2)[t] end,
    index = function(x, t) return x:index(2, { t }) end,
  } do
    it('passes over the whole tensor only a few times, with ' .. name, function() assert.is_true(cost(part) <= 3) end)
  end

  it('holds for assignments too', function()
    local w, z = gann.randn(3):requiresGrad(), gann.zeros(50, 3)
    for step = 1, 50 do z[step] = w * step end
    local copies = 0
    for _, line in ipairs(gann.listOperations(function() z:sum():backward() end)) do
      copies = copies + (line:find('^copy.*50x3$') and 1 or 0)
    end
    assert.is_true(copies <= 1)
    assert.same({ 1275, 1275, 1275 }, w:grad():totable())
  end)
end)

describe('coroutines', function()
  it('each have their own recording', function()
    local x = gann.ones(2):requiresGrad()
    local function records() return require('gann.core').has_history(x * 2) end
    local inner = coroutine.wrap(function()
      gann.noGrad(function() for _ = 1, 2 do coroutine.yield(records()) end end)
      return records()
    end)
    assert.same({ false, true, false }, { inner(), records(), (inner()) })
    assert.same({ true, false }, gann.noGrad(function() return { inner(), records() } end))
  end)

  it('each have their own scopes', function()
    local inner = coroutine.wrap(function() gann.scope(function() coroutine.yield(gann.ones(2)) end) end)
    local theirs = gann.scope(function() return { inner() } end)[1]
    local mine = gann.ones(3)
    assert.equal(2, theirs:sum():item())
    inner()
    assert.equal(3, mine:sum():item())
    assertRaises(function() theirs:sum() end, 'released')
  end)
end)

describe('gann.listOperations', function()
  it('gives names, attributes and shapes', function()
    assert.same({ 'narrow{axis=1, start=0, length=2} 2x3 -> 2x2' },
      gann.listOperations(gann.ones(2, 3).narrow, gann.ones(2, 3), 2, 1, 2))
    assertRaises(function() gann.listOperations(error, 'stop') end, 'stop')
    assert.same({}, gann.listOperations(function() end))
  end)
end)
