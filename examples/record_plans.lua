-- Records the plans of your own queries under several planner settings, as JSON lines for
-- examples/plan_choice.lua. psql finds the database through the usual PG* variables.
local argparse = require 'argparse'
local file = require 'gann.io.file'
local json = require 'gann.io.json'

local parser = argparse('record_plans', 'Runs queries through psql under several planner settings, and prints '
  .. 'each plan with its time. The sessions are read-only.')
parser:argument('files', 'SQL files, in which a semicolon at the end of a line ends a query.'):args('+')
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
    'SET default_transaction_read_only = on', ('SET statement_timeout = %d'):format(args.timeout),
    'SET jit = off', -- the penalty for a disabled operator would set it off
  }
  for _, name in ipairs(disabled) do settings[#settings + 1] = ('SET enable_%s = off'):format(name) end
  local statement = ('EXPLAIN (%sFORMAT JSON) %s'):format(analyze and 'ANALYZE, TIMING OFF, ' or '', query)
  local psql = assert(io.popen(('psql -XAtq -v ON_ERROR_STOP=1 -v VERBOSITY=verbose -c %s -c %s 2>&1')
    :format(quote(table.concat(settings, '; ')), quote(statement))))
  local output = psql:read('*a')
  psql:close()
  local start = ('\n' .. output):find('\n%[\n') -- after any notices
  if not start then return nil, output end
  return json.decode(output:sub(start), "psql's output, which must be of one statement")[1]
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

local function holdsSql(text) return text:gsub('%-%-[^\n]*', ''):gsub('/%*.-%*/', ''):find('[^%s;]') end

local failures = 0
for _, path in ipairs(args.files) do
  local text, number = file.read(path):gsub('^\239\187\191', ''), 0
  for query in (text .. '\n;\n'):gmatch('%s*(.-);%s*\n') do
    number = number + 1
    local message = holdsSql(query) and record(query)
    if message then
      io.stderr:write(('%s, query %d: %s'):format(path, number, message))
      failures = failures + 1
    end
  end
end
os.exit(failures == 0 and 0 or 1)
