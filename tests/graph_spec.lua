local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn

local function here(offset) return ('graph_spec.lua:%d'):format(debug.getinfo(2, 'l').currentline + (offset or 0)) end

local function siamese()
  local a, b, shared = nn.Input { 4 }, nn.Input { 4 }, nn.Linear(4, 3)
  local left, right = nn.Tanh()(shared(a)), nn.Tanh()(shared(b))
  return nn.gModule({ a, b }, { nn.CSubTable() { left, right }, nn.JoinTable(2) { left, right, a } }), shared
end

describe('nn.gModule', function()
  before_each(function() gann.manualSeed(1) end)

  it('computes a residual block', function()
    local input, linear, x = nn.Input { 8 }, nn.Linear(8, 8), gann.randn(3, 8)
    local block = nn.gModule({ input }, { nn.CAddTable() { input, linear(input) } })
    assertClose(x + linear(x), block(x))
    assert.is_true(gann.gradcheck(block:double(), randn(3, 8)))
  end)

  it('takes several inputs, gives several outputs, and differentiates them', function()
    local graph, shared = siamese()
    local a, b = randn(2, 4), randn(2, 4)
    local outputs = graph:double():forward { a, b }
    assertClose(gann.tanh(shared(a)) - gann.tanh(shared(b)), outputs[1])
    assertClose(outputs[2], graph(a, b)[2])
    local gradients = graph:backward({ a, b }, { randn(2, 3):zero(), randn(2, 10):fill(1) })
    assert.equal(2, #gradients)
    assert.is_true(gann.gradcheck(nn.Sequential(graph, nn.JoinTable(2)), { a, b }))
    assertRaises(function() graph(a) end, 'takes 2 inputs, not 1')
  end)

  it("takes nngraph's inputs, split and annotate", function()
    local first, pair = nn.Linear(2, 2)(), nn.Identity()()
    local a, b = pair:split(2)
    local sum = nn.CAddTable()({ first, nn.Tanh()({ a }), b }):annotate { name = 'sum' }
    local graph = nn.gModule({ first, pair }, { sum })
    local x, y, z = gann.randn(1, 2), gann.randn(1, 2), gann.randn(1, 2)
    assertClose(graph.modules[1](x) + gann.tanh(y) + z, graph { x, { y, z } })
    assertRaises(function() graph { x, { y, gann.randn(1, 3) } } end, 'layer sum (nn.CAddTable)', '1x3', here())
  end)

  it('nests, and names its state by position', function()
    local a, b = nn.Input { 4 }, nn.Input { 4 }
    local difference, joined = siamese()({ a, b }):split(2)
    local outer = nn.gModule({ a, b }, { nn.Linear(13, 1)(nn.JoinTable(2) { difference, joined }) })
    assert.same({ 5, 1 }, outer { gann.randn(5, 4), gann.randn(5, 4) }:size())
    assert.truthy(outer:state()['1.1.weight'] and outer:state()['5.bias'])
    assert.equal(15 + 14, outer:parameterCount())
  end)

  it("passes several arguments to a user's layer", function()
    local Gate = nn.class('test.Gate')
    function Gate.forward(_, value, gate) return gann.cmul(value, gann.sigmoid(gate)) end
    local a, b = nn.Input(), nn.Input()
    local graph = nn.gModule({ a, b }, { nn.Abs()(Gate()(a, b)) })
    assertClose({ 1.5 }, graph { gann.Tensor { -3 }, gann.Tensor { 0 } })
  end)

  it('refuses a node that reaches no output, with the line that made it', function()
    local input = nn.Input()
    local line = here(1)
    nn.Sigmoid()(input)
    assertRaises(function() nn.gModule({ input }, { nn.Tanh()(input) }) end, 'nn.Sigmoid', line, 'reaches no output')
  end)

  it('refuses missing, unused and repeated inputs, and what is no node', function()
    local a, b = nn.Input(), nn.Input()
    local sum = nn.CAddTable() { a, b }
    assertRaises(function() nn.gModule({ a }, { sum }) end, 'not among the inputs')
    assertRaises(function() nn.gModule({ a, b, nn.Input() }, { sum }) end, 'reaches no output')
    assertRaises(function() nn.gModule({ a, b, a }, { sum }) end, 'twice')
    assertRaises(function() nn.gModule({ a, b }, { nn.Tanh() }) end, 'output 1 must be a node')
    assertRaises(function() nn.CAddTable() { a, gann.ones(2) } end, 'must be a node', here())
    assertRaises(function() nn.CAddTable() { a, nil, b } end, 'must be a node')
    assertRaises(function() nn.Input { -1 } end, 'a size')
  end)

  it('cuts a second graph out of the nodes of a first', function()
    local input = nn.Input { 4 }
    local code = nn.Linear(4, 2)(input)
    local output = nn.Linear(2, 4)(code)
    local whole, x = nn.gModule({ input }, { output }), gann.randn(3, 4)
    assertClose(whole(x), nn.gModule({ code }, { output })(nn.gModule({ input }, { code })(x)))
  end)

  it('builds layers from a shape, and leaves their running statistics alone', function()
    local layers, input = upstride.type2, nn.Input { 3, 6, 6 }
    local norm = layers.BatchNormalization()
    local graph = nn.gModule(input, norm(layers.Conv2D(2, { 3, 3 })(layers.TF2Upstride()(input))))
    assert.equal(4 * 2 * 27 + 8 + 16, graph:parameterCount())
    assertClose(gann.zeros(4, 2), norm.running_mean)
    assertClose(gann.ones(4, 2), norm.running_var)
    assert.is_true(norm.train)
    assertRaises(function() nn.Linear(5, 2)(nn.Input { 4 }) end, here())
  end)

  it('builds layers on input whose blades are stacked already, and in float64', function()
    local input = nn.Input { 5 }
    local graph = nn.gModule(input, nn.CAddTable() { input, upstride.type2.Dense(5):double()(nn.Tanh()(input)) })
    assert.equal(4 * 30, graph:parameterCount())
    assert.same({ 8, 5 }, graph(randn(8, 5)):size())
  end)

  it('fuses runs of layers, to the same result', function()
    local layers, input = upstride.type1, nn.Input { 2, 5, 5 }
    local lifted = layers.TF2Upstride()(input)
    local convolution = layers.Conv2D(2, { 3, 3 }, { padding = 'same' })
    local norm = layers.BatchNormalization()
    local branch = layers.Activation('relu')(norm(convolution(lifted)))
    local graph = nn.gModule(input, layers.Add() { lifted, branch }):double()
    local x = randn(3, 2, 5, 5)
    local expected = support.with({ fusion = false }, support.passThrough, graph:clone(), x)
    local fuse = spy.on(getmetatable(norm), 'runSteps')
    for name, tensor in pairs(support.passThrough(graph, x)) do assertClose(expected[name], tensor, 1e-10) end
    assert.spy(fuse).was.called()
    fuse:revert()
  end)

  it('keeps values that pass through unchanged, or that a user holds', function()
    local kept
    local Keeper = nn.class('test.Keeper')
    function Keeper.forward(_, x)
      kept = x
      return x * 2
    end
    local input = nn.Input()
    local a, b = nn.Exp()(input), nn.Abs()(input)
    local passed = nn.SelectTable(1) { a, a }
    local graph = nn.gModule(input, { nn.CAddTable() { nn.Identity()(a), Keeper()(b), b }, passed })
    local outputs = graph(gann.Tensor { 0, -1 })
    assertClose({ 1, math.exp(-1) + 3 }, outputs[1])
    assertClose({ 1, math.exp(-1) }, outputs[2])
    assertClose({ 0, 1 }, kept)
  end)

  it('runs, differentiates and clones 10,000 nodes', function()
    local input, add, x = nn.Input(), nn.CAddTable(), gann.ones(1):requiresGrad()
    local last = input
    for _ = 1, 10000 do last = add { last, input } end
    local y = nn.gModule(input, last):clone()(x)
    y:backward()
    assertClose({ 10001 }, y)
    assertClose({ 10001 }, x:grad())
  end)

  it('is saved and loaded with its shared layers', function()
    local path, graph, inputs = os.tmpname(), siamese():double(), { randn(2, 4), randn(2, 4) }
    finally(function() os.remove(path) end)
    gann.save(path, graph)
    local loaded = gann.load(path)
    assert.equal(graph:summary(), loaded:summary())
    assert.equal(2, #loaded:parameters())
    assertClose(graph(inputs)[2], loaded(inputs)[2], 0)
  end)

  it('refuses a description whose wiring is wrong', function()
    local function restore(change)
      local description = siamese():describe()
      change(description)
      return function() nn.gModule():restore(description) end
    end
    restore(function() end)()
    assertRaises(restore(function(graph) graph.steps[1].arguments = { 3 } end), 'a value')
    assertRaises(restore(function(graph) graph.steps[1].module = 9 end), "a step's layer")
    assertRaises(restore(function(graph) graph.outputs = {} end), 'the outputs')
  end)
end)

describe('a layer that is used twice', function()
  local function assertUpdatedOnce(model, input)
    local weight = model:state()['1.weight']
    assert.equal(2, #model:parameters())
    local optimizer = optim.SGD(model, { lr = 0.5 })
    optimizer:zeroGrad()
    nn.JoinTable(2)(model(input)):sum():backward()
    local expected = weight:detach() - weight:grad() * 0.5
    optimizer:step()
    assertClose(expected, weight)
  end

  it('stays one set of weights when converted and cloned', function()
    local shared = nn.Linear(4, 4)
    assertUpdatedOnce(nn.Sequential(shared, nn.Tanh(), shared):double():clone(), randn(2, 4))
    assertUpdatedOnce(siamese():double():clone(), { randn(2, 4), randn(2, 4) })
  end)

  it("is what clone('weight', 'bias') makes", function()
    local first = nn.Linear(4, 4)
    assertUpdatedOnce(nn.ParallelTable(first, first:clone('weight', 'bias')):double(), { randn(2, 4), randn(2, 4) })
  end)

  it('leaves its first output alone', function()
    local input = nn.Input { 2 }
    local graph = nn.gModule(input, nn.Linear(2, 2)(input))
    local y = graph(gann.randn(1, 2))
    local before = y:clone()
    graph(y)
    assertClose(before, y, 0)
  end)
end)

describe('pictures of a model', function()
  it('list shapes and parameter counts', function()
    local shared = nn.Linear(40, 40)
    local model = nn.Sequential(shared, nn.Sequential(nn.ReLU(), shared), nn.Linear(40, 2):freeze())
    assert.equal(table.concat({
      'Name  Layer                  Output  Parameters',
      '      nn.Sequential          1x2',
      '1       nn.Linear(40, 40)    1x40         1,640',
      '2       nn.Sequential        1x40',
      '2.1       nn.ReLU            1x40',
      '2.2       nn.Linear(40, 40)  1x40        shared',
      '3       nn.Linear(40, 2)     1x2             82',
      '1,722 parameters, 82 frozen',
    }, '\n'), model:summary { 40 })
    assert.truthy(model:summary(gann.zeros(7, 40)):find('7x2'))
    assert.truthy(siamese():summary():find('1x3, 1x10'))
  end)

  it('leave the model as it was after an error', function()
    local model = nn.Sequential(nn.Linear(4, 2))
    assertRaises(function() model:summary { 5 } end, 'layer 1')
    assert.is_true(model.train and gann.getFusion())
    assert.is_nil(rawget(model, 'updateOutput'))
  end)

  it('draw every edge, with names as text', function()
    local input = nn.Input({ 2 }, { name = 'a"];\\\n&lt;' })
    local graph = nn.gModule(input, nn.CAddTable() { input, nn.Sequential(nn.Linear(2, 2), nn.ReLU())(input) })
    assert.equal(table.concat({
      'digraph model {',
      [[  n1 [label="a\"];\\\n&amp;lt;", shape=ellipse];]],
      [[  n2 [label="nn.Linear(2, 2)\n1x2", shape=box];]], '  n1 -> n2;',
      [[  n4 [label="nn.ReLU\n1x2", shape=box];]], '  n2 -> n4;',
      [[  n6 [label="nn.CAddTable\n1x2", shape=box];]], '  n1 -> n6;', '  n4 -> n6;',
      [[  n9 [label="output 1", shape=ellipse];]], '  n6 -> n9;',
      '}\n',
    }, '\n'), graph:toDot())
  end)
end)
