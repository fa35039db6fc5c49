-- gann.image: Torch7's functions for single images. An image is (channels, height, width) or (height, width), with
-- bytes or with values from 0 to 1. Sizes come width first. Any further leading axes are a batch.
local check = require 'gann.check'
local core = require 'gann.core'
local data = require 'gann.data'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local resizing = require 'gann.data.resizing'

---@class image
local image = {}

local function checked(name, x)
  errors.check(check.tensor(name .. ': the image', x):dim() >= 2 and x:nElement() > 0,
    '%s: needs an image of (channels, height, width) or (height, width), not %s', name, x:size())
  return x
end

local DTYPES = { byte = 'uint8', float = 'float32', double = 'float64' }

--- Reads a PNG or JPEG file as (channels, height, width).
---@param path string
---@param channels? integer 1 for grey, 3 (the default) for RGB, or one more for alpha
---@param kind? 'float'|'double'|'byte' the first two are from 0 to 1; 'float' by default
---@return gann.Tensor
function image.load(path, channels, kind)
  local dtype = check.choice('image.load: the type', kind or 'float', DTYPES)
  local stored = data.image(path, { channels = channels, dtype = dtype == 'uint8' and dtype or nil })
  return dtype == 'uint8' and stored or stored:to(dtype):div(stored:dtype() == 'uint8' and 255 or 65535)
end

local WRITERS = { png = 'save_png', jpg = 'save_jpeg', jpeg = 'save_jpeg' }

--- Writes a .png or .jpg file. Floating values are limited to the range from 0 to 1.
---@param path string
---@param x gann.Tensor
function image.save(path, x)
  local extension = check.type('image.save: the path', path, 'string'):lower():match('%.(%w+)$')
  local writer = check.choice("image.save: the path's extension", extension or '', WRITERS)
  x = checked('image.save', x):detach()
  errors.check(x:dim() == 2 or x:dim() == 3 and x:size(1) <= 4,
    'image.save: needs one image of 1 to 4 channels, not %s; data.saveImageGrid takes a batch', x:size())
  errors.check(x:dtype() ~= 'int64', 'image.save: needs bytes, or floating values from 0 to 1, not int64')
  errors.check(not x:isnan():any(), 'image.save: the image holds NaN')
  if x:isFloating() then x = gann.clamp(x, 0, 1):mul(255):round():byte() end
  core[writer](path, x:dim() == 2 and x:unsqueeze(3) or x:permute(2, 3, 1))
end

-- The width and the height that a single size stands for.
local function sidesFor(x, size)
  local width, height = x:size(-1), x:size(-2)
  local function inRatio(new, old) return math.floor(width * new / old), math.floor(height * new / old) end
  local text = type(size) == 'string' and size or tostring(check.integer('image.scale: the size', size, 1))
  if text:find('^%d+$') then return inRatio(tonumber(text), math.max(width, height)) end
  if text:find('^%^%d+$') then return inRatio(tonumber(text:sub(2)), math.min(width, height)) end
  if text:find('^%*') and tonumber(text:sub(2)) then return inRatio(tonumber(text:sub(2)), 1) end
  width, height = text:match('^(%d+)x(%d+)$')
  if not width then check.refuse('image.scale: the size', "a number, '^224', '*0.5' or '640x480'", size) end
  return tonumber(width), tonumber(height)
end

--- A resized copy: scale(x, width, height, mode), or scale(x, size, mode). A size is the longer side, '^224' for the
--- shorter one, '*0.5' for a factor, or '640x480'.
---@param x gann.Tensor
---@param width integer|string
---@param height? integer|string
---@param mode? 'bilinear'|'bicubic'|'simple' 'bilinear' by default; 'simple' takes the nearest pixel
---@return gann.Tensor
function image.scale(x, width, height, mode)
  checked('image.scale', x)
  if type(height) == 'nil' or type(height) == 'string' and not mode then
    mode, width, height = height or mode, sidesFor(x, width)
  end
  width, height = check.integer('image.scale: the width', width, 1), check.integer('image.scale: the height', height, 1)
  return resizing.apply(x, width, height, check.choice('image.scale: the mode', mode or 'bilinear', resizing.FILTERS))
end

-- The share of the spare columns and rows that lies before the window.
local CORNERS = { c = { 0.5, 0.5 }, tl = { 0, 0 }, tr = { 1, 0 }, bl = { 0, 1 }, br = { 1, 1 } }

--- A copy of a window: crop(x, left, top, right, bottom), where pixels count from 0 and the last two are excluded; or
--- crop(x, place, width, height), at the centre 'c' or the corner 'tl', 'tr', 'bl' or 'br'.
---@param x gann.Tensor
---@param left integer|string
---@param top integer
---@param right integer
---@param bottom? integer
---@return gann.Tensor
function image.crop(x, left, top, right, bottom)
  local width, height = checked('image.crop', x):size(-1), x:size(-2)
  if type(left) == 'string' and not bottom then
    local shares = check.choice('image.crop: the place', left, CORNERS)
    local across = check.integer('image.crop: the width', top, 1, width)
    local down = check.integer('image.crop: the height', right, 1, height)
    left, top = math.floor(shares[1] * (width - across)), math.floor(shares[2] * (height - down))
    right, bottom = left + across, top + down
  end
  left = check.integer('image.crop: left', left, 0, width - 1)
  top = check.integer('image.crop: top', top, 0, height - 1)
  right = check.integer('image.crop: right', right, left + 1, width)
  bottom = check.integer('image.crop: bottom', bottom, top + 1, height)
  return x:narrow(-1, left + 1, right - left):narrow(-2, top + 1, bottom - top):clone()
end

--- A copy that is mirrored from left to right.
---@param x gann.Tensor
---@return gann.Tensor
function image.hflip(x) return gann.flip(checked('image.hflip', x), -1) end

--- A copy that is upside down.
---@param x gann.Tensor
---@return gann.Tensor
function image.vflip(x) return gann.flip(checked('image.vflip', x), -2) end

return require('gann.absent').advise('image.', require('gann.signatures').enforce('image.', image))
