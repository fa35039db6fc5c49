-- Learning-rate schedules. But for a plateau they hold no state, so the step count is all that a checkpoint needs.
local check = require 'gann.check'
local errors = require 'gann.errors'
local options = require 'gann.options'
local plateaus = require 'gann.optim.plateau'

local NONE, REQUIRED = options.NONE, options.REQUIRED

--- The learning rate's factor after `step` steps. gann.fit also gives the steps in the run and in an epoch.
---@alias optim.Schedule fun(step: integer, steps?: integer, stepsPerEpoch?: integer): number

---@class optim
local optim = {}

local FRACTIONS, LENGTHS = { warmup = true, first = true, last = true, gamma = true }, { steps = true, epochs = true }

local function read(name, given, defaults)
  defaults.steps, defaults.epochs = NONE, NONE
  local chosen = options.read(name, given, defaults)
  for key, value in pairs(chosen) do
    local what = ('%s: %s'):format(name, key)
    if FRACTIONS[key] then check.number(what, value, 0, 1) end
    if LENGTHS[key] then errors.check(check.number(what, value) > 0, '%s must be above 0', what) end
  end
  errors.check(not (chosen.steps and chosen.epochs), '%s: takes steps or epochs, not both', name)
  return chosen
end

-- The length that the options give, in steps, or else the fallback.
local function span(name, chosen, stepsPerEpoch, fallback)
  if chosen.epochs then fallback = stepsPerEpoch and chosen.epochs * stepsPerEpoch end
  return errors.check(chosen.steps or fallback,
    '%s: the length is unknown; set its `steps`, or give it to gann.fit as the `schedule` of counted batches', name)
end

local function ease(from, to, progress)
  return to + (from - to) * (1 + math.cos(math.pi * math.min(progress, 1))) / 2
end

--- Rises from `first` (0.04) to 1 over the `warmup` share (0.25) of the run, then falls to `last` (0), along cosines.
---@param given? {steps?: integer, epochs?: number, warmup?: number, first?: number, last?: number}
---@return optim.Schedule
function optim.oneCycle(given)
  local chosen = read('optim.oneCycle', given, { warmup = 0.25, first = 0.04, last = 0 })
  return function(step, steps, stepsPerEpoch)
    local progress = step / span('optim.oneCycle', chosen, stepsPerEpoch, steps)
    if progress < chosen.warmup then return ease(chosen.first, 1, progress / chosen.warmup) end
    return progress >= 1 and chosen.last or ease(1, chosen.last, (progress - chosen.warmup) / (1 - chosen.warmup))
  end
end

--- Falls from 1 to `last` (0) along half a cosine, over `steps`, `epochs` or the whole run.
---@param given? {steps?: integer, epochs?: number, last?: number}
---@return optim.Schedule
function optim.cosine(given)
  local chosen = read('optim.cosine', given, { last = 0 })
  return function(step, steps, stepsPerEpoch)
    return ease(1, chosen.last, step / span('optim.cosine', chosen, stepsPerEpoch, steps))
  end
end

local function decay(name, chosen, round)
  return function(step, _, stepsPerEpoch)
    return chosen.gamma ^ round(step / span(name, chosen, stepsPerEpoch, stepsPerEpoch))
  end
end

--- Drops by the factor `gamma` (0.1) after every so many `steps` or `epochs`; by default, after each epoch.
---@param given? {steps?: integer, epochs?: number, gamma?: number}
---@return optim.Schedule
function optim.stepDecay(given)
  return decay('optim.stepDecay', read('optim.stepDecay', given, { gamma = 0.1 }), math.floor)
end

--- Shrinks smoothly, by the factor `gamma` over so many `steps` or `epochs`; by default, over each epoch.
---@param given {steps?: integer, epochs?: number, gamma: number}
---@return optim.Schedule
function optim.exponential(given)
  return decay('optim.exponential', read('optim.exponential', given, { gamma = REQUIRED }), tonumber)
end

--- Rises evenly to 1 over `steps`, `epochs` or one epoch. Then it stays there, or starts the schedule `after`.
---@param given? {steps?: integer, epochs?: number, after?: optim.Schedule}
---@return optim.Schedule
function optim.warmup(given)
  local chosen = read('optim.warmup', given, { after = NONE })
  local after = chosen.after and plateaus.checkSchedule('optim.warmup: after', chosen.after)
  local function schedule(step, steps, stepsPerEpoch)
    local length = math.ceil(span('optim.warmup', chosen, stepsPerEpoch, stepsPerEpoch))
    if step < length then return (step + 1) / length end
    return after and after(step - length, steps and math.max(steps - length, 1), stepsPerEpoch) or 1
  end
  plateaus.sequels[schedule] = after
  return schedule
end

--- optim.plateau{gamma = 0.1, patience = 3, min_delta = 0, last = 0, monitor =, mode =}: drops by `gamma` whenever
--- `patience` scores in a row have not beaten the best.
optim.plateau = plateaus.Plateau

return optim
