-- Tables of numbers, words and dates in text files.
local check = require 'gann.check'
local Column = require 'gann.data.column'
local core = require 'gann.core'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local frame = require 'gann.data.frame'
local gann = require 'gann.namespace'
local options = require 'gann.options'
local request = require 'gann.data.request'
local spellings = require 'gann.data.spellings'

local C, NONE = core.C, options.NONE

---@class data
local data = {}

local KINDS = { number = 'number', word = 'word', date = 'date' }

-- A file's cells, before they have kinds.
---@class data.Sheet
---@field codes gann.Tensor (columns, rows)
---@field texts gann.Tensor[]
---@field names string[] none without a header
---@field separator string

---@return data.Sheet
local function loadSheet(path, chosen)
  local settings = request.read('data.table', chosen)
  if not chosen.empty_rows then settings.empty_rows = C.GANN_KEEP_EMPTY_ROWS end
  local codes, all, sizes, names, separator = core.load_table(path, settings)
  local texts, first = {}, 1
  for i, size in ipairs(sizes:totable()) do
    texts[i], first = size > 0 and all:narrow(1, first, size) or gann.ByteTensor(0), first + size
  end
  return { codes = codes, texts = texts, names = file.takeStrings(names), separator = string.char(separator) }
end

-- A column's texts but for the first, which is `text`.
local function textsAfter(texts, text)
  local rest = texts:nElement() - #text - 1
  return rest > 0 and texts:narrow(1, #text + 2, rest) or gann.ByteTensor(0)
end

--- A column's first cell.
---@class data.Top
---@field text string
---@field value? number NaN for a missing value; nil for a word
---@field repeats? boolean the word comes again
---@field heads? boolean the word stands alone above numbers or dates

---@return data.Top
local function topOf(sheet, i)
  local texts = sheet.texts[i]
  local text = sheet.codes[i][1] > 0 and spellings.head(texts, 4096):match('^%Z*') or ''
  local own = spellings.find(spellings.pack { text }, {})
  if own then return { text = text, value = own.values[1] } end
  local repeats = sheet.codes[i]:eq(1):sum():item() > 1
  local rest = not repeats and spellings.find(textsAfter(texts, text), {})
  return { text = text, repeats = repeats, heads = rest and rest.values:eq(rest.values):sum():item() > 0 }
end

-- For a first row that has numbers: true if it is a header all the same, as in "country,1990,1991", false if it is a
-- record, and nil if it may be either.
local function startsWithNames(sheet)
  local hasWord, repeatsWord, numbers = false, false, {}
  for i = 1, #sheet.texts do
    local top = topOf(sheet, i)
    if top.heads then return true end
    numbers[#numbers + 1] = top.value
    hasWord, repeatsWord = hasWord or not top.value, repeatsWord or top.repeats
  end
  if not hasWord or repeatsWord then return false end
  -- Numbers that serve as names, such as years, are whole and in order.
  local rises, falls = true, true
  for i, number in ipairs(numbers) do
    if number % 1 ~= 0 then return false end
    rises, falls = rises and number > (numbers[i - 1] or -math.huge), falls and number < (numbers[i - 1] or math.huge)
  end
  if not rises and not falls then return false end
  return #numbers >= 3 and numbers[1] >= 1000 and math.abs(numbers[#numbers] - numbers[1]) <= 10 * #numbers or nil
end

-- Whether the first row's words come again in most of their columns, as names do not.
local function namesRecur(sheet)
  local count = 0
  for i, name in ipairs(sheet.names) do
    local texts = '\0' .. spellings.head(sheet.texts[i], 4096)
    if texts:find('\0' .. name .. '\0', 1, true) then count = count + 1 end
  end
  return 2 * count > #sheet.names
end

local function loadWithHeader(path, chosen)
  local sheet = loadSheet(path, chosen)
  -- With decimal commas, a comma separates only if nothing else does.
  if chosen.decimal == ',' and not chosen.separator and #sheet.names == 1 and sheet.names[1]:find(',') then
    chosen.separator = ','
    sheet = loadSheet(path, chosen)
  end
  if chosen.header ~= nil then return sheet end
  errors.check(not namesRecur(sheet), '%s: the first row comes again among the values; give header = false if it is a '
    .. 'record, or delete the repeated headers', path)
  local hasNames = #sheet.names == 0 and startsWithNames(sheet)
  errors.check(hasNames ~= nil, '%s: the first row may be a header or a record; give header = true or false', path)
  if not hasNames then return sheet end
  chosen.header = true
  return loadSheet(path, chosen)
end

-- Whether the row under the header holds units: it has no number, and words above columns of numbers. A record may
-- be like that too, if it has other words, or one word such as "unknown" for all its numbers.
local function startsWithUnits(path, sheet)
  local unit, unitsDiffer, hasOtherWords = nil, false, false
  for i = 1, #sheet.texts do
    local top = topOf(sheet, i)
    if top.value and top.value == top.value then return false end
    if top.heads then unit, unitsDiffer = unit or top.text, unitsDiffer or unit and top.text ~= unit end
    hasOtherWords = hasOtherWords or not (top.value or top.heads)
  end
  errors.check(not unit or unitsDiffer and not hasOtherWords,
    "%s: the row under the header may hold units, such as '%s', or be a record; give units = true or false", path, unit)
  return unit ~= nil
end

local function dropFirstRow(sheet)
  local firsts, codes = sheet.codes:select(2, 1):totable(), sheet.codes:narrow(2, 2, sheet.codes:size(2) - 1):clone()
  for i, texts in ipairs(sheet.texts) do
    if firsts[i] > 0 and codes[i]:eq(1):sum():item() == 0 then
      sheet.texts[i] = textsAfter(texts, spellings.unpack(texts, 1)[1])
      codes[i]:add(-1):cmax(0)
    end
  end
  sheet.codes = codes
end

-- Rows of empty cells are records among other empty cells. In a full table they may be a spreadsheet's gaps.
local function settleEmptyRows(path, sheet)
  local filled = sheet.codes:gt(0):sum(1):view(-1)
  local records = filled:nonzero():view(-1)
  if records:nElement() == 0 or filled:sum():item() < records:nElement() * #sheet.texts then return end
  local first, last = records[1], records[records:nElement()]
  errors.check(last - first + 1 == records:nElement(),
    "%s: an empty row may be a gap, or a row of missing values; give empty_rows = 'skip' or 'keep'", path)
  sheet.codes = sheet.codes:narrow(2, first, records:nElement())
end

-- Names for all columns that differ from each other, and the file's own where they are others.
local function nameColumns(sheet)
  local names, header, taken, copies = {}, {}, {}, {}
  for _, name in ipairs(sheet.names) do taken[name] = 'later' end
  for i = 1, #sheet.texts do
    local given = (sheet.names[i] or ''):gsub("^'([=+@-])", '%1')
    local stem = given == '' and 'column ' .. i or given
    local name = stem
    while taken[name] == true or taken[name] and name ~= given do
      copies[stem] = (copies[stem] or 1) + 1
      name = ('%s %d'):format(stem, copies[stem])
    end
    names[i], taken[name], header[name] = name, true, name ~= given and given or nil
  end
  return names, #sheet.names > 0 and header
end

local function readKinds(given, names)
  local positions, kinds = {}, {}
  for i, name in ipairs(names) do positions[name] = i end
  for name, kind in pairs(check.type('data.table: kinds', given, 'table')) do
    local position = names[name] and name or frame.lookUp(positions, name)
    kinds[errors.check(position, 'data.table: kinds names %s, which is no column', check.show(name))] =
      check.choice('data.table: a kind', kind, KINDS)
  end
  return kinds
end

-- A few stray cells must not turn a column of numbers or dates into words.
local function refuseMisfit(place, name, misfit)
  local other = misfit.hasDigit and '' or (", or '%s' if its words are missing values"):format(misfit.kind)
  errors.raise("%s holds %ss, but '%s' is none; correct it, or give kinds = {[%s] = 'word'}%s", place, misfit.kind,
    misfit.text, check.show(name), other)
end

-- A column whose spelling is in doubt follows the others.
local function readColumns(path, sheet, names, chosen)
  local kinds, readings, columns = readKinds(chosen.kinds, names), {}, {}
  local hints = { separator = sheet.separator, decimal = chosen.decimal, day_first = chosen.day_first }
  local own = { separator = sheet.separator, decimal = chosen.decimal, day_first = chosen.day_first }
  local function placeOf(i) return ("%s: the column '%s'"):format(path, names[i]) end
  for i, texts in ipairs(sheet.texts) do
    local misfit
    if kinds[i] ~= 'word' then readings[i], misfit = spellings.find(texts, own, kinds[i]) end
    if misfit then refuseMisfit(placeOf(i), names[i], misfit) end
    if readings[i] then spellings.learn(hints, readings[i]) end
  end
  for i, texts in ipairs(sheet.texts) do
    local reading, place = readings[i], placeOf(i)
    if reading and spellings.needsHints(reading, hints) then reading = spellings.find(texts, hints, kinds[i]) end
    if reading then spellings.refuseDoubt(place, reading) end
    errors.check(reading or (kinds[i] or 'word') == 'word', '%s holds something other than %ss', place, kinds[i])
    columns[i] = Column.new(names[i], texts, sheet.codes[i], reading)
  end
  return columns
end

-- Whether a first column without a name is empty, or numbers the rows as pandas and R do.
local function isIndex(column)
  local rows = column.codes:nElement()
  if column.kind ~= 'number' or column.texts:nElement() == 0 then return column.kind == 'number' end
  local offsets = column:cells() - gann.range(1, rows, 1, 'float64')
  return offsets:eq(0):sum():item() == rows or offsets:eq(-1):sum():item() == rows
end

local function readTable(path, chosen)
  local sheet = loadWithHeader(path, chosen)
  local hasRows = #sheet.texts > 0 and sheet.codes:size(2) > 1
  errors.check(hasRows or not chosen.units, '%s: has no records under its units', path)
  if chosen.units or chosen.units == nil and hasRows and #sheet.names > 0 and startsWithUnits(path, sheet) then
    dropFirstRow(sheet)
  end
  if not chosen.empty_rows then settleEmptyRows(path, sheet) end
  local names, header = nameColumns(sheet)
  local columns = readColumns(path, sheet, names, chosen)
  if sheet.names[1] == '' and not chosen.columns and #columns > 1 and isIndex(columns[1]) then
    table.remove(columns, 1)
  end
  return frame.new(columns, { separator = sheet.separator, header = header })
end

local function tableOfLists(lists, settings)
  local names, columns = options.read('data.table', settings, { columns = NONE }).columns, {}
  errors.check(#lists == 0, 'data.table: takes a list for each column, as in {age = {31, 45}}, not a list of rows')
  if not names then
    names = {}
    for name in pairs(lists) do names[#names + 1] = check.type('data.table: a name', name, 'string') end
    table.sort(names)
  end
  for i, name in ipairs(check.list('data.table: columns', names)) do columns[i] = frame.columnOf(name, lists[name]) end
  return frame.new(columns, { separator = ',', header = {} })
end

---@class data.TableOptions
---@field columns? (string|integer)[] the names or positions to read, in order; all by default
---@field kinds? table<string|integer, 'number'|'word'|'date'> by default as the cells tell
---@field day_first? boolean whether 01/02/2024 is the first of February; by default as other dates tell
---@field units? boolean whether the row under the header holds units, which are dropped; by default as its cells tell
---@field separator? string this and the rest are as for `data.csv`
---@field decimal? '.'|','
---@field header? boolean
---@field skip? integer
---@field empty_rows? 'skip'|'keep'

--- Reads a CSV or TSV file, gzipped or not, as named columns of numbers, words or dates, with missing values. Or makes
--- such a table from vectors and lists by name, in which false is a missing value.
---@param source string|table<string, gann.Tensor|(number|string|false)[]>
---@param settings? data.TableOptions
---@return data.Table
function data.table(source, settings)
  if type(source) == 'table' and not getmetatable(source) then return tableOfLists(source, settings) end
  local chosen = options.read('data.table', settings, {
    columns = NONE, kinds = {}, day_first = NONE, separator = NONE, decimal = NONE, header = NONE, skip = 0,
    empty_rows = NONE, units = NONE,
  })
  for _, name in ipairs { 'day_first', 'units' } do
    if chosen[name] ~= nil then check.type('data.table: ' .. name, chosen[name], 'boolean') end
  end
  return readTable(check.type('data.table: the path', source, 'string'), chosen)
end

return data
