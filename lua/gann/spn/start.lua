-- Starting values for leaves: floors from the data's resolution, and channels near its rows.
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local layers = require 'gann.spn.layers'
local ranks = require 'gann.train.ranks'
local stack = require 'gann.spn.stack'
local steps = require 'gann.spn.steps'

---@class spn
local spn = {}
local start = { exports = spn }

local ROWS_PER_CHANNEL, MOST_STEPS = 32, 300
-- A start is far from a column if most of a sample of rows are FAR nats likelier under initialised leaves.
local SAMPLE_ROWS, FAR = 64, 1.5

--- Leaves under one product: each channel is a distribution of independent features.
---@param leaves spn.Layer
---@return spn.Layer[]
function start.independent(leaves)
  return { leaves, layers.Product { in_features = leaves.out_features, cardinality = leaves.out_features } }
end

-- Calls fn(group, medians, spreads, floors) for each group of leaves with a scale, with those of its columns.
local function measureGroups(leaves, x, fn)
  errors.check(x:size(2) == leaves.in_features, 'spn: expected rows of %d features, got a tensor of %s',
    leaves.in_features, x:size())
  local first = 1
  for _, group in ipairs(leaves.modules or { leaves }) do
    if group.family.floored or group.family.floor then
      local like = group:parameter(1)
      local values = x:narrow(2, first, group.in_features)
      if group.family.code == core.C.GANN_SPN_LOG_NORMAL then values = gann.log(values:double()) end
      local columns = core.spn_measure_columns(values, core.dtype_of(like))
      columns = columns:to(like:dtype(), like:device())
      fn(group, columns[1], columns[2], columns[3])
    end
    first = first + group.in_features
  end
end

-- Sets a group's floors and, if it has a location and a scale, puts it over the bulk of its columns.
local function centre(group, medians, spreads, floors)
  if group.family.floored and core.requires_grad(group:parameter(2)) then group:addBuffer('floors', floors:clone()) end
  for i, values in ipairs(group.family.floor and { medians, gann.log(spreads) } or {}) do
    local parameter = group:parameter(i)
    if core.requires_grad(parameter) then parameter:copy(values:view(-1, 1):expandAs(parameter)) end
  end
  if group.lower and core.requires_grad(group.lower) then group.lower:zero() end
end

-- A copy of the leaves in which each channel has fitted some random rows, and gone half of the way to a single one.
local function initialized(owner, original, x)
  local leaves = original:clone()
  measureGroups(leaves, x, centre)
  local circuit, parameters = stack.compile(start.independent(leaves), false)
  ranks.align(owner, parameters, x)
  steps.checkPossible(circuit, parameters, { x = x })
  local function deal(rowsEach)
    local classes = gann.range(1, leaves.out_channels, 1, 'int64'):repeatTensor(rowsEach)
    return { x = x:index(1, classes:clone():random(x:size(1))), classes = classes }
  end

  local learner, rows, previous = steps.learner(circuit, parameters), deal(ROWS_PER_CHANNEL), -math.huge
  for _ = 1, MOST_STEPS do
    local score = gann.scope(learner.update, learner, rows, 1, 0.5) / rows.x:nElement()
    if score < previous + 1e-3 then break end
    previous = score
  end
  learner:update(deal(1), 0.5, 0)
  learner:finish()
  return leaves
end

-- The leaves' log-densities, (rows, scopes, channels).
local function logDensities(leaves, x)
  local circuit, parameters = stack.compile({ leaves }, false)
  return core.spn_forward(circuit, parameters, #parameters, x, 0):view(x:size(1), leaves.out_features, -1)
end

-- Whether `leaves` start far from some column, and have a channel that is the likeliest for none of its rows.
-- EM would let that channel die, or fit them all alike. A lone channel gets there, but only after many steps.
local function startsBadly(leaves, candidate, x)
  local count = math.min(x:size(1), SAMPLE_ROWS)
  local sample = x:index(1, gann.linspace(1, x:size(1), count):long():clamp(1, x:size(1)))
  local densities = logDensities(leaves, sample)
  local best = densities:max(3)
  local gain = logDensities(candidate, sample):max(3) - best -- 0 where the value is missing
  local far = (gain:gt(FAR):float():sum(1) * 2):gt(gain:ne(0):float():sum(1)):float()
  if leaves.out_channels == 1 then return count == SAMPLE_ROWS and far:sum():item() > 0 end
  local likeliest = densities:eq(best):float()
  local wins = likeliest:cmul(likeliest:sum(3):eq(1):float()):sum(1) -- a tie, as on a missing value, is no win
  return far:cmul(wins:min(3):eq(0):float()):sum():item() > 0
end

local function adopt(leaves, candidate)
  leaves:loadState(candidate:state())
  leaves.fitted = true
end

--- Readies leaves for their first run of EM: gives them floors, and initialises them if they start far from the data.
---@param leaves spn.Layer
---@param x gann.Tensor
function start.prepare(leaves, x)
  if leaves.fitted or #leaves:trainable() == 0 then return end
  local canBeFar = false
  for _, group in ipairs(leaves.modules or { leaves }) do
    canBeFar = canBeFar or not group.family.isChoice
  end
  local candidate = canBeFar and initialized('spn.em', leaves, x)
  if candidate and ranks.any(startsBadly(leaves, candidate, x)) then return adopt(leaves, candidate) end
  local groups = leaves.modules or { leaves }
  for i, group in ipairs(candidate and (candidate.modules or { candidate }) or {}) do
    if group.floors then groups[i]:addBuffer('floors', group.floors) end
  end
  leaves.fitted = true
end

--- Fits the leaves' floors to the data's resolution, and starts each channel near a random row. Returns the model.
---@generic T: nn.Module
---@param model T
---@param x gann.Tensor
---@return T
function spn.initialize(model, x)
  stack.resolve('spn.initialize', model)
  x = steps.checkRows('spn.initialize', 'the data', x)
  for _, leaves in ipairs(stack.allLeaves(model)) do
    gann.scope(gann.noGrad, function() adopt(leaves, initialized('spn.initialize', leaves, x)) end)
  end
  return model
end

return start
