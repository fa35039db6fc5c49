local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local scratch = require 'tests.scratch'
local shell = require 'tests.shell'
local support = require 'tests.support'
local writer = require 'tests.t7_writer'

local assertClose, assertRaises, randn, T = support.assertClose, support.assertRaises, support.randn, gann.DoubleTensor
local object, raw = writer.object, writer.raw

-- Torch7 itself wrote these.
local FIXTURES = 'tests/fixtures/t7/'

describe('gann.loadT7', function()
  local files = scratch.new(setup, teardown)

  local function load(value, settings, ascii) return gann.loadT7(files.with(writer.bytes(value, ascii)), settings) end
  local function layer(name, fields) return load(object(name:find('%.') and name or 'nn.' .. name, fields)) end
  local function refuses(value, ...) assertRaises(function() load(value) end, files.path('input'), ...) end
  local function sequential(...) return object('nn.Sequential', { modules = { ... } }) end

  it("gives Torch7's outputs from its models, which train, save and clone", function()
    for name, tolerance in pairs { convnet_flat_float = 1e-5, graph = 1e-12, mlp_ascii = 1e-12 } do
      local saved = gann.loadT7(FIXTURES .. name .. '.t7')
      local function outputOf(model)
        local output = model:forward(saved.input)
        return gann.isTensor(output) and output or gann.cat(output)
      end
      local expected = gann.isTensor(saved.output) and saved.output or gann.cat(saved.output)
      assertClose(expected, outputOf(saved.model), tolerance)
      gann.save(files.path('model'), saved.model)
      assertClose(expected, outputOf(gann.load(files.path('model'))), tolerance)
      assertClose(expected, outputOf(saved.model:clone()), tolerance)

      local optimizer, before = optim.SGD(saved.model, { lr = 1e-2 }), outputOf(saved.model):sum()
      before:backward()
      optimizer:step()
      assert.is_true(outputOf(saved.model):sum():item() < before:item())
    end
  end)

  it('reads each type of element, and views that share a storage', function()
    local saved = gann.loadT7(FIXTURES .. 'tensors.t7')
    for name, dtype in pairs { byte = 'uint8', char = 'int64', short = 'int64', int = 'int64', long = 'int64',
      float = 'float32', base = 'float64' } do
      assert.equal(dtype, saved[name]:dtype())
      assertClose(gann.range(1, 12), saved[name]:view(-1), 0)
    end
    assert.equal(0, saved.empty:nElement())
    saved.base:neg()
    assertClose(saved.base:t(), saved.transposed, 0)
    assert.is_true(saved.column:lt(0):all() and saved.expanded:lt(0):all())
    assertRaises(function() saved.expanded:zero() end, 'expanded')
  end)

  it('reads tables, cycles and strings, in binary, ASCII or gzipped', function()
    local value = { 1.5, -math.huge, [2.5] = false, text = ' two\nlines\0', none = '',
      bytes = gann.ByteTensor { 32, 10, 0 },
      sizes = writer.storage(gann.LongTensor { 2, -3 }),
      gpu = writer.view(writer.storage(T { 1, 2 }, 'Cuda'), 2, { 1 }, { 1 }) }
    value[value] = value
    for _, ascii in ipairs { false, true } do
      local loaded = gann.loadT7(files.gzipped(writer.bytes(value, ascii)), ascii and 'ascii' or nil)
      assert.same({ 1.5, -math.huge, false, value.text, '' },
        { loaded[1], loaded[2], loaded[2.5], loaded.text, loaded.none })
      assert.is_true(rawequal(loaded, loaded[loaded]))
      assert.same({ { 32, 10, 0 }, { 2, -3 }, { 2 } },
        { loaded.bytes:totable(), loaded.sizes:totable(), loaded.gpu:totable() })
      assert.is_nil(load(nil, nil, ascii))
    end
  end)

  it('reads tables of any depth, and those of tds', function()
    local nested = load(raw(function(stream)
      for id = 1, 20000 do
        stream:ints(3, id, 1)
        stream:value(1)
      end
      stream.count = 20000
      stream:begin(4, 'list', 'tds.Vec')
      stream:longs { 2 }
      stream:value('first')
      stream:begin(4, 'map', 'tds.Hash')
      stream:longs { 1 }
      stream:value('key')
      stream:value(7)
    end))
    for _ = 1, 20000 do nested = nested[1] end
    assert.same({ 'first', { key = 7 } }, nested)
  end)

  it('runs no function', function()
    local loaded = load { function() os.exit(1) end, 2 }
    assert.equal(2, loaded[2])
    assertRaises(loaded[1], 'runs no code')
    refuses(object('nn.Tanh', { updateOutput = function() end }), 'nn.Tanh', 'a forward of its own')
  end)

  it('ties the layers that Torch7 tied, and leaves the random numbers', function()
    local flat = writer.storage(randn(8))
    local function linear(offset)
      return object('nn.Linear', { weight = writer.view(flat, offset, { 2, 2 }, { 2, 1 }) })
    end
    gann.manualSeed(1)
    local model, drawn = load(sequential(linear(1), linear(5), linear(1))), gann.uniform()
    assert.equal(8, model:parameterCount())
    assert.is_true(rawequal(model:get(1).weight, model:get(3).weight))
    gann.manualSeed(1)
    assert.equal(gann.uniform(), drawn)
  end)

  it('makes unknown classes as it is told, or reads them as tables', function()
    local value = sequential(object('Twice', { inner = object('nn.Tanh'), count = 2 }))
    refuses(value, "classes = {['Twice']", 'raw = true')
    local function twice(fields) return nn.Sequential(fields.inner, nn.MulConstant(fields.count)) end
    assertClose(T { 2 * math.tanh(1) }, load(value, { classes = { Twice = twice } })(T { 1 }))
    assert.same({ className = 'Twice', count = 2, inner = { className = 'nn.Tanh' } },
      load(value, { raw = true }).modules[1])
  end)

  it("keeps Torch7's meaning where gann's layer has another", function()
    local x, row = randn(2, 3, 4), T { { 1, 2, 3, 4, 5 } }
    assertClose(gann.softmax(x, 1), layer('SoftMax')(x))
    assertClose(T { { 3, 4 } } / 6, layer('Normalize', { p = 2, eps = 11 })(T { { 3, 4 } }))
    assertClose(T { { 1, 2, 3 } }, layer('Narrow', { dimension = 2, index = -1, length = 2 })(row))
    assertClose(x:transpose(2, 3), layer('Transpose', { permutations = { { 1, 2 } }, numInputDims = 2 })(x))
    assertClose(row / 4, layer('Dropout', { p = 0.75, v2 = false, train = false })(row))
    assertClose(x:sum(3), layer('SpatialAveragePooling', { kW = 4, kH = 1, dW = 1, dH = 1, divide = false })(x))
    assertClose(T { { 2 } }, layer('BatchNormalization',
      { running_mean = T { 1 }, running_std = T { 0.5 }, eps = 0.1, train = false })(T { { 5 } }))
  end)

  it("gives each of a window's sizes to its own axis", function()
    local x, weight = randn(1, 2, 9, 8), randn(3, 2, 2, 3)
    local sizes = { nInputPlane = 2, nOutputPlane = 3, kW = 3, kH = 2, dW = 2, dH = 1, padW = 1, padH = 0,
      weight = weight }
    local expected = nn.SpatialConvolution(2, 3, 3, 2, 2, 1, 1, 0):double():noBias():loadState { weight = weight }
    assertClose(expected(x), layer('cudnn.SpatialConvolution', sizes)(x))
    sizes.weight, sizes.ceil_mode = nil, true
    assertClose(nn.SpatialMaxPooling(3, 2, 2, 1, 1, 0):ceil()(x), layer('SpatialMaxPooling', sizes)(x))
  end)

  it('wires a graph of several inputs and outputs, with a split', function()
    local nodes = {}
    local function node(data, ...)
      data.mapindex, nodes[#nodes + 1] = { ... }, object('nngraph.Node', { data = data })
      return data
    end
    local inputs = node({ nSplitOutputs = 2 }, node {})
    local a, b = node({ selectindex = 1 }, inputs), node({ selectindex = 2 }, inputs)
    local rows = node({ nSplitOutputs = 2 }, node({ module = object('nn.SplitTable', { dimension = 1 }) }, a))
    local difference = node({ module = object('nn.CSubTable') }, b, node({ selectindex = 2 }, rows))
    node({}, difference, node({ selectindex = 1 }, rows))
    local outputs = layer('gModule',
      { forwardnodes = nodes, innode = nodes[1], outnode = nodes[#nodes], nInputs = 2 }) {
      T { { 1 }, { 2 } }, T { 10 },
    }
    assertClose(T { 8, 1 }, gann.cat(outputs))
  end)

  it('makes criteria', function()
    local nll = object('nn.ClassNLLCriterion', { sizeAverage = false, ignoreIndex = 2 })
    assertClose(math.log(2), layer('CrossEntropyCriterion', { nll = nll })(T(2, 2), T { 1, 2 }))
  end)

  it('refuses every truncation, and other damage', function()
    for _, name in ipairs { 'tensors.t7', 'mlp_ascii.t7' } do
      local bytes = shell.read(FIXTURES .. name)
      for length = 5, #bytes - 1, 23 do
        assertRaises(function() gann.loadT7(files.with(bytes:sub(1, length))) end, 'cut short')
      end
      assertRaises(function() gann.loadT7(files.with(bytes .. 'x')) end, 'goes on')
    end
    assertRaises(function() gann.loadT7(files.with((shell.read(FIXTURES .. 'mlp_ascii.t7'):gsub('\n', '\r\n')))) end,
      'CR LF')
    assertRaises(function() gann.loadT7(files.with('PK\3\4....')) end, 'PyTorch')
    assertRaises(function() gann.load(FIXTURES .. 'graph.t7') end, 'gann.loadT7')
    local four = writer.storage(randn(4))
    refuses(writer.view(four, 2, { 2, 2 }, { 2, 1 }), 'does not fit')
    refuses(writer.view(four, 0, { 1 }, { 1 }), 'does not fit')
    refuses(writer.view(four, 1, { 2 ^ 31, 2 }, { 2 ^ 40, 1 }), 'does not fit')
    refuses(object('nn.SpatialConvolution', { nInputPlane = 1e9, nOutputPlane = 9, kW = 1, kH = 1, weight = randn(4) }),
      'sizes')
  end)

  it('refuses a small file that stands for a vast model', function()
    local itself, deep, wide = sequential(), sequential(), sequential()
    itself.fields.modules[1] = itself
    for _ = 1, 200 do deep = sequential(deep) end
    for _ = 1, 60 do wide = sequential(wide, wide) end
    refuses(itself, 'holds itself')
    refuses(deep, '100 deep')
    refuses(wide, '100000 layers')
    refuses(object('nn.Linear', { weight = writer.view(writer.storage(T(1)), 1, { 1e6, 1e6 }, { 0, 0 }) }),
      'shared too often')
  end)
end)
