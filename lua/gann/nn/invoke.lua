-- Runs one layer within a forward. Containers call their children through here, so that hooks and a replaced
-- `forward` act the same in a container as on a layer that is called alone.
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local pack = require 'gann.pack'

local invoke = {}

local removedHooks = setmetatable({}, { __mode = 'k' })
local usersCalls = 0

--- Whether a layer is one of gann's as it was made: no subclass of a user's, no hook, no replaced method.
---@param layer nn.Module
---@return boolean
function invoke.isPlain(layer) return not (layer.isUsers or rawget(layer, '_hooks') or rawget(layer, '_patched')) end

--- How often users' code has run. If it stays the same over a step, no user holds that step's handles.
---@return integer
function invoke.usersCalls() return usersCalls end

--- For a layer that is about to pass tensors to a user's function.
function invoke.noteUsersCall() usersCalls = usersCalls + 1 end

--- For a layer that is about to run, alone or fused. The output of an earlier call of its own is then out of date.
---@param layer nn.Module
function invoke.begin(layer)
  if rawget(layer, '_lists') then fields.checkLists(layer) end
  local record = rawget(layer, '_latest')
  if record then record.superseded = true end
end

--- A layer's hooks, or nil. Clones share hooks, so one may have been removed through another layer.
---@param layer nn.Module
---@return function[]?
function invoke.hooksOf(layer)
  if not rawget(layer, '_hooks') then return nil end
  local hooks = {}
  for _, hook in ipairs(layer._hooks) do
    if not removedHooks[hook] then hooks[#hooks + 1] = hook end
  end
  return rawset(layer, '_hooks', hooks[1] and hooks)._hooks
end

--- Appends a hook, and returns the function that removes it.
---@param layer nn.Module
---@param fn function
---@return function
function invoke.addHook(layer, fn)
  local function hook(...) return fn(...) end -- the same fn may be added twice, and removed once
  local hooks = { unpack(invoke.hooksOf(layer) or {}) }
  hooks[#hooks + 1] = hook
  rawset(layer, '_hooks', hooks)
  return function()
    removedHooks[hook] = true
    invoke.hooksOf(layer)
  end
end

local function runHooks(layer, input, output)
  for _, hook in ipairs(invoke.hooksOf(layer) or {}) do
    handles.keep { input, output } -- the hook may store these and what it makes, even within gann.fit's scope
    local replacement = handles.unscoped(hook, layer, input, output)
    if type(replacement) ~= 'nil' then output = replacement end
  end
  return output
end

--- Returns compute(layer, ...), after the layer's hooks. `compute` is its `updateOutput` or a replacement for it.
---@param layer nn.Module
---@param compute function
---@param ... any
---@return any
function invoke.compute(layer, compute, ...)
  invoke.begin(layer)
  if invoke.isPlain(layer) then return compute(layer, ...) end
  usersCalls = usersCalls + 1
  if not rawget(layer, '_hooks') then return compute(layer, ...) end
  return runHooks(layer, pack.several(...), (compute(layer, ...)))
end

--- A child's output.
---@param layer nn.Module
---@param ... any
---@return any
function invoke.child(layer, ...)
  if rawget(layer, '_patched') then return layer:forward(...) end
  return invoke.compute(layer, layer.updateOutput, ...)
end

return invoke
