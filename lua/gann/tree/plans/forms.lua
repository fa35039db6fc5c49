-- Finds the JSON objects in what users save of EXPLAIN: plain JSON, JSON lines, psql's tables, CSV
-- cells and logs. What lies between the objects is a title, a frame or a row count.
local errors = require 'gann.errors'
local json = require 'gann.io.json'

local forms = {}

local USE_JSON = 'run EXPLAIN (ANALYZE, FORMAT JSON) followed by the query'

-- Signs that the text between objects holds a plan, which must not be passed over.
local OTHER_FORMS = {
  { '%(cost=%d', "the plan is in EXPLAIN's text format; " .. USE_JSON },
  { '%(actual [rt]', "the plan is in EXPLAIN's text format; " .. USE_JSON },
  { '<Node%-Type>', 'the plan is in XML; ' .. USE_JSON },
  { 'Node Type: ', 'the plan is in YAML; ' .. USE_JSON },
  { 'Node Type', 'this part of a plan is in no JSON object' },
}

--- Removes the sides of psql's tables. No line of JSON starts or ends with a byte of these marks.
---@param text string
local function unframe(text)
  text = text:gsub('\r\r?\n?', '\n'):gsub('\n[ |│]+', '\n')
  return (text:gsub('%f[ +|│↵][ +|│↵]+\n', '\n'))
end

--- Undoes CSV's doubling of quotes in the cells that hold JSON. The cell ends at an odd run of them.
---@param text string
local function unquoteCells(text)
  local pieces, position = {}, 1
  while true do
    local first = text:find('{%s*""%a', position)
    if not first then break end
    local runEnd = first ---@type integer?
    repeat
      local runStart
      runStart, runEnd = text:find('"+', runEnd + 1)
    until not runStart or (runEnd - runStart) % 2 == 0
    pieces[#pieces + 1] = text:sub(position, first - 1)
    pieces[#pieces + 1] = text:sub(first, runEnd):gsub('""', '"')
    position = (runEnd or #text) + 1
  end
  return table.concat(pieces) .. text:sub(position)
end

--- Returns a function from positions, asked in increasing order, to line numbers.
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

--- Calls `visit(object, line)` for each outermost JSON object of `text`.
---@param text string
---@param name string what messages call the text
---@param visit fun(object: table, line: integer)
function forms.eachObject(text, name, visit)
  local function fail(line, cause) errors.raise('%s, line %d: %s', name, line, cause) end
  if text:find('\0', 1, true) then fail(1, 'the file is UTF-16 or binary; save it as UTF-8') end
  text = unquoteCells(unframe(text))
  local lineAt, position = lineCounter(text), 1
  while true do
    local first = text:find('{%s*"', position)
    local between = text:sub(position, (first or 0) - 1)
    for _, form in ipairs(OTHER_FORMS) do
      local offset = between:find(form[1])
      if offset then fail(lineAt(position + offset - 1), form[2]) end
    end
    if not first then return end

    local object, after = json.parse(text, first)
    if not object and not after:find('^line') then fail(lineAt(first), after) end
    errors.check(object, '%s, %s; the JSON that starts on line %d is damaged or cut short', name, after, lineAt(first))
    visit(object, lineAt(first))
    position = after
  end
end

return forms
