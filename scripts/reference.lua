-- Prints the API reference, from the annotations that the REPL's help shows:
--   scripts/run scripts/reference.lua > docs/reference.md
local catalogue = require 'gann.repl.catalogue'

local HEADER = [[
# API reference

Every public name, from the annotations that the type checker reads and `?name` shows in the REPL. Arguments in
brackets are optional. `upstride.type2` and `equivariant.projective` stand for every algebra's layers, and `plans` is
`gann.tree.plans`. `scripts/run scripts/reference.lua > docs/reference.md` writes this page.
]]

-- Text for a table's cell. Outside code, Markdown would take < for a tag and * for emphasis.
local function cell(text)
  local escaped = (text .. '``'):gsub('([^`]*)(%b``)', function(prose, code)
    return prose:gsub('[<*]', '\\%0') .. (code ~= '``' and code or '')
  end)
  return (escaped:gsub('|', '\\|'):gsub('%s*\n%s*', ' '))
end

local function row(section, entry)
  local notes = { entry.description and cell(entry.description) }
  for _, parameter in ipairs(entry.parameters) do
    if parameter.text ~= '' or parameter.name:find('%w%.') then
      local text = parameter.text ~= '' and parameter.text or '`' .. parameter.type .. '`'
      notes[#notes + 1] = cell(('`%s`: %s'):format(parameter.name, text))
    end
  end
  local signature = section.holdsMethods and entry.signature:sub(#section.name + 1) or entry.signature
  return ('| `%s` | %s |'):format(signature, table.concat(notes, '<br>'))
end

io.write(HEADER)
for _, section in ipairs(catalogue.sections()) do
  io.write((section.holdsMethods and '\n### Methods of %s\n' or '\n## %s\n'):format(section.name))
  io.write('\n| Name | Description |\n|---|---|\n')
  for _, entry in ipairs(section.entries) do io.write(row(section, entry), '\n') end
end
