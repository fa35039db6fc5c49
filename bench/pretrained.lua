-- gann's side of pretrained.py: runs a model on SCRATCH/inputs, writes SCRATCH/output, and prints the median
-- milliseconds.
local gann = require 'gann'
local pretrained = dofile((arg[0]:match('^(.*/)') or '') .. '../examples/pretrained.lua')

local kind, folder, scratch, runs = arg[1], arg[2], arg[3], tonumber(arg[4])
local model, inputs = pretrained[kind](folder), gann.loadTensors(scratch .. '/inputs')
local function run() return gann.noGrad(model.forward, model, inputs.images or { inputs.tokens, inputs.lengths }) end

gann.saveTensors(scratch .. '/output', { output = run() })
local times = {}
for i = 1, runs do
  local start = gann.clock()
  gann.scope(run)
  times[i] = gann.clock() - start
end
table.sort(times)
print(1e3 * times[math.ceil(runs / 2)])
