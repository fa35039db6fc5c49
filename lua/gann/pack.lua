-- `{...}` for code that runs often. With over three values, LuaJIT 2.1 compiles `{...}` into a chain of a hundred
-- traces that all fail, which takes 6 us.
local pack = {}

--- The arguments as a list.
---@param ... any
---@return any[]
function pack.list(...)
  if select('#', ...) > 8 then return { ... } end
  local a, b, c, d, e, f, g, h = ...
  return { a, b, c, d, e, f, g, h }
end

--- The same with their number in `n`, since some may be nil.
---@param ... any
---@return {n: integer, [integer]: any}
function pack.counted(...)
  local values = pack.list(...) --[[@as any]]
  values.n = select('#', ...)
  return values
end

--- A lone argument as it is, and several as a list.
---@param ... any
---@return any
function pack.several(...) return select('#', ...) > 1 and pack.list(...) or (...) end

return pack
