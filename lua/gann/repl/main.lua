-- The program behind `gann` and `gann -i [SCRIPT [ARGS]]`.
local repl = require 'gann.repl'

repl.catchInterrupts()

local function traceback(problem) return problem == 'interrupted' and problem or debug.traceback(problem, 2) end

local function runScript(path, ...)
  -- The script sees itself as arg[0], and the interpreter before it.
  local shifted = {}
  for i, argument in pairs(arg) do
    if i ~= 0 then shifted[i > 0 and i - 1 or i] = argument end
  end
  rawset(_G, 'arg', shifted)
  local script, message = loadfile(path ~= '-' and path or nil)
  if not script then return false, message end
  return repl.call(script, traceback, ...)
end

if ... then
  local succeeded, message = runScript(...)
  if not succeeded then repl.complain(message) end
  if not succeeded and message ~= 'interrupted' then os.exit(1, true) end
end
repl.run()
