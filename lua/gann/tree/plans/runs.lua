-- Runs: a plan, with the other fields of its EXPLAIN result.
local check = require 'gann.check'
local errors = require 'gann.errors'
local hash = require 'gann.tree.plans.hash'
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

-- Appends the operators that a value holds at any depth, in the order of their keys.
local function findOperators(value, found)
  if value['Node Type'] then return table.insert(found, value) end
  local keys = {}
  for key, item in pairs(value) do keys[#keys + 1] = type(item) == 'table' and key or nil end
  table.sort(keys)
  for _, key in ipairs(keys) do findOperators(value[key], found) end
end

--- An operator's children: its `Plans`, and then any that an extension keeps in other fields, as Citus does.
---@param operator table
---@return table[]
function runs.childrenOf(operator)
  local others
  for key, value in pairs(operator) do
    if type(value) == 'table' and key ~= 'Plans' and key ~= 'Node Type' then
      others = others or {}
      others[key] = value
    end
  end
  if not others then return operator.Plans or {} end
  local children = {}
  for i, child in ipairs(operator.Plans or {}) do children[i] = child end
  findOperators(others, children)
  return children
end

local function countOperators(operator, source)
  errors.check(type(operator) == 'table' and type(operator['Node Type']) == 'string',
    '%s: an operator of the plan has no "Node Type"', source)
  local count, listed = 1, operator.Plans or {}
  errors.check(type(listed) == 'table' and (#listed > 0 or next(listed) == nil),
    '%s: the "Plans" of a %s are not a list', source, operator['Node Type'])
  for _, child in ipairs(runs.childrenOf(operator)) do count = count + countOperators(child, source) end
  return count
end

-- The planner's options that EXPLAIN (SETTINGS) shows to be off.
local function disabledBy(settings)
  local names = {}
  for name, value in pairs(settings) do
    names[#names + 1] = value == 'off' and tostring(name):match('^enable_(.+)') or nil
  end
  table.sort(names)
  return names
end

local function newRun(fields, source, duration)
  for name, value in pairs(fields) do
    if rawequal(value, json.null) then fields[name] = nil end
  end
  local plan = errors.check(fields.Plan, '%s: this JSON object has no "Plan", so it is no whole EXPLAIN result', source)
  local operators = countOperators(plan, source)
  fields.Plan = nil
  if not fields.Disabled and type(fields.Settings) == 'table' then fields.Disabled = disabledBy(fields.Settings) end
  -- auto_explain logs no Execution Time.
  local time = fields['Execution Time'] or plan['Actual Total Time'] or duration
  errors.check(not time or type(time) == 'number' and time >= 0 and time < math.huge,
    '%s: the time must be a number of milliseconds, not %s', source, check.show(time))
  return { plan = plan, fields = fields, operators = operators, milliseconds = time, source = source }
end

--- The runs in a text that holds results of EXPLAIN, in any form that `read` takes.
---@param text string
---@param name? string what messages call the text
---@return plans.Run[]
function runs.parse(text, name)
  name = check.type('plans.parse: the name', name or 'the text', 'string')
  local found = {}
  forms.eachResult(check.type('plans.parse: the text', text, 'string'), name, function(fields, line, duration)
    interrupt.poll()
    found[#found + 1] = newRun(fields, ('%s, line %d'):format(name, line), duration)
  end)
  errors.check(#found > 0, '%s holds no plan; save the result of EXPLAIN ANALYZE, with its costs', name)
  return found
end

--- The runs in a file of EXPLAIN results, as text or JSON: one or several; as psql prints or exports them, or in a
--- log of auto_explain; gzipped or not.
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

--- The names of the planner's options that were off for a run.
---@param run plans.Run
---@return any[]
function runs.disabled(run) return type(run.fields.Disabled) == 'table' and run.fields.Disabled or {} end

--- The first of some positions with the lowest score.
---@param group integer[]
---@param score fun(position: integer): number
---@return integer
function runs.lowest(group, score)
  local lowest = group[1]
  for _, i in ipairs(group) do
    if score(i) < score(lowest) then lowest = i end
  end
  return lowest
end

--- The position of the planner's own choice among one query's runs: the first with the fewest options off.
---@param list plans.Run[]
---@param group integer[]
---@return integer
function runs.defaultOf(list, group) return runs.lowest(group, function(i) return #runs.disabled(list[i]) end) end

-- EXPLAIN rounds times to this, and a time of 0 has no logarithm.
local SHORTEST = 0.001

--- The natural logarithm of a time in milliseconds.
---@param milliseconds number
---@return number
function runs.logTime(milliseconds) return math.log(math.max(milliseconds, SHORTEST)) end

--- Visits an operator and all those below it.
---@param operator table
---@param visit fun(operator: table)
function runs.eachOperator(operator, visit)
  visit(operator)
  for _, child in ipairs(runs.childrenOf(operator)) do runs.eachOperator(child, visit) end
end

--- A key that the plans on the same tables share.
---@param run plans.Run
---@return string
function runs.tablesOf(run)
  local names = {}
  runs.eachOperator(run.plan, function(operator)
    if type(operator['Relation Name']) == 'string' then table.insert(names, operator['Relation Name']) end
  end)
  table.sort(names)
  return ('%x'):format(hash(0, table.concat(names, '\0')))
end

return runs
