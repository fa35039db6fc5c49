-- One column of a table. It keeps the text of every cell, so what was read is written back as it was.
-- A column never changes: its methods make new ones.
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local spellings = require 'gann.data.spellings'

local NAN = 0 / 0

---@class data.Column
---@field name string
---@field kind 'number'|'word'|'date'
---@field texts gann.Tensor see spellings.pack
---@field codes gann.Tensor int64 (rows): the place of each cell's text, or 0 for none
---@field values gann.Tensor float64 (texts): NaN for a missing value; for a word, its place in `words`
---@field spelling? data.Spelling
---@field words? string[]
local Column = {}
Column.__index = Column

-- Among words, "none", "-" and "Na" are words too.
local MISSING_WORDS = {}
for word in ([[NA N/A n/a #N/A <NA> NaN nan NULL null \N ?]]):gmatch('%S+') do MISSING_WORDS[word] = true end

--- Whether a text stands for a missing value in any kind of column.
---@param text string
---@return boolean
function Column.isMissing(text) return text == '' or MISSING_WORDS[text] or false end

--- A column of the numbers or dates that a reading found, or without one, of words.
---@param name string
---@param texts gann.Tensor
---@param codes gann.Tensor
---@param reading? {spelling: data.Spelling, values: gann.Tensor}
---@return data.Column
function Column.new(name, texts, codes, reading)
  local column = setmetatable({ name = name, texts = texts, codes = codes }, Column)
  if reading then
    column.kind = reading.spelling.date and 'date' or 'number'
    column.spelling, column.values = reading.spelling, reading.values
    return column
  end
  local words, places, values = {}, {}, {}
  for i, text in ipairs(spellings.unpack(texts)) do
    if not places[text] and not Column.isMissing(text) then words[#words + 1], places[text] = text, #words + 1 end
    values[i] = places[text] or NAN
  end
  column.kind, column.words, column.values = 'word', words, gann.DoubleTensor(values)
  return column
end

local function spelt(name, texts, codes, spelling)
  return Column.new(name, texts, codes, spelling and { spelling = spelling, values = spellings.read(texts, spelling) })
end

--- A column of numbers or dates, as their spelling rounds them. NaN is a missing value.
---@param name string
---@param values gann.Tensor (rows)
---@param spelling data.Spelling
---@return data.Column
function Column.ofValues(name, values, spelling)
  local distinct, codes = values:unique { inverse = true }
  return spelt(name, spellings.write(distinct, spelling), codes, spelling)
end

--- A column of words, from their places in a list. NaN is a missing value.
---@param name string
---@param places gann.Tensor float64 (rows)
---@param words string[]
---@return data.Column
function Column.ofWords(name, places, words)
  return Column.new(name, spellings.pack(words), gann.where(places:eq(places), places, 0):long())
end

--- What a vector with an entry for each text gives each cell, with NaN for the empty ones.
---@param byText gann.Tensor
---@return gann.Tensor
function Column:spread(byText) return gann.cat(gann.DoubleTensor { NAN }, byText):index(1, self.codes + 1) end

---@return gann.Tensor
function Column:cells() return self:spread(self.values) end

--- The same texts, read as words.
---@return data.Column
function Column:asWords() return self.kind == 'word' and self or Column.new(self.name, self.texts, self.codes) end

--- The same texts, read as the numbers or the dates of a spelling, unless they are such already.
---@param owner string for messages
---@param spelling data.Spelling
---@return data.Column
function Column:asValues(owner, spelling)
  local kind = spelling.date and 'date' or 'number'
  if self.kind == kind then return self end
  local values, forms = spellings.read(self.texts, spelling)
  for _, text in ipairs(spellings.ofForm(self.texts, forms, core.C.GANN_TEXT_UNREAD)) do
    errors.check(not spellings.hasDigit(text), "%s: '%s' in the column '%s' is not a %s", owner, text, self.name, kind)
  end
  return Column.new(self.name, self.texts, self.codes, { spelling = spelling, values = values })
end

--- Some of the rows.
---@param rows gann.Tensor
---@return data.Column
function Column:index(rows)
  local column = setmetatable({}, Column)
  for key, value in pairs(self) do column[key] = value end
  column.codes = self.codes:index(1, rows)
  return column
end

--- This column, with the cells of another of its kind in some rows. They take its decimal mark or date format.
---@param rows gann.Tensor
---@param other data.Column it has a cell for each of them
---@return data.Column
function Column:patch(rows, other)
  local own = self.values:eq(self.values):sum():item() > 0 and self.spelling
  if own and own.date ~= other.spelling.date then
    other = Column.ofValues(self.name, other:cells(), own)
  elseif own and own.most_decimals > 0 and own.decimal ~= other.spelling.decimal then
    other = Column.ofValues(self.name, other:cells(), spellings.with({ decimal = own.decimal }, other.spelling))
  end
  local added = gann.where(other.codes:gt(0), other.codes + self.values:nElement(), 0)
  local reading = self.spelling and { spelling = own or other.spelling, values = gann.cat(self.values, other.values) }
  return Column.new(self.name, gann.cat(self.texts, other.texts), self.codes:clone():scatter(1, rows, added), reading)
end

--- The texts of the first rows.
---@param count integer
---@return string[]
function Column:head(count)
  local cells = self.codes:narrow(1, 1, math.min(count, self.codes:nElement())):totable()
  local strings = spellings.unpack(self.texts, math.max(0, unpack(cells)))
  for row, code in ipairs(cells) do cells[row] = strings[code] or '' end
  return cells
end

return Column
