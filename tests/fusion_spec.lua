local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local tree = require 'gann.tree'
local spn = require 'gann.spn'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local Q = upstride.type2

-- The class names of the layers that ran on their own in model(x), in order.
local function unfused(model, x)
  local invoke, names = require 'gann.nn.invoke', {}
  local child = invoke.child
  function invoke.child(layer, ...)
    names[#names + 1] = layer.className:match('%w+$')
    return child(layer, ...)
  end
  local succeeded, message = pcall(model, x)
  invoke.child = child
  assert(succeeded, message)
  return table.concat(names, ' ')
end

local function assertSameUnfused(model, x)
  model:double()(x)
  local function pass()
    gann.manualSeed(3)
    return support.passThrough(model:clone(), x)
  end
  local expected = support.with({ fusion = false }, pass)
  for name, tensor in pairs(pass()) do assertClose(expected[name], tensor, 1e-10) end
end

local function graph(build)
  local input = nn.Input()
  return nn.gModule(input, build(input))
end

local function trees()
  return tree.batch { { features = { 1, -2 }, left = { features = { 0, 3 } }, right = { features = { -4, 1 } } } }
end

describe('fusion', function()
  before_each(function() gann.manualSeed(1) end)

  it('runs each pattern as one layer', function()
    local images = gann.randn(4, 2, 4, 4)
    assert.equal('', unfused(nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU()), images))
    assert.equal('', unfused(nn.Sequential(Q.TF2Upstride(), Q.Conv2D(2, 3), Q.ReLU(), Q.Upstride2TF()), images))
    assert.equal('', unfused(nn.Sequential(Q.BatchNormalization(), Q.Activation('relu'), Q.MaxPooling2D()), images))
    assert.equal('DepthwiseConv2D', unfused(nn.Sequential(Q.SeparableConv2D(2, 3), Q.LeakyReLU()), images))
    assert.equal('', unfused(nn.Sequential(tree.BinaryTreeLayerNorm(2), tree.BinaryTreeActivation(nn.ReLU())), trees()))
    assert.equal('', unfused(nn.Sequential(spn.Normal { multiplicity = 2, in_features = 4 },
      spn.Product { in_features = 4, cardinality = 4 }, spn.Sum { in_features = 1, in_channels = 2, out_channels = 1 }),
      gann.randn(3, 4)))
  end)

  it('adds a residual and activates within the product', function()
    local x = gann.randn(4, 2, 3, 3)
    for _, product in ipairs { nn.Linear(3, 3), Q.Conv2D(2, 1, { activation = 'tanh' }), Q.Conv2DTranspose(2, 1) } do
      assert.equal('', unfused(graph(function(node) return nn.GELU()(Q.Add() { node, product(node) }) end), x))
      local branches = nn.ConcatTable(nn.Sequential(nn.Abs(), product), nn.Identity())
      assert.equal('Identity Abs', unfused(nn.Sequential(branches, nn.CAddTable(), nn.ReLU()), x))
    end
  end)

  it('adds a residual and activates within a batch norm', function()
    local blocks = {
      function(x, norm) return nn.ReLU()(Q.Add() { x, norm(x) }) end,
      function(x, norm) return nn.GELU()(Q.Add() { x, norm(x) }) end,
      function(x, norm) return Q.Add() { x, nn.LeakyReLU(0.2)(norm(x)) } end,
      function(x, norm) return nn.Tanh()(Q.Add() { nn.ReLU()(norm(x)), x }) end,
      function(x, norm) return nn.SiLU()(norm(x)) end,
      function(x, norm) return nn.LeakyReLU(-0.5)(norm(x)) end,
    }
    for n, block in ipairs(blocks) do
      for _, Norm in ipairs { Q.BatchNormalization, Q.Whitening } do
        local model, x = graph(function(node) return block(node, Norm()) end), randn(4 * 3, 5 + n, 13, 12)
        assertSameUnfused(model, x)
        assert.equal('', unfused(model, x))
        assertSameUnfused(model:evaluate(), x)
        support.assertTunedMatchesPlain(function() return support.passThrough(model:clone():training(), x) end, 1e-10)
      end
    end
    local branches = nn.ConcatTable(nn.Sequential(nn.Abs(), Q.BatchNormalization()), nn.Identity())
    local model, x = nn.Sequential(branches, nn.CAddTable(), nn.ReLU()), randn(8, 2, 3, 3)
    assertSameUnfused(model, x)
    assert.equal('Identity Abs', unfused(model, x))
    assertSameUnfused(nn.Sequential(Q.BatchNormalization(), nn.GELU(), Q.MaxPooling2D()), x)
    assertSameUnfused(nn.Sequential(Q.BatchNormalization(), nn.GELU(), nn.Tanh()), x)
  end)

  it('keeps the order of several activations and a sum', function()
    assertSameUnfused(graph(function(x)
      local branch = nn.Tanh()(Q.Dense(4, { activation = 'leaky_relu' })(x))
      return nn.LeakyReLU(0.5)(nn.CAddTable() { nn.ReLU()(Q.Dense(4)(nn.ELU()(nn.CAddTable() { branch, x }))), x })
    end), randn(8, 4))
    assertSameUnfused(graph(function(x)
      local stacked = Q.TF2Upstride()(nn.Sigmoid()(x))
      return Q.Upstride2TF()(Q.Add() { stacked, Q.Dense(4)(Q.TF2Upstride()(x)) })
    end), randn(2, 4))
    assertSameUnfused(nn.Sequential(Q.Conv2DTranspose(2, 2), nn.SiLU(), Q.Upstride2TF()), randn(4, 2, 2, 2))
  end)

  it('reads a slope at each forward', function()
    local x = randn(8, 4)
    for _, alpha in ipairs { 0.9, -0.5 } do
      local real, geometric, inner = nn.LeakyReLU(0.1), Q.LeakyReLU(0.1), nn.LeakyReLU(0.1)
      for _, model in ipairs {
        nn.Sequential(nn.Linear(4, 4), real), nn.Sequential(nn.BatchNormalization(4), real),
        nn.Sequential(Q.Dense(4), geometric), nn.Sequential(Q.Dense(4, { activation = inner })),
      } do
        real.alpha, geometric.alpha, inner.alpha = 1, 1, 1
        local linear = model:double()(x)
        real.alpha, geometric.alpha, inner.alpha = alpha, alpha, alpha
        assertClose(gann.where(linear:gt(0), linear, linear * alpha), model(x))
      end
    end
  end)

  local residuals = {
    ['a graph'] = function()
      return graph(function(x) return nn.GELU()(nn.CAddTable() { x, nn.Linear(4, 4)(nn.Dropout()(x)) }) end)
    end,
    ['a graph with two branches and separate arguments'] = function()
      return graph(function(x)
        local long = Q.Dense(4, { activation = 'tanh' })(nn.Dropout()(x))
        return Q.Upstride2TF()(Q.ReLU()(Q.Add()(long, Q.Dense(4)(x))))
      end)
    end,
    ['a chain of sums'] = function()
      return graph(function(x)
        local a, b = nn.Linear(4, 4)(x), nn.Tanh()(x)
        return nn.CAddTable() { nn.Linear(4, 4)(nn.CAddTable() { a, b }), nn.CAddTable() { nn.Linear(4, 1)(x), x } }
      end)
    end,
    ['a ConcatTable'] = function()
      local branch = nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Dropout(), nn.Linear(5, 4))
      return nn.Sequential(nn.ConcatTable(branch, nn.Identity()), nn.CAddTable(), nn.ReLU())
    end,
    ['a ConcatTable of two random branches'] = function()
      local function branch() return nn.Sequential(nn.Dropout(), nn.Linear(4, 3)) end
      return nn.Sequential(nn.ConcatTable(branch(), branch()), nn.CAddTable(), nn.Tanh())
    end,
    ['a ConcatTable whose other branch broadcasts'] = function()
      return nn.Sequential(nn.ConcatTable(nn.Narrow(1, 1), nn.Linear(4, 4)), nn.CAddTable(), nn.ReLU())
    end,
    ['a convolution'] = function()
      local branch = nn.Sequential(Q.Conv2D(2, 3, { padding = 'same' }), Q.SeparableConv2D(1, 1))
      return nn.Sequential(nn.View(1, 2, 2), nn.ConcatTable(nn.Identity(), branch), Q.Add(), Q.Activation('silu'))
    end,
  }
  for name, make in pairs(residuals) do
    it('leaves the results of a residual sum alone in ' .. name, function() assertSameUnfused(make(), randn(8, 4)) end)
  end

  it('blames the sum for shapes that do not match', function()
    local x = gann.randn(8, 4)
    assertRaises(function() nn.Sequential(nn.ConcatTable(nn.Linear(4, 3), nn.Identity()), nn.CAddTable())(x) end,
      'layer 2 (nn.CAddTable)')
    assertRaises(function() graph(function(node) return nn.CAddTable() { nn.Linear(4, 3)(node), node } end)(x) end,
      'layer 2 (nn.CAddTable)')
    local branches = nn.ConcatTable(nn.Sequential(nn.Tanh(), nn.Linear(3, 4)), nn.Identity())
    assertRaises(function() nn.Sequential(branches, nn.CAddTable())(x) end, 'layer 1.1.2 (nn.Linear)')
  end)
end)

describe('a hook', function()
  it('sees the input and the output, may replace the output, and can be removed', function()
    local layer, x, seen = nn.MulConstant(2), gann.Tensor { 3 }, nil
    local removeWatcher = layer:addHook(function(...) seen = { ... } end)
    local remove = layer:addHook(function(_, _, output) return output * 10 end)
    assertClose({ 60 }, layer(x))
    assert.same({ true, 3, 6 }, { seen[1] == layer, seen[2]:item(), seen[3]:item() })
    assertClose({ 60 }, layer.output)
    assertClose({ 20 }, layer:backward(x, gann.ones(1)))
    remove()
    remove()
    assertClose({ 6 }, layer(x))
    removeWatcher()
    seen = nil
    layer(x)
    assert.is_nil(seen)
    assertRaises(function() layer:addHook('print') end, 'must be a function')
  end)

  it('runs once on every layer of a model, as it does with fusion off', function()
    local model = nn.Sequential(Q.TF2Upstride(), Q.Conv2D(2, 1, { activation = 'relu' }),
      nn.ConcatTable(nn.Sequential(Q.SeparableConv2D(2, 1)), nn.Identity()), Q.Add(), Q.ReLU(),
      graph(function(x) return Q.Add() { x, Q.Conv2D(2, 1)(x) } end),
      Q.BatchNormalization(), Q.Activation(nn.ReLU()), Q.MaxPooling2D(), Q.Dense(2), Q.Upstride2TF())
    local x = randn(2, 2, 4, 4)
    model:double()(x)
    model:apply(function(module)
      local calls = 0
      local remove = module:addHook(function(_, _, output)
        calls = calls + 1
        return gann.isTensor(output) and gann.sin(output) or { output[1] * 2, output[2] }
      end)
      local fused = model(x)
      assert.equal(1, calls)
      assertClose(support.with({ fusion = false }, model, x), fused, 1e-10)
      remove()
    end)
  end)

  it('may keep what it is given and what it makes, even within a scope', function()
    local model, kept = nn.Sequential(nn.Abs(), nn.Square(), nn.Exp(), nn.Abs()), nil
    model:get(2):addHook(function(_, input, output) kept = { input, output, output + 1 } end)
    gann.scope(function() model(gann.Tensor { -3 }) end)
    assert.same({ 3, 9, 10 }, { kept[1]:item(), kept[2]:item(), kept[3]:item() })
  end)

  it('gets several inputs as a list', function()
    local add = nn.CAddTable()
    add:addHook(function(_, inputs) return inputs[2] end)
    assertClose({ 0 }, add(gann.ones(1), gann.zeros(1)))
  end)

  it('is refused by gann.save, unless an init adds it', function()
    local path, layer = os.tmpname(), nn.Tanh()
    finally(function() os.remove(path) end)
    local remove = layer:addHook(function(_, _, output) return -output end)
    local twin = layer:clone()
    assertRaises(function() gann.save(path, nn.Sequential(layer)) end, 'function at 1._hooks')
    remove()
    gann.save(path, nn.Sequential(layer, twin))

    local Negated = nn.class('test.Negated')
    function Negated:init()
      self.inner = nn.Identity()
      self.inner:addHook(function(_, _, output) return -output end)
    end
    function Negated:forward(x) return self.inner(x) end
    gann.save(path, Negated())
    assertClose({ -1 }, gann.load(path)(gann.ones(1)))
  end)

  it('goes with a clone, until it is removed', function()
    local layer = nn.Identity()
    local remove = layer:addHook(function(_, _, output) return -output end)
    local twin = layer:clone()
    twin:addHook(function(_, _, output) return output * 2 end)
    assert.same({ -1, -2 }, { layer(gann.ones(1)):item(), twin(gann.ones(1)):item() })
    remove()
    assert.same({ 1, 2 }, { layer(gann.ones(1)):item(), twin(gann.ones(1)):item() })
  end)
end)
