-- The formats in which MNIST and CIFAR are published.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local options = require 'gann.options'

---@class data
local data = {}

--- Reads an IDX file, as MNIST has them, gzipped or not. Values stay as stored: bytes, and labels from 0.
---@param path string
---@return gann.Tensor
function data.idx(path) return core.load_idx(check.type('data.idx: the path', path, 'string')) end

local CIFAR_PIXELS, CIFAR_LIMIT = 3 * 32 * 32, 4 * 2 ^ 30
local NOT_CIFAR = "%s: this is not in CIFAR's binary format; gann does not read the Python version's pickles"

-- By number of classes: the labels before each image, and which of them to read.
local CIFAR_LABELS = { [10] = { count = 1, at = 1 }, [20] = { count = 2, at = 1 }, [100] = { count = 2, at = 2 } }

local function readCifar(path, classes)
  local bytes = core.read_file(check.type('data.cifar: a path', path, 'string'), CIFAR_LIMIT)
  classes = classes or bytes:nElement() % (CIFAR_PIXELS + 1) == 0 and 10 or 100
  local layout = check.choice('data.cifar: classes', classes, CIFAR_LABELS)
  local recordSize = layout.count + CIFAR_PIXELS
  errors.check(bytes:nElement() > 0 and bytes:nElement() % recordSize == 0, NOT_CIFAR, path)
  local records = bytes:view(-1, recordSize)
  local labels = records:select(2, layout.at):long():add(1)
  errors.check(labels:max():item() <= classes, NOT_CIFAR, path)
  return records:narrow(2, layout.count + 1, CIFAR_PIXELS), labels, classes
end

--- Reads files in CIFAR's binary format: uint8 images (N, 3, 32, 32), and int64 labels from 1.
--- `classes` is 10 or 100, as the first file's size tells, or 20 for CIFAR-100's coarse labels.
---@param paths string|string[]
---@param settings? {classes: integer}
---@return gann.Tensor images, gann.Tensor labels
function data.cifar(paths, settings)
  local classes = options.read('data.cifar', settings, { classes = options.NONE }).classes
  local list, images, labels = type(paths) == 'table' and paths or { paths }, {}, {}
  for i = 1, math.max(#list, 1) do images[i], labels[i], classes = readCifar(list[i], classes) end
  return gann.cat(images, 1):view(-1, 3, 32, 32), gann.cat(labels, 1)
end

return data
