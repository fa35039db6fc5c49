-- Runs: a plan, with the other fields of its EXPLAIN result.
local check = require 'gann.check'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local forms = require 'gann.tree.plans.forms'
local interrupt = require 'gann.interrupt'
local json = require 'gann.io.json'

local runs = {}

---@class plans.Run
---@field plan table the root operator, as PostgreSQL wrote it
---@field fields table<string, any> the other top-level fields, such as 'Execution Time' and 'Query'
---@field operators integer the number of the plan's nodes
---@field milliseconds? number the measured time, if EXPLAIN ran with ANALYZE
---@field source string the file and the line, for messages

local function countOperators(operator, source)
  errors.check(type(operator) == 'table' and type(operator['Node Type']) == 'string',
    '%s: an operator of the plan has no "Node Type"', source)
  local count, children = 1, operator.Plans or {}
  errors.check(type(children) == 'table' and (#children > 0 or next(children) == nil),
    '%s: the "Plans" of a %s are not a list', source, operator['Node Type'])
  for _, child in ipairs(children) do count = count + countOperators(child, source) end
  return count
end

local function newRun(fields, source)
  for name, value in pairs(fields) do
    if rawequal(value, json.null) then fields[name] = nil end
  end
  local plan = errors.check(fields.Plan, '%s: this JSON object has no "Plan", so it is no whole EXPLAIN result', source)
  local operators = countOperators(plan, source)
  fields.Plan = nil
  -- auto_explain logs no Execution Time.
  local time = fields['Execution Time'] or plan['Actual Total Time']
  errors.check(not time or type(time) == 'number' and time >= 0,
    '%s: the time must be a number of milliseconds, not %s', source, check.show(time))
  return { plan = plan, fields = fields, operators = operators, milliseconds = time, source = source }
end

--- The runs in a text that holds results of EXPLAIN (FORMAT JSON), in any form that `read` takes.
---@param text string
---@param name? string what messages call the text
---@return plans.Run[]
function runs.parse(text, name)
  name = check.type('plans.parse: the name', name or 'the text', 'string')
  local found = {}
  forms.eachObject(check.type('plans.parse: the text', text, 'string'), name, function(object, line)
    interrupt.poll()
    found[#found + 1] = newRun(object, ('%s, line %d'):format(name, line))
  end)
  errors.check(#found > 0, '%s holds no plan; save the result of EXPLAIN (ANALYZE, FORMAT JSON)', name)
  return found
end

--- The runs in a file of EXPLAIN (FORMAT JSON) results: one, several or JSON lines; as psql prints or
--- exports them; gzipped or not.
---@param path string
---@return plans.Run[]
function runs.read(path) return runs.parse(file.read(check.type('plans.read: the path', path, 'string')), path) end

--- Checks that a value is a list of runs, with times if `timed`, and returns it.
---@param what string
---@param list any
---@param timed? boolean
---@return plans.Run[]
function runs.check(what, list, timed)
  if type(list) ~= 'table' or list.plan then check.refuse(what .. ': the runs', 'a list from plans.read', list) end
  for i, run in ipairs(list) do
    if type(run) ~= 'table' or not (run.plan and run.fields) then
      check.refuse(('%s: run %d'):format(what, i), 'one from plans.read', run)
    end
    errors.check(run.milliseconds or not timed, '%s: %s: the plan has no time; record it with ANALYZE', what,
      run.source)
  end
  errors.check(#list > 0 or not timed, '%s: there are no runs', what)
  return list
end

--- The positions of the runs, in one list for each value of the field `Query`. A run without that
--- field stands alone.
---@param list plans.Run[]
---@return integer[][]
function runs.byQuery(list)
  local groups, groupOf = {}, {}
  for i, run in ipairs(runs.check('plans.byQuery', list)) do
    local query = run.fields.Query or {}
    if not groupOf[query] then
      groupOf[query] = {}
      groups[#groups + 1] = groupOf[query]
    end
    table.insert(groupOf[query], i)
  end
  return groups
end

-- EXPLAIN rounds times to this, and a time of 0 has no logarithm.
local SHORTEST = 0.001

--- The natural logarithm of a time in milliseconds.
---@param milliseconds number
---@return number
function runs.logTime(milliseconds) return math.log(math.max(milliseconds, SHORTEST)) end

return runs
