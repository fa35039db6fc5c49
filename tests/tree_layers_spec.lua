local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local tree = require 'gann.tree'
local trees = require 'tests.tree_support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local function randomised(layer)
  for _, parameter in ipairs(layer:trainable()) do parameter:normal() end
  return layer
end

local function rectified(norm, slope)
  return tree.BinaryTreeSequential(norm, tree.BinaryTreeActivation(nn.LeakyReLU(slope)))
end

local LAYERS = {
  convolution = function(inputs, outputs) return tree.BinaryTreeConv(inputs, outputs) end,
  ['convolution without bias'] = function(inputs, outputs)
    return tree.BinaryTreeConv(inputs, outputs, { bias = false })
  end,
  ['instance norm'] = function(inputs) return tree.BinaryTreeInstanceNorm(inputs, { eps = 0.01 }) end,
  ['layer norm'] = function(inputs) return tree.BinaryTreeLayerNorm(inputs, { eps = 0.01 }) end,
  ['instance norm and leaky ReLU'] = function(inputs) return rectified(tree.BinaryTreeInstanceNorm(inputs), 0.2) end,
  ['layer norm and ReLU'] = function(inputs) return rectified(tree.BinaryTreeLayerNorm(inputs), 0) end,
  ['max pooling'] = function() return tree.BinaryTreeAdaptivePooling('max') end,
  ['average pooling'] = function() return tree.BinaryTreeAdaptivePooling('avg') end,
  ['sum pooling'] = function() return tree.BinaryTreeAdaptivePooling('sum') end,
}

-- The output and all gradients of one pass over a packed batch.
local function passThrough(layer, batch)
  layer:zeroGradParameters()
  local output = layer:forward(batch)
  local values = gann.isTensor(output) and output or output.features
  local seed = gann.range(1, values:nElement()):double():sin():viewAs(values):typeAs(values)
  local results = { output = values:detach(), gradInput = layer:backward(batch, seed).features }
  for name, gradient in pairs(layer:gradients()) do results[name] = gradient:clone() end
  return results
end

before_each(function() gann.manualSeed(1) end)

describe('the worked example', function()
  local example = tree.batch { {
    features = { 1, 1 },
    left = { features = { 1, -1 }, left = { features = { -1, -1 } }, right = { features = { 1, 1 } } },
  } }
  local conv = tree.BinaryTreeConv(2, 1)
  conv:loadState { weight = gann.Tensor { { { 1, -1, 1 }, { -1, -1, 1 } } }, bias = gann.zeros(1) }

  it('convolves to 0, 6, 0, 0', function() assertClose({ { { 0, 6, 0, 0 } } }, conv(example:padded()), 0) end)

  it('pools to 1.732 however it is padded', function()
    local model = tree.BinaryTreeSequential(conv, tree.BinaryTreeInstanceNorm(1),
      tree.BinaryTreeActivation(nn.ReLU()), tree.BinaryTreeAdaptivePooling())
    assertClose({ { math.sqrt(3) } }, model(example), 1e-5)
    for _, length in ipairs { 4, 10, 40 } do
      local vertices, edges = gann.zeros(1, 2, length):fill(0 / 0), gann.zeros(1, 1, length, 3):long()
      local ownVertices, ownEdges = example:padded()
      vertices:narrow(3, 1, 4):copy(ownVertices)
      edges:narrow(3, 1, 4):copy(ownEdges)
      assertClose({ { math.sqrt(3) } }, model(vertices, edges), 1e-5)
    end
  end)

  it('has the stated moments', function()
    local x = example.features
    assertClose((x - 0.25) / 0.9682458365518543, tree.BinaryTreeLayerNorm(2, { eps = 0 })(example).features)
    assertClose((x - gann.Tensor { 0.5, 0 }):cdiv(gann.Tensor { 0.8660254037844386, 1 }),
      tree.BinaryTreeInstanceNorm(2, { eps = 0 })(example).features)
  end)
end)

for name, make in pairs(LAYERS) do
  describe('tree ' .. name, function()
    it('has the gradient of finite differences', function()
      local vertices, edges = tree.batch(trees.ofSizes({ 5, 1, 3 }, 3), 'float64'):padded()
      assert.is_true(gann.gradcheck(randomised(make(3, 2):double()), { vertices, edges }))
    end)

    it('matches its plain kernel on random shapes', function()
      for seed = 1, 6 do
        local dtype = seed % 3 == 0 and 'float64' or 'float32'
        support.assertTunedMatchesPlain(function()
          local inputs, outputs = unpack(gann.LongTensor(2):random(1, seed % 2 == 0 and 75 or 20):totable())
          local sizes = gann.LongTensor(seed * seed):random(1, 40):totable()
          local layer = randomised(make(inputs, outputs):to(dtype))
          return passThrough(layer, tree.batch(trees.ofSizes(sizes, inputs), dtype))
        end, dtype == 'float64' and 1e-11 or 1e-4, seed)
      end
    end)

    it('matches its plain kernel on many channels, in few trees and in many', function()
      for seed, count in ipairs { 1, 7, 30 } do
        support.assertTunedMatchesPlain(function()
          local inputs, outputs = unpack(gann.LongTensor(2):random(129, 200):totable())
          local sizes = gann.LongTensor(count):random(5, 50):totable()
          return passThrough(randomised(make(inputs, outputs)), tree.batch(trees.ofSizes(sizes, inputs)))
        end, 1e-4, seed)
      end
    end)

    it('leaves the gradient that it is given as it was', function()
      local batch = tree.batch(trees.ofSizes({ 4, 3 }, 3))
      local output = randomised(make(3, 2))(batch:withFeatures(batch.features:requiresGrad()))
      output = gann.isTensor(output) and output or output.features
      local seed = gann.randn(output:size())
      local expected = seed:clone()
      output:backward(seed)
      assertClose(expected, seed, 0)
    end)

    it('takes an empty batch, and features with any strides', function()
      local layer, batch = randomised(make(3, 2)), tree.batch(trees.ofSizes({ 4, 3 }, 3))
      assert.equal(0, passThrough(layer, batch:index(1, {})).output:size(1))
      local strided = batch:withFeatures(batch.features:t():clone():t())
      local expected = passThrough(layer, batch)
      for key, value in pairs(passThrough(layer, strided)) do assertClose(expected[key], value) end
    end)
  end)
end

describe('tree norms', function()
  it('give beta and finite gradients for one node, and for a large constant', function()
    local node = { features = { 1000.1, -3 } }
    local batch = tree.batch { node, { features = node.features, left = node, right = node } }
    for _, eps in ipairs { 1e-5, 0 } do
      local norm = randomised(tree.BinaryTreeInstanceNorm(2, { eps = eps }))
      local results = passThrough(norm, batch)
      assertClose(norm.beta:expand(4, 2), results.output, 0)
      assertClose({ 0, 0 }, results.gradInput[1], 0)
      assert.is_true(gann.abs(results.gradInput):lt(math.huge):all())
    end
  end)

  it('stay exact on 100,000 nodes far from zero', function()
    local batch = tree.batch { trees.chain(100000, 2) }
    batch.features:add(100)
    local expected = tree.BinaryTreeInstanceNorm(2):double()(batch:double()).features
    assertClose(expected, tree.BinaryTreeInstanceNorm(2)(batch).features, 2e-6)
  end)

  it('do not learn when frozen, but pass the gradient on', function()
    local conv, norm = tree.BinaryTreeConv(2, 3), tree.BinaryTreeLayerNorm(3, { frozen = true })
    local model = tree.BinaryTreeSequential(conv, norm, tree.BinaryTreeAdaptivePooling())
    model(tree.batch(trees.ofSizes({ 5 }, 2))):sum():backward()
    model:updateParameters(1)
    assertClose({ 1, 1, 1 }, model:state()['2.gamma'], 0)
    assert.is_true(conv.gradWeight:any())
  end)

  it('give the same fused with the activation as apart', function()
    local model = randomised(rectified(tree.BinaryTreeInstanceNorm(5), 0.1))
    local batch = tree.batch(trees.ofSizes({ 7, 4 }, 5))
    local apart = support.with({ fusion = false }, passThrough, model, batch)
    for key, value in pairs(passThrough(model, batch)) do assertClose(apart[key], value) end
  end)
end)

describe('max pooling', function()
  it('shares the gradient among ties, and lets NaN win', function()
    local batch = tree.batch {
      { features = { 2, 1 }, left = { features = { 2, 0 / 0 } }, right = { features = { 0, 3 } } },
    }
    for _, kernels in ipairs { 'plain', (gann.getKernels()) } do
      support.with({ kernels = kernels }, function()
        local pooling = tree.BinaryTreeAdaptivePooling()
        assertClose({ { 2, 0 / 0 } }, pooling(batch))
        assertClose({ { 0.5, 0 }, { 0.5, 0 }, { 0, 0 } }, pooling:backward(batch, gann.ones(1, 2)).features)
      end)
    end
  end)
end)

describe('tree layers', function()
  it('apply any module to the nodes, and leave padding at zero', function()
    local ragged = tree.batch { { features = { 0 }, left = { features = { 0 } } }, { features = { 0 } } }
    local vertices, edges = ragged:padded()
    assertClose({ { { 0.5, 0.5 } }, { { 0.5, 0 } } }, tree.BinaryTreeActivation(nn.Sigmoid())(vertices, edges))
  end)

  it("run Torch7's backward on padded input", function()
    local conv, batch = tree.BinaryTreeConv(2, 3), tree.batch(trees.ofSizes({ 3, 2 }, 2))
    local input = { batch:padded() }
    conv:forward(input)
    local padded = conv:backward(input, gann.ones(2, 3, 3))[1]
    conv:forward(batch)
    assertClose(conv:backward(batch, gann.ones(5, 3)):padded(), padded)
  end)

  it('explain wrong input', function()
    local batch, conv = tree.batch(trees.ofSizes({ 3 }, 2)), tree.BinaryTreeConv(2, 4)
    local model = tree.BinaryTreeRegressor(tree.BinaryTreeSequential(conv, conv), nn.Identity())
    assertRaises(function() model(batch) end, 'layer btcnn.2', 'takes 2 channels', 'have 4', 'tree_layers_spec.lua')
    assertRaises(function() tree.BinaryTreeRegressor(conv, nn.Identity())(batch) end, 'BinaryTreeAdaptivePooling')
    assertRaises(function() conv((batch:padded())) end, 'vertices and edges')
    assertRaises(function() conv(batch:double()) end, 'float64', 'float32')
    assertRaises(function() conv(batch:withFeatures(gann.zeros(2, 2))) end, '(3, channels)', '2x2')
    assertRaises(function() tree.BinaryTreeConv(2, 0) end, 'output channels')
    assertRaises(function() tree.BinaryTreeInstanceNorm(2, { epsilon = 1 }) end, 'eps, frozen')
    assertRaises(function() tree.BinaryTreeAdaptivePooling('min') end, 'avg, max, root, sum')
    assertRaises(function() tree.BinaryTreeActivation('relu') end, 'a module')
  end)
end)
