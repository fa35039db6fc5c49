local cuda = require 'tests.cuda.support'
local gann = require 'gann'
local nn = require 'gann.nn'
local shell = require 'tests.shell'
local support = require 'tests.support'

describe('gann.cuda', function()
  it('keeps the precision that is set, and refuses others', function()
    assert.equal('float32', gann.cuda.getPrecision())
    gann.cuda.setPrecision('bf16')
    support.assertRaises(function() gann.cuda.setPrecision('half') end, 'tf32')
    assert.equal('bf16', gann.cuda.getPrecision())
    gann.cuda.setPrecision('float32')
  end)

  it('names a library that it cannot load #slow', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    folder:write('move.lua', "require('gann').ones(1):cuda()")
    local _, complaints = folder:run('GANN_CUDA_LIBRARY=./absent.so ' .. shell.GANN .. ' move.lua')
    assert.matches('cannot load the CUDA back end: ./absent.so', complaints, 1, true)
  end)
end)

if not cuda.available then
  it('without a GPU, :cuda() says what is missing and leaves the model as it was', function()
    local model, _, reason = nn.Linear(2, 3), gann.cuda.isAvailable()
    assert.truthy(reason:find('driver') or reason:find('device') or reason:find('cannot load'))
    support.assertRaises(function() model:cuda() end, reason, 'device_spec.lua:')
    assert.equal('cpu', model(gann.ones(2)):device())
  end)
  return
end

describe('the GPU', function()
  it('refuses tensors of two devices', function()
    support.assertRaises(function() return gann.ones(2):cuda() + gann.ones(2) end, 'on cuda and another on cpu')
    support.assertRaises(function() nn.Linear(2, 2):cuda()(gann.ones(2)) end, ':cuda()')
  end)

  it('counts its memory, and has it collected', function()
    collectgarbage()
    local before, megabyte, peak = gann.memoryInUse('cuda'), 2 ^ 20, 0
    gann.scope(function()
      gann.ones(1000):cuda():sort():sum()
      assert.is_true(gann.memoryInUse('cuda') >= before + 4000)
    end)
    assert.equal(before, gann.memoryInUse('cuda'))
    local x = gann.zeros(4 * megabyte)
    for _ = 1, 12 do
      x:cuda()
      peak = math.max(peak, gann.memoryInUse('cuda') - before)
    end
    assert.is_true(peak < 160 * megabyte)
  end)

  it('survives running out of memory', function()
    support.assertRaises(function() gann.full({ 2 ^ 40 }, 0, 'float32', 'cuda') end, 'out of memory on the GPU')
    assert.equal(2, gann.ones(2):cuda():sum():item())
  end)

  it('takes a large tensor that changes right after, and gives it back', function()
    local x, copies = gann.zeros(3 * 2 ^ 19 + 5), {}
    for i = 1, 3 do copies[i] = x:fill(i):cuda() end
    for i, copy in ipairs(copies) do assert.is_true(copy:cpu():equal(x:fill(i))) end
  end)

  if not cuda.simulator then return end

  it('lowers a geometric layer as GANN_CUDA_LOWERING says', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    folder:write('kept.lua', [[
      local gann = require 'gann'
      local layer = require('gann.upstride').type2.Dense(1):cuda()
      local x = gann.ones(4096, 8):cuda()
      local before = gann.memoryInUse('cuda')
      layer(x)
      io.write(math.floor((gann.memoryInUse('cuda') - before) / (4 * x:nElement()))) -- the forms, in inputs
    ]])
    local function run(way) return folder:run(('GANN_CUDA_LOWERING=%s %s kept.lua'):format(way, shell.GANN)) end
    assert.same({ '1', '2' }, { run('block'), (run('reduced')) })
    assert.matches('must be block or reduced, not other', (select(2, run('other'))))
  end)

  it('is not available if it is too old, or cannot run the kernels', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    for setting, reason in pairs {
      ['capability = 70'] = 'this device has compute capability 7.0, and gann needs 7.5',
      ['lacks_code = true'] = 'no kernel image',
    } do
      folder:write('ask.lua', ([[
        package.path = %q .. package.path
        require('tests.cuda.controls').%s
        print(require('gann').cuda.isAvailable())
      ]]):format(shell.ROOT .. '/?.lua;', setting))
      assert.matches('^false\tcannot use a GPU: .*' .. reason, folder:output(shell.GANN .. ' ask.lua'))
    end
  end)
end)
