-- Finds the plans in what users save of EXPLAIN: JSON or text, bare, in psql's tables, in CSV cells or in the
-- server's logs. What lies between the plans is a title, a frame, a row count or another message.
local errors = require 'gann.errors'
local frames = require 'gann.tree.plans.frames'
local json = require 'gann.io.json'
local textFormat = require 'gann.tree.plans.text'

local forms = {}

local USE_JSON = 'run EXPLAIN (ANALYZE, FORMAT JSON) followed by the query'

-- Signs that the text between plans holds one, which must not be passed over.
local OTHER_FORMS = {
  { '<Node%-Type>', 'the plan is in XML; ' .. USE_JSON },
  { 'Node Type: ', 'the plan is in YAML; ' .. USE_JSON },
  { 'Node Type', 'this part of a plan is in no JSON object' },
  { '%f[^ \n]%->  %u', 'this operator has no costs; run EXPLAIN without COSTS OFF' },
}

-- Where the CSV cell that holds `position` ends: at an odd run of quotes.
local function cellEnd(text, position)
  local first
  repeat
    first, position = text:find('"+', position + 1)
  until not first or (position - first) % 2 == 0
  return position or #text + 1
end

-- Undoes CSV's doubling of quotes in the cells that hold JSON.
local function unquoteCells(text)
  local pieces, position = {}, 1
  while true do
    local first = text:find('{%s*""[%a ]+"":', position)
    if not first then break end
    local last = cellEnd(text, first)
    pieces[#pieces + 1] = text:sub(position, first - 1)
    pieces[#pieces + 1] = text:sub(first, last):gsub('""', '"')
    position = last + 1
  end
  return table.concat(pieces) .. text:sub(position)
end

-- Returns a function from positions, asked in increasing order, to line numbers.
local function lineCounter(text, line)
  local lineEnd = text:find('\n', 1, true)
  return function(position)
    while lineEnd and lineEnd < position do
      line, lineEnd = line + 1, text:find('\n', lineEnd + 1, true)
    end
    return line
  end
end

-- Where the next JSON object starts, passing over those in the string literals of a query.
local function findObject(text, position)
  local first = text:find('{%s*"', position)
  while first and text:sub(math.max(first - 2, 1), first):find("'%[?{$") do
    first = text:find('{%s*"', (text:find("'", first, true) or first) + 1)
  end
  return first
end

-- Calls visit(fields, line) for each plan in a text whose first line has the number `firstLine`.
local function eachPlan(text, firstLine, fail, visit)
  text = unquoteCells(frames.remove(text))
  local lineOf, position, object, measures = lineCounter(text, firstLine), 1, 0, 0
  while true do
    if measures < position then measures = textFormat.findMeasures(text, position) or math.huge end
    if object < position then object = findObject(text, position) or math.huge end
    local between = text:sub(position, math.min(object, measures, #text + 1) - 1)
    for _, form in ipairs(OTHER_FORMS) do
      local offset = between:find(form[1])
      local isRoot = measures < object and offset and not between:find('\n', offset, true)
      if offset and not isRoot then fail(lineOf(position + offset - 1), form[2]) end
    end
    if object == measures then return end

    local line = lineOf(math.min(object, measures))
    local fields, after
    if measures < object then
      local before = between:match('^.*\n') or ''
      fields, after = textFormat.read(text, position + #before, lineOf, fail)
      fields['Query Text'] = before:match('^%s*Query Text: (.*)\n$')
    else
      fields, after = json.parse(text, object)
      local badLine, cause = tostring(after):match('^line (%d+): (.*)')
      if not fields then
        cause = cause or tostring(after)
        if cause ~= 'out of memory' then
          cause = ('%s; the JSON that starts on line %d is damaged or cut short'):format(cause, line)
        end
        fail(badLine and badLine + firstLine - 1 or line, cause)
      end
    end
    if not fields.error_severity then visit(fields, line) end -- a record of jsonlog, with no plan
    position = after
  end
end

-- auto_explain starts its message so. It is not translated.
local LOGGED = 'duration: ([%d.]+) ms +plan:()'

-- The rest of the log message that starts at `first` and has been read up to `body`, and the position after it.
local function restOfMessage(text, first, body)
  if text:find('^"duration', math.max(first - 1, 1)) then
    if not text:find('^\\n', body) then -- csvlog
      local last = cellEnd(text, body)
      return text:sub(body, last - 1):gsub('""', '"'), last + 1
    end
    local message, after = json.parse(text, first - 1) -- jsonlog
    return message and message:sub(body - first + 1), after
  end
  -- stderr indents a message's further lines with a tab. A client's copy of it ends where the next one starts.
  local after = text:find('^\n\t', body) and text:find('\n[^\t]', body) or text:find(LOGGED, body) or #text + 1
  return text:sub(body, after - 1):gsub('\n\t', '\n'), after
end

--- Calls `visit(fields, line, duration)` for each plan in `text`. `fields` are those of a JSON result, and `duration`
--- is the milliseconds in a log's message.
---@param text string
---@param name string what messages call the text
---@param visit fun(fields: table, line: integer, duration: number?)
function forms.eachResult(text, name, visit)
  local function fail(line, cause) errors.raise('%s, line %d: %s', name, line, cause) end
  if text:find('\0', 1, true) then fail(1, 'the file is UTF-16 or binary; save it as UTF-8') end
  text = text:gsub('^\239\187\191', ''):gsub('\r\r?\n?', '\n'):gsub('\194\160', ' ') -- web pages indent with the last
  text = frames.removeMargins((text:gsub('\27%[[%d;]*m', ''):gsub('```', ''))) -- colours, and Markdown's fences
  local lineOf, position = lineCounter(text, 1), 1
  while true do
    local first, _, duration, body = text:find(LOGGED, position)
    local outside, isLog = text:sub(position, (first or 0) - 1), first or position > 1
    -- A log's other messages quote statements, whose JSON is no plan.
    if not isLog or outside:find('"Node Type"', 1, true) or textFormat.findMeasures(outside) then
      eachPlan(outside, lineOf(position), fail, visit)
    end
    if not first then return end

    local line, found = lineOf(first), false
    local message, after = restOfMessage(text, first, body)
    eachPlan(message or '', line, fail, function(fields)
      visit(fields, line, not found and tonumber(duration) or nil)
      found = true
    end)
    if not found then fail(line, 'this message of auto_explain has lost its plan') end
    position = after
  end
end

return forms
