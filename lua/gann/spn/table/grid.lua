-- What the codings of numbers and dates share. A column's values lie on a grid, origin + step n for whole n, as its
-- decimals and their common divisor tell. Values with too many digits for that have the step 0.
local check = require 'gann.check'
local Column = require 'gann.data.column'
local conditions = require 'gann.spn.conditions'
local gann = require 'gann.namespace'
local spellings = require 'gann.data.spellings'

local grid = {}

local SLACK = 1e-4 -- of a step, for rounding errors
local FINEST = 1e254 -- decimals are counted up to 255, so values on a finer grid would round together
local EXTRA_DECIMALS = 3 -- that a mean is written with

local function commonDivisor(wholes)
  local divisor = wholes:min():item()
  while true do
    local rests = wholes % divisor
    if rests:max():item() == 0 then return divisor end
    wholes = gann.cat(rests:maskedSelect(rests:gt(0)), gann.DoubleTensor { divisor })
    divisor = wholes:min():item()
  end
end

--- Gives a coding its `spelling`, `origin` and `step`.
---@param coding spn.Coding
---@param column data.Column
---@param distinct gann.Tensor its values, in order
function grid.fit(coding, column, distinct)
  local scale, count = 10 ^ column.spelling.most_decimals, distinct:size(1)
  coding.spelling, coding.origin, coding.step = column.spelling, distinct[1], 0
  if gann.floor(distinct):equal(distinct) then scale = 1 end
  local largest = math.max(-distinct[1], distinct[count])
  if largest * scale >= (scale == 1 and 2 ^ 53 or 1e11) or scale >= FINEST then return end
  local wholes = (distinct * scale):round()
  local gaps = count > 1 and wholes:narrow(1, 2, count - 1) - wholes:narrow(1, 1, count - 1)
  coding.step = (gaps and commonDivisor(gaps) or 1) / scale
end

--- The nearest values on the grid, or with `round`, such as gann.floor, those on one side.
---@param coding spn.Coding
---@param values gann.Tensor
---@param round? fun(x: gann.Tensor): gann.Tensor
---@return gann.Tensor
function grid.snap(coding, values, round)
  if coding.step == 0 then return values end
  local slack = round == gann.floor and SLACK or round and -SLACK or 0
  return (round or gann.round)((values - coding.origin) / coding.step + slack) * coding.step + coding.origin
end

--- The span of the grid's cells whose points lie in an interval.
---@param coding spn.Coding
---@param interval spn.Interval
---@return number low, number high
function grid.widen(coding, interval)
  local origin, step = coding.origin, coding.step
  if step == 0 then return interval[1], interval[2] end
  return origin + step * (math.ceil((interval[1] - origin) / step - SLACK) - 0.5),
    origin + step * (math.floor((interval[2] - origin) / step + SLACK) + 0.5)
end

---@param coding spn.Coding
---@param owner string
---@param column data.Column
---@return data.Column
function grid.view(coding, owner, column) return column:asValues(owner, coding.spelling) end

--- A column's cells, with NaN for the infinite ones too.
---@param column data.Column
---@return gann.Tensor
function grid.cells(column)
  local cells = column:cells()
  return gann.where(gann.abs(cells):lt(math.huge), cells, 0 / 0)
end

--- A column of means. They may lie between the points of the grid, unless they are dates.
---@param coding spn.Coding
---@param means gann.Tensor
---@return data.Column
function grid.columnOfMeans(coding, means)
  if coding.spelling.date then return Column.ofValues(coding.name, grid.snap(coding, means), coding.spelling) end
  return Column.ofValues(coding.name, means,
    spellings.with({ most_decimals = coding.spelling.most_decimals + EXTRA_DECIMALS }, coding.spelling))
end

-- A string is spelt as the column has it, or else plainly: as 1.5 or 2024-02-01.
---@param coding spn.Coding
---@param what string
---@param value any
---@return number
function grid.toNumber(coding, what, value)
  if type(value) ~= 'string' then return conditions.number(what, value) end
  local texts = spellings.pack { value:match('^%s*(.-)%s*$') }
  local number = spellings.read(texts, coding.spelling)[1]
  local plain = spellings.with { date = coding.spelling.date and '%Y-%m-%d', clock = '' }
  if number ~= number then number = spellings.read(texts, plain)[1] end
  if number ~= number then check.refuse(what, coding.spelling.date and 'a date' or 'a number', value) end
  return number
end

return grid
