-- Errors that name the user's line, and the layer that was running.
local errors = {}

local OWN_SOURCES = debug.getinfo(1, 'S').source:match('^(.*)errors%.lua$')

--- The chunk name for generated code, which counts as gann's own.
errors.GENERATED = OWN_SOURCES .. '(generated)'

-- The layers that are running, outermost first.
local names, layers, depth = {}, {}, 0

--- Notes that a container's child is about to run, and returns what `leaveLayer` needs.
---@param name string|integer
---@param layer nn.Module
---@return integer
function errors.enterLayer(name, layer)
  depth = depth + 1
  names[depth], layers[depth] = name, layer.className
  return depth - 1
end

--- Puts the blame for errors on another child of the same container, whose work the running one does.
---@param name string|integer
---@param layer nn.Module
function errors.blameLayer(name, layer) names[depth], layers[depth] = name, layer.className end

---@param outerDepth integer
function errors.leaveLayer(outerDepth) depth = outerDepth end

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

--- Raises a formatted message at the user's line.
---@param format string
---@param ... any
function errors.raise(format, ...)
  local message = format:format(...)
  if depth > 0 then
    message = ('layer %s (%s): %s'):format(table.concat(names, '.', 1, depth), layers[depth], message)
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
