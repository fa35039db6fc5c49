local cuda = require 'tests.cuda.support'
local ffi = require 'ffi'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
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

  if not cuda.simulator then return end

  it('is not waited for in a training step', function()
    ffi.cdef 'int64_t gann_simulator_waits(void);'
    local waits = ffi.load(cuda.simulator).gann_simulator_waits
    local model = nn.Sequential(nn.SpatialConvolution(1, 2, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)):cuda()
    local optimizer, before = optim.Adam(model), waits()
    local loss = nn.CrossEntropyCriterion()(model(gann.randn(4, 1, 3, 3):cuda()), gann.ones(4):cuda())
    loss:backward()
    optimizer:step()
    optimizer:zeroGrad()
    assert.equal(0, tonumber(waits() - before))
    loss:item()
    assert.equal(1, tonumber(waits() - before))
  end)
end)
