-- Tab completion of globals, fields and methods.
local names = require 'gann.repl.names'

local function sharedStart(words)
  local start = words[1]
  for _, word in ipairs(words) do
    while word:sub(1, #start) ~= start do start = start:sub(1, -2) end
  end
  return start
end

-- The path that a line ends with: x.y[1]:z in `f(a .. x.y[1]:z`.
local function trailingPath(line)
  local path = line:gsub('%.%.', ' '):gsub('%[(%d+)%]', '.%1'):match('[%w_.:]*$')
  return path:find('^[%a_]') and path
end

--- What to insert after `line`, and a listing of the choices if they share nothing more.
---@param line string the text before the cursor
---@return string insertion, string? listing
return function(line)
  if not line:find('%S') then return '  ' end -- indentation, as in pasted code
  local path = trailingPath(line)
  if not path then return '' end
  local owner, separator, typed = path:match('^(.-)([.:]?)([%w_]*)$')
  local members = names.members(names.resolve(owner))
  local choices = {}
  for _, name in ipairs(names.public(members)) do
    if name:sub(1, #typed) == typed and (separator ~= ':' or type(members[name]) == 'function') then
      choices[#choices + 1] = name
    end
  end
  if #choices == 0 then return '' end
  local insertion = sharedStart(choices):sub(#typed + 1)
  return insertion, insertion == '' and #choices > 1 and names.columns(choices) or nil
end
