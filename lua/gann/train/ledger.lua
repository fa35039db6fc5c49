-- Bookkeeping that needs numbers from the GPU. Reading one makes the host wait for all the queued work, so they are
-- collected on the GPU and read together, many steps later.
local core = require 'gann.core'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'

local FIRST_SIZE, BATCHES_PER_READ = 512, 32

---@class gann.Ledger
---@field defers boolean on the CPU nothing waits, and every call is made at once
---@field calls table[] each a function's arguments, with the numbers of the `cells` that hold some of them
---@field cells? gann.Tensor
---@field used integer of those
---@field batches integer since the latest read
local Ledger = {}
Ledger.__index = Ledger

local function numbers(value, ...)
  if handles.isTensor(value) then value = value:item() end
  if select('#', ...) == 0 then return value end
  return value, numbers(...)
end

-- Copies a number into the next cell, and returns that cell's.
local function enter(self, value)
  if not self.cells then self.cells = handles.keep(gann.full({ FIRST_SIZE }, 0, 'float64', 'cuda')) end
  if self.used == self.cells:size(1) then self.cells = handles.keep(gann.cat({ self.cells, self.cells }, 1)) end
  self.used = self.used + 1
  core.copy(self.cells:narrow(1, self.used, 1), value:detach():view(1))
  return self.used
end

--- Calls fn(...), now or in its turn at the next `settle`, with each tensor's one number in its place.
---@param fn function
---@param ... any
function Ledger:post(fn, ...)
  if not self.defers then return fn(numbers(...)) end
  local call = { fn = fn, count = select('#', ...), cells = {}, ... }
  for i = 1, call.count do
    local value = call[i]
    if handles.isTensor(value) and value:device() == 'cuda' and value:nElement() == 1 then
      call[i], call.cells[i] = false, enter(self, value)
    else
      call[i] = numbers(value)
    end
  end
  table.insert(self.calls, call)
end

local function read(self, count) return count > 0 and self.cells:narrow(1, 1, count):totable() or {} end

--- Waits for the GPU and makes the calls. Then it raises any bad data that the GPU found.
function Ledger:settle()
  if not self.calls[1] then return end
  local calls, used = self.calls, self.used
  self.calls, self.used, self.batches = {}, 0, 0
  local isClean, result = pcall(read, self, used)
  local values = isClean and result or read(self, used) -- bad data fails one read only
  for _, call in ipairs(calls) do
    for i, cell in pairs(call.cells) do call[i] = values[cell] end
    call.fn(unpack(call, 1, call.count))
  end
  if not isClean then error(result, 0) end
end

--- Settles after every so many batches, so that bad data is not found long after.
function Ledger:endBatch()
  self.batches = self.batches + 1
  if self.batches >= BATCHES_PER_READ then self:settle() end
end

---@param device? gann.Device the model's
---@return gann.Ledger
return function(device)
  return setmetatable({ defers = device == 'cuda', calls = {}, used = 0, batches = 0 }, Ledger)
end
