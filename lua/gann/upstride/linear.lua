-- The linear layers of any algebra: y = x W + b, and then an activation. Each class takes a space,
-- {algebra =, data_format =}, before the arguments that users give.
local ffi = require 'ffi'
local Activation = require('gann.upstride.activation').Activation
local Affine = require 'gann.nn.affine'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local initializers = require 'gann.upstride.initializers'
local invoke = require 'gann.nn.invoke'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

---@class upstride.Layers
local layers = {}

local NONE, REQUIRED = options.NONE, options.REQUIRED
local ConvOptions = ffi.typeof('gann_conv_options')

local function extended(defaults, more)
  for key, value in pairs(defaults) do
    if type(more[key]) == 'nil' then more[key] = value end
  end
  return more
end

local LINEAR_OPTIONS = {
  activation = NONE, use_bias = true, kernel_initializer = 'glorot_uniform', bias_initializer = 'zeros',
}
local DENSE_OPTIONS = extended(LINEAR_OPTIONS, { units = REQUIRED })
local WINDOW_OPTIONS = extended(LINEAR_OPTIONS, {
  kernel_size = REQUIRED, strides = 1, padding = 'valid', padding_mode = 'zeros', dilation_rate = 1,
})
local CONV_OPTIONS = extended(WINDOW_OPTIONS, { filters = REQUIRED, groups = 1 })
local TRANSPOSE_OPTIONS = extended(CONV_OPTIONS, { output_padding = NONE })
local DEPTHWISE_OPTIONS = extended(WINDOW_OPTIONS, { depth_multiplier = 1, depthwise_initializer = NONE })
local SEPARABLE_OPTIONS = extended(DEPTHWISE_OPTIONS, { filters = REQUIRED, pointwise_initializer = NONE })

local function convolutionOptions(filters, kernelSize, given)
  return layer.leading('filters', filters, layer.leading('kernel_size', kernelSize, given))
end

---@class upstride.Affine: nn.Affine, upstride.Layer
---@field activation? upstride.Activation
---@field _initializers {weight: function, bias?: function}
local Geometric = Module.class('upstride.Affine', Affine)
fields.fix(Geometric, 'units', 'filters', 'kernel_size', 'depth_multiplier', 'axes')

local function setActivation(self, chosen)
  local format = (self.units or self.channelsLast) and 'channels_last' or 'channels_first' -- for a softmax
  self.activation = chosen and chosen ~= 'linear' and Activation(self.space, chosen, { data_format = format }) or nil
end

-- One of Keras's names may be assigned to `activation`, as in the options.
function Geometric:ownActivation()
  if type(self.activation) == 'string' then setActivation(self, self.activation) end
  return Affine.ownActivation(self)
end

-- Reads what all linear layers share, and returns the options.
local function begin(self, space, given, defaults)
  given = layer.configure(self, space, given, defaults)
  self._initializers = {
    weight = initializers.get(given.depthwise_initializer or given.kernel_initializer),
    bias = initializers.optional(self.className, given, 'bias_initializer', 'use_bias', defaults.bias_initializer),
  }
  errors.check(not given.depthwise_initializer or given.kernel_initializer == defaults.kernel_initializer
    or given.kernel_initializer == given.depthwise_initializer or check.isLenient,
    '%s: kernel_initializer has no weight left to fill', self.className)
  if defaults.units then self.units = check.integer(self.className .. ': units', given.units, 1) end
  setActivation(self, given.activation)
  self:deferBuild()
  return given
end

-- `sizes` are those of one blade of the weight.
local function addParameters(self, sizes, outputs, fanIn, fanOut)
  local shapes = { weight = { self.algebra.size, unpack(sizes) }, bias = { self.algebra.size, outputs } }
  local function make(name)
    local initializer = self._initializers[name]
    return initializer and initializer(shapes[name], fanIn, fanOut, self.algebra):contiguous()
  end
  local weight, bias = make('weight'), make('bias')
  self:addParameter('weight', weight)
  if bias then self:addParameter('bias', bias) end
end

local function sizeOfAxis(self, what, tensor, axes, axis)
  check.tensor(('%s: %s'):format(self.className, what), tensor)
  errors.check(tensor:dim() == axes and tensor:size(axis) > 0, '%s: %s is %s, but must have %d axes and some channels',
    self.className, what, tensor:size(), axes)
  return tensor:size(axis)
end

--- A fully connected layer over the last axis. Options: activation, use_bias, kernel_initializer and
--- bias_initializer.
---@class upstride.Dense: upstride.Affine
---@field units integer
layers.Dense = Module.class('upstride.Dense', Geometric)

---@param space upstride.Space
---@param units integer
---@param given? table
function layers.Dense:init(space, units, given)
  begin(self, space, layer.leading('units', units, given), DENSE_OPTIONS)
end

function layers.Dense:sizeOfInput(x)
  local axes = math.max(check.tensor('Dense: the input', x):dim(), math.min(self.algebra.size, 2))
  return sizeOfAxis(self, 'the input', x, axes, axes)
end

function layers.Dense:sizeOfState(state) return sizeOfAxis(self, 'the weight', state.weight, 3, 3) end

function layers.Dense:build(inputs) addParameters(self, { self.units, inputs }, self.units, inputs, self.units) end

function layers.Dense:product(x, fused) return core.dense(self.algebra.handle, x, self.weight, self.bias, fused) end

---@class upstride.Convolution: upstride.Affine
---@field axes integer
---@field filters integer
---@field kernel_size integer[]
---@field _options any its gann_conv_options
local Convolution = Module.class('upstride.Convolution', Geometric)
Convolution.axes = 2

local function perAxis(self, name, value, least)
  return layer.perAxis(('%s: %s'):format(self.className, name), self.axes, value, least)
end

-- {before, after} for each axis. 'same' depends on the input, and is left to the C library.
local function readPadding(self, padding, dilation)
  local what = self.className .. ': padding'
  if type(padding) == 'string' then
    local causal = self.axes == 1 and not self.transposed and { { (self.kernel_size[1] - 1) * dilation[1], 0 } } or nil
    return check.choice(what, padding:lower(), { valid = {}, same = {}, causal = causal })
  end
  if type(padding) == 'table' then check.list(what, padding) end
  if self.axes == 1 then
    return { check.pair(what, type(padding) == 'table' and #padding == 1 and padding[1] or padding, 0) }
  end
  local isList, sides = type(padding) == 'table', {}
  if isList and #check.list(what, padding) ~= self.axes then
    check.refuse(what, "'valid', 'same', a number or a list of " .. (self.axes == 2 and 'two' or 'three'), padding)
  end
  for axis = 1, self.axes do sides[axis] = check.pair(what, isList and padding[axis] or padding, 0) end
  return sides
end

local function beginConvolution(self, space, given, defaults)
  given = begin(self, space, given, defaults)
  self.kernel_size = perAxis(self, 'the kernel size', given.kernel_size, 1)
  local dilation = perAxis(self, 'dilation_rate', given.dilation_rate, 1)
  self._options = ConvOptions {
    axes = self.axes,
    channels_last = self.channelsLast,
    same = type(given.padding) == 'string' and given.padding:lower() == 'same',
    groups = check.integer(self.className .. ': groups', given.groups or 1, 1),
    strides = perAxis(self, 'strides', given.strides, 1),
    dilation = dilation,
    padding = readPadding(self, given.padding, dilation),
    padding_mode = check.choice(self.className .. ': padding_mode', given.padding_mode, base.PAD_MODES),
  }
  return given
end

local function groupsOf(self) return tonumber(self._options.groups) --[[@as integer]] end

-- count / groups, which must be whole.
local function perGroup(self, count, what)
  local groups = groupsOf(self)
  errors.check(count % groups == 0, '%s: %d groups do not divide %d %s', self.className, groups, count, what)
  return count / groups
end

local function setFilters(self, filters)
  self.filters = check.integer(self.className .. ': filters', filters, 1)
  perGroup(self, filters, 'filters')
end

-- The weight is (blades, first, second, kernel sizes...).
local function addFilters(self, channels, first, second)
  local taps = self.kernel_size[1] * (self.kernel_size[2] or 1) * (self.kernel_size[3] or 1)
  addParameters(self, { first, second, unpack(self.kernel_size) }, self.filters,
    perGroup(self, channels, 'channels') * taps, perGroup(self, self.filters, 'filters') * taps)
end

function Convolution:init(space, filters, kernelSize, given)
  given = beginConvolution(self, space, convolutionOptions(filters, kernelSize, given), CONV_OPTIONS)
  setFilters(self, given.filters)
end

function Convolution:sizeOfInput(x)
  return sizeOfAxis(self, 'the input', x, self.axes + 2, self._options.channels_last and self.axes + 2 or 2)
end

function Convolution:sizeOfState(state)
  return sizeOfAxis(self, 'the weight', state.weight, self.axes + 3, 3) * groupsOf(self)
end

function Convolution:build(channels) addFilters(self, channels, self.filters, perGroup(self, channels, 'channels')) end

function Convolution:product(x, fused)
  return core.conv(self.algebra.handle, x, self.weight, self.bias, self._options, fused)
end

--- Conv2D(filters, kernel_size, options). Options: Dense's, and strides, dilation_rate, groups, data_format,
--- padding, which is 'valid', 'same', n, {rows, columns} or {{top, bottom}, {left, right}}, and padding_mode, which is
--- 'zeros', 'reflect', 'replicate' or 'circular'.
---@class upstride.Conv2D: upstride.Convolution
layers.Conv2D = Module.class('upstride.Conv2D', Convolution)

--- Conv1D(filters, kernel_size, options): Conv2D along one axis. Its padding may also be 'causal' or
--- {before, after}.
---@class upstride.Conv1D: upstride.Convolution
layers.Conv1D = Module.class('upstride.Conv1D', Convolution)
layers.Conv1D.axes = 1

--- Conv3D(filters, kernel_size, options): Conv2D over the depth, height and width of volumes.
---@class upstride.Conv3D: upstride.Convolution
layers.Conv3D = Module.class('upstride.Conv3D', Convolution)
layers.Conv3D.axes = 3

--- DepthwiseConv2D(kernel_size, options): `depth_multiplier` filters on each channel alone. It has
--- Conv2D's options but groups, and depthwise_initializer.
---@class upstride.DepthwiseConv2D: upstride.Convolution
---@field depth_multiplier integer
layers.DepthwiseConv2D = Module.class('upstride.DepthwiseConv2D', Convolution)

---@param space upstride.Space
---@param kernelSize integer|integer[]
---@param given? table
function layers.DepthwiseConv2D:init(space, kernelSize, given)
  given = beginConvolution(self, space, layer.leading('kernel_size', kernelSize, given), DEPTHWISE_OPTIONS)
  self.depth_multiplier = check.integer('DepthwiseConv2D: depth_multiplier', given.depth_multiplier, 1)
end

function layers.DepthwiseConv2D:sizeOfState(state)
  return math.ceil(sizeOfAxis(self, 'the weight', state.weight, 5, 2) / self.depth_multiplier)
end

function layers.DepthwiseConv2D:build(channels)
  self._options = ConvOptions(self._options) --[[@as any]] -- a clone may share the former one
  self._options.groups = channels
  fields.put(self, 'filters', channels * self.depth_multiplier)
  addFilters(self, channels, self.filters, 1)
end

---@class upstride.Transpose: upstride.Convolution
local Transpose = Module.class('upstride.Transpose', Convolution)
Transpose.transposed = true

-- Keras's rules for the size of the output, as cells to crop and to add.
local function setOutputPadding(self, padding, outputPadding)
  local conv, same = self._options, self._options.same
  local extra = outputPadding and perAxis(self, 'output_padding', outputPadding, 0)
  for axis = 0, self.axes - 1 do
    local extent = (self.kernel_size[axis + 1] - 1) * tonumber(conv.dilation[axis]) + 1
    if extra and same then
      local surplus = extent - extent % 2 - extra[axis + 1]
      local crop = math.max(surplus, 0)
      conv.padding[axis][0], conv.padding[axis][1] = math.floor(crop / 2), math.ceil(crop / 2)
      conv.same, conv.output_padding[axis] = false, crop - surplus
    elseif extra then
      conv.output_padding[axis] = extra[axis + 1]
    elseif type(padding) == 'string' then
      conv.output_padding[axis] = math.max(tonumber(conv.strides[axis]) - extent, 0)
    end
  end
end

---@param space upstride.Space
---@param filters integer
---@param kernelSize integer|integer[]
---@param given? table
function Transpose:init(space, filters, kernelSize, given)
  given = beginConvolution(self, space, convolutionOptions(filters, kernelSize, given), TRANSPOSE_OPTIONS)
  setFilters(self, given.filters)
  setOutputPadding(self, given.padding, given.output_padding)
end

function Transpose:sizeOfState(state) return sizeOfAxis(self, 'the weight', state.weight, self.axes + 3, 2) end

function Transpose:build(channels)
  addFilters(self, channels, channels, perGroup(self, self.filters, 'filters'))
end

function Transpose:product(x, fused)
  return core.conv_transpose(self.algebra.handle, x, self.weight, self.bias, self._options, fused)
end

--- Conv2DTranspose(filters, kernel_size, options): the transpose of Conv2D, with its options and
--- output_padding. With 'same', the output is `strides` times as large as the input.
---@class upstride.Conv2DTranspose: upstride.Transpose
layers.Conv2DTranspose = Module.class('upstride.Conv2DTranspose', Transpose)

--- Conv1DTranspose(filters, kernel_size, options): Conv2DTranspose along one axis.
---@class upstride.Conv1DTranspose: upstride.Transpose
layers.Conv1DTranspose = Module.class('upstride.Conv1DTranspose', Transpose)
layers.Conv1DTranspose.axes = 1

--- Conv3DTranspose(filters, kernel_size, options): Conv2DTranspose along three axes.
---@class upstride.Conv3DTranspose: upstride.Transpose
layers.Conv3DTranspose = Module.class('upstride.Conv3DTranspose', Transpose)
layers.Conv3DTranspose.axes = 3

--- SeparableConv2D(filters, kernel_size, options): a DepthwiseConv2D, then a 1x1 Conv2D with the bias
--- and the activation. It has the former's options, and pointwise_initializer.
---@class upstride.SeparableConv2D: upstride.Layer
---@field depthwise upstride.DepthwiseConv2D
---@field pointwise upstride.Conv2D
layers.SeparableConv2D = Module.class('upstride.SeparableConv2D')

---@param space upstride.Space
---@param filters integer
---@param kernelSize integer|integer[]
---@param given? table
function layers.SeparableConv2D:init(space, filters, kernelSize, given)
  given = layer.configure(self, space, convolutionOptions(filters, kernelSize, given), SEPARABLE_OPTIONS)
  self.pointwise = layers.Conv2D(space, given.filters, 1, {
    activation = given.activation,
    use_bias = given.use_bias,
    data_format = given.data_format,
    kernel_initializer = given.pointwise_initializer or given.kernel_initializer,
    bias_initializer = given.bias_initializer,
  })
  if given.depthwise_initializer and not given.pointwise_initializer then given.kernel_initializer = nil end
  given.filters, given.activation, given.pointwise_initializer = nil, nil, nil
  given.use_bias, given.bias_initializer = false, nil
  self.depthwise = layers.DepthwiseConv2D(space, given)
end

function layers.SeparableConv2D:updateOutput(x) return invoke.child(self.pointwise, invoke.child(self.depthwise, x)) end

fusion.declare(layers.SeparableConv2D, 'product')

function layers.SeparableConv2D:addStep(steps, x)
  if steps.liftedTo or not invoke.isPlain(self.depthwise) then return false end
  if not fusion.join(self.pointwise, 'product', steps, x) then return false end
  steps.runner = self
  return true
end

function layers.SeparableConv2D:runSteps(steps, x)
  return self.pointwise:runSteps(steps, invoke.child(self.depthwise, x))
end

return layers
