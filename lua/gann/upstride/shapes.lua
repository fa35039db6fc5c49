-- Layers that rearrange a tensor, and layers that join several.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local tensorsOf = require('gann.nn.inputs').tensors

---@class upstride.Layers
local layers = {}

-- The size of the stacked batch, and the number of values in a sample.
local function batchAndSample(x) return check.tensor('the input', x):size(1), base.product(x:size(), 2) end

--- Makes each sample a vector, in the logical order of its axes.
layers.Flatten = Module.class('upstride.Flatten')

function layers.Flatten:init(space, given) layer.configure(self, space, given) end

function layers.Flatten.updateOutput(_, x) return core.reshape(x, { batchAndSample(x) }) end

--- Gives each sample a new shape, in which one size may be -1: Reshape(target_shape).
layers.Reshape = Module.class('upstride.Reshape')

function layers.Reshape:init(space, shape, given)
  local chosen = layer.configure(self, space, layer.leading('target_shape', shape, given),
    { target_shape = options.REQUIRED })
  self.sizes = {}
  for axis, size in ipairs(check.list('Reshape: target_shape', chosen.target_shape)) do
    self.sizes[axis] = check.integer('Reshape: a size', size, -1)
  end
end

function layers.Reshape:updateOutput(x)
  local batch, count = batchAndSample(x)
  local sample = core.reshape(gann.zeros(1):expand(count), self.sizes):size() -- even for an empty batch
  return core.reshape(x, { batch, unpack(sample) })
end

--- Adds zeros around images: ZeroPadding2D(p), ({rows, columns}) or ({{top, bottom}, {left, right}}); 1 by default.
layers.ZeroPadding2D = Module.class('upstride.ZeroPadding2D')

function layers.ZeroPadding2D:init(space, padding, given)
  local what = 'ZeroPadding2D: padding'
  local sides = layer.configure(self, space, layer.leading('padding', padding, given), { padding = 1 }).padding
  if type(sides) ~= 'table' then sides = { sides, sides } end
  if #check.list(what, sides) ~= 2 then check.refuse(what, 'a number or a list of two', sides) end
  self.before, self.after = { 0, 0, 0, 0 }, { 0, 0, 0, 0 }
  for direction = 1, 2 do
    local axis = direction + (self.channelsLast and 1 or 2)
    self.before[axis], self.after[axis] = unpack(check.pair(what, sides[direction], 0))
  end
end

function layers.ZeroPadding2D:updateOutput(x)
  return core.pad(x, self.before, self.after, core.C.GANN_PAD_ZEROS)
end

local IS_BILINEAR = { nearest = false, bilinear = true }

--- Enlarges images by whole factors: UpSampling2D(size, {interpolation = 'nearest' or 'bilinear'}); 2 by default.
layers.UpSampling2D = Module.class('upstride.UpSampling2D')

function layers.UpSampling2D:init(space, size, given)
  local chosen = layer.configure(self, space, layer.leading('size', size, given),
    { size = 2, interpolation = 'nearest' })
  self.factors = check.pair('UpSampling2D: size', chosen.size, 1)
  self.bilinear = check.choice('UpSampling2D: interpolation', chosen.interpolation, IS_BILINEAR)
end

function layers.UpSampling2D:updateOutput(x)
  return core.upsample(x, self.factors[1], self.factors[2], self.bilinear, self.channelsLast)
end

--- The sum of a list of tensors. Their samples broadcast, and their batches are equal.
layers.Add = Module.class('upstride.Add', require('gann.nn.tables').CAddTable)

function layers.Add:init(space, given) layer.configure(self, space, given) end

function layers.Add:updateOutput(...)
  local inputs = tensorsOf(self, nil, ...)
  local sum = inputs[1]
  for i = 2, #inputs do
    if inputs[i]:dim() ~= sum:dim() or inputs[i]:size(1) ~= sum:size(1) then
      errors.raise('Add: cannot add %s and %s', sum:size(), inputs[i]:size())
    end
    sum = core.add(sum, inputs[i])
  end
  return sum
end

fusion.declare(layers.Add, 'sum')

--- Joins a list of tensors along their channels, or along Concatenate(axis). As in Keras, a sample's axes
--- count from 1, or back from -1.
layers.Concatenate = Module.class('upstride.Concatenate')

function layers.Concatenate:init(space, axis, given)
  local chosen = layer.configure(self, space, layer.leading('axis', axis, given), { axis = options.NONE })
  self.axis = check.integer('Concatenate: axis', chosen.axis or (self.channelsLast and -1 or 1))
end

function layers.Concatenate:updateOutput(...)
  local inputs = tensorsOf(self, nil, ...)
  local sampleAxes = inputs[1]:dim() - 1
  if self.axis == 0 or math.abs(self.axis) > sampleAxes then
    errors.raise('Concatenate: a sample of %s has no axis %d', inputs[1]:size(), self.axis)
  end
  return gann.cat(inputs, self.axis > 0 and self.axis + 1 or self.axis)
end

--- The geometric product of two tensors: elementwise, or as matrices with {matrices = true}.
layers.GeometricProduct = Module.class('upstride.GeometricProduct')

function layers.GeometricProduct:init(space, given)
  self.matrices = layer.configure(self, space, given, { matrices = false }).matrices
end

function layers.GeometricProduct:updateOutput(...)
  local inputs = tensorsOf(self, nil, ...)
  errors.check(#inputs == 2, 'GeometricProduct needs two tensors, not %d', #inputs)
  local multiply = self.matrices and core.geometric_matmul or core.geometric_mul
  return multiply(self.algebra.handle, inputs[1], inputs[2])
end

return layers
