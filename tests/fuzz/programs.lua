-- Loads and runs edits of the program of every case and model. Each must give an error or a result.
local core = require 'gann.core'
local edits = require 'tests.fuzz.edits'
local forms = require 'gann.program.forms'
local gann = require 'gann'
local programs = require 'tests.programs'
local runner = require 'gann.program.runner'

local samples, path = {}, os.tmpname()
programs.each(function(name, make)
  local subject = make()
  if not pcall(gann.export, path, subject.model, subject.example, subject.options) then return end
  local tensors, metadata = gann.loadTensors(path)
  samples[#samples + 1] = {
    name = name, tensors = tensors, inputs = forms.flatten('the example', subject.example),
    version = metadata['gann.program.version'], edit = edits.of(metadata['gann.program']),
  }
end)
os.remove(path)

local function loadAndRun(sample, text)
  local archive = core.archive_new()
  for name, tensor in pairs(sample.tensors) do core.archive_put(archive, name, tensor) end
  core.archive_put_text(archive, 'gann.program', text, #text)
  core.archive_put_text(archive, 'gann.program.version', sample.version, #sample.version)
  runner.run(core.program_from_archive(archive), sample.inputs)
end

--- Edits the sample that `number` picks, as edits.of does by `bytes`. Returns whether the program still ran.
local function run(number, bytes)
  local sample = samples[number % #samples + 1]
  return (pcall(gann.scope, loadAndRun, sample, sample.edit(bytes)))
end

return { samples = samples, run = run }
