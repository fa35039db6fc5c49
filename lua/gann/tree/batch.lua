-- Trees packed into rows. A batch is also a data set: it has the methods that gann.fit shuffles with.
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local recording = require 'gann.recording'

---@class tree.Batch
---@field features gann.Tensor (nodes, channels): the nodes of the first tree, then of the next
---@field tokens? gann.Tensor int64 (nodes), for tree.Embedding
---@field forest ffi.cdata* how the rows are linked
local Batch = { className = 'tree.Batch', isRagged = true }
Batch.__index = Batch

local function new(features, forest, tokens)
  return setmetatable({ features = features, forest = forest, tokens = tokens }, Batch)
end

--- The same trees with other features, one row for each node.
---@param features gann.Tensor
---@return tree.Batch
function Batch:withFeatures(features)
  if check.tensor('the features', features):dim() == 0 or features:size(1) ~= self:nodeCount() then
    local count = self:nodeCount()
    errors.raise('the features of %d nodes must be (%d, channels), not %s', count, count, features:size())
  end
  return new(features, self.forest, self.tokens)
end

--- Each tree's row of a tensor, repeated for each of its nodes.
---@param rows gann.Tensor (trees, ...)
---@return gann.Tensor
function Batch:broadcast(rows) return core.tree_broadcast(check.tensor('the rows', rows), self.forest) end

---@param fn fun(features: gann.Tensor): gann.Tensor
---@return tree.Batch
function Batch:mapTensors(fn) return new(fn(self.features), self.forest, self.tokens) end

local function checkTreeAxis(method, d)
  errors.check(d == 1, '%s: a batch of trees has only axis 1, not %s', method, check.show(d))
end

--- The number of trees.
---@param d? 1
---@return integer
function Batch:size(d)
  checkTreeAxis('size', d or 1)
  return recording.disclose(core.forest_tree_count(self.forest))
end

--- The number of nodes in all the trees.
---@return integer
function Batch:nodeCount() return recording.disclose(core.forest_node_count(self.forest)) end

--- The trees that `indices` names, in that order.
---@param d 1
---@param indices gann.Tensor|integer[]
---@return tree.Batch
function Batch:index(d, indices)
  checkTreeAxis('index', d)
  if type(indices) == 'table' then indices = gann.LongTensor(indices) end
  return new(core.tree_select(self.features, self.forest, indices), core.forest_select(self.forest, indices),
    self.tokens and core.tree_select(self.tokens, self.forest, indices))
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
function Batch:to(dtype, device)
  return new(self.features:to(dtype, device), self.forest, self.tokens and self.tokens:to(nil, device))
end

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

-- The forests that came from edges, whose padding may lie anywhere.
local hasOwnPadding = setmetatable({}, { __mode = 'k' })

local function forestOfEdges(edges)
  local forest = core.forest_from_edges(check.tensor('edges', edges))
  hasOwnPadding[forest] = true
  return forest
end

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
  local forest = forestOfEdges(edges)
  return new(core.tree_pack(vertices, forest), forest)
end

--- The trees of several batches, one after another.
---@param parts tree.Batch[]
---@return tree.Batch
function batch.join(parts)
  local features, sizes, lineages, tokens = {}, {}, {}, {}
  for i, part in ipairs(parts) do
    features[i], tokens[i] = part.features, part.tokens
    sizes[i], lineages[i] = core.forest_lineage(part.forest)
  end
  return batch.fromLineage(gann.cat(features, 1), gann.cat(sizes, 1), gann.cat(lineages, 1),
    tokens[1] and gann.cat(tokens, 1))
end

--- A batch from its rows and the tables of gann_forest_from_lineage; or from edges in place of both.
---@param features gann.Tensor
---@param sizes? gann.Tensor
---@param lineage gann.Tensor
---@param tokens? gann.Tensor
---@return tree.Batch
function batch.fromLineage(features, sizes, lineage, tokens)
  local forest = sizes and core.forest_from_lineage(sizes, lineage) or forestOfEdges(lineage)
  return new(nil, forest, tokens and check.tensor('the tokens', tokens)):withFeatures(features)
end

-- What gann.save, gann.fit and gann.predict ask of a batch.
Batch.join = batch.join
class.registry[Batch.className] = setmetatable(Batch, { __call = function(_, ...) return batch.fromLineage(...) end })

--- The arguments from which a file makes the batch again.
---@return table
function Batch:constructorArguments()
  if hasOwnPadding[self.forest] then
    return { n = 4, self.features, nil, core.forest_edges(self.forest, core.C.GANN_CPU), self.tokens }
  end
  local sizes, lineage = core.forest_lineage(self.forest)
  return { n = 4, self.features, sizes, lineage, self.tokens }
end

return batch
