local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local Gate = nn.class('test.Gate')

function Gate:init(size)
  self:addParameter('scale', gann.randn(size))
  self.inner = nn.Linear(size, size)
end

function Gate:forward(x) return gann.cmul(self.inner:forward(x):sigmoid(), gann.cmul(x, self.scale)) end

local function mlp() return nn.Sequential():add(nn.Linear(3, 4)):add(nn.Tanh()):add(nn.Linear(4, 2)) end

describe("Torch7's forward and backward", function()
  before_each(function() gann.manualSeed(1) end)

  it('returns a new tensor each time', function()
    local m = nn.Linear(2, 2)
    local y = m(gann.ones(1, 2))
    local before = y:totable()
    m(y)
    assert.same(before, y:totable())
  end)

  it('chains by hand as one Sequential does', function()
    local encoder, decoder, x, g = mlp(), nn.Linear(2, 5), gann.randn(6, 3), gann.randn(6, 5)
    local whole = nn.Sequential(encoder, decoder):clone()
    whole:forward(x)
    local h = encoder:forward(x)
    decoder:forward(h)
    assertClose(whole:backward(x, g), encoder:backward(x, decoder:backward(h, g)))
    for name, gradient in pairs(nn.Sequential(encoder, decoder):gradients()) do
      assertClose(whole:gradients()[name], gradient)
    end
  end)

  it('agrees with autograd, repeats, and stops at the input', function()
    local m, x, g = mlp(), gann.randn(6, 3):requiresGrad(), gann.randn(6, 2)
    local y = m:forward(x)
    local gradInput = m:backward(x, g)
    local once = m:get(1).gradWeight:clone()
    assertClose(gradInput, m:backward(x, g))
    assertClose(once * 2, m:get(1).gradWeight)
    assert.equal(0, x:grad():norm():item())
    assert.is_true(m.output == y and m.gradInput:equal(gradInput))
    m:zeroGradParameters()
    y:backward(g)
    assertClose(gradInput, x:grad())
    assertClose(once, m:gradients()['1.weight'])
  end)

  it('refuses any other input', function()
    local m, x = mlp(), gann.randn(1, 3)
    assertRaises(function() m:backward(x, gann.ones(1, 2)) end, 'needs a forward')
    m:forward(x)
    assertRaises(function() m:backward(x:clone(), gann.ones(1, 2)) end, 'input of the latest forward')
    assertRaises(function() m:backward(x, gann.ones(2, 2)) end, '2x2, not 1x2')
    gann.noGrad(m.forward, m, x)
    assertRaises(function() m:backward(x, gann.ones(1, 2)) end, 'noGrad')
  end)

  it('gives the gradient of the input alone, and refuses a scale', function()
    local m, x, g = mlp(), gann.randn(5, 3), gann.randn(5, 2)
    m:forward(x)
    local alone = m:updateGradInput(x, g)
    for _, gradient in pairs(m:gradients()) do assert.is_false(gradient:any()) end
    assertClose(m:backward(x, g, 1), alone)
    assertRaises(function() m:backward(x, g, 0.5) end, 'no scale')
    assert.is_nil(m:clearState().output)
  end)

  it('holds no former steps when its output is fed back', function()
    local cell, state = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), gann.ones(4, 8)
    local function bytesAfter(steps)
      for _ = 1, steps do
        local output = cell:forward(state)
        cell:backward(state, output)
        state = output
      end
      collectgarbage()
      return gann.memoryInUse()
    end
    assert.is_true(bytesAfter(10) + 10000 > bytesAfter(300))
    assertRaises(function() state:sum():backward() end, 'module:backward', 'detach')
  end)

  it('still reaches a leaf through a forward that it has let go of', function()
    local m, x = nn.MulConstant(3), gann.ones(1):requiresGrad()
    local y = m:forward(x)
    m:backward(x, y)
    m:forward(x)
    y:backward()
    assertClose({ 3 }, x:grad())
  end)

  it('names the slip of a dot for a colon', function()
    assertRaises(function() mlp().forward(gann.ones(1, 3)) end, 'layer:forward(x)', 'module_spec.lua')
  end)

  it('has no output once a container has run it since', function()
    local linear, relu, x = nn.Linear(2, 2), nn.ReLU(), gann.randn(3, 2)
    relu:forward(linear:forward(x))
    nn.Sequential(linear, relu, nn.Tanh()):forward(gann.randn(3, 2))
    assert.is_nil(linear.output or relu.output)
    assertClose(gann.ones(3, 2) * linear.weight, linear:backward(x, gann.ones(3, 2)))
  end)

  it('belongs to its coroutine', function()
    local Waiting = nn.class('test.Waiting')
    function Waiting.forward(_, x) return coroutine.yield(x) end
    local model, x = nn.Sequential(nn.Abs(), Waiting(), nn.Linear(2, 1)), gann.ones(1, 2)
    local resume = coroutine.wrap(function() return model:forward(x) end)
    resume()
    local other = nn.MulConstant(3)
    other:forward(x)
    assertClose(x * 3, other:backward(x, x))
    assert.is_nil(assertRaises(function() gann.ones(2):t() end):find('layer'))
    assertRaises(function() resume(gann.ones(1, 5)) end, 'layer 3 (nn.Linear)')
  end)

  it('takes several inputs in a table', function()
    local Product = nn.class('test.Product')
    function Product.forward(_, pair) return gann.cmul(pair[1], pair[2]) end
    local m, a, b = Product(), gann.Tensor { 2 }, gann.Tensor { 3 }
    m:forward { a, b }
    local grads = m:backward({ a, b }, gann.ones(1))
    assert.same({ 3, 2 }, { grads[1]:item(), grads[2]:item() })
  end)

  it("names both shapes, the layer and the user's line", function()
    local Square = nn.class('test.Square')
    function Square.forward(_, x) return x * x end
    local m = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Tanh(), nn.Tanh(), Square()))
    assertRaises(function() m(gann.ones(2, 3)) end, 'module_spec.lua', 'layer 2.3 (test.Square)', '2x3 by 2x3')
    assert.is_nil(assertRaises(function() gann.ones(2):t() end):find('layer'))
    assert.same({ 2, 2 }, m(gann.ones(2, 2)):size())
  end)
end)

describe("a user's layer", function()
  it('has its own parameters and those of the layers that it holds', function()
    local gate = Gate(3):double()
    assert.equal(15, gate:parameterCount())
    assert.is_true(gann.isTensor(gate:state()['inner.weight']))
    assert(gann.gradcheck(gate, support.randn(2, 3)))
  end)

  it('runs its own forward where its parent would be fused', function()
    local Doubled = nn.class('test.Doubled', nn.ReLU)
    function Doubled:forward(x) return nn.ReLU.forward(self, x) * 2 end
    local linear, x = nn.Linear(3, 4), gann.randn(5, 3)
    assertClose(linear(x):clamp(0, math.huge):mul(2), nn.Sequential(linear, Doubled())(x))
  end)

  it('may derive from a geometric layer', function()
    local Q = require('gann.upstride').type2
    local Doubled, Unbiased = nn.class('test.DoubledDense', Q.Dense), nn.class('test.Unbiased', Q.Conv1D)
    function Doubled:forward(x) return Q.Dense.forward(self, x) * 2 end
    function Unbiased:init(filters) Q.Conv1D.init(self, filters, 1, { use_bias = false }) end
    local doubled, x = Doubled(3), gann.randn(8, 5)
    local y = nn.Sequential(doubled, nn.ReLU())(x)
    assertClose(Q.Dense(3):loadState(doubled:state())(x):mul(2):clamp(0, math.huge), y)
    local unbiased = Unbiased(2)
    assert.same({ 8, 2, 1 }, unbiased(x:view(8, 5, 1)):size())
    assert.equal(4 * 2 * 5, unbiased:parameterCount())
    local path = os.tmpname()
    gann.save(path, doubled)
    assertClose(doubled(x), gann.load(path)(x))
    os.remove(path)
  end)

  it('may keep what it is given', function()
    local Probe = nn.class('test.Probe')
    function Probe:forward(x)
      self.seen = x
      return x
    end
    local m = nn.Sequential(nn.Abs(), Probe(), nn.Square(), nn.Abs())
    m(gann.Tensor { -2 })
    assert.equal(2, m:get(2).seen:item())
    gann.scope(function() m(gann.Tensor { -3 }) end)
    assert.equal(3, m:get(2).seen:item())
  end)

  it("may call its parent's forward, and its own", function()
    local Twice = nn.class('test.Twice', nn.MulConstant)
    function Twice:forward(x, again) return again and nn.MulConstant.forward(self, x) or self(self(x, true), true) end
    local Shifted = nn.class('test.Shifted', Twice)
    function Shifted:forward(x, again) return again and Twice.forward(self, x, true) + 1 or Twice.forward(self, x) end
    assertClose({ 9 }, Twice(3)(gann.ones(1)))
    assertClose({ 13 }, nn.Sequential(Shifted(3))(gann.ones(1)))
  end)

  it('has the layers in its tables as children, at any depth', function()
    local Blocks = nn.class('test.Blocks')
    function Blocks:init()
      self.blocks = { { width = 2, nn.Linear(2, 2) }, { 'last', head = nn.Linear(2, 1) } }
      self.blocks.all, self._spare = self.blocks, { nn.Linear(5, 5) }
    end
    local state = Blocks():state()
    assert.equal(9, Blocks():parameterCount())
    assert.is_true(gann.isTensor(state['blocks.1.1.weight']) and gann.isTensor(state['blocks.2.head.bias']))
  end)

  it('has the layers that its `modules` holds by name', function()
    local Heads = nn.class('test.Heads')
    function Heads:init() self.modules = { left = nn.Linear(2, 1) } end
    assert.is_true(gann.isTensor(Heads():state()['modules.left.weight']))
  end)

  it('is refused a field that would hide a method', function()
    local Cell = nn.class('test.Cell')
    function Cell:init() self.forget = nn.Linear(2, 2) end
    assertRaises(Cell, "'forget'", 'module_spec.lua')
  end)

  it('keeps no history in a buffer', function()
    local Average = nn.class('test.Average')
    function Average:init() self:addBuffer('mean', gann.zeros(1)) end
    function Average:forward(x)
      self.mean:mul(0.5):add(0.5, x:mean())
      return x
    end
    local m, x = Average(), gann.ones(2):requiresGrad()
    for _ = 1, 2 do gann.scope(function() m(x) end) end
    assertClose({ 0.75 }, m:state().mean)
    assertRaises(function() m.mean:backward() end, 'depends on none')
  end)

  it("is refused Torch7's methods that would never run", function()
    local Reversal = nn.class('test.Reversal')
    assertRaises(function() Reversal.updateGradInput = print end, 'updateGradInput', 'autograd')
    assertRaises(function() Reversal.__init = print end, '`init`')
  end)
end)

describe("a module's state", function()
  it('is named by position, and loads whole or not at all', function()
    local a, b = mlp(), mlp()
    local state, before = a:state(), b:get(1).weight:clone()
    state['3.bias'] = gann.ones(7)
    assertRaises(function() b:loadState(state) end, '3.bias is 7, but the model has 2')
    state['3.bias'], state.extra = a:get(3).bias, gann.ones(1)
    assertRaises(function() b:loadState(state) end, 'has no extra')
    assertRaises(function() b:loadState {} end, 'is missing')
    assert.is_true(before:equal(b:get(1).weight))
    assert.is_true(b:loadState(a:state()):get(1).weight:equal(a:get(1).weight))
  end)

  it('counts and updates a shared layer once, through conversion and cloning', function()
    local shared = nn.Linear(1, 1)
    local m = nn.Sequential(shared, shared):double():clone()
    m:loadState { ['1.weight'] = gann.ones(1, 1), ['2.weight'] = gann.ones(1, 1), ['1.bias'] = gann.zeros(1),
      ['2.bias'] = gann.zeros(1) }
    assert.equal(2, m:parameterCount())
    m(gann.ones(1, 1):double()):backward()
    m:updateParameters(0.25)
    assert.equal(0.5, m:get(2).weight:item())
    assert.are_not.equal(0.5, shared.weight:item())
  end)

  it('is shared by name in a clone', function()
    local m = mlp()
    local twin = m:clone('weight')
    m:get(1).weight:fill(2)
    m:get(1).bias:fill(2)
    assert.equal(2, twin:get(1).weight:min():item())
    assert.is_true(twin:get(1).bias:max() < 2)
    assert.equal(26 + 6, nn.Sequential(m, twin):parameterCount())
  end)

  it('flattens into two vectors that stay live', function()
    local m, x = mlp(), gann.randn(2, 3)
    local before = m(x)
    local parameters, gradients = m:getParameters()
    assertClose(before, m(x))
    m(x):sum():backward()
    assert.same({ 2, 2 }, gradients:narrow(1, 25, 2):totable())
    m:zeroGradParameters()
    m:getParameters():zero()
    assert.equal(0, gradients:norm():item() + parameters:norm():item() + m(x):norm():item())
  end)

  it('keeps a weight frozen in a layer that shares it', function()
    local owner, early, late = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
    early.weight = owner.weight
    late:addParameter('weight', owner:freeze().weight)
    local all = nn.Sequential(owner, early, late)
    assert.equal(2, #all:parameters())
    owner:unfreeze()
    assert.equal(4, #all:parameters())
  end)

  it('keeps the flat gradients through freezing', function()
    local m, x = nn.Linear(2, 1), gann.Tensor { 3, 4 }
    local _, gradients = m:getParameters()
    m:freeze():unfreeze()(x):backward()
    assertClose({ 3, 4, 1 }, gradients)
  end)

  it('gets its gradients when it is flattened or converted between forward and backward', function()
    local m, x = nn.Linear(2, 1), gann.Tensor { 3, 4 }
    m:forward(x)
    local _, gradients = m:getParameters()
    m:backward(x, gann.ones(1))
    assertClose({ 3, 4, 1 }, gradients)
    local y = m(x)
    m:double()
    y:backward()
    assert.is_true(m.gradWeight:equal(gann.DoubleTensor { { 6, 8 } }))
  end)

  it('gives an assigned weight its gradient from the first forward', function()
    for _, m in ipairs { nn.Linear(1, 1), nn.LookupTable(1, 1), nn.CMul(1) } do
      m.weight = m.weight:detach():clone()
      local x = gann.ones(1)
      m:backward(x, m:forward(x):detach():clone():fill(2))
      assert.equal(2, m.gradWeight:item())
    end
  end)

  it('gives frozen parameters no gradient', function()
    local m = mlp()
    m:get(1):freeze()
    m(gann.randn(2, 3)):sum():backward()
    assert.same({ 2, 26 }, { #m:parameters(), m:parameterCount() })
    assert.is_nil(m:gradients()['1.weight'])
    assert.equal(4, #m:unfreeze():parameters())
    m:get(1).bias:requiresGrad(false)
    assert.equal(3, #m:parameters())
  end)

  it('takes a tensor that is assigned in place of a parameter, but no view of another', function()
    local a, b = nn.Linear(2, 2), nn.Linear(2, 2)
    local both = nn.Sequential(a, b)
    a.weight = gann.eye(2)
    b.weight = a.weight
    assert.same({ 3, 8 }, { #both:parameters(), both:double():parameterCount() })
    assert.equal(a.weight, b.weight)
    b.weight = a.weight:t()
    assertRaises(function() both:parameters() end, 'weight is a view of another parameter')
  end)
end)

describe('a container', function()
  it('prints its layers', function()
    assert.equal('nn.Sequential {\n  (1): nn.Linear(3, 4)\n  (2): nn.Tanh\n  (3): nn.Linear(4, 2)\n}', tostring(mlp()))
  end)

  it('refuses what is not a layer, and itself', function()
    assertRaises(function() nn.Sequential(nn.ReLU) end, 'not the class nn.ReLU')
    local m = mlp()
    assertRaises(function() m:add(nn.ReLU) end, 'layer 4 must be a module')
    assertRaises(function() m:add(nn.Sequential(m)) end, 'cannot hold itself')
  end)
end)
