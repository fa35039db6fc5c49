-- A training step never waits for the GPU, and still leaves no trace when it fails.
local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local upstride = require 'gann.upstride'
local zoo = require 'tests.zoo'

local function classifier(device)
  gann.manualSeed(1)
  return nn.Sequential(nn.Linear(3, 4, false), nn.BatchNormalization(4), nn.Linear(4, 3)):to(nil, device)
end

local function scoredBy(criterion, targetsOf, weighted)
  return function(x, settings)
    settings.criterion, settings.metrics = criterion, { 'accuracy', top = function(output) return output:max() end }
    settings.sample_weights = weighted and x:select(2, 1):gt(-0.5):float() * 2 or nil
    return targetsOf(x)
  end
end

local function labels(x) return x:argmax(2) end
local function oneHot(x) return x:eq(x:max(2):view(-1, 1)):float() end

-- Each completes fit's options, and returns the targets.
local TASKS = {
  labels = scoredBy(nn.CrossEntropyCriterion(), labels),
  ['weighted labels'] =
    scoredBy(nn.CrossEntropyCriterion { weights = gann.Tensor { 1, 2, 3 }, ignore_index = 2 }, labels, true),
  ['labels under a function'] = scoredBy(function(output) return gann.pow(output, 2):mean() end, labels),
  ['one-hot targets'] = scoredBy(nn.BCEWithLogitsCriterion(), oneHot, true),
  ['signed targets'] = scoredBy(nn.MSECriterion(), gann.sign),
  ['a margin'] = scoredBy(nn.MultiMarginCriterion(), labels, true),
  ['accumulated, clipped and averaged steps'] = function(x, settings, model)
    settings.criterion, settings.metrics = nn.MSECriterion(), { 'mae', 'mse' }
    settings.accumulate, settings.average, settings.optimizer = 2, 0.9, optim.AdamW(model, { clip_norm = 0.1 })
    return x
  end,
}

local function fit(task, device, rows)
  local model, settings = classifier(device), { batch_size = 4, verbose = false }
  local x = gann.randn(rows, 3)
  local targets = task(x, settings, model)
  settings.validation = { x, targets, settings.sample_weights }
  local record = gann.fit(model, x, targets, settings)[1]
  record.seconds = nil
  return record
end

describe('gann.fit on the GPU', function()
  for name, task in pairs(TASKS) do
    it("has the CPU's scores, and waits no more for more steps, with " .. name, function()
      local actual = fit(task, 'cuda', 24)
      for score, value in pairs(fit(task, 'cpu', 24)) do assert.near(value, actual[score], 1e-4, score) end
      if not cuda.simulator then return end
      local function waits(rows) return cuda.count('waits', function() fit(task, 'cuda', rows) end) end
      assert.equal(waits(8), waits(32))
    end)
  end

  -- Batch 35 of 40 is bad, so the ledger has been read once, and later steps are queued.
  local function failure(device, spoil, settings)
    local model, x = classifier(device), gann.randn(80, 3)
    local targets, optimizer = labels(x), optim.Adam(model, { lr = 0.01 })
    settings = settings or {}
    settings.criterion, settings.optimizer = nn.CrossEntropyCriterion(), optimizer
    settings.batch_size, settings.shuffle, settings.verbose = 2, false, false
    spoil(x[69], targets:narrow(1, 69, 1), settings)
    local message = support.assertRaises(function() gann.fit(model, x, targets, settings) end)
    local state = { steps = gann.Tensor { optimizer.steps, optimizer:state().parameters[1].steps } }
    for key, tensor in pairs(model:state()) do state[key] = tensor:cpu() end
    return message:gsub('^.-:%d+: ', ''):gsub('%-nan', 'nan'), state
  end

  local function withSteepLoss(_, _, settings)
    local criterion, calls = settings.criterion, 0
    function settings.criterion(output, targets)
      calls = calls + 1
      return criterion(output, targets) + (calls == 35 and gann.sqrt(gann.abs(output - output:detach())):sum() or 0)
    end
  end

  for name, spoil in pairs {
    ['a loss that is not finite'] = function(row) row:fill(0 / 0) end,
    ['a gradient that is not finite'] = withSteepLoss,
    ['a bad label'] = function(_, label) label:fill(7) end,
    ['a label that only the metric refuses'] = function(_, label, settings)
      label:fill(7)
      settings.criterion, settings.metrics = function(output) return gann.pow(output, 2):mean() end, 'accuracy'
    end,
  } do
    it('stops at the last good step after ' .. name, function()
      local words, expected = failure('cpu', spoil)
      for _, settings in ipairs { {}, { on_batch = function() end } } do
        local message, actual = failure('cuda', spoil, settings)
        assert.matches(words, message, 1, true)
        assert.matches('in batch 35 of epoch 1', message)
        support.assertAllClose(expected, actual, 2e-3)
      end
      assert.equal(2, gann.ones(2):cuda():sum():item())
    end)
  end

  it("gives a callback each step's loss, with any optimizer", function()
    for _, name in ipairs { 'SGD', 'LBFGS' } do
      local function losses(device)
        local model, x, list = classifier(device), gann.randn(16, 3), {}
        gann.fit(model, x, x, {
          criterion = nn.MSECriterion(), optimizer = optim[name](model), batch_size = 8, verbose = false,
          on_batch = function(news) table.insert(list, news.loss) end,
        })
        return list
      end
      support.assertClose(losses('cpu'), losses('cuda'), 1e-2)
    end
  end)
end)

describe('an optimizer on the GPU', function()
  it('skips a gradient that is not finite or overflows, and the next read says so', function()
    for value, words in pairs { [math.huge] = 'a gradient is not finite', [1e30] = 'norm is 1e+30, whose square' } do
      local parameter = gann.ones(1):cuda():requiresGrad()
      parameter:grad():fill(value)
      optim.Adam(parameter):step()
      support.assertRaises(gann.cuda.synchronize, words)
      assert.equal(1, parameter:item())
    end
  end)
end)

if not cuda.simulator then return end

local function stepper(model, lossOf)
  local optimizer = optim.Adam(model:cuda())
  local function step()
    optimizer:zeroGrad()
    lossOf():backward()
    optimizer:step()
  end
  step() -- builds the layers, and makes the moments
  return step
end

describe('a training step', function()
  for name, make in pairs(zoo.models) do
    it('never waits in the model ' .. name, function()
      local model, input = make()
      input = input.cuda and input:cuda() or input
      assert.equal(0, cuda.count('waits', stepper(model, function() return zoo.outputOf(model, input):mean() end)))
    end)
  end

  it('of gann.fit takes large batches from the CPU without waiting, and the ledger is read every 32 steps', function()
    local model, x = nn.Sequential(nn.Narrow(2, 1, 2), nn.Linear(2, 1)):cuda(), gann.randn(70, 20000)
    assert.equal(3, cuda.count('waits', function()
      gann.fit(model, x, gann.ones(70, 1), { criterion = nn.MSECriterion(), batch_size = 1, verbose = false })
    end))
  end)

  -- The benchmark's model. The count does not depend on the size of the images or of the batch.
  it('of quaternion_cnn takes at most 60 launches #slow', function()
    local layers, criterion = upstride.type2, nn.CrossEntropyCriterion()
    local model = nn.Sequential(layers.TF2Upstride())
    for i, width in ipairs { 16, 16, 32, 32, 64 } do
      model:add(layers.Conv2D(width, { 3, 3 }, { padding = 'same' }))
      model:add(layers.BatchNormalization()):add(layers.Activation('relu'))
      if i % 2 == 0 then model:add(layers.MaxPooling2D()) end
    end
    model:add(layers.GlobalAveragePooling2D()):add(layers.Dense(10)):add(layers.Upstride2TF())
    local x, targets = gann.randn(2, 3, 8, 8):cuda(), gann.ones(2):long():cuda()
    local launches = cuda.count('launches', stepper(model, function() return criterion(model(x), targets) end))
    assert.is_true(launches <= 60, launches .. ' launches')
  end)
end)
