-- Data sets in which a sample has any number of rows, as a tree has nodes. Criteria and metrics score those rows.
--
-- Such an object has its rows in `features`, and the methods `broadcast(values)`, which repeats each sample's value
-- for its rows, and `join(parts)`.
local ragged = {}

---@param value any
---@return boolean
function ragged.is(value) return type(value) == 'table' and getmetatable(value) ~= nil and value.isRagged == true end

--- An output, its targets and the samples' weights, with rows in place of ragged data sets.
---@param output any
---@param targets any
---@param weights? gann.Tensor
---@return any output, any targets, gann.Tensor? weights
function ragged.rows(output, targets, weights)
  local set = ragged.is(targets) and targets or ragged.is(output) and output
  if not set then return output, targets, weights end
  return ragged.is(output) and output.features or output, ragged.is(targets) and targets.features or targets,
    weights and set:broadcast(weights)
end

--- The number of rows in ragged targets, or the sum of their weights; nil for other targets.
---@param targets any
---@param weights? gann.Tensor
---@return number|gann.Tensor|nil
function ragged.weightOf(targets, weights)
  if not ragged.is(targets) then return nil end
  return weights and targets:broadcast(weights):double():sum() or targets.features:size(1)
end

return ragged
