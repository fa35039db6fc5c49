local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local shell = require 'tests.shell'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

-- Everything in it that has state: shuffling, augmentation, dropout, batch norm, Adam, a schedule
-- and early stopping. It sends itself SIGKILL after the step that its argument names.
local SCRIPT = [[
  local ffi, gann, nn, optim = require 'ffi', require 'gann', require 'gann.nn', require 'gann.optim'
  local layers = require('gann.upstride').type1
  ffi.cdef 'int raise(int signal);'
  local name, lastStep = arg[1], tonumber(arg[2])
  local x = gann.randn(100, 4)
  local model = nn.Sequential(layers.TF2Upstride(), layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.2),
    layers.Dense(4), layers.Upstride2TF())
  local steps = 0
  local history = gann.fit(model, x, x:argmax(2), {
    criterion = nn.CrossEntropyCriterion(), optimizer = optim.AdamW(model, { lr = 0.05 }), schedule = optim.oneCycle(),
    epochs = 4, batch_size = 10, validation = 0.2, metrics = 'accuracy', early_stopping = 4,
    augment = function(inputs) return inputs + gann.randn(inputs:size()) / 10 end,
    checkpoint = name .. '.checkpoint', checkpoint_every = 3, resume = true,
    on_batch = function(news)
      steps = steps + 1
      if news.step == lastStep then ffi.C.raise(9) end
    end,
  })
  gann.saveTensors(name .. '.state', model:state())
  print(steps)
  for _, record in ipairs(history) do print(('%a %a %a'):format(record.loss, record.accuracy, record.val_loss)) end
]]

describe('checkpoints', function()
  local folder, path
  before_each(function()
    folder = shell.folder()
    path = folder.path .. '/run.safetensors'
  end)
  after_each(function() folder:remove() end)

  it('take a run that was killed to the bits of an unbroken one #slow', function()
    folder:write('train.lua', SCRIPT)
    local function train(arguments) return folder:run(shell.GANN .. ' train.lua ' .. arguments) end
    local allSteps, history = train('whole'):match('^(%d+)\n(.+)$')
    assert.equal('32', allSteps)
    for _, lastStep in ipairs { 2, 8, 9, 23 } do -- before any file, within epochs, and just after one
      assert.equal(128 + 9, select(3, train('broken ' .. lastStep)))
    end
    assert.equal('11\n' .. history, (train('broken')))
    assert.is_true(folder:read('whole.state') == folder:read('broken.state'))
  end)

  local function fit(settings, inputs)
    gann.manualSeed(1)
    local model, x = nn.Sequential(nn.Dropout(), nn.Linear(2, 2)), gann.randn(12, 2)
    settings.criterion, settings.batch_size = nn.MSECriterion(), settings.batch_size or 4
    settings.optimizer = (settings.optimizer or optim.Adam)(model)
    local history = gann.fit(model, inputs or x, not inputs and x or nil, settings)
    return model:state()['2.weight'], history
  end

  it("go on from a callback's stop, through a user's iterator", function()
    local function iterator()
      local count = 0
      return function()
        count = count + 1
        if count <= 5 then return gann.randn(3, 2) * count, gann.randn(3, 2) end
      end
    end
    fit({ epochs = 3, checkpoint = path, on_batch = function(news) return news.step == 7 and 'stop' end }, iterator)
    assertClose(fit({ epochs = 3 }, iterator), fit({ epochs = 3, resume = path }, iterator), 0)
  end)

  it('let a finished run grow longer', function()
    fit { epochs = 2, checkpoint = path }
    local weight, history = fit { epochs = 3, checkpoint = path, resume = true }
    assert.equal(3, #history)
    assertClose(fit { epochs = 3 }, weight, 0)
    assertClose(gann.load(path).state['2.weight'], weight, 0)
  end)

  it('start the patience afresh under early stopping that is new', function()
    fit { epochs = 3, checkpoint = path }
    assert.equal(4, #select(2, fit { epochs = 4, checkpoint = path, resume = true, early_stopping = 2 }))
    local weight = fit {
      epochs = 5, resume = path, metrics = { far = function() return 1e9 end },
      early_stopping = { monitor = 'far', mode = 'min' },
    }
    assertClose(fit { epochs = 5 }, weight, 0)
  end)

  it('are not resumed with other layers frozen', function()
    local function train(frozen)
      local model, x = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), gann.ones(1, 2)
      model:get(frozen):freeze()
      gann.fit(model, x, x, { criterion = nn.MSECriterion(), epochs = frozen, checkpoint = path, resume = true })
    end
    train(1)
    assertRaises(function() train(2) end, 'is frozen in', 'make them agree')
  end)

  it('hold what a callback has frozen, unfrozen or put in evaluate mode, and carried states', function()
    local function train(settings)
      gann.manualSeed(1)
      local x = gann.randn(12, 3, 2)
      local model = nn.Sequential(nn.Linear(2, 2):freeze(), nn.GRU(2, 2, { stateful = true }), nn.Dropout(),
        nn.Linear(2, 2))
      settings.criterion, settings.epochs, settings.batch_size = nn.MSECriterion(), 4, 4
      function settings.on_epoch(record)
        if record.epoch > 1 then return end
        model:get(1):unfreeze()
        model:get(3):evaluate()
        model:get(4):freeze()
      end
      gann.fit(model, x, x, settings)
      return (model:unfreeze():getParameters())
    end
    for _, last in ipairs { 5, 8 } do -- the second time, from a run that has itself resumed
      train { checkpoint = path, resume = true, on_batch = function(news) return news.step == last and 'stop' end }
    end
    assertClose(train {}, train { resume = path }, 0)
  end)

  it('hold all that a run changes, in the model and beside it', function()
    local Ramp = nn.class('test.Ramp')
    function Ramp:init()
      self.linear, self.drop, self.steps, self.seen, self.fresh = nn.Linear(2, 2), nn.Dropout(), 0, { sums = {} }, true
    end
    function Ramp:forward(x)
      if self.train then
        self.steps, self.latest = self.steps + 1, self.linear(x):detach():mean() + (self.latest or 0) / 2
        table.insert(self.seen.sums, x:sum():item())
      end
      return self.linear(self.drop(x)) * (self.steps / 30) + self.latest + #self.seen.sums + (self.fresh and 1 or 0)
    end
    local Loss = nn.class('test.Loss')
    function Loss:init(offset)
      self._offset = offset
      self:addParameter('scale', gann.zeros(1))
    end
    function Loss:forward(output, y)
      return gann.pow(output + self._offset - y, 2):mean() * gann.exp(self.scale):sum()
    end

    local function train(settings)
      gann.manualSeed(1)
      local x, model, offset = gann.randn(12, 2), Ramp(), gann.zeros(1):requiresGrad()
      local criterion = Loss(offset)
      local optimizer = optim.SGD { model, { offset, criterion, lr = 1e-3 }, momentum = 0.5 }
      settings.criterion, settings.optimizer, settings.epochs = criterion, optimizer, 4
      settings.batch_size, settings.accumulate, settings.average = 2, 2, 0.9
      settings.schedule = optim.plateau { patience = 1, min_delta = 1e9, gamma = 0.5 }
      function settings.on_epoch(record)
        if record.epoch == 1 then model.drop.p, model.fresh, optimizer.momentum = 0.25, nil, 0.8 end
      end
      gann.fit(model, x, x, settings)
      return gann.cat { model.linear.weight:view(-1), offset, criterion.scale, gann.Tensor { model.steps } }
    end
    train { checkpoint = path, on_batch = function(news) return news.step == 7 and 'stop' end }
    assertClose(train {}, train { resume = path }, 0)
  end)

  it('hold parameters that a forward made, and buffers that have grown', function()
    local Growing = nn.class('test.Growing')
    function Growing:init() self:addBuffer('seen', gann.zeros(1)) end
    function Growing:forward(x)
      self.seen = gann.cat { self.seen, x:detach():mean():view(1) }
      return x * self.seen:sum() + (self.bias or self:addParameter('bias', gann.zeros(2)))
    end
    local function train(epochs, checkpoint)
      gann.manualSeed(1)
      local model, x = nn.Sequential(nn.Linear(2, 2), Growing()), gann.ones(1, 2)
      gann.fit(model, x, x,
        { criterion = nn.MSECriterion(), epochs = epochs, checkpoint = checkpoint, resume = checkpoint and true })
      return model(x)
    end
    train(2, path)
    assertClose(train(4), train(4, path), 0)
  end)

  it('leave settings that the run did not change to the script', function()
    local function train(rate, epochs)
      local model, x = nn.Sequential(nn.Linear(2, 2), nn.Dropout(rate)), gann.ones(1, 2)
      gann.fit(model, x, x, { criterion = nn.MSECriterion(), epochs = epochs, checkpoint = path, resume = true })
      return model:get(2).p
    end
    assert.same({ 0.5, 0.25 }, { train(0.5, 1), train(0.25, 2) })
  end)

  it('are not resumed on other data, unless it is only rounded otherwise', function()
    local x, y = gann.randn(70000, 2), gann.LongTensor(70000):random(1, 2)
    local function train(inputs, targets, resume)
      gann.fit(nn.Linear(2, 2), inputs, targets,
        { criterion = nn.CrossEntropyCriterion(), batch_size = 70000, checkpoint = path, resume = resume ~= false })
    end
    local other = y:clone()
    other[69999] = 3 - other[69999]
    local function dataSet(labels)
      return { size = function() return 70000 end, index = function(_, _, rows) return labels:index(1, rows) end }
    end
    local function iterator(labels)
      return function() return coroutine.wrap(function() coroutine.yield(x, labels) end) end
    end
    for _, case in ipairs {
      { first = { x, y }, same = { x:double() * (1 + 1e-7), y }, other = { x, other } },
      { first = { x, dataSet(y) }, same = { x, dataSet(y) }, other = { x, dataSet(-y + 3) } },
      { first = { iterator(y) }, same = { iterator(y) }, other = { iterator(other) } },
    } do
      train(case.first[1], case.first[2], false)
      train(unpack(case.same))
      assertRaises(function() train(unpack(case.other)) end, 'on other data', 'resume = false')
    end
  end)

  it('need a folder before any step is taken', function()
    assertRaises(function() fit { checkpoint = path .. '/absent', on_batch = error } end, 'its folder is absent')
  end)

  it('are not replaced unasked, nor by NaN, nor resumed by another kind of run', function()
    fit { checkpoint = path }
    local before = shell.read(path)
    assertRaises(function() fit { checkpoint = path } end, 'exists', 'resume = true')
    assertRaises(function() fit { resume = path, batch_size = 6 } end, 'batch_size = 4')
    assertRaises(function() fit { resume = path, validation = 0.1 } end, 'validation = 0,')
    assertRaises(function() fit { resume = path, optimizer = optim.SGD } end, 'optim.Adam')
    local model = nn.Linear(2, 2)
    assertRaises(function()
      gann.fit(model, gann.ones(1, 2), gann.ones(1, 2), {
        criterion = nn.MSECriterion(), checkpoint = path, resume = false,
        on_batch = function() model.bias:detach():fill(0 / 0) end,
      })
    end, 'bias holds NaN')
    assert.is_true(before == shell.read(path))
    gann.save(path, model)
    assertRaises(function() fit { resume = path } end, 'no checkpoint')
  end)
end)
