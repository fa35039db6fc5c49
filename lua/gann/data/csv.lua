-- Tables of numbers in text files.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local options = require 'gann.options'

local C, NONE = core.C, options.NONE

---@class data
local data = {}

---@class data.CsvOptions
---@field columns? (string|integer)[] the names or positions to read, in order; all by default
---@field separator? string one character; by default a comma, semicolon, tab, bar or spaces, as the file has it
---@field decimal? '.'|',' by default as the numbers tell
---@field header? boolean whether there is a row of names; by default, if it holds no number
---@field skip? integer lines to pass over at the top
---@field empty_rows? 'skip'|'keep' whether rows with no values are gaps or NaN; by default an error if in doubt
---@field dtype? 'float32'|'float64'|'int64' by default the first of these that keeps the digits of whole numbers

local function character(what, value)
  if type(value) == 'nil' then return 0 end
  if type(value) ~= 'string' or not value:find('^[\1-\127]$') then check.refuse(what, 'one character', value) end
  return value:byte()
end

-- C's list, whose names live as long as the given one does.
local function readColumns(given)
  if type(given) == 'nil' then return nil, 0 end
  errors.check(#check.type('data.csv: columns', given, 'table') > 0, 'data.csv: columns is empty')
  local columns = ffi.new('gann_csv_column[?]', #given) --[[@as any]]
  for i = 1, #given do
    if type(given[i]) == 'string' then
      columns[i - 1].name = given[i]
    else
      columns[i - 1].position = check.integer('data.csv: a column', given[i], 1, 2 ^ 20) - 1
    end
  end
  return columns, #given
end

local HEADERS = { [true] = C.GANN_HAS_HEADER, [false] = C.GANN_NO_HEADER }
local EMPTY_ROWS = { skip = C.GANN_SKIP_EMPTY_ROWS, keep = C.GANN_KEEP_EMPTY_ROWS }

-- Zero stands for an option that is not given.
local function choice(name, value, choices)
  return type(value) == 'nil' and 0 or check.choice('data.csv: ' .. name, value, choices)
end

--- Reads a CSV or TSV file, gzipped or not, as (rows, columns), and the column names if there is a
--- header. Empty and NA cells become NaN.
---@param path string
---@param settings? data.CsvOptions
---@return gann.Tensor values, string[]? names
function data.csv(path, settings)
  local chosen = options.read('data.csv', settings,
    { columns = NONE, separator = NONE, decimal = NONE, header = NONE, skip = 0, empty_rows = NONE, dtype = NONE })
  local columns, count = readColumns(chosen.columns)
  local request = ffi.new('gann_csv_options', {
    separator = character('data.csv: separator', chosen.separator),
    decimal = character('data.csv: decimal', chosen.decimal),
    header = choice('header', chosen.header, HEADERS),
    skip = check.integer('data.csv: skip', chosen.skip, 0),
    empty_rows = choice('empty_rows', chosen.empty_rows, EMPTY_ROWS),
    dtype = choice('dtype', chosen.dtype, base.DTYPES),
    keeps_dtype = type(chosen.dtype) ~= 'nil',
    column_count = count,
    columns = columns,
  })
  local values, nameBytes = core.load_csv(check.type('data.csv: the path', path, 'string'),
    file.holding(request, columns, chosen))
  local names = file.takeStrings(nameBytes)
  return values, #names > 0 and names or nil
end

return data
