-- What embedded.c runs on each input. An error that escapes from here is a finding.
local ffi = require 'ffi'
local core = require 'gann.core'
local decode = require 'gann.io.decode'
local edits = require 'tests.fuzz.edits'
local gann = require 'gann'
local plans = require 'gann.tree.plans'
local released = require 'tests.released'
local zoo = require 'tests.zoo'

ffi.cdef 'int memfd_create(const char *name, unsigned flags);'

core.limit_memory(2 ^ 29)

local samples = {}
for name, make in pairs(zoo.models) do
  local tensors, metadata = gann.loadTensors(released.path(2, name))
  samples[#samples + 1] = {
    name = name, tensors = tensors, input = select(2, make()), edit = edits.of(metadata['gann.description']),
  }
end
table.sort(samples, function(a, b) return a.name < b.name end)
local latencyModel = zoo.models.latency()

local targets = {}

local function use(model, input)
  zoo.outputOf(model, input):sum():backward()
  return model:state(), tostring(model)
end

--- The first byte picks a saved model, and the rest edit its description.
function targets.model(bytes)
  local sample, tensors = samples[(bytes:byte() or 0) % #samples + 1], {}
  for key, tensor in pairs(sample.tensors) do tensors[key] = tensor:clone() end
  local loaded, saved = pcall(decode, 'the file', sample.edit(bytes:sub(2)), tensors)
  if loaded then pcall(function() gann.scope(use, saved.model, sample.input) end) end
end

local editedPrograms

--- The first two bytes pick an exported program, and the rest edit its calls.
function targets.calls(bytes)
  editedPrograms = editedPrograms or require('tests.fuzz.programs')
  editedPrograms.run((bytes:byte(1) or 0) * 256 + (bytes:byte(2) or 0), bytes:sub(3))
end

--- A text must be refused by its name, or give finite predictions.
function targets.plans(text)
  local succeeded, result = pcall(function() return latencyModel:predict(plans.parse(text, 'the input')) end)
  assert(succeeded or result:find('the input', 1, true), result)
  for _, milliseconds in ipairs(succeeded and result or {}) do assert(milliseconds < math.huge, 'not finite') end
end

local t7Path

--- A Torch7 file must be refused by its name. If it holds a model and an input, the model runs.
function targets.t7(bytes)
  t7Path = t7Path or '/proc/self/fd/' .. ffi.C.memfd_create('t7', 0)
  local stream = assert(io.open(t7Path, 'wb'))
  stream:write(bytes)
  stream:close()
  local loaded, saved = pcall(gann.loadT7, t7Path)
  assert(loaded or saved:find(t7Path, 1, true), saved)
  if loaded then pcall(function() gann.scope(use, saved.model, saved.input) end) end
end

return targets
