-- No-data values change nothing but the results that depend on them, on every tuned path.
local gann = require 'gann'
local outliers = require 'tests.outliers'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local DUAL = upstride.layers(upstride.Algebra { signature = { 0, 0, 1 } })
local SAME = { padding = 'same' }

-- The layers, a layer's name and arguments, and the shape of one blade of its input.
local CASES = {
  ['Winograd tiles'] = { upstride.type0, 'Conv2D', { 16, 3, SAME }, { 2, 16, 11, 10 } },
  ['dilated tiles'] = { upstride.type0, 'Conv2D', { 16, 3, { dilation_rate = 2 } }, { 1, 16, 20, 20 } },
  ['tiles of quaternions'] = { upstride.type2, 'Conv2D', { 16, 3, SAME }, { 1, 14, 8, 8 } },
  ['tiles of 2x2 kernels'] = { upstride.type0, 'Conv2D', { 32, 2 }, { 2, 32, 13, 13 } },
  ['tiles of a volume'] = { upstride.type0, 'Conv3D', { 16, 3, { padding = { 0, 1, 1 } } }, { 1, 16, 9, 8, 8 } },
  ['a transpose'] = { upstride.type0, 'Conv2DTranspose', { 16, 3 }, { 2, 16, 10, 10 } },
  ['a halved kernel'] = { upstride.type0, 'Conv2D', { 32, 7, SAME }, { 1, 8, 16, 16 } },
  ['a halved stride'] = { upstride.type0, 'Conv2D', { 48, 5, { strides = 2, padding = 1 } }, { 1, 16, 25, 25 } },
  ['merged groups'] = { upstride.type0, 'Conv2D', { 16, 3, { groups = 4, padding = 'same' } }, { 2, 16, 9, 9 } },
  ['paired blades'] = { upstride.type2, 'Conv2D', { 7, 3, SAME }, { 2, 8, 12, 12 } },
  ['few depthwise channels'] = { upstride.type1, 'DepthwiseConv2D', { 3, SAME }, { 2, 3, 12, 12 } },
  ['folded dual numbers'] = { DUAL, 'Conv2D', { 3, 3, SAME }, { 2, 3, 12, 12 } },
  ['a few rows of dual numbers'] = { DUAL, 'Dense', { 70 }, { 2, 90 } },
  ['a reduced scheme'] = { upstride.type2, 'Dense', { 64 }, { 40, 64 } },
}

local function assertContained(fn)
  local expected = support.with({ kernels = 'plain' }, fn)
  for i, level in ipairs((select(2, gann.getKernels()))) do
    if i > 1 then outliers.assertAlike(expected, support.with({ kernels = level, threads = i % 3 + 1 }, fn), level) end
  end
end

describe('a no-data value', function()
  for subject, case in pairs(CASES) do
    it('stays in its window under ' .. subject, function()
      for _, trial in ipairs(outliers.trials(unpack(case))) do assertContained(trial) end
    end)
  end

  local function assertBeyondReach(x, mark, scale)
    local layer = upstride.type0.Conv2D(32, 3, { padding = 'same', use_bias = false })
    local clean = layer(x):detach()
    x[{ {}, {}, { 1, 26 } }] = mark
    support.assertClose(clean[{ {}, {}, { 28, 32 } }] / scale, layer(x)[{ {}, {}, { 28, 32 } }] / scale, 1e-5)
  end

  it('may cover most of an image, at any scale', function()
    gann.manualSeed(1)
    assertBeyondReach(gann.randn(2, 32, 32, 32), -9999, 1)
    assertBeyondReach(gann.randn(2, 32, 32, 32) * 1e-7, -1e-3, 1e-7)
    assertBeyondReach(gann.zeros(2, 32, 32, 32), -9999, 1)
  end)

  it('is not found in a long tail, or in samples of different scales', function()
    gann.manualSeed(1)
    -- Winograd's tiles give a sample the same bits in any batch, and other bits than the direct sum.
    local layer, x = upstride.type0.Conv2D(32, 3, SAME), gann.randn(4, 32, 32, 32)
    local first = layer(x)[1]:detach()
    x[2]:mul(1e-6)
    x[3]:cmul(gann.rand(1, 32, 32):mul(-20):exp():expand(32, 32, 32))
    assert.equal(0, (layer(x)[1] - first):abs():max():item())
  end)
end)
