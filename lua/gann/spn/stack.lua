-- The base of the layers that stack into a circuit, and the compiling of a run of them.
local ffi = require 'ffi'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local invoke = require 'gann.nn.invoke'
local Module = require 'gann.nn.module'

local stack = {}

local MOST = 2 ^ 24

--- An option that is a size.
---@param layer nn.Module
---@param chosen table<string, any>
---@param name string
---@param most? integer
---@return integer
function stack.size(layer, chosen, name, most)
  return check.integer(layer.className .. ': ' .. name, chosen[name], 1, most or MOST)
end

--- An option that is a rate of dropout.
---@param layer nn.Module
---@param chosen table<string, any>
---@param name string
---@return number
function stack.rate(layer, chosen, name) return check.rate(layer.className .. ': ' .. name, chosen[name]) end

--- The option `class` as C takes it.
---@param owner string
---@param given? integer|gann.Tensor
---@return gann.Tensor?
function stack.classes(owner, given)
  if type(given) == 'nil' then return nil end
  if gann.isTensor(given) then return given --[[@as gann.Tensor]] end
  return gann.LongTensor { check.integer(owner .. ': class', given) }
end

--- A layer with leaves has `collect`, and any other has a `kind`.
---@class spn.Layer: nn.Module
---@field kind? integer
---@field collect? fun(self: spn.Layer, groups: table[], parameters: gann.Tensor[])
---@field in_features integer
---@field in_channels? integer
---@field out_features integer
---@field out_channels? integer nil if it keeps those of its input
---@field cardinality? integer
---@field countValues? fun(self: spn.Layer): integer? how many a feature of its leaves can take, if finitely many
---@field fitted? boolean its leaves have been started on data
---@field dropout number
---@field logits? gann.Tensor
---@field modules? spn.Leaves[] of `Mixed` leaves
---@field family spn.Family of other leaves
---@field categories? integer
---@field trials? integer
---@field _circuits? {key: string, circuit: ffi.cdata*}[] the latest that start here
local Layer = Module.class('spn.Layer')
Layer.dropout = 0
stack.Layer = Layer
fields.fix(Layer, 'in_features', 'out_features', 'in_channels', 'out_channels', 'cardinality', 'multiplicity')

--- Refuses a layer whose own forward would be skipped, because it is compiled into a circuit.
---@param owner string for messages
---@param layer nn.Module
function stack.checkPlain(owner, layer)
  if invoke.isPlain(layer) then return end
  errors.raise('%s: a %s is compiled into the circuit, so a hook on it, or a forward of your own, would never run; '
    .. 'call that layer alone to see its output', owner, layer.className)
end

--- The groups of leaves of a layer, as C takes them, and their parameters.
---@param leaves spn.Layer
---@return ffi.cdata* groups, integer count, gann.Tensor[] parameters
function stack.leavesOf(leaves)
  local groups, parameters = {}, {}
  leaves:collect(groups, parameters)
  return ffi.new('gann_spn_leaves[?]', #groups, groups), #groups, parameters
end

--- A key that differs whenever an array of C descriptions does.
---@param described? ffi.cdata*
---@return string
function stack.keyOf(described) return described and ffi.string(described, ffi.sizeof(described)) or '' end

local MOST_CACHED = 4 -- with dropout and without, for a whole stack and for a part of it

--- The circuit that a module has cached under a key, or else the one that `make` gives. The least recently used goes.
---@param owner table
---@param key string
---@param make fun(): ffi.cdata*
---@return ffi.cdata*
function stack.cached(owner, key, make)
  local cache, position = owner._circuits or {}, 1
  while cache[position] and cache[position].key ~= key do position = position + 1 end
  table.insert(cache, 1, cache[position] and table.remove(cache, position) or { key = key, circuit = make() })
  owner._circuits, cache[MOST_CACHED + 1] = cache, nil
  return cache[1].circuit
end

--- The circuit of some layers, and its parameters. The first has leaves, or else takes `channels`.
---@param layers spn.Layer[]
---@param withDropout boolean for the layers that are training
---@param channels? integer
---@return ffi.cdata* circuit, gann.Tensor[] parameters
function stack.compile(layers, withDropout, channels)
  local first, groups, groupCount, parameters = layers[1], nil, 0, {}
  if first.collect then groups, groupCount, parameters = stack.leavesOf(first) end
  local count = #layers - (groups and 1 or 0)
  local described = ffi.new('gann_spn_layer[?]', count) --[[@as any]]
  for i = 0, count - 1 do
    local layer, entry = layers[#layers - count + i + 1], described[i]
    entry.kind, entry.scopes, entry.cardinality = layer.kind, layer.in_features, layer.cardinality or 0
    entry.in_channels, entry.out_channels = layer.in_channels or i == 0 and channels or 0, layer.out_channels or 0
    layer:buildFor()
    entry.dropout = withDropout and layer.train and layer.dropout or 0
    parameters[#parameters + 1] = layer.logits
  end

  local key = stack.keyOf(groups) .. stack.keyOf(described)
  local function make() return core.circuit_of_stack(groups, groupCount, described, count) end
  return stack.cached(first, key, make), parameters
end

-- The channels that a layer gets, which only a Product needs its input to tell.
local function channelsOf(layer, input)
  check.tensor(layer.className .. ': the input', input)
  if layer.collect or layer.in_channels then return layer.in_channels end
  errors.check(input:dim() >= 2, '%s: expected rows of scopes and channels, got a tensor of %s', layer.className,
    input:size())
  return input:size(input:dim())
end

local function run(layers, input)
  local first = layers[1]
  local circuit, parameters = stack.compile(layers, true, channelsOf(first, input))
  return core.spn_forward(circuit, parameters, #parameters, input, first.collect and first.train and first.dropout or 0)
end

function Layer:updateOutput(input) return run({ self }, input) end

fusion.declare(Layer, 'circuit')

-- A layer whose sizes do not fit declines, so that it runs alone and the error names it.
function Layer:addStep(steps, input)
  if not steps.runner then
    steps.runner, steps.channels = self, self.out_channels or channelsOf(self, input)
  else
    local fits = self.in_features == steps.scopes and (self.in_channels or steps.channels) == steps.channels
    if not (self.kind and fits) then return false end
  end
  steps[#steps + 1], steps.scopes, steps.channels = self, self.out_features, self.out_channels or steps.channels
  return true
end

function Layer.runSteps(_, steps, input) return run(steps, input) end

local function flatten(module, name, layers, names)
  if module.className ~= 'nn.Sequential' then
    layers[#layers + 1], names[#names + 1] = module, name
    return
  end
  for i, child in ipairs(module.modules) do
    flatten(child, name == '' and tostring(i) or name .. '.' .. i, layers, names)
  end
end

--- The layers of leaves in a model that `resolve` accepts: one, unless it is made of several circuits.
---@param model nn.Module
---@return spn.Layer[]
function stack.allLeaves(model)
  local all = {}
  local function visit(module)
    if module.collect then
      all[#all + 1] = module
      return
    end
    for _, child in ipairs(module.leaves and { module.leaves } or module.modules or {}) do visit(child) end
  end
  visit(model)
  return all
end

--- A model without the Sequentials around it, if they hold nothing else.
---@param model any a module
---@return any
function stack.unwrap(model)
  while model.className == 'nn.Sequential' and #model.modules == 1 do model = model.modules[1] end
  return model
end

--- A whole model as queries and EM see it: without dropout, from its leaves to its root.
---@param owner string for messages
---@param model nn.Module
---@return ffi.cdata* circuit, gann.Tensor[] parameters, spn.Layer leaves
function stack.resolve(owner, model)
  if not Module.isModule(model) then check.refuse(owner .. ': the model', 'a module', model) end
  local layers, names = {}, {}
  flatten(model, '', layers, names)
  local first = errors.check(layers[1], '%s: the model is empty', owner)
  if #layers == 1 and first.compile then
    stack.checkPlain(owner, first)
    local circuit, parameters = first:compile(false)
    return circuit, parameters, stack.allLeaves(first)[1]
  end
  for i, layer in ipairs(layers) do
    errors.check(class.isInstance(layer, Layer) and (i == 1) == (layer.collect ~= nil),
      '%s: needs leaves followed by products and sums, but %s is %s', owner,
      names[i] == '' and 'the model' or 'layer ' .. names[i], layer.className)
    stack.checkPlain(owner, layer)
  end
  local circuit, parameters = stack.compile(layers, false)
  return circuit, parameters, first
end

return stack
