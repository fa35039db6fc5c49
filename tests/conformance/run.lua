-- Runs conformance cases from the project's root, in both precisions, or in float32 on the GPU.
-- Usage: gann tests/conformance/run.lua [--cuda] CASE.safetensors...
local check = require 'tests.conformance.check'

local device = arg[1] == '--cuda' and 'cuda' or 'cpu'
local passed, failed = 0, 0
for i = device == 'cuda' and 2 or 1, #arg do
  for _, precision in ipairs(device == 'cuda' and { 'float' } or { 'double', 'float' }) do
    local ok, message = pcall(check, arg[i], precision, device)
    if ok then
      passed = passed + 1
    else
      failed = failed + 1
      print(('%s (%s): %s'):format(arg[i]:match('[^/]*$'), precision, tostring(message):match('[^\n]*')))
    end
  end
end
print(('%d passed, %d failed'):format(passed, failed))
os.exit(failed == 0 and passed > 0 and 0 or 1)
