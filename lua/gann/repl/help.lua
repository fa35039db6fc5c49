-- The answer to `?name`.
local catalogue = require 'gann.repl.catalogue'
local names = require 'gann.repl.names'
local show = require 'gann.repl.show'
local isTensor = require('gann.handles').isTensor

local OVERVIEW = [[
Type an expression to see its value, or any Lua statement. These modules are ready:
  gann      tensors, autograd, files, fit      upstride     geometric-algebra layers
  nn        layers, graphs and criteria        equivariant  layers with symmetries
  optim     optimizers and schedules           spn          sum-product networks
  data      readers and batches                tree         binary tree convolution

  ?nn.Linear, ?x:add, ?model   help on a function, a method or a value
  ?nn                          what a module holds
  ?conv                        the names that contain a word
  Tab completes, Ctrl-R searches the history, Ctrl-C interrupts, and Ctrl-D leaves.]]

local function indented(text) return '  ' .. text:gsub('\n', '\n  ') end

local function listing(title, entries, field)
  local words = {}
  for i, entry in ipairs(entries) do words[i] = entry[field] end
  return title .. '\n' .. indented(names.columns(words))
end

local function parameterTable(parameters)
  local width, rows = 0, {}
  for _, parameter in ipairs(parameters) do width = math.max(width, #parameter.name) end
  for i, parameter in ipairs(parameters) do
    rows[i] = parameter.name .. (' '):rep(width + 2 - #parameter.name) .. parameter.type
      .. (parameter.optional and '?' or '') .. (parameter.text ~= '' and ': ' .. parameter.text or '')
  end
  return indented(table.concat(rows, '\n'))
end

local function explainEntry(entry)
  local parts = { entry.signature .. (entry.description and '\n' .. indented(entry.description) or '') }
  if #entry.parameters > 0 then parts[#parts + 1] = parameterTable(entry.parameters) end
  if #entry.returns > 0 then parts[#parts + 1] = '  Returns ' .. table.concat(entry.returns, ', ') end
  local class = entry.class
  while class and class.className do
    local methods = catalogue.methods(class.className, class).entries
    if class.className == 'nn.Module' and class ~= entry.class then
      parts[#parts + 1] = '?nn.Module lists the methods of every layer.'
    elseif #methods > 0 then
      parts[#parts + 1] = listing(('Methods of %s:'):format(class.className), methods, 'key')
    end
    class = class.parentClass
  end
  return table.concat(parts, '\n\n')
end

local function entriesWhere(accepts)
  local found = {}
  for _, section in ipairs(catalogue.sections()) do
    for _, entry in ipairs(section.entries) do
      if accepts(entry) then found[#found + 1] = entry end
    end
  end
  return found
end

-- The entry for a function or a class. Of several names for one value, the one typed comes first.
local function entryFor(topic, value)
  local key, isMethod = topic:match('[%w_]*$'), topic:find(':') ~= nil
  local found = entriesWhere(function(entry) return rawequal(entry.value, value) or rawequal(entry.class, value) end)
  for _, entry in ipairs(found) do
    if entry.key == key and (entry.name:find(':') ~= nil) == isMethod then return entry end
  end
  return found[1] or catalogue.describe(topic, value)
end

local function explainValue(topic, value)
  if isTensor(value) then return listing('Methods of gann.Tensor:', catalogue.tensorMethods().entries, 'key') end
  local class = type(value) == 'table' and getmetatable(value)
  if type(class) == 'table' and rawget(class, 'className') then topic, value = class.className, class end
  if type(value) == 'function' then return explainEntry(entryFor(topic, value)) end
  if type(value) ~= 'table' then return ('%s is the %s %s'):format(topic, type(value), show(value)) end
  local entry = entryFor(topic, value)
  if entry.class then return explainEntry(entry) end
  local members = ('%s holds:\n%s'):format(topic, indented(names.columns(names.public(names.members(value)))))
  return entry.description and explainEntry(entry) .. '\n\n' .. members or members
end

---@param topic string what followed the question mark
---@return string
return function(topic)
  topic = topic:gsub('%s*%(%)$', '')
  if topic == '' then return OVERVIEW end
  catalogue.sections() -- reads the sources
  local value = names.resolve(topic)
  if type(value) == 'table' or type(value) == 'function' then return explainValue(topic, value) end
  local exact = entriesWhere(function(entry) return entry.name == topic end)[1]
  if exact then return explainEntry(exact) end
  if type(value) ~= 'nil' then return explainValue(topic, value) end
  local similar = entriesWhere(function(entry) return entry.name:lower():find(topic:lower(), 1, true) end)
  if #similar == 1 then return explainEntry(similar[1]) end
  return #similar > 0 and listing(('Names with "%s":'):format(topic), similar, 'name') or 'Nothing is named ' .. topic
end
