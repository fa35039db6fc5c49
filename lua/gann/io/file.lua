-- Whole files as strings.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local handles = require 'gann.handles'

local file = {}

--- The most bytes that `read` returns, unless it is told otherwise.
file.LIMIT = 512 * 2 ^ 20

local held = setmetatable({}, { __mode = 'k' })

--- Returns the C value, and keeps what it points to alive for as long as it lives.
---@param cdata ffi.cdata*
---@param ... any
---@return ffi.cdata*
function file.holding(cdata, ...)
  held[cdata] = { ... }
  return cdata
end

--- Turns a byte vector that C has just made into a string, and frees it.
---@param bytes gann.Tensor
---@return string
function file.takeString(bytes)
  local text = ffi.string(core.C.gann_data(bytes), core.numel(bytes))
  handles.release(bytes)
  return text
end

--- The same for a vector of strings that each end in a zero.
---@param bytes gann.Tensor
---@return string[]
function file.takeStrings(bytes)
  local list = {}
  for text in file.takeString(bytes):gmatch('(%Z*)%z') do list[#list + 1] = text end
  return list
end

--- The sorted names in a folder, without hidden ones. Those of folders end in a slash.
---@param path string
---@return string[]
function file.list(path) return file.takeStrings(core.list_folder(path)) end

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
