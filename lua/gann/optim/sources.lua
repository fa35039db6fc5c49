-- What an optimizer is given to train: models and tensors, some of them in groups with options of their own.
local check = require 'gann.check'
local claimed = require 'gann.tensor.claimed'
local core = require 'gann.core'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'

local sources = {}

---@alias optim.Source nn.Module|gann.Tensor

---@class optim.Group
---@field members optim.Source[]
---@field match? string a Lua pattern; only parameters with such a name belong
---@field options table<string, any>

local function isList(value) return type(value) == 'table' and not getmetatable(value) end

-- A table's list, and its named entries.
local function split(owner, value)
  if not isList(value) then return { value }, {} end
  local listed, named, count = {}, {}, 0
  for key, item in pairs(value) do
    if type(key) == 'number' then listed[key], count = item, count + 1 else named[key] = item end
  end
  for i = 1, count do errors.check(listed[i], '%s: entry %d of a list to train is %s', owner, i, listed[i]) end
  return listed, named
end

local function addMembers(owner, members, value, depth)
  if handles.isTensor(value) then
    errors.check(core.requires_grad(value), '%s: a tensor collects no gradient; call :requiresGrad() on it', owner)
    claimed[value] = true
  elseif isList(value) and depth == 0 then
    local listed, named = split(owner, value)
    errors.check(not next(named), '%s: a group cannot hold another', owner)
    for _, item in ipairs(listed) do addMembers(owner, members, item, 1) end
    return
  elseif not Module.isModule(value) then
    check.refuse(owner .. ': what it trains', 'a model or a tensor', value)
  end
  members[#members + 1] = value
end

local function readGroup(owner, value, all)
  local listed, named = split(owner, value)
  local group = { members = {}, options = named, match = named.match }
  named.match = nil
  if group.match then check.type(owner .. ": a group's match", group.match, 'string') end
  for _, item in ipairs(listed) do addMembers(owner, group.members, item, 0) end
  for _, member in ipairs(group.members) do
    errors.check(not (group.match and handles.isTensor(member)),
      '%s: a tensor has no name to match, so give it a group without `match`', owner)
    all[#all + 1] = member
  end
  errors.check(#group.members > 0 or group.match, '%s: a group needs models, tensors or a `match`', owner)
  if #group.members == 0 then group.members = all end
  return group
end

--- Reads a model, a tensor, or a list of those and of groups. Named entries of the list are options.
---@param owner string
---@param value any
---@return optim.Source[] all, optim.Group[] groups, table<string, any> options
function sources.read(owner, value)
  local listed, named = split(owner, value)
  local all, groups = {}, {}
  for _, item in ipairs(listed) do
    if isList(item) then groups[#groups + 1] = readGroup(owner, item, all) else addMembers(owner, all, item, 1) end
  end
  errors.check(#all > 0, '%s: needs a model, or a list of models and tensors', owner)
  return all, groups, named
end

--- The set of the tensors in a group, whose models are built.
---@param owner string
---@param group optim.Group
---@return table<gann.Tensor, boolean>
function sources.tensorsOf(owner, group)
  local tensors = {}
  for _, member in ipairs(group.members) do
    if not handles.isTensor(member) then
      for name, tensor in pairs(member:state()) do
        if name:find(group.match or '') then tensors[tensor] = true end
      end
    elseif not group.match then
      tensors[member] = true
    end
  end
  errors.check(next(tensors) or not group.match, "%s: no parameter's name matches '%s'", owner, group.match)
  return tensors
end

return sources
