-- Graphs of layers. A graph is its list of modules and its wiring, which is plain data: values are
-- numbered, with the inputs first and then the result of each step.
local chain = require 'gann.nn.chain'
local check = require 'gann.check'
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local handles = require 'gann.handles'
local invoke = require 'gann.nn.invoke'
local Module = require 'gann.nn.module'
local node = require 'gann.nn.node'
local pack = require 'gann.pack'
require 'gann.nn.summary'

local isTensor = handles.isTensor
local MAX_EDGES = 1000000

---@class nn
local nn = {}

--- A graph's input: nn.Input(), or nn.Input{3, 32, 32} with the shape of one sample, which builds each layer as
--- it is called on a node.
---@param shape? integer[]
---@param settings? {dtype: gann.Dtype?, name: string?}
---@return nn.Node
function nn.Input(shape, settings) return node.input(shape, settings) end

---@class nn.Wiring
---@field inputs {shape: integer[]?, dtype: gann.Dtype?, name: string?}[]
---@field steps {module: integer, arguments: any[], name: string?}[] arguments are values, and lists of them
---@field outputs integer[]

--- The module that computes the output nodes from the input nodes: nn.gModule({a, b}, {y}). Several inputs or
--- outputs go in a list.
---@class nn.gModule: nn.Module
---@field modules nn.Module[] each layer once, in the order of its first node
---@field _wiring nn.Wiring
---@field _runs table[]
---@overload fun(inputs?: nn.Node[], outputs?: nn.Node[]): nn.gModule
local gModule = Module.class('nn.gModule')
nn.gModule = gModule
gModule.getters = setmetatable(require('gann.absent').refusals('nn.gModule.'), { __index = Module.getters })

local function readNodes(what, given)
  local nodes = node.is(given) and { given } or given
  if type(nodes) ~= 'table' or #nodes == 0 then check.refuse(('nn.gModule: the %ss'):format(what), 'nodes', given) end
  for i = 1, #check.list(('nn.gModule: the %ss'):format(what), nodes) do
    if not node.is(nodes[i]) then check.refuse(('nn.gModule: %s %d'):format(what, i), 'a node', nodes[i]) end
  end
  return nodes
end

-- The nodes from the inputs to the outputs. One that reaches no output is an error, unless an earlier
-- graph uses it.
local function nodesBetween(inputs, outputs, positions)
  local nodes, needed = node.reach(outputs, 'sources', function(each) return positions[each] end), {}
  for _, each in ipairs(nodes) do
    errors.check(positions[each] or #each.sources > 0, 'nn.gModule: %s is needed, but is not among the inputs', each)
    needed[each] = true
  end
  for _, each in ipairs(node.reach(inputs, 'consumers')) do
    errors.check(needed[each] or each.inGraph and not positions[each], 'nn.gModule: %s reaches no output', each)
  end
  return nodes
end

local function wire(inputs, outputs)
  local graph = { modules = {}, inputs = {}, steps = {}, outputs = {} }
  local positions, modulePositions, values = {}, {}, {}
  for i, input in ipairs(inputs) do
    errors.check(not positions[input], 'nn.gModule: %s is among the inputs twice', input)
    local known = input.input or {}
    positions[input], graph.inputs[i] = i, { shape = known.shape, dtype = known.dtype, name = input.name }
  end
  local function valueOf(each) return values[each] end
  local function addStep(each, arguments)
    if not modulePositions[each.module] then
      table.insert(graph.modules, each.module)
      modulePositions[each.module] = #graph.modules
    end
    table.insert(graph.steps, { module = modulePositions[each.module], arguments = arguments, name = each.name })
    return #inputs + #graph.steps
  end
  for _, each in ipairs(nodesBetween(inputs, outputs, positions)) do
    local position = positions[each]
    if not position then
      values[each] = addStep(each, node.map(each.arguments, valueOf))
    elseif each.module and #each.sources == 0 and each.module.className ~= 'nn.Identity' then
      values[each] = addStep(each, { position })
    else
      values[each] = position
    end
    each.inGraph = true
  end
  graph.outputs = node.map(outputs, valueOf)
  return graph
end

function gModule:init(inputs, outputs)
  self._arguments, self.modules = { n = 0 }, {} -- `describe` stands in for the nodes
  if inputs or outputs then self:restore(wire(readNodes('input', inputs), readNodes('output', outputs))) end
end

-- A step's two inputs (or none, unless it has just two), and whether they come in a list.
local function pairOf(step)
  local listed = #step.arguments == 1
  local pair = listed and step.arguments[1] or step.arguments
  local isPair = type(pair) == 'table' and type(pair[1]) == 'number' and type(pair[2]) == 'number'
  for key in pairs(isPair and pair or {}) do isPair = isPair and (key == 1 or key == 2) end
  return isPair and pair or {}, listed
end

-- Splits the steps into runs: chains in which each result goes to the next step and nowhere else. Runs execute in the
-- order of their first steps. A sum of two values extends the later of their runs, where it can fuse with a product.
-- A run also lists the values that it reads, and those of them that no later run does.
local function planRuns(wiring, modules)
  local uses, runs, runOf = {}, {}, {}
  local function use(value) uses[value] = (uses[value] or 0) + 1 end
  node.map(wiring.outputs, use)
  for _, step in ipairs(wiring.steps) do node.map(step.arguments, use) end
  local function order(value) return runOf[value] and runOf[value].order or 0 end
  local function extensible(value) return uses[value] == 1 and runOf[value] and #runOf[value].arguments == 1 end

  for i, step in ipairs(wiring.steps) do
    local pair, listed = pairOf(step)
    local sums = #pair == 2 and fusion.roleOf(modules[step.module]) == 'sum'
    local side = sums and order(pair[2]) > order(pair[1]) and 2 or 1
    local carried = sums and pair[side] or #step.arguments == 1 and step.arguments[1]
    local run = extensible(carried) and runOf[carried] or nil
    if not run then
      run = { order = #runs + 1, arguments = step.arguments, positions = {}, names = {}, reads = {}, frees = {} }
      runs[run.order] = run
      node.map(step.arguments, function(value) table.insert(run.reads, value) end)
    elseif sums then
      run.joins = run.joins or {}
      run.joins[#run.positions + 1] = { value = pair[3 - side], operandFirst = side == 2, listed = listed }
      table.insert(run.reads, pair[3 - side])
    end
    table.insert(run.positions, step.module)
    table.insert(run.names, step.name or step.module)
    run.result = #wiring.inputs + i
    runOf[run.result] = run
  end

  local lastReader = {}
  for _, run in ipairs(runs) do
    for _, value in ipairs(run.reads) do lastReader[value] = run end
  end
  for _, output in ipairs(wiring.outputs) do lastReader[output] = nil end
  for value, run in pairs(lastReader) do table.insert(run.frees, value) end
  return runs
end

---@return table
function gModule:describe()
  local wiring = errors.check(self._wiring, 'nn.gModule: the graph has no nodes')
  return { modules = self.modules, inputs = wiring.inputs, steps = wiring.steps, outputs = wiring.outputs }
end

-- Calls fn on each item of a list that must have some, and returns the results.
local function readList(what, list, fn)
  errors.check(type(list) == 'table' and #list > 0, 'nn.gModule: %s must be a list that is not empty', what)
  local results = {}
  for i = 1, #list do results[i] = fn(list[i], i) end
  return results
end

local function readName(item) return item.name and check.type("nn.gModule: a node's name", item.name, 'string') end

--- Checks everything, since a description may come from a file.
---@param description table
function gModule:restore(description)
  check.type('nn.gModule: the description', description, 'table')
  local modules, wiring, edges = {}, { steps = {} }, 0
  for i, module in ipairs(check.type('nn.gModule: the layers', description.modules, 'table')) do
    if not Module.isModule(module) then check.refuse(('nn.gModule: layer %d'):format(i), 'a module', module) end
    modules[i] = module
  end
  wiring.inputs = readList('the inputs', description.inputs, function(item)
    local input = node.readInput(check.type('nn.gModule: an input', item, 'table').shape, item.dtype)
    return { shape = input.shape, dtype = input.dtype, name = readName(item) }
  end)
  local function readValue(value)
    edges = edges + 1
    errors.check(edges <= MAX_EDGES, 'nn.gModule: a graph has at most %d edges', MAX_EDGES)
    return check.integer('nn.gModule: a value', value, 1, #wiring.inputs + #wiring.steps)
  end
  for i, step in ipairs(check.type('nn.gModule: the steps', description.steps, 'table')) do
    wiring.steps[i] = {
      module = check.integer("nn.gModule: a step's layer", check.type('a step', step, 'table').module, 1, #modules),
      arguments = readList("a step's arguments", step.arguments, function(item) return node.map(item, readValue) end),
      name = readName(step),
    }
  end
  wiring.outputs = readList('the outputs', description.outputs, readValue)
  self.modules, self._wiring, self._runs = modules, wiring, planRuns(wiring, modules)
end

local function readInputs(wiring, first, ...)
  local count = #wiring.inputs
  local values = (count == 1 or select('#', ...) > 0) and pack.list(first, ...) or first
  local given = type(values) == 'table' and not getmetatable(values) and #values or 1
  errors.check(given == count, 'nn.gModule: takes %d input%s, not %d', count, count > 1 and 's' or '', given)
  return { unpack(values) }
end

local function argumentFrom(values, argument)
  if type(argument) == 'number' then return values[argument] end
  local list = {}
  for key, item in pairs(argument) do list[key] = argumentFrom(values, item) end
  return list
end

local function execute(self, run, values)
  local layers = {}
  for i, position in ipairs(run.positions) do layers[i] = self.modules[position] end
  if #run.arguments == 1 then
    local route = { names = run.names, joins = run.joins, values = values }
    return chain.run(layers, argumentFrom(values, run.arguments[1]), route)
  end
  local stack = errors.layerStack()
  local outer = stack:enter(run.names[1], layers[1])
  local output = invoke.child(layers[1], unpack(argumentFrom(values, run.arguments)))
  stack.depth = outer
  return output
end

function gModule:updateOutput(...)
  local wiring = errors.check(self._wiring, 'nn.gModule: the graph has no nodes')
  local values, owned = readInputs(wiring, ...), {} -- an owned handle has no other reference, so it can be freed
  for _, run in ipairs(self._runs) do
    local usersCalls = invoke.usersCalls()
    local output = execute(self, run, values)
    local private = usersCalls == invoke.usersCalls() and isTensor(output)
    for _, value in ipairs(run.reads) do
      private = private and isTensor(values[value]) and not rawequal(values[value], output)
    end
    for _, value in ipairs(run.reads) do owned[value] = owned[value] and private end
    for _, value in ipairs(run.frees) do
      if owned[value] then handles.release(values[value]) end
      values[value] = false
    end
    values[run.result], owned[run.result] = output, private
  end
  return argumentFrom(values, #wiring.outputs == 1 and wiring.outputs[1] or wiring.outputs)
end

return nn
