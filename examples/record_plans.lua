-- Records the plans of your own queries under several planner settings, as JSON lines for
-- examples/plan_choice.lua. psql finds the database through the usual PG* variables.
local argparse = require 'argparse'
local json = require 'gann.io.json'
local sqlScript = dofile((arg[0]:match('^(.*/)') or '') .. 'sql_script.lua')

local parser = argparse('record_plans', 'Runs queries through psql under several planner settings, and prints '
  .. 'each plan with its time. Each runs in a read-only transaction.')
parser:argument('files', 'SQL files, as psql takes them.'):args('+')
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

-- psql's output for a script. It goes through a file, since an argument can hold only 128 KiB.
local function psql(script)
  local path = os.tmpname()
  local input = assert(io.open(path, 'w'))
  assert(input:write(script))
  assert(input:close())
  local process = assert(io.popen(('psql -XAtq -f - <%s 2>&1'):format(path)))
  local output = process:read('*a')
  process:close()
  os.remove(path)
  return (output:gsub('psql:<stdin>:%d+: ', ''))
end

-- These follow the file's own settings, and so override them.
local GUARDS = [[
\set ON_ERROR_STOP on
\set VERBOSITY verbose
SET TRANSACTION READ ONLY;
SET LOCAL statement_timeout = %d;
SET LOCAL standard_conforming_strings = on; -- as the file was split
SET LOCAL jit = off; -- the penalty for a disabled operator would set it off
]]

-- The EXPLAIN result, or nil and psql's message. The transaction is never committed.
local function explain(query, disabled, analyze)
  local script = { '\\set ON_ERROR_STOP on\n', query.connection, 'BEGIN READ ONLY;\n', query.settings,
    GUARDS:format(args.timeout) }
  for _, name in ipairs(disabled) do script[#script + 1] = ('SET LOCAL enable_%s = off;\n'):format(name) end
  script[#script + 1] = ('EXPLAIN (%sFORMAT JSON) %s;\n'):format(analyze and 'ANALYZE, TIMING OFF, ' or '', query.text)
  local output = psql(table.concat(script))
  local start = ('\n' .. output):find('\n%[\n') -- after any notices
  if not start then return nil, output end
  return json.decode(output:sub(start), "psql's output")[1]
end

local QUERY_CANCELED = ':  57014: ' -- the SQLSTATE, after a severity in any language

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
local function record(query, name)
  local seen = {}
  for _, disabled in ipairs(ALTERNATIVES) do
    local run, message = explain(query, disabled, false)
    if not run then return message end
    local shape = json.encode(run.Plan):gsub('"%a+ Cost":[^,}]+', ''):gsub('"Disabled":%a+', '')
    if not seen[shape] then
      seen[shape] = true
      if not args.no_run then run, message = measure(query, disabled, run) end
      if not run then return message end
      run.Query, run.Disabled = name, disabled
      print(json.encode(run))
      io.stdout:flush()
    end
  end
end

local failures, contexts = 0, {}

-- Reports what went wrong, and goes on.
local function attempt(place, fn, ...)
  local _, message = pcall(fn, ...)
  if not message then return end
  io.stderr:write(('%s: %s\n'):format(place, (message:gsub('\n$', ''))))
  failures = failures + 1
end

for _, path in ipairs(args.files) do
  attempt(path, sqlScript.eachQuery, path, function(query)
    -- The same text under other settings is another query.
    local context = query.connection .. query.settings
    contexts[query.text] = contexts[query.text] or context
    local name = contexts[query.text] == context and query.text or context .. query.text
    attempt(query.place, record, query, name)
  end)
end
os.exit(failures == 0 and 0 or 1)
