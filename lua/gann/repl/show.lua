-- Values as the REPL prints them: tables by their contents, within bounds.
local isTensor = require('gann.handles').isTensor

local MOST_ENTRIES, MOST_DEPTH, MOST_VALUES, LINE_WIDTH = 40, 4, 2000, 100

local function isPlainTable(value)
  if type(value) ~= 'table' then return false end
  local metatable = debug.getmetatable(value)
  return not (metatable and rawget(metatable, '__tostring'))
end

-- A value inside a table, on one line.
local function brief(value)
  if type(value) == 'string' then return (('%q'):format(value):gsub('\\\n', '\\n')) end
  local text = tostring(value)
  if isTensor(value) then return text:match('[^\n]*$') end
  return (text:gsub('\n.*', '...'))
end

local function byTypeThenValue(a, b)
  if type(a) ~= type(b) then return type(a) < type(b) end
  if type(a) == 'number' or type(a) == 'string' then return a < b end
  return false
end

-- The keys in the order shown, and how many of them form the list part.
local function orderedKeys(values)
  local keys, others, length = {}, {}, 0
  while type(rawget(values, length + 1)) ~= 'nil' do
    length = length + 1
    keys[length] = length
  end
  for key in next, values do
    if not keys[key] then others[#others + 1] = key end
  end
  table.sort(others, byTypeThenValue)
  for i, key in ipairs(others) do keys[length + i] = key end
  return keys, length
end

local function label(key) return type(key) == 'string' and key:match('^[%a_][%w_]*$') or '[' .. brief(key) .. ']' end

local function nested(value, depth, walk)
  walk.count = walk.count + 1
  if not isPlainTable(value) then return brief(value) end
  if next(value) == nil then return '{}' end
  if walk.open[value] or depth > MOST_DEPTH or walk.count > MOST_VALUES then return '{...}' end

  walk.open[value] = true
  local keys, length = orderedKeys(value)
  local entries = {}
  for i = 1, math.min(#keys, MOST_ENTRIES) do
    entries[i] = (i > length and label(keys[i]) .. ' = ' or '') .. nested(rawget(value, keys[i]), depth + 1, walk)
  end
  if #keys > MOST_ENTRIES then entries[#entries + 1] = ('... %d more'):format(#keys - MOST_ENTRIES) end
  walk.open[value] = nil

  local line = '{' .. table.concat(entries, ', ') .. '}'
  if #line + 2 * depth <= LINE_WIDTH and not line:find('\n') then return line end
  return '{\n  ' .. table.concat(entries, ',\n'):gsub('\n', '\n  ') .. '\n}'
end

---@param value any
---@return string
return function(value)
  return isPlainTable(value) and nested(value, 1, { count = 0, open = {} }) or tostring(value)
end
