local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn

local function descend(optimizer, steps, objective)
  for _ = 1, steps do
    gann.scope(function()
      optimizer:zeroGrad()
      objective():backward()
      optimizer:step()
    end)
  end
end

local function squaresOf(model, x)
  return function() return gann.pow(model(x), 2):mean() end
end

describe('optimizers', function()
  before_each(function() gann.manualSeed(1) end)

  -- Where PyTorch's optimizers take (1, -2) in five steps on sum(x^4) / 10.
  for i, case in ipairs {
    { 'SGD', { lr = 0.1, momentum = 0.9, dampening = 0.5, weight_decay = 0.1 }, { 0.6321454167208, -0.1055777034827 } },
    { 'SGD', { lr = 0.1, momentum = 0.9, nesterov = true }, { 0.5420080772338, 0.06956482813838 } },
    { 'Adam', { lr = 0.1, weight_decay = 0.1 }, { 0.5264887662217, -1.511234173206 } },
    { 'AdamW', { lr = 0.1, weight_decay = 0.5 }, { 0.377457864375, -1.126029336734 } },
    { 'RMSprop', { lr = 0.01, momentum = 0.5 }, { 0.5743569668015, -1.514380727808 } },
  } do
    it(('%d: %s takes the known steps'):format(i, case[1]), function()
      for _, kernels in ipairs(select(2, gann.getKernels())) do
        local x = gann.DoubleTensor { 1, -2 }:requiresGrad()
        support.with({ kernels = kernels }, descend, optim[case[1]](x, case[2]), 5, function()
          return gann.pow(x, 4):sum() / 10
        end)
        assertClose(case[3], x, 1e-12)
      end
    end)

    it(('%d: %s gives the same under every tuned kernel'):format(i, case[1]), function()
      local settings = { clip_norm = 100, clip_value = 1 }
      for key, value in pairs(case[2]) do settings[key] = value end
      support.assertTunedMatchesPlain(function()
        local tensors = { gann.randn(13), gann.randn(0), gann.randn(5, 7):t(), gann.randn(50021), randn(3) }
        for _, tensor in ipairs(tensors) do tensor:requiresGrad() end
        descend(optim[case[1]](tensors, settings), 3, function()
          local total = 0
          for _, tensor in ipairs(tensors) do total = gann.exp(tensor / 2):sum():float() + total end
          return total
        end)
        tensors[4] = tensors[4]:narrow(1, 1, 50000):view(100, 500):mean(2)
        return tensors
      end, 1e-5, i)
    end)
  end

  it('clip the norm of all the gradients together, or each value', function()
    local function stepWith(settings, scale)
      local a, b = gann.zeros(1):requiresGrad(), gann.zeros(1):requiresGrad()
      descend(optim.SGD({ a, b }, settings), 1, function() return ((a * 3 - b * 4) * scale):sum() end)
      return gann.cat { a, b }
    end
    assertClose({ -0.6, 0.8 }, stepWith({ lr = 1, clip_norm = 1 }, 1e30))
    for _, scale in ipairs { 1, 1e30 } do
      local long = gann.zeros(10000):requiresGrad()
      descend(optim.SGD(long, { lr = 1, clip_norm = 1 }), 1, function() return (long * scale):sum() end)
      assertClose(gann.full({ 10000 }, -0.01), long)
    end
    assertClose({ -3, 4 }, stepWith({ lr = 1, clip_norm = 10 }, 1))
    assertClose({ -3, 3.5 }, stepWith({ lr = 1, clip_value = 3.5 }, 1))
    assertRaises(function() stepWith({ clip_norm = 1 }, 0 / 0) end, 'no step was taken')
  end)

  it('let no gradient that is not finite reach a weight or a moment', function()
    for _, bad in ipairs { 0 / 0, math.huge, 1e30 } do
      local a, b = gann.ones(3):requiresGrad(), gann.ones(40):requiresGrad()
      local optimizer = optim.Adam({ a, { b, lr = 0.5 } }, { lr = 0.5 })
      assertRaises(function() descend(optimizer, 1, function() return a:sum() + b:narrow(1, 37, 1):sum() * bad end) end,
        'no step was taken', 'optim_spec.lua')
      descend(optimizer, 1, function() return a:sum() + b:sum() end)
      assertClose(gann.full({ 43 }, 0.5), gann.cat { a, b })
    end
    local model, x = nn.Linear(1, 1), gann.zeros(1):requiresGrad()
    model(gann.Tensor { 0 / 0 }):backward()
    assertRaises(function() model:updateParameters(0.1) end, 'not finite')
    assertRaises(function() optim.sgd(function() return 0, gann.Tensor { 0 / 0 } end, gann.ones(1)) end, 'not finite')
    descend(optim.SGD(x, { lr = 1, clip_value = 2 }), 1, function() return x:sum() * math.huge end)
    assertClose({ -2 }, x)
  end)

  it('take options beside the models in their list', function()
    assert.equal(1e-5, optim.SGD { nn.Linear(2, 2), nn.Linear(2, 2), lr = 1e-5 }.lr)
    assertRaises(function() optim.SGD({ nn.Linear(2, 2), lr = 1 }, { lr = 2 }) end, 'lr is given twice')
    assertRaises(function() optim.SGD { nn.Linear(2, 2), nil, nn.Linear(2, 2) } end, 'entry 2')
    assertRaises(function() optim.Adam(nn.Linear(2, 2)).learningRate = 1 end, 'unknown option', 'lr')
  end)

  it('give each group the steps of an optimizer of its own', function()
    local model, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 2)), gann.randn(4, 2)
    local twin, halving = model:clone(), optim.exponential { steps = 1, gamma = 0.5 }
    local grouped = optim.AdamW({
      model, { model:get(3), lr = 0.3, beta1 = 0.5, schedule = halving }, { match = 'bias$', weight_decay = 0 },
    }, { lr = 0.1, weight_decay = 0.5 })
    local apart = {
      optim.AdamW(twin:get(1).weight, { lr = 0.1, weight_decay = 0.5 }),
      optim.AdamW(twin:get(1).bias, { lr = 0.1, weight_decay = 0 }),
      optim.AdamW(twin:get(3).weight, { lr = 0.3, beta1 = 0.5, weight_decay = 0.5, schedule = halving }),
      optim.AdamW(twin:get(3).bias, { lr = 0.3, beta1 = 0.5, weight_decay = 0, schedule = halving }),
    }
    for step = 1, 3 do
      if step == 3 then grouped.groups[1].lr, apart[3].lr, apart[4].lr = 1, 1, 1 end
      descend(grouped, 1, squaresOf(model, x))
      twin:zeroGradParameters()
      squaresOf(twin, x)():backward()
      for _, optimizer in ipairs(apart) do optimizer:step() end
    end
    for name, tensor in pairs(twin:state()) do assertClose(tensor, model:state()[name]) end
    local later = optim.AdamW { model, { model:get(3), lr = 0.3 }, { match = 'bias$' } }:loadState(grouped:state())
    assert.equal(1, later.groups[1].lr)
  end)

  it('clip all the groups together, and refuse wrong groups', function()
    local a, b, model = gann.zeros(1):requiresGrad(), gann.zeros(1):requiresGrad(), nn.Linear(1, 1)
    descend(optim.SGD { a, { { b }, lr = 10 }, lr = 1, clip_norm = 1 }, 1, function() return (a * 3 - b * 4):sum() end)
    assertClose({ -0.6, 8 }, gann.cat { a, b })
    assertRaises(function() optim.SGD { { a, clip_norm = 1 } } end, 'not for a group')
    assertRaises(function() optim.SGD { { a, momentum = 2 } } end, 'momentum')
    assertRaises(function() optim.SGD { { a } }.groups[1].rate = 1 end, 'unknown option')
    assertRaises(function() optim.SGD { a, { lr = 1 } } end, 'a group needs')
    assertRaises(function() optim.SGD { model, { match = 'gamma', lr = 1 } }:step() end, "matches 'gamma'")
  end)

  it('leave no subnormal moments', function()
    local x = gann.zeros(20):requiresGrad()
    local optimizer = optim.Adam(x)
    descend(optimizer, 1, function() return (x * 1e-30):sum() end)
    descend(optimizer, 170, function() return (x * 0):sum() end)
    local moment = optimizer:state().parameters[1].first_moment:max():item()
    assert.is_true(moment == 0 or jit.arch ~= 'x64')
    assert.is_true((gann.Tensor { 1e-38 } / 4):item() > 0) -- other arithmetic keeps them
  end)

  it('take an unbuilt model, and follow it into float64', function()
    local model, x = nn.Sequential(upstride.type1.Dense(3)), gann.randn(4, 5)
    local optimizer = optim.Adam(model, { lr = 0.01 })
    descend(optimizer, 2, squaresOf(model, x))
    local twin = model:clone()
    descend(optim.Adam(twin):loadState(optimizer:state()), 2, squaresOf(twin, x))
    descend(optimizer, 2, squaresOf(model:double(), x:double()))
    assert.equal('float64', optimizer:state().parameters[1].second_moment:dtype())
    assertClose(twin:state()['1.weight'], model:state()['1.weight'])
  end)

  it('follow freezing, and layers that are added or replaced', function()
    local Holder = nn.class('test.Holder')
    function Holder:forward(x) return self.inner and self.inner(x) or x end
    local first, model, x = nn.Linear(2, 2), nn.Sequential(), gann.randn(4, 2)
    local optimizer = optim.AdamW(model:add(first))
    local function moves(layer)
      local before = layer.weight:detach():clone()
      descend(optimizer, 2, squaresOf(model, x))
      return not before:equal(layer.weight)
    end
    assert.is_true(moves(first))
    assert.is_true(moves(model:add(nn.Linear(2, 2)):get(2)))
    assert.is_false(moves(first:freeze()))
    assert.is_true(moves(first:unfreeze()))
    first.weight = gann.randn(2, 2)
    assert.is_true(moves(first))
    first.weight:requiresGrad(false)
    assert.equal(3, #optimizer:parameters())
    first.weight:requiresGrad()
    assert.is_true(moves(first))
    model.modules[2] = Holder()
    assert.is_true(moves(first))
    model.modules[2].inner = nn.Linear(2, 2)
    assert.is_true(moves(model.modules[2].inner))
  end)

  it('refuse wrong arguments', function()
    local model = nn.Linear(2, 2)
    assertRaises(function() optim.Adam(model, { learningRate = 1 }) end, 'unknown option', 'lr', 'optim_spec.lua')
    assertRaises(function() optim.Adam(model, { beta1 = 1 }) end, 'beta1')
    assertRaises(function() optim.Adam(model, { epsilon = 0 }) end, 'epsilon')
    assertRaises(function() optim.SGD(model, { lr = -1 }) end, 'lr')
    assertRaises(function() optim.SGD(model, { nesterov = true }) end, 'momentum')
    assertRaises(function() optim.SGD { lr = 1 } end, 'needs a model')
    assertRaises(function() optim.SGD(gann.ones(2)) end, 'requiresGrad')
    assertRaises(function() optim.SGD(model):loadState(optim.Adam(model):state()) end, 'optim.Adam')
    local optimizer = optim.SGD(model)
    optimizer.lr = 0 / 0
    assertRaises(function() optimizer:step() end, 'learning rate')
    optimizer.lr, optimizer.momentum = 1, 'much'
    assertRaises(function() optimizer:step() end, 'momentum', 'optim_spec.lua')
  end)
end)

describe("Torch7's optimizer functions", function()
  local function square(x) return x:dot(x):item(), x * 2 end

  it("take Torch7's steps", function()
    local x, state = gann.DoubleTensor { 1 }, { learningRate = 0.1, momentum = 0.5, learningRateDecay = 1 }
    local _, losses = optim.sgd(square, x, state)
    assert.same({ 1 }, losses)
    gann.scope(optim.sgd, square, x, state)
    assertClose({ 0.8 - 0.05 * (0.5 * 2 + 0.5 * 1.6) }, x, 1e-12)
    assertClose({ 1.8 }, state.dfdx)

    x, state = gann.DoubleTensor { 1 }, {}
    optim.adam(square, x, { learningRate = 0.1, epsilon = 0.5 }, state)
    assertClose({ 1 - 0.1 * math.sqrt(0.001) / 0.1 * 0.2 / (math.sqrt(0.004) + 0.5) }, x, 1e-12)
    assert.equal(1, state.t)
    assertClose({ 0.9 }, (optim.rmsprop(square, gann.DoubleTensor { 1 })))
  end)

  it('take a rate and a decay for each value', function()
    local x = gann.DoubleTensor { 1, 1, 1 }
    local state = {
      learningRate = 0.5, momentum = 0.5, dampening = 0,
      learningRates = gann.Tensor { 0, 1, 2 }, weightDecays = gann.Tensor { 1, 0, 1 },
    }
    for _ = 1, 2 do optim.sgd(function() return 0, gann.ones(3):double() end, x, state) end
    assertClose({ 1, -0.25, -2 }, x)
    assertClose({ 3, 1.5, 1 }, state.dfdx)
    assertRaises(function() optim.sgd(square, x, { learningRates = gann.ones(2) }) end, 'learningRates is 2')
    assertRaises(function() optim.sgd(square, x, {}, { learningRate = 1 }) end, 'options go in the config')
  end)

  it('train a model through getParameters', function()
    local model, criterion, x = nn.Linear(3, 1), nn.MSECriterion(), gann.randn(32, 3)
    local y, state = x * gann.Tensor { { 1 }, { -2 }, { 3 } }, { learningRate = 0.1 }
    local parameters, gradients = model:getParameters()
    local function feval()
      gradients:zero()
      local loss = criterion:forward(model:forward(x), y)
      model:backward(x, criterion:backward(model.output, y))
      return loss, gradients
    end
    for _ = 1, 200 do optim.adam(feval, parameters, state) end
    assertClose({ { 1, -2, 3 } }, model.weight, 1e-2)
  end)

  it('refuse a wrong gradient or option', function()
    assertRaises(function() optim.sgd(function() return 0, gann.ones(3) end, gann.ones(2)) end, 'gradient is 3, not 2')
    assertRaises(function() optim.sgd(function() return 0 end, gann.ones(2)) end, "feval's gradient")
    assertRaises(function() optim.adam(square, gann.ones(2), { lr = 1 }) end, 'learningRate')
  end)
end)

describe('L-BFGS', function()
  local function rosenbrock(x)
    local a, b = x:narrow(1, 1, x:size(1) - 1), x:narrow(1, 2, x:size(1) - 1)
    return (gann.pow(b - gann.pow(a, 2), 2) * 100 + gann.pow(a - 1, 2)):sum()
  end

  local function objectiveOf(fn, x)
    return function()
      local loss = fn(x)
      loss:backward()
      return loss
    end
  end

  it("reaches the floor of Rosenbrock's valley, in a few steps or in one after another", function()
    local x, y = gann.DoubleTensor { -1.2, 1, -1.2, 1 }:requiresGrad(), gann.DoubleTensor { -1.2, 1, -1.2, 1 }
    local optimizer = optim.LBFGS(x, { iterations = 15 })
    assertClose(532.4, optimizer:step(objectiveOf(rosenbrock, x)))
    local twin = x:detach():clone():requiresGrad()
    local later = optim.LBFGS(twin, { iterations = 15 }):loadState(optimizer:state())
    optimizer:step(objectiveOf(rosenbrock, x))
    gann.scope(later.step, later, objectiveOf(rosenbrock, twin))
    assertClose(x, twin, 0)
    for _ = 1, 3 do later:step(objectiveOf(rosenbrock, twin)) end
    assertClose({ 1, 1, 1, 1 }, twin)

    local _, losses, evaluations = optim.lbfgs(function(point)
      point = point:clone():requiresGrad()
      return objectiveOf(rosenbrock, point)():item(), point:grad()
    end, y, { maxIter = 100 })
    assertClose({ 1, 1, 1, 1 }, y, 1e-5)
    assert.is_true(losses[#losses] < 1e-10 and evaluations < 100)
  end)

  it('solves a ridge regression, and steps back from a loss that is not finite', function()
    local x = gann.DoubleTensor { 0 }:requiresGrad()
    optim.LBFGS(x, { weight_decay = 2 }):step(objectiveOf(function() return gann.pow(x - 3, 2):sum() end, x))
    assertClose({ 1.5 }, x)
    optim.LBFGS(x, { lr = 100 }):step(objectiveOf(function() return (x * 10 - gann.log(x)):sum() end, x))
    assertClose({ 0.1 }, x, 1e-4)
  end)

  it('leaves the weights as they were after an error', function()
    local x, calls = gann.DoubleTensor { -1.2, 1 }:requiresGrad(), 0
    assertRaises(function()
      optim.LBFGS(x):step(function()
        calls = calls + 1
        return calls < 4 and objectiveOf(rosenbrock, x)() or error('enough')
      end)
    end, 'enough')
    assertClose({ -1.2, 1 }, x, 0)
    assertRaises(function() optim.LBFGS(x):step() end, 'must be a function')
  end)
end)

describe('optim.Average', function()
  it('weighs each update by its age, and lends the means for a while', function()
    for decay, expected in pairs { [0.5] = (1 / 4 + 2 / 2 + 6) / 1.75, [1] = 3, [0] = 6 } do
      local model = nn.Sequential(nn.Linear(1, 1), nn.BatchNormalization(1))
      model:addBuffer('mask', gann.Tensor { -math.huge })
      local average, weight = optim.Average(model, { decay = decay }), model:get(1).weight
      for _, value in ipairs { 1, 2, 6 } do
        weight:detach():fill(value)
        model:get(2).running_mean:fill(value)
        gann.scope(average.update, average)
        average = optim.Average(model, { decay = decay }):loadState(average:state())
      end
      assertClose({ expected, expected, -math.huge },
        average:use(function() return { weight:item(), model:get(2).running_mean:item(), model.mask:item() } end))
      assert.equal(6, weight:item())
      average:apply()
      assertClose(expected, weight:item())
    end
  end)
end)

describe('schedules', function()
  it('fall on a plateau', function()
    local plateau, seen = optim.plateau { gamma = 0.5, patience = 2, min_delta = 0.1, last = 0.2 }, {}
    for i, score in ipairs { 5, 4, 3.95, 4, 3, 0 / 0, 3, 3, 3 } do seen[i] = plateau:observe(score) end
    assert.same({ 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2 }, seen)
    local function optimizer(schedule) return optim.SGD(nn.Linear(1, 1), { lr = 2, schedule = schedule }) end
    assert.equal(0.4, optimizer(optim.plateau()):loadState(optimizer(plateau):state()):learningRate())
  end)

  local function factors(schedule, steps, stepsPerEpoch)
    local values = {}
    for step = 0, 4 do values[step + 1] = schedule(step, steps, stepsPerEpoch) end
    return values
  end

  it('follow their curves', function()
    assertClose({ 0.04, 1, 0.75, 0.25, 0 }, factors(optim.oneCycle(), 4))
    assertClose({ 1, 0.55, 0.1, 0.1, 0.1 }, factors(optim.cosine { steps = 2, last = 0.1 }, 100))
    assertClose({ 1, 1, 0.1, 0.1, 0.01 }, factors(optim.stepDecay { epochs = 2 }, 100, 1))
    assertClose({ 1, 0.5, 0.25, 0.125, 0.0625 }, factors(optim.exponential { gamma = 0.25 }, 100, 2))
    assertClose({ 0.5, 1, 1, 0.5, 0 }, factors(optim.warmup { steps = 2, after = optim.cosine() }, 4))
  end)

  it("scale an optimizer's steps", function()
    local x = gann.zeros(1):requiresGrad()
    local halving = optim.exponential { steps = 1, gamma = 0.5 }
    descend(optim.SGD(x, { lr = 1, schedule = halving }), 3, function() return x:sum() end)
    assertClose({ -1.75 }, x)
    assertRaises(function() optim.SGD(x, { schedule = optim.cosine() }):step() end, 'length is unknown')
    assertRaises(function() optim.cosine { steps = 0 } end, 'above 0')
  end)
end)
