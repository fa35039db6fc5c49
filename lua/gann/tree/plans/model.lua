-- Learns how long plans run. Several networks are averaged, and the planner's cost keeps a small
-- say; both steady the close calls between the plans of one query.
local batch = require 'gann.tree.batch'
local check = require 'gann.check'
local costLine = require 'gann.tree.plans.cost_line'
local encoder = require 'gann.tree.plans.encoder'
local errors = require 'gann.errors'
local gann = require 'gann'
local interrupt = require 'gann.interrupt'
local Module = require 'gann.nn.module'
local Network = require 'gann.tree.plans.network'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local options = require 'gann.options'
local report = require 'gann.tree.plans.report'
local runs = require 'gann.tree.plans.runs'

---@class plans.ModelOptions
---@field channels? integer[] the widths of the hidden convolutions; {32, 32} by default
---@field networks? integer how many are trained and averaged; 10 by default

---@class plans.FitOptions
---@field epochs? integer 25 by default, or enough for 400 steps
---@field batch_size? integer plans; 64 by default
---@field lr? number the peak learning rate; 5e-3 by default
---@field ranking? number the weight of a pairwise loss among the plans of each query; 1 by default

--- Tree networks that learn a plan's running time from recorded runs.
---@class plans.LatencyModel: nn.Module
---@field modules nn.Module[] the networks; none before `fit`
---@field channels integer[]
---@field networks integer
---@field encoder? plans.Encoder
---@field line plans.Line
---@overload fun(settings?: plans.ModelOptions): plans.LatencyModel
local LatencyModel = Module.class('plans.LatencyModel')

local PREDICTION_BATCH = 1024
local HUBER_WIDTH = 0.3 -- errors in log time beyond this count in proportion
local RANKING_MARGIN = 1 / 3 -- the gap in log time at which a pair counts as told apart
local EPOCHS, FEWEST_STEPS = 25, 400
local COST_SHARE = 0.15 -- of the line fitted to cost, in a prediction's logarithm

---@param settings? plans.ModelOptions
function LatencyModel:init(settings)
  local chosen = options.read('LatencyModel', settings, { channels = { 32, 32 }, networks = 10 })
  self.channels, self.modules = {}, {}
  for i, width in ipairs(check.type('LatencyModel: channels', chosen.channels, 'table')) do
    self.channels[i] = check.integer('LatencyModel: a width', width, 1)
  end
  self.networks = check.integer('LatencyModel: networks', chosen.networks, 1, 1000)
end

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

-- Trains one network, and returns each epoch's mean loss.
local function train(network, data, settings)
  local steps = settings.epochs * math.ceil(data.trees:size() / settings.batch_size)
  local optimizer = optim.AdamW(network, { lr = settings.lr, schedule = optim.oneCycle { steps = steps } })
  local huber = nn.SmoothL1Criterion()
  local function step(positions)
    local predicted, logTimes = network(data.trees:index(1, positions)), data.logTimes:index(1, positions)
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
    for _, positions in ipairs(shuffleQueries(data.groups):split(settings.batch_size)) do
      interrupt.poll()
      total = total + gann.scope(step, positions)
    end
    errors.check(total < math.huge, 'LatencyModel:fit: the loss is not finite in epoch %d; lower lr', epoch)
    losses[epoch] = total / data.trees:size()
  end
  network:forget()
  return losses
end

local function readSettings(given, runCount)
  local settings = options.read('LatencyModel:fit', given,
    { epochs = options.NONE, batch_size = 64, lr = 5e-3, ranking = 1 })
  local batches = math.ceil(runCount / check.integer('LatencyModel:fit: batch_size', settings.batch_size, 1))
  settings.epochs = settings.epochs or math.max(EPOCHS, math.ceil(FEWEST_STEPS / batches))
  check.integer('LatencyModel:fit: epochs', settings.epochs, 1)
  check.number('LatencyModel:fit: lr', settings.lr, 0)
  check.number('LatencyModel:fit: ranking', settings.ranking, 0)
  return settings
end

local function prepare(self, list, fitted)
  local groups, logTimes, queries = runs.byQuery(list), {}, {}
  for query, group in ipairs(groups) do
    for _, i in ipairs(group) do logTimes[i], queries[i] = { runs.logTime(list[i].milliseconds) }, { query } end
  end
  return {
    groups = groups,
    trees = encoder.encode(fitted, list, self._dtype):to(nil, self._device),
    logTimes = gann.DoubleTensor(logTimes):to(self._dtype or 'float32', self._device),
    queries = gann.LongTensor(queries):to(nil, self._device),
  }
end

--- Learns the vocabulary, the scalers and the weights afresh from runs with times. Returns each epoch's loss.
---@param list plans.Run[]
---@param settings? plans.FitOptions
---@return number[] losses
function LatencyModel:fit(list, settings)
  local chosen = readSettings(settings, #runs.check('LatencyModel:fit', list, true))
  local fitted = encoder.fit(list)
  local data = prepare(self, list, fitted)
  local logRates = Network.typicalRates(data.trees, data.logTimes)
  local networks, losses = {}, {}
  for i = 1, self.networks do
    networks[i] = Network(encoder.channels(fitted), self.channels, logRates):to(self._dtype, self._device)
    for epoch, loss in ipairs(train(networks[i], data, chosen)) do
      losses[epoch] = (losses[epoch] or 0) + loss / self.networks
    end
  end
  self.encoder, self.modules, self.line = fitted, networks, costLine.fit(list)
  return losses
end

local function encoderOf(self) return errors.check(self.encoder, 'LatencyModel: fit or load the model first') end

--- The runs' plans as the batch of trees that the networks see.
---@param list plans.Run[]
---@return tree.Batch
function LatencyModel:encode(list)
  return encoder.encode(encoderOf(self), runs.check('LatencyModel', list), self._dtype):to(nil, self._device)
end

--- The networks' mean log milliseconds for an encoded batch, (plans, 1).
---@param trees tree.Batch
---@return gann.Tensor
function LatencyModel:updateOutput(trees)
  encoderOf(self)
  errors.check(batch.isBatch(trees), 'LatencyModel: forward takes the result of encode; for runs, call predict')
  local outputs = {}
  for i, network in ipairs(self.modules) do outputs[i] = network(trees) end
  return gann.cat(outputs, 2):mean(2)
end

--- The predicted milliseconds of each run's plan.
---@param list plans.Run[]
---@return number[]
function LatencyModel:predict(list)
  local predictions = {}
  local function predictFrom(first)
    local part = { unpack(list, first, math.min(first + PREDICTION_BATCH - 1, #list)) }
    for i, logTime in ipairs(self:forward(self:encode(part)):view(-1):totable()) do
      local byCost = costLine.logTime(self.line, part[i])
      predictions[first + i - 1] = math.exp((1 - COST_SHARE) * logTime + COST_SHARE * byCost)
    end
  end
  for first = 1, #runs.check('LatencyModel:predict', list), PREDICTION_BATCH do
    gann.noGrad(gann.scope, predictFrom, first)
  end
  return predictions
end

--- The position of the candidate that should run fastest, and its predicted milliseconds.
---@param candidates plans.Run[]
---@return integer position, number milliseconds
function LatencyModel:choose(candidates)
  local predictions, fastest = self:predict(candidates), 1
  errors.check(#predictions > 0, 'LatencyModel:choose: there are no candidates')
  for i, milliseconds in ipairs(predictions) do
    if milliseconds < predictions[fastest] then fastest = i end
  end
  return fastest, predictions[fastest]
end

--- The q-errors on runs with times, and the total time of the plans that the model picks beside that
--- of the default plans and of the best.
---@param list plans.Run[]
---@return plans.Report
function LatencyModel:report(list) return report.score(list, self:predict(list)) end

---@return {encoder: plans.Encoder?, line: plans.Line}
function LatencyModel:describe() return { encoder = self.encoder, line = self.line } end

---@param description {encoder: plans.Encoder?, line: plans.Line}
function LatencyModel:restore(description)
  if not check.type('the description', description, 'table').encoder then return end
  self.encoder, self.line = encoder.check(description.encoder), check.type('the line', description.line, 'table')
  check.number("the line's intercept", self.line.intercept)
  check.number("the line's slope", self.line.slope)
  for i = 1, self.networks do self.modules[i] = Network(encoder.channels(self.encoder), self.channels, { 0 }) end
end

return LatencyModel
