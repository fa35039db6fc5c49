-- Early stopping: ends a run whose score has stopped improving, and goes back to its best epoch.
local check = require 'gann.check'
local errors = require 'gann.errors'
local options = require 'gann.options'
local snapshot = require 'gann.train.snapshot'

local stopping = {}

local SIGNS = { min = 1, max = -1 }
local MODES = { loss = 'min', mae = 'min', mse = 'min', accuracy = 'max' }

--- The name of the score that a rule watches, and whether its best is its 'min' or its 'max'.
---@param what string
---@param rule {monitor: string?, mode: string?}
---@param validates boolean
---@param metrics table<string, function>
---@return string monitor, 'min'|'max' mode
function stopping.goal(what, rule, validates, metrics)
  local monitor = rule.monitor or validates and 'val_loss' or 'loss'
  local scores = { loss = 'loss', val_loss = validates and 'loss' or nil }
  for name in pairs(metrics) do scores[name], scores['val_' .. name] = name, validates and name or nil end
  local mode = rule.mode or MODES[check.choice(what .. ': monitor', monitor, scores)]
  return monitor, errors.check(mode, "%s: say whether %s should reach a mode = 'min' or 'max'", what, monitor)
end

--- The option `early_stopping`, which is a patience or a table, in full.
---@param given integer|table
---@param validates boolean
---@param metrics table<string, function>
---@return table
function stopping.read(given, validates, metrics)
  local what = 'gann.fit: early_stopping'
  local rule = options.read(what, type(given) == 'number' and { patience = given } or given --[[@as table]], {
    patience = 3, monitor = options.NONE, mode = options.NONE, min_delta = 0, restore_best = true,
  })
  check.integer(what .. ': patience', rule.patience, 1)
  check.number(what .. ': min_delta', rule.min_delta, 0)
  rule.monitor, rule.mode = stopping.goal(what, rule, validates, metrics)
  rule.sign = check.choice(what .. ': mode', rule.mode, SIGNS)
  return rule
end

--- Starts the search for the best epoch, unless the run resumes one with the same goal.
---@param rule? table
---@param position gann.Position
function stopping.start(rule, position)
  local goal = rule and ('%s %d'):format(rule.monitor, rule.sign)
  if goal ~= position.goal then
    position.goal, position.best = goal, { epoch = #position.history, score = math.huge }
  end
end

--- The best epoch so far, given the best before this record.
---@param rule table
---@param best? {epoch: integer, score: number} and a snapshot, if the run is to go back to it
---@param record table<string, number>
---@param run gann.Run
---@return table?
function stopping.best(rule, best, record, run)
  local score = rule.sign * check.choice('gann.fit: early_stopping: monitor', rule.monitor, record)
  local improved = score < (best and best.score - rule.min_delta or math.huge)
  if not improved then return best end
  best = rule.restore_best and snapshot.copy(run) --[[@as table]] or {}
  best.epoch, best.score = record.epoch, score
  return best
end

--- Whether the patience has run out after so many epochs.
---@param rule table
---@param best? {epoch: integer}
---@param epochs integer
---@return boolean
function stopping.isDue(rule, best, epochs) return epochs - (best and best.epoch or 0) >= rule.patience end

return stopping
