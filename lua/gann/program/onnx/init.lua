-- Writes a program as ONNX, in standard operators alone.
local ffi = require 'ffi'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local Graph = require 'gann.program.onnx.graph'
local json = require 'gann.io.json'
local runner = require 'gann.program.runner'
local size = require 'gann.program.size'

local OPSET = 18

--- Writes a call's nodes, and returns a term for each result.
---@alias onnx.Form fun(graph: onnx.Graph, args: table, result: program.Value): onnx.Term, ...

---@type table<string, onnx.Form>
local FORMS = {}
for _, family in ipairs { 'elementwise', 'tensors', 'layers', 'norms', 'sequences', 'multivectors', 'circuits' } do
  for name, form in pairs(require('gann.program.onnx.' .. family).forms) do FORMS[name] = form end
end

local function nameOf(role, position, count) return count > 1 and role .. position or role end

local function describeValue(term, shape)
  local sizes = {}
  for axis, length in ipairs(shape) do
    local offset, slope = size.parts(length)
    sizes[axis] = size.isUnknown(length) and ('%s_axis%d'):format(term.name, axis) or slope == 0 and length
      or (slope == 1 and 'batch' or ('%d*batch'):format(slope)) .. (offset == 0 and '' or ('%+d'):format(offset))
  end
  return { term.name, Graph.DTYPES[term.dtype], sizes }
end

local function describeNode(node)
  local inputs, outputs, attributes = {}, {}, {}
  for i, input in ipairs(node.inputs) do inputs[i] = input and input.name or '' end
  for i, output in ipairs(node.outputs) do outputs[i] = output.name end
  for name, value in pairs(node.attributes) do
    local kind = type(value) == 'table' and (value.float and 'f' or 'ints') or type(value) == 'string' and 's' or 'i'
    attributes[#attributes + 1] = { name, kind, kind == 'f' and value.float or value }
  end
  table.sort(attributes, function(a, b) return a[1] < b[1] end)
  return { node.operator, inputs, outputs, attributes }
end

local function addInputs(graph, program)
  local described = {}
  for i, input in ipairs(program.inputs) do
    local term = graph:term(input.dtype, nameOf('input', i, #program.inputs))
    graph.terms[input], described[i] = term, describeValue(term, input.shape)
    for axis, length in ipairs(input.shape) do
      if size.varies(length) and not graph.batch then
        graph.batch = (graph:node('Shape', { term }, nil, 'int64'):select(0, axis - 1) - length.base) / length.slope
      end
    end
  end
  return described
end

-- ONNX has no assertion. This is [0] for a batch from 1 to `most`, and for any other a Reshape that fails.
local function batchGuard(graph, most)
  local outside = graph.batch:is('Less', 1):apply('Or', graph.batch:is('Greater', most)):cast('int64')
  return graph:sizes { 0 }:apply('Reshape', graph:sizes { 1 } + outside)
end

local function guarded(term, guard)
  local shape = term.graph:node('Shape', { term }, nil, 'int64')
  return (term.graph:node('Reshape', { term, shape + guard }, { allowzero = 1 }))
end

-- The nodes that the outputs need. Their initializers go into the archive.
local function neededNodes(graph, outputs, archive)
  local isNeeded, reversed, nodes = {}, {}, {}
  for _, output in ipairs(outputs) do isNeeded[output.node] = true end
  for i = #graph.nodes, 1, -1 do
    local node = graph.nodes[i]
    reversed[#reversed + 1] = isNeeded[node] and node or nil
    for _, input in ipairs(isNeeded[node] and node.inputs or {}) do
      if input and input.tensor and not isNeeded[input] then core.archive_put(archive, input.name, input.tensor) end
      if input then isNeeded[input.node or input] = true end
    end
  end
  for i, node in ipairs(reversed) do nodes[#reversed + 1 - i] = describeNode(node) end
  return nodes
end

---@param program program.Program
---@param path string
return function(program, path)
  runner.load(program) -- which refuses the options that no program has
  local graph = Graph.new()
  local description = { opset = OPSET, inputs = addInputs(graph, program), outputs = {} }
  for _, call in ipairs(calls.schedule(program)) do
    graph.call = call
    if not call.results[1].constant then -- an algebra or a circuit
      local form = FORMS[call.name] or graph:refuse()
      for i, term in ipairs { form(graph, call.args, call.results[1]) } do graph.terms[call.results[i]] = term end
    end
  end

  local outputs, guard = {}, program.maxBatch and batchGuard(graph, program.maxBatch)
  for i, output in ipairs(program.outputs) do
    outputs[i] = guard and guarded(graph:of(output), guard) or graph:of(output):apply('Identity')
    outputs[i].name = nameOf('output', i, #program.outputs)
    description.outputs[i] = describeValue(outputs[i], output.shape)
  end
  local archive = core.archive_new()
  description.nodes = neededNodes(graph, outputs, archive)
  local text = json.encode(description)
  core.archive_put_text(archive, 'graph', text, #text)
  core.save_onnx(path, archive)
  core.C.gann_archive_release(ffi.gc(archive, nil))
end
