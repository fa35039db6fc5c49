-- The tree layers. Each takes a packed batch, or padded vertices and edges, and answers in the form
-- that it was given; the pooling gives a tensor either way.
local batch = require 'gann.tree.batch'
local chain = require 'gann.nn.chain'
local check = require 'gann.check'
local Container = require('gann.nn.container').Container
local core = require 'gann.core'
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

local C = core.C

---@class tree
local tree = {}

local function checkModule(what, value)
  if not Module.isModule(value) then check.refuse(what, 'a module', value) end
  return value
end

-- Returns layer:compute(trees), packing padded input first and padding the result again.
local function runPacked(layer, input, edges)
  if batch.isBatch(input) then return layer:compute(input) end
  if type(input) == 'table' and #input == 2 then input, edges = input[1], input[2] end
  if not (handles.isTensor(input) and handles.isTensor(edges)) then
    errors.raise('%s takes a tree.batch, or vertices and edges, not %s%s', layer.className, check.show(input),
      handles.isTensor(input) and ' alone; BinaryTreeSequential passes the edges from layer to layer' or '')
  end
  local output = layer:compute(batch.pack(input, edges))
  return batch.isBatch(output) and core.tree_pad(output.features, output.forest) or output
end

-- A batch's rows, for a layer whose channels are an axis of `parameter`. An empty list of trees had
-- no node to learn its own from.
local function rowsOf(trees, parameter, axis)
  if trees.features:nElement() > 0 then return trees.features end
  errors.check(not trees.tokens or trees:size() == 0,
    'the nodes have tokens and no features; start with a tree.Embedding')
  if trees:size() > 0 then return trees.features end
  return trees.features:view(0, parameter:size(axis))
end

---@class tree.Layer: nn.Module
---@field compute fun(self: any, trees: tree.Batch): tree.Batch|gann.Tensor
local Layer = Module.class('tree.Layer')
Layer.updateOutput = runPacked

--- Convolves each node with its children: BinaryTreeConv(inputs, outputs).
---@class tree.BinaryTreeConv: tree.Layer
---@field weight gann.Tensor (outputs, inputs, 3), for the node, its left child and its right child
---@field bias? gann.Tensor
---@overload fun(inputs: integer, outputs: integer, settings?: {bias: boolean}): tree.BinaryTreeConv
local Conv = Module.class('tree.BinaryTreeConv', Layer)
tree.BinaryTreeConv = Conv

---@param inputs integer channels
---@param outputs integer channels
---@param settings? {bias: boolean}
function Conv:init(inputs, outputs, settings)
  check.integer('BinaryTreeConv: the input channels', inputs, 1)
  check.integer('BinaryTreeConv: the output channels', outputs, 1)
  local hasBias = options.read('BinaryTreeConv', settings, { bias = true }).bias
  local bound = 1 / math.sqrt(3 * inputs)
  self:addParameter('weight', gann.Tensor(outputs, inputs, 3):uniform(-bound, bound))
  if hasBias then self:addParameter('bias', gann.Tensor(outputs):uniform(-bound, bound)) end
end

function Conv:compute(trees)
  self:buildFor(trees)
  return trees:withFeatures(core.tree_conv(rowsOf(trees, self.weight, 2), trees.forest, self.weight, self.bias))
end

--- Gives each node the learned vector of its token, followed by any features that it has: Embedding(tokens, channels).
---@class tree.Embedding: tree.Layer
---@field weight gann.Tensor (tokens, channels)
---@overload fun(tokens: integer, channels: integer): tree.Embedding
local Embedding = Module.class('tree.Embedding', Layer)
tree.Embedding = Embedding

---@param tokens integer how many there are
---@param channels integer
function Embedding:init(tokens, channels)
  self:addParameter('weight', gann.randn(check.integer('tree.Embedding: the number of tokens', tokens, 1),
    check.integer('tree.Embedding: the channels', channels, 1)))
end

function Embedding:compute(trees)
  self:buildFor(trees)
  local tokens = trees:size() == 0 and gann.LongTensor(0):to(nil, self.weight:device()) or trees.tokens
  local rows = self.weight:index(1, errors.check(tokens, 'tree.Embedding: the nodes have no token'))
  return trees:withFeatures(trees.features:size(2) == 0 and rows or gann.cat({ rows, trees.features }, 2))
end

--- Applies a module to every node, as rows of (nodes, channels): BinaryTreeActivation(nn.LeakyReLU()).
---@class tree.BinaryTreeActivation: tree.Layer
---@field activation nn.Module
---@overload fun(activation: nn.Module): tree.BinaryTreeActivation
local Activation = Module.class('tree.BinaryTreeActivation', Layer)
tree.BinaryTreeActivation = Activation

---@param activation nn.Module
function Activation:init(activation)
  self.activation = checkModule('BinaryTreeActivation: the activation', activation)
end

function Activation:compute(trees)
  local output = chain.runChild('activation', self.activation, trees.features)
  check.tensor("BinaryTreeActivation: the module's output", output)
  errors.check(output:dim() == 2 and output:size(1) == trees:nodeCount(),
    'BinaryTreeActivation: the module must give a row for each of %d nodes, not %s', trees:nodeCount(), output:size())
  return trees:withFeatures(output)
end

fusion.declare(Activation, 'treeActivation')

function Activation:addStep(steps, trees) return fusion.join(self.activation, 'activation', steps, trees) end

---@class tree.NormOptions
---@field eps? number added to the deviation; 1e-5 by default
---@field frozen? boolean keeps gamma and beta from learning

---@class tree.Norm: tree.Layer
---@field kind integer
---@field eps number
---@field gamma gann.Tensor
---@field beta gann.Tensor
local Norm = Module.class('tree.Norm', Layer)

---@param channels integer
---@param settings? tree.NormOptions
function Norm:init(channels, settings)
  check.integer(self.className .. ': the channels', channels, 1)
  local chosen = options.read(self.className, settings, { eps = 1e-5, frozen = false })
  self.eps, self.frozen = check.number(self.className .. ': eps', chosen.eps, 0), chosen.frozen
  self:addParameter('gamma', gann.ones(channels))
  self:addParameter('beta', gann.zeros(channels))
end

local function normalise(self, trees, slope)
  self:buildFor(trees)
  local rows = rowsOf(trees, self.gamma, 1)
  local output = core.tree_norm(rows, trees.forest, self.gamma, self.beta, self.kind, self.eps, slope)
  return trees:withFeatures(output)
end

function Norm:compute(trees) return normalise(self, trees, 1) end

fusion.declare(Norm, 'treeNorm')

function Norm:addStep(steps, trees)
  steps.runner = self
  return batch.isBatch(trees)
end

function Norm:runSteps(steps, trees) return normalise(self, trees, steps.slope or 1) end

--- Normalises each channel within each tree: BinaryTreeInstanceNorm(channels, {eps =, frozen =}).
---@class tree.BinaryTreeInstanceNorm: tree.Norm
---@overload fun(channels: integer, settings?: tree.NormOptions): tree.BinaryTreeInstanceNorm
tree.BinaryTreeInstanceNorm = Module.class('tree.BinaryTreeInstanceNorm', Norm)
tree.BinaryTreeInstanceNorm.kind = C.GANN_TREE_INSTANCE_NORM

--- Normalises all the values of each tree together: BinaryTreeLayerNorm(channels, {eps =, frozen =}).
---@class tree.BinaryTreeLayerNorm: tree.Norm
---@overload fun(channels: integer, settings?: tree.NormOptions): tree.BinaryTreeLayerNorm
tree.BinaryTreeLayerNorm = Module.class('tree.BinaryTreeLayerNorm', Norm)
tree.BinaryTreeLayerNorm.kind = C.GANN_TREE_LAYER_NORM

local POOLINGS = {
  max = C.GANN_TREE_MAX_POOL, avg = C.GANN_TREE_AVERAGE_POOL, sum = C.GANN_TREE_SUM_POOL, root = C.GANN_TREE_ROOT_POOL,
}

--- Reduces each tree to one vector, (trees, channels): BinaryTreeAdaptivePooling('max'), 'avg', 'sum' or 'root'.
---@class tree.BinaryTreeAdaptivePooling: tree.Layer
---@field kind integer
---@overload fun(kind?: 'max'|'avg'|'sum'|'root'): tree.BinaryTreeAdaptivePooling
local Pooling = Module.class('tree.BinaryTreeAdaptivePooling', Layer)
tree.BinaryTreeAdaptivePooling = Pooling

---@param kind? 'max'|'avg'|'sum'|'root' 'max' by default
function Pooling:init(kind) self.kind = check.choice('BinaryTreeAdaptivePooling: the kind', kind or 'max', POOLINGS) end

function Pooling:compute(trees) return core.tree_pool(trees.features, trees.forest, self.kind) end

--- Runs tree layers in turn, packing padded input once. Any layers may follow the pooling.
---@class tree.BinaryTreeSequential: nn.Container
---@overload fun(...: nn.Module): tree.BinaryTreeSequential
local Sequential = Module.class('tree.BinaryTreeSequential', Container)
Sequential.updateOutput = runPacked
tree.BinaryTreeSequential = Sequential

function Sequential:compute(trees) return chain.run(self.modules, trees) end

--- Encodes each tree as a vector with `btcnn`, and feeds that to `fcnn`: BinaryTreeRegressor(btcnn, fcnn).
---@class tree.BinaryTreeRegressor: tree.Layer
---@field btcnn nn.Module
---@field fcnn nn.Module
---@overload fun(btcnn: nn.Module, fcnn: nn.Module): tree.BinaryTreeRegressor
local Regressor = Module.class('tree.BinaryTreeRegressor', Layer)
tree.BinaryTreeRegressor = Regressor

---@param btcnn nn.Module tree layers that end with a pooling
---@param fcnn nn.Module
function Regressor:init(btcnn, fcnn)
  self.btcnn = checkModule('BinaryTreeRegressor: btcnn', btcnn)
  self.fcnn = checkModule('BinaryTreeRegressor: fcnn', fcnn)
end

function Regressor:compute(trees)
  local encoded = chain.runChild('btcnn', self.btcnn, trees)
  errors.check(not batch.isBatch(encoded), 'BinaryTreeRegressor: btcnn must end with a BinaryTreeAdaptivePooling')
  return chain.runChild('fcnn', self.fcnn, encoded)
end

return tree
