-- Models, and any other values, in one safetensors file.
local alike = require 'gann.io.alike'
local check = require 'gann.check'
local decode = require 'gann.io.decode'
local encode = require 'gann.io.encode'
local errors = require 'gann.errors'
local Module = require 'gann.nn.module'

---@class gann
local gann = require 'gann.namespace'

-- A file of version 1 reads as one of version 2 in which no record is `complete`.
local VERSION, READABLE = '2', { ['1'] = true, ['2'] = true }
local DESCRIPTION_KEY, VERSION_KEY = 'gann.description', 'gann.version'

-- Only a trial tells whether constructors fill the gaps, and with the same.
local function tryLoading(text, tensors, gaps)
  local copies = {}
  for name, tensor in pairs(tensors) do copies[name] = tensor:detach():cpu():clone() end
  local _, fillings = decode('gann.save', text, copies)
  for place, made in pairs(fillings or {}) do
    errors.check(alike(made, gaps[place]), 'gann.save: a file cannot hold the %s at %s, and init does not make the '
      .. 'same again; keep what varies in plain fields of the layer, and read it through self', type(made), place)
  end
end

--- Writes a model, with its architecture and state, or any table of numbers, strings, tensors and
--- models. The file is replaced whole or not at all.
---@param path string
---@param value any
function gann.save(path, value)
  check.type('gann.save: the path', path, 'string')
  errors.check(type(value) ~= 'nil', 'gann.save: there is nothing to save')
  if Module.isModule(value) then value:state() end -- which refuses an unbuilt layer
  local text, tensors, gaps = encode(value)
  if next(gaps) then tryLoading(text, tensors, gaps) end
  gann.saveTensors(path, tensors, { [DESCRIPTION_KEY] = text, [VERSION_KEY] = VERSION })
end

--- Reads what `gann.save` wrote, onto the CPU. It runs no code from the file, so the classes of your
--- own layers must be defined first.
---@param path string
---@return any
function gann.load(path)
  local tensors, metadata = gann.loadTensors(check.type('gann.load: the path', path, 'string'))
  errors.check(not metadata['gann.program'], '%s holds a program; read it with gann.loadProgram', path)
  errors.check(metadata[DESCRIPTION_KEY], '%s holds tensors but no model; read it with gann.loadTensors', path)
  errors.check(READABLE[metadata[VERSION_KEY]], '%s has format version %s, but this gann reads versions %s', path,
    metadata[VERSION_KEY], check.listKeys(READABLE))
  return (decode(path, metadata[DESCRIPTION_KEY], tensors))
end
