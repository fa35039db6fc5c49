-- The table that `data.table` returns: named columns of one length. Its methods make new tables.
local check = require 'gann.check'
local Column = require 'gann.data.column'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local options = require 'gann.options'
local spellings = require 'gann.data.spellings'

local SHOWN_ROWS, SHOWN_COLUMNS, SHOWN_CHARACTERS = 8, 16, 24

--- How a table's file is written.
---@alias data.Layout {separator: string, header: table<string, string>|false}

---@class data.Table
---@field _columns data.Column[]
---@field _byName table<string, data.Column>
---@field _layout data.Layout `header` has the names that the file spelt otherwise, or is false if it had none
local Table = { className = 'data.Table' }
Table.__index = Table

local frame = { Table = Table }

---@param columns data.Column[]
---@param layout data.Layout
---@return data.Table
function frame.new(columns, layout)
  local byName = {}
  for _, column in ipairs(columns) do
    errors.check(not byName[column.name], "data.table: two columns are named '%s'", column.name)
    errors.check(column.codes:nElement() == columns[1].codes:nElement(),
      "data.table: '%s' has %d rows, but '%s' has %d",
      column.name, column.codes:nElement(), columns[1].name, columns[1].codes:nElement())
    byName[column.name] = column
  end
  errors.check(#columns > 0, 'data.table: a table needs a column')
  return setmetatable({ _columns = columns, _byName = byName, _layout = layout }, Table)
end

---@param what string
---@param value any
---@return data.Table
function frame.check(what, value)
  if getmetatable(value) ~= Table then check.refuse(what, 'a table from data.table', value) end
  return value
end

--- What a name stands for among some. Spaces around it are ignored, and so is its case if none has it exactly.
---@generic T
---@param byName table<string, T>
---@param name any
---@return T?
function frame.lookUp(byName, name)
  if type(name) ~= 'string' or byName[name] then return byName[name] end
  local wanted, found = name:match('^%s*(.-)%s*$'):lower(), nil
  for other, value in pairs(byName) do
    if other:lower() == wanted and found then return nil end
    if other:lower() == wanted then found = value end
  end
  return found
end

--- A column from a vector of numbers, or from a list of numbers and strings in which false is a missing value.
---@param name string
---@param cells gann.Tensor|(number|string|false)[]
---@return data.Column
function frame.columnOf(name, cells)
  local what = ("data.table: the column '%s'"):format(check.type('data.table: a name', name, 'string'))
  if gann.isTensor(cells) then
    errors.check(cells:dim() == 1, '%s must be a vector, not a tensor of %s', what, cells:size())
    return Column.ofValues(name, cells:detach():to(nil, 'cpu'), spellings.with {})
  end
  local strings, places, codes = {}, {}, {}
  for row, cell in ipairs(check.list(what, cells)) do
    if type(cell) == 'number' then
      cell = cell == cell and ((tonumber(('%.15g'):format(cell)) == cell and '%.15g' or '%.17g'):format(cell))
    end
    if cell and (type(cell) ~= 'string' or cell:find('%z')) then check.refuse(what, 'numbers, texts or false', cell) end
    if cell and not places[cell] then strings[#strings + 1], places[cell] = cell, #strings + 1 end
    codes[row] = cell and places[cell] or 0
  end
  local texts = spellings.pack(strings)
  local reading = spellings.find(texts, { decimal = '.' })
  return Column.new(name, texts, gann.LongTensor(codes), reading and not reading.doubt and reading or nil)
end

local function find(self, name)
  local column = frame.check('the table', self)._columns[name] or frame.lookUp(self._byName, name)
  if not column then check.refuse('data.table: a column', 'one of ' .. table.concat(self:names(), ', '), name) end
  return column
end

--- The number of rows; or, for `axis` 2, of columns.
---@param axis? 1|2
---@return integer
function Table:size(axis)
  return check.integer('size: the axis', axis or 1, 1, 2) == 2 and #self._columns or self._columns[1].codes:nElement()
end

--- The names of the columns, in order.
---@return string[]
function Table:names()
  local names = {}
  for i, column in ipairs(self._columns) do names[i] = column.name end
  return names
end

--- What a column holds.
---@param name string|integer
---@return 'number'|'word'|'date'
function Table:kind(name) return find(self, name).kind end

--- A column as a float64 vector, with NaN for missing values. Dates are seconds since 1970, and words are their
--- places in the second result.
---@param name string|integer
---@return gann.Tensor values, string[]? words
function Table:column(name)
  local column, words = find(self, name), nil
  for i, word in ipairs(column.words or {}) do
    words = words or {}
    words[i] = word
  end
  return column:cells(), words or column.words and {}
end

--- One cell: a number, a word, or a date in seconds since 1970; nil if it is missing.
---@param row integer
---@param name string|integer
---@return number|string?
function Table:get(row, name)
  local column = find(self, name)
  local code = column.codes[check.integer('get: the row', row, 1, self:size())]
  local value = code > 0 and column.values[code] or nil
  if value ~= value then return nil end
  return column.words and column.words[value] or value
end

--- The rows with the given numbers, or those where a uint8 mask is set.
---@param which gann.Tensor|integer[]
---@return data.Table
function Table:rows(which)
  which = check.tensor('rows: the rows', type(which) == 'table' and gann.LongTensor(which) or which):to(nil, 'cpu')
  if which:dtype() == 'uint8' then
    errors.check(which:nElement() == self:size(), 'rows: the mask has %d entries for %d rows', which:nElement(),
      self:size())
    which = which:reshape(-1):nonzero()
  end
  local columns = {}
  for i, column in ipairs(self._columns) do columns[i] = column:index(which:reshape(-1)) end
  return frame.new(columns, self._layout)
end

--- Some of the columns, in the given order.
---@param names (string|integer)[]
---@return data.Table
function Table:select(names)
  local columns = {}
  for i, name in ipairs(check.list('select: the columns', names)) do columns[i] = find(self, name) end
  return frame.new(columns, self._layout)
end

--- The table with one more column, or with new cells in the column of that name.
---@param name string|integer
---@param cells gann.Tensor|(number|string|false)[]
---@return data.Table
function Table:with(name, cells)
  local columns, former = {}, type(name) == 'number' and find(self, name) or frame.lookUp(self._byName, name)
  local added = frame.columnOf(former and former.name or name, cells)
  for i, column in ipairs(self._columns) do columns[i] = column == former and added or column end
  if not former then columns[#columns + 1] = added end
  return frame.new(columns, self._layout)
end

--- Writes a CSV file, with the cells that were read spelt as they were. The separator is the table's own, or a tab
--- for a path that ends in .tsv.
---@param path string
---@param settings? {separator: string?}
function Table:save(path, settings)
  errors.check(not check.type('save: the path', path, 'string'):find('%.gz$'), 'save: a table is written without gzip')
  local own = path:lower():find('%.tsv$') and '\t' or self._layout.separator:gsub(' ', ',')
  local separator = options.read('save', settings, { separator = own }).separator
  if type(separator) ~= 'string' or #separator ~= 1 then check.refuse('save: separator', 'one character', separator) end
  local codes, texts, names, header = {}, {}, {}, self._layout.header
  for i, column in ipairs(self._columns) do
    codes[i], texts[i] = column.codes:unsqueeze(1), column.texts
    names[i] = header and header[column.name] or column.name
  end
  core.save_table(path, gann.cat(codes, 1), texts, #texts, header and spellings.pack(names) or nil, separator:byte())
end

local function width(text) return select(2, text:gsub('[^\128-\191]', '')) end

local function shortened(text)
  local kept = {}
  for character in text:gsub('%c', ' '):gmatch('.[\128-\191]*') do kept[#kept + 1] = character end
  return #kept <= SHOWN_CHARACTERS and table.concat(kept) or table.concat(kept, '', 1, SHOWN_CHARACTERS - 3) .. '...'
end

function Table:__tostring()
  local lines = {}
  for i = 1, math.min(#self._columns, SHOWN_COLUMNS) do
    local column, widest = self._columns[i], 0
    local cells = { column.name, ('(%s)'):format(column.kind), unpack(column:head(SHOWN_ROWS)) }
    for row, cell in ipairs(cells) do
      cells[row] = shortened(cell)
      widest = math.max(widest, width(cells[row]))
    end
    for row, cell in ipairs(cells) do lines[row] = (lines[row] or '') .. cell .. (' '):rep(widest - width(cell) + 2) end
  end
  lines[#lines + 1] = ('[data.Table of %d rows and %d columns]'):format(self:size(), #self._columns)
  return (table.concat(lines, '\n'):gsub(' +\n', '\n'))
end

require('gann.signatures').enforce('data.', Table)

return frame
