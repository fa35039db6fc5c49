-- The equivariant linear layer, and the layers that multiply two inputs.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local layer = require 'gann.equivariant.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local tensorsOf = require('gann.nn.inputs').tensors

local Layer = layer.Layer

---@class equivariant.Layers
local layers = {}

local function normal(variance, ...) return gann.randn(...) * math.sqrt(variance) end

-- A layer whose kernel can also do the sum that follows it.
---@class equivariant.Map: equivariant.Layer
---@field weight gann.Tensor
---@field bias? gann.Tensor
---@field units? integer
---@field _map fun(self: any, addend?: gann.Tensor, ...): gann.Tensor
local Map = Module.class('equivariant.Map', Layer)

function Map:updateOutput(...) return self:_map(nil, ...) end

fusion.declare(Map, 'equivariantMap')

function Map:addStep(steps, _)
  steps.runner, steps.after = self, {}
  return true
end

-- A sum that broadcasts, or that is an error, is left to its own layer.
function Map:runSteps(steps, x)
  if not handles.isTensor(steps.residual) then return nil end
  local succeeded, y = pcall(self._map, self, steps.residual, x)
  return succeeded and y or nil
end

--- Mixes channels, with one matrix for each grade, and a bias on the scalar. Options: use_bias (true); tied (false),
--- for one matrix for all grades; and projective, for the maps e0 x^k too, as is the default where there is an e0.
---@class equivariant.Linear: equivariant.Map
layers.Linear = Module.class('equivariant.Linear', Map)

---@param space table
---@param units integer
---@param given? {use_bias: boolean?, tied: boolean?, projective: boolean?}
function layers.Linear:init(space, units, given)
  Layer.init(self, space)
  local owner, handle = self.className, self.algebra.handle
  local chosen = options.read(owner, given, { use_bias = true, tied = false, projective = options.NONE })
  local grades, maps = core.algebra_grades(handle), core.algebra_linear_maps(handle)
  if check.flag(owner .. ': projective', chosen.projective) then
    errors.check(maps > grades, '%s: projective needs an algebra in which one vector squares to 0', owner)
    errors.check(not chosen.tied, '%s: cannot be both tied and projective', owner)
  end
  self.units, self._usesBias = check.integer(owner .. ': units', units, 1), chosen.use_bias
  self._maps = chosen.tied and 1 or chosen.projective == false and grades or chosen.projective and maps or nil
  self:deferBuild()
end

function layers.Linear:sizeOfInput(x) return { inputs = Layer.sizeOfInput(self, x) } end

-- Unless an option has settled it, a state with just the grades' matrices has no projective maps.
function layers.Linear:sizeOfState(state)
  local inputs, grades = layer.channelsOf(self, 'the weight', state.weight, 3), core.algebra_grades(self.algebra.handle)
  return { inputs = inputs, maps = state.weight:size(1) == grades and grades or nil }
end

function layers.Linear:build(size)
  local maps = self._maps or size.maps or core.algebra_linear_maps(self.algebra.handle)
  self:addParameter('weight', normal(1 / size.inputs, maps, self.units, size.inputs))
  if self._usesBias then self:addParameter('bias', gann.zeros(self.units)) end
end

function layers.Linear:_map(addend, x, surplus)
  errors.check(type(surplus) == 'nil', '%s: takes one input', self.className)
  self:buildFor(x)
  return core.equivariant_linear(self.algebra.handle, x, self.weight, self.bias, addend)
end

--- The geometric product of {x, y}, channel by channel, with a weight for each path of three grades.
---@class equivariant.Product: equivariant.Map
layers.Product = Module.class('equivariant.Product', Map)

---@param space table
function layers.Product:init(space)
  Layer.init(self, space)
  self:deferBuild()
end

function layers.Product:sizeOfState(state) return layer.channelsOf(self, 'the weight', state.weight, 2) end

function layers.Product:build(channels)
  local handle = self.algebra.handle
  self:addParameter('weight', normal(1 / core.algebra_grades(handle), core.algebra_paths(handle), channels))
end

function layers.Product:_map(addend, ...)
  local x, y = unpack(tensorsOf(self, 2, ...))
  self:buildFor(x)
  return core.equivariant_product(self.algebra.handle, x, y, self.weight, addend)
end

--- The same product, summed over the channels with a weight for each of `units` outputs.
---@class equivariant.FullProduct: equivariant.Layer
---@field weight gann.Tensor
---@field units integer
layers.FullProduct = Module.class('equivariant.FullProduct', Layer)

---@param space table
---@param units integer
function layers.FullProduct:init(space, units)
  Layer.init(self, space)
  self.units = check.integer(self.className .. ': units', units, 1)
  self:deferBuild()
end

function layers.FullProduct:sizeOfState(state) return layer.channelsOf(self, 'the weight', state.weight, 3) end

function layers.FullProduct:build(inputs)
  local handle = self.algebra.handle
  local variance = 1 / (inputs * core.algebra_grades(handle))
  self:addParameter('weight', normal(variance, core.algebra_paths(handle), self.units, inputs))
end

function layers.FullProduct:updateOutput(...)
  local x, y = unpack(tensorsOf(self, 2, ...))
  self:buildFor(x)
  return core.equivariant_full_product(self.algebra.handle, x, y, self.weight)
end

--- For projective algebra: the join of x and y in {x, y, reference}, times the reference's e123, which cancels the
--- sign that a reflection gives the join. The reference broadcasts.
---@class equivariant.Join: equivariant.Layer
layers.Join = Module.class('equivariant.Join', Layer)

function layers.Join:updateOutput(...)
  local x, y, reference = unpack(tensorsOf(self, 3, ...))
  local weights = self.algebra:extractWeights(reference)
  return self.algebra:scale(self.algebra:join(x, y), weights)
end

return layers
