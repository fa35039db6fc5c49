-- What the library builds from the kernels, which must never reach for a tensor on the other device.
local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local data = require 'gann.data'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

describe('on the GPU, the tensor expression', function()
  for expression in ([[
    x:clone():addcdiv(2, y, y:clone():abs() + 1); x:clone():addcmul(2, x, y); x:clone():addmm(x * y:t(), y)
    x:select(2, 1):clone():addmv(y, x[1]); gann.cat({ x, y }, 2); gann.stack { x, y }; gann.diag(x); gann.diag(x[1])
    x:dist(y); x:dot(y); gann.ger(x[1], y[2]); x:mean(1); x:median(2); x:min(1); x:norm(3, 2); x:std(2); x:trace()
    x:topk(2, 2); gann.tril(x); gann.triu(x, 1); x:repeatTensor(2, 3); x:chunk(2, 2)[2]; x:maskedSelect(y:gt(0))
    x:clone():maskedFill(y:gt(0), 3); x:clone():maskedCopy(y:gt(0), y:maskedSelect(y:gt(0)))
    x:clone():indexFill(1, y:argmax(1):view(-1), 2)
    gann.where(y:gt(0), x, 1); 2 / x; gann.cmax(x, 0.2); x % 0.3; x[{ { 2, 3 }, 2 }]; x * y:gt(0):nonzero():size(1)
    upstride.cmul(upstride.type2.algebra, x, y); upstride.mm(upstride.type1.algebra, x:narrow(2, 1, 2), y)
    data.randomFlip(x:view(2, 1, 2, -1)); data.randomCrop(x:view(2, 1, 2, -1), { padding = 1 })
  ]]):gmatch('[^;%s][^;\n]*') do
    it(expression .. ' agrees, with its gradient', function()
      local compute = assert(loadstring('local gann, data, upstride, x, y = ... return ' .. expression))
      cuda.trials(2, function()
        local shape = { 4, math.random(4, 9) }
        cuda.assertMatchesCpu(function(x, y)
          local result = compute(gann, data, upstride, x:requiresGrad(), y)
          gann.sin(result):sum():backward()
          return { value = result:detach(), gradient = x:grad() }
        end, support.randn(shape), support.randn(shape))
      end)
    end)
  end
end)

describe('on the GPU,', function()
  it("Torch7's modules agree", function()
    local function ofPair(module) return nn.Sequential(nn.ConcatTable():add(nn.Identity()):add(nn.Exp()), module) end
    gann.manualSeed(1)
    for _, model in ipairs {
      nn.CAdd(4), nn.CMul(4), nn.HardTanh(), nn.LogSigmoid(), nn.Max(2), nn.Mean(2), nn.Normalize(2), nn.Replicate(2),
      nn.SELU(), nn.SoftMax(2), nn.TemporalConvolution(4, 2, 2), nn.Dropout(), ofPair(nn.CAveTable()),
      ofPair(nn.CDivTable()), ofPair(nn.CMaxTable()), ofPair(nn.DotProduct()), ofPair(nn.MM(true)),
    } do
      cuda.assertModuleMatchesCpu(model, gann.randn(2, 3, 4))
    end
    cuda.assertModuleMatchesCpu(nn.LookupTable(5, 3, 2), gann.LongTensor(4, 6):random(1, 5))
  end)

  it('an optimizer follows its model there and back', function()
    local function weightAfter(devices)
      gann.manualSeed(1)
      local model, x = nn.Linear(3, 2), gann.randn(5, 3)
      local optimizer = optim.Adam(model, { lr = 0.1 })
      for _, device in ipairs(devices) do
        optimizer:zeroGrad()
        model:to(nil, device)(x:to(nil, device)):norm():backward()
        optimizer:step()
      end
      return model.weight
    end
    support.assertClose(weightAfter { 'cpu', 'cpu', 'cpu' }, weightAfter { 'cpu', 'cuda', 'cpu' })
  end)

  local files = require('tests.scratch').new(setup, teardown)

  it('fit takes data from the CPU, validates, and resumes from a checkpoint', function()
    local function run(device, epochs)
      gann.manualSeed(1)
      local model = nn.Sequential(nn.Linear(3, 4, false), nn.BatchNormalization(4), nn.Linear(4, 3)):to(nil, device)
      local x = gann.randn(20, 3)
      local history = gann.fit(model, x, x:argmax(2), {
        criterion = nn.CrossEntropyCriterion(gann.Tensor { 1, 2, 1 }), optimizer = optim.Adam(model, { lr = 0.05 }),
        epochs = epochs, batch_size = 8, metrics = { 'accuracy' }, validation = { x, x:argmax(2) },
        checkpoint = files.path(device), resume = true, verbose = false,
      })
      return { history[epochs].loss, history[epochs].val_accuracy }, gann.predict(model, x)
    end
    run('cuda', 2)
    local scores, output = run('cuda', 3)
    local expectedScores, expectedOutput = run('cpu', 3)
    support.assertClose(expectedScores, scores, 1e-5)
    support.assertClose(expectedOutput, output, 1e-4)
  end)
end)
