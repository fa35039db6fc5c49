-- Learns how long plans run. Several networks are averaged, and the planner's cost keeps a small
-- say; both steady the close calls between the plans of one query.
local batch = require 'gann.tree.batch'
local calibration = require 'gann.tree.plans.calibration'
local check = require 'gann.check'
local choice = require 'gann.tree.plans.choice'
local costLine = require 'gann.tree.plans.cost_line'
local encoder = require 'gann.tree.plans.encoder'
local errors = require 'gann.errors'
local filters = require 'gann.tree.plans.filters'
local gann = require 'gann'
local history = require 'gann.tree.plans.history'
local Module = require 'gann.nn.module'
local Network = require 'gann.tree.plans.network'
local options = require 'gann.options'
local report = require 'gann.tree.plans.report'
local runs = require 'gann.tree.plans.runs'
local training = require 'gann.tree.plans.training'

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
---@field _calibration? plans.Calibration
---@field _history? plans.History
---@overload fun(settings?: plans.ModelOptions): plans.LatencyModel
local LatencyModel = Module.class('plans.LatencyModel')

local PREDICTION_BATCH = 1024
local COVERAGE = 0.9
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

local function withCost(logTime, byCost) return (1 - COST_SHARE) * logTime + COST_SHARE * byCost end

--- Learns the vocabulary, the scalers and the weights afresh from runs with times. Returns each epoch's loss.
---@param list plans.Run[]
---@param settings? plans.FitOptions
---@return number[] losses
function LatencyModel:fit(list, settings)
  local chosen = training.readSettings(settings, #runs.check('LatencyModel:fit', list, true))
  local fitted, line, groups = encoder.fit(list), costLine.fit(list), runs.byQuery(list)
  local encoded = encoder.encode(fitted, list, self._dtype):to(nil, self._device)
  local data = training.prepare(list, groups, encoded, #fitted.filters)
  local logRates = Network.typicalRates(data.trees, data.logTimes, (encoder.widths(fitted)))
  local networks, losses, heldOut, votes = {}, {}, {}, {}
  for i, split in ipairs(calibration.split(list, groups, self.networks)) do
    networks[i] = Network(encoder.channels(fitted), self.channels, logRates):to(self._dtype, self._device)
    for epoch, loss in ipairs(training.run(networks[i], data, split.groups, chosen)) do
      losses[epoch] = (losses[epoch] or 0) + loss / self.networks
    end
    local trees = split.heldOut[1] and data.trees:index(1, split.heldOut)
    if trees then filters.hide(trees.features, data.filters) end -- as for joins that the model has not seen
    local outputs = trees and gann.noGrad(networks[i].forward, networks[i], trees):view(-1):totable()
    for k, position in ipairs(split.heldOut) do
      local mean, count = heldOut[position] or 0, (votes[position] or 0) + 1
      local logTime = withCost(outputs[k], costLine.logTime(line, list[position]))
      heldOut[position], votes[position] = mean + (logTime - mean) / count, count
    end
    networks[i]:forget()
  end
  self.encoder, self.modules, self.line = fitted, networks, line
  self._calibration, self._history = calibration.fit(list, groups, heldOut), history.of(list)
  return losses
end

local function encoderOf(self) return errors.check(self.encoder, 'LatencyModel: fit or load the model first') end

--- The runs' plans as the batch of trees that the networks see.
---@param list plans.Run[]
---@return tree.Batch
function LatencyModel:encode(list)
  return encoder.encode(encoderOf(self), runs.check('LatencyModel', list), self._dtype):to(nil, self._device)
end

-- Each network's log milliseconds, (plans, networks).
local function outputsOf(self, trees)
  local outputs = {}
  for i, network in ipairs(self.modules) do outputs[i] = network(trees) end
  return gann.cat(outputs, 2)
end

--- The networks' mean log milliseconds for an encoded batch, (plans, 1).
---@param trees tree.Batch
---@return gann.Tensor
function LatencyModel:updateOutput(trees)
  encoderOf(self)
  errors.check(batch.isBatch(trees), 'LatencyModel: forward takes the result of encode; for runs, call predict')
  return outputsOf(self, trees):mean(2)
end

-- What the networks make of each run.
---@return plans.Estimate[]
local function estimate(self, owner, list)
  local estimates = {}
  local function estimateFrom(first)
    local part = { unpack(list, first, math.min(first + PREDICTION_BATCH - 1, #list)) }
    for i, votes in ipairs(outputsOf(self, self:encode(part)):totable()) do
      local byCost, total = costLine.logTime(self.line, part[i]), 0
      for k, vote in ipairs(votes) do
        votes[k] = withCost(vote, byCost)
        total = total + votes[k]
      end
      local usual = self._calibration and calibration.errorOf(self._calibration, part[i]) or 0
      estimates[first + i - 1] = { logTime = total / #votes, error = usual, votes = votes }
    end
  end
  for first = 1, #runs.check(owner, list), PREDICTION_BATCH do gann.noGrad(gann.scope, estimateFrom, first) end
  for _, network in ipairs(self.modules) do network:forget() end
  return estimates
end

local function millisecondsOf(estimates)
  local milliseconds = {}
  for i, own in ipairs(estimates) do milliseconds[i] = math.exp(own.logTime) end
  return milliseconds
end

--- The predicted milliseconds of each run's plan.
---@param list plans.Run[]
---@return number[]
function LatencyModel:predict(list) return millisecondsOf(estimate(self, 'LatencyModel:predict', list)) end

local function widen(self, list, predictions, coverage)
  local lows, highs = {}, {}
  for i, milliseconds in ipairs(predictions) do
    local low, high = calibration.bounds(self._calibration, list[i], coverage)
    lows[i], highs[i] = milliseconds * math.exp(low), milliseconds * math.exp(high)
  end
  return lows, highs
end

--- The ends of an interval of milliseconds for each run's plan. Of such intervals, a share `coverage` (0.9) holds.
---@param list plans.Run[]
---@param coverage? number
---@return number[] lows, number[] highs
function LatencyModel:interval(list, coverage)
  coverage = check.number('LatencyModel:interval: the coverage', coverage == nil and COVERAGE or coverage, 0, 1)
  local predictions = millisecondsOf(estimate(self, 'LatencyModel:interval', list))
  errors.check(self._calibration,
    'LatencyModel:interval: the model has not measured its errors; fit it on ten queries or more')
  return widen(self, list, predictions, coverage)
end

-- Puts recorded times in place of the estimates of one query's plans, and returns the position of the plan to run.
local function pick(self, list, estimates, group, chosen)
  for _, i in ipairs(self._history and group or {}) do
    local logTime, timedOut = history.find(self._history, list[i])
    if logTime then estimates[i] = { logTime = logTime, error = 0, timedOut = timedOut } end
  end
  if not chosen.cautious then return runs.lowest(group, function(i) return estimates[i].logTime end) end
  for _, i in ipairs(group) do estimates[i].drop = estimates[i].votes and choice.dropOf(list[i]) end
  local stake = chosen.min_saving or self._calibration and self._calibration.stake or 0
  return choice.pick(estimates, group, runs.defaultOf(list, group), stake)
end

local function readChoice(owner, settings)
  local chosen = options.read(owner, settings, { cautious = true, min_saving = options.NONE })
  if chosen.min_saving == nil then return chosen end
  check.number(owner .. ': min_saving', chosen.min_saving, 0)
  return errors.check(chosen.cautious and chosen, '%s: min_saving is for a cautious choice', owner)
end

---@class plans.ChoiceOptions
---@field cautious? boolean false takes the lowest time, however uncertain
---@field min_saving? number the milliseconds that another plan must promise to save; learned in `fit` by default

--- The position of the plan to run among one query's candidates, and its milliseconds. That is the default plan unless
--- another is convincingly faster. Plans that `fit` has seen count with their recorded times.
---@param candidates plans.Run[]
---@param settings? plans.ChoiceOptions
---@return integer position, number milliseconds
function LatencyModel:choose(candidates, settings)
  local chosen = readChoice('LatencyModel:choose', settings)
  local estimates, group = estimate(self, 'LatencyModel:choose', candidates), {}
  errors.check(#estimates > 0, 'LatencyModel:choose: there are no candidates')
  for i = 1, #estimates do group[i] = i end
  local position = pick(self, candidates, estimates, group, chosen)
  return position, math.exp(estimates[position].logTime)
end

--- The q-errors on runs with times; and the total time and the regressions of the plans that `choose` picks, beside
--- those of the default plans, of the best single setting and of the best plans.
---@param list plans.Run[]
---@param settings? plans.ChoiceOptions
---@return plans.Report
function LatencyModel:report(list, settings)
  local chosen = readChoice('LatencyModel:report', settings)
  local estimates, picks = estimate(self, 'LatencyModel:report', list), {}
  local predictions = millisecondsOf(estimates)
  for query, group in ipairs(runs.byQuery(list)) do picks[query] = pick(self, list, estimates, group, chosen) end
  local result = report.score(list, predictions, picks)
  if not self._calibration then return result end
  local inside, lows, highs = 0, widen(self, list, predictions, COVERAGE)
  for i, run in ipairs(list) do
    if run.milliseconds >= lows[i] and run.milliseconds <= highs[i] then inside = inside + 1 end
  end
  result.coverage = inside / #list
  return result
end

---@alias plans.Description {encoder: plans.Encoder?, line: plans.Line, calibration: any, history: any}

---@return plans.Description
function LatencyModel:describe()
  return { encoder = self.encoder, line = self.line, calibration = self._calibration, history = self._history }
end

---@param description plans.Description
function LatencyModel:restore(description)
  if not check.type('the description', description, 'table').encoder then return end
  self.encoder, self.line = encoder.check(description.encoder), check.type('the line', description.line, 'table')
  check.number("the line's intercept", self.line.intercept)
  check.number("the line's slope", self.line.slope)
  self._calibration = description.calibration and calibration.check(description.calibration)
  self._history = description.history and history.check(description.history)
  local logRates = gann.zeros((encoder.widths(self.encoder))):totable()
  for i = 1, self.networks do self.modules[i] = Network(encoder.channels(self.encoder), self.channels, logRates) end
end

return LatencyModel
