-- Hidden Chow-Liu trees: a structure and starting values, learned from data.
local check = require 'gann.check'
local circuits = require 'gann.spn.circuits'
local core = require 'gann.core'
local em = require('gann.spn.em').em
local ensembles = require 'gann.spn.ensembles'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local layers = require 'gann.spn.layers'
local leaves = require 'gann.spn.leaves'
local nn = require 'gann.nn'
local options = require 'gann.options'
local stack = require 'gann.spn.stack'
local start = require 'gann.spn.start'
local steps = require 'gann.spn.steps'

---@class spn
local spn = {}

local MOST_CATEGORIES = 1024
local RULED_OUT = -60 -- a logit that EM leaves alone until a row has its category
-- About so many rows, counting repeats, fit the states' starting values. Longer fits differ more, as a mixture needs.
local STARTING_ROWS, STARTING_ROWS_IN_A_MIXTURE, MOST_STARTING_EPOCHS = 50000, 200000, 20
local STAYING_ODDS = 9 -- at the start, that a state passes itself on along an edge
local SHARE_FOR_A_TREE = 0.25 -- of the rows, from which each of several trees is found

local function discreteLeaf(x)
  local observed = gann.where(x:eq(x), x, 0)
  local least, most = observed:min():item(), observed:max():item()
  errors.check(least >= 0 and most < MOST_CATEGORIES and gann.floor(observed):equal(observed),
    'spn.hclt: the data must be whole numbers from 0 to %d, unless `leaf` names other leaves', MOST_CATEGORIES - 1)
  return most <= 1 and 'Bernoulli' or { 'Categorical', categories = most + 1 }
end

-- How many rows have each category, (features, 1, categories): from one step of EM on a leaf of one channel.
local function countCategories(like, x)
  local leaf = leaves.choose({ 'Categorical', categories = like.categories }, 1, x:size(2))
  leaf:to(like.logits:dtype(), x:device())
  leaf.logits:zero()
  local learner = steps.learner(stack.compile(start.independent(leaf), false))
  learner:update({ x = x }, 1, 0)
  learner:finish()
  return gann.exp(leaf.logits):cmul(x:eq(x):sum(1):typeAs(leaf.logits):view(-1, 1, 1)):round()
end

-- Gives each column its own categories. Those above its largest value are ruled out. So are the others that it
-- lacks, unless some value occurs just once, which is the sign that more are still unseen (Good-Turing).
local function ruleOutAbsent(categorical, x)
  local counts = countCategories(categorical, x)
  local function flag(mask) return mask:typeAs(counts) end
  local seen = flag(counts:gt(0))
  local kinds = seen:sum(3)
  local closed = flag((flag(seen:cumsum(3):eq(kinds)) + flag(counts:eq(1):sum(3):eq(0))):gt(0))
  local absent = (1 - seen):cmul(closed):cmul(flag(kinds:gt(0)))
  categorical.logits:copy((absent * RULED_OUT):expandAs(categorical.logits))
end

local function someRows(x, count)
  return count < x:size(1) and x:index(1, gann.randperm(x:size(1)):narrow(1, 1, count)) or x
end

-- The mean of several trees can afford more states than one, which would overfit.
local function countStates(rows, trees)
  return trees == 1 and 24 or math.min(math.max(8 * math.floor(math.sqrt(rows) / 12), 8), 64)
end

-- The states start as the components of a mixture, and seldom change along an edge. So they mean the same all over the
-- tree, and it starts near that mixture.
local function startAsMixture(model, x, rows)
  local hidden = model.prior:size(2)
  local mixture = start.exports.initialize(nn.Sequential(unpack(start.independent(model.leaves))), x)
  local root = layers.Sum { in_features = 1, in_channels = hidden, out_channels = 1 }
  root:to(model.prior:dtype(), x:device())
  root.logits:zero()
  em(mixture:add(root), someRows(x, rows), { epochs = math.min(MOST_STARTING_EPOCHS, math.ceil(rows / x:size(1))) })
  model.transitions:add(gann.eye(hidden):to(model.prior:dtype(), x:device()) * math.log(STAYING_ODDS))
end

-- `all` has the rows of every class, and `x` those that this tree is for.
local function learnTree(x, all, chosen)
  local hidden = chosen.hidden == nil and countStates(x:size(1), chosen.trees) or chosen.hidden
  local model = circuits.HiddenTree { in_features = x:size(2), hidden = hidden, leaf = chosen.leaf }
  model:to(x:isFloating() and x:dtype() or nil, x:device())
  model.parents:copy(core.spn_chow_liu(chosen.trees > 1 and someRows(x, math.ceil(SHARE_FOR_A_TREE * x:size(1))) or x))
  if chosen.rulesOut and model.leaves.categories then ruleOutAbsent(model.leaves, all) end

  startAsMixture(model, x, chosen.trees > 1 and STARTING_ROWS_IN_A_MIXTURE or STARTING_ROWS)
  return model
end

local function learnTrees(x, all, chosen)
  local trees = {}
  for i = 1, chosen.trees do trees[i] = gann.scope(learnTree, x, all, chosen) end
  return #trees > 1 and ensembles.Mixture(trees) or trees[1]
end

local function learnClasses(x, classes, chosen)
  check.tensor('spn.hclt: class', classes)
  errors.check(classes:dtype() == 'int64' and classes:nElement() == x:size(1) and classes:min():item() >= 1,
    'spn.hclt: class must hold an int64 class from 1 for each of the %d rows', x:size(1))
  local members = {}
  for class = 1, classes:max():item() do
    local own = classes:reshape(-1):eq(class):nonzero():view(-1)
    errors.check(own:nElement() > 0, 'spn.hclt: no row has the class %d', class)
    members[class] = learnTrees(x:index(1, own), x, chosen)
  end
  return ensembles.PerClass(members)
end

---@class spn.HcltOptions
---@field hidden? integer the states above each feature: 24, or for several trees, more as the rows allow
---@field leaf? spn.LeafChoice|spn.LeafChoice[]
---@field trees? integer for a `Mixture` of so many, each found on a random part of the rows
---@field class? gann.Tensor the class of each row, for a `PerClass` of circuits

--- A hidden Chow-Liu tree for the data, ready for `spn.em`. Its leaves are Bernoulli or Categorical, with each
--- column's own categories, unless `leaf` names others.
---@param x gann.Tensor
---@param given? spn.HcltOptions
---@return spn.HiddenTree|spn.Mixture|spn.PerClass
function spn.hclt(x, given)
  local chosen = options.read('spn.hclt', given, { hidden = options.NONE, leaf = options.NONE, trees = 1,
    class = options.NONE })
  check.integer('spn.hclt: trees', chosen.trees, 1, 2 ^ 12)
  x = steps.checkRows('spn.hclt', 'the data', x)
  chosen.rulesOut, chosen.leaf = not chosen.leaf, chosen.leaf or gann.scope(discreteLeaf, x)
  if chosen.class then return gann.noGrad(learnClasses, x, chosen.class, chosen) end
  return gann.noGrad(learnTrees, x, x, chosen)
end

return spn
