-- Shows that the simulator catches mistakes. scripts/gpu-check builds the mutants, and names their folder.
local cuda = require 'tests.cuda.support'
if not cuda.simulator then return end
local shell = require 'tests.shell'

describe('the simulator #slow', function()
  local folder
  setup(function() folder = shell.folder() end)
  teardown(function() folder:remove() end)

  it('stops a host that reads device memory', function()
    folder:write('read.lua', [[
      local x = require('gann').ones(4):cuda()
      print(require('ffi').cast('float *', require('gann.core').data(x))[0])
    ]])
    local _, complaints, status = folder:run('ulimit -c 0; ' .. shell.GANN .. ' read.lua; exit')
    assert.matches('the host touched device memory', complaints)
    assert.not_equal(0, status)
  end)

  local mutants = os.getenv('GANN_CUDA_MUTANTS')
  if not mutants then return end

  for _, case in ipairs {
    { mutant = 'no_barrier', spec = 'agree along any axis', finding = 'race on shared memory' },
    { mutant = 'no_bounds_check', spec = 'agree along any axis', finding = 'outside any allocation' },
    { mutant = 'no_index_check', spec = 'reports a bad index', finding = 'outside any allocation' },
    { mutant = 'lost_updates', spec = 'gathers and scatters', finding = 'race on global memory' },
    { mutant = 'no_alignment_check', spec = 'linear.*not aligned', finding = 'misaligned a' },
  } do
    it(('fails a spec with the mutant %s'):format(case.mutant), function()
      local library = ('%s/lib%s.so'):format(mutants, case.mutant)
      local output, _, status = folder:run(('cd %s && GANN_CUDA_LIBRARY=%s %s tests/busted.lua --filter=%s %s'):format(
        shell.quote(shell.ROOT), shell.quote(library), shell.GANN, shell.quote(case.spec), 'tests/cuda'))
      assert.matches(case.finding, output)
      assert.not_equal(0, status)
    end)
  end
end)
