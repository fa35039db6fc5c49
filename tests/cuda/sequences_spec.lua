local cuda = require 'tests.cuda.support'
local gann = require 'gann'

if not cuda.available then return end

describe('attention on the GPU', function()
  it('matches the CPU over several tiles of queries', function()
    for _, settings in ipairs { { causal = true }, { dropout = 0.25 } } do
      cuda.assertMatchesCpu(function(q, k)
        local y = gann.attention(q:requiresGrad():transpose(2, 3), k:requiresGrad(), k, settings)
        local results = gann.grad(gann.cmul(y, y):sum(), { q, k })
        results.output = y:detach()
        return results
      end, gann.randn(1, 515, 2, 2), gann.randn(1, 2, 9, 2))
    end
  end)
end)

describe('lengths on the GPU', function()
  it('are refused at the next read if they are out of range or not whole', function()
    local lstm, x = require('gann.nn').LSTM(2, 2):cuda(), gann.randn(2, 3, 2):cuda()
    for _, bad in ipairs { -1, 4, 1.5 } do
      lstm { x, lengths = gann.Tensor { 3, bad }:cuda() }
      require('tests.support').assertRaises(gann.cuda.synchronize, ('a length is %g, but must be a whole'):format(bad))
    end
  end)
end)
