local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'

local matches, pick = cuda.assertMatchesCpu, cuda.pick

local function lossAndGradients(criterion)
  return function(x, target, weights)
    local loss = criterion(x:requiresGrad(), target, weights)
    loss:backward()
    return { loss = loss:detach(), gradient = x:grad() }
  end
end

local function randomWeights(count) return gann.rand(count):cmul(gann.zeros(count):bernoulli(0.8)) end

describe('losses on the GPU', function()
  it('take the softmax of narrow, wide and impossible rows', function()
    for i, classes in ipairs { 1, 3, 10, 32, 33, 300 } do
      local x = (gann.randn(37, classes) * 20):to(cuda.REALS[i % 2 + 1])
      x[2]:fill(-math.huge)
      matches(function(scores) return { nn.SoftMax()(scores), nn.LogSoftMax()(scores) } end, x)
    end
  end)

  it('score classes, with weights, smoothing and labels of any dtype', function()
    cuda.trials(12, function(trial)
      local rows, classes = math.random(70), pick { 1, 2, 10, 45 }
      local criterion = pick {
        nn.CrossEntropyCriterion(), nn.CrossEntropyCriterion { label_smoothing = 0.2 }, nn.ClassNLLCriterion(),
        nn.CrossEntropyCriterion(randomWeights(classes)), nn.ClassNLLCriterion(nil, false, 2),
      }
      local labels = gann.zeros(rows):random(1, classes):to(pick { 'float32', 'float64', 'int64', 'uint8' })
      matches(lossAndGradients(criterion), gann.randn(rows, classes):to(pick(cuda.REALS)), labels,
        trial % 2 == 0 and randomWeights(rows) or nil)
    end)
  end)

  it('score points, and differentiate the target too', function()
    local names = { 'MSE', 'Abs', 'SmoothL1', 'BCE', 'BCEWithLogits' }
    cuda.trials(10, function(trial)
      local name, dtype = names[trial % 5 + 1], cuda.REALS[trial % 2 + 1]
      local shape = { math.random(trial * 20), math.random(50) }
      local x = name == 'BCE' and gann.rand(shape) or gann.randn(shape) * 2
      matches(function(input, target, weights)
        local results = lossAndGradients(nn[name .. 'Criterion']())(input, target:requiresGrad(), weights)
        results.targetGradient = target:grad()
        return results
      end, x:to(dtype), gann.rand(shape):to(dtype), trial > 5 and randomWeights(shape[1]) or nil)
    end)
  end)

  it('report the first bad row at the next read', function()
    local labels = gann.ones(600):long()
    labels[417], labels[418], labels[590] = 0, 3, -1
    cuda.assertRaisesAtRead(nn.CrossEntropyCriterion(), gann.randn(600, 2), labels)
    cuda.assertRaisesAtRead(nn.ClassNLLCriterion(), gann.randn(2, 3), gann.Tensor { 1, 1.5 })
    cuda.assertRaisesAtRead(nn.ClassNLLCriterion(), gann.randn(2, 3), gann.Tensor { 1, 4 })
    for _, criterion in ipairs { nn.MSECriterion(), nn.MarginCriterion() } do
      cuda.assertRaisesAtRead(criterion, gann.randn(2), gann.ones(2), gann.Tensor { 3, -1 })
    end
    cuda.assertRaisesAtRead(nn.MarginCriterion(), gann.randn(3), gann.Tensor { 1, 0, -1 })
    cuda.assertRaisesAtRead(nn.DistKLDivCriterion(), gann.randn(2), gann.Tensor { 1, -0.5 })
    local fine, bad = gann.rand(3, 2), gann.Tensor { { 0, 1 }, { 1, 1.25 }, { -4, 0 } }
    cuda.assertRaisesAtRead(nn.BCECriterion(), bad, fine)
    cuda.assertRaisesAtRead(nn.BCEWithLogitsCriterion(), fine, bad)
  end)
end)

describe('optimizers on the GPU', function()
  local SETTINGS = {
    { 'SGD', {} }, { 'SGD', { momentum = 0.9, nesterov = true, weight_decay = 0.1, clip_value = 0.5 } },
    { 'Adam', { clip_norm = 1 } }, { 'AdamW', { weight_decay = 0.1 } }, { 'RMSprop', { momentum = 0.5 } },
  }

  it('step any number of parameters as the CPU does', function()
    cuda.trials(#SETTINGS, function(trial)
      local parameters = { gann.randn(5000), gann.zeros(0), support.randn(3, 700) }
      for i = 4, trial == 3 and 60 or 5 do parameters[i] = gann.randn(i) end
      local name, settings = unpack(SETTINGS[trial])
      settings.lr = 0.05
      matches(2e-6, function(...)
        local list = { ... }
        for _, parameter in ipairs(list) do parameter:requiresGrad() end
        local optimizer = optim[name](list, settings)
        for _ = 1, 2 do
          for _, parameter in ipairs(list) do parameter:grad():uniform(0.1, 1) end
          optimizer:step()
        end
        return list
      end, unpack(parameters))
    end)
  end)

  it('train a model that predicts the same on the CPU', function()
    gann.manualSeed(1)
    local model, x = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2)):cuda(), gann.randn(32, 2)
    local labels = x:select(2, 1):gt(x:select(2, 2)):long() + 1
    local history = gann.fit(model, x:cuda(), labels:cuda(), {
      criterion = nn.CrossEntropyCriterion(), optimizer = optim.Adam(model, { lr = 0.1 }), epochs = 10, batch_size = 16,
    })
    assert.is_true(history[10].loss < history[1].loss / 3)
    support.assertClose(model(x:cuda()), model:clone():cpu()(x), 1e-5)
  end)
end)
