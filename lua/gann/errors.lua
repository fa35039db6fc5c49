-- Errors that name the user's line, and the layer that was running.
local errors = {}

local OWN_SOURCES = debug.getinfo(1, 'S').source:match('^(.*)errors%.lua$')

--- The chunk name for generated code, which counts as gann's own.
errors.GENERATED = OWN_SOURCES .. '(generated)'

--- The layers that are running in one coroutine, outermost first.
---@class gann.LayerStack
---@field depth integer lower it to leave layers
---@field names (string|integer)[]
---@field classes string[]
---@field inForward boolean whether some module's `forward` is running
---@field replaced nn.Module|false the layer whose replaced `forward` is running
local LayerStack = {}
LayerStack.__index = LayerStack

--- Notes that a container's child is about to run, and returns the former depth.
---@param name string|integer
---@param layer nn.Module
---@return integer
function LayerStack:enter(name, layer)
  local depth = self.depth + 1
  self.depth, self.names[depth], self.classes[depth] = depth, name, layer.className
  return depth - 1
end

local MAIN_THREAD = {}
local stacks = setmetatable({}, { __mode = 'k' })

--- The running coroutine's stack.
---@return gann.LayerStack
function errors.layerStack()
  local thread = coroutine.running() or MAIN_THREAD
  if not stacks[thread] then
    stacks[thread] =
      setmetatable({ depth = 0, names = {}, classes = {}, inForward = false, replaced = false }, LayerStack)
  end
  return stacks[thread]
end

--- Attributes errors to a sibling of the running layer, with which it is fused.
---@param name string|integer
---@param layer nn.Module
function errors.blameLayer(name, layer)
  local stack = errors.layerStack()
  stack.names[stack.depth], stack.classes[stack.depth] = name, layer.className
end

--- 'file:line' of the first stack frame outside gann.
---@return string?
function errors.userLine()
  for level = 2, math.huge do
    local frame = debug.getinfo(level, 'Sl')
    if not frame then return nil end
    if frame.currentline > 0 and frame.source:sub(1, #OWN_SOURCES) ~= OWN_SOURCES then
      return ('%s:%d'):format(frame.short_src, frame.currentline)
    end
  end
end

--- gann's functions that only wrap one of a user's, whose own frame a tail call may have removed.
---@type table<function, true>
errors.usersWrappers = setmetatable({}, { __mode = 'k' })

--- Whether the function that calls this one was called by a user's code, if only through `pcall` or the like.
---@return boolean
function errors.isCalledByUser()
  for level = 3, math.huge do
    local frame = debug.getinfo(level, 'Sf')
    if not frame or errors.usersWrappers[frame.func] then break end
    if frame.what ~= 'C' then return frame.source:sub(1, #OWN_SOURCES) ~= OWN_SOURCES end
  end
  return true
end

--- Raises a formatted message at the user's line.
---@param format string
---@param ... any
function errors.raise(format, ...)
  local message, stack = format:format(...), errors.layerStack()
  if stack.depth > 0 then
    local path = table.concat(stack.names, '.', 1, stack.depth)
    message = ('layer %s (%s): %s'):format(path, stack.classes[stack.depth], message)
  end
  local line = errors.userLine()
  error(line and line .. ': ' .. message or message, 0)
end

--- Raises unless `condition` holds, and returns it.
---@generic T
---@param condition T?
---@param format string
---@param ... any
---@return T
function errors.check(condition, format, ...)
  if not condition then errors.raise(format, ...) end
  return condition
end

--- Ends a pcall: returns its results, or raises its error again unchanged.
---@param succeeded boolean
---@param ... any
---@return any ...
function errors.rethrow(succeeded, ...)
  if not succeeded then error((...), 0) end
  return ...
end

return errors
