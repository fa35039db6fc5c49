local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local function assertSameState(expected, actual)
  for name, tensor in pairs(expected:state()) do assertClose(tensor, actual:state()[name], 0) end
end

describe('the vectors of getParameters', function()
  local model, x

  before_each(function()
    model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 1)), gann.randn(4, 2)
  end)

  local function step(parameters, gradients)
    optim.sgd(function()
      gradients:zero()
      model(x):sum():backward()
      return 0, gradients
    end, parameters, { learningRate = 0.1 })
  end

  -- Asserts that a step on the vectors moves the part as its own gradients would.
  local function assertTrains(part, parameters, gradients)
    local twin = model:clone()
    twin(x):sum():backward()
    twin:updateParameters(0.1)
    step(parameters, gradients)
    assertClose(twin:get(part).weight, model:get(part).weight)
  end

  it('hold after a call on a part, or on the whole', function()
    local part = { model:get(2):getParameters() }
    local whole = { model:getParameters() }
    assert.equal(6, model:get(1):getParameters():nElement())
    assertTrains(1, unpack(whole))
    assertTrains(2, unpack(part))
  end)

  it('follow a conversion', function()
    local whole, part = { model:getParameters() }, { model:get(3):getParameters() }
    model:double()
    x = x:double()
    assertTrains(1, unpack(whole))
    assertTrains(3, unpack(part))
  end)

  for what, change in pairs {
    ['a later call'] = function() nn.Sequential(model:get(1), model:get(3)):getParameters() end,
    ['only some'] = function() model:get(1):double() end,
    ['was replaced'] = function() model:get(1).weight = gann.randn(2, 2) end,
  } do
    it('are refused where they cannot follow: ' .. what, function()
      local parameters, gradients = model:getParameters()
      change()
      assertRaises(function() step(parameters, gradients) end, 'getParameters is stale', what, 'state_spec.lua')
    end)
  end
end)

describe('loadState', function()
  local function network(classes)
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNormalization(3), nn.Linear(3, classes or 2))
  end

  local function renamed(state, change)
    local copy = {}
    for name, tensor in pairs(state) do copy[change(name)] = tensor end
    return copy
  end

  it("takes PyTorch's names", function()
    local source = network()
    local state = renamed(source:state(), function(name) return (name:gsub('^%d', function(i) return i - 1 end)) end)
    state['1.num_batches_tracked'] = gann.LongTensor { 7 }
    local model, report = network():loadState(state, { pytorch = true })
    assertSameState(source, model)
    assert.same({ unused = { '1.num_batches_tracked' }, kept = {} }, report)
  end)

  it('renames by prefixes, by patterns or by a function', function()
    local source = network()
    local state = renamed(source:state(), function(name) return 'net.' .. name:gsub('^3', 'fc'):gsub('bias', 'b') end)
    local rules = { ['net.'] = '', ['net.fc'] = '3', { '%.b$', '.bias' } }
    assertSameState(source, (network():loadState(state, { rename = rules })))
    local layer = nn.Linear(3, 2):loadState({ kernel = source:get(1).weight, extra = gann.ones(1, 1) }, {
      skip = 'bias', rename = function(name, tensor) return name == 'kernel' and 'weight', tensor:t() end,
    })
    assertClose(source:get(1).weight:t(), layer.weight, 0)
    assertRaises(function() network():loadState(state, { rename = { { '.*', 'x' } } }) end, 'both become')
  end)

  it('skips names on both sides, and says which', function()
    local source, model = network(), network(5)
    local head = model:get(3):clone()
    assertRaises(function() model:loadState(source:state()) end, 'but the model has 5')
    local _, report = model:loadState(source:state(), { skip = '^3%.' })
    assert.same({ unused = { '3.bias', '3.weight' }, kept = { '3.bias', '3.weight' } }, report)
    assertSameState(source:get(1), model:get(1))
    assertSameState(head, model:get(3))
    assertRaises(function() source:loadState(source:state(), { skip = 'head' }) end, "no name matches 'head'")
  end)

  it('skips what only one side has if it is not strict, but not everything', function()
    local model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Tanh(), upstride.type0.Dense(2))
    local _, report = model:loadState(network():remove():state(), { strict = false })
    assert.same({ '2.bias', '2.running_mean', '2.running_var', '2.weight' }, report.unused)
    assert.same({ '4.*' }, report.kept)
    assert.same({ 1, 2 }, model(gann.ones(1, 2)):size())
    assertRaises(function() model:loadState({ other = gann.ones(1) }, { strict = false }) end, 'none of', 'other')
  end)

  it('needs a shared tensor once, and refuses two values for it', function()
    local layer = nn.Linear(2, 2, false)
    local model = nn.Sequential(layer, layer):loadState { ['2.weight'] = gann.ones(2, 2) }
    assert.equal(4, layer.weight:sum():item())
    assertRaises(function() model:loadState { ['1.weight'] = gann.ones(2, 2), ['2.weight'] = gann.zeros(2, 2) } end,
      'one tensor for both')
  end)

  it('takes the results of gann.loadTensors as they come', function()
    local source, path = network(), os.tmpname()
    finally(function() os.remove(path) end)
    gann.saveTensors(path, source:state(), { format = 'pt' })
    assertSameState(source, network():loadState(gann.loadTensors(path)))
    assertRaises(function() source:loadState(source:state(), { format = 'pt' }) end, 'unknown option')
  end)
end)
