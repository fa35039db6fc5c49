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
