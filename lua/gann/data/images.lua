-- Image files and folders of them, and grids of images as pictures.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local gann = require 'gann.namespace'
local interrupt = require 'gann.interrupt'
local options = require 'gann.options'

---@class data
local data = {}

local NONE = options.NONE

local function setOf(words)
  local set = {}
  for word in words:gmatch('[^,]+') do set[word] = true end
  return set
end

local EXTENSIONS = setOf 'png,apng,jpg,jpeg,jpe,jfif,jfi,jif,pjpeg,pjp,mpo'
local OTHER_IMAGES = setOf 'avif,bmp,exr,gif,heic,heif,jp2,jxl,pbm,pgm,pnm,ppm,tga,tif,tiff,webp'
-- What archivers, file servers and operating systems leave among a user's folders.
local LITTER = setOf '__MACOSX/,@eaDir/,$RECYCLE.BIN/,System Volume Information/,lost+found/,__pycache__/'
local DTYPES = { uint8 = core.C.GANN_UINT8, int64 = core.C.GANN_INT64 }
local MOST_DEPTH = 16

---@class data.ImageOptions
---@field channels? integer 1 for grey, 3 (the default) for RGB, or one more for alpha
---@field size? integer|integer[] stretches to {height, width}
---@field indices? boolean for masks: one channel of a PNG's palette indices or grey levels, never blended by `size`
---@field upright? boolean false ignores the EXIF orientation
---@field dtype? 'uint8'|'int64' by default int64 for 16-bit files alone; 'uint8' scales those down

-- A function from a path to (channels, height, width).
local function reader(owner, settings)
  local chosen = options.read(owner, settings,
    { channels = NONE, size = NONE, indices = false, upright = true, dtype = NONE })
  if type(chosen.channels) == 'nil' then chosen.channels = chosen.indices and 1 or 3 end
  local size = type(chosen.size) == 'nil' and { 0, 0 } or check.pair(owner .. ': size', chosen.size, 1)
  local hasDtype = type(chosen.dtype) ~= 'nil'
  local request = ffi.new('gann_image_options', {
    channels = check.integer(owner .. ': channels', chosen.channels, 1, 4),
    height = check.integer(owner .. ': size', size[1], 0, 2 ^ 30),
    width = check.integer(owner .. ': size', size[2], 0, 2 ^ 30),
    indices = chosen.indices,
    as_stored = not chosen.upright,
    keeps_dtype = hasDtype,
    dtype = hasDtype and check.choice(owner .. ': dtype', chosen.dtype, DTYPES) or 0,
  })
  return function(path) return core.load_image(path, request) end
end

--- Reads a PNG or JPEG file as (channels, height, width), upright: uint8, or int64 if it has 16 bits.
---@param path string
---@param settings? data.ImageOptions
---@return gann.Tensor
function data.image(path, settings)
  return reader('data.image', settings)(check.type('data.image: the path', path, 'string'))
end

local function entriesOf(folder)
  local names = {}
  for _, name in ipairs(file.list(folder)) do
    if not LITTER[name] then names[#names + 1] = name end
  end
  return names
end

-- By its extension or, if it has none that starts with a letter, by its first bytes.
local function isImage(path)
  local extension = path:lower():match('%.(%a[^./]*)$')
  errors.check(not OTHER_IMAGES[extension], '%s: gann reads only PNG and JPEG images', path)
  if extension then return EXTENSIONS[extension] end
  local stream = io.open(path, 'rb')
  local start = stream and stream:read(3)
  if stream then stream:close() end
  return start == '\137PN' or start == '\255\216\255'
end

-- Appends the images at `path`, which ends in a slash if it is a folder.
local function collect(paths, path, depth)
  if path:sub(-1) == '/' then
    errors.check(depth <= MOST_DEPTH, '%s: folders nest at most %d deep', path, MOST_DEPTH)
    for _, name in ipairs(entriesOf(path)) do collect(paths, path .. name, depth + 1) end
  elseif isImage(path) then
    paths[#paths + 1] = path
  end
end

local function survey(folder)
  local paths, labels, classes, loose = {}, {}, {}, {}
  for _, name in ipairs(entriesOf(folder)) do
    local isClass = name:sub(-1) == '/'
    collect(isClass and paths or loose, folder:gsub('/*$', '/', 1) .. name, 1)
    if isClass then classes[#classes + 1] = name:sub(1, -2) end
    for i = #labels + 1, #paths do labels[i] = #classes end
  end
  errors.check(#paths + #loose > 0, '%s: there are no PNG or JPEG images', folder)
  errors.check(#paths == 0 or #loose == 0, '%s is in no class, while other images are in subfolders', loose[1])
  if #loose > 0 then return loose end
  return paths, gann.LongTensor(labels), classes
end

--- Reads a folder of PNG and JPEG files as (N, channels, height, width), in the order of their
--- names. If they are in subfolders, those are the classes, and their positions the labels.
---@param folder string
---@param settings? data.ImageOptions
---@return gann.Tensor images, gann.Tensor? labels, string[]? classes, string[] paths
function data.images(folder, settings)
  local read = reader('data.images', settings)
  local paths, labels, classes = survey(check.type('data.images: the folder', folder, 'string'))
  local first = read(paths[1])
  local shape = first:size()
  local images = first:new(#paths, unpack(shape))
  local function add(i)
    local image = i == 1 and first or read(paths[i])
    errors.check(image:dtype() == first:dtype(), "%s and %s differ in bits a sample; give dtype = 'uint8' or 'int64'",
      paths[i], paths[1])
    errors.check(image:size() == shape, '%s is %s, but %s is %s; give size = {height, width}', paths[i], image:size(),
      paths[1], shape)
    images[i]:copy(image)
  end
  for i = 1, #paths do
    interrupt.poll()
    gann.scope(add, i)
  end
  return images, labels, classes, paths
end

-- Bytes stay as they are. Other values stretch from black to white, and NaN is black.
local function asBytes(images, range)
  if images:dtype() == 'uint8' and not range then return images end
  local values = images:double()
  if not range then
    local finite = gann.abs(values):lt(math.huge)
    local function extreme(name, other) return gann[name](gann.where(finite, values, values:new { other })):item() end
    range = finite:sum():item() > 0 and { extreme('min', math.huge), extreme('max', -math.huge) } or { 0, 1 }
  end
  local low = check.number('saveImageGrid: the start of range', check.type('saveImageGrid: range', range, 'table')[1])
  local span = check.number('saveImageGrid: the end of range', range[2], low) - low
  local levels = ((values - low) * (span > 0 and 255 / span or 0)):clamp(0, 255):round()
  return gann.where(levels:eq(levels), levels, values:new(1)):byte()
end

---@class data.GridOptions
---@field columns? integer by default, enough for a square
---@field padding? integer the pixels between images, 2 by default
---@field range? number[] the values of {black, white}; by default the least and the greatest, but bytes stay

--- Writes a batch of images side by side as a PNG file.
---@param path string
---@param images gann.Tensor (N, H, W), or (N, C, H, W) with 1 to 4 channels
---@param settings? data.GridOptions
function data.saveImageGrid(path, images, settings)
  check.type('saveImageGrid: the path', path, 'string')
  local chosen = options.read('saveImageGrid', settings, { columns = NONE, padding = 2, range = NONE })
  local batch = check.tensor('saveImageGrid: the images', images):detach():cpu()
  if batch:dim() == 3 then batch = batch:unsqueeze(2) end
  errors.check(batch:dim() == 4 and batch:nElement() > 0 and batch:size(2) <= 4,
    'saveImageGrid: needs (N, H, W), or (N, C, H, W) with 1 to 4 channels, not %s', images:size())
  local count, channels, height, width = unpack(batch:size())
  local columns = check.integer('saveImageGrid: columns', chosen.columns or math.ceil(math.sqrt(count)), 1, 2 ^ 16)
  local rows, gap = math.ceil(count / columns), check.integer('saveImageGrid: padding', chosen.padding, 0, 1000)

  local tiles = gann.ByteTensor(rows * columns, channels, height + gap, width + gap)
  tiles[{ { 1, count }, {}, { 1, height }, { 1, width } }] = asBytes(batch, chosen.range)
  local grid = tiles:view(rows, columns, channels, height + gap, width + gap):permute(1, 4, 2, 5, 3)
    :view(rows * (height + gap), columns * (width + gap), channels)
  core.save_png(path, grid[{ { 1, grid:size(1) - gap }, { 1, grid:size(2) - gap } }])
end

return data
