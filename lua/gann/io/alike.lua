-- Whether what a constructor made again can stand for what no file can hold: a function, or a table with a metatable.
local kinds = require 'gann.io.kinds'

local alike

local function sameValues(made, original)
  if not (made:isSameSizeAs(original) and made:dtype() == original:dtype()) then return false end
  made, original = made:detach():cpu(), original:detach():cpu()
  return not made:ne(original):cmul(made:eq(made):add(original:eq(original))):any() -- NaN matches NaN
end

local function sameCode(made, original, seen, depth)
  local isLua, code = pcall(string.dump, made)
  if not isLua or code ~= select(2, pcall(string.dump, original)) then return false end
  for i = 1, debug.getinfo(made, 'u').nups do
    local own, other = select(2, debug.getupvalue(made, i)), select(2, debug.getupvalue(original, i))
    if not alike(own, other, seen, depth, true) then return false end
  end
  return true
end

local function sameEntries(made, original, seen, depth, mayGrow)
  for _, holder in ipairs { made, original } do
    for key in next, holder do
      local isComparable = type(key) == 'string' or type(key) == 'number'
      if isComparable and not alike(rawget(made, key), rawget(original, key), seen, depth, mayGrow) then
        return false
      end
    end
  end
  return true
end

-- With `mayGrow`, what the original has gained since it was made is taken for a closure's cache.
function alike(made, original, seen, depth, mayGrow)
  if rawequal(made, original) or mayGrow and type(made) == 'nil' then return true end
  local kind = kinds.of(made)
  if type(made) ~= type(original) or kind ~= kinds.of(original) then return false end
  if kind == 'tensor' then return sameValues(made, original) end
  if kind == 'number' then return made ~= made and original ~= original end
  if type(made) ~= 'table' and type(made) ~= 'function' then return kind == 'gap' end
  if seen[made] == original or depth > kinds.MAX_DEPTH then return true end
  seen[made] = original
  if type(made) == 'function' then return sameCode(made, original, seen, depth + 1) end
  if kind == 'object' then return made.className == original.className end
  if kind == 'module' then
    if made:isBuilt() ~= original:isBuilt() then return false end
    return not made:isBuilt() or sameEntries(made:state(), original:state(), seen, depth + 1)
  end
  return sameEntries(made, original, seen, depth + 1, mayGrow)
end

---@param made any
---@param original any
---@return boolean
return function(made, original) return alike(made, original, {}, 0, false) end
