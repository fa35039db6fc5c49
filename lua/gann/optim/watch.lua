-- An optimizer follows its model as layers are built, added, replaced and frozen. Walking the model
-- costs more than a small step does, so it notes the fields that the walk read, and compares those.
local core = require 'gann.core'
local handles = require 'gann.handles'

local NONE = {}

---@class optim.Watch
---@field parameters gann.Tensor[] those that learn, each once
---@field fields any[] a table, a key and the value found there, over and over
---@field resting gann.Tensor[] the parameters that do not learn for now
---@field open table<nn.Module, nn.Module[]> the children of each layer that may gain some in fields that it lacks now
---@field unreliable? boolean a user's class lists the parameters itself, from fields that are not known
local Watch = {}
Watch.__index = Watch

function Watch:note(holder, key)
  local fields = self.fields
  local count = #fields
  fields[count + 1], fields[count + 2], fields[count + 3] = holder, key, rawget(holder, key) or false
end

function Watch:noteModule(module)
  self:note(module, '_guarded')
  self:note(rawget(module, '_guarded') or NONE, 'frozen')
  for _, slot in ipairs(module._slots or NONE) do
    self:note(module, slot.name)
    local parameter = slot.isParameter and module[slot.name]
    if parameter and not core.requires_grad(parameter) then table.insert(self.resting, parameter) end
  end
  local listed = rawget(module, 'modules')
  if listed then
    self:note(module, 'modules')
    for i = 1, #listed + 1 do self:note(listed, i) end
  end
  local children, names = module:children()
  local isOpen = module.isUsers
  for i = #(listed or NONE) + 1, #names do
    self:note(module, names[i])
    isOpen = isOpen or not rawget(module, names[i])
  end
  if isOpen then self.open[module] = children end
  self:note(module, '_slots')
  if module._slots then self:note(module._slots, #module._slots + 1) end
  self.unreliable = self.unreliable or module._overrides
end

--- Whether `parameters` still holds.
---@return boolean
function Watch:isCurrent()
  if self.unreliable then return false end
  local fields = self.fields
  for i = 1, #fields, 3 do
    if not rawequal(rawget(fields[i], fields[i + 1]) or false, fields[i + 2]) then return false end
  end
  for i = 1, #self.resting do
    if core.requires_grad(self.resting[i]) then return false end
  end
  for module, known in pairs(self.open) do
    local children = module:children()
    for i = 1, math.max(#children, #known) do
      if not rawequal(children[i], known[i]) then return false end
    end
  end
  return true
end

--- Finds the parameters of built modules and of tensors.
---@param sources (nn.Module|gann.Tensor)[]
---@return optim.Watch
return function(sources)
  local watch, seen = setmetatable({ parameters = {}, fields = {}, resting = {}, open = {} }, Watch), {}
  for _, source in ipairs(sources) do
    local isTensor = handles.isTensor(source)
    for _, parameter in ipairs(isTensor and { source } or source:trainable()) do
      if not seen[parameter] then table.insert(watch.parameters, parameter) end
      seen[parameter] = true
    end
    if not isTensor then source:apply(function(module) watch:noteModule(module) end) end
  end
  return watch
end
