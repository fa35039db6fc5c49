-- Random changes to a batch of images, drawn anew for each image. They work on any dtype and device.
local check = require 'gann.check'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local options = require 'gann.options'

---@class data
local data = {}

-- The axes after the width.
local TRAILING_AXES = { channels_first = 0, channels_last = 1 }

local function heightAxis(owner, images, format)
  local axis = check.tensor(owner .. ': the images', images):dim() - 1
    - check.choice(owner .. ': data_format', format, TRAILING_AXES)
  errors.check(axis >= 2, '%s: needs a batch of images, not %s', owner, images:size())
  return axis
end

-- A vector as a tensor that broadcasts along one axis of the images.
local function along(axis, vector, images)
  local shape = {}
  for d = 1, images:dim() do shape[d] = d == axis and vector:nElement() or 1 end
  return vector:to(nil, images:device()):view(shape)
end

--- Mirrors each image from left to right with probability `p` (0.5), or upside down if `vertical`.
---@param images gann.Tensor (N, ..., H, W), or (N, H, W, C) with data_format = 'channels_last'
---@param settings? {p: number?, vertical: boolean?, data_format: string?}
---@return gann.Tensor
function data.randomFlip(images, settings)
  local chosen = options.read('randomFlip', settings, { p = 0.5, vertical = false, data_format = 'channels_first' })
  local axis = heightAxis('randomFlip', images, chosen.data_format) + (chosen.vertical and 0 or 1)
  local flips = gann.ByteTensor(images:size(1)):bernoulli(check.number('randomFlip: p', chosen.p, 0, 1))
  local backwards = gann.range(images:size(axis), 1, -1, 'int64'):to(nil, images:device())
  return gann.where(along(1, flips, images), images:index(axis, backwards), images)
end

-- Along one axis, a random window of each image, with zeros where it leaves the image.
local function cropAxis(images, axis, length, padding)
  local size, shape = images:size(axis), images:size()
  errors.check(size > 0 and length <= size + 2 * padding,
    'randomCrop: %d pixels do not fit into %d with a padding of %d', length, size, padding)
  local shifts = gann.LongTensor(shape[1]):random(-padding, size + padding - length)
  local sources = along(1, shifts, images) + along(axis, gann.range(1, length, 1, 'int64'), images)
  local nearest = gann.clamp(sources, 1, size)
  shape[axis] = length
  return gann.where(nearest:eq(sources), images:gather(axis, nearest:expand(shape)), images:new(1))
end

--- Cuts a random window from each image, after adding `padding` (0) zeros on every side. Its `size`
--- is one number or {height, width}, and by default that of the images.
---@param images gann.Tensor (N, ..., H, W), or (N, H, W, C) with data_format = 'channels_last'
---@param settings? {size: (integer|integer[])?, padding: (integer|integer[])?, data_format: string?}
---@return gann.Tensor
function data.randomCrop(images, settings)
  local chosen = options.read('randomCrop', settings,
    { size = options.NONE, padding = 0, data_format = 'channels_first' })
  local axis = heightAxis('randomCrop', images, chosen.data_format)
  local size = check.pair('randomCrop: size', chosen.size or { images:size(axis), images:size(axis + 1) }, 1)
  local padding = check.pair('randomCrop: padding', chosen.padding, 0)
  return cropAxis(cropAxis(images, axis, size[1], padding[1]), axis + 1, size[2], padding[2])
end

return data
