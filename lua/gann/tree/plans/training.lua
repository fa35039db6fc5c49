-- Trains one network of a latency model.
local check = require 'gann.check'
local errors = require 'gann.errors'
local filters = require 'gann.tree.plans.filters'
local gann = require 'gann'
local interrupt = require 'gann.interrupt'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local options = require 'gann.options'
local runs = require 'gann.tree.plans.runs'

local training = {}

local HUBER_WIDTH = 0.3 -- errors in log time beyond this count in proportion
local RANKING_MARGIN = 1 / 3 -- the gap in log time at which a pair counts as told apart
local EPOCHS, FEWEST_STEPS = 25, 400

-- A logistic loss on each pair of one query's plans, weighted by the root of the time that the wrong
-- choice would lose. All arguments are (plans, 1).
local function rankingLoss(predicted, logTimes, queries)
  local times = gann.exp(logTimes)
  local weights = (times - times:t()):clamp(0, math.huge):sqrt():cmul(queries:eq(queries:t()):typeAs(times))
  weights:cdiv(weights:sum():clamp(1e-30, math.huge))
  return nn.SoftPlus(1 / RANKING_MARGIN)(predicted:t() - predicted):cmul(weights):sum()
end

-- The runs in an order that is random but keeps each query's plans together.
local function shuffleQueries(groups)
  local order = {}
  for _, group in ipairs(gann.randperm(#groups):totable()) do
    for _, position in ipairs(groups[group]) do order[#order + 1] = position end
  end
  return gann.LongTensor(order)
end

--- Trains one network on some of the queries, and returns each epoch's mean loss.
---@param network plans.Network
---@param data plans.TrainingData
---@param groups integer[][]
---@param settings table from `readSettings`
---@return number[]
function training.run(network, data, groups, settings)
  local count = 0
  for _, group in ipairs(groups) do count = count + #group end
  local steps = settings.epochs * math.ceil(count / settings.batch_size)
  local optimizer = optim.AdamW(network, { lr = settings.lr, schedule = optim.oneCycle { steps = steps } })
  local huber = nn.SmoothL1Criterion()
  local function step(positions)
    local trees, logTimes = data.trees:index(1, positions), data.logTimes:index(1, positions)
    filters.drop(trees.features, data.filters)
    local predicted = network(trees)
    local loss = huber(predicted / HUBER_WIDTH, logTimes / HUBER_WIDTH) * HUBER_WIDTH
    if settings.ranking > 0 then
      loss = loss + rankingLoss(predicted, logTimes, data.queries:index(1, positions)) * settings.ranking
    end
    optimizer:zeroGrad()
    loss:backward()
    optimizer:step()
    return loss:item() * positions:size(1)
  end

  local losses = {}
  for epoch = 1, settings.epochs do
    local total = 0
    for _, positions in ipairs(shuffleQueries(groups):split(settings.batch_size)) do
      interrupt.poll()
      total = total + gann.scope(step, positions)
    end
    errors.check(total < math.huge, 'LatencyModel:fit: the loss is not finite in epoch %d; lower lr', epoch)
    losses[epoch] = total / count
  end
  return losses
end

--- The options of LatencyModel:fit, checked and with their defaults.
---@param given? plans.FitOptions
---@param runCount integer
---@return table
function training.readSettings(given, runCount)
  local settings = options.read('LatencyModel:fit', given,
    { epochs = options.NONE, batch_size = 64, lr = 5e-3, ranking = 1 })
  local batches = math.ceil(runCount / check.integer('LatencyModel:fit: batch_size', settings.batch_size, 1))
  settings.epochs = settings.epochs or math.max(EPOCHS, math.ceil(FEWEST_STEPS / batches))
  check.integer('LatencyModel:fit: epochs', settings.epochs, 1)
  check.number('LatencyModel:fit: lr', settings.lr, 0)
  check.number('LatencyModel:fit: ranking', settings.ranking, 0)
  return settings
end

---@class plans.TrainingData
---@field trees tree.Batch
---@field filters integer how many of the trees' channels stand for filters
---@field logTimes gann.Tensor (plans, 1)
---@field queries gann.Tensor (plans, 1)

--- The runs' times and queries, beside their encoded trees and on the same device.
---@param list plans.Run[]
---@param groups integer[][]
---@param trees tree.Batch
---@param filterCount integer
---@return plans.TrainingData
function training.prepare(list, groups, trees, filterCount)
  local logTimes, queries, like = {}, {}, trees.features
  for query, group in ipairs(groups) do
    for _, i in ipairs(group) do logTimes[i], queries[i] = { runs.logTime(list[i].milliseconds) }, { query } end
  end
  return {
    trees = trees,
    filters = filterCount,
    logTimes = gann.DoubleTensor(logTimes):to(like:dtype(), like:device()),
    queries = gann.LongTensor(queries):to(nil, like:device()),
  }
end

return training
