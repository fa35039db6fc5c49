local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertRaises, settledBytes = support.assertRaises, support.settledBytes
local MEGABYTE = 2 ^ 20

describe('gann.scope', function()
  it('releases what it made, except what it returns', function()
    local before, leaked = settledBytes(), nil
    local kept, nested = gann.scope(function()
      leaked = gann.ones(1000, 1000)
      return gann.ones(2), { deep = { gann.scope(gann.ones, 3) } }
    end)
    assert.is_true(gann.memoryInUse() - before < 10000)
    assert.equal(5, (kept:sum() + nested.deep[1]:sum()):item())
    assertRaises(function() leaked:sum() end, 'gann.scope', 'memory_spec.lua')
    assertRaises(function() return kept + leaked end, 'gann.scope')
    assertRaises(function() return leaked[1] end, 'gann.scope')
    assert.matches('released', tostring(leaked))
  end)

  it('releases when it fails, and passes the error on', function()
    local leaked
    assertRaises(function() gann.scope(function() leaked = gann.ones(2) error('stop') end) end, 'stop')
    assertRaises(function() leaked:size() end, 'gann.scope')
  end)

  it('hands what outlives it to the collector', function()
    local before = settledBytes()
    gann.scope(gann.scope, gann.ones, 1000, 1000)
    gann.scope(function() require('gann.handles').keep(gann.ones(1000, 1000)) end)
    coroutine.wrap(gann.scope)(function() coroutine.yield(gann.ones(1000, 1000)) end) -- and is never resumed
    assert.is_true(settledBytes() - before < 10000)
  end)

  it('leaves alone the storage that views, graphs, gradients and modules hold', function()
    local x, model = gann.ones(2):requiresGrad(), nil
    local view, loss = gann.scope(function()
      model = nn.Linear(2, 1)
      model(x)
      return gann.range(1, 4):narrow(1, 3, 2), gann.cmul(x, gann.range(5, 6)):sum()
    end)
    gann.scope(function() loss:backward() end)
    assert.same({ { 3, 4 }, { 5, 6 } }, { view:totable(), x:grad():totable() })
    assert.is_true(model.output:equal(model(x)))
  end)
end)

describe('memory', function()
  it('holds a few of 1,000 dropped tensors of 100 MB #slow', function()
    local core = require 'gann.core'
    local before, peak = settledBytes(), 0
    for _ = 1, 1000 do
      core.empty({ 100 * MEGABYTE }, core.C.GANN_UINT8, core.C.GANN_CPU)
      peak = math.max(peak, gann.memoryInUse())
    end
    assert.is_true(peak - before < 400 * MEGABYTE)
  end)

  it("stays flat over 2,000 steps of Torch7's loop #slow", function()
    local model = nn.Sequential(nn.Linear(32, 256), nn.Tanh(), nn.Linear(256, 10))
    local criterion, labels = nn.CrossEntropyCriterion(), gann.LongTensor(256):random(10)
    local data, before, peaks = gann.randn(256, 32), settledBytes(), { 0, 0 }
    for step = 1, 2000 do
      local x = data * 1
      model:zeroGradParameters()
      local output = model:forward(x)
      criterion:forward(output, labels)
      model:backward(x, criterion:backward(output, labels))
      model:updateParameters(0.1)
      local half = math.ceil(step / 1000)
      peaks[half] = math.max(peaks[half], gann.memoryInUse() - before)
    end
    local allowance = math.max(64 * MEGABYTE, before / 2, 8 * 1024 * collectgarbage('count'))
    assert.is_true(peaks[1] < allowance + 8 * MEGABYTE and peaks[2] < allowance + 8 * MEGABYTE)
  end)

  it('refuses what cannot be allocated, and goes on', function()
    assertRaises(function() gann.zeros(2 ^ 25, 2 ^ 25) end, 'out of memory', 'memory_spec.lua')
    assertRaises(function() gann.zeros(2 ^ 50, 2 ^ 50) end, 'too large')
    assertRaises(function() return gann.ones(1):expand(2 ^ 25, 1) + gann.ones(1):expand(2 ^ 25) end, 'out of memory')
    assert.equal(4, gann.ones(4):sum():item())
  end)
end)
