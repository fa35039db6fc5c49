-- Batches of graphs, and message passing on them. A tensor for the nodes, the edges or the graphs has a row for each,
-- either real or in each of the algebra's blades.
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local options = require 'gann.options'

local OWNER, NONE = 'equivariant.Graphs', options.NONE

--- Graphs side by side, whose nodes are numbered through them all. Options: nodes, each graph's number of them;
--- edges, (count, 2) pairs of source and target, or 'complete'; features and edge_features, tensors or tables of them.
---@class equivariant.Graphs: gann.Object
---@field algebra upstride.Algebra
---@field features any
---@field edge_features any
---@field _shape equivariant.GraphShape
local Graphs = class.define('equivariant.Graphs')
Graphs.isRagged = true

--- Which rows belong where: int64 vectors on the CPU. `cache` holds what is derived from them.
---@class equivariant.GraphShape
---@field counts gann.Tensor the nodes of each graph
---@field owners gann.Tensor the graph of each node
---@field sources gann.Tensor
---@field targets gann.Tensor
---@field cache table<string, gann.Tensor>

local function ones(count) return gann.full({ count }, 1, 'int64'):cpu() end

local function total(counts) return counts:sum():item() end

-- For runs of these lengths, laid end to end: each element's run, and its place there, both from 1.
local function unroll(lengths)
  local ends, positions = lengths:cumsum(1), ones(total(lengths)):cumsum(1)
  local runs = gann.searchsorted(ends, positions)
  return runs, positions - (ends - lengths):index(1, runs)
end

-- The elements of the chosen runs, and for each the choice that it belongs to.
local function elementsOf(lengths, chosen)
  local runs, places = unroll(lengths:index(1, chosen))
  return (lengths:cumsum(1) - lengths):index(1, chosen):index(1, runs) + places, runs
end

local function readIntegers(what, value)
  if type(value) == 'number' then value = { value } end
  if type(value) == 'table' then value = gann.LongTensor(value) end
  errors.check(not check.tensor(what, value):isFloating(), '%s must be whole numbers; convert with :long()', what)
  return value:to('int64', 'cpu'):clone()
end

local function completeEdges(counts, owners)
  local sources, places = unroll(counts:index(1, owners) - 1)
  local targets = (counts:cumsum(1) - counts):index(1, owners):index(1, sources) + places
  return sources, targets + targets:ge(sources):long() -- steps over the source itself
end

local function readEdges(given, counts, owners)
  if given == 'complete' then return completeEdges(counts, owners) end
  if type(given) == 'string' then check.refuse(OWNER .. ': edges', "pairs of nodes, or 'complete'", given) end
  local edges = readIntegers(OWNER .. ': edges', given)
  if edges:nElement() == 0 then return ones(0), ones(0) end
  errors.check(edges:dim() == 2 and edges:size(2) == 2, '%s: edges must be (count, 2), not %s', OWNER, edges:size())
  errors.check(edges:min():item() >= 1 and edges:max():item() <= owners:size(1),
    '%s: edges must name nodes from 1 to %d', OWNER, owners:size(1))
  local sources, targets = edges:select(2, 1):contiguous(), edges:select(2, 2):contiguous()
  errors.check(owners:index(1, sources):equal(owners:index(1, targets)),
    '%s: an edge joins two graphs; number the nodes through the whole batch, or use Graphs.join', OWNER)
  return sources, targets
end

-- The view (1 or the blades, count, ...) of a tensor with `count` things. With none, it is taken to be stacked.
local function split(self, what, x, count)
  local blades, rows = self.algebra.size, check.tensor(OWNER .. ': ' .. what, x):dim() > 0 and x:size(1)
  errors.check(rows == count or rows == blades * count, '%s: %s are %s, but need %d rows, or %d if stacked', OWNER,
    what, x:size(), count, blades * count)
  return core.split_blades(x, rows == blades * count and blades or 1, OWNER)
end

local function stack(x)
  local shape = x:size()
  shape[1] = table.remove(shape, 1) * shape[1]
  return core.reshape(x, shape)
end

local function checkFeatures(self, what, features, count)
  if type(features) ~= 'nil' and (type(features) ~= 'table' or getmetatable(features)) then
    check.tensor(OWNER .. ': ' .. what, features)
  end
  return nested.map(features, function(x) return split(self, what, x, count) and x end)
end

local function setFeatures(self, features, edgeFeatures)
  self.features = checkFeatures(self, 'the features', features, self:nodeCount())
  self.edge_features = checkFeatures(self, 'the edge features', edgeFeatures, self:edgeCount())
  self._arguments = nil -- constructorArguments stands in for them
  return self
end

local function shapeOf(counts, owners, sources, targets)
  return { counts = counts, owners = owners, sources = sources, targets = targets, cache = {} }
end

-- Graphs of a shape that is known to be valid.
local function derive(like, shape, features, edgeFeatures)
  local graphs = setmetatable({ algebra = like.algebra, _shape = shape }, Graphs)
  return setFeatures(graphs, features, edgeFeatures)
end

---@param space table
---@param given {nodes: integer|integer[]|gann.Tensor, edges: any, features: any, edge_features: any}
function Graphs:init(space, given)
  self.algebra = Algebra.check(OWNER, check.type(OWNER .. ': the space', space, 'table').algebra)
  local chosen = options.read(OWNER, given,
    { nodes = options.REQUIRED, edges = {}, features = NONE, edge_features = NONE })
  local counts = readIntegers(OWNER .. ': nodes', chosen.nodes)
  errors.check(counts:dim() == 1 and not counts:lt(0):any(), '%s: nodes must be a list of counts', OWNER)
  local owners = unroll(counts)
  self._shape = shapeOf(counts, owners, readEdges(chosen.edges, counts, owners))
  setFeatures(self, chosen.features, chosen.edge_features)
end

function Graphs:constructorArguments()
  local given = { nodes = self._shape.counts, edges = self:edges(), features = self.features }
  given.edge_features = self.edge_features
  return { n = 2, { algebra = self.algebra }, given }
end

--- The number of graphs.
---@param axis? integer 1, as for a tensor of samples
---@return integer
function Graphs:size(axis)
  check.integer(OWNER .. ': the axis', axis or 1, 1, 1)
  return self._shape.counts:size(1)
end

--- The number of nodes in all the graphs.
---@return integer
function Graphs:nodeCount() return self._shape.owners:size(1) end

--- The number of edges in all the graphs.
---@return integer
function Graphs:edgeCount() return self._shape.sources:size(1) end

--- Each edge's source and target, as (edges, 2).
---@return gann.Tensor
function Graphs:edges() return gann.cat({ self._shape.sources:unsqueeze(2), self._shape.targets:unsqueeze(2) }, 2) end

function Graphs:__tostring()
  return ('%s of %d, with %d nodes and %d edges'):format(OWNER, self:size(), self:nodeCount(), self:edgeCount())
end

--- The same graphs with other features, such as a model's output or its targets.
---@param features any
---@param edgeFeatures? any
---@return equivariant.Graphs
function Graphs:withFeatures(features, edgeFeatures) return derive(self, self._shape, features, edgeFeatures) end

-- One of the shape's vectors, on x's device.
local function indices(self, name, x)
  local shape, key = self._shape, name .. x:device()
  shape.cache[key] = shape.cache[key] or handles.keep(shape[name]:to(nil, x:device()))
  return shape.cache[key]
end

local function gather(self, what, x, count, name)
  return stack(split(self, what, x, count):index(2, indices(self, name, x)))
end

local function reduce(self, what, x, name, count, mean)
  local terms, owners = split(self, what, x, self._shape[name]:size(1)), indices(self, name, x)
  errors.check(x:isFloating() or not mean, '%s: %s must be floating for a mean, not %s', OWNER, what, x:dtype())
  local shape, column = terms:size(), {}
  shape[2] = count
  local sums = gann.full(shape, 0, x:dtype(), x:device()):indexAdd(2, owners, terms)
  if not mean then return stack(sums) end
  for axis = 1, #shape do column[axis] = axis == 2 and count or 1 end
  local sizes = core.segment_sum(gann.full(owners:size(), 1, x:dtype(), x:device()), owners, count)
  return stack(gann.cdiv(sums, gann.cmax(sizes, 1):view(column)))
end

--- For each edge, its source's row of a tensor for the nodes.
---@param x gann.Tensor
---@return gann.Tensor
function Graphs:atSources(x) return gather(self, "the nodes' values", x, self:nodeCount(), 'sources') end

--- For each edge, its target's row of a tensor for the nodes.
---@param x gann.Tensor
---@return gann.Tensor
function Graphs:atTargets(x) return gather(self, "the nodes' values", x, self:nodeCount(), 'targets') end

--- For each node, its graph's row of a tensor for the graphs.
---@param x gann.Tensor
---@return gann.Tensor
function Graphs:atNodes(x) return gather(self, "the graphs' values", x, self:size(), 'owners') end

local ENDS = { sources = 'sources', targets = 'targets' }

local function receive(self, messages, ends, mean)
  local name = check.choice(OWNER .. ': the ends', type(ends) == 'nil' and 'targets' or ends, ENDS)
  return reduce(self, 'the messages', messages, name, self:nodeCount(), mean)
end

--- For each node, the sum of the messages on the edges that lead to it, or with 'sources', from it.
---@param messages gann.Tensor
---@param ends? 'targets'|'sources'
---@return gann.Tensor
function Graphs:sum(messages, ends) return receive(self, messages, ends, false) end

--- The same mean, which is 0 for a node with no edge.
---@param messages gann.Tensor
---@param ends? 'targets'|'sources'
---@return gann.Tensor
function Graphs:mean(messages, ends) return receive(self, messages, ends, true) end

--- For each graph, the 'mean' (the default) or the 'sum' of its nodes' rows.
---@param x gann.Tensor
---@param how? 'mean'|'sum'
---@return gann.Tensor
function Graphs:pool(x, how)
  local mean = type(how) == 'nil' or check.choice(OWNER .. ': the pooling', how, { mean = true, sum = false })
  return reduce(self, "the nodes' values", x, 'owners', self:size(), mean)
end

--- Each graph's value, repeated for each of its rows in `features`. Criteria spread sample weights with it.
---@param values gann.Tensor (graphs)
---@return gann.Tensor
function Graphs:broadcast(values)
  local rows = self:atNodes(values):unsqueeze(1)
  local shape = rows:size()
  shape[1] = split(self, 'the features', self.features, self:nodeCount()):size(1)
  return stack(rows:expand(shape))
end

local function pick(self, features, count, chosen)
  return nested.map(features, function(x)
    return stack(split(self, 'the features', x, count):index(2, chosen:to(nil, x:device())))
  end)
end

--- The graphs that `rows` names, in that order. gann.fit shuffles with it.
---@param axis integer 1
---@param rows gann.Tensor|integer[]
---@return equivariant.Graphs
function Graphs:index(axis, rows)
  local shape, graphCount = self._shape, self:size(axis)
  local cache = shape.cache
  rows = readIntegers(OWNER .. ': the rows', rows)
  if not cache.edgeCounts then
    local owners = shape.owners:index(1, shape.sources)
    cache.edgesByGraph = handles.keep((select(2, owners:sort())))
    cache.edgeCounts = handles.keep(core.segment_sum(ones(self:edgeCount()), owners, graphCount))
  end
  local counts = shape.counts:index(1, rows)
  local nodes, owners = elementsOf(shape.counts, rows)
  local places, edgeOwners = elementsOf(cache.edgeCounts, rows)
  local edges = cache.edgesByGraph:index(1, places)
  local shifts = (counts:cumsum(1) - shape.counts:cumsum(1):index(1, rows)):index(1, edgeOwners)
  local picked = shapeOf(counts, owners, shape.sources:index(1, edges) + shifts, shape.targets:index(1, edges) + shifts)
  return derive(self, picked, pick(self, self.features, self:nodeCount(), nodes),
    pick(self, self.edge_features, self:edgeCount(), edges))
end

local function joinFeatures(parts, field, counter)
  local lists, joined = {}, {}
  for i, part in ipairs(parts) do
    lists[i] = nested.list(part[field])
    errors.check(#lists[i] == #lists[1], '%s.join: graph 1 has %d tensors as %s, but graph %d has %d', OWNER,
      #lists[1], field, i, #lists[i])
  end
  for n, first in ipairs(lists[1]) do
    local pieces = {}
    for i, part in ipairs(parts) do
      if counter(part) > 0 then pieces[#pieces + 1] = split(part, field, lists[i][n], counter(part)) end
    end
    joined[n] = pieces[1] and stack(gann.cat(pieces, 2)) or first
  end
  return nested.fill(parts[1][field], joined)
end

--- One batch from a list of them, in each of which the nodes are numbered from 1.
---@param parts equivariant.Graphs[]
---@return equivariant.Graphs
function Graphs.join(parts)
  errors.check(#check.list(OWNER .. '.join: the parts', parts) > 0, '%s.join: needs some graphs', OWNER)
  local counts, sources, targets, before = {}, {}, {}, 0
  for i, part in ipairs(parts) do
    if not (class.isInstance(part, Graphs) and part.algebra == parts[1].algebra) then
      check.refuse(('%s.join: part %d'):format(OWNER, i), 'graphs of the same algebra', part)
    end
    counts[i], sources[i], targets[i] = part._shape.counts, part._shape.sources + before, part._shape.targets + before
    before = before + part:nodeCount()
  end
  local all = gann.cat(counts, 1)
  return derive(parts[1], shapeOf(all, (unroll(all)), gann.cat(sources, 1), gann.cat(targets, 1)),
    joinFeatures(parts, 'features', Graphs.nodeCount), joinFeatures(parts, 'edge_features', Graphs.edgeCount))
end

--- The same graphs with their floating features in a dtype, and all features on a device. Nil changes nothing.
---@param dtype? gann.Dtype
---@param device? gann.Device
---@return equivariant.Graphs
function Graphs:to(dtype, device)
  local function place(x) return x:to(x:isFloating() and dtype or nil, device) end
  return self:withFeatures(nested.map(self.features, place), nested.map(self.edge_features, place))
end

--- With float32 features.
---@return equivariant.Graphs
function Graphs:float() return self:to('float32') end

--- With float64 features.
---@return equivariant.Graphs
function Graphs:double() return self:to('float64') end

--- With its features on the CPU.
---@return equivariant.Graphs
function Graphs:cpu() return self:to(nil, 'cpu') end

--- With its features on the GPU.
---@return equivariant.Graphs
function Graphs:cuda() return self:to(nil, 'cuda') end

return { Graphs = Graphs }
