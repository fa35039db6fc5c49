-- Whole files as strings.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local handles = require 'gann.handles'

local file = {}

--- The most bytes that `read` returns, unless it is told otherwise.
file.LIMIT = 512 * 2 ^ 20

--- Turns a byte vector that C has just made into a string, and frees it.
---@param bytes gann.Tensor
---@return string
function file.takeString(bytes)
  local text = ffi.string(core.C.gann_data(bytes), core.numel(bytes))
  handles.release(bytes)
  return text
end

--- A file's bytes, gunzipped if need be.
---@param path string
---@param limit? integer
---@return string
function file.read(path, limit) return file.takeString(core.read_file(path, limit or file.LIMIT)) end

--- Replaces a file, whole or not at all.
---@param path string
---@param content string
function file.write(path, content) core.write_file(path, content, #check.type('the content', content, 'string')) end

return file
