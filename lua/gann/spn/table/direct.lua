-- A column of numbers or dates under a leaf that the user chose, such as a Normal or a Poisson. The leaf gets the
-- values themselves, less a centre if it has a location.
local Column = require 'gann.data.column'
local errors = require 'gann.errors'
local grid = require 'gann.spn.table.grid'
local leaves = require 'gann.spn.leaves'

local CENTRED = { Normal = true, Cauchy = true }
local COUNTING = { Bernoulli = true, Binomial = true, Poisson = true }

---@class spn.DirectCoding: spn.Coding
---@field choice spn.LeafChoice
---@field centre number
---@field least number no draw is lower

local direct = { view = grid.view, toNumber = grid.toNumber }

---@param coding spn.DirectCoding
---@param column data.Column
---@param distinct gann.Tensor its finite values, in order
function direct.fit(coding, column, distinct)
  local least, place = leaves.choose(coding.choice, 1, 1):double()(distinct:unsqueeze(2)):view(-1):min(1)
  errors.check(least:item() > -math.huge or CENTRED[coding.leaf],
    "spn.TableModel: '%s' has the value %.15g, which a %s cannot give",
    coding.name, distinct[place:item()], coding.leaf)
  grid.fit(coding, column, distinct)
  if COUNTING[coding.leaf] then coding.origin, coding.step = 0, 1 end
  coding.centre = CENTRED[coding.leaf] and distinct[math.ceil(distinct:size(1) / 2)] or 0
  coding.least = distinct[1] >= 0 and 0 or -math.huge
end

---@param coding spn.DirectCoding
---@return spn.LeafChoice
function direct.leaf(coding) return coding.choice end

---@param coding spn.DirectCoding
---@param column data.Column
---@return gann.Tensor
function direct.encode(coding, column) return grid.cells(column) - coding.centre end

---@param column data.Column
---@return gann.Tensor
function direct.logDensities(_, column) return column:cells():zero() end

---@param coding spn.DirectCoding
---@param means gann.Tensor
---@return data.Column
function direct.estimate(coding, means) return grid.columnOfMeans(coding, means:view(-1)) end

---@param coding spn.DirectCoding
---@param draws gann.Tensor
---@return data.Column
function direct.decode(coding, draws)
  return Column.ofValues(coding.name, grid.snap(coding, draws + coding.centre):cmax(coding.least), coding.spelling)
end

---@param coding spn.DirectCoding
---@param wanted spn.Interval[]
---@return spn.Interval[]
function direct.intervals(coding, wanted)
  local intervals = {}
  for i, interval in ipairs(wanted) do
    local low, high = grid.widen(coding, interval)
    intervals[i] = { low - coding.centre, high - coding.centre }
  end
  return intervals
end

return direct
