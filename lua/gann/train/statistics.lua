-- What a forward pass may change or replace in a model: buffers, such as running statistics, and carried states.
local borrow = require 'gann.nn.borrow'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local Norm = require 'gann.nn.norm'
local ranks = require 'gann.train.ranks'

local NOT_FINITE = '%s: its %s is not finite, so no step was taken'

---@class gann.Statistics
---@field [integer] {module: nn.Module, name: string, backup: gann.Tensor, isWatched: boolean}
---@field carried table<nn.Module, gann.Tensor[]|false>
local Statistics = {}
Statistics.__index = Statistics

local function tensorOf(buffer) return buffer.module[buffer.name] end

local function fits(buffer)
  local tensor = tensorOf(buffer)
  return tensor and tensor:isSameSizeAs(buffer.backup) and tensor:dtype() == buffer.backup:dtype()
end

local function isFinite(tensor) return not tensor:isFloating() or core.sum_of_squares({ tensor }, 1) < math.huge end

--- Notes the present values, unless the GPU refused the step that led to them.
---@param refused? gann.Tensor
function Statistics:backUp(refused)
  for module in pairs(self.carried) do self.carried[module] = rawget(module, '_carried') or false end
  for _, each in ipairs(self) do
    if refused and fits(each) and each.backup:device() == 'cuda' then
      local former = each.backup
      each.backup = handles.keep(gann.where(refused, former, tensorOf(each):detach()))
      handles.release(former)
    elseif fits(each) then
      core.copy(each.backup, tensorOf(each))
    elseif tensorOf(each) then
      each.backup = handles.keep(tensorOf(each):clone())
    end
  end
end

--- Goes back to them.
function Statistics:restore()
  for module, state in pairs(self.carried) do rawset(module, '_carried', state or nil) end
  for _, each in ipairs(self) do
    if fits(each) then
      core.copy(tensorOf(each), each.backup)
    elseif tensorOf(each) then
      each.module[each.name] = handles.keep(each.backup:clone())
    end
  end
end

--- Raises if a buffer that was finite no longer is. With `later`, one on the GPU is bad data for the next read.
---@param later? boolean
function Statistics:check(later)
  for _, each in ipairs(self) do
    local tensor = each.isWatched and tensorOf(each)
    if tensor and later and tensor:device() == 'cuda' then
      core.cuda_expect(tensor, nil, NOT_FINITE:format(each.module.className, each.name))
    elseif tensor and not isFinite(tensor) then
      errors.raise(NOT_FINITE, each.module.className, each.name)
    end
  end
end

--- Sums the gradients over the ranks and, in the same messages, averages what has changed since the backup. A buffer
--- that no rank changed keeps its bits. Whole numbers have no mean, so they follow the first rank.
---@param gradients gann.Tensor[]
---@param share number this rank's weight in the mean
function Statistics:sumWith(gradients, share)
  if ranks.count == 1 then return end
  local summed, changes, whole = nested.list(gradients), {}, {}
  for _, each in ipairs(self) do
    local tensor = tensorOf(each)
    if fits(each) and tensor:isFloating() then
      changes[each] = gann.where(tensor:ne(each.backup), tensor - each.backup, 0):mul(share)
      table.insert(summed, changes[each])
    elseif tensor then
      table.insert(whole, tensor)
    end
  end
  ranks.sum(summed)
  for each, change in pairs(changes) do core.copy(tensorOf(each), change:add(each.backup)) end
  if #whole > 0 then ranks.broadcast(whole) end
end

--- The buffers of a built model, backed up.
---@param model nn.Module
---@return gann.Statistics
return function(model)
  local statistics = setmetatable({ carried = borrow.carried(model) }, Statistics)
  model:apply(function(module)
    for _, slot in ipairs(module._slots or {}) do
      local tensor = not slot.isParameter and module[slot.name]
      if tensor then
        local isWatched = not class.isInstance(module, Norm) and isFinite(tensor) -- a norm guards its own
        table.insert(statistics, { module = module, name = slot.name, backup = tensor:clone(), isWatched = isWatched })
      end
    end
  end)
  return statistics
end
