-- The size of a table's circuit, and its training. All rows are learned from: in place of early stopping, the mean of
-- several trees undoes what each of them overfits.
local em = require('gann.spn.em').em
local ensembles = require 'gann.spn.ensembles'
local hclt = require('gann.spn.hclt').hclt

local recipe = {}

local FEWEST_ROWS_A_BATCH, MOST_BATCHES = 1024, 24
local WORK = 28e9 -- that the trees share, in the units of workOfTree

local function clamp(value, low, high) return math.floor(math.min(math.max(value, low), high)) end

--- About how many bins a column of numbers gets.
---@param rows integer
---@return integer
function recipe.bins(rows) return clamp(4 * rows ^ (1 / 3), 16, 96) end

-- About the nanoseconds of a fast core: for the tree, the passes over the rows, and the updates of logistic leaves.
local function workOfTree(x, leaves, hidden, epochs)
  local rows, features, bins = x:size(1), x:size(2), 0
  for _, leaf in ipairs(leaves) do bins = bins + (leaf[1] == 'DiscreteLogistic' and leaf.categories or 0) end
  local startingSteps = 10 + math.min(10 * math.ceil(rows / 256), 200)
  local steps = startingSteps + epochs * math.min(math.ceil(rows / FEWEST_ROWS_A_BATCH), MOST_BATCHES)
  return features ^ 2 * (rows / 8 + 300)
    + epochs * rows * features * hidden * (hidden / 24 + 2)
    + 120 * steps * bins * hidden
end

--- A mixture of hidden Chow-Liu trees, fitted to the variables of a table.
---@param x gann.Tensor
---@param leaves table[] a choice for each feature
---@param weights? gann.Tensor|number[]
---@param chosen spn.TableModelOptions
---@return spn.Mixture
function recipe.learn(x, leaves, weights, chosen)
  local rows = x:size(1)
  local hidden, epochs = chosen.hidden or clamp(2 * math.sqrt(rows), 2, 160), chosen.epochs or clamp(1e5 / rows, 12, 25)
  local function affordable() return WORK / workOfTree(x, leaves, hidden, epochs) end
  while not chosen.hidden and hidden > 24 and affordable() < 2 do hidden = hidden - 8 end
  while not chosen.epochs and epochs > 4 and affordable() < 2 do epochs = epochs - 1 end
  local trees = chosen.trees or clamp(affordable(), 2, 24)
  local circuit = hclt(x, { hidden = hidden, trees = trees, leaf = leaves })
  if trees == 1 then circuit = ensembles.Mixture { circuit } end
  -- The pseudocounts between two columns' states add up to two rows.
  em(circuit, x, {
    epochs = epochs, weights = weights, competition = 0, dropout = 0,
    smoothing = math.min(2 / hidden ^ 2, 0.01),
    batch_size = math.max(FEWEST_ROWS_A_BATCH, math.ceil(rows / MOST_BATCHES)),
    step = rows > FEWEST_ROWS_A_BATCH and { 0.9, 0.3 } or 1,
  })
  return circuit
end

return recipe
