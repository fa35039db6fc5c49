-- From trees of Lua tables to a batch.
local batch = require 'gann.tree.batch'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local options = require 'gann.options'
local recording = require 'gann.recording'

local nodes = {}

--- Its children are `left` and `right`, or the list `children`, or its own list entries.
---@class tree.Node
---@field features? number[]|gann.Tensor
---@field token? integer from 1
---@field target? number|number[]|gann.Tensor
---@field left? tree.Node
---@field right? tree.Node
---@field children? tree.Node[]

local MAX_NODES = 2 ^ 25
local KEYS = { features = true, token = true, target = true, left = true, right = true, children = true }
local NONE = {}

local function fail(tree, node, format, ...)
  errors.raise('tree.batch: tree %d, node %d: ' .. format, tree, node, ...)
end

local function isList(value)
  if type(value) ~= 'table' then return false end
  local count = 0
  for _ in next, value do count = count + 1 end
  return count == table.maxn(value)
end

local function looksLikeNode(value) return type(value) == 'table' and (value.features or value.token) end

-- An object of a class of the user's may have any other fields, as long as they lead to no further nodes.
local function checkKeys(node, ignored, openedAt, tree, number)
  for key, value in next, node do
    local known = KEYS[key] or ignored[key] or type(key) == 'number' and key % 1 == 0 and key > 0
    if not known and getmetatable(node) then
      known = type(value) ~= 'table' or openedAt[value] or not (looksLikeNode(value) or looksLikeNode(value[1]))
    end
    if not known then
      fail(tree, number, 'unknown key %s; the keys are %s, and the option ignore lists your own', check.show(key),
        check.listKeys(KEYS))
    end
  end
  local ways = ((node.left or node.right) and 1 or 0) + (node.children and 1 or 0) + (table.maxn(node) > 0 and 1 or 0)
  if ways > 1 then fail(tree, number, 'its children must be left and right, or children, or its list; not a mix') end
  if node.children and not isList(node.children) then fail(tree, number, 'children must be a list of nodes') end
end

-- The list that holds a node's children, and its length. Only a list of left and right may have a hole.
local function childrenOf(node)
  if node.left or node.right then return { node.left, node.right }, 2 end
  local list = node.children or node
  return list, table.maxn(list)
end

-- Checks a tree, and returns its number of nodes. A table that occurs twice counts twice, but is walked once, so that
-- a cycle or a vast expansion is refused before anything is copied.
local function countNodes(root, tree, ignored)
  local sizes, openedAt = {}, {}
  local stack, count = { root }, 0
  while #stack > 0 do
    local node = stack[#stack]
    if type(node) ~= 'table' then
      check.refuse(('tree.batch: tree %d, node %d'):format(tree, count + 1), 'a table', node)
    elseif sizes[node] then
      stack[#stack], count = nil, count + sizes[node]
    elseif openedAt[node] then -- its children are done
      stack[#stack], sizes[node], openedAt[node] = nil, count - openedAt[node], nil
    else
      openedAt[node], count = count, count + 1
      checkKeys(node, ignored, openedAt, tree, count)
      local children, length = childrenOf(node)
      for i = length, 1, -1 do
        local child = children[i]
        if not (child or node.left or node.right) then fail(tree, count, 'its child %d is missing', i) end
        if openedAt[child] then fail(tree, count, 'its child is node %d, which makes a cycle', openedAt[child] + 1) end
        stack[#stack + 1] = child or nil
      end
    end
  end
  return count
end

-- Checks a node's list of numbers against the first node's, and returns it.
local function numbersOf(key, numbers, first, tree, number)
  local function refuse(expected, value) fail(tree, number, '%s must be %s, not %s', key, expected, value) end
  if handles.isTensor(numbers) then
    if core.requires_grad(numbers) and recording.isOn() then
      refuse('constants', 'a tensor that requires a gradient; give such rows to batch:withFeatures')
    end
    numbers = numbers:totable()
  end
  if key == 'target' and type(numbers) == 'number' and type(first) ~= 'table' then return numbers end
  if type(first) == 'number' then refuse('a number, as in the first node', check.show(numbers)) end
  if type(numbers) ~= 'table' then refuse('a list of numbers', check.show(numbers)) end
  if first and #numbers ~= #first then refuse(#first .. ' numbers, as in the first node', #numbers) end
  if #numbers == 0 and next(numbers) then refuse('a list of numbers', 'named fields') end
  for i = 1, #numbers do
    if type(numbers[i]) ~= 'number' then refuse('numbers', check.show(numbers[i])) end
  end
  return numbers
end

-- Appends a node's values to the lists in `columns`. Every node has what the first has.
local function appendValues(columns, node, row, tree, number)
  for _, key in ipairs(columns.absent) do
    if node[key] then fail(tree, number, 'it has %s, which the first node lacks', key) end
  end
  local features, tokens, targets = columns.features, columns.token, columns.target
  if features then features[row] = numbersOf('features', node.features, features[1], tree, number) end
  if targets then targets[row] = numbersOf('target', node.target, targets[1], tree, number) end
  if not tokens then return end
  local token = node.token
  if type(token) ~= 'number' or token % 1 ~= 0 or token < 1 or token > 2 ^ 53 then
    fail(tree, number, 'its token must be a whole number from 1, not %s', check.show(token))
  end
  tokens[row] = token
end

-- Appends a tree's nodes in preorder, each with its three numbers of lineage.
local function appendTree(columns, lineage, root, tree)
  local before, number = #lineage / 3, 0
  local stack, top = { root, 0, 0, 0 }, 4 -- each waiting node, and then its lineage
  while top > 0 do
    local node, at = stack[top - 3], #lineage
    lineage[at + 1], lineage[at + 2], lineage[at + 3] = stack[top - 2], stack[top - 1], stack[top]
    top, number = top - 4, number + 1
    appendValues(columns, node, before + number, tree, number)
    local children, length = childrenOf(node)
    for i = length, 1, -1 do
      if children[i] then
        stack[top + 1], stack[top + 2], stack[top + 3], stack[top + 4], top = children[i], number, i, length, top + 4
      end
    end
  end
end

local function readSettings(given)
  local chosen = options.read('tree.batch', type(given) == 'string' and { dtype = given } or given,
    { dtype = 'float32', ignore = NONE })
  local ignored = {}
  for _, key in pairs(check.type('tree.batch: ignore', chosen.ignore, 'table')) do
    ignored[check.type('tree.batch: a key to ignore', key, 'string')] = true
  end
  local constructors = { float32 = gann.Tensor, float64 = gann.DoubleTensor }
  return check.choice('tree.batch: the dtype', chosen.dtype, constructors), ignored
end

local function startColumns(first)
  local columns = { absent = {} }
  for _, key in ipairs { 'features', 'token', 'target' } do
    local needed = first[key] or key == 'features' and not first.token
    if needed then columns[key] = {} else table.insert(columns.absent, key) end
  end
  return columns
end

--- Packs a list of trees without padding. A node has `features`, a `token` or both; and its children as `left` and
--- `right`, or as a list. If the nodes have a `target`, a second batch holds those.
---@param trees tree.Node[]
---@param settings? 'float32'|'float64'|{dtype: string?, ignore: string[]?}
---@return tree.Batch trees, tree.Batch? targets
function nodes.pack(trees, settings)
  local construct, ignored = readSettings(settings)
  check.type('tree.batch: the trees', trees, 'table')
  for key in next, trees do
    errors.check(type(key) == 'number', 'tree.batch: takes a list of trees; put a single one in braces')
  end
  local sizes, total = {}, 0
  for i = 1, table.maxn(trees) do
    sizes[i] = countNodes(trees[i] or false, i, ignored)
    total = total + sizes[i]
    errors.check(total <= MAX_NODES, 'tree.batch: a batch has at most %d nodes; tree %d passes that', MAX_NODES, i)
  end
  local columns, lineage = startColumns(trees[1] or NONE), {}
  for i, root in ipairs(trees) do appendTree(columns, lineage, root, i) end

  local features = total > 0 and columns.features and construct(columns.features) or construct(total, 0)
  local packed = batch.fromLineage(features, gann.LongTensor(sizes), gann.LongTensor(lineage):view(total, 3),
    columns.token and gann.LongTensor(columns.token))
  if not columns.target then return packed end
  return packed, packed:withFeatures(construct(columns.target))
end

return nodes
