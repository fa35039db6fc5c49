-- Pools over volumes, and adaptive pools.
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises
local complex = upstride.type1

-- The windows of an axis of `extent` cells, as ranges.
local function adaptiveRanges(extent, count)
  local ranges = {}
  for i = 1, count do ranges[i] = { math.floor((i - 1) * extent / count) + 1, math.ceil(i * extent / count) } end
  return ranges
end

-- Checks each window of y, a pooling of the volume x.
local function assertPools(y, x, reduction, depths, rows, columns)
  assert.same({ x:size(1), x:size(2), #depths, #rows, #columns }, { unpack(y:size()) })
  for d, depth in ipairs(depths) do
    for r, row in ipairs(rows) do
      for c, column in ipairs(columns) do
        local cells = x[{ {}, {}, depth, row, column }]:reshape(x:size(1), x:size(2), -1)
        assertClose(cells[reduction](cells, 3):select(3, 1), y[{ {}, {}, d, r, c }])
      end
    end
  end
end

describe('pools over volumes', function()
  before_each(function() gann.manualSeed(1) end)

  it('reduce each window', function()
    local x = gann.randn(4, 3, 5, 4, 3)
    for reduction, name in pairs { max = 'MaxPooling3D', mean = 'AveragePooling3D' } do
      local y = complex[name]({ 3, 2, 2 }, { strides = 2, padding = 'same' })(x)
      assertPools(y, x, reduction, { { 1, 2 }, { 2, 4 }, { 4, 5 } }, { { 1, 2 }, { 3, 4 } }, { { 1, 2 }, { 3, 3 } })
      local whole = complex['Global' .. name] { keepdims = true }(x)
      assertPools(whole, x, reduction, { { 1, 5 } }, { { 1, 4 } }, { { 1, 3 } })
      local last = complex[name](2, { data_format = 'channels_last' })(x:permute(1, 3, 4, 5, 2))
      assertClose(complex[name]()(x), last:permute(1, 5, 2, 3, 4))
    end
    assertRaises(function() complex.MaxPooling3D()(gann.zeros(2, 3, 4, 4)) end, '5 axes')
    assertRaises(function() complex.MaxPooling3D()(gann.zeros(2, 3, 1, 4, 4)) end, 'too small')
  end)

  it('pick whole multivectors by their modulus', function()
    local x = gann.Tensor { { 4, 0, 3, 1 }, { 0, 1, -3, 4 } }:view(2, 1, 2, 1, 2)
    assertClose({ 3, -3 }, complex.ModulusPooling3D { 2, 1, 2 }(x):view(2))
  end)

  it("take Torch7's order: time, width, height", function()
    local x = gann.randn(2, 3, 3, 2, 4)
    local ranges = { { { 1, 2 }, { 3, 3 } }, { { 1, 1 }, { 2, 2 } }, { { 1, 4 } } }
    assertPools(nn.VolumetricMaxPooling(2, 4, 1):ceil()(x), x, 'max', unpack(ranges))
    assertPools(nn.VolumetricAveragePooling(2, 4, 1):ceil()(x), x, 'mean', unpack(ranges))
    local padded = nn.VolumetricAveragePooling(3, 3, 3, 1, 1, 1, 1, 1, 1)
    assertClose({ { { { 1 / 27 } } } }, padded(gann.ones(1, 1, 1, 1)))
    assertClose({ { { { 1 } } } }, padded:setCountExcludePad()(gann.ones(1, 1, 1, 1)))
  end)

  it('follow a norm', function()
    local x, norm, pool = gann.randn(4, 3, 4, 4, 4), complex.BatchNormalization(), complex.MaxPooling3D()
    assertClose(pool(norm(x)), nn.Sequential(norm, pool)(x))
  end)
end)

describe('adaptive pools', function()
  before_each(function() gann.manualSeed(1) end)

  it('cover each axis with windows that overlap by at most a cell', function()
    local x = gann.randn(2, 3, 7, 4, 2)
    for reduction, name in pairs { max = 'AdaptiveMaxPooling', mean = 'AdaptiveAveragePooling' } do
      local depths, rows, columns = adaptiveRanges(7, 3), adaptiveRanges(4, 2), adaptiveRanges(2, 3)
      assertPools(complex[name .. '3D'] { 3, 2, 3 }(x), x, reduction, depths, rows, columns)
      local image, line = x:narrow(4, 1, 1), x[{ {}, {}, {}, { 1 }, { 1 } }]
      for _, layer in ipairs { complex[name .. '2D'] { 3, 3 }, nn['Spatial' .. name](3, 3) } do
        assertPools(layer(image:select(4, 1)):unsqueeze(4), image, reduction, depths, { { 1, 1 } }, columns)
      end
      assertPools(complex[name .. '1D'](3)(line:reshape(2, 3, 7)):reshape(2, 3, 3, 1, 1), line, reduction, depths,
        { { 1, 1 } }, { { 1, 1 } })
    end
    assert.same({ 3, 2, 5 }, { unpack(nn.SpatialAdaptiveMaxPooling(5, 2)(gann.zeros(3, 9, 9)):size()) })
    assertRaises(function() complex.AdaptiveMaxPooling2D(0) end, 'output_size')
    assertRaises(function() complex.AdaptiveMaxPooling2D() end, 'output_size is required')
  end)

  it('have tuned kernels that match the plain ones', function()
    for seed = 1, 12 do
      math.randomseed(seed)
      local name = seed % 2 == 0 and 'AdaptiveMaxPooling2D' or 'AdaptiveAveragePooling2D'
      local size, shape = { math.random(6), math.random(6) }, { 2, math.random(35), math.random(12), math.random(12) }
      support.assertTunedMatchesPlain(function()
        return support.passThrough(nn.Sequential(complex.BatchNormalization(), complex[name](size)), gann.randn(shape))
      end, 2e-5, seed)
    end
  end)
end)
