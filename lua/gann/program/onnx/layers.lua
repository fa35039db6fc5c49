-- The ONNX forms of dense layers, convolutions, pools and upsampling.
local arguments = require 'gann.program.arguments'
local blades = require 'gann.program.onnx.blades'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local elementwise = require 'gann.program.onnx.elementwise'
local gann = require 'gann.namespace'
local products = require 'gann.program.products'
local size = require 'gann.program.size'
local tensors = require 'gann.program.onnx.tensors'

local C = core.C

local forms = {}

-- Wraps multiply(x, weight, bias), which works on merged forms, with the blades and the steps of a product.
local function product(graph, args, result, weightAxes, axis, multiply)
  local count, fusion = core.algebra_blades(args.algebra.constant), args.fusion or {}
  local counts = { x = fusion.real_input and 1 or count, y = fusion.real_output and 1 or count }
  counts.swapped = graph.call.name == 'conv_transpose'
  local weight = blades.blockMatrix(graph, args.algebra, args.weight, weightAxes, counts)
  local bias = args.bias and blades.mergeVectors(graph, args.bias, count, counts.y)
  local x = blades.merge(graph, args.x, counts.x, axis)
  local y = blades.stack(multiply(x, weight, bias), result.shape, counts.y, axis)
  for _, step in ipairs(products.stepsOf(graph.call)) do
    if step.kind ~= C.GANN_STEP_ADD and step.kind ~= C.GANN_STEP_ACTIVATE then graph:refuse('with that step') end
    y = step.kind == C.GANN_STEP_ADD and y + graph:of(step.operand) or elementwise.unary(y, step)
  end
  return y
end

function forms.dense(graph, args, result)
  return product(graph, args, result, 2, #result.shape - 1, function(x, weight, bias)
    local y = x:apply('MatMul', weight:permute { 1, 0 })
    return bias and y + bias or y
  end)
end

local function spatialSizes(graph, shape, channelsLast)
  local sizes = { unpack(shape, channelsLast and 2 or 3, #shape - (channelsLast and 1 or 0)) }
  return calls.map(sizes, function(length) return graph:fixed(length) end)
end

local function joined(first, second)
  local list = { unpack(first) }
  for _, item in ipairs(second) do list[#list + 1] = item end
  return list
end

-- Wraps convolve(x, weight, bias, attributes, axes), which has its channels first. Each of `axes` describes a forward
-- convolution, from `wide` cells to `narrow`, whose last window ends at `reach`.
local function convolution(graph, args, result, convolve)
  local options, count = args.options, #result.shape
  local transposed, channels = graph.call.name == 'conv_transpose', options.channels_last and count - 1 or 1
  local inputs = spatialSizes(graph, args.x.shape, options.channels_last)
  local outputs = spatialSizes(graph, result.shape, options.channels_last)
  local attributes, axes = { group = options.groups, strides = {}, dilations = {} }, {}
  for a = 1, options.axes do
    local axis = { wide = (transposed and outputs or inputs)[a], narrow = (transposed and inputs or outputs)[a] }
    attributes.strides[a], attributes.dilations[a] = options.strides[a], options.dilation[a]
    axis.stride = options.strides[a]
    axis.extent = (args.weight.shape[#args.weight.shape - options.axes + a] - 1) * options.dilation[a] + 1
    axis.reach = (axis.narrow - 1) * axis.stride + axis.extent
    axis.before = options.same and math.floor(math.max(axis.reach - axis.wide, 0) / 2) or options.padding[a][1]
    axes[a] = axis
  end
  return product(graph, args, result, options.axes + 2, channels, function(x, weight, bias)
    return convolve(x:move(count, channels, 1), weight, bias, attributes, axes):move(count, 1, channels)
  end)
end

function forms.conv(graph, args, result)
  local mode = args.options.padding_mode
  return convolution(graph, args, result, function(x, weight, bias, attributes, axes)
    local before, after = {}, {}
    for a, axis in ipairs(axes) do
      before[a], after[a] = axis.before, math.max(axis.reach - axis.before - axis.wide, 0)
      if mode ~= C.GANN_PAD_ZEROS then x = tensors.extend(x, a + 1, axis.wide, before[a], after[a], mode) end
    end
    attributes.pads = mode == C.GANN_PAD_ZEROS and joined(before, after) or nil
    return graph:node('Conv', { x, weight, bias }, attributes)
  end)
end

function forms.conv_transpose(graph, args, result)
  local mode = args.options.padding_mode
  return convolution(graph, args, result, function(x, weight, bias, attributes, axes)
    local before, after, isWhole = { 0, 0 }, { 0, 0 }, true
    for a, axis in ipairs(axes) do
      local lead, trail = 0, 0 -- the cells beyond x's ends that reach the result
      if mode ~= C.GANN_PAD_ZEROS then
        lead = math.floor(math.max(axis.extent - 1 - axis.before, 0) / axis.stride)
        trail = math.max(math.floor((axis.wide - 1 + axis.before) / axis.stride) + 1 - axis.narrow, 0)
        x = tensors.extend(x, a + 1, axis.narrow, lead, trail, mode)
      end
      before[a + 2] = -axis.before - lead * axis.stride
      after[a + 2] = axis.wide + axis.before - axis.reach - trail * axis.stride
      isWhole = isWhole and before[a + 2] == 0 and after[a + 2] == 0
    end
    if isWhole then return graph:node('ConvTranspose', { x, weight, bias }, attributes) end
    local y = graph:node('ConvTranspose', { x, weight }, attributes):pad(before, after)
    return bias and y + bias:reshape(blades.along(#before, 1)) or y
  end)
end

-- For each spatial axis, its cells, its number of windows, and their size, stride and padding before.
local function slidesOf(graph, args, result)
  local pooling, slides = args.pooling, {}
  local windows = spatialSizes(graph, result.shape, pooling.channels_last)
  for a, cells in ipairs(spatialSizes(graph, args.x.shape, pooling.channels_last)) do
    local place = a + C.GANN_MAX_SPATIAL_AXES - pooling.spatial_axes
    local slide = { cells = cells, windows = windows[a], size = pooling.size[place], stride = pooling.stride[place] }
    slide.before = pooling.padding[place]
    if pooling.edges == C.GANN_POOL_ADAPTIVE then
      slide.size, slide.before, slide.isUneven = math.ceil(cells / windows[a]), 0, cells % windows[a] ~= 0
      slide.stride = slide.size
    end
    slide.reach = (slide.windows - 1) * slide.stride + slide.size
    if pooling.edges == C.GANN_POOL_SAME then slide.before = math.floor(math.max(slide.reach - cells, 0) / 2) end
    slides[a] = slide
  end
  return slides
end

-- (windows, most cells): each window's cells, with its last repeated; and their shares of an average.
local function cellsOf(slide)
  local cells, shares = {}, {}
  for w = 0, slide.windows - 1 do
    local first, limit = w * slide.stride - slide.before, w * slide.stride - slide.before + slide.size
    if slide.isUneven then
      first, limit = math.floor(w * slide.cells / slide.windows), math.ceil((w + 1) * slide.cells / slide.windows)
    end
    first, limit = math.max(first, 0), math.min(limit, slide.cells)
    cells[w + 1], shares[w + 1] = {}, {}
    for i = 1, slide.size + (slide.isUneven and 1 or 0) do
      cells[w + 1][i] = math.min(first + i, limit) - 1
      shares[w + 1][i] = first + i <= limit and 1 / (limit - first) or 0
    end
  end
  return cells, gann.DoubleTensor(shares)
end

-- For the pools that ONNX lacks, one axis at a time.
local function poolByGathering(graph, args, result, slides)
  local pooling = args.pooling
  local shape = blades.splitShape(args.x.shape, pooling.blades)
  local x = graph:of(args.x):reshape(shape)
  for a = #slides, 1, -1 do
    local axis, cells, shares = a + (pooling.channels_last and 1 or 2), cellsOf(slides[a])
    local windows = x:take(axis, cells)
    shape[axis + 1] = slides[a].windows
    if pooling.kind == C.GANN_POOL_MODULUS then
      local winners = graph:node('ArgMax', { windows:reduce('SumSquare', { 0 }) }, { axis = axis + 1 }, 'int64')
      x = windows:gather(axis + 1, winners:expand(blades.along(#shape + 1, 0, pooling.blades))):reshape(shape)
    elseif pooling.kind == C.GANN_POOL_MAX then
      x = windows:reduce('Max', { axis + 1 }, true)
    else
      local column = size.with(blades.along(#shape + 1, axis, #cells), axis + 2, #cells[1])
      x = (windows * shares:view(column)):reduce('Sum', { axis + 1 }, true)
    end
  end
  return x:reshape(result.shape)
end

function forms.pool(graph, args, result)
  local pooling, slides, count = args.pooling, slidesOf(graph, args, result), #result.shape
  local attributes, before, after = { kernel_shape = {}, strides = {} }, {}, {}
  for a, slide in ipairs(slides) do
    if slide.isUneven or pooling.kind == C.GANN_POOL_MODULUS then
      return poolByGathering(graph, args, result, slides)
    end
    attributes.kernel_shape[a], attributes.strides[a] = slide.size, slide.stride
    before[a], after[a] = slide.before, math.max(slide.reach - slide.before - slide.cells, 0)
  end
  attributes.pads = joined(before, after)

  local channels = pooling.channels_last and count - 1 or 1
  local x = blades.merge(graph, args.x, pooling.blades, channels):move(count, channels, 1)
  local y = graph:node(pooling.kind == C.GANN_POOL_MAX and 'MaxPool' or 'AveragePool', { x }, attributes)
  if pooling.kind == C.GANN_POOL_PADDED_AVERAGE then -- a pool of ones gives each window's share of real cells
    local ones = gann.ones(1, 1, unpack(spatialSizes(graph, args.x.shape, pooling.channels_last)))
    local real = calls.with(pooling, { blades = 1, channels_last = false })
    local shares = arguments.call('pool', { x = ones, pooling = real })
    if shares:min():item() < 1 then y = y * shares end
  end
  return blades.stack(y:move(count, 1, channels), result.shape, pooling.blades, channels)
end

function forms.global_pool(graph, args, result)
  local pooling, shape = args.pooling, args.x.shape
  local channels, axes, pooled = pooling.channels_last and #shape - 1 or 1, {}, { unpack(shape) }
  for axis = 1, #shape - 1 do
    if axis ~= channels then axes[#axes + 1], pooled[axis + 1] = axis, 1 end
  end
  if pooling.kind == C.GANN_POOL_MODULUS then
    local whole = { x = args.x, pooling = calls.with(pooling, { edges = C.GANN_POOL_ADAPTIVE }) }
    return forms.pool(graph, whole, { shape = pooled }):reshape(result.shape)
  end
  local x = blades.merge(graph, args.x, pooling.blades, channels)
  local y = x:reduce(pooling.kind == C.GANN_POOL_MAX and 'Max' or 'Mean', axes, true)
  return blades.stack(y, result.shape, pooling.blades, 1)
end

function forms.upsample(graph, args, result)
  local x, channels = graph:of(args.x), args.channels_last and 3 or 1
  local count = x.merged and x.merged.axis == channels and x.merged.blades or 1
  local factors = graph:constant(gann.Tensor { 1, 1, args.height_factor, args.width_factor })
  local attributes = args.bilinear and { mode = 'linear' }
    or { mode = 'nearest', coordinate_transformation_mode = 'asymmetric', nearest_mode = 'floor' }
  x = blades.merge(graph, args.x, count, channels):move(4, channels, 1)
  local y = graph:node('Resize', { x, false, factors }, attributes):move(4, 1, channels)
  return blades.stack(y, result.shape, count, channels)
end

return { forms = forms }
