-- Records the plans of your own queries under several planner settings, as JSON lines for
-- examples/plan_choice.lua. psql finds the database through the usual PG* variables.
local argparse = require 'argparse'
local file = require 'gann.io.file'
local json = require 'gann.io.json'

local parser = argparse('record_plans', 'Runs queries through psql under several planner settings, and prints '
  .. 'each plan with its time. Each runs in a read-only transaction.')
parser:argument('files', 'SQL files, with semicolons between the queries.'):args('+')
parser:option('--timeout', 'Milliseconds after which a plan is stopped, and recorded as that slow.', '5000')
  :convert(tonumber)
parser:option('--repeats', 'Runs of each plan; the fastest is kept.', '2'):convert(tonumber)
parser:flag('--no-run', 'Only plan the queries: candidates for plan_choice.lua --choose.')
local args = parser:parse()
if not (args.timeout >= 1 and args.repeats >= 1) then parser:error('--timeout and --repeats must be at least 1') end

-- The planner's enable_* settings to turn off. The first gives the default plan.
local ALTERNATIVES = {
  {}, { 'hashjoin' }, { 'nestloop' }, { 'seqscan' },
  { 'hashjoin', 'mergejoin' }, { 'nestloop', 'hashjoin' }, { 'indexscan', 'bitmapscan', 'nestloop' },
}

local function quote(word) return "'" .. word:gsub("'", [['\'']]) .. "'" end

-- The EXPLAIN result, or nil and psql's message.
local function explain(query, disabled, analyze)
  local settings = {
    'BEGIN READ ONLY', -- and never committed
    ('SET LOCAL statement_timeout = %d'):format(args.timeout),
    'SET LOCAL standard_conforming_strings = on', -- as the queries were split
    'SET LOCAL jit = off', -- the penalty for a disabled operator would set it off
  }
  for _, name in ipairs(disabled) do settings[#settings + 1] = ('SET LOCAL enable_%s = off'):format(name) end
  local statement = ('EXPLAIN (%sFORMAT JSON) %s'):format(analyze and 'ANALYZE, TIMING OFF, ' or '', query)
  local psql = assert(io.popen(('psql -XAtq -v ON_ERROR_STOP=1 -v VERBOSITY=verbose -c %s -c %s 2>&1')
    :format(quote(table.concat(settings, '; ')), quote(statement))))
  local output = psql:read('*a')
  psql:close()
  local start = ('\n' .. output):find('\n%[\n') -- after any notices
  if not start then return nil, output end
  return json.decode(output:sub(start), "psql's output")[1]
end

local QUERY_CANCELED = '57014'

-- Times a plan. One that passes the limit stays in the data, or the model would never learn to avoid it.
local function measure(query, disabled, planned)
  local fastest
  for _ = 1, args.repeats do
    local run, message = explain(query, disabled, true)
    if not run then
      if not message:find(QUERY_CANCELED) then return nil, message end
      planned['Execution Time'], planned['Timed Out'] = args.timeout, true
      return fastest or planned
    end
    if not fastest or run['Execution Time'] < fastest['Execution Time'] then fastest = run end
  end
  return fastest
end

-- Prints a line for each distinct plan of the query; or returns psql's message.
local function record(query)
  local seen = {}
  for _, disabled in ipairs(ALTERNATIVES) do
    local run, message = explain(query, disabled, false)
    if not run then return message end
    local shape = json.encode(run.Plan):gsub('"%a+ Cost":[^,}]+', ''):gsub('"Disabled":%a+', '')
    if not seen[shape] then
      seen[shape] = true
      if not args.no_run then run, message = measure(query, disabled, run) end
      if not run then return message end
      run.Query, run.Disabled = query, disabled
      print(json.encode(run))
      io.stdout:flush()
    end
  end
end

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

-- The statements of an SQL file, from the first word of each to its last.
local function split(text)
  local queries, position = {}, text:match('^\239\187\191()') or 1
  local first, last
  while position <= #text do
    local after, blank = afterToken(text, position)
    local ends = text:find('^;', position)
    if not (blank or ends) then first, last = first or position, after - 1 end
    if first and (ends or after > #text) then queries[#queries + 1], first = text:sub(first, last), nil end
    position = after
  end
  return queries
end

local failures = 0
for _, path in ipairs(args.files) do
  for number, query in ipairs(split(file.read(path))) do
    local message = record(query)
    if message then
      io.stderr:write(('%s, query %d: %s'):format(path, number, message))
      failures = failures + 1
    end
  end
end
os.exit(failures == 0 and 0 or 1)
