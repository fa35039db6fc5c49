local gann = require 'gann'
local image = require 'gann.image'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local scratch = require 'tests.scratch'
local support = require 'tests.support'

local assertClose, assertRaises, randn, T = support.assertClose, support.assertRaises, support.randn, gann.DoubleTensor

describe("Torch7's methods of modules", function()
  it('find layers of one class, with their containers', function()
    local inner = nn.Sequential(nn.Linear(2, 2), nn.LogSoftMax())
    local model = nn.Sequential(inner, nn.Linear(2, 2), nn.SoftMax())
    local found, containers = model:findModules('nn.Linear')
    assert.is_true(#found == 2 and found[1] == inner:get(1) and containers[1] == inner and containers[2] == model)
    assert.equal(1, #model:findModules('nn.SoftMax'))
    assert.equal(6, #model:listModules())
  end)

  it('replace layers in containers, graphs and fields, and keep shared ones shared', function()
    local Holder = nn.class('HolderOfLayers')
    function Holder:init(layer) self.parts = { only = layer } end
    function Holder:forward(x) return self.parts.only(x) end
    local input, shared, calls = nn.Input(), nn.ReLU(), 0
    local graph = nn.gModule({ input }, { nn.CAddTable()({ shared(input), input }) })
    local model = nn.Sequential(graph, Holder(shared))
    assert.equal(model, model:replace(function(module)
      if gann.type(module) == 'nn.CAddTable' then return nn.CMulTable() end
      if module ~= shared then return module end
      calls = calls + 1
      return nn.Sequential(module, nn.AddConstant(1))
    end))
    assert.equal(1, calls)
    assertClose(T { 1, 13 }, model(T { -2, 3 }))
    assertRaises(function() model:replace(function() end) end, 'must return a module')
  end)

  it("convert by a type's name, and leave those names free for fields", function()
    local model = nn.Linear(2, 2)
    assert.equal('gann.FloatTensor', model:type())
    assert.equal('float64', model:type('torch.DoubleTensor').weight:dtype())
    assert.equal('gann.DoubleTensor', model:type())
    assertRaises(function() model:type('gann.LongTensor') end, 'float32 or float64')
    local Typed = nn.class('TypedLayer')
    function Typed:init() self.type, self.replace = 'mine', true end
    assert.equal('mine', Typed():clone().type)
  end)
end)

describe("Torch7's functions", function()
  it('name types', function()
    assert.same({ 'gann.LongTensor', 'nn.Tanh', 'optim.ConfusionMatrix', 'table', 'table', 'nil' },
      { gann.type(gann.LongTensor()), gann.type(nn.Tanh()), gann.type(optim.ConfusionMatrix(2)), gann.type {},
        gann.type(nn.Tanh), gann.type() })
  end)

  it('draw single numbers from the seed', function()
    local function draw() return { gann.random(), gann.uniform(), gann.normal(), gann.bernoulli() } end
    gann.manualSeed(3)
    local first, seen, sum = draw(), {}, 0
    gann.manualSeed(3)
    assert.same(first, gann.scope(draw))
    for _ = 1, 400 do
      seen[gann.random(2)], seen[gann.random(5, 6)] = true, true
      sum = sum + gann.uniform(2, 4) + gann.normal(10, 0.1) + gann.bernoulli(0.25)
    end
    assert.same({ true, true, [5] = true, [6] = true }, seen)
    assert.near(13.25, sum / 400, 0.15)
  end)

  it('time, pause and go on', function()
    local function work(timer)
      local start = timer:time()
      repeat until timer:time().user + timer:time().sys > start.user + start.sys + 0.002
    end
    local timer = gann.Timer()
    work(timer)
    local stopped = timer:stop():time()
    work(gann.Timer())
    assert.same(stopped, timer:time())
    work(timer:resume())
    assert.is_true(timer:time().real > stopped.real and stopped.real > 0)
    assert.same({ real = 0, user = 0, sys = 0 }, timer:stop():reset():time())
  end)

  it('give a pointer that keeps its elements alive', function()
    local x = T { { 1, 2 }, { 3, 4 } }
    x[2]:data()[1] = 7
    assert.equal(7, x[2][2])
    local pointer = gann.scope(function() return gann.full({ 1000 }, 5):data() end)
    collectgarbage()
    gann.full({ 1000 }, 6)
    assert.equal(5, pointer[999])
  end)

  it('take every form of addmm', function()
    local m, a, b = randn(2, 3), randn(2, 4), randn(4, 3)
    assertClose(2 * m + 3 * a * b, gann.addmm(2, m, 3, a, b))
    assertClose(2 * m + a * b, gann.addmm(2, m, a, b))
    assertClose(m + 3 * a * b, gann.addmm(m, 3, a, b))
    assertClose(m + 3 * a * b, m:clone():addmm(3, a, b))
    assertClose(2 * m + 3 * a * b, m:clone():addmm(2, 3, a, b))
    assertClose(m + a * b, T():addmm(m, a, b))
    assertClose(m + 3 * a * b, T(2, 3):addmm(m, 3, a, b))
    assertClose(2 * m + a * b, T(2, 3):addmm(2, m, a, b))
    local unset = m * (0 / 0)
    assertClose(a * b, unset:addmm(0, unset, 1, a, b))
    assertClose(2 * m[1] + 3 * b:t() * a[1], m[1]:clone():addmv(2, 3, b:t(), a[1]))
    assertRaises(function() gann.addmm(m, m, a, b) end, 'result:addmm')
  end)

  it('threshold', function()
    assertClose(T { -1, -1, 3, 0 / 0 }, nn.Threshold(2, -1)(T { 1, 2, 3, 0 / 0 }))
  end)

  it('refuse the accuracy idiom, in which a column would broadcast', function()
    local scores, labels = T { { 2, 1 }, { 2, 1 }, { 1, 2 } }, gann.LongTensor { 1, 1, 2 }
    for _, best in ipairs { select(2, scores:max(2)), scores:argmax(2), select(2, scores:max(2)):long():clone(),
      select(2, scores:sort(2, true)):narrow(2, 1, 1), (select(2, scores:topk(1, 2, true))) } do
      assertRaises(function() best:eq(labels) end, 'viewAs')
      assertRaises(function() gann.ne(labels, best) end, 'viewAs')
      assert.equal(3, best:viewAs(labels):eq(labels):sum():item())
    end
  end)

  it('say what to write for a name that gann lacks', function()
    local input = nn.Input()
    for advice, use in pairs {
      ['nn.class'] = function() return gann.class('nn.Mine', 'nn.Module') end,
      ['x:data()'] = function() return T(1):storage() end,
      ['nn.SpatialConvolution'] = function() return nn.SpatialConvolutionMM(1, 1, 1, 1) end,
      ['backward'] = function() return nn.Tanh():accGradParameters() end,
      ['graph.modules'] = function() return nn.gModule({ input }, { nn.Tanh()(input) }).forwardnodes end,
      ['gann.saveHistory'] = function() return optim.Logger('log') end,
      ['data.saveImageGrid'] = function() return image.toDisplayTensor(T(1)) end,
    } do
      assertRaises(use, 'torch7_spec.lua:', advice)
    end
    assert.is_nil(gann.noSuchName)
  end)
end)

describe('the confusion matrix', function()
  it('counts labels and scores, and keeps its shares current', function()
    local confusion = optim.ConfusionMatrix { 'cat', 'dog', 'eel' }
    confusion:add(1, 1)
    confusion:add(T { 0, 5, 1 }, T { 1, 0, 0 })
    confusion:batchAdd(T { { 0, 1, 0 }, { 0, 1, 0 } }, gann.LongTensor { 2, 2 })
    confusion:batchAdd(gann.LongTensor { { 3 } }, T { 2 })
    assert.same({ { 1, 1, 0 }, { 0, 2, 1 }, { 0, 0, 0 } }, confusion.mat:totable())
    assertClose({ 3 / 5, 7 / 12, 1 / 2 }, { confusion.totalValid, confusion.averageValid, confusion.averageUnionValid })
    assert.matches('0  2  1 +66.67%%  dog\n.*60.00%% right', tostring(confusion))
    assertRaises(function() confusion:add(1, 0) end, 'from 1 to 3')
    assertRaises(function() confusion:batchAdd(T { 1, 2 }, T { 1 }) end, '2 predictions for 1')
    confusion:zero()
    assert.equal(0, confusion.totalValid)
  end)
end)

describe('gann.image', function()
  local files = scratch.new(setup, teardown)

  it('saves and loads PNG and JPEG files', function()
    local ramp = gann.linspace(0, 1, 48):view(1, 1, 48):expand(3, 16, 48):clone()
    ramp[2]:mul(0.5)
    for name, tolerance in pairs { ['x.png'] = 0.5 / 255 + 1e-6, ['x.JPG'] = 0.03 } do
      image.save(files.path(name), ramp)
      assertClose(ramp, image.load(files.path(name)), tolerance)
      image.save(files.path(name), ramp[1])
      assertClose(ramp[1] * 255, image.load(files.path(name), 1, 'byte')[1], tolerance)
    end
    assertRaises(function() image.save(files.path('x.bmp'), ramp) end, 'png')
    assertRaises(function() image.save(files.path('x.jpg'), gann.zeros(4, 2, 2)) end, 'alpha')
    assertRaises(function() image.save(files.path('x.jpg'), gann.zeros(1, 70000)) end, '65500')
  end)

  it('enlarges by interpolation, and shrinks by means', function()
    local x = T { { 0, 3, 9 } }
    assertClose(T { { 0, 1.5, 3, 6, 9 }, { 0, 1.5, 3, 6, 9 } }, image.scale(x, 5, 2))
    assertClose(T { { 1 }, { 7 } }, image.scale(x:t(), 1, 2))
    assertClose(T { { 0, 0, 3, 3, 9, 9 } }, image.scale(x, '6x1', 'simple'))
    assertClose(T { { 0, 1.3125, 3, 5.8125, 9 } }, image.scale(x, 5, 1, 'bicubic'))
    assert.same({ { 0, 2, 3, 6, 9 } }, image.scale(x:byte(), 5, 1):totable())
    for size, sides in pairs { [10] = '3x5x10', ['^10'] = '3x10x20', ['*0.5'] = '3x2x4' } do
      assert.equal(sides, tostring(image.scale(gann.zeros(3, 4, 8), size):size()))
    end
  end)

  it('resizes alike with and without its kernel', function()
    math.randomseed(1)
    for trial = 1, 90 do
      local function side() return math.random(trial % 5 == 0 and 3 or trial % 7 == 0 and 300 or 50) end
      local mode = ({ 'simple', 'bilinear', 'bicubic' })[trial % 3 + 1]
      local dtype = ({ 'float32', 'float64', 'uint8' })[math.random(3)]
      local x = (gann.rand(2, side(), side(), math.random(3)) * 255):to(dtype):permute(1, 4, 2, 3)
      local width, height = side(), trial % 4 == 0 and x:size(3) or side()
      local exact = image.scale(x:double():requiresGrad(true), width, height, mode):detach()
      for _, level in ipairs((select(2, gann.getKernels()))) do
        local scaled = support.with({ kernels = level }, function() return image.scale(x, width, height, mode) end)
        assert.same({ dtype, tostring(exact:size()) }, { scaled:dtype(), tostring(scaled:size()) })
        local expected = dtype == 'uint8' and gann.clamp(exact, 0, 255) or exact
        local tolerance = ({ float32 = 1e-3, float64 = 1e-10, uint8 = 0.501 })[dtype]
        assert((scaled:double() - expected):abs():max():item() <= tolerance, trial)
      end
    end
  end)

  it('crops and flips', function()
    local x = gann.range(1, 12):view(1, 3, 4)
    assertClose({ { { 6, 7 }, { 10, 11 } } }, image.crop(x, 1, 1, 3, 3))
    assertClose({ { { 6, 7 } } }, image.crop(x, 'c', 2, 1))
    assertClose({ { { 1 } } }, image.crop(image.vflip(image.hflip(x)), 'br', 1, 1))
    assertRaises(function() image.crop(x, 0, 0, 5, 1) end, 'right')
  end)
end)
