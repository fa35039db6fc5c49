-- EXPLAIN's text format, read into the tables that its JSON format gives. A plan is a line for each operator,
--
--   Hash Join  (cost=559.29..651.85 rows=3009 width=4) (actual time=3.1..4.5 rows=2999 loops=1)
--     Hash Cond: (o.customer_id = c.id)
--     ->  Seq Scan on orders o  (cost=...)
--
-- in which a child's arrow is indented beyond its parent's. Of the details, conditions and row counts are kept.
local text = {}

local MAX_DEPTH = 1000
local TAB_WIDTH = 8
local MOST_WRAPS = 4 -- of an operator's line, as mail programs break it

local function setOf(list)
  local set = {}
  for name in list:gmatch('%s*([^,]+)') do set[name] = true end
  return set
end

local STRATEGIES = { [''] = 'Plain', Group = 'Sorted', Hash = 'Hashed', Mixed = 'Mixed' }
local JOINS = { ['Nested Loop'] = 'Nested Loop', Hash = 'Hash Join', Merge = 'Merge Join' }
local WRITES = setOf 'Insert, Update, Delete, Merge'
-- What the name after "on" is, where it is no relation.
local TARGETS = {
  ['Bitmap Index Scan'] = 'Index Name', ['CTE Scan'] = 'CTE Name', ['WorkTable Scan'] = 'CTE Name',
  ['Function Scan'] = 'Function Name', ['Table Function Scan'] = 'Table Function Name',
  ['Named Tuplestore Scan'] = 'Tuplestore Name', ['Subquery Scan'] = 'Alias', ['Values Scan'] = 'Alias',
}
-- How the inputs of an operator are related to it, where they are not outer and inner.
local RELATIONSHIPS = {
  Append = 'Member', ['Merge Append'] = 'Member', BitmapAnd = 'Member', BitmapOr = 'Member',
  ['Subquery Scan'] = 'Subquery', ['Custom Scan'] = 'child', ModifyTable = 'Outer',
}
local TAKES_ONE = setOf 'Aggregate, Bitmap Heap Scan, Gather, Gather Merge, Hash, Limit, Materialize, Memoize, Sort'
local TIMES = { ['planning time'] = 'Planning Time', ['execution time'] = 'Execution Time',
  ['total runtime'] = 'Execution Time' }

-- The SQL identifier at a position, and the position after it.
local function identifierAt(label, position)
  local plain, after = label:match('^([^ ."]+)()', position)
  if plain then return plain, after end
  after = position
  while label:find('^"[^"]*"', after) do after = label:match('^"[^"]*"()', after) end
  return after > position and label:sub(position + 1, after - 2):gsub('""', '"') or nil, after
end

local function readKind(operator, kind)
  local function takePrefix(word)
    local found = kind:sub(1, #word + 1) == word .. ' '
    if found then kind = kind:sub(#word + 2) end
    return found
  end
  local mode = takePrefix('Partial') and 'Partial' or takePrefix('Finalize') and 'Finalize' or 'Simple'
  operator['Parallel Aware'], operator['Async Capable'] = takePrefix('Parallel'), takePrefix('Async')
  local strategy, hashed, command = STRATEGIES[kind:match('^(%a*)Aggregate$')], kind:match('^(%a*)SetOp (.+)')
  local join = kind:match('^Nested Loop') or kind:find(' Join$') and kind:match('^%a+')
  if strategy then
    kind, operator.Strategy, operator['Partial Mode'] = 'Aggregate', strategy, mode
  elseif command then
    kind, operator.Strategy, operator.Command = 'SetOp', hashed == '' and 'Sorted' or 'Hashed', command
  elseif JOINS[join] then
    kind, operator['Join Type'] = JOINS[join], kind:match('^ (.+) Join$', #join + 1) or 'Inner'
  elseif WRITES[kind] then
    kind, operator.Operation = 'ModifyTable', kind
  elseif takePrefix('Foreign') then
    kind, operator.Operation = 'Foreign Scan', kind == 'Scan' and 'Select' or kind
  elseif kind:find('^Index .*Scan') then
    operator['Scan Direction'] = kind:find(' Backward$') and 'Backward' or 'Forward'
    kind = kind:gsub(' Backward$', '')
  end
  operator['Node Type'] = kind
end

-- Reads a label such as 'Parallel Index Scan using orders_pkey on public.orders o'. Returns nil if it is none.
local function readLabel(label)
  local operator, position = {}, 1
  while label:find('^%u%a* ', position) do position = label:match('^%a+ ()', position) end
  if position == 1 then return nil end
  readKind(operator, label:sub(1, position - 2))
  operator['Custom Plan Provider'] = label:match('^%(([^)]*)%) ', position)
  position = label:match('^%([^)]*%) ()', position) or position
  if label:find('^using ', position) then
    operator['Index Name'], position = identifierAt(label, position + #'using ')
    position = position + 1
  end
  if label:find('^on ', position) then
    local key = TARGETS[operator['Node Type']] or 'Relation Name'
    local name
    name, position = identifierAt(label, position + #'on ')
    if label:find('^%.', position) then operator.Schema, name, position = name, identifierAt(label, position + 1) end
    local alias, after = identifierAt(label, position + 1)
    operator[key], position = name, alias and after or position
    if key ~= 'Index Name' then operator.Alias = alias or name end
  end
  return not label:find('%S', position) and operator or nil
end

local NUMBER = '(%d+%f[%D]%.?%d*)'
local MEASURES = { -- patterns, and the keys of their numbers
  { ('^%%(cost=%s%%.%%.%s +rows=%s +width=%s%%) *()'):format(NUMBER, NUMBER, NUMBER, NUMBER),
    'Startup Cost', 'Total Cost', 'Plan Rows', 'Plan Width' },
  { ('^%%(actual +time=%s%%.%%.%s +rows=%s +loops=%s%%) *()'):format(NUMBER, NUMBER, NUMBER, NUMBER),
    'Actual Startup Time', 'Actual Total Time', 'Actual Rows', 'Actual Loops' },
  { ('^%%(actual +rows=%s +loops=%s%%) *()'):format(NUMBER, NUMBER), 'Actual Rows', 'Actual Loops' },
  { '^%(never +executed%) *()' },
}

--- Where the first estimates or measurements of an operator start in a text, from a position on.
---@param source string
---@param position? integer
---@return integer?
function text.findMeasures(source, position)
  repeat
    local first, last, word = source:find('%((%l+)[= ]', position)
    if word == 'cost' and source:find('^=%d', last) or word == 'actual' and source:find('^ [rt]%l+=%d', last) then
      return first
    end
    position = last
  until not first
end

-- The operator that a line describes, without its arrow; or nil.
local function readOperator(line)
  local position = text.findMeasures(line) or line:find('(never executed)', 1, true)
  local operator = position and readLabel(line:sub(1, position - 1):gsub(' +', ' ') .. ' ')
  if not operator then return nil end
  for _, measure in ipairs(MEASURES) do
    local found = { line:match(measure[1], position) }
    position = table.remove(found) or position
    for i, number in ipairs(found) do operator[measure[i + 1]] = tonumber(number) end
  end
  if line:find('(never executed)', 1, true) then operator['Actual Rows'], operator['Actual Loops'] = 0, 0 end
  return line:find('^"?$', position) and operator or nil
end

local function isCondition(key) return (key:find('Filter$') or key:find(' Cond$')) and not key:find('^Rows ') end

local function readDetail(operator, key, value)
  if key:find('^Rows Removed by') or key:find('^Workers ') then
    operator[key] = tonumber(value)
  elseif key == 'Inner Unique' or key == 'Disabled' then
    operator[key] = value == 'true'
  elseif isCondition(key) then
    operator[key] = value
  end
end

local function readFooter(fields, key, value)
  local time = TIMES[key:lower()]
  if time then fields[time] = tonumber(value:match('^(%S+) ms"?$')) or value end
  if key ~= 'Settings' then return end
  fields.Settings = {}
  for name, setting in value:gmatch("%f[%w_.]([%w_.]+) = '([^']*)'") do fields.Settings[name] = setting end
end

---@class plans.OpenOperator
---@field operator table
---@field column number of its arrow
---@field line integer
---@field inputs integer its children so far, without subplans
---@field subplan? string the name of its next child, if that is a subplan

-- Ends the operators that a line starting in `column` is not part of.
local function closeUpTo(open, column, fail)
  while open[1] and open[#open].column >= column do
    local closed = table.remove(open)
    local kind = closed.operator['Node Type']
    local expected = closed.operator['Join Type'] and 2 or TAKES_ONE[kind] and 1
    if closed.inputs ~= (expected or RELATIONSHIPS[kind] and closed.inputs or math.min(closed.inputs, 2)) then
      fail(closed.line, ('this %s has %d inputs; is the plan cut short, or has it lost its indentation?')
        :format(kind, closed.inputs))
    end
  end
end

local function addChild(parent, operator)
  local subplan = parent.subplan
  parent.operator.Plans, parent.subplan = parent.operator.Plans or {}, nil
  table.insert(parent.operator.Plans, operator)
  if subplan then
    operator['Subplan Name'] = subplan
    operator['Parent Relationship'] = subplan:find('^SubPlan') and 'SubPlan' or 'InitPlan'
    return
  end
  parent.inputs = parent.inputs + 1
  operator['Parent Relationship'] = RELATIONSHIPS[parent.operator['Node Type']]
    or parent.inputs == 1 and 'Outer' or 'Inner'
end

-- The line at a position, without its indentation and the quotes of a CSV cell or of a row that Python printed; its
-- column; and the next position.
local function lineAt(source, position)
  local line, after = source:match('([^\n]*)\n?()', position)
  if line:find('^"') then line = line:sub(2):gsub('"$', ''):gsub('""', '"') end
  local _, row = line:match('^%[? ?%(([\'"])(.*)%1,%)[],]?$')
  if row then line = row:gsub('\\([\\\'])', '%1') end
  line = line:gsub('^(%s*)%*%*(.-)%*%*', '%1%2') -- bold, in Markdown
  local indentation, column = line:match('^%s*'), 0
  for spaces, tab in indentation:gmatch('([^\t]*)(\t?)') do
    column = column + #spaces
    if tab ~= '' then column = column + TAB_WIDTH - column % TAB_WIDTH end
  end
  return line:sub(#indentation + 1), column + 1, after
end

-- The operator that starts in `line` and may go on from `position`, and the position after it.
local function readWrapped(source, line, position)
  for _ = 0, MOST_WRAPS do
    local following, _, after = lineAt(source, position)
    local operator = not (following:find('^%(actual') or following:find('^%(never')) and readOperator(line)
    if operator or following:find('^%->') then return operator, position end
    line, position = line .. ' ' .. following, after
  end
end

-- The condition that starts in `line` and goes on from `position` until its brackets close, and the position after it.
local function readCondition(source, line, position)
  local parts, depth, quote, after = {}, 0, nil, position
  repeat
    parts[#parts + 1] = line ~= '' and line or nil
    for mark in line:gmatch('[()\'"]') do
      if quote then
        quote = mark ~= quote and quote or nil
      elseif mark == '(' or mark == ')' then
        depth = depth + (mark == '(' and 1 or -1)
      else
        quote = mark
      end
    end
    if depth <= 0 then return table.concat(parts, ' '), after end
    local start, _ = after, nil
    line, _, after = lineAt(source, start)
  until start > #source or line:find('^%u[%a -]*: ') or text.findMeasures(line)
  return parts[1], position -- it was cut short
end

--- Reads the plan whose root is on the line that starts at `position`. Returns it as the fields of a JSON result,
--- and the position after it.
---@param source string
---@param position integer
---@param lineOf fun(position: integer): integer
---@param fail fun(line: integer, cause: string)
---@return table fields, integer after
function text.read(source, position, lineOf, fail)
  local fields, open = {}, {} ---@type table, plans.OpenOperator[]
  while position <= #source and not fields['Execution Time'] do
    local line, column, after = lineAt(source, position)
    local label, key, value = line:match('^%-> +(.*)'), line:match('^(%u[%a -]*): (.*)')
    local startsAnother = not (label or key) and text.findMeasures(line) or line:find('^%[?%s*{%s*"Plan"')
    if fields.Plan and (startsAnother or line:find('^[%[{]$') or line:find('^%(%d+ %S+%)$')) then break end
    if label or not fields.Plan then
      local number = lineOf(position)
      local operator
      operator, after = readWrapped(source, label or line, after)
      if label and not fields.Plan then fail(number, 'this operator has no root above it, or the root has no costs') end
      if not operator then fail(number, "this line is no operator with its costs, as EXPLAIN's text format has") end
      closeUpTo(open, column, fail)
      if #open >= MAX_DEPTH then fail(number, ('a plan nests at most %d deep'):format(MAX_DEPTH)) end
      if label then addChild(open[#open], operator) else fields.Plan = operator end
      open[#open + 1] = { operator = operator, column = label and column or 0, line = number, inputs = 0 }
    elseif line:find('^InitPlan %d') or line:find('^SubPlan %d') or line:find('^CTE %S') then
      closeUpTo(open, column, fail)
      open[#open].subplan = line
    elseif key then
      if isCondition(key) then value, after = readCondition(source, value, after) end
      readDetail(open[#open].operator, key, value)
      readFooter(fields, key, value)
    end
    position = after
  end
  closeUpTo(open, 0, fail)
  return fields, position
end

return text
