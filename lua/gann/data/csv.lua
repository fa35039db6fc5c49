-- Tables of numbers in text files.
local check = require 'gann.check'
local core = require 'gann.core'
local file = require 'gann.io.file'
local options = require 'gann.options'
local request = require 'gann.data.request'

local NONE = options.NONE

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

--- Reads a CSV or TSV file, gzipped or not, as (rows, columns), and the column names if there is a
--- header. Empty and NA cells become NaN.
---@param path string
---@param settings? data.CsvOptions
---@return gann.Tensor values, string[]? names
function data.csv(path, settings)
  local chosen = options.read('data.csv', settings,
    { columns = NONE, separator = NONE, decimal = NONE, header = NONE, skip = 0, empty_rows = NONE, dtype = NONE })
  local values, nameBytes = core.load_csv(check.type('data.csv: the path', path, 'string'),
    request.read('data.csv', chosen))
  local names = file.takeStrings(nameBytes)
  return values, #names > 0 and names or nil
end

return data
