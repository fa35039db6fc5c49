-- gann.setPrecision on the CPU.
local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local function inBf16(fn, ...)
  gann.setPrecision('bf16')
  local succeeded, result = pcall(fn, ...)
  gann.setPrecision('float32')
  return assert(succeeded, result) and result
end

-- The nearest numbers with bfloat16's 8 significant bits, by Veltkamp's splitting.
local function rounded(x)
  local spread = x * (2 ^ 16 + 1)
  return spread - (spread - x)
end

local function pass(layer, x, seed)
  layer:zeroGradParameters()
  local y = layer:forward(x):detach()
  return { y = y, x = layer:backward(x, seed), weight = layer.weight:grad():clone() }
end

-- What automatic mixed precision gives: it rounds the factors and the results.
local function autocast(layer, x, seed)
  local copy = layer:clone()
  copy.weight:copy(rounded(layer.weight:detach()))
  local results = pass(copy, rounded(x), rounded(seed))
  for name, tensor in pairs(results) do results[name] = rounded(tensor) end
  return results
end

local function distance(a, b) return (a:double() - b:double()):norm():item() / b:double():norm():item() end

local SAME = { padding = 'same' }

-- The layers, a layer's name and arguments, and the shape of one blade of its input.
local CASES = {
  ['real tiles'] = { upstride.type0, 'Conv2D', { 80, 3, SAME }, { 3, 75, 13, 12 } },
  ['deep tiles'] = { upstride.type0, 'Conv2D', { 64, 3, SAME }, { 2, 600, 12, 12 } },
  ['quaternion tiles'] = { upstride.type2, 'Conv2D', { 64, 3, SAME }, { 2, 64, 12, 12 } },
  ['tiles in Cl(3,0)'] = { upstride.type3, 'Conv2D', { 64, 3, SAME }, { 1, 64, 12, 12 } },
  ['small tiles'] = { upstride.type0, 'Conv2D', { 200, 3, SAME }, { 4, 200, 6, 6 } },
  ['paired windows'] = { upstride.type3, 'Conv2D', { 16, 3, { strides = 2 } }, { 4, 8, 19, 19 } },
  ['tiles of a 5x5 kernel'] = { upstride.type1, 'Conv2D', { 64, 5, SAME }, { 2, 64, 10, 10 } },
  ['a halved kernel'] = { upstride.type0, 'Conv2D', { 64, 7, SAME }, { 2, 32, 16, 16 } },
  ['windows'] = { upstride.type1, 'Conv2D', { 40, 3, { strides = 2, padding = 1 } }, { 3, 19, 17, 17 } },
  ['a transpose'] = { upstride.type1, 'Conv2DTranspose', { 32, 2, { strides = 2 } }, { 2, 48, 17, 17 } },
  ['a dense layer'] = { upstride.type2, 'Dense', { 70 }, { 131, 100 } },
}

local function prepare(case)
  gann.manualSeed(1)
  local layers, name, arguments, shape = unpack(case)
  local layer, x = layers[name](unpack(arguments)), gann.randn(layers.algebra.size * shape[1], unpack(shape, 2))
  return layer, x, gann.randn(layer(x):size())
end

describe('gann.setPrecision', function()
  for subject, case in pairs(CASES) do
    it("keeps within twice mixed precision's error on " .. subject, function()
      local layer, x, seed = prepare(case)
      for _, input in ipairs { x, gann.cmax(x, 0) } do
        local exact, mixed = pass(layer, input, seed), autocast(layer, input, seed)
        for name, tensor in pairs(inBf16(pass, layer, input, seed)) do
          local ours, theirs = distance(tensor, exact[name]), distance(mixed[name], exact[name])
          assert(ours <= 2 * theirs, ('%s: %g against %g'):format(name, ours, theirs))
        end
      end
    end)
  end

  it("keeps float32's range, and each sample's own scale", function()
    local layer, x, seed = prepare(CASES['real tiles'])
    local uneven = gann.Tensor { 1e-6, 1, 100 }:view(3, 1, 1, 1)
    for _, input in ipairs { x * 1e-25, x * 1e25, gann.cmul(x, uneven) } do
      local exact, actual = pass(layer, input, seed), inBf16(pass, layer, input, seed)
      assert.is_true(distance(actual.y[1], exact.y[1]) < 5e-3 and distance(actual.weight, exact.weight) < 5e-3)
    end
  end)

  it('gives no gradient to the blades that a real output does not read', function()
    local layers = upstride.layers(upstride.Algebra { signature = { 1, 0, 1 } })
    for _, size in ipairs { 1, 3 } do
      local model, x = nn.Sequential(layers.Conv2D(64, size), layers.Upstride2TF()), gann.randn(4 * 3, 64, 14, 14)
      local exact = support.passThrough(model, x).gradInput
      assert.is_true(distance(inBf16(support.passThrough, model, x).gradInput, exact) < 1e-2)
    end
  end)

  it('leaves float64 alone, and cached weights behind', function()
    local layer, x = prepare(CASES['a dense layer'])
    local double = layer:clone():double()
    local before, wide = gann.predict(layer, x), gann.predict(double, x:double())
    for _ = 1, 3 do inBf16(gann.predict, layer, x) end
    assert.is_true(before:equal(gann.predict(layer, x)))
    assert.is_true(wide:equal(inBf16(gann.predict, double, x:double())))
  end)

  it('sets every device, where gann.cuda.setPrecision sets one', function()
    local function both() return { gann.getPrecision(), gann.cuda.getPrecision() } end
    assert.same({ 'bf16', 'bf16' }, inBf16(both))
    gann.cuda.setPrecision('tf32')
    assert.same({ 'float32', 'tf32' }, both())
    gann.setPrecision('float32')
    support.assertRaises(function() gann.setPrecision('half') end, 'bf16')
  end)
end)
