local gann = require 'gann'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises
local L, NAN, INF = gann.LongTensor, 0 / 0, math.huge

describe('segments', function()
  local x, indices = gann.Tensor { { 1, -2 }, { 3, 4 }, { 5, -6 } }, L { 3, 1, 3 }

  it('are summed, averaged and maximised over rows', function()
    assertClose({ { 3, 4 }, { 0, 0 }, { 6, -8 }, { 0, 0 } }, gann.segmentSum(x, indices, 4))
    assertClose({ { 3, 4 }, { 0, 0 }, { 3, -4 } }, gann.segmentMean(x, { 3, 1, 3 }))
    assertClose({ { 3, 4 }, { -INF, -INF }, { 5, -2 } }, gann.segmentMax(x, indices, 3))
    assertClose({ NAN, -INF }, gann.segmentMax(gann.Tensor { 1, NAN, 2, -INF }, { 1, 1, 1, 2 }))
    assertClose({ 400 }, gann.segmentSum(gann.ByteTensor { 200, 200 }, { 1, 1 }))
    assertClose({ { -INF, -INF } }, gann.segmentMax(gann.zeros(0, 2), {}, 1))
  end)

  it('have a softmax that stays in range', function()
    local scores = gann.Tensor { 1000, -INF, 1001, -1000, -INF }
    local odds = 1 / (1 + math.exp(1))
    assertClose({ odds, 0, 1 - odds, 1, 0 }, gann.segmentSoftmax(scores, { 1, 1, 1, 2, 4 }))
  end)

  it('name bad indices', function()
    for _, name in ipairs { 'segmentSum', 'segmentMean', 'segmentMax', 'segmentSoftmax' } do
      assertRaises(function() gann[name](x, indices, 2) end, 'index 3 is out of range 1 to 2', 'sets_spec.lua')
      assertRaises(function() gann[name](x, L { 1, 1 }, 2) end, name, 'is 2, not 3')
    end
  end)
end)

describe('gathers and scatters', function()
  it('add in place, and write nothing if an index is bad', function()
    local x = gann.zeros(2, 2)
    assertClose({ { 3, 0 }, { 4, 3 } }, x:scatterAdd(2, L { { 1, 1 }, { 2, 1 } }, gann.Tensor { { 1, 2 }, { 3, 4 } }))
    assertRaises(function() x:indexAdd(1, { 1, 3 }, 1) end, 'index 3')
    assertClose({ { 4, 3 }, { 3, 0 } }, x:indexCopy(1, { 2, 1 }, x))
  end)

  it('match the plain kernels on random shapes and layouts', function()
    for seed = 1, 16 do
      support.assertTunedMatchesPlain(function()
        local dtype, d = ({ 'float32', 'float64', 'int64', 'uint8' })[seed % 4 + 1], seed % 3 + 1
        local shape = L(3):random(seed % 2 == 0 and 5 or 70):totable()
        local x = gann.full(shape, 0, dtype):random(9):permute(gann.randperm(3):totable())
        if seed > 10 then x, d = x:clone(), 3 end
        local rows = L(seed * 5):random(x:size(d))
        local slices = x:index(d, rows)
        local places = L(slices:size()):random(x:size(d))
        local owners = L(x:size(1)):random(4)
        return {
          index = slices:sum(d), gather = x:gather(d, places):sum(d), segmentMax = gann.segmentMax(x, owners, 4),
          indexAdd = x:clone():indexAdd(d, rows, slices):sum(1), scatter = x:clone():scatter(d, places, slices):sum(1),
          scatterAdd = x:clone():scatterAdd(d, places, slices):sum(1),
        }
      end, 0, seed)
    end
  end)

  it('find the elements of a large mask', function()
    local x = gann.range(1, 70 * 900):view(70, 900)
    local mask = (x % 7):lt(3)
    local positions = support.with({ threads = 3 }, mask.nonzero, mask)
    assert.equal(27000, positions:size(1))
    assert.is_true(((positions:select(2, 1) - 1) * 900 + positions:select(2, 2)):float():equal(x[mask]))
    assert.is_true((x[mask] % 7):lt(3):all())
  end)
end)

describe('quantile', function()
  it('interpolates between the sorted elements', function()
    local x = gann.Tensor { { 4, 1, 3, 2 }, { 10, 30, 20, INF } }
    assert.equal(7, x:quantile(0.5):item())
    assertClose({ { 1.75 }, { 17.5 } }, gann.quantile(x, 0.25, 2))
    assertClose({ { 1, 2.5, 4 }, { 10, 25, INF } }, x:quantile({ 0, 0.5, 1 }, 2))
    assertClose({ 1.5 }, L { 2, 1 }:quantile(gann.Tensor { 0.5 }))
    assertClose(NAN, gann.Tensor { 1, NAN, 2 }:quantile(0))
    assertRaises(function() x:quantile(50) end, 'from 0 to 1')
  end)
end)

describe('histc', function()
  it('counts in equal bins, of which the last is closed', function()
    local x = gann.Tensor { 0, 1, 1, 2.5, 4, 5 }
    assertClose({ 1, 2, 1, 1 }, gann.histc(gann.cat(x, gann.Tensor { NAN, -INF }), 4, 0, 4))
    assertClose({ 3, 3 }, x:histc(2))
    assertClose({ 0, 2, 0 }, L { 7, 7 }:histc(3))
    assertClose(gann.full({ 10 }, 1e4), support.with({ threads = 3 }, gann.histc, gann.range(1, 1e5), 10))
    assertRaises(function() gann.Tensor { NAN }:histc() end, 'finite')
    assertRaises(function() x:histc(0) end, '0 bins')
  end)
end)

describe('unique', function()
  it('gives the distinct values, their places and their counts', function()
    for _, scale in ipairs { 1, 1000 } do
      for _, dtype in ipairs { 'int64', 'float32' } do
        local x = L { { 3, -1, 3 }, { 0, 3, -1 } }:to(dtype) * scale
        local values, inverse, counts = gann.unique(x, { inverse = true, counts = true })
        assertClose({ -scale, 0, 3 * scale }, values)
        assert.is_true(values[inverse]:equal(x) and counts:equal(L { 2, 1, 3 }))
        assert.is_true(select(2, x:unique { counts = true }):equal(counts))
      end
    end
    assertClose({ 1, NAN }, gann.Tensor { NAN, 1, NAN }:unique())
    assertClose({ 254, 255 }, gann.ByteTensor { 255, 254 }:unique())
    assert.equal(0, L():unique():nElement())
  end)
end)

describe('searchsorted', function()
  it('gives the place that keeps the order', function()
    local sorted = gann.Tensor { 1, 3, 3, 7, NAN }
    assertClose({ { 1, 2 }, { 4, 5 } }, gann.searchsorted(sorted, gann.Tensor { { 0, 3 }, { 4, NAN } }))
    assertClose({ 2, 4, 5, 6 }, gann.searchsorted(sorted, gann.Tensor { 1, 3, INF, NAN }, true))
    assertClose({ { 2 }, { 1 } }, gann.searchsorted(L { { 1, 5 }, { 6, 9 } }, L { { 5 }, { 5 } }))
    assert.equal(2, gann.searchsorted(L { 1, 2 }, 1.5):item())
    for length = 0, 20 do
      local keys, values = L(length):random(9):sort(), L(37):random(0, 10)
      assertClose(values:unsqueeze(2):gt(keys):sum(2):view(-1) + 1, gann.searchsorted(keys, values))
    end
    assertRaises(function() gann.searchsorted(gann.ones(2, 2), gann.ones(3, 2)) end, '2x2', '3x2')
  end)
end)

describe('multinomial', function()
  local weights = gann.Tensor { 0, 1, 0, 3, 4, 0 }
  local function shares(draws) return draws:histc(6, 0.5, 6.5):double() / draws:nElement() end

  it('draws in proportion to the weights', function()
    gann.manualSeed(1)
    assertClose(weights / 8, shares(gann.multinomial(weights, 20000, true)), 0, 0.01)
    assertClose(weights / 8, shares(weights:expand(20000, 6):multinomial(1)), 0, 0.01)
  end)

  it('draws no index twice without replacement', function()
    gann.manualSeed(1)
    local draws = gann.multinomial(weights:expand(20000, 6), 3)
    assert.is_true(draws:sort(2):equal(L { 2, 4, 5 }:expand(20000, 3)))
    assertClose(weights / 8, shares(draws:select(2, 1)), 0, 0.01)
    assertClose(3 / 8 * 1 / 5 + 4 / 8 * 1 / 4, shares(draws:select(2, 2))[2], 0, 0.01)
    assertRaises(function() weights:multinomial(4) end, 'fewer than 4')
  end)

  it('refuses what are no weights', function()
    for _, bad in ipairs { { 0, 0 }, { -1, 2 }, { 1, NAN }, { 1, INF } } do
      assertRaises(function() gann.multinomial(gann.Tensor(bad), 1) end, 'finite and not negative')
    end
  end)
end)
