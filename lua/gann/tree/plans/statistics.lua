-- Summaries of lists of numbers, one for each plan or network.
local statistics = {}

--- Interpolates between the entries of a sorted list.
---@param sorted number[]
---@param fraction number from 0 to 1
---@return number
function statistics.quantile(sorted, fraction)
  local position = 1 + fraction * (#sorted - 1)
  local below, above = sorted[math.floor(position)], sorted[math.ceil(position)]
  return below + (above - below) * (position % 1)
end

---@class plans.Line
---@field intercept number
---@field slope number

--- The least-squares line, with its slope within bounds: points of nearly one x would otherwise give any slope at all.
---@param xs number[]
---@param ys number[]
---@param leastSlope number
---@param mostSlope number
---@return plans.Line
function statistics.fitLine(xs, ys, leastSlope, mostSlope)
  local meanX, meanY, squares, products = 0, 0, 0, 0
  for count, x in ipairs(xs) do
    local y, change = ys[count], x - meanX
    meanX, meanY = meanX + change / count, meanY + (y - meanY) / count
    squares, products = squares + change * (x - meanX), products + change * (y - meanY)
  end
  local slope = squares > 0 and math.max(leastSlope, math.min(products / squares, mostSlope)) or 0
  return { intercept = meanY - slope * meanX, slope = slope }
end

return statistics
