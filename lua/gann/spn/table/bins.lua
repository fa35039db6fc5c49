-- A column of numbers or dates as a variable of a circuit: the bin that a value falls in. Bins are narrow where the
-- values crowd, and a common value has one to itself, so one leaf serves skewed amounts, counts and columns of zeros.
local Column = require 'gann.data.column'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local grid = require 'gann.spn.table.grid'
local spellings = require 'gann.data.spellings'

local MOST_CATEGORIES = 1024
local SMOOTH_SCALE, SHARP_SCALE, SPIKE = 0.6, 0.1, 0.05

---@class spn.BinCoding: spn.Coding
---@field categories integer the number of bins; the tensors are float64, with an entry for each
---@field lows gann.Tensor the least value that it draws
---@field highs gann.Tensor and the largest
---@field means gann.Tensor
---@field counts gann.Tensor
---@field borders gann.Tensor one fewer: where each bin but the first starts to take values
---@field starts gann.Tensor this and the next: the span over which its probability is a density
---@field ends gann.Tensor
---@field labels? string[] for a Categorical, the text of each value
---@field isSpiky boolean some bin differs from its neighbours' mean by over SPIKE of the rows

local bins = { view = grid.view, toNumber = grid.toNumber }

local function earlier(vector) return vector:narrow(1, 1, vector:size(1) - 1) end
local function later(vector) return vector:narrow(1, 2, vector:size(1) - 1) end

-- Whether each distinct value starts a bin. Bins are equally wide by the mean of three measures: the share of the rows,
-- the share of the range, and between them the root of the two, which no heavy tail can crowd out.
local function findStarts(distinct, counts, wanted)
  local gaps, masses = later(distinct) - earlier(distinct), later(counts) + earlier(counts)
  local both = gann.cmul(gaps / gaps:max():item(), masses):sqrt()
  local distances = gaps / gaps:sum():item() + masses / masses:sum():item() + both / both:sum():item()
  local places = gann.cat(gann.DoubleTensor { 0 }, distances:cumsum() * ((wanted - 1e-6) / 3)):floor()
  local common = counts:gt(counts:sum():item() / wanted):double()
  local starts = (later(places):ne(earlier(places)):double() + later(common) + earlier(common)):gt(0)
  return gann.cat(gann.ByteTensor { 1 }, starts)
end

-- A bin of several values reaches out by half of their spacing, since the next one may lie there.
local function setExtents(coding, distinct, owners)
  local least, most = gann.segmentMax(gann.neg(distinct), owners):neg(), gann.segmentMax(distinct, owners)
  local reach = (most - least):cdiv((gann.segmentSum(distinct:clone():fill(1), owners) - 1):cmax(1)) / 2
  coding.lows, coding.highs = least:clone(), most:clone()
  coding.borders = gann.DoubleTensor(0)
  local room = gann.DoubleTensor { coding.step > 0 and coding.step / 2 or 0.5 }
  if coding.categories > 1 then
    local halves = (later(least) - earlier(most)) / 2
    coding.borders = earlier(most) + halves
    local highs = (earlier(most) + earlier(reach)):cmin(coding.borders - coding.step / 4) -- a border is the next bin's
    earlier(coding.highs):copy(grid.snap(coding, highs, gann.floor))
    later(coding.lows):copy(grid.snap(coding, (later(least) - later(reach)):cmax(coding.borders), gann.ceil))
    room = gann.cat(halves:narrow(1, 1, 1), halves):cmin(gann.cat(halves, halves:narrow(1, halves:size(1), 1)))
  end
  -- Only the narrower of a bin's two gaps counts, so that a far outlier does not thin out its neighbour.
  coding.starts, coding.ends = least - room, most + room
end

local function findLabels(column, distinct)
  local texts, byValue, labels = spellings.unpack(column.texts), {}, {}
  for i, value in ipairs(column.values:totable()) do
    if value == value then byValue[value] = byValue[value] or texts[i] end
  end
  for i, value in ipairs(distinct:totable()) do labels[i] = byValue[value] end
  return labels
end

---@param coding spn.BinCoding
---@param column data.Column
---@param distinct gann.Tensor its finite values, in order
---@param counts gann.Tensor
---@param wanted integer about how many bins to make
function bins.fit(coding, column, distinct, counts, wanted)
  grid.fit(coding, column, distinct)
  if coding.leaf == 'Categorical' then
    errors.check(distinct:size(1) <= MOST_CATEGORIES, "spn.TableModel: '%s' has %d values, but a Categorical takes %d",
      coding.name, distinct:size(1), MOST_CATEGORIES)
    wanted, coding.labels = MOST_CATEGORIES, findLabels(column, distinct)
  end
  local owners = distinct:size(1) <= wanted and gann.range(1, distinct:size(1), 1, 'int64')
    or findStarts(distinct, counts, wanted):long():cumsum()
  local rows = gann.segmentSum(counts, owners)
  coding.categories, coding.counts = rows:size(1), rows
  coding.means = gann.segmentSum(gann.cdiv(counts, rows:index(1, owners)):cmul(distinct), owners)
  local rises = rows:size(1) > 2 and later(rows) - earlier(rows)
  coding.isSpiky = rises and (later(rises) - earlier(rises)):abs():max():item() / 2 > SPIKE * rows:sum():item()
  setExtents(coding, distinct, owners)
end

-- A floor on a logistic's scale keeps it from learning single rows, but would blur a common value into its neighbours.
---@param coding spn.BinCoding
---@return spn.LeafChoice
function bins.leaf(coding)
  if coding.leaf ~= 'DiscreteLogistic' then return { 'Categorical', categories = coding.categories } end
  return { coding.leaf, categories = coding.categories, min_scale = coding.isSpiky and SHARP_SCALE or SMOOTH_SCALE }
end

-- Each cell's bin, from 1, and whether the leaf sees the cell.
local function place(coding, cells)
  local found = gann.searchsorted(coding.borders, cells, true)
  return found, cells:eq(coding.leaf == 'Categorical' and coding.means:index(1, found) or cells)
end

---@param coding spn.BinCoding
---@param column data.Column
---@return gann.Tensor
function bins.encode(coding, column)
  local found, seen = place(coding, grid.cells(column))
  return gann.where(seen, found:double() - 1, 0 / 0)
end

-- A bin's probability is spread over its span. Outside it, about one row's worth falls off with the square of the
-- distance.
---@param coding spn.BinCoding
---@param column data.Column
---@return gann.Tensor
function bins.logDensities(coding, column)
  local cells = grid.cells(column)
  if coding.leaf == 'Categorical' then return cells:zero() end
  local found, seen = place(coding, cells)
  local starts, ends = coding.starts:index(1, found), coding.ends:index(1, found)
  local widths, beyond = (ends - starts):cmax(2 ^ -1000), (starts - cells):cmax(cells - ends)
  local tail = gann.cdiv(beyond, widths):log1p() * 2 + coding.counts:index(1, found):log1p()
  local logs = -(gann.log(widths) + gann.where(beyond:gt(0), tail, 0))
  return gann.where(seen, logs, 0)
end

---@param coding spn.BinCoding
---@param means gann.Tensor
---@return data.Column
function bins.estimate(coding, means)
  if coding.leaf == 'Categorical' then return bins.decode(coding, means:argmax(2):view(-1):double() - 1) end
  return grid.columnOfMeans(coding, means:view(-1):clamp(coding.lows[1], coding.highs[coding.categories]))
end

---@param coding spn.BinCoding
---@param draws gann.Tensor
---@return data.Column
function bins.decode(coding, draws)
  local found = draws:long() + 1
  if coding.labels then
    local reading = { spelling = coding.spelling, values = coding.means }
    return Column.new(coding.name, spellings.pack(coding.labels), found, reading)
  end
  local lows, highs = coding.lows:index(1, found), coding.highs:index(1, found)
  local values = draws:clone():uniform():cmul(highs - lows + coding.step) + lows - coding.step / 2
  return Column.ofValues(coding.name, grid.snap(coding, values):cmax(lows):cmin(highs), coding.spelling)
end

---@param coding spn.BinCoding
---@param wanted spn.Interval[]
---@return spn.Interval[]
function bins.intervals(coding, wanted)
  local starts, ends = coding.lows - coding.step / 2, coding.highs + coding.step / 2
  local widths, shares = ends - starts, starts:clone():zero()
  for _, interval in ipairs(wanted) do
    local low, high = grid.widen(coding, interval)
    local overlap = ends:clone():cmin(high) - starts:clone():cmax(low)
    local isLone = coding.lows:eq(coding.highs) -- a single value is in or out
    local holds = gann.cmul(coding.lows:ge(low), coding.lows:le(high)):double()
    shares:add(gann.where(isLone, holds, overlap:cmax(0):cdiv(widths)))
  end
  local intervals = {}
  for bin, share in ipairs(shares:totable()) do
    local last = intervals[#intervals]
    if last and last[3] == share then last[2] = bin - 1 else intervals[#intervals + 1] = { bin - 1, bin - 1, share } end
  end
  return intervals
end

return bins
