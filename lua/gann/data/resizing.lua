-- Torch7's filters for resizing images, which work on one axis at a time.
local core = require 'gann.core'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local recording = require 'gann.recording'

local resizing = {}

-- Each filter gives the cells that make up each of `count` new ones, from 0, and their weights. Both are float64
-- (count, taps).

local function sequence(count) return gann.range(0, count - 1, 1, 'float64') end

-- Where the new cells lie, with the first and the last on the old ones.
local function positions(size, count)
  return count > 1 and (sequence(count) * (size - 1) / (count - 1)):view(count, 1) or gann.DoubleTensor { { size - 1 } }
end

local function nearest(size, count)
  return (sequence(count) * size / count):floor():view(count, 1), gann.full({ count, 1 }, 1, 'float64')
end

-- Enlarging interpolates. Shrinking takes the mean of the stretch that each new cell covers.
local function linear(size, count)
  if count > size then
    local cells = positions(size, count):floor() + sequence(2)
    return cells, 1 - (cells - positions(size, count)):abs()
  end
  local span = size / count
  local starts = (sequence(count) * span):view(count, 1)
  local cells = gann.floor(starts) + sequence(math.ceil(span) + (span % 1 > 0 and 1 or 0))
  return cells, (gann.cmin(cells + 1, starts + span) - gann.cmax(cells, starts)):cmax(0) / span
end

-- Catmull and Rom's spline. A cell past an end is extrapolated from the two before it, which take over its weight.
local function cubic(size, count)
  local first = positions(size, count):floor():cmin(size - 2)
  local powers = gann.cpow(positions(size, count) - first, sequence(4))
  local weights = powers * gann.DoubleTensor { { 0, 2, 0, 0 }, { -1, 0, 1, 0 }, { 2, -5, 4, -1 }, { -1, 3, -3, 1 } } / 2
  local before = gann.cmul(weights:narrow(2, 1, 1), first:eq(0)) * gann.DoubleTensor { { -1, 2, -1, 0 } }
  local after = gann.cmul(weights:narrow(2, 4, 1), first:eq(size - 2)) * gann.DoubleTensor { { 0, -1, 2, -1 } }
  return first - 1 + sequence(4), weights + before + after
end

resizing.FILTERS = { simple = nearest, bilinear = linear, bicubic = cubic }

-- A filter's int64 cells, all within the axis, and its weights in a dtype.
local function findTaps(filter, size, count, dtype)
  local cells, weights = (size > 1 and size ~= count and filter or nearest)(size, count)
  return { cells = cells:clamp(0, size - 1):long(), weights = weights:to(dtype) }
end

local recent = {} -- by filter, the taps that have not been collected: a small image takes less time than its taps
for _, filter in pairs(resizing.FILTERS) do recent[filter] = setmetatable({}, { __mode = 'v' }) end

local function recentTaps(filter, size, count, dtype)
  local key = ('%d %d %s'):format(size, count, dtype)
  local taps = recent[filter][key] or handles.unscoped(gann.scope, findTaps, filter, size, count, dtype)
  recent[filter][key] = taps
  return taps.cells, taps.weights
end

local function resizeInKernel(x, width, height, filter)
  local dtype = x:dtype() == 'float64' and 'float64' or 'float32'
  local rows, rowWeights = recentTaps(filter, x:size(-2), height, dtype)
  return core.scale_image(x:contiguous(), rows, rowWeights, recentTaps(filter, x:size(-1), width, dtype))
end

-- Gives the next-to-last axis `count` cells, and swaps it with the last.
local function resample(x, count, filter)
  local axis, size = x:dim() - 1, x:size(-2)
  if size == count then return x:transpose(axis, axis + 1) end
  local taps = findTaps(filter, size, count, 'float64')
  local terms = x:contiguous():index(axis, (taps.cells + 1):view(-1))
  if taps.cells:size(2) > 1 then
    local shape = x:size()
    shape[axis], shape[axis + 1], shape[axis + 2] = count, taps.cells:size(2), x:size(-1)
    terms = gann.cmul(terms:view(shape), taps.weights:unsqueeze(3):typeAs(x)):sum(axis + 1):squeeze(axis + 1)
  end
  return terms:transpose(axis, axis + 1)
end

-- The same in operations, which have gradients, run on any device, and can be part of a program.
local function resizeComposed(x, width, height, filter)
  local keepsDtype = x:isFloating() or filter == nearest
  local values = keepsDtype and x or x:to(x:dtype() == 'uint8' and 'float32' or 'float64')
  values = resample(resample(values, height, filter), width, filter):clone()
  if keepsDtype then return values end
  return (x:dtype() == 'uint8' and values:clamp(0, 255) or values):round():typeAs(x)
end

--- A copy of an image with other sizes on its last two axes.
---@param x gann.Tensor
---@param width integer
---@param height integer
---@param filter function one of FILTERS
---@return gann.Tensor
function resizing.apply(x, width, height, filter)
  local isRecorded = recording.observer or recording.isOn() and core.requires_grad(x)
  local hasKernel = x:device() == 'cpu' and x:dtype() ~= 'int64' and core.kernel_level() ~= core.C.GANN_PLAIN
  return gann.scope(hasKernel and not isRecorded and resizeInKernel or resizeComposed, x, width, height, filter)
end

return resizing
