-- nngraph's gModule as gann's. Its `forwardnodes` come in the order that they run. Each has `data` with its sources in
-- `mapindex`, and perhaps a `module`; a node with none passes its sources on, or picks the entry `selectindex`.
local check = require 'gann.check'
local errors = require 'gann.errors'
local nn = require 'gann.nn'
local parse = require 'gann.io.t7.parse'

local function dataOf(node)
  errors.check(parse.isObject(node), 'a node is missing')
  return check.type("a node's data", node.fields.data, 'table')
end

local function nameOf(data)
  local name = type(data.annotations) == 'table' and data.annotations.name
  return type(name) == 'string' and name or nil
end

---@param fields table
---@param converter gann.t7.Converter
---@return nn.gModule
return function(fields, converter)
  local first, last = dataOf(fields.innode), dataOf(fields.outnode)
  local graph = { modules = {}, inputs = {}, steps = {}, outputs = {} }
  local positions, inputs = {}, {}
  for i = 1, converter:spend(check.integer('nInputs', fields.nInputs or first.nSplitOutputs or 1, 1)) do
    graph.inputs[i], inputs[i] = {}, i
  end
  local function addStep(module, argument, name)
    if not positions[module] then
      table.insert(graph.modules, module)
      positions[module] = #graph.modules
    end
    table.insert(graph.steps, { module = positions[module], arguments = { argument }, name = name })
    return #inputs + #graph.steps
  end

  -- A node's result is the number of one of the wiring's values, or a list of results.
  local results = { [first] = #inputs > 1 and inputs or 1 }
  local function resultOf(data)
    local sources = {}
    for i, source in ipairs(converter:list("a node's sources", data.mapindex)) do
      sources[i] = errors.check(results[source], 'a node comes before its source')
    end
    local result, index = errors.check(#sources > 1 and sources or sources[1], 'a node has no source'), data.selectindex
    if data.module then return addStep(converter:child(data.module), result, nameOf(data)) end
    if not index then return result end
    return type(result) == 'table' and result[index] or addStep(nn.SelectTable(index), result)
  end
  for _, node in ipairs(converter:list('forwardnodes', fields.forwardnodes)) do
    local data = dataOf(node)
    results[data] = results[data] or resultOf(data)
  end

  local outputs = errors.check(results[last], 'no node is the output')
  for i, result in ipairs(type(outputs) == 'table' and outputs or { outputs }) do
    graph.outputs[i] = type(result) == 'table' and addStep(nn.Identity(), result) or result
  end
  local model = nn.gModule()
  model:restore(graph)
  return model
end
