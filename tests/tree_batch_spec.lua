local core = require 'gann.core'
local gann = require 'gann'
local support = require 'tests.support'
local tree = require 'gann.tree'
local trees = require 'tests.tree_support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local function leaf(value) return { features = { value } } end

local function packEdges(rows) return tree.pack(gann.zeros(#rows, 1, #rows[1]), gann.LongTensor(rows):unsqueeze(2)) end

describe('tree.batch', function()
  local two = { { features = { 1 }, left = { features = { 2 }, right = leaf(3) }, right = leaf(4) }, leaf(5) }

  it('packs nodes in preorder, and pads them with zeros', function()
    local batch = tree.batch(two)
    assert.same({ 2, 5 }, { batch:size(1), batch:nodeCount() })
    local vertices, edges = batch:padded()
    assertClose({ { { 1, 2, 3, 4 } }, { { 5, 0, 0, 0 } } }, vertices)
    assert.same({
      { { { 1, 2, 4 }, { 2, 0, 3 }, { 3, 0, 0 }, { 4, 0, 0 } } },
      { { { 1, 0, 0 }, { 0, 0, 0 }, { 0, 0, 0 }, { 0, 0, 0 } } },
    }, edges:totable())
    assertClose(batch.features, tree.pack(vertices, edges).features)
  end)

  it('picks trees by index, as if they had been packed alone', function()
    local roots = trees.ofSizes({ 4, 1, 9, 6 }, 2)
    local picked = { tree.batch(roots):index(1, gann.LongTensor { 4, 2, 4, 1 }):padded() }
    local expected = { tree.batch { roots[4], roots[2], roots[4], roots[1] }:padded() }
    assertClose(expected[1], picked[1], 0)
    assertClose(expected[2], picked[2], 0)
    assertRaises(function() tree.batch(roots):index(1, { 5 }) end, 'tree 5 is outside 1 to 4')
  end)

  it('keeps float64 exact, and takes tensors as features', function()
    assert.equal(0.1, tree.batch({ leaf(0.1) }, 'float64').features:item())
    assertClose({ { 1, 2 } }, tree.batch { { features = gann.Tensor { 1, 2 } } }.features)
  end)

  it('refuses features whose gradient it would lose', function()
    assertRaises(function() tree.batch { { features = gann.ones(2):requiresGrad() } } end, 'node 1', 'withFeatures')
  end)

  it('gives an empty list that the layers take', function()
    local layers = tree.BinaryTreeSequential(tree.BinaryTreeConv(3, 4), tree.BinaryTreeLayerNorm(4))
    assert.same({ 0, 4 }, { unpack(layers(tree.batch {}).features:size()) })
  end)

  it('copies a table that occurs twice, unless that expands past the limit', function()
    local node = leaf(1)
    for depth = 1, 60 do
      node = { features = { 0 }, left = node, right = node }
      if depth == 3 then assert.equal(15, tree.batch { node }:nodeCount()) end
    end
    assertRaises(function() tree.batch { node } end, 'at most 33554432 nodes')
  end)

  it('names the tree and the node of bad input', function()
    local cyclic = { features = { 1 }, left = leaf(2) }
    cyclic.left.right = cyclic
    assertRaises(function() tree.batch { leaf(1), cyclic } end, 'tree 2, node 2', 'cycle', 'tree_batch_spec.lua')
    assertRaises(function() tree.batch { { features = { 1 }, left = { features = { 1, 2 } } } } end,
      'tree 1, node 2', 'must be 1 numbers')
    assertRaises(function() tree.batch { { features = { 'a' } } } end, 'tree 1, node 1', "'a'")
    assertRaises(function() tree.batch { { features = { 1 }, right = 3 } } end, 'tree 1, node 2', 'a table')
    assertRaises(function() tree.batch { {} } end, 'features must be a list')
    assertRaises(function() tree.batch(leaf(1)) end, 'a list of trees')
  end)
end)

describe('padded edges', function()
  local good = { { 1, 2, 3 }, { 2, 0, 0 }, { 3, 0, 0 } }

  for cause, case in pairs {
    ['outside 0 to 3'] = { 1, { { 1, 2, 4 }, { 2, 0, 0 }, { 3, 0, 0 } } },
    ['child is -1'] = { 2, { { 1, 2, 3 }, { 2, -1, 0 }, { 3, 0, 0 } } },
    ['is padding'] = { 1, { { 1, 2, 3 }, { 2, 0, 0 }, { 0, 0, 0 } } },
    ['its own descendant, in a cycle'] = { 1, { { 1, 2, 0 }, { 2, 3, 0 }, { 3, 0, 1 } } },
    ['in a cycle'] = { 3, { { 1, 2, 0 }, { 2, 0, 0 }, { 3, 3, 0 } } },
    ['already a child of node 1'] = { 2, { { 1, 2, 3 }, { 2, 3, 0 }, { 3, 0, 0 } } },
    ['not {2, left, right}'] = { 2, { { 1, 2, 3 }, { 1, 0, 0 }, { 3, 0, 0 } } },
  } do
    it('are refused with the tree, the node and "' .. cause .. '"', function()
      assertRaises(function() packEdges { good, case[2] } end, 'tree 2, node ' .. case[1], cause)
    end)
  end

  it('are refused when empty, misshapen or not int64', function()
    local edges = gann.LongTensor { { good } }
    assertRaises(function() packEdges { { { 0, 0, 0 } } } end, 'tree 1 has no nodes')
    assertRaises(function() tree.pack(gann.zeros(1, 2, 4), edges) end, '(1, channels, 3)', '1x2x4', 'zero node')
    assertRaises(function() tree.pack(gann.zeros(1, 2, 3), edges[1]) end, '(trees, 1, length, 3)')
    assertRaises(function() tree.pack(gann.zeros(1, 2, 3), edges:float()) end, 'int64')
  end)

  it('may have the root anywhere, and padding between nodes', function()
    local vertices = gann.Tensor { { { 2, 0 / 0, 5 } } }
    local edges = gann.LongTensor { { { { 1, 0, 0 }, { 0, 0, 0 }, { 3, 0, 1 } } } }
    local conv = tree.BinaryTreeConv(1, 1, { bias = false }):loadState { weight = gann.Tensor { { { 1, 10, 100 } } } }
    assertClose({ { { 2, 0, 205 } } }, conv(vertices, edges))
  end)
end)

describe('gann_forest_from_children', function()
  local function forest(sizes, children)
    return core.forest_from_children(gann.LongTensor(sizes), gann.LongTensor(children))
  end

  it('counts the children within each tree', function()
    local sizes, lineage = core.forest_lineage(forest({ 2, 3 }, { { 0, 2 }, { 0, 0 }, { 3, 2 }, { 0, 0 }, { 0, 0 } }))
    assert.same({ 2, 3 }, sizes:totable())
    assert.same({ { 0, 0, 0 }, { 1, 2, 2 }, { 0, 0, 0 }, { 1, 2, 2 }, { 1, 1, 2 } }, lineage:totable())
  end)

  it('refuses what is no forest', function()
    assertRaises(function() forest({ 1, 1 }, { { 2, 0 }, { 0, 0 } }) end, 'its left child is 2, outside 0 to 1')
    assertRaises(function() forest({ 2 }, { { 2, 2 }, { 0, 0 } }) end, 'already a child')
    assertRaises(function() forest({ 2 }, { { 2, 0 }, { 1, 0 } }) end, 'cycle')
    assertRaises(function() forest({ 1 }, { { 0, 0 }, { 0, 0 } }) end, 'the sizes add up to 1 of 2 nodes')
    assertRaises(function() forest({ 1 }, { { 0, 0, 0 } }) end, 'children (nodes, 2)')
  end)
end)
