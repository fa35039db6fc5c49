local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn

describe("Torch7's spatial layers", function()
  local NINE = gann.range(1, 9):view(1, 3, 3)

  before_each(function() gann.manualSeed(1) end)

  it('normalise with a momentum that is the share of the batch', function()
    local norm = nn.BatchNormalization(1)
    assertClose({ { -1 }, { 1 } }, norm(gann.Tensor { { 1 }, { 5 } }), 1e-5)
    assertClose({ 0.3 }, norm.running_mean)
    assertClose({ 1.7 }, norm.running_var)
    assert.equal(0, nn.SpatialBatchNormalization(3, 1e-3, 0.5, false):parameterCount())
    assert.is_true(gann.gradcheck(nn.SpatialBatchNormalization(2):double(), randn(2, 2, 3, 2)))
    assertRaises(function() nn.SpatialBatchNormalization(3)(NINE) end, '4 axes')
  end)

  it('pool the frames of sequences', function()
    assertClose({ { { 4, 5, 6 }, { 7, 8, 9 } } }, nn.TemporalMaxPooling(2, 1)(NINE))
    assertClose({ { 4, 5, 6 } }, nn.TemporalMaxPooling(2)(NINE[1]))
    assert.is_true(gann.gradcheck(nn.TemporalMaxPooling(3, 2), randn(2, 7, 3)))
  end)

  it('pool with the width first', function()
    assertClose({ { { 3 }, { 6 }, { 9 } } }, nn.SpatialMaxPooling(3, 1)(NINE))
    assertClose({ { { 5 } } }, nn.SpatialMaxPooling(2, 2)(NINE))
    assertClose({ { { 5, 6 }, { 8, 9 } } }, nn.SpatialMaxPooling(2, 2):ceil()(NINE))
    assertClose({ { { 1, 3 }, { 7, 9 } } }, nn.SpatialMaxPooling(2, 2, 2, 2, 1, 1):ceil()(NINE))
    assertRaises(function() nn.SpatialMaxPooling(2, 2, 2, 2, 2, 2)(NINE) end, 'half the window')
  end)

  it('average with a stride of 1, counting the padding unless told not to', function()
    assertClose({ { { 3, 4 }, { 6, 7 } } }, nn.SpatialAveragePooling(2, 2)(NINE))
    local padded = nn.SpatialAveragePooling(2, 2, 2, 2, 1, 1)
    assertClose({ { { 0.25, 1.25 }, { 2.75, 7 } } }, padded(NINE))
    assertClose({ { { 1, 2.5 }, { 5.5, 7 } } }, padded:setCountExcludePad()(NINE))
    assertClose({ { { 3, 4.5 }, { 7.5, 9 } } }, nn.SpatialAveragePooling(2, 2, 2, 2):ceil()(NINE))
    assert.is_true(gann.gradcheck(nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1):ceil(), randn(1, 2, 4, 6)))
  end)

  it('pad, crop and upsample', function()
    assertClose({ { { 0, 4, 5 }, { 0, 7, 8 }, { 0, 0, 0 } } }, nn.SpatialZeroPadding(1, -1, -1, 1)(NINE))
    assert.is_true(gann.gradcheck(nn.SpatialZeroPadding(2, -1, -1, 0), randn(1, 2, 3, 3)))
    assertRaises(function() nn.SpatialZeroPadding(-2)(NINE) end, 'cannot add -2 and -2')
    assertClose({ { { 1, 1, 2, 2 }, { 1, 1, 2, 2 } } }, nn.SpatialUpSamplingNearest(2)(gann.Tensor { { { 1, 2 } } }))
  end)

  it('pad by mirroring and by repeating', function()
    assertClose({ { { 6, 5, 4, 5 }, { 9, 8, 7, 8 }, { 6, 5, 4, 5 } } }, nn.SpatialReflectionPadding(2, -1, -1, 1)(NINE))
    assertClose({ { 1, 2, 3, 3 }, { 1, 2, 3, 3 } }, nn.SpatialReplicationPadding(0, 1, 1, -2)(NINE:unsqueeze(1))[1][1])
  end)

  it('drop values, scaling in training or, in the first version, in evaluation', function()
    local x = gann.ones(10000)
    local y = nn.Dropout(0.2)(x)
    assert.near(0.2, y:eq(0):sum():item() / 10000, 0.02)
    assertClose(1.25, y:max())
    assertClose(x, nn.Dropout():evaluate()(x))
    assertClose(1, nn.Dropout(0.2, true)(x):max())
    assertClose(x * 0.8, nn.Dropout(0.2, true):evaluate()(x))
    assertClose(x * 0, nn.Dropout():setp(1)(x))
    assertRaises(function() nn.Dropout(1.5) end, 'probability')
  end)

  it('drop whole channels', function()
    local x = gann.ones(20, 10, 2, 3)
    local sums = nn.SpatialDropout()(x):sum(3):sum(4)
    assert.equal(200, sums:eq(0):sum():item() + sums:eq(6):sum():item())
    assert.near(3, sums:mean():item(), 0.7)
    assertClose(x / 2, nn.SpatialDropout():evaluate()(x))
  end)
end)
