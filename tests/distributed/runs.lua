-- Trains in many ways, and saves what this rank ends with: gann runs.lua PREFIX
local gann = require 'gann'
local names = require 'gann.repl.names'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local spn = require 'gann.spn'
local tree = require 'gann.tree'
local trees = require 'tests.tree_support'
local layers = require('gann.upstride').type2

local distributed = gann.distributed

-- At a batch of 8, the last has one row: too few for every rank to get one.
local ROWS = 25

local function fit(model, x, y, settings)
  model:double()
  settings.criterion = settings.criterion or nn.CrossEntropyCriterion()
  settings.optimizer = settings.optimizer or optim.SGD(model, { lr = 0.1, momentum = 0.9, clip_norm = 2 })
  settings.epochs, settings.batch_size, settings.verbose = 2, type(x) ~= 'function' and 8 or nil, false
  local history = gann.fit(model, x, y, settings)
  local result = model:state()
  for name, value in pairs(history[#history]) do
    if name ~= 'seconds' then result[name] = gann.DoubleTensor { value } end
  end
  return result
end

local function labels(rows) return gann.LongTensor(rows or ROWS):random(1, 3) end
local function dense(...) return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3), ...) end
local function circuit()
  return spn.RatSpn { in_features = 4, depth = 2, repetitions = 2, sums = 2, leaves = 2, classes = 3 }:double()
end

-- These must match one process.
local exact = {}

function exact.quaternion()
  local model = nn.Sequential(layers.TF2Upstride(), layers.Conv2D(2, { 3, 3 }), layers.Activation('tanh'),
    layers.Flatten(), layers.Dense(3), layers.Upstride2TF())
  return fit(model, gann.randn(ROWS, 2, 5, 5), labels(), {
    schedule = optim.oneCycle(), metrics = { 'accuracy' }, validation = { gann.randn(11, 2, 5, 5), labels(11) },
  })
end

function exact.tree()
  local model = tree.BinaryTreeRegressor(tree.BinaryTreeSequential(tree.BinaryTreeConv(2, 4),
    tree.BinaryTreeLayerNorm(4), tree.BinaryTreeAdaptivePooling('max')), nn.Linear(4, 1))
  local forest = tree.batch(trees.ofSizes(gann.LongTensor(ROWS):random(1, 9):totable(), 2))
  return fit(model, forest, gann.randn(ROWS), { criterion = nn.MSECriterion(), metrics = { 'mae' } })
end

function exact.circuit() return fit(circuit(), gann.randn(ROWS, 4), labels(), {}) end

function exact.em()
  local model, x = circuit(), gann.randn(ROWS, 4):double()
  spn.initialize(model, x)
  local history = spn.em(model, x, { epochs = 2, batch_size = 2, class = labels(), validation = { x, labels() } })
  local result = model:state()
  result.scores = gann.DoubleTensor { history[2].log_likelihood, history[2].validation }
  return result
end

function exact.hiddenTree()
  local x = gann.rand(ROWS, 5):gt(0.5):double()
  local model = spn.hclt(x, { hidden = 3 })
  spn.em(model, x, { epochs = 3 })
  return model:state()
end

function exact.weighted()
  local criterion = nn.CrossEntropyCriterion { weights = { 1, 5, 2 }, ignore_index = 3, label_smoothing = 0.1 }
  local weights = gann.rand(ROWS):add(-0.3):clamp(0, 1)
  return fit(dense(), gann.randn(ROWS, 4), labels(), { criterion = criterion, sample_weights = weights })
end

function exact.severalLosses()
  local criterion = nn.ParallelCriterion():add(nn.CrossEntropyCriterion { 1, 5, 2 }):add(nn.MSECriterion(false), 0.1)
  local model = dense(nn.ConcatTable():add(nn.Identity()):add(nn.Tanh()))
  return fit(model, gann.randn(ROWS, 4), { labels(), gann.randn(ROWS, 3) }, { criterion = criterion })
end

function exact.iterator()
  local function open()
    return coroutine.wrap(function()
      for rows = 1, 5 do coroutine.yield(gann.randn(rows, 4)) end
    end)
  end
  return fit(dense(), open, nil, { criterion = function(output) return gann.pow(output - 1, 2):mean() end })
end

local function normalized()
  return nn.Sequential(nn.Linear(4, 6, false), nn.BatchNormalization(6), nn.ReLU(), nn.Linear(6, 3))
end

function exact.batchNorm()
  local weights = gann.rand(ROWS):add(-0.5):clamp(0, 1) -- some ranks' rows all weigh nothing
  return fit(normalized(), gann.randn(ROWS, 4) + 100, labels(), { sample_weights = weights })
end

function exact.gradientPenalty()
  local model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.BatchNormalization(6), nn.Tanh()):double()
  for _, rows in ipairs { 7, 2 } do -- with two rows, a third rank stands in
    distributed.backward(model, gann.randn(rows, 4):double(), function(part)
      local input = part:clone():requiresGrad()
      return gann.pow(gann.grad(model(input):sum(), input, { create_graph = true }), 2):mean()
    end)
  end
  return model:gradients()
end

function exact.whitening()
  local model = nn.Sequential(layers.TF2Upstride('stack'), layers.Conv2D(2, 2, { use_bias = false }),
    layers.BatchNormalizationH(), layers.Activation('tanh'), layers.BatchNormalization(), layers.Activation('relu'),
    layers.MaxPooling2D(2), layers.Flatten(), layers.Dense(3), layers.Upstride2TF())
  return fit(model, gann.randn(ROWS, 4, 2, 5, 5), labels(), {})
end

function exact.stacked()
  return fit(nn.Sequential(layers.Dense(2)), gann.randn(4 * ROWS, 3), gann.randn(4 * ROWS, 2),
    { criterion = nn.MSECriterion() })
end

function exact.accumulated()
  return fit(normalized(), gann.randn(ROWS, 4), labels(), {
    criterion = nn.CrossEntropyCriterion { 1, 5, 2 }, accumulate = 2, average = 0.8, validation = 0.2,
    schedule = optim.plateau { patience = 1, min_delta = 10 },
  })
end

function exact.lbfgs()
  local model = normalized()
  return fit(model, gann.randn(24, 4), labels(24), { optimizer = optim.LBFGS(model, { iterations = 2 }) })
end

-- Three files of three, two and one batches. One process reads their batches joined, and ranks share the files out.
function exact.files()
  local x, y = gann.randn(3, 3, 4, 4), labels(36):view(3, 3, 4)
  local function open()
    return coroutine.wrap(function()
      for batch = 1, 3 do
        local inputs, targets = {}, {}
        for file = distributed.rank() + 1, 4 - batch, distributed.size() do
          inputs[#inputs + 1], targets[#targets + 1] = x[file][batch], y[file][batch]
        end
        if inputs[1] then coroutine.yield(gann.cat(inputs, 1), gann.cat(targets, 1)) end
      end
    end)
  end
  return fit(normalized(), open, nil, { validation = open, metrics = 'accuracy' })
end

function exact.ownLoop()
  local model, criterion = distributed.broadcast(normalized():double()), nn.CrossEntropyCriterion()
  local loss = 0
  for _, rows in ipairs { 7, 1 } do -- the gradients gather
    loss = loss + distributed.backward(model, { gann.randn(rows, 4):double(), labels(rows) }, function(part)
      return criterion(model(part[1]), part[2])
    end)
  end
  local result = model:gradients()
  result.loss = gann.DoubleTensor { loss }
  return result
end

function exact.ownLoopOnStackedRows()
  local Turn = nn.class('runs.Turn')
  function Turn:init() self:addParameter('by', gann.randn(4, 3)) end
  function Turn:forward(x) return require('gann.upstride').type2.algebra:product(x, self.by) end
  local model = distributed.broadcast(Turn():double())
  distributed.backward(model, { gann.randn(4 * 5, 3):double(), gann.randn(4 * 5, 3):double() }, function(part)
    return nn.MSECriterion()(model(part[1]), part[2])
  end)
  return model:gradients()
end

-- These need only agree between the ranks.
local agreed = {}

function agreed.normAndDropout()
  local model = nn.Sequential(layers.TF2Upstride(), layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.3),
    layers.Dense(3), layers.Upstride2TF())
  local x, y = gann.randn(ROWS, 4), labels()
  gann.manualSeed(distributed.rank()) -- as by the clock
  local function stopUnevenly(news) return news.step == 6 - distributed.rank() and 'stop' end
  local result = fit(model, x, y, { on_batch = stopUnevenly })
  result.nextDraw = gann.rand(3)
  return result
end

function agreed.randomStructure()
  local x = gann.randn(ROWS, 4):double()
  gann.manualSeed(distributed.rank())
  local model = circuit()
  spn.em(model, x, { epochs = 2, batch_size = 8, class = 1 })
  return model:state()
end

local function runAll(runs)
  local results = {}
  for _, name in ipairs(names.public(runs)) do -- in one order on every rank
    gann.manualSeed(1)
    for key, tensor in pairs(runs[name]()) do results[name .. ': ' .. key] = tensor:detach() end
  end
  return results
end

gann.save(arg[1] .. distributed.rank(), { exact = runAll(exact), agreed = runAll(agreed) })
