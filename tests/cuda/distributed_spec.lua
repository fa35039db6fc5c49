local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local launch = require 'tests.distributed.launch'
local shell = require 'tests.shell'

local SCRIPT = ([[
  package.path = %q .. package.path
  local gann, nn, support = require 'gann', require 'gann.nn', require 'tests.support'
  local distributed = gann.distributed
  for _, dtype in ipairs { 'float32', 'float64', 'int64', 'uint8' } do
    local x = gann.range(1, 6):view(2, 3):to(dtype)
    local function own() return { (x * (distributed.rank() + 1)):cuda():t(), x:clone(), x:cuda() } end
    support.assertClose({ { 3, 12 }, { 6, 15 }, { 9, 18 } }, distributed.sum(own())[1], 0)
    support.assertClose(x:t(), distributed.broadcast(own())[1], 0)
  end
  local function weightAfterTraining(device)
    gann.manualSeed(1)
    local model = nn.Sequential(nn.Linear(3, 4, false), nn.BatchNormalization(4), nn.Tanh(), nn.Linear(4, 3))
    local x = model:to('float64', device) and gann.randn(9, 3)
    gann.fit(model, x, x:argmax(2), { criterion = nn.CrossEntropyCriterion(), batch_size = 4, verbose = false })
    return model.modules[1].weight
  end
  support.assertClose(weightAfterTraining('cpu'), weightAfterTraining('cuda'), 1e-10)
]]):format(shell.ROOT .. '/?.lua;')

describe('two ranks with a GPU each #slow', function()
  it('sum, broadcast and train through NCCL as they do through MPI', function()
    local folder, environment = shell.folder(), 'NCCL_SOCKET_IFNAME=lo '
    finally(function() folder:remove() end)
    if cuda.simulator then
      folder:output(('r=%s; cc -shared -fPIC -I"$r/tests/cuda/nccl" -I"$r/lib" -I"$r/lib/include" -o nccl.so '
        .. '"$r/tests/cuda/nccl/stand_in.c" %s')
        :format(shell.quote(shell.ROOT), shell.quote(package.searchpath('libgann', package.cpath))))
      environment = 'GANN_NCCL_LIBRARY=./nccl.so '
    elseif tonumber(folder:output('nvidia-smi --list-gpus | wc -l')) < 2 then
      return pending('needs two GPUs')
    end
    folder:write('script.lua', SCRIPT)
    local command = environment .. launch.command(2, 'script.lua')
    local _, complaints, status = folder:run(command)
    assert.equal(0, status, complaints)
    for result, blamesSharing in ipairs(cuda.simulator and { false, true } or {}) do
      _, complaints = folder:run(('GANN_NCCL_FAILURE=%d %s'):format(result, command))
      assert.matches('NCCL failed: a simulated fault (its details)', complaints, 1, true)
      assert.equal(blamesSharing, complaints:find('a GPU of its own') ~= nil)
    end
  end)
end)
