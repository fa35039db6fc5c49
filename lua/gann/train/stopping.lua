-- Early stopping: ends a run whose score has stopped improving, and goes back to its best epoch.
local check = require 'gann.check'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local options = require 'gann.options'

local stopping = {}

local SIGNS = { min = 1, max = -1 }
local MODES = { loss = 'min', mae = 'min', mse = 'min', accuracy = 'max' }

--- The option `early_stopping`, which is a patience or a table, in full.
---@param given integer|table
---@param validates boolean
---@param metrics table<string, function>
---@return table
function stopping.read(given, validates, metrics)
  local what = 'gann.fit: early_stopping'
  local rule = options.read(what, type(given) == 'number' and { patience = given } or given --[[@as table]], {
    patience = 3, monitor = validates and 'val_loss' or 'loss', mode = options.NONE, min_delta = 0, restore_best = true,
  })
  check.integer(what .. ': patience', rule.patience, 1)
  check.number(what .. ': min_delta', rule.min_delta, 0)
  local scores = { loss = 'loss', val_loss = validates and 'loss' or nil }
  for name in pairs(metrics) do scores[name], scores['val_' .. name] = name, validates and name or nil end
  local mode = rule.mode or MODES[check.choice(what .. ': monitor', rule.monitor, scores)]
  errors.check(mode, "%s: say whether %s should reach a mode = 'min' or 'max'", what, rule.monitor)
  rule.sign = check.choice(what .. ': mode', mode, SIGNS)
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
---@param best? {epoch: integer, score: number, state: table?}
---@param record table<string, number>
---@param model nn.Module
---@return table?
function stopping.best(rule, best, record, model)
  local score = rule.sign * check.choice('gann.fit: early_stopping: monitor', rule.monitor, record)
  local improved = score < (best and best.score - rule.min_delta or math.huge)
  if not improved then return best end
  local state = rule.restore_best and nested.map(model:state(), function(tensor) return tensor:detach():clone() end)
  return handles.keep { epoch = record.epoch, score = score, state = state or nil }
end

--- Whether the patience has run out after so many epochs.
---@param rule table
---@param best? {epoch: integer}
---@param epochs integer
---@return boolean
function stopping.isDue(rule, best, epochs) return epochs - (best and best.epoch or 0) >= rule.patience end

return stopping
