-- Loading hands a constructor the layers and tensors of the file, which are trained already. Whatever it does to
-- them (drawing weights, freezing, adding a head) it did once before they were saved, so it is undone.
local core = require 'gann.core'
local handles = require 'gann.handles'
local kinds = require 'gann.io.kinds'

local function noteTensor(tensor)
  local view, values, collects = tensor:detach(), tensor:detach():clone(), core.requires_grad(tensor)
  return function()
    core.copy(view, values)
    if not core.is_same_view(tensor, view) then core.rebind(tensor:requiresGrad(false), view) end
    if core.requires_grad(tensor) ~= collects then tensor:requiresGrad(collects) end
  end
end

local function noteTable(holder)
  local entries = {}
  for key, item in next, holder do entries[key] = item end
  return function()
    for key in next, holder do rawset(holder, key, nil) end
    for key, item in next, entries do rawset(holder, key, item) end
  end
end

--- Returns a function that puts the tensors and objects among some arguments back as they are now. Plain tables
--- outside any object were saved as the constructor first got them, so it may change those.
---@param arguments any[]
---@return fun()
return function(arguments)
  local steps, seen = {}, {}
  local function note(value, isInObject)
    local kind = kinds.of(value)
    local isObject = kind == 'module' or kind == 'object' and not value.immutable
    if not (isObject or kind == 'table' or kind == 'tensor') or seen[value] then return end
    seen[value] = true
    if handles.isTensor(value) then return table.insert(steps, noteTensor(value)) end
    if isObject or isInObject then table.insert(steps, noteTable(value)) end
    for key, item in next, value do
      if key ~= '_latest' then note(item, isObject or isInObject) end
    end
  end
  note(arguments, false)
  return function()
    for _, step in ipairs(steps) do step() end
  end
end
