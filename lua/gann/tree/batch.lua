-- Trees packed into rows. A batch is also a data set: it has the methods that gann.fit shuffles with.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local recording = require 'gann.recording'

---@class tree.Batch
---@field features gann.Tensor (nodes, channels): the nodes of the first tree, then of the next
---@field forest ffi.cdata* how the rows are linked
local Batch = { className = 'tree.Batch' }
Batch.__index = Batch

local function new(features, forest) return setmetatable({ features = features, forest = forest }, Batch) end

--- The same trees with other features, one row for each node.
---@param features gann.Tensor
---@return tree.Batch
function Batch:withFeatures(features) return new(check.tensor('the features', features), self.forest) end

---@param fn fun(features: gann.Tensor): gann.Tensor
---@return tree.Batch
function Batch:mapTensors(fn) return new(fn(self.features), self.forest) end

local function checkTreeAxis(method, d)
  errors.check(d == 1, '%s: a batch of trees has only axis 1, not %s', method, check.show(d))
end

--- The number of trees.
---@param d? 1
---@return integer
function Batch:size(d)
  checkTreeAxis('size', d or 1)
  return core.forest_tree_count(self.forest)
end

--- The number of nodes in all the trees.
---@return integer
function Batch:nodeCount() return core.forest_node_count(self.forest) end

--- The trees that `indices` names, in that order.
---@param d 1
---@param indices gann.Tensor|integer[]
---@return tree.Batch
function Batch:index(d, indices)
  checkTreeAxis('index', d)
  if type(indices) == 'table' then indices = gann.LongTensor(indices) end
  return new(core.tree_select(self.features, self.forest, indices), core.forest_select(self.forest, indices))
end

--- The padded form: vertices (trees, channels, length) and edges (trees, 1, length, 3).
---@return gann.Tensor vertices, gann.Tensor edges
function Batch:padded()
  return core.tree_pad(self.features, self.forest), core.forest_edges(self.forest, core.device_of(self.features))
end

--- The batch with a dtype and on a device.
---@param dtype? 'float32'|'float64'
---@param device? gann.Device
---@return tree.Batch
function Batch:to(dtype, device) return self:withFeatures(self.features:to(dtype, device)) end

--- The batch in float32.
---@return tree.Batch
function Batch:float() return self:to('float32') end

--- The batch in float64.
---@return tree.Batch
function Batch:double() return self:to('float64') end

--- The batch on the GPU.
---@return tree.Batch
function Batch:cuda() return self:to(nil, 'cuda') end

--- The batch in main memory.
---@return tree.Batch
function Batch:cpu() return self:to(nil, 'cpu') end

function Batch:__tostring()
  return ('tree.Batch of %d trees, with %s features'):format(self:size(), self.features:size())
end

require('gann.signatures').enforce('tree.Batch:', Batch)

local batch = {}

--- Whether a value is a packed batch.
---@param value any
---@return boolean
function batch.isBatch(value) return getmetatable(value) == Batch end

--- Packs padded vertices (trees, channels, length) and edges (trees, 1, length, 3) into a batch.
---@param vertices gann.Tensor
---@param edges gann.Tensor
---@return tree.Batch
function batch.pack(vertices, edges)
  check.tensor('vertices', vertices)
  local forest = core.forest_from_edges(check.tensor('edges', edges))
  return new(core.tree_pack(vertices, forest), forest)
end

---@class tree.Node
---@field features number[]|gann.Tensor
---@field left? tree.Node
---@field right? tree.Node

local MAX_NODES = 2 ^ 25

-- The number of nodes in a tree. A table that occurs twice counts twice, but is walked once, so that
-- a cycle or a vast expansion is refused before anything is copied.
local function countNodes(root, treeNumber)
  local sizes, openedAt = {}, {}
  local stack, count = { root }, 0
  local function push(child, parent)
    if openedAt[child] then
      errors.raise('tree.batch: tree %d, node %d: its child is node %d, which makes a cycle', treeNumber,
        openedAt[parent] + 1, openedAt[child] + 1)
    end
    stack[#stack + 1] = child
  end
  while #stack > 0 do
    local node = stack[#stack]
    if type(node) ~= 'table' then
      check.refuse(('tree.batch: tree %d, node %d'):format(treeNumber, count + 1), 'a table', node)
    elseif sizes[node] then
      stack[#stack], count = nil, count + sizes[node]
    elseif openedAt[node] then -- its children are done
      stack[#stack], sizes[node], openedAt[node] = nil, count - openedAt[node], nil
    else
      openedAt[node], count = count, count + 1
      if node.right then push(node.right, node) end
      if node.left then push(node.left, node) end
    end
  end
  return count
end

local function featuresOf(node, channels, treeNumber, nodeNumber)
  local features = node.features
  local function refuse(expected, value)
    errors.raise('tree.batch: tree %d, node %d: features must be %s, not %s', treeNumber, nodeNumber, expected, value)
  end
  if handles.isTensor(features) then
    if core.requires_grad(features) and recording.isOn() then
      refuse('constants', 'a tensor that requires a gradient; give such rows to batch:withFeatures')
    end
    features = features:totable()
  end
  if type(features) ~= 'table' then refuse('a list of numbers', check.show(features)) end
  if channels and #features ~= channels then refuse(channels .. ' numbers, as in the first node', #features) end
  for i = 1, #features do
    if type(features[i]) ~= 'number' then refuse('numbers', check.show(features[i])) end
  end
  return features
end

-- Appends a tree's nodes in preorder: their features to `rows`, and two numbers each to `children`.
local function appendTree(root, treeNumber, rows, children)
  local before = #rows
  local stack, slots = { root }, { 0 } -- where in `children` each waiting node's number goes; the root's, nowhere
  while #stack > 0 do
    local node, slot, row = table.remove(stack), table.remove(slots), #rows + 1
    rows[row] = featuresOf(node, rows[1] and #rows[1], treeNumber, row - before)
    children[2 * row - 1], children[2 * row] = 0, 0
    if slot > 0 then children[slot] = row - before end
    if node.right then stack[#stack + 1], slots[#slots + 1] = node.right, 2 * row end
    if node.left then stack[#stack + 1], slots[#slots + 1] = node.left, 2 * row - 1 end
  end
end

--- Packs a list of trees, each a node {features = {...}, left = node, right = node}, without padding.
---@param trees tree.Node[]
---@param dtype? 'float32'|'float64' float32 by default
---@return tree.Batch
function batch.fromNodes(trees, dtype)
  local construct = check.choice('tree.batch: the dtype', dtype or 'float32',
    { float32 = gann.Tensor, float64 = gann.DoubleTensor })
  check.type('tree.batch: the trees', trees, 'table')
  errors.check(#trees > 0 or next(trees) == nil, 'tree.batch: takes a list of trees; put a single one in braces')
  local sizes, total = {}, 0
  for i = 1, table.maxn(trees) do
    sizes[i] = countNodes(trees[i] or false, i)
    total = total + sizes[i]
    errors.check(total <= MAX_NODES, 'tree.batch: a batch has at most %d nodes; tree %d passes that', MAX_NODES, i)
  end
  local rows, children = {}, {}
  for i, root in ipairs(trees) do appendTree(root, i, rows, children) end
  local forest = core.forest_from_children(gann.LongTensor(sizes), gann.LongTensor(children):view(total, 2))
  return new(total > 0 and construct(rows) or construct(0, 0), forest)
end

return batch
