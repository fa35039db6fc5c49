-- What the trees of a table's circuit expect in each cell. Their own posteriors are averaged, since the mixture's would
-- follow whichever tree likes the row best.
local gann = require 'gann.namespace'
local grid = require 'gann.spn.table.grid'
local queries = require 'gann.spn.queries'

local CHUNK_ELEMENTS = 2 ^ 22 -- of the posteriors that are held at once

--- A column's cells, in float64. A Categorical has an indicator for each category, and others have one number.
---@class spn.Estimate
---@field mean gann.Tensor (rows, 1 or categories): the cell itself where it is known
---@field variance gann.Tensor the same shape
---@field missing gann.Tensor (rows): whether the cell is not known

local estimates = {}

--- How many rows' posteriors are held at once.
---@param circuit spn.Mixture
---@param codings spn.Coding[]
---@return integer
function estimates.rowsAtOnce(circuit, codings)
  local leaves = (circuit.modules[1] --[[@as any]]).leaves
  local perRow = leaves.in_features * leaves.multiplicity
  for _, coding in ipairs(codings) do perRow = math.max(perRow, #codings * (coding.categories or 1)) end
  return math.ceil(CHUNK_ELEMENTS / perRow)
end

local function average(circuit, query, x, given)
  local like, total = circuit.modules[1].prior, nil
  local evidence = x:to(like:dtype(), like:device())
  for _, tree in ipairs(circuit.modules) do
    local own = query(tree, evidence, given)
    total = total and total:add(own) or own
  end
  return total:to('float64', 'cpu') / #circuit.modules
end

-- From the posterior of a coding's categories, (rows, categories).
local function ofPosterior(coding, posterior)
  posterior = gann.cdiv(posterior, posterior:sum(2))
  if coding.leaf == 'Categorical' then return posterior, gann.cmul(posterior, 1 - posterior) end
  local offsets = coding.means - coding.origin
  local mean = posterior * offsets:view(-1, 1)
  local squares = (offsets - mean):pow(2) + (coding.highs - coding.lows):pow(2) / 12
  return mean + coding.origin, squares:cmul(posterior):sum(2)
end

local function ofKnown(coding, column, values)
  local mean = coding.leaf == 'Categorical' and values:view(-1, 1):eq(gann.range(0, coding.categories - 1):double())
    or grid.cells(column):view(-1, 1)
  return { mean = mean:double(), variance = gann.full(mean:size(), 0, 'float64'), missing = gann.isnan(values) }
end

-- Fills in the estimates of `count` rows from `first`.
local function fill(found, circuit, codings, x, first, count)
  local holes, binned, places, most, hasDirect = {}, {}, {}, 1, false
  for i, own in pairs(found) do
    local coding, rows = codings[i], own.missing:narrow(1, first, count):nonzero():view(-1)
    if rows:nElement() > 0 then
      holes[i], places[i], hasDirect = rows, #binned + 1, hasDirect or not coding.categories
      binned[#binned + 1], most = coding.categories and coding.feature, math.max(most, coding.categories or 1)
    end
  end
  local evidence, wanted = x:narrow(1, first, count), { values = gann.range(0, most - 1), columns = binned }
  local posteriors = (#binned > 0 and average(circuit, queries.posterior, evidence, wanted)) --[[@as gann.Tensor]]
  local means = (hasDirect and average(circuit, queries.moments, evidence)) --[[@as gann.Tensor]]
  if means and means:isnan():any() then -- a Cauchy has no mean
    means = gann.where(means:isnan(), average(circuit, queries.mpe, evidence), means)
  end
  for i, rows in pairs(holes) do
    local coding, mean, variance = codings[i], found[i].mean:narrow(1, first, count), found[i].variance
    if coding.categories then
      local posterior = posteriors:select(2, places[i]):narrow(2, 1, coding.categories)
      local ownMean, ownVariance = ofPosterior(coding, posterior:index(1, rows))
      mean:indexCopy(1, rows, ownMean)
      variance:narrow(1, first, count):indexCopy(1, rows, ownVariance)
    else
      mean:indexCopy(1, rows, means:narrow(2, coding.feature, 1):index(1, rows) + coding.centre)
    end
  end
end

--- The estimates of the columns that the circuit has, by the positions of their codings.
---@param circuit spn.Mixture
---@param codings spn.Coding[]
---@param columns table<integer, data.Column> by the same positions
---@param x gann.Tensor the rows' variables, in float64
---@return table<integer, spn.Estimate>
function estimates.of(circuit, codings, columns, x)
  local found, step = {}, estimates.rowsAtOnce(circuit, codings)
  for i, coding in ipairs(codings) do
    found[i] = coding.method and ofKnown(coding, columns[i], x:select(2, coding.feature):contiguous())
  end
  for first = 1, x:size(1), step do
    gann.scope(fill, found, circuit, codings, x, first, math.min(step, x:size(1) - first + 1))
  end
  return found
end

return estimates
