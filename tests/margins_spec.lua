local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertClose, assertRaises, Tensor = support.assertClose, support.assertRaises, gann.DoubleTensor

local function wave(rate) return (gann.range(1, 12):double() * rate):sin():view(3, 4) * 2 end

local a, b, c = wave(1), wave(2), wave(3.5)
local logs, probabilities = nn.LogSoftMax()(a):detach(), nn.SoftMax()(b):detach()
probabilities[1][2] = 0
local signs, labels = gann.sign(c), gann.LongTensor { 2, 4, 1 }

-- The class, its options, the inputs, the target, and PyTorch's value.
local CASES = {
  { 'DistKLDivCriterion', {}, { logs }, probabilities, 0.34348734439 },
  { 'DistKLDivCriterion', { per_row = true }, { logs }, probabilities, 1.3739493776 },
  { 'CosineEmbeddingCriterion', { margin = -0.2 }, { a, b }, Tensor { 1, -1, -1 }, 0.69134049819 },
  { 'HingeEmbeddingCriterion', { margin = 1.5 }, { a }, signs, 0.87766294257 },
  { 'MarginCriterion', {}, { a }, signs, 1.1272778844 },
  { 'MarginRankingCriterion', {}, { a, b }, signs, 1.0755554678 },
  { 'TripletMarginCriterion', { margin = 2 }, { a, b, c }, nil, 2.0156995341 },
  { 'MultiMarginCriterion', {}, { a }, labels, 0.099966985013 },
  { 'MultiMarginCriterion', { p = 2, margin = 0.5, weights = { 1, 2, 3, 4 } }, { a }, labels, 0.022124803485 },
}

describe('the divergence and the losses with a margin', function()
  local files = require('tests.scratch').new(setup, teardown)

  for i, case in ipairs(CASES) do
    local name, settings, inputs, target, expected = unpack(case, 1, 5)
    local function inputOf(first, ...) return ... and { first, ... } or first end

    it(('%d: %s has the right value and gradients'):format(i, name), function()
      local criterion, weights = nn[name](settings), Tensor { 2, 0, 1 }
      assertClose(expected, criterion:forward(inputOf(unpack(inputs)), target), 1e-9)
      assert.is_true(gann.gradcheck(function(...) return criterion(inputOf(...), target, weights) end, inputs))
      gann.save(files.path('criterion'), criterion)
      assertClose(expected, gann.load(files.path('criterion'))(inputOf(unpack(inputs)), target), 1e-9)
    end)

    it(('%d: %s counts a weight of 2 as two rows'):format(i, name), function()
      local twice, repeated = { 1, 1, 3 }, {}
      for j, input in ipairs(inputs) do repeated[j] = input:index(1, twice) end
      for _, averages in ipairs { true, false } do
        local criterion = nn[name](settings)
        criterion.sizeAverage = averages
        assertClose(criterion(inputOf(unpack(repeated)), target and target:index(1, twice)),
          criterion(inputOf(unpack(inputs)), target, Tensor { 2, 0, 1 }))
      end
    end)
  end

  it("take one sample with Torch7's number for a target", function()
    assertClose(0.4, nn.CosineEmbeddingCriterion():forward({ Tensor { 3, 4 }, Tensor { 2, 0 } }, 1))
    assertClose(2 / 3, nn.MultiMarginCriterion():forward(Tensor { 1, 2, 0 }, 1))
  end)

  it('have finite gradients at an impossible class, a vector of zeros and a distance of zero', function()
    assertClose({ 0, -0.5 }, nn.DistKLDivCriterion():backward(Tensor { -math.huge, 0 }, Tensor { 0, 1 }))
    assertClose({ 0, 0 }, nn.CosineEmbeddingCriterion():backward({ Tensor { 1, 2 }, Tensor { 0, 0 } }, 1)[1])
    local point = Tensor { 1, 2 }
    assertClose({ 0, 0 }, nn.TripletMarginCriterion(9):backward { point, point:clone(), point * 0 }[2])
  end)

  it('pass on NaN, and are flat at the margin', function()
    for _, criterion in ipairs { nn.MarginCriterion(), nn.HingeEmbeddingCriterion() } do
      assertClose(0 / 0, criterion(Tensor { 0 / 0, 1 }, -1))
    end
    assertClose({ 0, 0.5 }, nn.MarginCriterion():backward(Tensor { 1, 0 }, Tensor { 1, -1 }))
  end)

  it('refuse wrong targets and shapes', function()
    assertRaises(function() nn.MarginCriterion()(a, signs:gt(0)) end, '1 or -1', 'margins_spec.lua')
    assertRaises(function() nn.HingeEmbeddingCriterion():terms(a, 0.5) end, 'row 1 has the target 0.5')
    assertRaises(function() nn.MarginCriterion()(a, signs:t()) end, 'must be 3x4, not 4x3')
    assertRaises(function() nn.DistKLDivCriterion()(logs, logs) end, 'are probabilities')
    assertRaises(function() nn.MultiMarginCriterion()(a, labels - 1) end, 'from 1 to 4')
    assertRaises(function() nn.CosineEmbeddingCriterion()(a, 1) end, 'a list of 2 tensors')
    assertRaises(function() nn.MultiMarginCriterion(3) end, 'p must be')
  end)
end)
