local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local Tensor, log = gann.DoubleTensor, math.log

local POINTWISE = { 'MSECriterion', 'AbsCriterion', 'SmoothL1Criterion', 'BCECriterion', 'BCEWithLogitsCriterion' }

local function labels(classes, ...) return gann.LongTensor(...):random(classes) end

describe('criteria', function()
  it('give sample weights their gradient, and refuse class weights that need one', function()
    local x, weights, classes = randn(4, 3), randn(4):uniform(0.5, 2), labels(3, 4)
    for _, case in ipairs {
      { nn.MSECriterion(), randn(4, 3) }, { nn.SmoothL1Criterion(false), randn(4, 3) },
      { nn.BCEWithLogitsCriterion(Tensor { 1, 2, 3 }), randn(4, 3):uniform() }, { nn.MultiMarginCriterion(2), classes },
      { nn.CrossEntropyCriterion { weights = { 1, 2, 3 }, ignore_index = classes[1] }, classes },
    } do
      local criterion, target = unpack(case)
      local learned = weights:clone():requiresGrad()
      assertClose(criterion(x, target, weights), criterion(x, target, learned), 1e-12)
      assertClose(criterion:terms(x, target, weights), criterion:terms(x, target, learned), 1e-12)
      assert(gann.gradcheck(function(v, w) return criterion(v, target, w) end, { x, weights }))
    end
    assertRaises(function() nn.CrossEntropyCriterion(Tensor { 1, 2, 3 }:requiresGrad())(x, classes) end,
      'its weights would get no gradient')
  end)

  it('refuse sample weights that their function would ignore', function()
    local x = randn(2)
    assertRaises(function() nn.Criterion(function(a, b) return a:dot(b) end)(x, x, x) end, 'would ignore the sample')
  end)

  before_each(function() gann.manualSeed(1) end)

  it('give each term, with its weights and its gradient', function()
    local x, t, y, w = randn(4, 3):sigmoid(), randn(4, 3):sigmoid(), labels(3, 4), Tensor { 1, 0, 2, 3 }
    assertClose(gann.pow(x - t, 2), nn.MSECriterion():terms(x, t))
    assertClose(-x:gather(2, y:view(4, 1)):view(4), nn.ClassNLLCriterion():terms(x, y))
    local smoothed = { weights = { 1, 2, 3 }, ignore_index = y[1], label_smoothing = 0.1, size_average = false }
    local cases = {
      { nn.CrossEntropyCriterion(smoothed), x, y, { 4 } },
      { nn.CrossEntropyCriterion(nil, false), randn(4, 3, 2), labels(3, 4, 2):float(), { 4, 2 } },
      { nn.MultiMarginCriterion { size_average = false }, x, y, { 4 } },
      { nn.DistKLDivCriterion(false), x, t, { 4, 3 } },
    }
    for _, name in ipairs(POINTWISE) do cases[#cases + 1] = { nn[name] { size_average = false }, x, t, { 4, 3 } } end
    for _, case in ipairs(cases) do
      local criterion, input, target, shape = unpack(case)
      assert.same(shape, criterion:terms(input, target):size())
      assertClose(criterion(input, target, w), criterion:terms(input, target, w):sum(), 1e-12)
      assert(gann.gradcheck(function(a) return criterion:terms(a, target, w) end, input:clone(), { order = 2 }))
    end
    assertRaises(function() nn.CrossEntropyCriterion():terms(x, y + 3) end, 'out of range 1 to 3')
    assertRaises(function() nn.CrossEntropyCriterion():terms(x, y:float() - 0.5) end, 'has the label')
    assertRaises(function() nn.BCECriterion():terms(x + 1, t) end, 'not from 0 to 1')
    assertRaises(function() nn.Criterion(gann.dist):terms(x, t) end, 'has no terms')
  end)

  it('give the values of their formulae', function()
    local x, target = Tensor { { 0.5, 3 }, { -1, 0 } }, Tensor { { 0, 1 }, { 1, 0 } }
    assertClose(8.25 / 4, nn.MSECriterion():forward(x, target))
    assertClose(8.25, nn.MSECriterion(false):forward(x, target))
    assertClose(4.5 / 4, nn.AbsCriterion():forward(x, target))
    assertClose(3.125 / 4, nn.SmoothL1Criterion():forward(x, target))
    assertClose(-(log(0.8) + 3 * log(0.4)) / 2, nn.BCECriterion { 1, 3 }:forward(Tensor { 0.2, 0.4 }, Tensor { 0, 1 }))
    assertClose(nn.BCECriterion()(gann.sigmoid(x), target), nn.BCEWithLogitsCriterion()(x, target))

    local logs, y = Tensor { { 0.2, 0.8 }, { 0.6, 0.4 } }:log(), gann.LongTensor { 2, 1 }
    assertClose(-(log(0.8) + log(0.6)) / 2, nn.ClassNLLCriterion():forward(logs, y))
    assertClose(-(3 * log(0.8) + log(0.6)) / 4, nn.CrossEntropyCriterion(gann.Tensor { 1, 3 }):forward(logs + 7, y))
    assertClose(-log(0.6), nn.ClassNLLCriterion(nil, true, 2):forward(logs, y))
    local smoothed = nn.CrossEntropyCriterion { label_smoothing = 0.2 }
    assertClose(-0.9 * log(0.8) - 0.1 * log(0.2), smoothed:forward(logs[1], 2))
  end)

  for _, name in ipairs(POINTWISE) do
    it(name .. ' has the right gradients, and counts a weight of 2 as two rows', function()
      local criterion, x, target = nn[name](), gann.rand(3, 5):double() * 0.9, gann.rand(3, 5):double()
      if not name:find('^BCEC') then x = x * 4 - 2 end
      local weights, twice = Tensor { 2, 0, 1 }, { 1, 1, 3 }
      assertClose(criterion(x:index(1, twice), target:index(1, twice)), criterion(x, target, weights))
      assert.is_true(gann.gradcheck(function(a) return criterion(a, target, weights) end, x))
      assert.is_true(gann.gradcheck(function(a, b) return criterion(a, b) end, { x, target }))
    end)
  end

  for _, name in ipairs { 'ClassNLLCriterion', 'CrossEntropyCriterion' } do
    it(name .. ' has the right gradients, for rows and for images', function()
      local criterion = nn[name] { weights = { 1, 2, 0.5, 1 }, label_smoothing = 0.1, ignore_index = 4 }
      local weights, twice = Tensor { 2, 0, 1 }, { 1, 1, 3 }
      local rows, images = { randn(3, 4), gann.LongTensor { 2, 1, 3 } }, { randn(3, 4, 2, 5), labels(4, 3, 2, 5) }
      for _, case in ipairs { rows, images } do
        local x, y = unpack(case)
        assertClose(criterion(x:index(1, twice), y:index(1, twice)), criterion(x, y, weights))
        assert.is_true(gann.gradcheck(function(a) return criterion(a, y, weights) end, x))
      end
    end)
  end

  it("agree between Torch7's calls and autograd", function()
    local criterion, x, y = nn.CrossEntropyCriterion(), randn(4, 3, 2):requiresGrad(), labels(3, 4, 2)
    local gradient = gann.noGrad(criterion.backward, criterion, x, y)
    assertClose(gann.zeros(4, 3, 2), x:grad())
    local loss = nn.ClassNLLCriterion()(nn.LogSoftMax()(x), y)
    loss:backward()
    assert.equal('number', type(criterion:forward(x, y)))
    assertClose(loss, criterion.output)
    assertClose(x:grad(), gradient)
  end)

  it('combine, and wrap functions', function()
    local cubic = nn.Criterion(function(x, target) return gann.pow(x - target, 3):sum() end)
    local both = nn.ParallelCriterion():add(nn.MSECriterion(), 0.5):add(cubic)
    local outputs, targets = { Tensor { 3 }, Tensor { 2 } }, { Tensor { 1 }, Tensor { 0 } }
    assertClose(2 + 8, both:forward(outputs, targets))
    assertClose({ 2, 12 }, gann.cat(both:backward(outputs, targets)))
  end)

  it('refuse a label with its row, its value and the range', function()
    local criterion, x = nn.CrossEntropyCriterion(), gann.randn(2, 2)
    assertRaises(function() criterion(x, gann.LongTensor { 1, 0 }) end, 'row 2', 'label 0', '1 to 2',
      'criteria_spec.lua')
    for _, label in ipairs { 3, 1.5, 0 / 0, -math.huge } do
      assertRaises(function() criterion(x, gann.Tensor { label, 1 }) end, 'row 1')
    end
    assertClose(criterion(x, gann.LongTensor { 1, 2 }), criterion(x, gann.ByteTensor { { 1 }, { 2 } }))
  end)

  it('never broadcast', function()
    local criterion, column = nn.MSECriterion(), Tensor { { 1 }, { 2 }, { 3 } }
    assertClose(14 / 3, criterion(column, gann.zeros(3)))
    assertRaises(function() criterion(column, gann.zeros(3, 2)) end, '3x1', '3x2')
    assertRaises(function() criterion(gann.zeros(2, 3), gann.zeros(3, 2)) end, '2x3', '3x2')
    assertRaises(function() criterion(column, 1) end, '3x1')
    assertRaises(function() nn.CrossEntropyCriterion()(gann.zeros(3, 2), gann.ones(3, 2)) end, 'must be 3, not 3x2')
  end)

  it('refuse wrong weights, ranges and options', function()
    local x, y = gann.zeros(2, 3), gann.LongTensor { 1, 2 }
    assertRaises(function() nn.CrossEntropyCriterion { 1, 2 }(x, y) end, '3 class weights')
    assertRaises(function() nn.CrossEntropyCriterion()(x, y, gann.Tensor { 1, -1 }) end, 'not negative')
    assertRaises(function() nn.MSECriterion()(x, x, gann.Tensor { 1, 0 / 0 }) end, 'finite')
    assertRaises(function() nn.BCECriterion()(Tensor { 0.5, 2 }, Tensor { 0, 1 }) end, 'row 2', 'input 2', 'logits')
    assertRaises(function() nn.BCEWithLogitsCriterion()(x, x + 2) end, 'target 2')
    assertRaises(function() nn.MSECriterion()(x:long(), x) end, 'int64')
    assertRaises(function() nn.MSECriterion()(x) end, 'the target must be a tensor')
    assertRaises(function() nn.CrossEntropyCriterion { smoothing = 1 } end, 'label_smoothing')
  end)

  it('stay exact at the extremes', function()
    local criterion, inf = nn.CrossEntropyCriterion(false, false), math.huge
    local x, y = gann.Tensor { { 1e30, -1e30 }, { -inf, 5 }, { 1e4, 1e4 } }, gann.LongTensor { 1, 2, 1 }
    assertClose(log(2), criterion(x, y))
    assertClose({ { 0, 0 }, { 0, 0 }, { -0.5, 0.5 } }, criterion:backward(x, y))
    assertClose(inf, criterion(gann.Tensor { -inf, -inf }, 1))
    assertClose({ -1, 0 }, criterion:backward(gann.Tensor { -inf, -inf }, 1))
    assertClose(0 / 0, criterion(gann.Tensor { 0 / 0, 1 }, 2))
    assertClose(500, nn.BCEWithLogitsCriterion()(gann.Tensor { -1000, 1000 }, gann.ones(2)))
    assertClose(1, nn.BCEWithLogitsCriterion()(gann.Tensor { 30 }, 1) / math.exp(-30))
    assertClose(0, nn.MSECriterion()(gann.zeros(0, 3), gann.zeros(0, 3)))
    assertClose(0, nn.CrossEntropyCriterion()(gann.zeros(0, 3), gann.LongTensor(0)))
    assertClose(1, nn.MSECriterion()(gann.ones(2), gann.Tensor { 0, 0 / 0 }, gann.Tensor { 1, 0 }))
  end)

  it('give the same under every tuned kernel', function()
    for seed, size in ipairs { { 1, 1 }, { 7, 3 }, { 33, 17 }, { 5, 1031 }, { 900, 80 } } do
      local dtype = seed % 2 == 0 and 'float64' or 'float32'
      support.assertTunedMatchesPlain(function()
        local x, results = (gann.randn(size[2], size[1]) * 3):to(dtype):t(), {}
        local someRows = { 1, math.ceil(size[1] / 2), size[1] }
        local function record(criterion, target, weights)
          results[criterion.className] = criterion(x, target, weights) / x:nElement()
          results[criterion.className .. ' gradient'] = criterion:backward(x, target, weights):index(1, someRows)
        end
        for _, name in ipairs { 'MSECriterion', 'AbsCriterion', 'SmoothL1Criterion', 'BCEWithLogitsCriterion' } do
          record(nn[name] { size_average = false }, gann.rand(size), seed > 2 and gann.rand(size[1]) or nil)
        end
        local probabilities, answers = gann.sigmoid(x):clamp(0.1, 0.9), gann.rand(size)
        results.entropy = nn.BCECriterion()(probabilities, answers)
        results.entropyGradient = nn.BCECriterion(nil, false):backward(probabilities, answers):index(1, someRows)
        record(nn.CrossEntropyCriterion { size_average = false, label_smoothing = 0.1 }, labels(size[2], size[1]))
        results.softmax, results.log = nn.SoftMax()(x)[-1], nn.LogSoftMax()(x)[-1]
        return results
      end, dtype == 'float32' and 1e-5 or 1e-12, seed)
    end
  end)
end)

describe('the pointwise criteria', function()
  it('give the same for an input of any layout, and name the same row', function()
    local x, target, weights = randn(3, 4, 5):uniform(), randn(3, 4, 5):uniform(), Tensor { 1, 0, 2 }
    for _, order in ipairs { { 1, 3, 2 }, { 3, 2, 1 } } do
      local strided = x:permute(order):clone():permute(order)
      for _, name in ipairs(POINTWISE) do
        for _, given in ipairs { { target }, { target:unsqueeze(2), weights } } do
          assertClose(nn[name]():forward(x, unpack(given)), nn[name]():forward(strided, unpack(given)), 1e-12)
          assertClose(nn[name]():backward(x, unpack(given)), nn[name]():backward(strided, unpack(given)), 1e-12)
        end
      end
      strided[{ 2, 1, 5 }] = 7
      assertRaises(function() nn.BCECriterion()(strided, target) end, 'row 2 has the input 7')
    end
  end)
end)

describe('softmax', function()
  it('normalises the second axis, or the one given', function()
    local x = Tensor { { 1, 3 }, { 1, 1 } }:log()
    assertClose({ { 0.25, 0.75 }, { 0.5, 0.5 } }, nn.SoftMax()(x))
    assertClose({ { 0.5, 0.75 }, { 0.5, 0.25 } }, nn.LogSoftMax(1)(x):exp())
    assertClose({ 0, -2000 }, nn.LogSoftMax()(gann.Tensor { 1000, -1000 }))
    assert.same({ 0, 3 }, nn.SoftMax()(gann.zeros(0, 3)):size())
  end)

  it('has the right gradient', function()
    for _, layer in ipairs { nn.SoftMax(), nn.LogSoftMax(), nn.SoftMax(-1) } do
      assert.is_true(gann.gradcheck(layer, randn(2, 3, 4)))
    end
  end)
end)
