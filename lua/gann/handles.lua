-- The lifetime of tensor handles: finalizers, scopes, and telling the collector about their bytes.
local ffi = require 'ffi'
local C = require('gann.library').C
local errors = require 'gann.errors'

local handles = {}

local Handle = ffi.typeof('gann_tensor')
local release = C.gann_release

handles.ctype = Handle

--- The open scopes of one coroutine.
---@class gann.Scopes
---@field depth integer
---@field made (gann.Tensor|false)[] the handles made in them, oldest first; false where one was kept
---@field count integer of `made`
---@field holders table<table, true> the tables whose tensors outlive them
---@field floor integer how many of them, from the outermost, take no new handles for now

local MAIN, running = {}, coroutine.running
---@type table<any, gann.Scopes>
local scopesOf = setmetatable({}, { __mode = 'k' })
local openScopes = 0 -- in all coroutines

--- Whether a value is a tensor.
---@param value any
---@return boolean
function handles.isTensor(value) return ffi.istype(Handle, value) end

--- An empty handle that no scope will release.
---@return gann.Tensor
function handles.newUnscoped()
  return ffi.gc(Handle(), release) --[[@as gann.Tensor]]
end

local function track(scopes, handle)
  scopes.count = scopes.count + 1
  scopes.made[scopes.count] = handle
end

--- An empty handle for C to fill.
---@return gann.Tensor
function handles.new()
  local owner = openScopes > 0 and (running() or MAIN)
  local scopes = owner and scopesOf[owner]
  if not scopes or scopes.depth <= scopes.floor then return handles.newUnscoped() end
  -- A finalizer costs as much as a small operation. Other coroutines need it, since they may never end their scopes.
  local handle = owner == MAIN and Handle() or handles.newUnscoped()
  track(scopes, handle)
  return handle --[[@as gann.Tensor]]
end

--- Frees what a handle holds now. Only for handles that no user has seen.
---@param handle gann.Tensor
function handles.release(handle)
  release(openScopes > 0 and handle or ffi.gc(handle --[[@as ffi.cdata*]], nil))
end

--- Why a tensor may no longer be used, where that is not the end of its scope.
---@type table<gann.Tensor, string>
handles.reasons = setmetatable({}, { __mode = 'k' })

--- Empties a handle that a user may hold, so that any use of it raises the reason.
---@param handle gann.Tensor
---@param reason string
function handles.revoke(handle, reason)
  release(handle)
  handles.reasons[handle] = reason
end

-- The set of tensors in a value, through tables of any depth.
local function tensorsIn(root)
  local found, seen, pending = {}, {}, { root }
  local function visit(value)
    if handles.isTensor(value) then
      found[value] = true
    elseif type(value) == 'table' and not seen[value] then
      seen[value], pending[#pending + 1] = true, value
    end
  end
  while #pending > 0 do
    for key, value in next, table.remove(pending) do
      visit(key)
      visit(value)
    end
  end
  return found
end

--- Exempts a tensor, or all those in a table, from every open scope. Returns its argument.
---@generic T
---@param value T
---@return T
function handles.keep(value)
  if openScopes == 0 then return value end
  local kept = tensorsIn { value }
  for _, scopes in pairs(scopesOf) do
    for i = 1, scopes.count do
      if kept[scopes.made[i]] then
        ffi.gc(scopes.made[i] --[[@as ffi.cdata*]], release)
        scopes.made[i] = false
      end
    end
  end
  return value
end

--- Exempts from the open scopes whatever tensors a table holds when they end.
---@param holder table
function handles.keepAtEnd(holder)
  if openScopes == 0 then return end
  for _, scopes in pairs(scopesOf) do
    if scopes.depth > 0 then scopes.holders[holder] = true end
  end
end

local NOTHING = {}

-- Releases the handles from `first` on. Those that are kept pass to the enclosing scope, or to the collector.
local function closeScope(scopes, first, kept)
  local made, last = scopes.made, scopes.count
  openScopes, scopes.depth, scopes.count = openScopes - 1, scopes.depth - 1, first - 1
  if scopes.depth == 0 and kept ~= NOTHING then scopes.holders = {} end
  for i = first, last do
    local handle = made[i]
    made[i] = false
    if handle and not kept[handle] then
      release(handle)
    elseif handle and scopes.depth > scopes.floor then
      track(scopes, handle)
    elseif handle then
      ffi.gc(handle, release)
    end
  end
end

local function endScope(scopes, first, succeeded, ...)
  local keepsSome = select('#', ...) > 0 or next(scopes.holders)
  closeScope(scopes, first, keepsSome and tensorsIn { scopes.holders, ... } or NOTHING)
  return errors.rethrow(succeeded, ...)
end

--- Calls fn(...), then releases the tensors that it made, except those that it returns.
---@param fn function
---@param ... any
---@return any ...
function handles.scope(fn, ...)
  errors.check(type(fn) == 'function', 'gann.scope: needs a function, not a %s', type(fn))
  local owner = running() or MAIN
  local scopes = scopesOf[owner] or { depth = 0, floor = 0, made = {}, count = 0, holders = {} }
  scopesOf[owner], scopes.depth, openScopes = scopes, scopes.depth + 1, openScopes + 1
  return endScope(scopes, scopes.count + 1, pcall(fn, ...))
end

local function resumeScopes(scopes, outer, ...)
  scopes.floor = outer
  return errors.rethrow(...)
end

--- Calls fn(...) as if no scope were open, and returns its results.
---@param fn function
---@param ... any
---@return any ...
function handles.unscoped(fn, ...)
  local scopes = scopesOf[running() or MAIN]
  if not scopes then return fn(...) end
  local outer = scopes.floor
  scopes.floor = scopes.depth
  return resumeScopes(scopes, outer, pcall(fn, ...))
end

local MEGABYTE = 2 ^ 20
local live, allowance = 0, 64 * MEGABYTE
-- The bytes that survived the latest collection, if a scope was open. A loop's next scope will need as many again,
-- and collecting on the way there would free nothing.
local liveInScope = 0

local bytesOn, CPU, CUDA = C.gann_bytes_in_use, C.GANN_CPU, C.GANN_CUDA

local function bytesInUse() return tonumber(bytesOn(CPU)) + tonumber(bytesOn(CUDA)) end

--- Frees every tensor that nothing refers to.
function handles.collect()
  collectgarbage()
  live = bytesInUse()
  liveInScope = openScopes > 0 and live or 0
  -- A collection takes time by the size of Lua's heap, so a large heap earns a larger allowance.
  allowance = math.max(64 * MEGABYTE, live / 2, 8 * 1024 * collectgarbage('count'))
end

--- Collects if enough tensor bytes have piled up since the last time.
function handles.collectIfDue()
  local bytes = bytesInUse()
  if bytes > live + allowance and (openScopes == 0 or bytes > liveInScope + allowance) then
    handles.collect()
  elseif bytes < live then
    live = bytes
  end
end

return handles
