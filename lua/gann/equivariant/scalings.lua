-- The gate and the norms, which scale multivectors by functions of their invariants. q(x) is the scalar part of
-- reverse(x) x, and |x| is (q(x)^2 + 1e-16)^(1/4).
local core = require 'gann.core'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local layer = require 'gann.equivariant.layer'
local Module = require 'gann.nn.module'

---@class equivariant.Layers
local layers = {}

---@class equivariant.Scaling: equivariant.Layer
---@field a gann.Tensor
---@field b gann.Tensor
local Scaling = Module.class('equivariant.Scaling', layer.Layer)

---@param space table
function Scaling:init(space)
  layer.Layer.init(self, space)
  self:deferBuild()
end

function Scaling:sizeOfState(state) return layer.channelsOf(self, 'a', state.a, 1) end

local function perGrade(self, channels, value)
  return gann.full({ core.algebra_grades(self.algebra.handle), channels }, value)
end

--- Multiplies each grade by sigmoid(a s + b), where s is the scalar itself, or q of a higher grade.
---@class equivariant.Gate: equivariant.Scaling
layers.Gate = Module.class('equivariant.Gate', Scaling)

function layers.Gate:build(channels)
  self:addParameter('a', perGrade(self, channels, 1))
  self:addParameter('b', perGrade(self, channels, 0))
end

function layers.Gate:updateOutput(x)
  self:buildFor(x)
  return core.equivariant_gate(self.algebra.handle, x, self.a, self.b)
end

--- Divides each grade by a learned mix of 1 and its modulus: sigmoid(a) (|x^k| - 1) + 1 + 1e-6.
---@class equivariant.GradeNorm: equivariant.Scaling
layers.GradeNorm = Module.class('equivariant.GradeNorm', Scaling)

function layers.GradeNorm:build(channels) self:addParameter('a', perGrade(self, channels, 0)) end

function layers.GradeNorm:updateOutput(x)
  self:buildFor(x)
  return core.equivariant_grade_norm(self.algebra.handle, x, self.a)
end

--- a x / (the mean of |x| over the channels + 1e-6).
---@class equivariant.LayerNorm: equivariant.Scaling
layers.LayerNorm = Module.class('equivariant.LayerNorm', Scaling)

function layers.LayerNorm:build(channels) self:addParameter('a', gann.ones(channels)) end

local function normalise(self, x, factor)
  self:buildFor(x)
  return core.equivariant_layer_norm(self.algebra.handle, x, self.a, factor)
end

function layers.LayerNorm:updateOutput(x) return normalise(self, x, 1) end

fusion.declare(layers.LayerNorm, 'equivariantNorm')

function layers.LayerNorm:addStep(steps, x)
  steps.runner = handles.isTensor(x) and x:isFloating() and self or nil
  return steps.runner ~= nil
end

function layers.LayerNorm:runSteps(steps, x) return normalise(self, x, steps.factor) end

return layers
