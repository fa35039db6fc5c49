local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'

local matches, pick = cuda.assertMatchesCpu, cuda.pick

local function random(shape, dtype) return gann.full(shape, 0, dtype):random(0, 9) end

describe('sets on the GPU', function()
  it('match the CPU in every dtype, with ties and NaN', function()
    cuda.trials(12, function()
      local x = random({ math.random(300), math.random(40) }, pick { 'float32', 'float64', 'int64', 'uint8' })
      if x:isFloating() then x[{ 1, 1 }] = 0 / 0 end
      matches(function(values, indices)
        local sorted, distinct, inverse, counts = values:sort(2), values:unique { inverse = true, counts = true }
        return {
          max = gann.segmentMax(cuda.scattered(values), indices, 7), mean = gann.segmentMean(values, indices, 7),
          histc = values:histc(4, 1, 8), distinct = distinct, inverse = inverse, counts = counts,
          left = gann.searchsorted(sorted, values), right = gann.searchsorted(sorted[1], values, true),
          quantile = values:quantile({ 0.3, 1 }, 1), nonzero = values:nonzero(),
        }
      end, x, gann.LongTensor(x:size(1)):random(6))
    end)
  end)

  it('draw what the CPU draws', function()
    matches(function(weights) return { weights:multinomial(9, true), weights:multinomial(3) } end, gann.rand(5, 7))
  end)

  it('report a segment that is out of range', function()
    cuda.assertRaisesAtRead(gann.segmentMax, gann.ones(3, 2), gann.LongTensor { 1, 5, 2 }, 4)
  end)
end)

describe('subscripts on the GPU', function()
  it('read and write through steps, masks and index tensors from the CPU', function()
    local L = gann.LongTensor
    for _, key in ipairs { { { 3, 1, -2 } }, { L { 1, 3 }, L { 4, 2 } }, { 2, gann.ByteTensor { 0, 1, 1, 0 } } } do
      matches(function(x)
        local y = x:clone()
        y[key] = x[key] * 2
        return y
      end, gann.randn(3, 4, 2))
    end
  end)
end)
