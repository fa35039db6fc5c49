-- A column of words as a variable of a circuit. The commonest words have a category each, and the rest share the last.
local check = require 'gann.check'
local Column = require 'gann.data.column'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'

local NAN = 0 / 0
local FEW_WORDS, MOST_CATEGORIES = 32, 512

---@class spn.WordCoding: spn.Coding
---@field words string[] the commonest first
---@field counts gann.Tensor float64, of each
---@field categories integer

local words = {}

local placesOf = setmetatable({}, { __mode = 'k' })

-- The place of each word in the coding's list.
local function places(coding)
  if not placesOf[coding] then
    placesOf[coding] = {}
    for place, word in ipairs(coding.words) do placesOf[coding][word] = place end
  end
  return placesOf[coding]
end

---@param coding spn.WordCoding
---@param column data.Column
---@param present gann.Tensor the places of the words that occur
---@param counts gann.Tensor
function words.fit(coding, column, present, counts)
  local sorted, order = counts:sort(1, true)
  coding.words, coding.counts = {}, sorted
  for place, own in ipairs(present:index(1, order):totable()) do coding.words[place] = column.words[own] end
  local repeated = math.max(sorted:gt(1):sum():item(), FEW_WORDS)
  coding.categories = math.min(#coding.words, repeated + 1, MOST_CATEGORIES)
end

---@param coding spn.WordCoding
---@return spn.LeafChoice
function words.leaf(coding) return { 'Categorical', categories = coding.categories } end

---@param column data.Column
---@return data.Column
function words.view(_, _, column) return column:asWords() end

-- The place of each cell's word in the coding's list, or NaN.
local function placeCells(coding, column)
  local byText = column.values:totable()
  for i, own in ipairs(byText) do byText[i] = own == own and places(coding)[column.words[own]] or NAN end
  return column:spread(gann.DoubleTensor(byText))
end

---@param coding spn.WordCoding
---@param column data.Column
---@return gann.Tensor
function words.encode(coding, column)
  local cells = placeCells(coding, column)
  return gann.where(cells:gt(coding.categories), coding.categories, cells) - 1
end

-- Each word's share of its category.
local function shares(coding)
  local all = coding.counts:clone():fill(1)
  local rare = coding.counts:narrow(1, coding.categories, #coding.words - coding.categories + 1)
  all:narrow(1, coding.categories, rare:size(1)):copy(rare / rare:sum():item())
  return all
end

---@param coding spn.WordCoding
---@param column data.Column
---@return gann.Tensor
function words.logDensities(coding, column)
  local cells = placeCells(coding, column)
  return gann.log(shares(coding)):index(1, gann.where(cells:eq(cells), cells, 1):long()):cmul(cells:eq(cells):double())
end

---@param coding spn.WordCoding
---@param posterior gann.Tensor
---@return data.Column
function words.estimate(coding, posterior)
  local likeliest = gann.cmul(posterior, shares(coding):narrow(1, 1, coding.categories)):argmax(2)
  return Column.ofWords(coding.name, likeliest:view(-1):double(), coding.words)
end

---@param coding spn.WordCoding
---@param draws gann.Tensor
---@return data.Column
function words.decode(coding, draws)
  local rare = coding.counts:narrow(1, coding.categories, #coding.words - coding.categories + 1)
  local within = rare:multinomial(draws:size(1), true):double()
  return Column.ofWords(coding.name, draws + gann.where(draws:eq(coding.categories - 1), within, 1), coding.words)
end

---@param coding spn.WordCoding
---@param what string
---@param value any
---@param isBound boolean
---@return number?
function words.toNumber(coding, what, value, isBound)
  errors.check(not isBound, '%s: a column of words takes no range', what)
  if type(value) ~= 'string' and type(value) ~= 'number' and type(value) ~= 'boolean' then
    check.refuse(what, 'a word or a list of words', value)
  end
  local word = tostring(value):match('^%s*(.-)%s*$')
  if type(value) ~= 'boolean' then return places(coding)[word] end
  return places(coding)[word] or places(coding)[word:upper()] or places(coding)[word:gsub('^.', string.upper)]
end

---@param coding spn.WordCoding
---@param wanted spn.Interval[]
---@return spn.Interval[]
function words.intervals(coding, wanted)
  local intervals, share, pooled = {}, shares(coding), 0
  for _, interval in ipairs(wanted) do
    local first, last = math.max(interval[1], 1), math.min(interval[2], #coding.words)
    if first < coding.categories then
      intervals[#intervals + 1] = { first - 1, math.min(last, coding.categories - 1) - 1 }
    end
    first = math.max(first, coding.categories)
    if first <= last then pooled = pooled + share:narrow(1, first, last - first + 1):sum():item() end
  end
  intervals[#intervals + 1] = { coding.categories - 1, coding.categories - 1, pooled }
  return intervals
end

return words
