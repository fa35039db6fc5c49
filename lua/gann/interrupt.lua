-- Where Ctrl-C may stop gann's own long loops. The REPL stops users' code anywhere, but gann's only
-- at a poll, so that no step is left half done.
local interrupt = {}

---@type fun()?
local raiseIfRequested

--- Raises an error if Ctrl-C was pressed in the REPL. Long loops call it between their steps.
function interrupt.poll()
  if raiseIfRequested then raiseIfRequested() end
end

--- Sets what `poll` calls.
---@param handler fun()
function interrupt.setHandler(handler) raiseIfRequested = handler end

return interrupt
