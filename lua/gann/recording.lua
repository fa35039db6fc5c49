-- Whether autograd records, which belongs to each coroutine. C has one switch for the thread, so while any coroutine
-- has paused, the binding sets that switch before each call.
local C = require('gann.library').C
local errors = require 'gann.errors'

local running = coroutine.running

---@class gann.Recording
---@field pauses integer how many coroutines are not recording
---@field observer function|false while a program is being captured, the binding hands each call of C to it
---@field sizesRead table[]|false meanwhile, the sizes that users' code has read, each with its `line`
local recording = { pauses = 0, observer = false, sizesRead = false }

local MAIN = {}
local paused = setmetatable({}, { __mode = 'k' })

--- Whether the running coroutine records.
---@return boolean
function recording.isOn() return recording.pauses == 0 or not paused[running() or MAIN] end

--- Sets C's switch to the running coroutine's state.
function recording.apply() C.gann_set_recording(recording.isOn()) end

local function set(owner, on)
  local wasOn = not paused[owner]
  if on ~= wasOn then recording.pauses = recording.pauses + (on and -1 or 1) end
  paused[owner] = not on or nil
  C.gann_set_recording(on)
  return wasOn
end

local function restore(owner, on, ...)
  set(owner, on)
  return errors.rethrow(...)
end

--- Calls fn(...) with recording on or off, and returns its results.
---@param on boolean
---@param fn function
---@param ... any
---@return any ...
function recording.with(on, fn, ...)
  local owner = running() or MAIN
  return restore(owner, set(owner, on), pcall(fn, ...))
end

--- Returns `answer`, and notes during a capture that it tells a user's code of some sizes. A public function that
--- answers a question about sizes ends in a tail call of this one.
---@generic T
---@param answer T
---@param sizes? integer[] by default the answer, a number or a list
---@return T
function recording.disclose(answer, sizes)
  local read = recording.observer and recording.sizesRead
  if read and errors.isCalledByUser() then
    sizes = sizes or answer
    read[#read + 1] = { sizes = type(sizes) == 'table' and table.concat(sizes, ' ') or sizes, line = errors.userLine() }
  end
  return answer
end

return recording
