-- How a column writes its numbers or dates, found from its distinct texts.
local ffi = require 'ffi'
local core = require 'gann.core'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local gann = require 'gann.namespace'

local C = core.C
local spellings = {}

--- As gann_spelling in gann/io.h.
---@class data.Spelling
---@field decimal '.'|','
---@field prefix string
---@field suffix string
---@field least_decimals integer
---@field most_decimals integer
---@field date? string
---@field clock? string

local SAMPLE_BYTES = 2048
local FEWEST_AROUND_A_GAP = 21 -- distinct numbers or dates, among which a word or two stand for missing values
local STRAY_SHARE = 0.05 -- of a column's distinct texts: if no more are unread, it may be meant as numbers or dates

--- A list of strings as a list of texts: a byte vector in which a zero ends each.
---@param strings string[]
---@return gann.Tensor
function spellings.pack(strings)
  local joined = #strings > 0 and table.concat(strings, '\0') .. '\0' or ''
  local texts = gann.ByteTensor(#joined)
  if #joined > 0 then ffi.copy(core.data(texts), joined, #joined) end
  return texts
end

--- The whole texts in the first bytes of such a list, as one string with their zeros.
---@param texts gann.Tensor
---@param bytes integer
---@return string
function spellings.head(texts, bytes)
  return ffi.string(core.data(texts), math.min(texts:nElement(), bytes)):match('^.*%z') or ''
end

--- The texts of such a list, or the first `most`.
---@param texts gann.Tensor
---@param most? integer
---@return string[]
function spellings.unpack(texts, most)
  local strings, joined, at = {}, ffi.string(core.data(texts), texts:nElement()), 1
  local stop = joined:find('\0', at, true)
  while stop and #strings ~= most do
    strings[#strings + 1], at = joined:sub(at, stop - 1), stop + 1
    stop = joined:find('\0', at, true)
  end
  return strings
end

local function described(spelling)
  return file.holding(ffi.new('gann_spelling', {
    decimal = spelling.decimal:byte(), prefix = spelling.prefix, suffix = spelling.suffix, date = spelling.date,
    clock = spelling.clock, least_decimals = spelling.least_decimals, most_decimals = spelling.most_decimals,
  }), spelling)
end

--- Each text's value or NaN, its gann_text_form, and its decimals.
---@param texts gann.Tensor
---@param spelling data.Spelling
---@return gann.Tensor values, gann.Tensor forms, gann.Tensor decimals
function spellings.read(texts, spelling) return core.read_texts(texts, described(spelling)) end

--- A text for each value.
---@param values gann.Tensor
---@param spelling data.Spelling
---@return gann.Tensor
function spellings.write(values, spelling) return core.spell_values(values, described(spelling)) end

--- A spelling like another, or like that of plain numbers with all their digits.
---@param changes table
---@param base? data.Spelling
---@return data.Spelling
function spellings.with(changes, base)
  local spelling = { decimal = '.', prefix = '', suffix = '', least_decimals = 0, most_decimals = 99 }
  for _, fields in ipairs { base or {}, changes } do
    for key, value in pairs(fields) do spelling[key] = value end
  end
  return spelling
end

--- The texts that have a form, in order.
---@param texts gann.Tensor
---@param forms gann.Tensor
---@param form integer
---@return string[]
function spellings.ofForm(texts, forms, form)
  local positions, found = forms:eq(form):nonzero():view(-1):totable(), {}
  local strings = #positions > 0 and spellings.unpack(texts) or {}
  for i, position in ipairs(positions) do found[i] = strings[position] end
  return found
end

---@class data.Reading
---@field spelling data.Spelling
---@field values gann.Tensor
---@field forms gann.Tensor
---@field doubt? {text: string, option: string} a text that another spelling reads differently

local function count(forms, form) return forms:eq(form):sum():item() end

--- Whether a text has a digit, if only a full-width one. Such a text never stands for a missing value.
---@param text string
---@return boolean
function spellings.hasDigit(text) return (text:find('%d') or text:find('\239\188[\144-\153]')) ~= nil end

--- The texts that the closest spelling leaves unread.
---@class data.Misfit
---@field kind 'number'|'date'
---@field count integer
---@field text string the first with a digit, or else the first
---@field hasDigit boolean

---@class data.Search
---@field texts gann.Tensor
---@field sample gann.Tensor the first of them
---@field head string the same
---@field isDeclared boolean the user has named their kind
---@field misfit? data.Misfit

local function misfitOf(texts, forms, spelling)
  local unread = spellings.ofForm(texts, forms, C.GANN_TEXT_UNREAD)
  local misfit = { kind = spelling.date and 'date' or 'number', count = #unread, text = unread[1], hasDigit = false }
  for i = #unread, 1, -1 do
    if spellings.hasDigit(unread[i]) then misfit.text, misfit.hasDigit = unread[i], true end
  end
  return misfit
end

-- The reading of all texts, if a spelling fits them. Words such as "unknown" fit among many values, or in a column of a
-- declared kind. A spelling that nearly fits leaves its misfit in the search.
---@param search data.Search
---@return data.Reading?
local function attempt(search, spelling)
  local _, sampled = spellings.read(search.sample, spelling)
  if not search.isDeclared and count(sampled, C.GANN_TEXT_UNREAD) > math.max(2, sampled:nElement() / 2) then
    return nil
  end
  local values, forms, decimals = spellings.read(search.texts, spelling)
  local unread, known = count(forms, C.GANN_TEXT_UNREAD), values:eq(values)
  if unread > 0 then
    local read = known:sum():item()
    -- A few whole numbers may be codes among words, as in 1, 2, 3 and "more"; fractions and dates are not.
    local areMeasures = read >= 3 * unread and (spelling.date or decimals:maskedSelect(known):max():item() > 0)
    local isNear = (read >= FEWEST_AROUND_A_GAP or areMeasures)
      and unread <= math.max(2, STRAY_SHARE * values:nElement())
    if not (isNear or search.isDeclared and read > 0) then return nil end
    local misfit = misfitOf(search.texts, forms, spelling)
    if misfit.hasDigit or unread > 2 and not search.isDeclared then
      search.misfit = search.misfit and search.misfit.count <= unread and search.misfit or misfit
      return nil
    end
  end
  decimals = decimals:maskedSelect(known)
  local isEmpty = decimals:nElement() == 0
  spelling.least_decimals = isEmpty and 0 or decimals:min():item()
  spelling.most_decimals = isEmpty and 0 or decimals:max():item()
  return { spelling = spelling, values = values, forms = forms }
end

local UNITS = {}
for unit in ('% $ US$ R$ € £ ¥ ₹'):gmatch('[^ ]+') do UNITS[unit] = true end

local function findUnits(search)
  if not search.head:find('[%%$\128-\255]') then return '', '' end
  local function unit(text) return UNITS[text:gsub('\194\160', ''):gsub(' ', '')] and text or '' end
  for _, text in ipairs(spellings.unpack(search.sample)) do
    local prefix, suffix = unit(text:match('^[(-]?([^%d.,(-]*)')), unit(text:match('%d[)-]?([^%d)-]*)[)-]?$') or '')
    if prefix .. suffix ~= '' then return prefix, suffix end
  end
  return '', ''
end

-- Where semicolons separate, decimal commas are usual; elsewhere 1.234 is a little over one.
local function findNumbers(search, hints)
  local texts, prefix, suffix = search.texts, findUnits(search)
  local function try(mark)
    return attempt(search, spellings.with { decimal = mark, prefix = prefix, suffix = suffix })
  end
  local first = hints.decimal or hints.usualDecimal or '.'
  local reading = try(first)
  if not reading then return not hints.decimal and try(first == '.' and ',' or '.') or nil end
  if hints.decimal or hints.usualDecimal or count(reading.forms, C.GANN_TEXT_MARKED) > 0 then return reading end
  local text = prefix == '' and spellings.ofForm(texts, reading.forms, C.GANN_TEXT_MAYBE_THOUSANDS)[1] -- not $1,234
    or hints.separator == ';' and spellings.ofForm(texts, reading.forms, C.GANN_TEXT_MAYBE_DECIMALS)[1]
  reading.doubt = text and { text = text, option = "may have decimals or thousands; give decimal = ',' or '.'" } or nil
  return reading
end

-- Formats of strptime. Those that start with D or M have the day and the month in either order.
local DATES = {
  '%Y-%m-%d', '%Y/%m/%d', '%Y.%m.%d', 'D/M/%Y', 'D-M-%Y', 'D/M/%y', '%d.%m.%Y', '%d %b %Y', '%d-%b-%Y', '%d-%b-%y',
  '%d%b%Y', '%b %d %Y', '%b-%d-%Y', '%b %d, %Y', '%Y-%b-%d', '%Y-%m', '%m/%Y', '%b %Y', '%b-%Y', '%Y%m%d', '',
}

-- Makes a spelling write its dates as the sample has them.
local function imitate(spelling, strings, hasClock)
  local longest, isPadded, hasShort, hasLongMonth = '', false, false, false
  for _, text in ipairs(strings) do
    local day = text:gsub('%d+:.*', '')
    if #text > #longest and text:find('%d:%d') then longest = text end
    isPadded, hasShort = isPadded or day:find('%f[%d]0%d%f[%D]'), hasShort or day:find('%f[%d]%d%f[%D]')
    hasLongMonth = hasLongMonth or day:find('%u%l%l%l') and day:find('%d')
  end
  if hasShort and not isPadded then spelling.date = spelling.date:gsub('%%([dm])', '%%-%1') end
  if hasLongMonth then spelling.date = spelling.date:gsub('%%b', '%%B') end
  if not hasClock then return end
  local gap, rest = longest:match('([ T,]*)%d+:%d%d(.*)')
  gap, rest = gap or ' ', rest or ':00' -- only a text beyond the sample has a time
  local hasHalves = rest:find('[AaPp][Mm]')
  spelling.clock = gap .. (hasHalves and '%I' or '%H') .. ':%M' .. (rest:find('^:') and ':%S' or '')
    .. (hasHalves and ' %p' or '')
  spelling.suffix = rest:find('[+-]%d') and '+00:00' or rest:match(' ?Z$') or rest:match(' ?UTC$')
    or rest:match(' ?GMT$') or ''
  if hasHalves then spelling.most_decimals = 0 end
end

local function findDates(search, hints)
  local function try(format, day, month)
    return attempt(search, spellings.with { date = format:gsub('[DM]', { D = day, M = month }), clock = '' })
  end
  for _, format in ipairs(DATES) do
    local hasOrder = format:find('^D')
    local reading = (not hasOrder or hints.day_first ~= false) and try(format, '%d', '%m')
    local other = hasOrder and hints.day_first ~= true and try(format, '%m', '%d')
    local differing = reading and other and (reading.values - other.values):abs():gt(0)
    if differing and differing:sum():item() > 0 then
      reading = hints.usualDayFirst == false and other or reading
      reading.doubt = hints.usualDayFirst == nil and {
        text = spellings.ofForm(search.texts, differing, 1)[1],
        option = 'may start with the day or the month; give day_first = true or false',
      } or nil
    end
    reading = reading or other
    if reading then
      imitate(reading.spelling, spellings.unpack(search.sample), count(reading.forms, C.GANN_TEXT_MARKED) > 0)
      return reading
    end
  end
end

--- What the user says of a table's spelling, and what its other columns show.
---@class data.Hints
---@field separator? string
---@field decimal? string
---@field day_first? boolean
---@field usualDecimal? string
---@field usualDayFirst? boolean

--- The reading of a column of numbers or of dates, if that is what some texts are; or else what keeps them from it,
--- if that is little.
---@param texts gann.Tensor
---@param hints data.Hints
---@param kind? 'number'|'date' the only one to try
---@return data.Reading?, data.Misfit?
function spellings.find(texts, hints, kind)
  local head = spellings.head(texts, SAMPLE_BYTES)
  local sample = head == '' and gann.ByteTensor(0) or texts:narrow(1, 1, #head)
  local search = { texts = texts, sample = sample, head = head, isDeclared = kind ~= nil }
  local reading = kind ~= 'date' and findNumbers(search, hints) or kind ~= 'number' and findDates(search, hints)
  if reading then return reading end
  return nil, search.misfit
end

--- Adds to the hints what a reading shows beyond doubt.
---@param hints data.Hints
---@param reading data.Reading
function spellings.learn(hints, reading)
  local date = reading.spelling.date
  if reading.doubt then return end
  if not date and count(reading.forms, C.GANN_TEXT_MARKED) > 0 then
    hints.usualDecimal = hints.usualDecimal or reading.spelling.decimal
  elseif date and hints.usualDayFirst == nil and date:find('^%%%-?[dm][/-]%%%-?[dm]') then
    hints.usualDayFirst = date:find('^%%%-?d') ~= nil
  end
end

--- Whether the spellings of other columns could change a reading.
---@param reading data.Reading
---@param hints data.Hints
---@return boolean
function spellings.needsHints(reading, hints)
  if not hints.usualDecimal and hints.usualDayFirst == nil then return false end
  return reading.doubt ~= nil or not reading.spelling.date and count(reading.forms, C.GANN_TEXT_MARKED) == 0
end

--- Refuses a reading that is in doubt.
---@param place string
---@param reading data.Reading
function spellings.refuseDoubt(place, reading)
  local doubt = reading.doubt
  if doubt then errors.raise("%s: '%s' %s", place, doubt.text, doubt.option) end
end

return spellings
