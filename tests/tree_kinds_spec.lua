-- Trees beyond binary ones of features: any number of children, tokens, roots and targets.
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local tree = require 'gann.tree'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local function node(value, ...) return { features = { value }, ... } end

local function randomTree(depth)
  local root = { features = gann.randn(2), token = math.random(3), children = {} }
  root.target = root.token
  for i = 1, depth > 0 and math.random(0, 4) or 0 do root.children[i] = randomTree(depth - 1) end
  return root
end

local function randomTrees(count)
  local roots = {}
  for i = 1, count do roots[i] = randomTree(2) end
  return roots
end

local function network(outputs)
  return tree.BinaryTreeSequential(tree.Embedding(3, 4), tree.BinaryTreeConv(6, outputs))
end

describe('trees', function()
  before_each(function()
    gann.manualSeed(1)
    math.randomseed(1)
  end)

  it('take a list of two children as left and right, and of one as left', function()
    local expected = { tree.batch { { features = { 1 }, left = { features = { 2 }, left = node(3) }, right = node(4) } }
      :padded() }
    for _, root in ipairs {
      node(1, node(2, node(3)), node(4)), { features = { 1 }, children = { node(2, node(3)), node(4) } },
    } do
      local vertices, edges = tree.batch { root }:padded()
      assertClose(expected[1], vertices, 0)
      assertClose(expected[2], edges, 0)
    end
  end)

  it("mix the left and the right tap by a child's position", function()
    local conv = tree.BinaryTreeConv(1, 1)
    conv:loadState { weight = gann.Tensor { { { 1, 10, 100 } } }, bias = gann.ones(1) }
    local onlyRight = { features = { 6 }, right = node(7) }
    local wide = tree.batch { node(1, node(2), node(3, node(5)), node(4)), onlyRight }
    assertClose({ 2 + 20 + 3 * 55 + 400, 3, 4 + 50, 6, 5, 707, 8 }, conv(wide).features:view(-1))
    assertClose({ 707, 8 }, conv(wide:index(1, { 2 })).features:view(-1))
    assertRaises(function() wide:padded() end, 'at most two children')
  end)

  it('have gradients through embeddings, wide nodes and roots', function()
    local model = network(3):add(tree.BinaryTreeLayerNorm(3)):add(tree.BinaryTreeConv(3, 2))
    model:add(tree.BinaryTreeAdaptivePooling('root')):double()
    gann.gradcheck(model, { (tree.batch(randomTrees(4), 'float64')) })
  end)

  it('put the vector of a token before the features', function()
    local embedding = tree.Embedding(2, 1):loadState { weight = gann.Tensor { { 10 }, { 20 } } }
    assertClose({ { 20 }, { 10 } }, embedding(tree.batch { { token = 2, { token = 1 } } }).features)
    assertClose({ { 20, 5 } }, embedding(tree.batch { { token = 2, features = { 5 } } }).features)
    local none = tree.batch { { token = 2, features = { 5 } } }:index(1, gann.LongTensor(0))
    assert.same({ 1, 2 }, { embedding(tree.batch {}).features:size(2), embedding(none).features:size(2) })
    assertRaises(function() embedding(tree.batch { { token = 3 } }) end, '3', '2')
    assertRaises(function() embedding(tree.batch { node(1) }) end, 'no token')
    assertRaises(function() tree.BinaryTreeConv(1, 1)(tree.batch { { token = 1 } }) end, 'tree.Embedding')
  end)

  it('give their roots, wherever those lie', function()
    local roots, vertices = tree.BinaryTreeAdaptivePooling('root'), gann.Tensor { { { 5, 6 } } }
    assertClose({ { 6 } }, roots(vertices, gann.LongTensor { { { { 1, 0, 0 }, { 2, 1, 0 } } } }))
    assertRaises(function() roots(vertices, gann.LongTensor { { { { 1, 0, 0 }, { 2, 0, 0 } } } }) end, 'no one root')
  end)

  it('are saved and loaded, with their tokens and their padding', function()
    local wide, path, model = tree.batch(randomTrees(5)), os.tmpname(), network(2)
    local edges = gann.LongTensor { { { { 0, 0, 0 }, { 2, 0, 3 }, { 3, 0, 0 }, { 0, 0, 0 } } } }
    gann.save(path, { wide, tree.pack(gann.Tensor { { { 0, 1, 2, 0 } } }, edges), tree.batch {} })
    local loaded = gann.load(path)
    os.remove(path)
    assertClose(model(wide).features, model(loaded[1]).features, 0)
    assertClose(edges, select(2, loaded[2]:padded()), 0)
    assert.equal(0, loaded[3]:size(1))
  end)

  it('learn a target for each node, and predict one', function()
    local trees, targets = tree.batch(randomTrees(40))
    local model, criterion = network(3), nn.CrossEntropyCriterion()
    gann.fit(model, trees, targets, { criterion = criterion, optimizer = optim.Adam(model, { lr = 0.1 }), epochs = 10 })
    local predicted = gann.predict(model, trees, { batch_size = 7 })
    assertClose(model(trees).features, predicted.features)
    assertClose(targets.features, predicted.features:argmax(2):view(-1):float())

    -- Every node counts once, however the trees are cut into batches, and with the weight of its tree.
    model = network(3)
    local weights, scores = gann.rand(40), model(trees).features
    local function evaluate(sampleWeights)
      return gann.evaluate(model, trees, targets,
        { criterion = criterion, metrics = 'accuracy', batch_size = 7, sample_weights = sampleWeights })
    end
    assertClose(criterion(scores, targets.features), evaluate().loss)
    assertClose(scores:argmax(2):view(-1):float():eq(targets.features):float():mean(), evaluate().accuracy)
    assertClose(criterion(scores, targets.features, trees:broadcast(weights)), evaluate(weights).loss)
    local single = network(1)(trees)
    assertClose((single.features:view(-1) - targets.features):pow(2):mean(), nn.MSECriterion()(single, targets))
  end)

  it('are refused with keys or children that would be passed over', function()
    for cause, root in pairs {
      ["unknown key 'rigth'"] = { features = { 1 }, rigth = node(2) },
      ["unknown key 'label'"] = node(1, { features = { 1 }, label = 2 }),
      ["unknown key 'args'"] = setmetatable({ features = { 1 }, name = 'f', args = { node(2) } }, {}),
      ['not a mix'] = { features = { 1 }, left = node(2), node(3) },
      ['child 1 is missing'] = { features = { 1 }, [2] = node(2) },
      ['children must be a list'] = { features = { 1 }, children = node(2) },
      ['it has token, which the first node lacks'] = node(1, { features = { 1 }, token = 1 }),
      ['token must be a whole number'] = { token = 1, { token = 'x' } },
      ['target must be a number'] = { token = 1, target = 1, { token = 1 } },
    } do
      assertRaises(function() tree.batch { root } end, 'tree 1', cause)
    end
    assert.equal(1, tree.batch({ { features = { 1 }, label = 2 } }, { ignore = { 'label' } }):nodeCount())
  end)
end)
