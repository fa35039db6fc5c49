-- When to leave the planner's own plan. A wrong pick can cost far more than a right one saves, so plans are compared
-- by their cautious times: the prediction, made worse by the error that is usual for such a plan.
local choice = {}

--- What is known of one candidate.
---@class plans.Estimate
---@field logTime number
---@field error number the mean absolute error to expect in it
---@field votes? number[] each network's own log time; absent if the time was recorded
---@field timedOut? boolean

-- How much the usual error and the networks' disagreement count, and the least gain, all in log time.
local ERROR_WEIGHT, DISAGREEMENT_WEIGHT, MARGIN = 1.25, 1.5, 0.05

local function cautious(estimate) return estimate.logTime + ERROR_WEIGHT * estimate.error end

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
  local from, to = cautious(default) - DISAGREEMENT_WEIGHT * disagreement(default, other), cautious(other)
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
