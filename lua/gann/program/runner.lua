-- Hands a program to the C runner, or to a file.
local ffi = require 'ffi'
local arguments = require 'gann.program.arguments'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local handles = require 'gann.handles'
local json = require 'gann.io.json'
local pieces = require 'gann.program.pieces'
local size = require 'gann.program.size'

local runner = {}

local VERSION = '1'

local function describeSize(length)
  if size.varies(length) then return { length.base, length.slope } end
  return size.isUnknown(length) and json.null or length
end

-- The constant tensors in the order of their first use, which is the same in every run.
local function constantsOf(program)
  local constants, seen = {}, {}
  local function note(value)
    if not seen[value] and value.constant and not value.call then constants[#constants + 1] = value end
    seen[value] = true
    return 0
  end
  for _, call in ipairs(program.calls) do arguments.encode(call, note) end
  for _, output in ipairs(program.outputs) do note(output) end
  return constants
end

local function withArchive(program, device, use, ...)
  local archive, numbers, count = core.archive_new(), {}, 0
  local function number(value) numbers[value], count = count, count + 1 end
  local function numberOf(value) return numbers[value] end

  calls.schedule(program)
  for _, constant in ipairs(constantsOf(program)) do
    core.archive_put(archive, tostring(count), constant.constant:contiguous())
    number(constant)
  end
  local description = { inputs = {}, instructions = {}, outputs = {} }
  for i, input in ipairs(program.inputs) do
    description.inputs[i] = { dtype = input.dtype, shape = calls.map(input.shape, describeSize) }
    number(input)
  end
  for i, call in ipairs(program.calls) do
    description.instructions[i] = arguments.encode(call, numberOf, device)
    for _, result in ipairs(call.results) do number(result) end
  end
  description.pieces, description.max_batch = pieces(program), program.maxBatch
  description.outputs = calls.map(program.outputs, numberOf)

  local text = json.encode(description)
  core.archive_put_text(archive, 'gann.program', text, #text)
  core.archive_put_text(archive, 'gann.program.version', VERSION, #VERSION)
  local result = use(archive, ...)
  core.C.gann_archive_release(ffi.gc(archive, nil))
  return result
end

--- The runner's form of a program.
---@param program program.Program
---@return ffi.cdata*
function runner.load(program) return withArchive(program, nil, core.program_from_archive) end

--- Writes a program that runs on the CPU.
---@param program program.Program
---@param path string
function runner.save(program, path) withArchive(program, core.C.GANN_CPU, core.archive_save, path) end

---@param handle ffi.cdata*
---@param inputs gann.Tensor[]
---@return gann.Tensor[]
function runner.run(handle, inputs)
  local outputs = {}
  for i = 1, core.program_output_count(handle) do outputs[i] = handles.new() end
  handles.collectIfDue()
  core.program_run(outputs, #outputs, handle, inputs, #inputs)
  return outputs
end

return runner
