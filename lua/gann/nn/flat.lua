-- The flat vectors of Module:getParameters. A parameter lies in one storage only, so a later call or a conversion may
-- take it out of a vector that the program still holds. That vector then follows it, or is refused from there on.
local core = require 'gann.core'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'

local flat = {}

---@class nn.Flat
---@field members gann.Tensor[] the parameters, in their order
---@field gradients gann.Tensor

--- By the vector of parameters.
---@type table<gann.Tensor, nn.Flat>
local layouts = setmetatable({}, { __mode = 'k' })

-- Calls fn(parameter, its view in `values`, its view in the gradients) until that returns something.
local function eachView(values, fn)
  local first, layout = 1, layouts[values]
  for _, parameter in ipairs(layout.members) do
    local count = parameter:nElement()
    if first + count - 1 > values:nElement() then return true end
    local function part(vector) return vector:narrow(1, first, count):viewAs(parameter) end
    local result = fn(parameter, part(values), part(layout.gradients))
    if result then return result end
    first = first + count
  end
end

local function hasLeft(parameter, view) return not core.is_same_view(parameter, view) end

local function isIntact(values) return not gann.scope(eachView, values, hasLeft) end

local function countOf(members, last)
  local count = 0
  for i = 1, last do count = count + members[i]:nElement() end
  return count
end

-- How many values come before the members in a list, if they lie there side by side.
local function offsetIn(list, members)
  for start, parameter in ipairs(list) do
    if rawequal(parameter, members[1]) then
      for i, member in ipairs(members) do
        if not rawequal(member, list[start + i - 1]) then return nil end
      end
      return countOf(list, start - 1)
    end
  end
end

-- The members' stretch of two vectors that hold them now.
local function find(members)
  local host, first
  for values, layout in pairs(layouts) do
    local offset = offsetIn(layout.members, members)
    if offset and isIntact(values) then
      if #members == #layout.members then return values, layout.gradients end
      host, first = values, offset + 1
    end
  end
  if not host then return nil end
  local count = countOf(members, #members)
  return host:narrow(1, first, count), layouts[host].gradients:narrow(1, first, count)
end

local function joined(members)
  local values, gradients = {}, {}
  for i, parameter in ipairs(members) do
    values[i] = parameter:detach():view(-1)
    gradients[i] = core.requires_grad(parameter) and core.grad(parameter):view(-1) or values[i]:clone():zero()
  end
  return gann.cat(values), gann.cat(gradients)
end

local function moveInto(values)
  eachView(values, function(parameter, view, gradient)
    core.rebind(parameter, view)
    if core.requires_grad(parameter) then core.set_grad(parameter, gradient) end
  end)
end

local function areAlike(members)
  for _, member in ipairs(members) do
    if member:dtype() ~= members[1]:dtype() or member:device() ~= members[1]:device() then return false end
  end
  return true
end

local function revoke(values, cause)
  local reason = ('this vector from getParameters is stale, since %s; call getParameters again'):format(cause)
  handles.revoke(layouts[values].gradients, reason)
  handles.revoke(values, reason)
  layouts[values] = nil
end

-- The longest go first, since they may hold the others.
local function mend(mayMove, cause)
  local broken = {}
  for values in pairs(layouts) do
    if not isIntact(values) then broken[#broken + 1] = values end
  end
  table.sort(broken, function(a, b) return #layouts[a].members > #layouts[b].members end)
  for _, values in ipairs(broken) do
    local members = layouts[values].members
    local newValues, newGradients = find(members)
    if not newValues and mayMove and areAlike(members) then newValues, newGradients = joined(members) end
    if newValues then
      core.rebind(values, newValues)
      core.rebind(layouts[values].gradients, newGradients)
      moveInto(values)
    else
      revoke(values, cause)
    end
  end
end

--- The vector of these parameters, and that of their gradients. They move only if no vector holds them in this order.
---@param members gann.Tensor[]
---@return gann.Tensor parameters, gann.Tensor gradients
function flat.of(members)
  local values, gradients = find(members)
  if values and layouts[values] then return values, gradients end
  if not values then values, gradients = joined(members) end
  layouts[handles.keep(values)] = { members = members, gradients = handles.keep(gradients) }
  moveInto(values)
  mend(false, 'a later call has put some of its parameters into another')
  return values, gradients
end

--- Makes the vectors follow parameters that have changed their dtype or device.
function flat.followConversion() mend(true, 'only some of its parameters were converted') end

--- Refuses the vectors that hold a parameter which its layer no longer uses.
---@param parameter gann.Tensor
function flat.abandon(parameter)
  for values, layout in pairs(layouts) do
    if offsetIn(layout.members, { parameter }) then revoke(values, 'one of its parameters was replaced') end
  end
end

--- Makes parameters that learn again collect their gradients in the vectors that hold them.
function flat.rejoin()
  for values in pairs(layouts) do
    if isIntact(values) then
      eachView(values, function(parameter, _, gradient)
        local own = core.requires_grad(parameter) and core.grad(parameter)
        if own and not core.is_same_view(own, gradient) then core.set_grad(parameter, gradient) end
      end)
    end
  end
end

return flat
