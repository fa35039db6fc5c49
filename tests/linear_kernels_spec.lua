-- Every tuned path of the linear layers against the plain one.
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local SPACES = {
  upstride.type0,
  upstride.type1,
  upstride.type2,
  upstride.type3,
  upstride.layers(upstride.Algebra { signature = { 1, 1, 0 } }),
  upstride.layers(upstride.Algebra { signature = { 1, 0, 1 } }),
}

local function normal(shape) return gann.randn(unpack(shape)) end

-- `make(layers)` returns a model, and `shape` is that of one blade of its input.
local function compare(layers, make, shape, seed, double, real)
  support.assertTunedMatchesPlain(function()
    local model, x = make(layers), gann.randn(shape[1] * (real and 1 or layers.algebra.size), unpack(shape, 2))
    return support.passThrough(double and model:double() or model, double and x:double() or x)
  end, double and 1e-12 or 2e-5, seed)
end

describe('the tuned linear kernels', function()
  local random = math.random
  local function either(a, b) return random(2) == 1 and a or b end

  -- Each draws a layer's name, its arguments, its options and the shape of its input.
  local DRAWS = {
    ['Winograd tiles'] = function(width)
      local options = { padding = either('same', random(2, 4)), dilation_rate = either(1, either(1, { 1, 2 })) }
      return 'Conv2D', { random(width / 2, width), either(3, random(2, 5)) }, options,
        { random(2), random(width / 2, width), random(6, 9), random(6, 11) }
    end,
    ['large kernels'] = function(width)
      local options = { padding = either('same', random(2, 4)), strides = either(random(2), { 1, 2 }) }
      return 'Conv2D', { random(width / 2, width), random(4, 10) }, options,
        { 1, random(2, width / 2), random(8, 12), random(8, 12) }
    end,
    ['windows'] = function(width)
      local groups = either(1, random(3))
      local options = {
        strides = { random(3), random(3) },
        dilation_rate = { random(2), random(2) },
        padding = either('same', { { random(2, 4), 2 }, { 2, random(2, 6) } }),
        groups = groups,
      }
      return 'Conv2D', { groups * random(width / 2), { random(3), random(3) } }, options,
        { random(3), groups * random(width / 2), random(9), random(9) }
    end,
    ['depthwise runs'] = function(width)
      local options = {
        strides = { random(2), either(1, random(3)) },
        dilation_rate = { 1, random(2) },
        padding = either('same', 4),
        depth_multiplier = either(1, random(6)),
      }
      return 'DepthwiseConv2D', { { random(3), random(5) } }, options,
        { random(2), random(2, width), random(5), random(14) }
    end,
    ['transposed convolutions'] = function(width)
      local groups = either(1, 2)
      local options = {
        strides = either(1, { random(3), random(3) }),
        padding = either('same', 'valid'),
        groups = groups,
      }
      return 'Conv2DTranspose', { groups * random(width / 2), either(3, { random(4), random(4) }) }, options,
        { random(2), groups * random(width / 2), random(6), random(6) }
    end,
    ['volumes'] = function(width)
      local groups, size = either(1, either(1, 2)), either(3, random(2, 4))
      local options = {
        strides = either(1, either(1, { random(2), 1, random(2) })),
        dilation_rate = { either(1, 2), 1, 1 },
        padding = either('same', { { random(0, 3), random(0, 3) }, 1, 1 }),
        groups = groups,
      }
      return either('Conv3D', either('Conv3D', 'Conv3DTranspose')),
        { groups * random(math.ceil(width / 4), width / 2), { random(3), size, size } }, options,
        { random(2), groups * random(math.ceil(width / 4), width / 2), random(7, 8), 4, random(4, 5) }
    end,
    ['dense layers'] = function(width)
      return 'Dense', { random(2 * width) }, {}, { either(random(8), random(40)), random(4 * width) }
    end,
  }

  -- By the number of blades. Most narrow layers fold their blades into their channels, and wide ones do not.
  local NARROW, WIDE = { 24, 18, [4] = 10, [8] = 6 }, { 70, 70, [4] = 36, [8] = 20 }

  for subject, draw in pairs(DRAWS) do
    it('match the plain ones on ' .. subject, function()
      for seed = 1, 18 do
        math.randomseed(seed)
        local layers = SPACES[seed % #SPACES + 1]
        local width = (seed > 12 and WIDE or NARROW)[layers.algebra.size]
        local name, arguments, options, shape = draw(width)
        options.use_bias = random(4) > 1
        options.bias_initializer = options.use_bias and normal or nil
        table.insert(arguments, options)
        local lifts, rectifies, drops = random(5) == 1, random(2) == 1, random(5) == 1
        compare(layers, function()
          local model = lifts and nn.Sequential(layers.TF2Upstride()) or nn.Sequential()
          model:add(layers[name](unpack(arguments)))
          if rectifies then model:add(nn.LeakyReLU(seed % 2 * 0.25)) end
          return drops and model:add(layers.Upstride2TF()) or model
        end, shape, seed, seed > 6 and seed <= 12 and seed % 4 > 0, lifts)
      end
    end)
  end

  -- Channels that fill half a vector, or one and a half, on enough cells that pairing the blades pays.
  it('match the plain ones on paired blades', function()
    local FLIPPED = upstride.layers(upstride.Algebra { signature = { 0, 2, 0 }, blades = { '', '1', '2', '21' } })
    local spaces = { SPACES[2], SPACES[3], SPACES[4], SPACES[5], SPACES[6], FLIPPED }
    local function channels() return either(8, either(random(5, 7), random(17, 24))) end
    for seed = 1, 24 do
      math.randomseed(seed)
      local layers, lifts, drops = spaces[seed % #spaces + 1], random(5) == 1, random(5) == 1
      local name = either('Conv2D', either('Conv2D', 'Conv2DTranspose'))
      local filters, size = channels(), either(3, random(4))
      local options = { padding = 'same', strides = either(1, random(2)), bias_initializer = normal }
      compare(layers, function()
        local model = lifts and nn.Sequential(layers.TF2Upstride()) or nn.Sequential()
        model:add(layers[name](filters, size, options)):add(nn.LeakyReLU(0.25))
        return drops and model:add(layers.Upstride2TF()) or model
      end, { 2, random(5, 8), random(11, 13), random(11, 14) }, seed, false, lifts)
    end
  end)

  -- Large enough for several threads and blocks, in each of the ways that threads divide the work.
  local LARGE = {
    { 'many images', upstride.type1, 'Conv2D', { 16, 3, { padding = 'same' } }, { 6, 16, 17, 18 } },
    { 'folded images', upstride.type2, 'Conv2D', { 5, 3, { padding = 'same' } }, { 6, 3, 17, 18 } },
    { 'paired images', upstride.type3, 'Conv2D', { 8, 3, { padding = 'same' } }, { 4, 8, 17, 18 } },
    { 'paired rows', upstride.type2, 'Dense', { 7 }, { 3000, 24 } },
    { 'one image', upstride.type0, 'Conv2D', { 16, 3, { padding = 'same' } }, { 1, 16, 30, 29 } },
    { 'one strided image', upstride.type1, 'Conv2D', { 28, 3, { strides = 2 } }, { 1, 13, 35, 27 } },
    { 'groups of Winograd tiles', upstride.type0, 'Conv2D', { 20, 3, { groups = 2 } }, { 2, 18, 16, 19 } },
    { 'depthwise images', upstride.type2, 'DepthwiseConv2D', { 3, { padding = 'same' } }, { 2, 11, 14, 13 } },
    { 'a halved kernel', upstride.type0, 'Conv2D', { 48, 7, { padding = 'same' } }, { 2, 17, 16, 19 } },
    { 'a halved stride', upstride.type1, 'Conv2D', { 64, 5, { strides = 2, groups = 2 } }, { 2, 32, 33, 30 } },
    { 'a halved transpose', upstride.type0, 'Conv2DTranspose', { 16, 6, { strides = 2 } }, { 2, 48, 15, 16 } },
    { 'tiles of 2x2 kernels', upstride.type1, 'Conv2D', { 35, 2, { padding = 'same' } }, { 3, 33, 14, 15 } },
    { 'a halved 4x4 transpose', upstride.type0, 'Conv2DTranspose', { 16, 4, { strides = 2 } }, { 3, 64, 15, 16 } },
    { 'one volume', upstride.type0, 'Conv3D', { 16, 3, { padding = 'same' } }, { 1, 16, 9, 11, 12 } },
    { 'volumes', upstride.type1, 'Conv3D', { 16, 3, { padding = { 0, 1, 1 } } }, { 6, 14, 9, 4, 7 } },
    { 'channels cut among threads', upstride.type2, 'Conv2D', { 48, 3, { padding = 'same' } }, { 1, 48, 8, 7 } },
    { 'small tiles', upstride.type0, 'Conv2D', { 150, 3, { padding = 'same' } }, { 1, 147, 7, 6 } },
    { 'small dilated tiles', upstride.type1, 'Conv2D', { 64, 3, { dilation_rate = 2 } }, { 2, 70, 8, 7 } },
    { 'small tiles of a volume', upstride.type0, 'Conv3D', { 64, 3, { padding = 'same' } }, { 1, 64, 7, 2, 4 } },
    { 'cut windows', upstride.type0, 'Conv2D', { 96, 3, { strides = 2 } }, { 1, 90, 17, 15 } },
    { 'cut groups', upstride.type0, 'Conv2D', { 120, 3, { groups = 2 } }, { 1, 132, 13, 12 } },
    { 'deep rows of taps', upstride.type0, 'Conv2D', { 20, { 2, 5 }, { padding = 'same' } }, { 4, 37, 13, 14 } },
    { 'paving windows', upstride.type1, 'Conv2D', { 20, 2, { strides = 2 } }, { 3, 19, 28, 30 } },
    { 'eight depthwise blades', upstride.type3, 'DepthwiseConv2D', { 3, { strides = 2 } }, { 2, 21, 15, 24 } },
    { 'deep rows', upstride.type1, 'Dense', { 18 }, { 70, 300 } },
    { 'a small layer of whole vectors', upstride.type0, 'Dense', { 80 }, { 13, 48 } },
    { 'a small layer of complex numbers', upstride.type1, 'Dense', { 24 }, { 5, 32 } },
    { 'a few wide rows', upstride.type2, 'Dense', { 50 }, { 3, 130 } },
  }
  for seed, case in ipairs(LARGE) do
    it('match the plain ones on ' .. case[1], function()
      compare(case[2], function(layers) return layers[case[3]](unpack(case[4])) end, case[5], seed)
    end)
  end

  -- The paths with a forward kernel alone. Each draws its layers, a list of modules and the shape of its input.
  local FORWARD_DRAWS = {
    ['depthwise stencils'] = function()
      local options = { strides = random(2), padding = either('same', random(2, 6)), bias_initializer = normal }
      return upstride.type0, { upstride.type0.DepthwiseConv2D(either(3, 5), options) },
        { random(3), random(17, 50), random(12), random(30) }
    end,
    ['images of few channels'] = function(layers)
      local options = {
        strides = { random(3), random(2) },
        dilation_rate = { random(2), 1 },
        padding = either('same', { { random(2, 5), 2 }, { random(0, 4), random(0, 4) } }),
        bias_initializer = normal,
      }
      local conv = layers.Conv2D(random(14, 20 + 100 / layers.algebra.size), { random(3), random(2, 3) }, options)
      return upstride.type0, { layers.TF2Upstride(), conv }, { random(2), random(3), random(7), random(40, 70) }
    end,
    ['few outputs'] = function(layers)
      local dense = layers.Dense(random(3), { bias_initializer = normal })
      return layers, { dense, either(layers.Upstride2TF(), nil) }, { random(16, 600), random(33, 70) }
    end,
    ['rectified inputs'] = function()
      local dense = upstride.type0.Dense(either(128, random(100, 260)), { bias_initializer = normal })
      return upstride.type0, { nn.Threshold(0.8, 0), dense }, { random(64, 300), either(128, random(16, 150)) }
    end,
    ['rectified inputs and narrow panels'] = function()
      local dense = upstride.type0.Dense(either(32 * random(2, 3), random(33, 96)), { bias_initializer = normal })
      return upstride.type0, { nn.Threshold(0.8, 0), dense }, { random(64, 300), either(64, random(40, 150)) }
    end,
  }
  for subject, draw in pairs(FORWARD_DRAWS) do
    it('match the plain ones on ' .. subject, function()
      for seed = 1, 8 do
        support.assertTunedMatchesPlain(function()
          math.randomseed(seed)
          local layers, modules, shape = draw(SPACES[seed % #SPACES + 1])
          local model = nn.Sequential(unpack(modules)):add(seed % 3 == 0 and nn.Tanh() or nn.LeakyReLU(seed % 2 / 4))
          local x = gann.randn(shape[1] * layers.algebra.size, unpack(shape, 2))
          return { gann.predict(model, x), gann.predict(model:double(), x:double()):float() }
        end, 2e-5, seed)
      end
    end)
  end

  it('skip no zero that meets an infinite weight, and no NaN', function()
    for _, outputs in ipairs { 64, 96, 128 } do
      local layer, x = nn.Linear(64, outputs), gann.zeros(80, 64)
      x[{ 7, 3 }] = 0 / 0
      local y = gann.predict(layer, x)
      assert.equal(outputs, y:ne(y):long():sum():item())
      gann.noGrad(function() layer.weight[{ 5, 9 }] = math.huge end)
      y = gann.predict(layer, x)
      assert.equal(outputs + 79, y:ne(y):long():sum():item())
    end
  end)

  it('give the same bits each time', function()
    support.with({ threads = 3 }, function()
      local model, x = upstride.type2.Conv2D(16, 3), gann.randn(4 * 6, 16, 18, 18)
      local first, second = support.passThrough(model, x), support.passThrough(model, x)
      for name, tensor in pairs(first) do assert.equal(0, (tensor - second[name]):abs():max():item()) end
    end)
  end)

  it('keep a quaternion Winograd convolution within 2e-6 of float64', function()
    gann.manualSeed(1)
    local model, x = upstride.type2.Conv2D(32, 3, { padding = 'same' }), gann.randn(4 * 2, 32, 16, 16)
    model:forward(x)
    local single, exact = support.passThrough(model, x), support.passThrough(model:clone():double(), x:double())
    for _, name in ipairs { 'output', 'gradInput', 'gradient of weight' } do
      assert.is_true((single[name]:double() - exact[name]):norm():item() < 2e-6 * exact[name]:norm():item(), name)
    end
  end)
end)
