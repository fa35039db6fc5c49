-- gann.data: readers of data sets, and what to do with images.
local check = require 'gann.check'
local core = require 'gann.core'

---@class data
local data = {}

--- Reads an IDX file, as MNIST has them, gzipped or not. Bytes stay uint8, and labels count from 0.
---@param path string
---@return gann.Tensor
function data.idx(path) return core.load_idx(check.type('data.idx: the path', path, 'string')) end

return data
