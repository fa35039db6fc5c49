-- What names mean at the prompt, for completion and help. Nothing that was typed is ever called.
local Tensor = require('gann.tensor.base').Tensor
local isTensor = require('gann.handles').isTensor

local names = {}

--- The modules that the REPL provides.
names.GLOBALS = { 'gann', 'nn', 'optim', 'data', 'upstride', 'equivariant', 'spn', 'tree' }

--- The module behind one of the GLOBALS.
---@param name string
---@return table
function names.module(name) return require(name == 'gann' and name or 'gann.' .. name) end

--- The value at a path such as model.modules[1]:forward, or nil.
---@param path string
---@param root? table the globals by default
---@return any
function names.resolve(path, root)
  local succeeded, found = pcall(function()
    local value = root or _G
    for key in path:gmatch('[^.:%[%]]+') do value = value[key:find('^%d+$') and tonumber(key) or key] end
    return value
  end)
  if succeeded then return found end
end

-- The table in which a value looks up what it lacks. gann's instances look in their class.
local function inherited(value)
  if isTensor(value) then return Tensor end
  local metatable = debug.getmetatable(value)
  local index = metatable and rawget(metatable, '__index')
  if type(index) == 'table' then return index end
  return metatable and rawget(metatable, 'className') and metatable
end

--- A value's named fields and methods, the inherited ones too.
---@param value any
---@return table<string, any>
function names.members(value)
  local members, seen = {}, {}
  local holder = type(value) == 'table' and value or inherited(value)
  while holder and not seen[holder] do
    seen[holder] = true
    for key, member in next, holder do
      if type(key) == 'string' and key:find('^[%a_][%w_]*$') and type(members[key]) == 'nil' then
        members[key] = member
      end
    end
    holder = inherited(holder)
  end
  return members
end

--- The keys of `members` that do not start with _, in alphabetical order.
---@param members table<string, any>
---@return string[]
function names.public(members)
  local keys = {}
  for key in pairs(members) do
    if type(key) == 'string' and key:find('^%a') then keys[#keys + 1] = key end
  end
  table.sort(keys, function(a, b)
    if a:lower() == b:lower() then return a < b end
    return a:lower() < b:lower()
  end)
  return keys
end

--- Words laid out in columns, 80 characters across.
---@param words string[]
---@return string
function names.columns(words)
  local width = 0
  for _, word in ipairs(words) do width = math.max(width, #word + 2) end
  local rowCount = math.ceil(#words / math.max(1, math.floor(80 / width)))
  local rows = {}
  for i, word in ipairs(words) do
    local row = (i - 1) % rowCount + 1
    rows[row] = (rows[row] or '') .. word .. (i + rowCount <= #words and (' '):rep(width - #word) or '')
  end
  return table.concat(rows, '\n')
end

return names
