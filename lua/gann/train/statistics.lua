-- A model's buffers, such as running statistics, which a forward pass may change.
local core = require 'gann.core'
local gann = require 'gann.settings'
local nested = require 'gann.nested'
local ranks = require 'gann.train.ranks'

---@class gann.Statistics
---@field [integer] {tensor: gann.Tensor, backup: gann.Tensor}
local Statistics = {}
Statistics.__index = Statistics

--- Notes the present values.
function Statistics:backUp()
  for _, each in ipairs(self) do core.copy(each.backup, each.tensor) end
end

--- Goes back to them.
function Statistics:restore()
  for _, each in ipairs(self) do core.copy(each.tensor, each.backup) end
end

--- Sums the gradients over the ranks and, in the same messages, averages what has changed since the backup. A buffer
--- that no rank changed keeps its bits. Whole numbers have no mean, so they follow the first rank.
---@param gradients gann.Tensor[]
---@param share number this rank's weight in the mean
function Statistics:sumWith(gradients, share)
  if ranks.count == 1 then return end
  local summed, changes, whole = nested.list(gradients), {}, {}
  for _, each in ipairs(self) do
    if each.tensor:isFloating() then
      changes[each] = gann.where(each.tensor:ne(each.backup), each.tensor - each.backup, 0):mul(share)
      table.insert(summed, changes[each])
    else
      table.insert(whole, each.tensor)
    end
  end
  ranks.sum(summed)
  for each, change in pairs(changes) do core.copy(each.tensor, change:add(each.backup)) end
  if #whole > 0 then ranks.broadcast(whole) end
end

--- The buffers of a built model, backed up.
---@param model nn.Module
---@return gann.Statistics
return function(model)
  local statistics = setmetatable({}, Statistics)
  model:apply(function(module)
    for _, slot in ipairs(module._slots or {}) do
      local tensor = not slot.isParameter and module[slot.name]
      if tensor then table.insert(statistics, { tensor = tensor, backup = tensor:clone() }) end
    end
  end)
  return statistics
end
