-- Views of a model: a table of its layers, and its graph in the DOT language.
local borrow = require 'gann.nn.borrow'
local errors = require 'gann.errors'
local nested = require 'gann.nested'
local node = require 'gann.nn.node'

---@class nn.Module
---@field _wiring? nn.Wiring on a graph
local Module = require 'gann.nn.module'

local function showShapes(value)
  local shapes = {}
  for i, tensor in ipairs(nested.list(value)) do
    shapes[i] = tensor:dim() > 0 and tostring(tensor:size()) or 'scalar'
  end
  return table.concat(shapes, ', ')
end

-- The shapes of each layer's first output on this input.
local function traceShapes(model, input)
  local shapes, removers = {}, {}
  local function note(module, _, output) shapes[module] = shapes[module] or showShapes(output) end
  model:apply(function(module) removers[module] = removers[module] or module:addHook(note) end)
  local succeeded, message = pcall(borrow.tryOut, model, { input })
  for _, remove in pairs(removers) do remove() end
  errors.rethrow(succeeded, message)
  return shapes
end

-- The layers' output shapes, given an input, one sample's shape, or a graph whose inputs have shapes. Else empty.
local function shapesOf(model, input)
  local isShape = type(input) == 'table' and type(rawget(input, 1)) == 'number'
  if input and not isShape then return traceShapes(model, input) end
  local declared = isShape and { node.readInput(input) } or model._wiring and model._wiring.inputs or { {} }
  for _, each in ipairs(declared) do
    if not each.shape then return {} end
  end
  return (borrow.withEnoughRows(model, 1, function(rows)
    local samples = {}
    for i, each in ipairs(declared) do samples[i] = borrow.sample(each, rows) end
    return traceShapes(model, #samples == 1 and samples[1] or samples)
  end))
end

local function withCommas(count)
  return count < 1000 and tostring(count) or ('%s,%03d'):format(withCommas(math.floor(count / 1000)), count % 1000)
end

-- The parameters of this layer alone that `counted` lacks, and whether it shares any.
local function ownParameters(module, counted)
  local count, shares = 0, false
  for _, slot in ipairs(module._slots or {}) do
    local tensor = slot.isParameter and module[slot.name]
    if tensor and counted[tensor] then
      shares = true
    elseif tensor then
      counted[tensor], count = true, count + tensor:nElement()
    end
  end
  return count, shares
end

-- Aligns the last column right, and the others left.
local function tabulate(rows)
  local widths, lines = { 0, 0, 0, 0 }, {}
  for _, row in ipairs(rows) do
    for column, cell in ipairs(row) do widths[column] = math.max(widths[column], #cell) end
  end
  for i, row in ipairs(rows) do
    local cells = {}
    for column, cell in ipairs(row) do
      local padding = (' '):rep(widths[column] - #cell)
      cells[column] = column == #row and padding .. cell or cell .. padding
    end
    lines[i] = table.concat(cells, '  '):gsub(' +$', '')
  end
  return table.concat(lines, '\n')
end

--- A table of the layers with their output shapes and parameter counts. The shapes need an input, the shape of one
--- sample, or a graph whose nn.Input has one. Running statistics stay as they are.
---@param input? any
---@return string
function Module:summary(input)
  local shapes, total = shapesOf(self, input), self:parameterCount()
  local rows, counted, frozen = { { 'Name', 'Layer', 'Output', 'Parameters' } }, {}, 0
  self:apply(function(module, prefix)
    local count, shares = ownParameters(module, counted)
    frozen = frozen + (module.frozen and count or 0)
    local indent = prefix:gsub('[^.]', ''):gsub('%.', '  ')
    local parameters = count > 0 and withCommas(count) or shares and 'shared' or ''
    rows[#rows + 1] = { prefix:sub(1, -2), indent .. module:label(), shapes[module] or '', parameters }
  end)
  local footer = ('%s parameters'):format(withCommas(total))
  return tabulate(rows) .. '\n' .. (frozen > 0 and ('%s, %s frozen'):format(footer, withCommas(frozen)) or footer)
end

local DOT_ESCAPES = { ['"'] = '\\"', ['\\'] = '\\\\', ['&'] = '&amp;', ['\n'] = '\\n' }

local function quoted(text)
  return '"' .. text:gsub('[%c"\\&]', function(found) return DOT_ESCAPES[found] or ' ' end) .. '"'
end

---@class nn.Drawing
---@field lines string[]
---@field shapes table<nn.Module, string>
local Drawing = {}
Drawing.__index = Drawing

function Drawing:add(format, ...) table.insert(self.lines, format:format(...)) end

-- Draws a box with an arrow from each source. Sources and results are box names, or lists of them.
function Drawing:box(label, shape, sources)
  local name = 'n' .. #self.lines
  self:add('  %s [label=%s, shape=%s];', name, quoted(label), shape)
  if sources then node.map(sources, function(source) self:add('  %s -> %s;', source, name) end) end
  return name
end

function Drawing:graph(graph, sources)
  local wiring, values = graph._wiring, {}
  local apart = #wiring.inputs > 1 and type(sources) == 'table' and #sources == #wiring.inputs
  for i = 1, #wiring.inputs do values[i] = apart and sources[i] or sources end
  local function drawn(list)
    return node.map(#list == 1 and list[1] or list, function(value) return values[value] end)
  end
  for _, step in ipairs(wiring.steps) do
    values[#values + 1] = self:module(graph.modules[step.module], drawn(step.arguments), step.name)
  end
  return drawn(wiring.outputs)
end

function Drawing:module(module, sources, name)
  if module._wiring then return self:graph(module, sources) end
  if module.className == 'nn.Sequential' then
    for _, child in ipairs(module.modules) do sources = self:module(child, sources) end
    return sources
  end
  local lines = { module:label(), self.shapes[module] }
  if name then table.insert(lines, 1, name) end
  return self:box(table.concat(lines, '\n'), 'box', sources)
end

--- The model's graph as DOT text, for Graphviz. Sequentials and graphs within it are opened up. Takes `summary`'s
--- argument, to show the shapes.
---@param input? any
---@return string
function Module:toDot(input)
  local drawing, inputs = setmetatable({ lines = { 'digraph model {' }, shapes = shapesOf(self, input) }, Drawing), {}
  for i, each in ipairs(self._wiring and self._wiring.inputs or { { name = 'input' } }) do
    inputs[i] = drawing:box(each.name or ('input %d'):format(i), 'ellipse')
  end
  local outputs = drawing:module(self, inputs)
  for i, output in ipairs(self._wiring and #self._wiring.outputs > 1 and outputs or { outputs }) do
    drawing:box('output ' .. i, 'ellipse', output)
  end
  return table.concat(drawing.lines, '\n') .. '\n}\n'
end
