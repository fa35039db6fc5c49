-- What embedded.c runs on each input. An error that escapes from here is a finding.
local core = require 'gann.core'
local decode = require 'gann.io.decode'
local encode = require 'gann.io.encode'
local gann = require 'gann'
local plans = require 'gann.tree.plans'
local zoo = require 'tests.zoo'

core.limit_memory(2 ^ 29)

local samples = {}
for name, make in pairs(zoo.models) do
  samples[name] = { tensors = gann.loadTensors(zoo.fixture(name)), input = select(2, make()) }
end
local latencyModel = zoo.models.latency()

local targets = {}

local function use(model, input)
  model:clone():state()
  encode(model)
  return tostring(model), zoo.outputOf(model, input)
end

--- The name of a sample, whose tensors and input are used, and then a description.
function targets.model(text)
  local name, description = text:match('^(%a+)(.*)$')
  if not samples[name] then return end
  local tensors = {}
  for key, tensor in pairs(samples[name].tensors) do tensors[key] = tensor:clone() end
  local loaded, saved = pcall(decode, 'the file', description, tensors)
  if loaded then pcall(function() gann.scope(use, saved.model, samples[name].input) end) end
end

--- A text must be refused by its name, or give finite predictions.
function targets.plans(text)
  local succeeded, result = pcall(function() return latencyModel:predict(plans.parse(text, 'the input')) end)
  assert(succeeded or result:find('the input', 1, true), result)
  for _, milliseconds in ipairs(succeeded and result or {}) do assert(milliseconds < math.huge, 'not finite') end
end

return targets
