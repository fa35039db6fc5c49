-- The options of `data.csv` and `data.table`, as C takes them.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local C = require('gann.core').C
local check = require 'gann.check'
local errors = require 'gann.errors'
local file = require 'gann.io.file'

local request = {}

local HEADERS = { [true] = C.GANN_HAS_HEADER, [false] = C.GANN_NO_HEADER }
local EMPTY_ROWS = { skip = C.GANN_SKIP_EMPTY_ROWS, keep = C.GANN_KEEP_EMPTY_ROWS }

local function character(what, value)
  if type(value) == 'nil' then return 0 end
  if type(value) ~= 'string' or not value:find('^[\1-\127]$') then check.refuse(what, 'one character', value) end
  return value:byte()
end

-- C's list, whose names live as long as the given one does.
local function readColumns(owner, given)
  if type(given) == 'nil' then return nil, 0 end
  errors.check(#check.type(owner .. ': columns', given, 'table') > 0, '%s: columns is empty', owner)
  local columns = ffi.new('gann_csv_column[?]', #given) --[[@as any]]
  for i = 1, #given do
    if type(given[i]) == 'string' then
      columns[i - 1].name = given[i]
    else
      columns[i - 1].position = check.integer(owner .. ': a column', given[i], 1, 2 ^ 20) - 1
    end
  end
  return columns, #given
end

--- A gann_csv_options, in which zero stands for an option that is not given.
---@param owner string for messages
---@param chosen table<string, any>
---@return any
function request.read(owner, chosen)
  local function choice(name, choices)
    return type(chosen[name]) == 'nil' and 0 or check.choice(owner .. ': ' .. name, chosen[name], choices)
  end
  local columns, count = readColumns(owner, chosen.columns)
  return file.holding(ffi.new('gann_csv_options', {
    separator = character(owner .. ': separator', chosen.separator),
    decimal = character(owner .. ': decimal', chosen.decimal),
    header = choice('header', HEADERS),
    skip = check.integer(owner .. ': skip', chosen.skip, 0),
    empty_rows = choice('empty_rows', EMPTY_ROWS),
    dtype = choice('dtype', base.DTYPES),
    keeps_dtype = type(chosen.dtype) ~= 'nil',
    column_count = count,
    columns = columns,
  }), columns, chosen)
end

return request
