-- Torch7's layers that rearrange a tensor's axes, or reduce one. A negative axis counts from the end.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local Module = require 'gann.nn.module'

---@class nn
local nn = {}

local product = base.product

local function checked(x) return check.tensor('the input', x) end

--- Gives each sample a new shape: View(sizes...). One size may be -1, which applies to the whole tensor unless
--- setNumInputDims says where a sample starts.
nn.View = Module.class('nn.View')

function nn.View:init(...)
  self.sizes, self.numInputDims = { unpack(base.sizes(...)) }, nil
  for i, size in ipairs(self.sizes) do
    self.sizes[i] = check.integer(self.className .. ': a size', size, -1)
    errors.check(self.sizes[i] ~= 0, '%s: a size cannot be 0', self.className)
  end
end

--- Says how many axes a sample has; any before those are the batch. Returns the layer.
---@param count integer
---@return self
function nn.View:setNumInputDims(count)
  self.numInputDims = check.integer('setNumInputDims: the count', count, 0)
  return self
end

function nn.View:describe() return { axes = self.numInputDims } end

function nn.View:restore(description)
  if check.type('a view', description, 'table').axes then self:setNumInputDims(description.axes) end
end

-- The size of the result's batch axis, if it has one. A batch of one keeps it.
function nn.View:batchOf(x)
  local shape, sample = x:size(), product(self.sizes)
  if self.numInputDims then return #shape > self.numInputDims and product(shape, 1, #shape - self.numInputDims) end
  if sample < 0 or x:nElement() == sample and (#shape < 2 or shape[1] ~= 1) then return nil end
  errors.check(x:nElement() % sample == 0, '%s: %s cannot be cut into samples of %s', self.className, shape,
    table.concat(self.sizes, 'x'))
  return x:nElement() / sample
end

function nn.View:updateOutput(x)
  local batch = self:batchOf(checked(x))
  return core.reshape(x, batch and { batch, unpack(self.sizes) } or self.sizes)
end

--- View that never changes the batch size: Reshape(sizes..., batchMode). With batchMode false there is no batch
--- axis, and with true there always is.
nn.Reshape = Module.class('nn.Reshape', nn.View)

function nn.Reshape:init(...)
  local sizes = { ... }
  self.batchMode = nil
  if type(sizes[#sizes]) == 'boolean' then self.batchMode = table.remove(sizes) end
  nn.View.init(self, unpack(sizes))
end

function nn.Reshape:batchOf(x)
  if self.numInputDims then return nn.View.batchOf(self, x) end
  if self.batchMode == false then return nil end
  local isOneSample = x:nElement() == product(self.sizes) and x:size(1) ~= 1
  return (self.batchMode or not isOneSample) and x:size(1)
end

--- Makes a vector of each sample.
nn.Flatten = Module.class('nn.Flatten')

function nn.Flatten.updateOutput(_, x) return core.reshape(checked(x), { x:size(1), product(x:size(), 2) }) end

--- Packs its input in memory.
nn.Contiguous = Module.class('nn.Contiguous')

function nn.Contiguous.updateOutput(_, x) return checked(x):contiguous() end

--- Swaps pairs of axes, in turn: Transpose({2, 3}, ...).
nn.Transpose = Module.class('nn.Transpose')

function nn.Transpose:init(...)
  self.swaps = {}
  for i = 1, select('#', ...) do
    local swap = select(i, ...)
    if type(swap) ~= 'nil' then
      table.insert(self.swaps, check.pair('nn.Transpose: an axis', check.type('nn.Transpose: a pair', swap, 'table')))
    end
  end
end

function nn.Transpose:updateOutput(x)
  for _, swap in ipairs(self.swaps) do x = checked(x):transpose(swap[1], swap[2]) end
  return x
end

-- The base of layers that work along one axis. Given `nInputDims`, the axes of one sample, they count
-- within a sample.
---@class nn.AxisLayer: nn.Module
---@field defaultAxis? integer
local AxisLayer = Module.class('nn.AxisLayer')
nn.AxisLayer = AxisLayer

---@param axis integer
---@param nInputDims? integer
function AxisLayer:init(axis, nInputDims)
  self.axis = check.integer(self.className .. ': the axis', axis or self.defaultAxis)
  self.nInputDims = nInputDims and check.integer(self.className .. ': nInputDims', nInputDims, 0)
end

---@param x gann.Tensor
---@return integer
function AxisLayer:axisIn(x)
  local batchAxes = checked(x):dim() - (self.nInputDims or x:dim())
  return self.axis > 0 and self.axis + math.max(batchAxes, 0) or self.axis
end

--- Drops an axis of size 1: Squeeze(axis, nInputDims). With no axis, it drops all those of a sample.
nn.Squeeze = Module.class('nn.Squeeze', AxisLayer)

function nn.Squeeze:init(axis, nInputDims)
  AxisLayer.init(self, axis or 1, nInputDims)
  self.axis = axis and self.axis
end

local function squeezeSample(x, sampleAxes)
  if not sampleAxes or x:dim() <= sampleAxes then return x:squeeze() end
  for axis = x:dim(), x:dim() - sampleAxes + 1, -1 do
    if x:size(axis) == 1 then x = x:squeeze(axis) end
  end
  return x
end

function nn.Squeeze:updateOutput(x)
  if not self.axis then return squeezeSample(checked(x), self.nInputDims) end
  local axis = self:axisIn(x)
  errors.check(x:size(axis) == 1, 'nn.Squeeze: axis %d of %s is not of size 1', axis, x:size())
  return x:squeeze(axis)
end

--- Adds an axis of size 1: Unsqueeze(axis, nInputDims).
nn.Unsqueeze = Module.class('nn.Unsqueeze', AxisLayer)

function nn.Unsqueeze:updateOutput(x) return checked(x):unsqueeze(self:axisIn(x)) end

--- Adds an axis along which its input repeats: Replicate(count, axis, nInputDims). The axis is 1 by default.
nn.Replicate = Module.class('nn.Replicate', AxisLayer)

function nn.Replicate:init(count, axis, nInputDims)
  self.count = check.integer('nn.Replicate: the count', count, 1)
  AxisLayer.init(self, axis or 1, nInputDims)
end

function nn.Replicate:updateOutput(x)
  local axis = self:axisIn(x)
  local single = x:unsqueeze(axis)
  local shape = single:size()
  shape[base.axis(single, axis) + 1] = self.count
  return single:expand(shape)
end

--- One slice, without its axis: Select(axis, index). A negative index counts from the end.
nn.Select = Module.class('nn.Select', AxisLayer)

function nn.Select:init(axis, index)
  AxisLayer.init(self, axis)
  self.index = check.integer('nn.Select: the index', index)
end

function nn.Select:updateOutput(x) return checked(x):select(self:axisIn(x), self.index) end

local function fromEnd(index, size) return index < 0 and size + index + 1 or index end

--- A range of an axis: Narrow(axis, first, length). A negative first or length counts from the end.
nn.Narrow = Module.class('nn.Narrow', AxisLayer)

function nn.Narrow:init(axis, first, length)
  AxisLayer.init(self, axis)
  self.first = check.integer('nn.Narrow: the first index', first)
  self.length = check.integer('nn.Narrow: the length', length or 1)
end

function nn.Narrow:updateOutput(x)
  local axis = self:axisIn(x)
  local size = x:size(axis)
  local first = fromEnd(self.first, size)
  return x:narrow(axis, first, self.length < 0 and fromEnd(self.length, size) - first + 1 or self.length)
end

---@return any
local function reduction(name, method)
  local Class = Module.class('nn.' .. name, AxisLayer)
  Class.defaultAxis = 1
  function Class:updateOutput(x)
    local axis = self:axisIn(x)
    local reduced = x[self.sizeAverage and 'mean' or method](x, axis)
    return x:dim() > 1 and not self.keepsAxis and reduced:squeeze(axis) or reduced
  end
  return Class
end

--- The sum along an axis, which it drops: Sum(axis, nInputDims, sizeAverage, squeeze).
nn.Sum = reduction('Sum', 'sum')

function nn.Sum:init(axis, nInputDims, sizeAverage, squeeze)
  AxisLayer.init(self, axis, nInputDims)
  self.sizeAverage = check.flag('nn.Sum: sizeAverage', sizeAverage)
  self.keepsAxis = type(squeeze) ~= 'nil' and not check.flag('nn.Sum: squeeze', squeeze)
end

--- The mean along an axis, which it drops: Mean(axis, nInputDims).
nn.Mean = reduction('Mean', 'mean')
--- The maximum along an axis, which it drops: Max(axis, nInputDims).
nn.Max = reduction('Max', 'max')
--- The minimum along an axis, which it drops: Min(axis, nInputDims).
nn.Min = reduction('Min', 'min')

return nn
