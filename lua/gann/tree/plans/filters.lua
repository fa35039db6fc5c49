-- Features for the comparisons of columns with quoted constants. The planner misjudges some of these every time, and
-- the error reaches each operator above the scan, and each that a nested loop runs for the scan's rows.
local gann = require 'gann.namespace'
local hash = require 'gann.tree.plans.hash'

local filters = {}

-- Networks that always see the filters learn the queries by heart. So most training steps hide them all, as is done
-- for a new join, and the others drop each with a chance. A filter's feature is its mean value in those others.
local SHARE_OF_BLIND_STEPS, SHARE_KEPT = 0.6, 0.5

local COMPARISON = "%f[%w_]([%w_]+ ?[=<>~!*]+ ?A?N?Y?) ?('[^']*')" -- column and operator, 'constant'

--- Two keys for each comparison of a scan: without its constant, and with it.
---@param node plans.Node
---@return string[]
function filters.keysOf(node)
  local operator, keys = node.operator or {}, {}
  if type(operator['Relation Name']) ~= 'string' then return keys end
  for _, field in ipairs { 'Filter', 'Index Cond' } do
    local condition = type(operator[field]) == 'string' and operator[field] or ''
    local bare = condition:gsub('::[%w %[%]]+', ''):gsub('[()]', '') -- without casts and brackets
    for comparison, constant in bare:gmatch(COMPARISON) do
      local value = hash(hash(0, operator['Relation Name']), comparison)
      table.insert(keys, ('%x'):format(value))
      table.insert(keys, ('%x'):format(hash(value, constant)))
    end
  end
  return keys
end

local function addAll(set, others)
  for column in pairs(others) do set[column] = true end
  return set
end

-- `driving` has the columns of the filters outside the node's subtree. Returns those of the filters inside it.
local function mark(node, columns, driving)
  local inside = {}
  for _, key in ipairs(filters.keysOf(node)) do
    if columns[key] then inside[columns[key]] = true end
  end
  if node.left then addAll(inside, mark(node.left, columns, driving)) end
  if node.right then
    local isLoop = node.operator and node.operator['Node Type'] == 'Nested Loop'
    addAll(inside, mark(node.right, columns, isLoop and addAll(addAll({}, driving), inside) or driving))
  end
  for column in pairs(addAll(addAll({}, driving), inside)) do node.features[column] = SHARE_KEPT end
  return inside
end

--- Sets, in each node of a plan, the features of the filters that decide its rows and its loops.
---@param root plans.Node
---@param columns table<string, integer> of the features, by key
function filters.mark(root, columns) mark(root, columns, {}) end

local function channelsOf(features, count) return features:narrow(2, features:size(2) - count + 1, count) end

--- Clears the filters, in place, from (nodes, channels) whose last `count` channels are theirs.
---@param features gann.Tensor
---@param count integer
function filters.hide(features, count)
  if count > 0 then channelsOf(features, count):zero() end
end

--- Likewise, the dropout of one training step.
---@param features gann.Tensor
---@param count integer
function filters.drop(features, count)
  if count == 0 or gann.rand(1):item() < SHARE_OF_BLIND_STEPS then return filters.hide(features, count) end
  local kept = gann.rand(count):lt(SHARE_KEPT):to(features:dtype(), features:device())
  channelsOf(features, count):cmul(kept / SHARE_KEPT)
end

return filters
