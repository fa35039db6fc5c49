local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local tree = require 'gann.tree'
local trees = require 'tests.tree_support'
local upstride = require 'gann.upstride'

local assertClose = support.assertClose

local function regressor(width, head)
  return tree.BinaryTreeRegressor(
    tree.BinaryTreeSequential(tree.BinaryTreeConv(2, width), tree.BinaryTreeLayerNorm(width),
      tree.BinaryTreeActivation(nn.LeakyReLU()), tree.BinaryTreeAdaptivePooling('avg')),
    head or nn.Linear(width, 1))
end

local function fit(model, x, y, settings)
  settings.criterion, settings.optimizer = nn.MSECriterion(), optim.Adam(model, { lr = 0.02 })
  return gann.fit(model, x, y, settings)
end

describe('tree models', function()
  local data, targets

  before_each(function()
    gann.manualSeed(1)
    data = tree.batch(trees.ofSizes(gann.LongTensor(384):random(1, 9):totable(), 2))
    targets = tree.BinaryTreeAdaptivePooling('avg')(data):sum(2)
  end)

  it('learn from shuffled batches, with geometric layers after the pooling', function()
    local layers = upstride.type2
    local model = regressor(16, nn.Sequential(layers.TF2Upstride(), layers.Dense(4), layers.Activation('tanh'),
      layers.Dense(1), layers.Upstride2TF()))
    local history = fit(model, data, targets, { epochs = 20, batch_size = 16, validation = 0.25 })
    assert.is_true(history[20].val_loss < 0.1 * targets:var():item())
    assertClose(model(data), gann.predict(model, data, { batch_size = 7 }), 1e-5)
  end)

  it('learn the same from padded and from packed trees', function()
    local packed = regressor(8)
    local padded = packed:clone()
    fit(packed, data, targets, { epochs = 2, batch_size = 16, shuffle = false })
    fit(padded, { data:padded() }, targets, { epochs = 2, batch_size = 16, shuffle = false })
    assertClose(packed(data), padded(data), 1e-5)
  end)

  it('follow sample weights', function()
    local model, twice = regressor(4), data:index(1, { 5, 5 })
    fit(model, twice, gann.Tensor { { 0 }, { 4 } },
      { epochs = 200, batch_size = 2, sample_weights = gann.Tensor { 1, 3 } })
    assertClose({ { 3 }, { 3 } }, model(twice), 0.01)
  end)

  it('save and load', function()
    local model, path = regressor(4), os.tmpname()
    model.btcnn:insert(tree.BinaryTreeInstanceNorm(4, { eps = 0.5, frozen = true }), 2)
    gann.save(path, model)
    local loaded = gann.load(path)
    os.remove(path)
    assertClose(model(data), loaded(data), 0)
    assert.equal(#model:trainable(), #loaded:trainable())
  end)

  it('train on a chain of 100,000 nodes', function()
    local history = fit(regressor(8), tree.batch { trees.chain(100000, 2) }, gann.Tensor { { 2 } }, { epochs = 5 })
    assert.is_true(history[5].loss < history[1].loss)
  end)

  it('take memory by the total of nodes, with one large tree among many small #slow', function()
    local function bytesFor(sizes)
      local model, roots = regressor(32), trees.ofSizes(sizes, 2)
      collectgarbage()
      collectgarbage()
      local before = gann.memoryInUse()
      return gann.scope(function()
        model(tree.batch(roots)):sum():backward { retain_graph = true }
        return gann.memoryInUse() - before
      end)
    end
    local uneven, even = { 10000 }, { 10 }
    for i = 2, 1001 do uneven[i], even[i] = 5, 15 end
    assert.is_true(bytesFor(uneven) < 1.2 * bytesFor(even))
  end)
end)
