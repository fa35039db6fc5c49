-- Finds the JSON objects in what users save of EXPLAIN: plain JSON, JSON lines, psql's tables, CSV
-- cells and logs. What lies between the objects is a title, a frame or a row count.
local errors = require 'gann.errors'
local json = require 'gann.io.json'

local forms = {}

local QUOTE, BACKSLASH, OPEN, CLOSE = ('"\\{}'):byte(1, 4)

local USE_JSON = 'run EXPLAIN (ANALYZE, FORMAT JSON) followed by the query'

-- Signs that the text between objects holds a plan, which must not be passed over.
local OTHER_FORMS = {
  { '%(cost=%d', "the plan is in EXPLAIN's text format; " .. USE_JSON },
  { '%(actual [rt]', "the plan is in EXPLAIN's text format; " .. USE_JSON },
  { '<Node%-Type>', 'the plan is in XML; ' .. USE_JSON },
  { 'Node Type: ', 'the plan is in YAML; ' .. USE_JSON },
  { 'Node Type', 'this part of a plan is in no JSON object' },
}

---Removes the sides of psql's tables. No line of JSON starts or ends with a byte of these marks.
---@param text string
local function unframe(text)
  text = text:gsub('\r\n?', '\n'):gsub('\n[ |│]+', '\n')
  return (text:gsub('%f[ +|│↵][ +|│↵]+\n', '\n'))
end

---The position of the brace that closes the one at `first`, if any.
---@param text string
---@param first integer
---@param quoteWidth integer 2 in a CSV cell, where quotes are doubled
---@return integer?
local function closingBrace(text, first, quoteWidth)
  local depth, inString, at = 0, false, first
  while at <= #text do
    local byte = text:byte(at)
    if byte == BACKSLASH then
      at = at + (text:byte(at + 1) == QUOTE and quoteWidth or 1)
    elseif byte == QUOTE then
      inString = not inString
      at = at + quoteWidth - 1
    elseif byte == OPEN and not inString then
      depth = depth + 1
    elseif byte == CLOSE and not inString then
      depth = depth - 1
      if depth == 0 then return at end
    end
    at = at + 1
  end
end

---Returns a function from positions, asked in increasing order, to line numbers.
---@param text string
local function lineCounter(text)
  local line, lineEnd = 1, text:find('\n', 1, true)
  return function(position)
    while lineEnd and lineEnd < position do
      line, lineEnd = line + 1, text:find('\n', lineEnd + 1, true)
    end
    return line
  end
end

---Calls `visit(object, line)` for each outermost JSON object of `text`.
---@param text string
---@param name string what messages call the text
---@param visit fun(object: table, line: integer)
function forms.eachObject(text, name, visit)
  local function fail(line, cause) errors.raise('%s, line %d: %s', name, line, cause) end
  if text:find('\0', 1, true) then fail(1, 'the file is UTF-16 or binary; save it as UTF-8') end
  text = unframe(text)
  local lineAt, position = lineCounter(text), 1
  while true do
    local first, firstQuote = text:find('{%s*"', position)
    local between = text:sub(position, (first or 0) - 1)
    for _, form in ipairs(OTHER_FORMS) do
      local offset = between:find(form[1])
      if offset then fail(lineAt(position + offset - 1), form[2]) end
    end
    if not first then return end

    local doubled = text:byte(firstQuote + 1) == QUOTE
    local last = closingBrace(text, first, doubled and 2 or 1) or #text
    local source = text:sub(first, last)
    local object, cause, line = json.parse(doubled and source:gsub('""', '"') or source)
    if not object then fail(lineAt(first) + line - 1, 'the JSON is damaged or cut short: ' .. cause) end
    visit(object, lineAt(first))
    position = last + 1
  end
end

return forms
