-- How each column of a table becomes a variable of a circuit. A coding is plain data, so it is saved with the model,
-- and names the module that works on it:
--
--   fit(coding, column, distinct, ...)      fills it in, from the column's different values and their counts
--   leaf(coding)                            the variable's leaf
--   view(coding, owner, column)             the column, read as the coding's kind
--   encode(coding, column)                  the variable's values, with NaN where it has none
--   logDensities(coding, column)            what each cell adds to the log-probability of that value
--   estimate(coding, means)                 a column, from the means of an spn.Estimate
--   decode(coding, draws)                   a column, from the variable's values
--   toNumber(coding, what, value, isBound)  a value of a condition, as conditions.read takes it
--   intervals(coding, wanted)               intervals of such numbers, as weighted intervals of the variable
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local grid = require 'gann.spn.table.grid'

local codings = {}

---@class spn.Coding
---@field name string
---@field kind 'number'|'word'|'date'
---@field leaf string the family's name, or 'none'
---@field method? 'words'|'bins'|'direct' none for a column that is left out
---@field feature? integer its variable
---@field presence? integer the variable that tells whether it has a value, if some rows had none
---@field categories? integer
---@field spelling? data.Spelling
---@field origin? number this and the next: see grid.lua
---@field step? number

---@type table<string, table<string, function>>
codings.METHODS = {
  words = require 'gann.spn.table.words', bins = require 'gann.spn.table.bins',
  direct = require 'gann.spn.table.direct',
}

local BINNED = { Categorical = true, Histogram = true, DiscreteLogistic = true }
local FEW_VALUES, FEW_LABELS = 8, 20

-- Words that are mostly different identify rows, and tell nothing about others. A few dates, or amounts with a unit,
-- are labels, such as the waves of a survey.
local function chooseLeaf(column, distinct, rows)
  if distinct == 0 then return 'none' end
  if column.kind == 'word' then return distinct > FEW_LABELS and distinct > rows / 2 and 'none' or 'Categorical' end
  local isPlain = column.kind == 'number' and column.spelling.prefix .. column.spelling.suffix == ''
  if not isPlain and distinct <= FEW_LABELS then return 'Categorical' end
  return distinct <= FEW_VALUES and 'Histogram' or 'DiscreteLogistic'
end

--- The coding of a column, with the leaf that the user chose or one that fits.
---@param column data.Column
---@param choice? spn.LeafChoice
---@param bins integer about how many a column of numbers gets
---@param weights? gann.Tensor of the rows
---@return spn.Coding
function codings.fit(column, choice, bins, weights)
  local what, cells = ("spn.TableModel: the leaf of '%s'"):format(column.name), grid.cells(column)
  local values = cells:maskedSelect(cells:eq(cells))
  local distinct, places = values:unique { inverse = true }
  if choice == nil then choice = chooseLeaf(column, distinct:nElement(), values:nElement()) end
  local leaf = check.type(what, type(choice) == 'table' and choice[1] or choice, 'string')
  local coding = { name = column.name, kind = column.kind, leaf = leaf, spelling = column.spelling }
  if leaf == 'none' then return coding end
  errors.check(values:nElement() > 0, '%s has no values to learn from', what)
  if column.kind == 'word' and leaf ~= 'Categorical' then
    check.refuse(what, "'Categorical' or 'none', for words", leaf)
  end
  coding.method = column.kind == 'word' and 'words' or BINNED[leaf] and 'bins' or 'direct'
  if coding.method == 'direct' then
    coding.choice = choice
  elseif type(choice) == 'table' then
    for key, value in pairs(choice) do
      errors.check(key == 1 or key == 'bins' and leaf ~= 'Categorical', '%s takes no option %s', what, check.show(key))
      if key == 'bins' then bins = check.integer(what .. ': bins', value, 2, 1024) end
    end
  end
  local counts = gann.segmentSum(weights and weights:maskedSelect(cells:eq(cells)) or values:fill(1), places)
  codings.METHODS[coding.method].fit(coding, column, distinct, counts, bins)
  return coding
end

return codings
