local gann = require 'gann'
local nn = require 'gann.nn'
local shell = require 'tests.shell'
local support = require 'tests.support'

describe('logs for TensorBoard', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  -- The events in a folder's files, each without its frame and its time.
  local function eventsIn(name)
    local bytes, events, at = folder:output(('cat %s/events.out.tfevents.*'):format(name)), {}, 1
    while at <= #bytes do
      local length = bytes:byte(at) + 256 * bytes:byte(at + 1)
      events[#events + 1], at = bytes:sub(at + 21, at + 11 + length), at + 16 + length
    end
    return events, bytes
  end

  it('hold the bytes that TensorBoard reads', function()
    local log = gann.Log(folder.path .. '/runs/a')
    log:scalar('x', gann.Tensor { 1.5 }, 300)
    log:close()
    local events, bytes = eventsIn('runs/a')
    assert.same({ '\16\0\26\13brain.Event:2', '\16\172\2\42\10\10\8\10\1x\21\0\0\192\63' }, events)
    assert.equal('\26\0\0\0\0\0\0\0\18\155\216\45', bytes:sub(1, 12)) -- the first length, and its masked CRC-32C
    support.assertRaises(function() log:scalar('x', 1, 1) end, 'is closed')
    support.assertRaises(function() gann.Log('/dev/null/runs') end, 'cannot write')
  end)

  it('hold histograms', function()
    local log = gann.Log(folder.path)
    log:histogram('w', gann.Tensor { { 0, 0 }, { 0, 30 } }, 1)
    support.assertRaises(function() log:histogram('w', gann.Tensor { 0 / 0 }, 2) end, 'not finite')
    log:close()
    local ffi = require 'ffi'
    local counts = ffi.new('double[30]')
    ffi.copy(counts, (eventsIn('.'))[2]:sub(-8 * 30), 8 * 30)
    assert.same({ 3, 0, 1 }, { counts[0], counts[1], counts[29] })
  end)

  it("follow gann.fit's steps and epochs, and say where a run resumes", function()
    local function train(epochs)
      gann.fit(nn.Linear(1, 1), gann.ones(4, 1), gann.ones(4), {
        criterion = nn.MSECriterion(), batch_size = 2, epochs = epochs, metrics = 'mae', log = folder.path .. '/run',
        checkpoint = folder.path .. '/checkpoint', resume = true,
      })
    end
    train(1)
    train(2)
    local steps = {}
    for _, event in ipairs((eventsIn('run'))) do
      local name = event:match('step/loss') or event:match('epoch/mae') or event:sub(3) == '\58\2\8\1' and 'restart'
      if name then steps[#steps + 1] = name .. ' ' .. event:byte(2) end
    end
    assert.equal('step/loss 1, step/loss 2, epoch/mae 2, restart 3, step/loss 3, step/loss 4, epoch/mae 4',
      table.concat(steps, ', '))
  end)
end)
