local E = require('gann.equivariant').euclidean
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local shell = require 'tests.shell'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

-- Graphs of 2, 1 and 3 nodes, with their edges in no order. Node n has the vector (n, 0, 0).
local function three()
  local vectors = gann.ger(gann.range(1, 6), gann.Tensor { 1, 0, 0 }):unsqueeze(2)
  return E.Graphs {
    nodes = { 2, 1, 3 }, edges = { { 4, 6 }, { 1, 2 }, { 5, 6 }, { 6, 4 } },
    features = E.algebra:embed(vectors, 1), edge_features = { id = gann.range(1, 4) },
  }
end

local function along(x) return E.algebra:extract(x, 1):select(3, 1):view(-1):totable() end

describe('batches of graphs', function()
  it('gather by edges and reduce by nodes, stacked or real', function()
    local graphs = three()
    local messages = graphs:atSources(graphs.features)
    assert.same({ 4, 1, 5, 6 }, along(messages))
    assert.same({ 6, 2, 6, 4 }, along(graphs:atTargets(graphs.features)))
    assert.same({ 0, 1, 0, 6, 0, 9 }, along(graphs:sum(messages)))
    assert.same({ 0, 1, 0, 6, 0, 4.5 }, along(graphs:mean(messages)))
    assert.same({ 2, 0, 0, 1, 3, 4 }, graphs:sum(graphs.edge_features.id, 'sources'):totable())
    assert.same({ 3, 3, 15 }, along(graphs:pool(graphs.features, 'sum')))
    assert.same({ 1.5, 1.5, 3, 5, 5, 5 }, along(graphs:atNodes(graphs:pool(graphs.features))))
  end)

  it('join every pair of nodes in a graph', function()
    assert.same({ { 1, 2 }, { 2, 1 }, { 4, 5 }, { 4, 6 }, { 5, 4 }, { 5, 6 }, { 6, 4 }, { 6, 5 } },
      E.Graphs { nodes = { 2, 1, 0, 3 }, edges = 'complete' }:edges():totable())
  end)

  it('are picked from and joined', function()
    local picked = three():index(1, { 3, 2, 1 })
    local joined = E.Graphs.join { three():index(1, { 3 }), three():index(1, { 2 }), three():index(1, { 1 }) }
    for _, graphs in ipairs { picked, joined } do
      assert.same({ 4, 5, 6, 3, 1, 2 }, along(graphs.features))
      assert.same({ { 1, 3 }, { 2, 3 }, { 3, 1 }, { 5, 6 } }, graphs:edges():totable())
      assert.same({ 1, 3, 4, 2 }, graphs.edge_features.id:totable())
    end
    local alone = three():index(1, { 2 })
    assert.same({ 0 }, along(alone:mean(E.Linear(1)(alone:atSources(alone.features)))))
  end)

  it('are saved and loaded', function()
    local folder = shell.folder()
    gann.save(folder.path .. '/graphs', three():index(1, { 3, 1 }))
    local loaded = gann.load(folder.path .. '/graphs')
    assert.same({ 4, 5, 6, 1 }, along(loaded:atSources(loaded.features)))
    folder:remove()
  end)

  it('are shuffled by gann.fit, with a target for each node or for each graph', function()
    gann.manualSeed(1)
    local counts = gann.LongTensor(64):random(4)
    local graphs = E.Graphs { nodes = counts, edges = 'complete' }
    graphs = graphs:withFeatures(gann.randn(8 * graphs:nodeCount(), 2))
    local heard = graphs:sum(graphs:atSources(graphs.features)) * 0.5
    local Model = nn.class('GraphsSpecModel')
    function Model:init(pools) self.linear, self.pools = E.Linear(2), pools end
    function Model:forward(batch)
      local sums = batch:sum(self.linear(batch:atSources(batch.features)))
      return self.pools and batch:pool(sums) or batch:withFeatures(sums)
    end
    for pools, targets in pairs { [false] = graphs:withFeatures(heard), [true] = graphs:pool(heard) } do
      local model = Model(pools)
      gann.fit(model, graphs, targets, {
        criterion = nn.MSECriterion(), optimizer = optim.Adam(model, { lr = 0.1, beta1 = 0.5 }),
        schedule = optim.oneCycle(), epochs = 60, batch_size = 12,
        sample_weights = gann.rand(64) + 0.5, validation = 0.25, verbose = false,
      })
      local predicted = gann.predict(model, graphs, { batch_size = 10 })
      assertClose(pools and targets or heard, pools and predicted or predicted.features, 0.005)
    end
  end)

  it('refuse what does not fit', function()
    assertRaises(function() E.Graphs { nodes = { 2, 2 }, edges = { { 2, 3 } } } end, 'joins two graphs')
    assertRaises(function() E.Graphs { nodes = 2, edges = { { 0, 1 } } } end, 'from 1 to 2')
    assertRaises(function() E.Graphs { nodes = { -1 } } end, 'counts')
    assertRaises(function() E.Graphs { nodes = 3, features = gann.randn(8, 2) } end, '3 rows, or 24')
    assertRaises(function() three():sum(gann.randn(6, 2)) end, '4 rows, or 32')
  end)
end)

describe('the n-body example #slow', function()
  it('beats flying straight on', function()
    local folder = shell.folder()
    local script = shell.quote(shell.ROOT .. '/examples/nbody.lua')
    local output = folder:output(('%s %s --samples 150 --epochs 8 --models 2'):format(shell.GANN, script))
    folder:remove()
    assert.is_true(tonumber(output:match('test MSE ([%d.]+)\n$')) < 0.03, output)
  end)
end)
