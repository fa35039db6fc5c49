-- Hidden Chow-Liu trees: a structure and starting values, learned from data.
local circuits = require 'gann.spn.circuits'
local core = require 'gann.core'
local em = require('gann.spn.em').em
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
  leaf:to(like.logits:dtype(), x:device()).logits:zero()
  local circuit, parameters = stack.compile(start.independent(leaf), false)
  steps.update(circuit, parameters, x, nil, 1, 0)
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

local function learnTree(x, chosen)
  local leaf = chosen.leaf or discreteLeaf(x)
  local model = circuits.HiddenTree { in_features = x:size(2), hidden = chosen.hidden, leaf = leaf }
  model:to(x:isFloating() and x:dtype() or nil, x:device())
  model.parents:copy(core.spn_chow_liu(x))
  if not chosen.leaf and model.leaves.categories then ruleOutAbsent(model.leaves, x) end

  -- The states start as the components of a mixture, so that they mean the same all over the tree.
  local mixture = start.exports.initialize(nn.Sequential(unpack(start.independent(model.leaves))), x)
  local root = layers.Sum { in_features = 1, in_channels = chosen.hidden, out_channels = 1 }
  root:to(model.prior:dtype(), x:device()).logits:zero()
  em(mixture:add(root), x, { epochs = 10 })
  return model
end

--- A hidden Chow-Liu tree for the data, ready for `spn.em`. Its leaves are Bernoulli or Categorical, with each
--- column's own categories, unless `leaf` names others.
---@param x gann.Tensor
---@param given? {hidden: integer?, leaf: any?}
---@return spn.HiddenTree
function spn.hclt(x, given)
  local chosen = options.read('spn.hclt', given, { hidden = 24, leaf = options.NONE })
  return gann.noGrad(learnTree, steps.checkRows('spn.hclt', 'the data', x), chosen)
end

return spn
