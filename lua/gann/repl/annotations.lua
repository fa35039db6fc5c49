-- Reads the LuaCATS annotations in Lua sources.
local annotations = {}

---@class gann.repl.Parameter
---@field name string
---@field optional boolean
---@field type string
---@field text string

--- A run of `---` lines.
---@class gann.repl.Block
---@field description? string
---@field parameters gann.repl.Parameter[]
---@field fields gann.repl.Parameter[]
---@field returns string[]
---@field class? string
---@field parents? string

---@class gann.repl.Index
---@field byLine table<integer, gann.repl.Block> by the line that follows it
---@field byName table<string, gann.repl.Block> described ones, by class or as 'class.member'
---@field classes table<string, gann.repl.Block> the declarations that have fields

-- Splits `fun(x: number): string and some words` after the type.
local function splitType(text)
  local masked = text
  for _, brackets in ipairs { '%b()', '%b{}', '%b<>', '%b[]', "%b''" } do
    masked = masked:gsub(brackets, function(inside) return ('x'):rep(#inside) end)
  end
  local length = #masked:gsub(' |', 'x|'):gsub('[:|,] ', 'xx'):match('%S*')
  return text:sub(1, length), (text:sub(length + 1):gsub('^[%s#]*', ''))
end

local function readParameter(text)
  local name, optional, rest = text:match('^([%w_.]+)(%??)%s+(.*)')
  if not name then return nil end
  local typeName, words = splitType(rest)
  return { name = name, optional = optional == '?', type = typeName, text = words }
end

local function addLine(block, text)
  local tag, rest = text:match('^@(%a+)%s*(.*)')
  if not tag then
    block.description = (block.description and block.description .. '\n' or '') .. text:gsub('^ ', '')
  elseif tag == 'param' then
    block.parameters[#block.parameters + 1] = readParameter(rest)
  elseif tag == 'field' then
    block.fields[#block.fields + 1] = readParameter(rest)
  elseif tag == 'return' then
    block.returns[#block.returns + 1] = rest
  elseif tag == 'class' then
    block.class, block.parents = rest:match('^([%w_.]+):?%s*(.*)')
  end
end

-- The names that a line of code defines. `classOf` maps the file's locals to their classes.
local function definedBy(code, block, classOf)
  local defined = { block.class }
  defined[#defined + 1] = code:match("%.class%('([%w_.]+)'") or code:match("%.define%('([%w_.]+)'")
  local targets = code:match('^%s*function ([%w_.:]+)') or code:match('^%s*([%w_., ]+)=') or ''
  for owner, member in targets:gmatch('([%w_]+)[.:]([%w_.:]+)') do
    defined[#defined + 1] = (classOf[owner] or owner) .. '.' .. member:gsub(':', '.')
  end
  return defined
end

local function parse(lines)
  local index, classOf, number = { byLine = {}, byName = {}, classes = {} }, {}, 0
  local block
  for line in lines do
    number = number + 1
    local text = line:match('^%s*%-%-%-(.*)')
    if text then
      block = block or { parameters = {}, fields = {}, returns = {} }
      addLine(block, text)
    elseif block then
      index.byLine[number] = block
      if block.class and line:find('^local [%w_]') then classOf[line:match('^local ([%w_]+)')] = block.class end
      if block.class and #block.fields > 0 then index.classes[block.class] = block end
      for _, name in ipairs(block.description and definedBy(line, block, classOf) or {}) do
        index.byName[name] = block
      end
      block = nil
    end
  end
  return index
end

--- The annotations of one file; none if it cannot be read.
---@param path string
---@return gann.repl.Index
function annotations.read(path)
  local readable, lines = pcall(io.lines, path)
  return parse(readable and lines or function() end)
end

return annotations
