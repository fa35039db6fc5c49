-- A plan as a binary tree, with the planner's estimates for each operator.
local errors = require 'gann.errors'
local runs = require 'gann.tree.plans.runs'

local binary = {}

---@class plans.Node
---@field operator? table PostgreSQL's node; absent from a link, which only joins two subtrees
---@field left? plans.Node
---@field right? plans.Node
---@field startupCost number
---@field totalCost number of one execution, with the subtree's
---@field ownCost number of one execution, without the children's
---@field rows number of one execution
---@field width number
---@field loops number how often it is expected to run
---@field features? number[] this and the rest are the encoder's
---@field root? plans.Node
---@field tableSize? number
---@field sizeBelow? number

-- Before version 18, PostgreSQL adds this to the cost of each use of a disabled operator.
local PENALTY = 1e10
local LARGEST_ESTIMATE = 1e100 -- keeps sums and products finite

-- Marks nodes as objects, whose further fields tree.batch accepts.
local Node = {}

local SUBPLANS = { InitPlan = true, SubPlan = true }
-- These run their input once, however often they are read themselves.
local KEEPS_ROWS = { Hash = true, Materialize = true }

local function estimate(operator, key, source, default)
  local value = operator[key] or default
  errors.check(value, '%s: a %s has no "%s"; run EXPLAIN without COSTS OFF', source, operator['Node Type'], key)
  errors.check(type(value) == 'number' and value >= 0, '%s: the "%s" of a %s is %s', source, key,
    operator['Node Type'], value)
  return math.min(value, LARGEST_ESTIMATE)
end

-- Lua's % rounds, and can go below zero for a vast cost.
local function withoutWholePenalties(cost) return math.fmod(cost, PENALTY) % PENALTY end

-- The total cost without penalties, from the children's total with them and without.
local function unpenalisedCost(total, childrenWith, childrenWithout)
  if total < PENALTY and childrenWith < PENALTY then return total end
  local own = withoutWholePenalties(total - childrenWith)
  if PENALTY - own <= childrenWithout then return childrenWithout - (PENALTY - own) end -- it stops early
  -- A Limit takes a fraction of the penalties, which hides its own share.
  if total < childrenWith and own > childrenWithout then return childrenWithout end
  return childrenWithout + own
end

-- Joins nodes[first..last] under a balanced tree of links.
local function link(nodes, first, last)
  if first >= last then return nodes[last >= first and first] end
  local middle = math.floor((first + last) / 2)
  local left, right = link(nodes, first, middle), link(nodes, middle + 1, last)
  return setmetatable({
    left = left, right = right, startupCost = left.startupCost, totalCost = left.totalCost + right.totalCost,
    ownCost = 0, rows = left.rows + right.rows, width = left.width, loops = left.loops,
  }, Node)
end

-- The outer child goes left and the inner one right. Other inputs, such as an Append's, fill what is
-- free. Subplans hang beside the operator, from a link above it.
local function attach(node, children, operators)
  local inputs, subplans = {}, {}
  for i, child in ipairs(children) do
    local relationship = operators[i]['Parent Relationship']
    local side = relationship == 'Outer' and 'left' or relationship == 'Inner' and 'right'
    if side and not node[side] then
      node[side] = child
    else
      table.insert(SUBPLANS[relationship] and subplans or inputs, child)
    end
  end
  if not node.left then
    local half = node.right and #inputs or math.ceil(#inputs / 2)
    node.left, inputs = link(inputs, 1, half), { link(inputs, half + 1, #inputs) }
  end
  local beside = link(inputs, 1, #inputs)
  if not node.right then node.right, beside = beside, nil end
  subplans[#subplans + 1] = beside
  if #subplans == 0 then return node end

  local above = link({ node, link(subplans, 1, #subplans) }, 1, 2)
  above.totalCost, above.rows = node.totalCost, node.rows -- an operator's cost includes its subplans'
  return above
end

-- How often a child runs for each execution of its parent, by its relationship, where that is not once.
local function repeatsOf(operator, source)
  local function rows(node) return math.max(estimate(node, 'Plan Rows', source), 1) end
  local repeats = { SubPlan = rows(operator) }
  for _, child in ipairs(operator['Node Type'] == 'Nested Loop' and operator.Plans or {}) do
    if child['Parent Relationship'] == 'Outer' then repeats.Inner = repeats.Inner or rows(child) end
  end
  return repeats
end

local MOST_LOOPS = 1e30

local function convert(operator, loops, source)
  local children, withPenalties, withoutPenalties, ofRepeats = {}, 0, 0, 0
  local repeats, operators = repeatsOf(operator, source), runs.childrenOf(operator)
  for i, child in ipairs(operators) do
    local times = repeats[child['Parent Relationship']] or 1
    local once = KEEPS_ROWS[operator['Node Type']] or child['Parent Relationship'] == 'InitPlan'
    children[i] = convert(child, once and 1 or math.min(loops * times, MOST_LOOPS), source)
    withPenalties = withPenalties + estimate(child, 'Total Cost', source)
    withoutPenalties = withoutPenalties + children[i].totalCost
    local cached = KEEPS_ROWS[child['Node Type']] or child['Node Type'] == 'Memoize'
    ofRepeats = ofRepeats + (cached and 1 or times) * children[i].totalCost
  end

  local total, startup = estimate(operator, 'Total Cost', source), estimate(operator, 'Startup Cost', source, 0)
  if operator.Disabled == nil then -- from version 18, this field replaces the penalty
    total, startup = unpenalisedCost(total, withPenalties, withoutPenalties), withoutWholePenalties(startup)
  end
  if #operators > #(operator.Plans or {}) then total = math.max(total, withoutPenalties) end -- remote work is left out
  return attach(setmetatable({
    operator = operator,
    startupCost = math.min(startup, total),
    totalCost = total,
    ownCost = math.max(total - ofRepeats, 0),
    rows = estimate(operator, 'Plan Rows', source),
    width = estimate(operator, 'Plan Width', source, 0),
    loops = loops,
  }, Node), children, operators)
end

--- A run's plan as a binary tree that keeps every operator: outer children left, inner ones right,
--- and further ones under links. Costs are free of the penalty for disabled operators.
---@param run plans.Run
---@return plans.Node
function binary.fromRun(run)
  errors.check(type(run) == 'table' and run.plan, 'plans.binarize: takes one run from plans.read')
  return convert(run.plan, 1, run.source)
end

return binary
