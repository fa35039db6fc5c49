-- Whole circuits. Their structure is a buffer, so it is saved and loaded with the parameters.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local leaves = require 'gann.spn.leaves'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local stack = require 'gann.spn.stack'

local REQUIRED = options.REQUIRED

---@class spn
local spn = {}

---@class spn.Circuit: nn.Module
---@field leaves spn.Layer
---@field dropout number
---@field leaf_dropout number
---@field structureName string
---@field describeCircuit fun(self: any, groups: ffi.cdata*, count: integer, dropout: number): ffi.cdata*
---@field _sums string[] the names of the logits
---@field _circuits? table[] see stack.cached
local Circuit = Module.class('spn.Circuit')
Circuit.dropout, Circuit.leaf_dropout = 0, 0
fields.fix(Circuit, 'in_features', 'depth', 'repetitions', 'sums', 'classes', 'hidden', 'leaf',
  'regions', 'channels', 'height', 'width', 'colours')

--- The compiled circuit and its parameters.
---@param withDropout boolean
---@return ffi.cdata* circuit, gann.Tensor[] parameters
function Circuit:compile(withDropout)
  self:buildFor()
  stack.checkPlain(self.className, self.leaves)
  local groups, count, parameters = stack.leavesOf(self.leaves)
  for _, name in ipairs(self._sums) do parameters[#parameters + 1] = self[name] end
  local dropout = withDropout and self.dropout or 0
  local key = stack.keyOf(groups) .. dropout
  local function make() return self:describeCircuit(groups, count, dropout) end
  if not core.circuit_matches(stack.cached(self, key, make), self[self.structureName]) then self._circuits = nil end
  return stack.cached(self, key, make), parameters
end

function Circuit:updateOutput(input)
  local circuit, parameters = self:compile(self.train)
  check.tensor(self.className .. ': the input', input)
  local hidden = self.leaf_dropout + (1 - self.leaf_dropout) * self.leaves.dropout -- either may hide a cell
  return core.spn_forward(circuit, parameters, #parameters, input, self.train and hidden or 0)
end

---@class spn.RatSpnOptions
---@field in_features integer
---@field depth integer how many times the features are halved
---@field repetitions integer how many random orders of them are mixed
---@field sums integer for each inner region
---@field leaves integer for each feature in each repetition
---@field classes? integer 1 by default
---@field leaf? spn.LeafChoice|spn.LeafChoice[] 'Normal' by default
---@field dropout? number for the sums
---@field leaf_dropout? number

--- A random and tensorised sum-product network. `forward` gives log p(x | class), (batch, classes).
---@class spn.RatSpn: spn.Circuit
---@field order gann.Tensor
---@field _regions {depth: integer, sums: integer, classes: integer}
---@overload fun(options: spn.RatSpnOptions): spn.RatSpn
local RatSpn = Module.class('spn.RatSpn', Circuit)
RatSpn.structureName = 'order'
spn.RatSpn = RatSpn

function RatSpn:init(given)
  local chosen = options.read(self.className, given, {
    in_features = REQUIRED, depth = REQUIRED, repetitions = REQUIRED, sums = REQUIRED, leaves = REQUIRED,
    classes = 1, leaf = 'Normal', dropout = 0, leaf_dropout = 0,
  })
  for _, name in ipairs { 'in_features', 'depth', 'repetitions', 'classes' } do stack.size(self, chosen, name) end
  for _, name in ipairs { 'sums', 'leaves' } do stack.size(self, chosen, name, 2 ^ 12) end
  local features, depth, repetitions = chosen.in_features, chosen.depth, chosen.repetitions
  errors.check(features * repetitions <= 2 ^ 24, 'spn.RatSpn: in_features times repetitions may be at most 2^24')
  self.dropout, self.leaf_dropout = stack.rate(self, chosen, 'dropout'), stack.rate(self, chosen, 'leaf_dropout')
  self._regions, self._sums = { depth = depth, sums = chosen.sums, classes = chosen.classes }, {}
  self.leaves = leaves.choose(chosen.leaf, repetitions * chosen.leaves, features)
  self:addBuffer('order', (select(2, gann.zeros(repetitions, features):double():uniform():sort(2))))
  self:compile(false) -- which refuses what does not fit, before any logits are made

  for height = 1, depth do
    local inputs = (height == 1 and chosen.leaves or chosen.sums) ^ 2
    local shape = height < depth and { repetitions * 2 ^ (depth - height), inputs, chosen.sums }
      or { 1, repetitions * inputs, chosen.classes }
    self._sums[height] = 'logits' .. height
    self:addParameter(self._sums[height], gann.randn(shape))
  end
end

function RatSpn:describeCircuit(groups, count, dropout)
  local regions = ffi.new('gann_spn_regions', self._regions) --[[@as any]]
  regions.dropout = dropout
  return core.circuit_of_regions(groups, count, regions, self.order)
end

-- A state starts by passing itself on half of the time, so that it can carry far.
local function addTransitions(tree, count, states, classes)
  local noise = gann.rand(count, states, states):add(1e-3)
  tree:addParameter('transitions', noise:cdiv(noise:sum(2)):add(gann.eye(states)):log())
  tree:addParameter('prior', gann.zeros(1, states, classes))
end

--- A tree with a variable of `hidden` states above each feature; `spn.hclt` learns one. `parents[i]` is
--- the feature above feature i, and 0 for the first. It starts as a chain, a hidden Markov model.
---@class spn.HiddenTree: spn.Circuit
---@field parents gann.Tensor
---@field prior gann.Tensor
---@overload fun(options: {in_features: integer, hidden: integer, leaf: any?}): spn.HiddenTree
local HiddenTree = Module.class('spn.HiddenTree', Circuit)
HiddenTree.structureName = 'parents'
HiddenTree._sums = { 'transitions', 'prior' }
spn.HiddenTree = HiddenTree
fields.fix(HiddenTree, 'dropout')

function HiddenTree:init(given)
  local chosen = options.read(self.className, given, { in_features = REQUIRED, hidden = REQUIRED, leaf = 'Bernoulli' })
  local features, hidden = stack.size(self, chosen, 'in_features'), stack.size(self, chosen, 'hidden', 2 ^ 12)
  self.leaves = leaves.choose(chosen.leaf, hidden, features)
  self:addBuffer('parents', gann.range(0, features - 1, 1, 'int64'))
  self:compile(false)
  addTransitions(self, features - 1, hidden, 1)
end

function HiddenTree:describeCircuit(groups, count) return core.circuit_of_tree(groups, count, self.parents) end

---@class spn.RegionTreeOptions
---@field regions table a list of features, by number, and of smaller regions: {{1, 2}, {3, {4, 5}}}
---@field channels integer the distributions over each region
---@field classes? integer 1 by default
---@field leaf? spn.LeafChoice|spn.LeafChoice[] 'Normal' by default

--- A circuit on a tree of regions. Each region multiplies its parts channel by channel, and mixes the products anew.
--- `forward` gives log p(x | class), (batch, classes).
---@class spn.RegionTree: spn.Circuit
---@field parents gann.Tensor the parent of each region, breadth first, and then the region of each feature
---@field _classes integer
---@overload fun(options: spn.RegionTreeOptions): spn.RegionTree
local RegionTree = Module.class('spn.RegionTree', Circuit)
RegionTree.structureName = 'parents'
RegionTree._sums = HiddenTree._sums
spn.RegionTree = RegionTree
fields.fix(RegionTree, 'dropout')

-- The `parents` of some nested lists, and the number of regions.
local function listRegions(owner, root)
  local regions, parents, homes, seen, features = { root }, { 0 }, {}, {}, 0
  for number, region in ipairs(regions) do
    errors.check(#check.list(owner .. ': a region', region) > 0, '%s: a region is empty', owner)
    errors.check(not seen[region], '%s: a region occurs twice', owner)
    seen[region] = true
    for _, part in ipairs(region) do
      if type(part) == 'table' then
        regions[#regions + 1], parents[#regions + 1] = part, number
      else
        errors.check(not homes[check.integer(owner .. ': a feature', part, 1)], '%s: feature %d occurs twice', owner,
          part)
        homes[part], features = number, features + 1
      end
    end
  end
  for feature = 1, features do
    parents[#regions + feature] = errors.check(homes[feature], '%s: no region has feature %d', owner, feature)
  end
  return parents, #regions
end

local function growRegions(tree, regions, chosen)
  local parents, count = listRegions(tree.className, regions)
  local channels = stack.size(tree, chosen, 'channels', 2 ^ 12)
  tree._classes = stack.size(tree, chosen, 'classes')
  tree.leaves = leaves.choose(chosen.leaf, channels, #parents - count)
  tree:addBuffer('parents', gann.LongTensor(parents))
  tree:compile(false)
  addTransitions(tree, count - 1, channels, tree._classes)
end

function RegionTree:init(given)
  local chosen = options.read(self.className, given,
    { regions = REQUIRED, channels = REQUIRED, classes = 1, leaf = 'Normal' })
  growRegions(self, chosen.regions, chosen)
end

function RegionTree:describeCircuit(groups, count)
  return core.circuit_of_region_tree(groups, count, self.parents, self._classes)
end

---@class spn.QuadTreeOptions
---@field height integer
---@field width integer
---@field colours? integer 1 by default
---@field channels integer this and the rest are as for `RegionTree`
---@field classes? integer
---@field leaf? spn.LeafChoice|spn.LeafChoice[]

--- A `RegionTree` that quarters an image down to its pixels. Rows are images of (colours, height, width), flattened.
---@class spn.QuadTree: spn.RegionTree
---@overload fun(options: spn.QuadTreeOptions): spn.QuadTree
local QuadTree = Module.class('spn.QuadTree', RegionTree)
spn.QuadTree = QuadTree

-- The runs {first, length} that halve one.
local function halves(run)
  local half = math.ceil(run[2] / 2)
  return run[2] == 1 and { run } or { { run[1], half }, { run[1] + half, run[2] - half } }
end

function QuadTree:init(given)
  local chosen = options.read(self.className, given,
    { height = REQUIRED, width = REQUIRED, colours = 1, channels = REQUIRED, classes = 1, leaf = 'Normal' })
  local height, width = stack.size(self, chosen, 'height'), stack.size(self, chosen, 'width')
  errors.check(height * width * stack.size(self, chosen, 'colours') <= 2 ^ 20,
    'spn.QuadTree: an image may have at most 2^20 values')
  local function region(rows, columns)
    local parts = {}
    if rows[2] * columns[2] == 1 then
      for colour = 1, chosen.colours do parts[colour] = ((colour - 1) * height + rows[1] - 1) * width + columns[1] end
      return parts
    end
    for _, upper in ipairs(halves(rows)) do
      for _, left in ipairs(halves(columns)) do parts[#parts + 1] = region(upper, left) end
    end
    return parts
  end
  growRegions(self, region({ 1, height }, { 1, width }), chosen)
end

return spn
