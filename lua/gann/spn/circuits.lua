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
fields.fix(Circuit, 'in_features', 'depth', 'repetitions', 'sums', 'classes', 'hidden', 'leaf')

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

  -- A state starts by passing itself on half of the time, so that it can carry far.
  local noise = gann.rand(features - 1, hidden, hidden):add(1e-3)
  self:addParameter('transitions', noise:cdiv(noise:sum(2)):add(gann.eye(hidden)):log())
  self:addParameter('prior', gann.zeros(1, hidden, 1))
end

function HiddenTree:describeCircuit(groups, count) return core.circuit_of_tree(groups, count, self.parents) end

return spn
