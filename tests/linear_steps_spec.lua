-- The steps that a product runs on its result, against the operations that they stand for.
local core = require 'gann.core'
local gann = require 'gann'
local steps = require 'tests.steps'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local SAME = { padding = 'same' }

-- One for each path: the layers, a layer's name and arguments, and the shape of one blade of its input.
-- Only float32 has vectors wide enough to pair blades.
local CASES = {
  ['Winograd tiles'] = { upstride.type1, 'Conv2D', { 19, 3, SAME }, { 2, 16, 11, 10 } },
  ['dilated tiles'] = { upstride.type0, 'Conv2D', { 16, 3, { dilation_rate = 2 } }, { 2, 16, 21, 19 } },
  ['windows'] = { upstride.type0, 'Conv2D', { 40, { 1, 3 }, { groups = 2 } }, { 2, 6, 5, 9 } },
  ['a halved kernel'] = { upstride.type0, 'Conv2D', { 32, 7, SAME }, { 1, 8, 16, 16 } },
  ['depthwise runs'] = { upstride.type1, 'DepthwiseConv2D', { 3, SAME }, { 2, 19, 5, 6 } },
  ['a depthwise stencil'] = { upstride.type0, 'DepthwiseConv2D', { 3, SAME }, { 2, 19, 5, 6 } },
  ['one channel'] = { upstride.type0, 'Conv2D', { 11, 3, { strides = 2 } }, { 2, 1, 5, 45 } },
  ['one output'] = { upstride.type0, 'Dense', { 1 }, { 521, 30 } },
  ['an input of few values'] = { upstride.type0, 'Dense', { 61 }, { 70, 67 }, density = 0.2 },
  ['folded blades'] = { upstride.type2, 'Conv2D', { 3, 3, SAME }, { 2, 2, 13, 12 } },
  ['paired tiles'] = { upstride.type3, 'Conv2D', { 7, 3, SAME }, { 2, 8, 13, 12 }, single = true },
  ['paired windows'] = { upstride.type2, 'Conv2D', { 8, 2, { strides = 2 } }, { 3, 7, 18, 20 }, single = true },
  ['a few rows'] = { upstride.type2, 'Dense', { 35 }, { 2, 90 } },
  ['tiles of a volume'] = { upstride.type0, 'Conv3D', { 16, 3, SAME }, { 2, 16, 6, 7, 8 } },
  ['an unfolded volume'] = { upstride.type1, 'Conv3D', { 3, 2 }, { 2, 2, 4, 3, 5 } },
  ['a transpose'] = { upstride.type1, 'Conv2DTranspose', { 3, 2 }, { 2, 2, 4, 3 } },
}

describe('steps after a product', function()
  for subject, case in pairs(CASES) do
    local dtype, tolerance = case.single and 'float32' or 'float64', case.single and 1e-4 or 1e-10
    local function draw(...) return support.randn(...):to(dtype) end

    it('give the values and gradients of separate operations on ' .. subject, function()
      for n, list in ipairs(steps.LISTS) do
        local expected = steps.run(case, list, false, dtype)
        local levels = select(2, gann.getKernels())
        for _, level in ipairs { levels[#levels], levels[n % #levels + 1] } do
          local actual = support.with({ kernels = level, threads = n % 3 + 1 }, steps.run, case, list, true, dtype)
          for name, tensor in pairs(expected) do support.assertClose(tensor, actual[name], tolerance) end
        end
      end
    end)

    it('scale, shift and mix the blades on ' .. subject, function()
      local layers, name, arguments, shape = unpack(case)
      local blades, layer = layers.algebra.size, layers[name](unpack(arguments)):to(dtype)
      local x = draw(blades * shape[1], unpack(shape, 2))
      steps.thin(x, case.density)
      local y = gann.predict(layer, x)
      local residual, stacked = draw(y:size()), y:reshape(blades, shape[1], y:size(2), -1)
      for _, sources in ipairs { 1, blades } do
        local map = draw(blades, sources + 1, y:size(2))
        local mapped = map:narrow(2, sources + 1, 1):unsqueeze(4)
        for from = 1, sources do
          local source = sources > 1 and stacked:narrow(1, from, 1) or stacked
          mapped = gann.cmul(source, map:narrow(2, from, 1):unsqueeze(4)) + mapped
        end
        local expected = gann.cmax(mapped:reshape(y:size()) + residual, 0)
        local fusion = steps.fusion({ 'add', 'add', slope = 0 }, residual)
        fusion.after[0] = { kind = core.C.GANN_STEP_AFFINE, operand = map }
        local function run() return layer:product(x, fusion) end
        support.assertClose(expected, run(), tolerance)
        support.assertClose(expected, gann.noGrad(run), tolerance)
        support.assertClose(expected, support.with({ kernels = 'plain' }, gann.noGrad, run), tolerance)
      end
    end)
  end

  it('refuse what the operations refuse', function()
    local layer, x = upstride.type0.Dense(3), gann.ones(2, 4)
    layer(x)
    local function refuses(list, operand, ...)
      support.assertRaises(function() layer:product(x, steps.fusion(list, operand)) end, ...)
    end
    refuses({ 'add' }, gann.ones(2, 2), '2x3', '2x2')
    refuses({ 'add' }, gann.ones(2, 3):double(), 'float64')
    refuses({ 'add' }, nil, 'needs an operand')
    refuses({ { core.C.GANN_SOFTPLUS, 0 } }, nil, 'beta cannot be 0')
  end)
end)

describe('an input joined to that of a convolution', function()
  local function product(layer, x, joined)
    local fusion = steps.fusion({ slope = 0.25 })
    fusion.joined = joined
    return layer:product(x, fusion)
  end

  local function draw(seed)
    math.randomseed(seed)
    local random, layers = math.random, ({ upstride.type0, upstride.type1, upstride.type2 })[seed % 3 + 1]
    local function channels() return random(4) > 1 and 16 * random(2) or random(20) end
    local options = { padding = 'same', strides = random(4) == 1 and 2 or 1 }
    local batch, height, width = layers.algebra.size * random(2), random(12, 20), random(12, 20)
    return layers.Conv2D(random(12, 33), random(3), options), gann.randn(batch, channels(), height, width),
      gann.randn(batch, channels(), height, width)
  end

  it('gives the values of gann.cat, with or without a no-data value in it', function()
    for seed = 1, 18 do
      local layer, x, joined = draw(seed)
      if seed % 2 == 0 then joined[{ 1, 1, 5, 6 }] = -9999 end
      layer(gann.cat(x, joined, 2))
      local expected = support.with({ kernels = 'plain' }, gann.noGrad, product, layer, gann.cat(x, joined, 2))
      for i, level in ipairs(select(2, gann.getKernels())) do
        local settings = { kernels = level, threads = (seed + i) % 3 + 1 }
        local actual = support.with(settings, gann.noGrad, product, layer, x, joined)
        assert.is_true(gann.cdiv(actual - expected, gann.abs(expected):cmax(1)):abs():max():item() < 5e-5)
      end
    end
  end)

  it('gets its gradient', function()
    local layer, x, joined = draw(1)
    local whole = gann.cat(x, joined, 2):requiresGrad()
    layer(whole)
    product(layer, whole):sum():backward()
    product(layer, x, joined:requiresGrad()):sum():backward()
    support.assertClose(whole:grad():narrow(2, x:size(2) + 1, joined:size(2)), joined:grad(), 1e-5)
  end)

  it('is refused if it does not fit, and by other products', function()
    local layer, dense, x = upstride.type0.Conv2D(4, 1), upstride.type0.Dense(4), gann.ones(1, 16, 3, 3)
    layer(gann.ones(1, 32, 3, 3))
    dense(x)
    local function refuses(module, joined, ...)
      support.assertRaises(function() gann.noGrad(product, module, x, joined) end, ...)
    end
    refuses(layer, gann.ones(1, 16, 3, 4), 'cannot join')
    refuses(layer, x:double(), 'float64')
    refuses(layer, gann.ones(1, 17, 3, 3), '33 channels')
    refuses(dense, x, 'cannot take a joined input')
    local transposed = upstride.type0.Conv2DTranspose(4, 1)
    transposed(x)
    refuses(transposed, x, 'cannot take a joined input')
  end)
end)
