-- What the specs of programs share: the cases of tests/ops/ and the models of the zoo, as things to capture.
local cases = require 'tests.cases'
local gann = require 'gann'
local nested = require 'gann.nested'
local support = require 'tests.support'
local zoo = require 'tests.zoo'

local programs = {}

--- Asserts that two values hold the same tensors, to 1e-4.
function programs.assertSame(expected, actual)
  expected, actual = nested.list(expected), nested.list(actual)
  assert(#expected == #actual and #expected > 0, 'the numbers of outputs differ')
  for i, tensor in ipairs(expected) do
    assert(tensor:dtype() == actual[i]:dtype(), 'the dtypes differ')
    support.assertClose(tensor, actual[i], 1e-4)
  end
end

local function inFloat32(inputs)
  return nested.map(inputs, function(x) return x:isFloating() and x:float() or x end)
end

-- Inputs with `count` times the rows where they have a batch axis. The rows are shuffled, and floating ones changed.
local function larger(inputs, axes, count)
  local grown = {}
  for i, x in ipairs(inputs) do
    if axes[i] > 0 then x = x:index(1, gann.randperm(count * x:size(1)):remainder(x:size(1)):add(1)) end
    grown[i] = x:isFloating() and gann.cmul(x, gann.rand(x:size()):mul(0.02):add(0.98)) or x
  end
  return grown
end

-- The choice numbered `bits` of the inputs that have no batch axis.
local function batchAxes(inputs, bits)
  local axes = {}
  for i, x in ipairs(inputs) do axes[i] = x:dim() > 0 and 1 - math.floor(bits / 2 ^ (#inputs - i)) % 2 or 0 end
  return axes
end

-- Cases whose work changes with the number of rows.
local WITHOUT_BATCH = { ['views: diagonals'] = true }

local function copies(inputs) return nested.map(inputs, function(x) return x:clone() end) end

--- A case in float32 and evaluate mode: a function of a list, its example, options that leave as many inputs free as
--- the function allows, and other inputs.
function programs.ofCase(name, case)
  local run, inputs, layer = cases.draw(case, 3, 5)
  inputs, layer = inFloat32(inputs), layer and layer:float():evaluate()
  local function forward(list) return run(layer, unpack(list)) end
  local function eager(list) return gann.noGrad(forward, copies(list)) end
  local none = 2 ^ #inputs - 1
  for bits = WITHOUT_BATCH[name] and none or 0, none do
    local axes = batchAxes(inputs, bits)
    local others = larger(inputs, axes, 5)
    if bits == none or pcall(eager, others) and pcall(eager, larger(inputs, axes, 2)) then
      local options = { batch_axes = axes }
      return { model = forward, example = inputs, options = options, input = others, expected = eager(others) }
    end
  end
end

--- A model of the zoo after a few steps of training, likewise.
function programs.ofModel(name)
  gann.manualSeed(1)
  local model, example = zoo.models[name]()
  if model.encode then example = model:encode(example) end
  for _ = 1, 3 do
    local output = model:forward(example)
    model:zeroGradParameters()
    gann.sin(output):sum():backward()
    model:updateParameters(0.01)
  end
  local picks = gann.LongTensor { 2, 1, 2, 2, 1, 1, 2 }
  local input = example:index(1, picks)
  if gann.isTensor(input) and name ~= 'hclt' then input = input + gann.randn(input:size()) end
  return { model = model, example = example, input = input, expected = gann.predict(model, input) }
end

--- Equivariant message passing on plain tensors, with what `Graphs` gives for a larger graph than the example.
function programs.ofGraphs()
  local E = require('gann.equivariant').euclidean
  local message = E.Linear(4)
  local function pass(graph)
    local nodes = graph.features:view(8, -1, 3)
    local differences = nodes:index(2, graph.sources) - nodes:index(2, graph.targets)
    local messages = message(differences:view(-1, 3)):view(8, -1, 4)
    return gann.zeros(8, nodes:size(2), 4):indexAdd(2, graph.targets, messages):view(-1, 4)
  end
  local function draw(nodes)
    local edges = gann.rand(4 * nodes, 2):mul(nodes - 0.01):floor():add(1):long()
    local features = gann.randn(8 * nodes, 3)
    return { features = features, sources = edges:select(2, 1), targets = edges:select(2, 2) },
      E.Graphs { nodes = nodes, edges = edges, features = features }
  end
  local input, graphs = draw(15)
  local expected = graphs:sum(message(graphs:atSources(graphs.features) - graphs:atTargets(graphs.features)))
  return { model = pass, example = draw(5), input = input, expected = expected:detach(), graphs = graphs }
end

--- Returns attempt(), or nil if that is refused for one of the causes.
function programs.unlessRefused(causes, attempt)
  local succeeded, result = pcall(attempt)
  for _, cause in ipairs(succeeded and {} or causes) do
    if result:find(cause, 1, true) then return nil end
  end
  return succeeded and result or error(result, 0)
end

--- What no program does: give a shape that depends on the data, or draw random numbers.
programs.UNCAPTURED = { "a program cannot do 'nonzero'", 'the forward draws random numbers' }

--- Calls fn(name, subject maker) for each case and each model.
function programs.each(fn)
  cases.each(function(name, case) fn(name, function() return programs.ofCase(name, case) end) end)
  local names = {}
  for name in pairs(zoo.models) do names[#names + 1] = name end
  table.sort(names)
  for _, name in ipairs(names) do fn('model: ' .. name, function() return programs.ofModel(name) end) end
  fn('message passing', programs.ofGraphs)
end

return programs
