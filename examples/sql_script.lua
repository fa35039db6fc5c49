-- Splits an SQL file as psql does, into its queries and the settings under which each runs. For record_plans.lua.
local file = require 'gann.io.file'

local sqlScript = {}

local MOST_INCLUDES = 16 -- within one another

---@class sql.Query
---@field text string from its first word to its last, without any EXPLAIN before it
---@field place string the file and the line
---@field connection string the \connect commands so far
---@field settings string the SET, RESET, PREPARE and \set lines that are in force

-- Each of these takes the position of an opening mark, and gives the position after its partner.
local function afterComment(text, position)
  local depth = 0
  repeat
    local mark = text:sub(position, position + 1)
    local change = mark == '/*' and 1 or mark == '*/' and -1 or 0
    depth, position = depth + change, position + (change == 0 and 1 or 2)
  until depth == 0 or position > #text
  return position
end

local function afterEscapedString(text, position)
  repeat
    position = text:find("[\\']", position + 1) or #text
    local escapes = text:find('^\\', position) or text:find("^''", position)
    if escapes then position = position + 1 end
  until not escapes
  return position + 1
end

local function afterQuoted(text, position, mark)
  return (select(2, text:find(mark, position + #mark, true)) or #text) + 1
end

-- The position after the token that starts at `position`, and whether that is a comment or a space.
local function afterToken(text, position)
  local blank = text:match('^%s+()', position) or text:match('^%-%-[^\r\n]*()', position)
  if blank or text:find('^/%*', position) then return blank or afterComment(text, position), true end
  if text:find("^[eE]'", position) then return afterEscapedString(text, position + 1) end
  local mark = text:match('^[\'"]', position) or text:match('^%$%$', position)
    or text:match('^%$[%a_\128-\255][%w_\128-\255]*%$', position)
  if mark then return afterQuoted(text, position, mark) end
  return text:match('^[%a_\128-\255][%w_$\128-\255]*()', position) or position + 1
end

local function setOf(words)
  local set = {}
  for word in words:gmatch('%S+') do set[word] = true end
  return set
end

local SETTINGS = setOf 'set reset prepare deallocate'
local TRANSACTIONS = setOf 'begin start commit end rollback abort'
local OUTPUT_VARIABLES = setOf 'ECHO QUIET SINGLELINE SINGLESTEP'
local ENDS_QUERY = setOf '; g gx gset gexec gdesc watch crosstabview'

-- Forgets the settings of a kind: 'local' ones end with their transaction, and all SQL ones with the connection.
local function forget(session, ...)
  local kinds, kept = setOf(table.concat({ ... }, ' ')), {}
  for _, setting in ipairs(session.settings) do kept[#kept + 1] = not kinds[setting.kind] and setting or nil end
  session.settings = kept
end

local function withoutExplain(statement)
  local lower = statement:lower()
  local position = lower:match('^explain%f[^%w_]%s*()')
  if not position then return statement end
  local opensQuery = lower:find('^%(%s*[(]', position) or lower:find('^%(%s*select', position)
  position = not opensQuery and lower:match('^%b()%s*()', position) or position
  position = lower:match('^analy[sz]e%s+()', position) or position
  position = lower:match('^verbose%s+()', position) or position
  return statement:sub(position)
end

local function takeStatement(session, statement, place)
  local word = (statement:match('^%a+') or ''):lower()
  if SETTINGS[word] then
    local kind = statement:lower():find('^set%s+local%s') and 'local' or 'session'
    table.insert(session.settings, { kind = kind, text = statement .. ';\n' })
  elseif TRANSACTIONS[word] then
    forget(session, 'local')
  else
    local settings = {}
    for i, setting in ipairs(session.settings) do settings[i] = setting.text end
    session.visit {
      text = withoutExplain(statement), place = place,
      connection = session.connection, settings = table.concat(settings),
    }
  end
end

local readFile

-- Those of psql's commands that bear on a plan. The others, such as \timing, \o and \!, are never run.
local function takeCommand(session, name, arguments, path, place)
  local line = ('\\%s%s\n'):format(name, arguments)
  local isConnect, variable = name == 'c' or name == 'connect', arguments:match('%S+')
  if name == 'if' or (isConnect or name == 'set') and arguments:find('`') then
    error(('%s: the recorder cannot follow %s'):format(place, name == 'if' and '\\if' or 'a shell command'), 0)
  elseif (name == 'set' or name == 'unset') and variable and not OUTPUT_VARIABLES[variable] then
    table.insert(session.settings, { kind = 'variable', text = line })
  elseif isConnect then
    session.connection = session.connection .. line
    forget(session, 'local', 'session')
  elseif name == 'i' or name == 'include' or name == 'ir' or name == 'include_relative' then
    local included = arguments:match("^%s*'(.*)'") or arguments:match('[^%s;]+') or ''
    local folder = name:find('r') and not included:find('^/') and path:match('^.*/') or ''
    session.depth = session.depth + 1
    if session.depth > MOST_INCLUDES then error(place .. ': files include each other without end', 0) end
    readFile(session, folder .. included)
    session.depth = session.depth - 1
  end
end

-- A command's name, its arguments, and the position after them. They end at the line's end or the next backslash.
local function commandAt(text, position)
  local name, first = text:match('^\\([%a_]+)()', position)
  if not name then name, first = text:match('^\\(.?)()', position) end
  if name == ';' or name == '\\' then return name, '', first end
  local after, takesLine = first, name == '!' or name == 'copy'
  repeat
    after = text:find(takesLine and '[\r\n]' or "['\\\r\n]", after) or #text + 1
    local quoted = text:find("^'", after)
    if quoted then after = math.min(afterEscapedString(text, after), text:find('[\r\n]', after) or math.huge) end
  until not quoted
  return name, text:sub(first, after - 1), after
end

function readFile(session, path)
  local text = file.read(path):gsub('^\239\187\191', '')
  if text:find('%z') then error(path .. ' is UTF-16 or binary; save it as UTF-8', 0) end
  local position, line, tokens, length, place = 1, 1, {}, 0, nil -- `length` leaves out the blanks after the last word
  while position <= #text + 1 do
    local after, blank = afterToken(text, position)
    local name, arguments = (position > #text or text:find('^;', position)) and ';', ''
    local here = not blank and ('%s, line %d'):format(path, line)
    if text:find('^\\', position) then name, arguments, after = commandAt(text, position) end
    local statement = ENDS_QUERY[name] and table.concat(tokens, '', 1, length) or ''
    if statement ~= '' then takeStatement(session, statement, place) end
    if ENDS_QUERY[name] or name == 'r' or name == 'reset' then
      tokens, length = {}, 0
    elseif name == 'q' or name == 'quit' then
      return
    elseif name then
      takeCommand(session, name, arguments, path, here)
    elseif length > 0 or not blank then
      tokens[#tokens + 1] = text:sub(position, after - 1)
      if not blank then length, place = #tokens, length == 0 and here or place end
    end
    if (name == 'copy' and 'copy' .. arguments or statement):lower():find('^copy%s.*from%s+stdin') then
      after = text:match('\n\\%.()', after) or #text + 1 -- its data is no SQL
    end
    line, position = line + select(2, text:sub(position, after - 1):gsub('\n', '')), after
  end
end

--- Calls `visit` on each query of a file, and of those that it includes.
---@param path string
---@param visit fun(query: sql.Query)
function sqlScript.eachQuery(path, visit)
  readFile({ visit = visit, connection = '', settings = {}, depth = 0 }, path)
end

return sqlScript
