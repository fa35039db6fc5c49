local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local cases = require 'tests.cases'
local support = require 'tests.support'

local TOLERANCES = { float32 = 2e-5, float64 = 1e-11 }

-- Patterns for the cases that make the host wait, as docs/cuda.md lists them. No other may.
local WAITING = { 'maskedSelect', 'unique', 'motion', 'istft', 'circuit', 'families: tree' }

local function mayWait(name)
  for _, pattern in ipairs(WAITING) do
    if name:find(pattern) then return true end
  end
end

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
        local waits = cuda.simulator and cuda.controls.waits
        local actual = results('cuda')
        if waits and not mayWait(name) then assert(cuda.controls.waits == waits, 'the host waited') end
        assert.equal('cuda', actual.output:device())
        support.assertAllClose(results('cpu'), actual, TOLERANCES[dtype] * (case.tolerance or 1))
      end
    end)
  end)
end)
