-- Files of plain tensors.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local file = require 'gann.io.file'
local handles = require 'gann.handles'
local loading = require 'gann.nn.loading'
local options = require 'gann.options'

---@class gann
local gann = require 'gann.namespace'

local function release(archive) core.C.gann_archive_release(ffi.gc(archive, nil)) end

local function sortedKeys(what, map)
  if type(map) ~= 'table' or getmetatable(map) then check.refuse(what, 'a plain table', map) end
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = check.type(what .. ': each key', key, 'string') end
  table.sort(keys)
  return keys
end

--- Writes a table of named tensors, and one of named strings, as a safetensors file.
---@param path string
---@param tensors table<string, gann.Tensor>
---@param metadata? table<string, string>
function gann.saveTensors(path, tensors, metadata)
  check.type('saveTensors: the path', path, 'string')
  metadata = metadata or {}
  local archive = core.archive_new()
  for _, name in ipairs(sortedKeys('saveTensors: the tensors', tensors)) do
    core.archive_put(archive, name, check.tensor('saveTensors: ' .. name, tensors[name]))
  end
  for _, key in ipairs(sortedKeys('saveTensors: the metadata', metadata)) do
    local text = check.type('saveTensors: the metadata ' .. key, metadata[key], 'string')
    core.archive_put_text(archive, key, text, #text)
  end
  core.archive_save(archive, path)
  release(archive)
end

--- Reads a safetensors file. Dtypes that gann lacks widen to float32 or int64; booleans become uint8,
--- and complex numbers two blades on axis 2.
---@param path string
---@return table<string, gann.Tensor> tensors, table<string, string> metadata
function gann.loadTensors(path)
  handles.collectIfDue()
  local archive, tensors, metadata = core.archive_load(check.type('loadTensors: the path', path, 'string')), {}, {}
  for name in core.archive_next_name, archive do tensors[name] = core.archive_get(archive, name) end
  for key in core.archive_next_key, archive do
    metadata[key] = file.takeString(core.archive_text_bytes(archive, key))
  end
  release(archive)
  loading.metadata[metadata] = true
  return tensors, metadata
end

--- Writes a tensor as a NumPy file. With `complex`, the two blades on axis 2 become complex numbers.
---@param path string
---@param x gann.Tensor
---@param settings? {complex: boolean}
function gann.saveNpy(path, x, settings)
  core.save_npy(check.type('saveNpy: the path', path, 'string'), check.tensor('saveNpy: the array', x),
    options.read('saveNpy', settings, { complex = false }).complex)
end

--- Reads a NumPy file, widening dtypes as `loadTensors` does. Complex numbers become two blades on axis 2.
---@param path string
---@return gann.Tensor
function gann.loadNpy(path) return core.load_npy(check.type('loadNpy: the path', path, 'string')) end
