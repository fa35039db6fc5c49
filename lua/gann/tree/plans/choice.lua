-- When to leave the planner's own plan. A wrong pick can cost far more than a right one saves, so plans are compared
-- by their cautious times: the prediction, made worse by the error that is usual for such a plan and by how far
-- it trusts the planner's row counts.
local binary = require 'gann.tree.plans.binary'

local choice = {}

--- What is known of one candidate.
---@class plans.Estimate
---@field logTime number
---@field error number the mean absolute error to expect in it
---@field drop? number from `choice.dropOf`; absent if the time was recorded
---@field votes? number[] each network's own log time; absent if the time was recorded
---@field timedOut? boolean

-- How much a drop in rows counts, and the least gain, in log time.
local DROP_WEIGHT, MARGIN = 0.05, 0.05

-- Also returns the most rows along the node's outer side.
local function dropBelow(node)
  local rows = math.max(node.rows, 1)
  if not node.left then return 0, rows end
  local drop, peak = dropBelow(node.left)
  if node.right then drop = math.max(drop, (dropBelow(node.right))) end
  if node.operator and node.operator['Node Type'] == 'Nested Loop' then
    drop = math.max(drop, math.log(peak / math.max(node.left.rows, 1)))
  end
  return drop, math.max(peak, rows)
end

--- The logarithm of the largest factor by which the planner expects rows to shrink before they drive a nested loop.
--- If they do not, the loop runs that many times as often.
---@param run plans.Run
---@return number
function choice.dropOf(run) return (dropBelow(binary.fromRun(run))) end

local function cautious(estimate) return estimate.logTime + estimate.error + DROP_WEIGHT * (estimate.drop or 0) end

-- The deviation, over the networks, of the gain from one plan to another.
local function disagreement(from, to)
  local count, sum, squares = #(from.votes or to.votes), 0, 0
  for i = 1, count do
    local gain = (from.votes and from.votes[i] or 0) - (to.votes and to.votes[i] or 0)
    sum, squares = sum + gain, squares + gain ^ 2
  end
  return math.sqrt(math.max(squares / count - (sum / count) ^ 2, 0))
end

local function isConvincing(default, other, stake)
  if other.timedOut then return false end
  if not (default.votes or other.votes) then return default.logTime - other.logTime > MARGIN end
  local from, to = cautious(default) - disagreement(default, other), cautious(other)
  return from - to > MARGIN and math.exp(from) - math.exp(to) > stake
end

--- The position of the plan to run: the default, unless others are convincingly faster.
---@param estimates plans.Estimate[] by position
---@param group integer[] the positions of one query's candidates
---@param default integer
---@param stake number the milliseconds that a plan must promise to save, unless both times were recorded
---@return integer
function choice.pick(estimates, group, default, stake)
  local picked = default
  for _, i in ipairs(group) do
    local better = cautious(estimates[i]) < cautious(estimates[picked])
    if better and isConvincing(estimates[default], estimates[i], stake) then picked = i end
  end
  return picked
end

return choice
