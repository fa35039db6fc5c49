local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local cases = require 'tests.cases'
local support = require 'tests.support'

local TOLERANCES = { float32 = 2e-5, float64 = 1e-11 }

describe('the GPU agrees with the CPU on', function()
  cases.each(function(name, case)
    it(name, function()
      for seed, dtype in ipairs(cuda.REALS) do
        local function results(device)
          local run, inputs, layer = cases.draw(case, seed, 9)
          local function place(x) return support.scattered(x:to(x:isFloating() and dtype or nil, device)) end
          -- float64 takes the recorded path, so that the operations which second derivatives use run too.
          return cases.results(run, inputs, layer, place, dtype == 'float64' and not case.refuses)
        end
        local actual = results('cuda')
        assert.equal('cuda', actual.output:device())
        support.assertAllClose(results('cpu'), actual, TOLERANCES[dtype] * (case.tolerance or 1))
      end
    end)
  end)
end)
