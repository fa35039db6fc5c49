local gann = require 'gann'
local interrupt = require 'gann.interrupt'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local shell = require 'tests.shell'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local MSE = nn.MSECriterion()

-- The class of a row is its largest column.
local function classes(count)
  local x = gann.randn(count, 4)
  return x, x:argmax(2):view(-1)
end

local function copyOfState(model)
  local state = model:state()
  for name, tensor in pairs(state) do state[name] = tensor:detach():clone() end
  return state
end

local function assertState(expected, model, tolerance)
  support.assertAllClose(expected, model:state(), tolerance or 0)
end

describe('gann.fit', function()
  before_each(function() gann.manualSeed(1) end)

  it('goes on in training mode after a callback has tested the model', function()
    local model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout():evaluate()), classes(4)
    local modes = {}
    gann.fit(model, x, x, {
      criterion = MSE, epochs = 2, on_epoch = function() model:evaluate() end,
      on_batch = function(news) modes[news.epoch] = { model:get(1).train, model:get(2).train } end,
    })
    assert.same({ { true, false }, { true, false } }, modes)
  end)

  it('validates alike at any batch size, under class weights and ignored labels', function()
    local model, x, y = nn.Linear(4, 4), gann.randn(9, 4), gann.LongTensor { 1, 1, 1, 2, 2, 3, 3, 4, 1 }
    local criterion = nn.CrossEntropyCriterion { weights = { 1, 5, 2, 1 }, ignore_index = 1 }
    model.bias:detach()[2] = 100
    local scores = gann.evaluate(model, x, y, { criterion = criterion, metrics = 'accuracy', batch_size = 2 })
    assertClose(criterion:forward(model(x), y), scores.loss, 1e-4)
    assertClose(2 / 5, scores.accuracy)
    local resting = { criterion = criterion, optimizer = optim.SGD(model, { lr = 0 }), batch_size = 2 }
    assertClose(scores.loss, gann.fit(model, x, y, resting)[1].loss, 1e-4)
  end)

  it('takes back a buffer that a failed step has replaced', function()
    local Summing = nn.class('test.Summing')
    function Summing:init() self:addBuffer('total', gann.zeros(1)) end
    function Summing:forward(input)
      self.total = self.total + input:sum()
      return input
    end
    local model, x = nn.Sequential(Summing(), nn.Linear(1, 1)), gann.Tensor { { 1 }, { 2 }, { 0 / 0 } }
    assertRaises(function() gann.fit(model, x, x, { criterion = MSE, batch_size = 1, shuffle = false }) end, 'loss is')
    assert.equal(3, model:get(1).total:item())
  end)

  it('builds a model, trains it in its own dtype, and reports each epoch', function()
    local layers, x, y = upstride.type1, classes(400)
    local model = nn.Sequential(layers.TF2Upstride(), layers.Dense(4), layers.Upstride2TF()):double():evaluate()
    local criterion, heldOut = nn.CrossEntropyCriterion(), { classes(100) }
    local history = gann.fit(model, x, y, {
      criterion = criterion, optimizer = optim.Adam(model, { lr = 0.2 }), schedule = optim.oneCycle(), epochs = 4,
      validation = heldOut, metrics = { 'accuracy', rows = function(output) return output:size(1) > 0 and 1 or 0 end },
    })
    assert.equal(4, #history)
    assert.is_true(history[4].loss < history[1].loss / 2 and history[4].val_accuracy > 0.9 and history[4].lr < 1e-3)
    assert.equal(1, history[4].rows)
    assert.is_false(model.train)
    assertClose(criterion(gann.predict(model, heldOut[1]), heldOut[2]), history[4].val_loss)
  end)

  it("takes the steps of Torch7's loop", function()
    local model, x, y = nn.Linear(3, 1), gann.randn(5, 3), gann.randn(5)
    local twin = model:clone()
    local optimizer = optim.SGD(model, { lr = 0.1 })
    gann.fit(model, x, y, { criterion = MSE, optimizer = optimizer, batch_size = 3, shuffle = false })
    for _, range in ipairs { { 1, 3 }, { 4, 5 } } do
      local rows = x[{ range }]
      twin:zeroGradParameters()
      twin:backward(rows, MSE:backward(twin:forward(rows), y[{ range }]))
      twin:updateParameters(0.1)
    end
    assertState(twin:state(), model, 1e-6)
  end)

  it('shuffles every part together, and keeps held-out rows out of training', function()
    local ids, seen = gann.range(1, 20):view(20, 1), { {}, {} }
    local dataSet = {
      size = function() return 20 end,
      index = function(_, _, indices) return indices:float():view(-1, 1) end,
    }
    local model, epoch = nn.Sequential(nn.JoinTable(2), nn.Linear(2, 1)), 1
    gann.fit(model, { ids, dataSet }, ids, {
      criterion = MSE, epochs = 2, batch_size = 4, validation = 0.25,
      on_epoch = function() epoch = epoch + 1 end,
      augment = function(inputs, targets)
        assert.is_true(inputs[1]:equal(targets) and inputs[2]:equal(targets))
        for _, id in ipairs(targets:view(-1):totable()) do table.insert(seen[epoch], id) end
        return inputs
      end,
    })
    assert.equal(15, #seen[1])
    assert.not_same(seen[1], seen[2])
    table.sort(seen[1])
    table.sort(seen[2])
    assert.same(seen[1], seen[2])
  end)

  it('trains without targets, on any function', function()
    local model = nn.CAdd(1)
    gann.fit(model, gann.ones(64, 1), nil, {
      criterion = function(output) return gann.pow(output - 3, 2):mean() end,
      optimizer = optim.SGD(model, { lr = 0.5 }),
    })
    assertClose({ 2 }, model.bias)
  end)

  it('weighs samples, even in batches of one', function()
    local model, x, y, weights = nn.CAdd(1), gann.zeros(2, 1), gann.Tensor { 0, 4 }, gann.Tensor { 1, 3 }
    local settings = { criterion = MSE, sample_weights = weights, batch_size = 1, epochs = 300 }
    settings.optimizer, settings.schedule = optim.SGD(model, { lr = 0.05 }), optim.cosine()
    local history = gann.fit(model, x, y, settings)
    assertClose({ 3 }, model.bias, 1e-2)
    assertClose((9 + 3) / 4, history[300].loss, 1e-2)
    settings.criterion = function(output, targets) return MSE(output, targets) end
    assertRaises(function() gann.fit(model, x, y, settings) end, 'would ignore the sample weights')
  end)

  it("takes batches from a user's iterator", function()
    local model, kept, steps = nn.Linear(1, 1), nil, {}
    local function endless()
      return function()
        kept = kept or gann.randn(8, 1)
        return kept, kept * 2
      end
    end
    gann.fit(model, endless, nil, {
      criterion = MSE, optimizer = optim.SGD(model, { lr = 0.3 }), epochs = 2, steps_per_epoch = 40,
      validation = function() return coroutine.wrap(function() coroutine.yield(kept, kept * 2) end) end,
      on_batch = function(news) steps[news.epoch] = news.step end,
    })
    assert.same({ 40, 80 }, steps)
    assertClose({ { 2 } }, model.weight, 1e-3)
    assertRaises(function() gann.fit(model, function() return function() end end, { criterion = MSE }) end, 'no batch')
    assertRaises(function() gann.fit(model, endless, { criterion = MSE, batch_size = 4 }) end, 'gave 8 samples')
    assertRaises(function() gann.fit(model, endless, { criterion = MSE, shuffle = true }) end, 'neither shuffle')
    assertRaises(function() gann.fit(model, endless(), nil, { criterion = MSE }) end, 'must return an iterator')
  end)

  it('stops early, and goes back to the best epoch', function()
    local model, x = nn.CAdd(1), gann.zeros(1, 1)
    model.bias:detach():zero()
    local history = gann.fit(model, x, x, {
      criterion = function(output) return -output:sum() end, optimizer = optim.SGD(model, { lr = 1 }), epochs = 50,
      validation = { x, x + 3 }, metrics = 'mae', early_stopping = { monitor = 'val_mae', patience = 2 },
    })
    assert.equal(5, #history)
    assertClose({ 3 }, model.bias)
  end)

  it('stops when a callback says so', function()
    local model, x = nn.Linear(1, 1), gann.zeros(8, 1)
    local optimizer = optim.SGD(model)
    local settings = { criterion = MSE, optimizer = optimizer, epochs = 9, batch_size = 2 }
    function settings.on_batch(news) return news.step == 6 and 'stop' end
    assert.equal(2, #gann.fit(model, x, x, settings))
    assert.equal(6, optimizer.steps)
  end)

  it('keeps running statistics finite with a last batch of one row', function()
    local model = nn.Sequential(nn.Linear(2, 2), nn.BatchNormalization(2))
    gann.fit(model, gann.randn(11, 2), gann.randn(11, 2), { criterion = MSE, batch_size = 10 })
    assert.is_true(model:get(2).running_var:sum():item() < math.huge)
  end)

  it('leaves the model as its last good step did, after NaN, a bad label or Ctrl-C', function()
    local model = nn.Sequential(nn.Linear(4, 4), nn.BatchNormalization(4)):evaluate()
    local good
    local settings = { criterion = nn.CrossEntropyCriterion(), batch_size = 4, shuffle = false }
    function settings.on_batch() good = copyOfState(model) end
    local function assertFails(x, y, ...)
      assertRaises(function() gann.fit(model, x, y, settings) end, ...)
      assertState(good, model)
      assert.is_false(model:get(2).train)
    end
    local x, y = classes(12)
    assertFails(x:clone():indexFill(1, { 6 }, 0 / 0), y, 'batch 2 of epoch 1', 'fit_spec.lua')
    assertFails(x, y:clone():indexFill(1, { 6 }, 0), 'label 0')
    local polls = 0
    interrupt.setHandler(function()
      polls = polls + 1
      if polls == 3 then error('interrupted') end
    end)
    finally(function() interrupt.setHandler(nil) end)
    assertFails(x, y, 'interrupted')
    assert.equal(1, #gann.fit(model, x, y, settings))
  end)

  it('takes no step on a gradient or a buffer that is not finite, though the loss is', function()
    local Peak = nn.class('test.Peak')
    function Peak:init() self:addBuffer('peak', gann.zeros(1)) end
    function Peak:forward(input)
      self.peak = self.peak + input:max()
      return gann.tanh(input)
    end
    for cause, model in pairs {
      ['a gradient is not finite'] = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.BatchNormalization(4)),
      ['its peak is not finite'] = nn.Sequential(Peak(), nn.Linear(4, 4)),
    } do
      local x, good = gann.randn(8, 4), nil
      x[6][2] = math.huge
      local settings = { criterion = MSE, batch_size = 4, shuffle = false }
      function settings.on_batch() good = copyOfState(model) end
      assertRaises(function() gann.fit(model, x, gann.randn(8, 4), settings) end, cause, 'batch 2 of epoch 1')
      assertState(good, model)
    end
  end)

  it('keeps a batch that is not finite out of running statistics, in any loop', function()
    local norm = nn.BatchNormalization(3)
    norm(gann.Tensor { { 0 / 0, 1e30, 1 }, { 0, -1e30, 3 } })
    assertClose({ { 0, 0, 0.2 }, { 1, 1, 1.1 } }, { norm.running_mean:totable(), norm.running_var:totable() })
  end)

  it('batches stacked multivectors by sample, on either side of the model', function()
    local layers = upstride.type2
    local x, y, weights = gann.randn(10, 4, 3), gann.randn(10, 4, 2), gann.rand(10)
    local function stacked(data) return layers.TF2Upstride('stack')(data):detach() end
    local function train(lifts, projects)
      gann.manualSeed(1)
      local model = nn.Sequential(layers.Dense(2))
      model(stacked(x))
      if lifts then model:insert(layers.TF2Upstride('stack'), 1) end
      if projects then model:add(layers.Upstride2TF('unstack')) end
      local inputs, targets = lifts and x or stacked(x), projects and y or stacked(y)
      local settings = { criterion = MSE, batch_size = 3, sample_weights = weights, metrics = 'mae' }
      local scores = gann.evaluate(model, inputs, targets, settings)
      settings.validation = 0.2
      local history = gann.fit(model, inputs, targets, settings)
      assertClose(model(inputs), gann.predict(model, inputs, { batch_size = 3 }))
      return { scores.loss, scores.mae, history[1].loss, history[1].val_loss }
    end
    for _, ends in ipairs { { true, false }, { false, true }, { false, false } } do
      assertClose(train(true, true), train(unpack(ends)))
    end
  end)

  it("finds the algebra that a user's layer computes in, and disturbs neither its state nor its hooks", function()
    local algebra, calls = upstride.type2.algebra, 0
    local Turn = nn.class('fit_spec.Turn')
    function Turn:init() self.seen = 0 self:addParameter('by', gann.randn(4, 3)) end
    function Turn:forward(x)
      self.seen = self.seen + 1
      return algebra:product(x, self.by)
    end
    local model, x = Turn(), gann.randn(4 * 12, 3)
    model:addHook(function() calls = calls + 1 end)
    local predicted = gann.predict(model, x, { batch_size = 4 })
    assert.same({ 3, 3 }, { model.seen, calls })
    assertClose(model(x), predicted, 1e-5)
    assert.is_true(gann.fit(model, x, predicted, { criterion = nn.MSECriterion(), batch_size = 12 })[1].loss < 1e-10)
    local Lift = nn.class('fit_spec.Lift')
    function Lift.forward(_, planes) return algebra:embed(planes, 2) end
    assertClose(Lift()(x), gann.predict(Lift(), x, { batch_size = 5 }))
  end)

  it('trains the layers that a model makes as it builds in its own mode', function()
    local x, y = gann.randn(8, 3) + 5, gann.randn(8, 3)
    for _, look in ipairs { tostring, gann.predict, function(model) model:summary(x) end } do
      local model = nn.Sequential(upstride.type2.TF2Upstride('learned'), upstride.type2.Upstride2TF('avg_pool'))
      look(model, x)
      gann.fit(model, x, y, { criterion = nn.MSECriterion() })
      model:apply(function(module) assert.is_true(module.train) end)
      assertClose(x:mean(1) * 0.1, model:state()['1.block.1.running_mean'], 1e-5)
    end
  end)

  it('builds a branch that runs in training alone', function()
    local Auxiliary = nn.class('fit_spec.Auxiliary')
    function Auxiliary:init() self.norm, self.head = nn.BatchNormalization(3), upstride.type0.Dense(3) end
    function Auxiliary:forward(x) return self.train and self.head(self.norm(x)) or self.norm(x) end
    local model, x = Auxiliary(), gann.randn(8, 3) + 5
    gann.fit(model, x, x, { criterion = nn.MSECriterion() })
    assertClose(x:mean(1)[1] * 0.1, model.norm.running_mean, 1e-5)
  end)

  it('refuses a tensor that requires a gradient and that nothing would train', function()
    local Scale = nn.class('fit_spec.Scale')
    function Scale:init() self.linear, self.factor = nn.Linear(2, 2), gann.ones(2):requiresGrad() end
    function Scale:forward(x) return gann.cmul(self.linear(x), self.factor) end
    local model, x, settings = Scale(), gann.randn(4, 2), { criterion = nn.MSECriterion() }
    assertRaises(function() gann.fit(model, x, x, settings) end, 'factor', 'addParameter')
    settings.optimizer = optim.SGD { model, model.factor }
    gann.fit(model, x, x, settings)
    assert.is_false(model.factor:equal(gann.ones(2)))
  end)

  it('accumulates batches into the step of a larger one', function()
    local x, y = classes(23)
    local model, weights = nn.Sequential(nn.Linear(4, 4), nn.ConcatTable(nn.Identity(), nn.Tanh())), gann.rand(23)
    local criterion = nn.ParallelCriterion():add(nn.CrossEntropyCriterion({ 1, 5, 2, 1 }, true, 4)):add(MSE, 0.5)
    local function train(size, count)
      gann.manualSeed(2)
      local copy = model:clone()
      return copy, gann.fit(copy, x, { y, x }, {
        criterion = criterion, optimizer = optim.SGD(copy, { lr = 0.5 }), schedule = optim.cosine(), epochs = 2,
        sample_weights = weights, batch_size = size, accumulate = count,
      })[2]
    end
    local expected, record = train(9, 1)
    local accumulated, own = train(3, 3)
    assertState(expected:state(), accumulated, 1e-6)
    assertClose({ record.loss, record.lr }, { own.loss, own.lr })
  end)

  it('accumulates the batches of an iterator that fills one tensor', function()
    local model, buffer = nn.CAdd(1), gann.zeros(1, 1)
    local function open() return function() return buffer:clone():zero(), buffer:add(1) end end
    gann.fit(model, open, nil,
      { criterion = MSE, optimizer = optim.SGD(model, { lr = 0.5 }), accumulate = 3, steps_per_epoch = 1 })
    assertClose({ 2 }, model.bias)
  end)

  it('validates on the average of the weights, and ends with it', function()
    local model, x = nn.CAdd(1), gann.zeros(1, 1)
    model.bias:detach():zero()
    local history = gann.fit(model, x, x, {
      criterion = function(output) return -output:sum() end, optimizer = optim.SGD(model, { lr = 1 }), epochs = 4,
      validation = { x, x }, average = { decay = 1, start = 2 },
    })
    assert.same({ -1, -2.5, -3 }, { history[1].val_loss, history[3].val_loss, history[4].loss })
    assertClose({ 3 }, model.bias)
  end)

  it('lowers the rate when the score stays on a plateau', function()
    local x, rates = gann.zeros(1, 1), {}
    for i, record in ipairs(gann.fit(nn.CAdd(1), x, x, {
      criterion = MSE, epochs = 5, metrics = { flat = function() return 1 end },
      schedule = optim.warmup { after = optim.plateau { monitor = 'flat', mode = 'max', patience = 2, gamma = 0.5 } },
    })) do rates[i] = record.lr * 1000 end
    assertClose({ 1, 1, 1, 0.5, 0.5 }, rates)
  end)

  it('trains with L-BFGS, and moves the running statistics once a step', function()
    local model, x = nn.Sequential(nn.BatchNormalization(4), nn.Linear(4, 1)):double(), gann.randn(50, 4):double()
    local history = gann.fit(model, x, x:sum(2), {
      criterion = MSE, optimizer = optim.LBFGS(model), batch_size = 50, epochs = 2,
    })
    assert.is_true(history[2].loss < 1e-6)
    assertClose(x:mean(1):view(-1) * 0.19, model:get(1).running_mean)
  end)

  it('goes back to the best epoch in what it trains beside the model too', function()
    local model, x, offset = nn.CAdd(1), gann.zeros(1, 1), gann.zeros(1):requiresGrad()
    model.bias:detach():zero()
    gann.fit(model, x, x, {
      criterion = function(output) return -(output + offset):sum() end, epochs = 50,
      optimizer = optim.SGD({ model, offset }, { lr = 1 }),
      validation = { x, x + 3 }, metrics = 'mae', early_stopping = { monitor = 'val_mae', patience = 2 },
    })
    assertClose({ 3 }, offset)
  end)

  it('runs in flat memory', function()
    local model, x, used = nn.Sequential(nn.Linear(64, 64), nn.Tanh()), gann.randn(2000, 64), {}
    collectgarbage()
    require('gann.core').trim_cache() -- blocks that other tests left may be larger than asked for
    gann.fit(model, x, x, {
      criterion = MSE, batch_size = 20, metrics = 'mse',
      on_batch = function(news) used[news.step] = gann.memoryInUse() end,
    })
    assert.is_true(math.max(unpack(used, 91, 100)) <= math.max(unpack(used, 1, 10))) -- cached blocks vary in size
  end)

  it('refuses wrong data and options', function()
    local model, x = nn.Linear(2, 1), gann.zeros(4, 2)
    local function fit(inputs, targets, settings)
      settings = settings or {}
      settings.criterion = settings.criterion or MSE
      return function() gann.fit(model, inputs, targets, settings) end
    end
    local y = gann.zeros(4)
    assertRaises(fit(x, gann.zeros(3)), 'inputs have 4 rows', 'targets have 3', 'fit_spec.lua')
    assertRaises(fit({ x, gann.zeros(5) }, y), 'both 4 and 5')
    assertRaises(fit(gann.zeros(0, 2), gann.zeros(0)), 'no rows')
    assertRaises(fit(x, { 1, 2, 3, 4 }), 'a tensor')
    assertRaises(fit(x, y, { batchSize = 2 }), 'batch_size')
    assertRaises(fit(x, y, { batch_size = 0 }), 'at least 1')
    assertRaises(fit(x, y, { drop_last = true }), 'leaves no batch')
    assertRaises(fit(x, y, { criterion = nn.MSECriterion }), 'call it')
    assertRaises(fit(x, y, { criterion = function() return 1 end }), "criterion's result")
    assertRaises(fit(x, y, { optimizer = optim.SGD(model:clone()) }), "none of this model's")
    assertRaises(fit(x, y, { optimizer = optim.sgd }), 'the optimizer')
    assertRaises(fit(x, y, { schedule = optim.oneCycle }), 'oneCycle')
    assertRaises(fit(x, y, { sample_weights = gann.zeros(4) }), 'not all zero')
    assertRaises(fit(x, y, { metrics = { 'acc' } }), 'accuracy')
    assertRaises(fit(x, y, { validation = 0.01 }), 'leaves no rows')
    assertRaises(fit(x, y, { early_stopping = { monitor = 'val_loss' } }), 'monitor')
    assertRaises(fit(x, y, { resume = true }), 'need the path')
  end)

  it('prints nothing when piped, unless asked #slow', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    folder:write('fit.lua', [[
      local gann, nn = require 'gann', require 'gann.nn'
      local x = gann.ones(4, 1)
      gann.fit(nn.Linear(1, 1), x, x, { criterion = nn.MSECriterion() })
      gann.fit(nn.Linear(1, 1), x, x, { criterion = nn.MSECriterion(), verbose = true })
    ]])
    local output, complaints = folder:run(shell.GANN .. ' fit.lua')
    assert.matches('^epoch 1/1  loss [%d.]+  [%d.]+ s\n$', output)
    assert.equal('', complaints)
  end)
end)
