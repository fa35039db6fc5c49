local core = require 'gann.core'
local gann = require 'gann'
local nn = require 'gann.nn'
local programs = require 'tests.programs'
local spn = require 'gann.spn'
local support = require 'tests.support'
local tree = require 'gann.tree'
local upstride = require 'gann.upstride'
local zoo = require 'tests.zoo'

local quaternion = upstride.type2

local function eager(model, input)
  return gann.noGrad(function() return type(model) == 'function' and model(input) or model:evaluate()(input) end)
end

-- Compiles from 2 rows, and compares at other sizes. Returns the calls, as text.
local function assertCompiles(model, ...)
  local compiled = gann.compile(model, gann.randn(2, ...))
  for _, rows in ipairs { 1, 3, 70 } do
    local x = gann.randn(rows, ...)
    programs.assertSame(eager(model, x:clone()), compiled(x))
  end
  return (tostring(compiled):match('{\n  (.*)\n}') or ''):gsub('\n  ', '; ')
end

local layerCount = 0
local function usersLayer(forward)
  layerCount = layerCount + 1
  local Layer = nn.class('compile_spec.Layer' .. layerCount)
  Layer.forward = forward
  return Layer()
end

-- Gives every norm statistics and a scale of its own.
local function trained(model, ...)
  for _ = 1, 3 do model(gann.randn(8, ...) * 2 + 1) end
  gann.noGrad(function()
    for _, parameter in ipairs(model:trainable()) do parameter:add(gann.randn(parameter:size()) * 0.2) end
  end)
  return model
end

describe('a compiled model', function()
  local files = require('tests.scratch').new(setup, teardown)
  before_each(function() gann.manualSeed(1) end)

  programs.each(function(name, make)
    it('gives the outputs of ' .. name .. ', and so does its file', function()
      local subject = make()
      local compiled = programs.unlessRefused(programs.UNCAPTURED, function()
        return gann.compile(subject.model, subject.example, subject.options)
      end)
      if not compiled then return end
      programs.assertSame(subject.expected, compiled(subject.input))
      gann.export(files.path('program'), subject.model, subject.example, subject.options)
      programs.assertSame(subject.expected, gann.loadProgram(files.path('program'))(subject.input))
    end)
  end)

  it('keeps the weights as they were, records nothing, and leaves the model as it was', function()
    local model, x = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.5), nn.Linear(4, 2)), gann.randn(5, 3)
    local compiled = gann.compile(model, x)
    assert.is_true(model.train)
    local expected = gann.predict(model, x)
    gann.noGrad(function() model:get(1).weight:zero() end)
    local y = compiled(x:requiresGrad())
    programs.assertSame(expected, y)
    assert.is_false(core.has_history(y))
    assert.equal('0x2', tostring(compiled(gann.zeros(0, 3)):size()))
  end)

  it('takes and gives tables, with a batch on any axis or on none', function()
    local lstm = nn.LSTM(3, 4, { return_state = true }):evaluate()
    local function step(given)
      local y, h, c = unpack(lstm { gann.cmul(given.x, given.scale), state = given.state })
      return { y = y, state = { h, c }, name = 'step' }, y:sum()
    end
    local function draw(rows)
      return { x = gann.randn(rows, 2, 3), scale = gann.randn(3), state = gann.randn(2, 1, rows, 4):unbind(1) }
    end
    local compiled, input = gann.compile(step, draw(2), { batch_axes = { 0, 2, 2, 1 } }), draw(5)
    programs.assertSame({ step(input) }, { compiled(input) })
    assert.equal('step', compiled(input).name)
    support.assertRaises(function() compiled { x = input.x } end, "must have the example's tables")
    support.assertRaises(function() gann.compile(step, input) end, 'batch_axes')
  end)

  it("follows the batch size through users' views, zeros, ranges and means", function()
    assertCompiles(usersLayer(function(_, x)
      local rows = x:size(1)
      local ranked = x:view(rows, -1) + gann.range(1, rows):view(rows, 1) + gann.zeros(rows, 6)
      return gann.cat({ ranked, x:sum(1):view(1, 6) / rows }, 1):narrow(1, 2, rows)
    end), 2, 3)
  end)

  it('repeats writes in place, through views, and changes neither its input nor its constants', function()
    local function forward(x)
      local out, before = gann.zeros(x:size(1), 4, 3), x:select(2, 1)
      for t = 1, 4 do out:select(2, t):copy(x:mul(0.5):select(2, t)):add(before) end
      out[{ {}, { 1, 4, 2 } }]:transpose(2, 3):tanh()
      return { out, gann.Tensor { 1, 2, 3 }:add(x:sum(1):sum(2):view(3)), x.new():resizeAs(x):copy(x) }
    end
    assertCompiles(forward, 4, 3)
    local x = gann.randn(2, 4, 3)
    local compiled, kept = gann.compile(forward, x), x:clone()
    programs.assertSame(compiled(x), compiled(x))
    assert.is_true(kept:equal(x))
  end)

  it('gives outputs that are safe to write to', function()
    local weight, x = gann.randn(3), gann.randn(2, 3)
    local compiled = gann.compile(function(given) return { given, weight, given } end, x)
    for _, output in ipairs(compiled(x)) do output:zero() end
    programs.assertSame({ x, weight, x }, compiled(x))
    assert.is_true(x:abs():min():item() > 0)
  end)

  it('runs hooks, gann.Function and constants that Lua reads', function()
    local cube = gann.Function { forward = function(_, x) return gann.pow(x, 3) end, backward = function() end }
    local model = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    model:get(1):addHook(function(layer, _, y) return cube(y) * layer.bias:max():item() end)
    assertCompiles(model, 3)
  end)

  it("builds a user's lazy layers in the model itself, and shows it no stand-ins", function()
    local layer = usersLayer(function(self, x)
      self.rows = x:size(1)
      return (self.dense(x))
    end)
    layer.dense = upstride.type0.Dense(2)
    local x = gann.randn(2, 3)
    local compiled = gann.compile(layer, x)
    assert.equal(2, layer.rows)
    programs.assertSame(layer(x), compiled(x))
  end)

  it("keeps the batch axis where Torch7's View drops it from one sample", function()
    local model, x = nn.Sequential(nn.View(6), nn.Linear(6, 2)), gann.randn(1, 2, 3)
    programs.assertSame(model(x):view(1, 2), gann.compile(model, x)(x))
  end)

  it('takes trees of any size, padded or packed', function()
    local model, example = zoo.models.tree()
    local node = { features = { 1, 0 } }
    for i = 1, 6 do
      node = { features = { i, -1 }, right = node, left = i % 2 == 0 and { features = { 2, i } } or nil }
    end
    local trees = tree.batch { node, node.right, { features = { 3, 3 } } }
    programs.assertSame(eager(model, trees), gann.compile(model, example)(trees))
    programs.assertSame(eager(model, trees), gann.compile(model, { example:padded() }) { trees:padded() })

    local embedded = tree.BinaryTreeSequential(tree.Embedding(3, 2), tree.BinaryTreeAdaptivePooling('sum'))
    local words = tree.batch { { token = 2, left = { token = 3 } }, { token = 1 } }
    programs.assertSame(eager(embedded, words), gann.compile(embedded, words:index(1, { 2 }))(words))
  end)

  it('says what to pass in place of Graphs', function()
    support.assertRaises(function() gann.compile(nn.Identity(), { programs.ofGraphs().graphs }) end,
      'compile_spec.lua:', 'holds Graphs', '{features, sources, targets}')
  end)

  it('answers several queries to a circuit from one packing of its parameters', function()
    local circuit = spn.RatSpn { in_features = 4, depth = 1, repetitions = 2, sums = 2, leaves = 2, classes = 2 }
    local function ask(x)
      local holes = gann.cmul(x, gann.Tensor { 1, 0 / 0, 1, 0 / 0 })
      return { spn.mpe(circuit, holes), spn.logLikelihood(circuit, x), spn.classify(circuit, x),
        spn.moments(circuit, holes) }
    end
    assertCompiles(ask, 4)
  end)

  it('names the cause when an input does not fit', function()
    local compiled = gann.compile(quaternion.Dense(2), gann.randn(8, 3))
    support.assertRaises(function() compiled(gann.randn(4, 5)) end, 'compile_spec.lua:', 'input 1 is 4x5', 'batch x 3')
    support.assertRaises(function() compiled(gann.randn(3, 3)) end, 'multiple of 4')
    support.assertRaises(function() compiled(gann.randn(4, 3):double()) end, 'float64, but the program takes float32')
    support.assertRaises(function() compiled(gann.randn(4, 3), 1) end, 'one argument')
  end)

  it('runs a large batch in pieces, unless its samples affect each other', function()
    local function piecesOf(model, example)
      gann.export(files.path('program'), model, example)
      return select(2, gann.loadTensors(files.path('program')))['gann.program']:match('"pieces":(%b[])')
    end
    local network = nn.Sequential(quaternion.TF2Upstride(), quaternion.Conv2D(8, 3), quaternion.BatchNormalizationH(),
      quaternion.ModulusPooling2D(), quaternion.Conv2D(2, 1), quaternion.Upstride2TF())
    local x = gann.randn(23, 3, 50, 50)
    local example = x:narrow(1, 1, 2)
    assert.equal('[1,7]', piecesOf(network, example))
    for threads = 1, 3 do
      programs.assertSame(eager(network, x), support.with({ threads = threads }, gann.compile(network, example), x))
    end

    local stacked = quaternion.Conv2D(2, 1)
    for _, forward in ipairs {
      function(y) return y - y:mean(1) end, function(y) return y:softmax(1) end, function(y) return y * y:size(1) end,
      function(y) return y:flip(1) end, function(y) return y:transpose(1, 2):reshape(y:size()) end,
      function(y) return gann.cat({ y, y }, 1):narrow(1, 2, y:size(1)) end, function(y) return (stacked(y)) end,
    } do
      assert.is_nil(piecesOf(forward, x:narrow(1, 1, 4)))
    end
  end)

  it('holds only the values that are still needed', function()
    local model = nn.Sequential()
    for _ = 1, 30 do model:add(nn.SoftMax()) end
    local x = gann.randn(256, 1024)
    local compiled = gann.compile(model, x:narrow(1, 1, 2))
    collectgarbage()
    local former = core.limit_memory(core.bytes_in_use(core.C.GANN_CPU) + 8 * 4 * x:nElement())
    finally(function() core.limit_memory(former) end)
    assert.equal(x:size(), compiled(x):size())
  end)
end)

describe('a forward that reads the batch size', function()
  local files = require('tests.scratch').new(setup, teardown)
  local function doubledIf(test) return function(x) return test(x) and x * 2 or x + 1 end end
  local special = gann.zeros(777, 3)
  local counter = nn.Sequential(usersLayer(function(_, x) return x:size(1) end))

  for name, test in pairs {
    size = function(x) return x:size(1) == 777 end,
    ['the length operator'] = function(x) return (#x)[1] == 777 end,
    nElement = function(x) return ({ [2331] = true })[x:numel()] end,
    ["a layer's output"] = function(x) return counter(x) == 777 end,
    isSameSizeAs = function(x) return x:isSameSizeAs(special) end,
    pcall = function(x) return select(2, pcall(x.size, x, 1)) == 777 end,
  } do
    it('is refused where it branches on ' .. name .. ', and is right elsewhere', function()
      local forward, x = doubledIf(test), gann.randn(778, 3)
      local compiled = gann.compile(forward, gann.randn(2, 3))
      programs.assertSame(x + 1, compiled(x))
      for _ = 1, 2 do
        support.assertRaises(function() compiled(special) end, 'compile_spec.lua:', 'else at a batch size of 777')
      end
    end)
  end

  it('is checked once at each new size, whatever has become of the model and the example', function()
    local runs = 0
    local function flat(x)
      runs = runs + 1
      return x:view(x:size(1), 3)
    end
    for _, layer in ipairs { usersLayer(function(_, x) return flat(x) end), upstride.type0.Activation(flat) } do
      local model, x = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5), layer), gann.randn(3000, 3)
      local expected = gann.predict(model, x)
      local compiled = gann.scope(function() return gann.compile(model, gann.randn(2, 3)) end)
      gann.noGrad(function() model:get(1).weight:zero() end)
      runs = 0
      for _ = 1, 2 do programs.assertSame(expected, gann.scope(function() return compiled(x) end)) end
      assert.equal(1, runs)
      assert.is_true(model.train)
      assert.equal('0x3', tostring(compiled(gann.zeros(0, 3)):size()))
    end
  end)

  it('is exported for the sizes that were checked', function()
    local path, example = files.path('program'), gann.randn(2, 3)
    local forward = doubledIf(function(x) return x:size(1) == 777 end)
    support.assertRaises(function() gann.export(path, forward, example) end, 'else at a batch size of 777')
    gann.export(path, forward, example, { max_batch = 776 })
    for _, program in ipairs { gann.loadProgram(path), gann.compile(forward, example, { max_batch = 776 }) } do
      programs.assertSame(gann.ones(776, 3), program(gann.zeros(776, 3)))
      support.assertRaises(function() program(special) end, 'the batch is 777', 'from 1 to 776', 'max_batch')
      support.assertRaises(function() program(gann.zeros(0, 3)) end, 'the batch is 0')
    end
    gann.export(path, doubledIf(function(x) return x:size(1) == 2000 end), example)
    support.assertRaises(function() gann.loadProgram(path)(gann.zeros(2000, 3)) end, 'from 1 to 1024')
  end)

  it('differs from one that reads only fixed sizes, which has no limit and is never run again', function()
    local runs, x = 0, gann.randn(2000, 2, 3)
    local function forward(given)
      runs = runs + 1
      return given:view(-1, given:size(2) * given:size(3)) + 1
    end
    gann.export(files.path('program'), forward, gann.randn(2, 2, 3))
    local compiled, expected = gann.compile(forward, gann.randn(2, 2, 3)), forward(x)
    runs = 0
    programs.assertSame({ expected, expected }, { compiled(x), gann.loadProgram(files.path('program'))(x) })
    assert.equal(0, runs)
  end)

  it('may not read how many nodes its trees have', function()
    local _, example = zoo.models.tree()
    local function forward(trees) return trees.features:sum(1) * (trees:nodeCount() == 777 and 2 or 1) end
    support.assertRaises(function() gann.compile(forward, example) end,
      'compile_spec.lua:' .. debug.getinfo(forward, 'S').linedefined, 'reads a number of nodes')
  end)
end)

describe('the passes', function()
  before_each(function() gann.manualSeed(1) end)

  it('fold real norms into the weights, and fuse activations', function()
    local model = nn.Sequential(nn.SpatialConvolution(2, 4, 3, 3), nn.SpatialBatchNormalization(4), nn.ReLU(),
      upstride.type0.Conv2DTranspose(6, 2, { groups = 2 }), nn.SpatialBatchNormalization(6), nn.GELU(),
      upstride.type0.Flatten(), nn.Linear(96, 3, false), nn.BatchNormalization(3))
    assert.equal('conv, relu; conv_transpose, gelu; reshape; dense', (assertCompiles(trained(model, 2, 5, 5), 2, 5, 5)))
  end)

  it('give geometric norms and whitening to their products, with the rest of a residual block', function()
    local input = nn.Input { 3, 6, 6 }
    local x = quaternion.Conv2D(4, 1)(quaternion.TF2Upstride()(input))
    local y = quaternion.BatchNormalizationH()(quaternion.Conv2D(4, 3, { padding = 'same' })(x))
    y = quaternion.BatchNormalization()(quaternion.DepthwiseConv2D(3, { padding = 'same', activation = 'tanh' })(y))
    y = quaternion.BatchNormalizationH()(quaternion.Conv2DTranspose(2, 2)(quaternion.ReLU()(quaternion.Add() { x, y })))
    assert.equal('conv, real input; conv, norm; conv, tanh, norm, add, relu; conv_transpose, norm',
      (assertCompiles(trained(nn.gModule({ input }, { y }), 3, 6, 6), 3, 6, 6)))
  end)

  it('give a convolution the two parts of a cat along its channels', function()
    local first, second = nn.SpatialConvolution(16, 32, 1, 1), nn.SpatialConvolution(48, 16, 3, 3)
    local function rise(x) return nn.ReLU()(second(gann.cat(first(x), x, 2))) end
    assert.equal('conv; conv, joined input, relu', (assertCompiles(rise, 16, 9, 10)))
    assert.equal('cat; conv', (assertCompiles(function(x) return first(gann.cat(x, x, 3)) end, 16, 2, 3)))
    assert.equal('cat; conv', (assertCompiles(function(x) return second(gann.cat({ x, x, x }, 2)) end, 16, 3, 3)))
  end)

  it('leave a norm whose channels are not the outputs of the product', function()
    local model = nn.Sequential(nn.Linear(3, 4), upstride.type0.BatchNormalization(), nn.ReLU())
    assert.equal('dense; batch_norm', (assertCompiles(trained(model, 4, 3), 4, 3)))
  end)

  it('drop zero and unused blades, through the layers that keep blades apart', function()
    local model = nn.Sequential(quaternion.TF2Upstride(), quaternion.Flatten(), quaternion.Dense(8),
      quaternion.BatchNormalizationH(), quaternion.ReLU(), quaternion.Dense(3), nn.Tanh(), quaternion.Upstride2TF())
    assert.equal('reshape; dense, real input, relu; dense, real output, tanh',
      (assertCompiles(trained(model, 2, 3), 2, 3)))
  end)

  it("fuse a residual sum in a user's layer, unless the product has another use", function()
    local first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    assert.equal('dense, add, relu', (assertCompiles(function(x) return nn.ReLU()(x + first(x)) end, 3)))
    assert.equal('dense; dense, add; cmul', (assertCompiles(function(x)
      local y = first(x)
      return gann.cmul(y + second(x), y)
    end, 3)))
  end)

  it('compute what depends on the weights alone', function()
    local weight = gann.randn(3, 3)
    local function forward(x) return x * gann.inverse(weight:t() * weight + gann.eye(3)) end
    assert.equal('matmul', (assertCompiles(forward, 3)))
  end)
end)

describe('gann.compile refuses, at its line, a forward that', function()
  local function assertRefused(forward, cause)
    local line = debug.getinfo(forward, 'S').linedefined + 1
    local model = nn.Sequential(nn.Linear(3, 3), usersLayer(forward))
    support.assertRaises(function() gann.compile(model, gann.randn(2, 3)) end,
      ('compile_spec.lua:%d: layer 2'):format(line), cause)
    assert.equal('4x3', tostring(gann.compile(model:get(1), gann.randn(2, 3))(gann.randn(4, 3)):size()))
  end

  it("reads a tensor's values", function()
    local cause = "reads a tensor's values"
    assertRefused(function(_, x)
      if x:sum():item() > 0 then return x end
      return -x
    end, cause)
    assertRefused(function(_, x)
      return x * #x:totable()
    end, cause)
    assertRefused(function(_, x)
      return (x:narrow(2, 1, x:abs():ge(0):long():max()))
    end, cause)
    assertRefused(function(_, x)
      return (gann.zeros(3):copy(x[1])[1] * x)
    end, cause)
    assertRefused(function(_, x)
      pcall(function() x:equal(x) end)
      return x
    end, cause)
  end)

  it("reads a tensor's strides", function()
    assertRefused(function(_, x)
      return x * x:stride(1)
    end, "reads a tensor's strides")
  end)

  it('loops over the batch, or computes with its size in a way that is not linear', function()
    assertRefused(function(_, x)
      for row = 1, x:size(1) do x = x + x[row] end
      return x
    end, 'something else')
    assertRefused(function(_, x)
      return (x / math.sqrt(x:size(1)))
    end, 'a + b * the batch size')
  end)

  it('branches on the batch size, however far from the example', function()
    for _, test in ipairs {
      function(rows) return rows == 1 end, function(rows) return rows == 48 end, function(rows) return rows > 5000 end,
    } do
      assertRefused(function(_, x)
        return (test(x:size(1)) and gann.clamp(x, -100, 100) or gann.clamp(x, -200, 200))
      end, 'something else at a batch size of')
    end
    assertRefused(function(_, x)
      return (x:narrow(1, 1, math.min(x:size(1), 300)))
    end, 'something else at a batch size of')
    assertRefused(function(_, x)
      return (x:narrow(1, x:size(1) == 20 and 3 or 1, 1))
    end, 'something else at a batch size of 20')
  end)

  it('draws random numbers, or keeps state', function()
    assertRefused(function(_, x)
      return x + gann.randn(x:size())
    end, 'draws random numbers')
    assertRefused(function(_, x)
      return x * math.random()
    end, 'a + b * the batch size')
    local total = gann.zeros(3)
    assertRefused(function(_, x)
      return x + total:add(1)
    end, "changes the model's state")
    assertRefused(function(self, x)
      self.mean = x:mean(1) + (self.mean or 0)
      return x - self.mean
    end, 'something else')
    support.assertRaises(function() gann.compile(nn.GRU(3, 2, { stateful = true }), gann.randn(2, 1, 3)) end,
      'compile_spec.lua:', 'carries no state')
  end)

  it('gives a shape that depends on the data', function()
    assertRefused(function(_, x)
      return (x:maskedSelect(x:gt(0)))
    end, "cannot do 'nonzero'")
  end)
end)
