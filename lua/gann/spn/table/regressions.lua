-- A second opinion on missing cells: a kernel ridge regression of each column on the others. The trees' states are
-- steps, and need many rows; a regression follows a slope, such as that of a total on its parts, from a few.
--
-- The inputs z are the numbers in their own deviations, and an indicator for each category. A regression predicts
--   z linear + exp(-|scales (warp(z) - centre)|^2) weights + bias
-- with up to CENTRES training rows as the centres (Nystrom's method). The warp is an asinh, which is straight over
-- most rows and logarithmic in a long tail.
local gann = require 'gann.namespace'

local MOST_COLUMNS, MOST_INPUTS, MOST_CATEGORIES = 64, 128, 32 -- the first columns that fit take part
local CENTRES, SHARPNESSES, RIDGES = 128, { 0.2, 1 }, { 0.003, 0.03, 0.1, 0.3, 1, 3, 10, 30 }
local INDICATOR = math.sqrt(2) -- so that an even flag weighs as much as a number
local ROUNDS = 3 -- in which the missing cells of a row are predicted from one another
local SHARE_OF_CATEGORIES = 2 / 3 -- that the regression gets: trees are too sure of their categories

---@class spn.Regression
---@field column integer the position of its coding
---@field first integer its place among the inputs
---@field width integer
---@field mean number this and the next turn a cell into an input
---@field deviation number
---@field error number the mean square, over rows that were each left out in turn
---@field shares gann.Tensor how much each input matters to it; they sum to 1
---@field scales gann.Tensor
---@field linear gann.Tensor
---@field weights gann.Tensor
---@field bias gann.Tensor

---@class spn.Regressions
---@field list spn.Regression[]
---@field least gann.Tensor this and the next three have an entry for each input
---@field most gann.Tensor
---@field median gann.Tensor
---@field spread gann.Tensor
---@field centres gann.Tensor warped

local regressions = { MOST_ROWS = 4000 }

local function join(self, estimates, read)
  local parts = {}
  for i, own in ipairs(self.list) do parts[i] = read(own, estimates[own.column]) end
  return gann.cat(parts, 2)
end

local function toInputs(own, estimate) return (estimate.mean - own.mean) / own.deviation end

local function warp(self, z)
  local u = (z - self.median):cdiv(self.spread)
  return (gann.abs(u) + (gann.pow(u, 2) + 1):sqrt()):log():cmul(gann.sign(u))
end

-- exp(-|a - b|^2) for each row of a and each of b.
local function kernel(a, b)
  return (a * b:t()):mul(2):csub(gann.pow(a, 2):sum(2)):csub(gann.pow(b, 2):sum(2):t()):cmin(0):exp()
end

-- The ridge regression of y on the features whose leave-one-out error is least. With the features' principal
-- components q, of squared lengths e, a row's leverage is h = sum q^2 / (e + ridge), and that error is the residual
-- over 1 - h.
local function bestRidge(features, y)
  local lengths, axes = gann.eigh(features:t() * features)
  local components, best = features * axes, { error = math.huge }
  local projections, squares = components:t() * y, gann.pow(components, 2)
  for _, ridge in ipairs(RIDGES) do
    local shrinks = (lengths + ridge):pow(-1):view(-1, 1)
    local coefficients = gann.cmul(projections, shrinks)
    local error = (y - components * coefficients):cdiv(1 - squares * shrinks):pow(2):mean():item()
    if error < best.error then best = { error = error, coefficients = axes * coefficients } end
  end
  return best
end

-- In the kernel, an input's squared scale is in proportion to its correlation with the column.
-- Gives those shares too, as a column.
local function findScales(warped, own, others)
  local centred = warped - warped:mean(1)
  local deviations = gann.pow(centred, 2):mean(1):sqrt() + 1e-9
  local standard = centred:cdiv(deviations)
  local correlations = standard:narrow(2, own.first, own.width):t() * standard / warped:size(1)
  local shares = (correlations:pow(2):sum(1):sqrt() + 1e-9):cmul(others)
  shares:div(shares:sum():item())
  return gann.sqrt(shares):cdiv(deviations:cmax(0.5)), shares:t()
end

-- `roots` are those of the rows' weights, (rows, 1).
local function learn(self, own, z, roots)
  local inputs, warped, others = z:size(2), warp(self, z), gann.full({ 1, z:size(2) }, 1, 'float64')
  others:narrow(2, own.first, own.width):zero()
  local relevance, shares = findScales(warped, own, others)
  local y, slopes = gann.cmul(z:narrow(2, own.first, own.width), roots), others * (2 / math.sqrt(inputs))
  own.error, own.shares = math.huge, shares
  for _, sharpness in ipairs(SHARPNESSES) do
    local scales = relevance * math.sqrt(sharpness)
    local centres = gann.cmul(self.centres, scales)
    local values, vectors = gann.eigh(kernel(centres, centres))
    local whitening = vectors:cdiv((values + 1e-4):sqrt())
    local features = gann.cat({ gann.cmul(z, slopes), kernel(gann.cmul(warped, scales), centres) * whitening,
      roots:clone():fill(10) }, 2)
    local best = bestRidge(features:cmul(roots), y)
    if best.error < own.error then
      own.error, own.scales = best.error, scales
      own.linear = gann.cmul(best.coefficients:narrow(1, 1, inputs), slopes:t())
      own.weights = whitening * best.coefficients:narrow(1, inputs + 1, centres:size(1))
      own.bias = best.coefficients[best.coefficients:size(1)] * 10
    end
  end
  return own
end

local function chooseColumns(codings, estimates)
  local list, inputs = {}, 0
  for i, coding in ipairs(codings) do
    local width, mean, deviation = coding.leaf == 'Categorical' and coding.categories or 1, 0, 1 / INDICATOR
    if coding.categories and coding.leaf ~= 'Categorical' then
      mean, deviation = estimates[i].mean:mean():item(), estimates[i].mean:std():item()
    end
    local varies = (coding.categories or 0) > 1 and deviation > 0 and deviation < math.huge
    if varies and #list < MOST_COLUMNS and width <= math.min(MOST_CATEGORIES, MOST_INPUTS - inputs) then
      list[#list + 1] = { column = i, first = inputs + 1, width = width, mean = mean, deviation = deviation }
      inputs = inputs + width
    end
  end
  return list
end

--- Learns the regressions of a table, if two of its columns can take part.
---@param codings spn.Coding[]
---@param estimates table<integer, spn.Estimate> by the codings' positions, for rows in a random order
---@param weights? gann.Tensor
---@return spn.Regressions?
function regressions.fit(codings, estimates, weights)
  local self = { list = chooseColumns(codings, estimates) }
  if #self.list < 2 then return nil end
  local z = join(self, estimates, toInputs)
  local roots = weights and (weights / weights:mean():item()):sqrt():view(-1, 1)
    or gann.full({ z:size(1), 1 }, 1, 'float64')
  self.least, self.most, self.median = z:min(1), z:max(1), z:median(1)
  local spread = (z - self.median):abs():median(1)
  self.spread = gann.where(spread:gt(1e-6), spread * 2, 1)
  self.centres = warp(self, z:narrow(1, 1, math.min(CENTRES, z:size(1))))
  for i, own in ipairs(self.list) do
    local known = estimates[own.column].missing:eq(0):nonzero():view(-1)
    if known:nElement() > 1 then
      self.list[i] = gann.scope(learn, self, own, z:index(1, known), roots:index(1, known))
    end
  end
  return self
end

-- A regression's predictions, and for a number their variance: its own error, and that of uncertain inputs times the
-- squares of its slopes in them.
local function predict(self, own, z, variances)
  local scaled, centres = warp(self, z):cmul(own.scales), gann.cmul(self.centres, own.scales)
  local near = kernel(scaled, centres)
  local predicted = z * own.linear + near * own.weights + own.bias
  if own.width > 1 then return predicted end
  near:cmul(own.weights:t())
  local warping = ((z - self.median):pow(2) + gann.pow(self.spread, 2)):sqrt()
  local slopes = (near * centres - scaled:cmul(near:sum(2))):cmul(own.scales * 2):cdiv(warping) + own.linear:t()
  return predicted, slopes:pow(2):cmul(variances):sum(2) + own.error + 1e-12
end

-- Updates one column of `now` in the rows that lack it, from the trees' `start` and the other columns.
local function update(self, own, rows, start, now)
  local function columnOf(matrix) return matrix:narrow(2, own.first, own.width) end
  local mean, variance = columnOf(start.z):index(1, rows), columnOf(start.variances):index(1, rows)
  local variances = now.variances:index(1, rows)
  local predicted, error = predict(self, own, now.z:index(1, rows), variances)
  local share = 1 - (variances * own.shares):cmin(1):pow(2)
  share = error and share:cmul(variance):cdiv(variance + error) or share * SHARE_OF_CATEGORIES
  predicted:cmax(columnOf(self.least)):cmin(columnOf(self.most))
  columnOf(now.z):indexCopy(1, rows, mean + (predicted - mean):cmul(share))
  if error then columnOf(now.variances):indexCopy(1, rows, variance:cmul(1 - share)) end
end

--- Moves the means of missing cells from the trees' towards the regressions'. For a number, each counts in proportion
--- to the other's variance. A regression counts for less the more of its inputs are unknown, down to nothing.
---@param self spn.Regressions
---@param estimates table<integer, spn.Estimate>
function regressions.refine(self, estimates)
  local start = {
    z = join(self, estimates, toInputs):cmax(self.least):cmin(self.most),
    variances = join(self, estimates, function(own, estimate) return estimate.variance / own.deviation ^ 2 end),
  }
  local now, holes = { z = start.z:clone(), variances = start.variances:clone() }, {}
  for i, own in ipairs(self.list) do holes[i] = estimates[own.column].missing:nonzero():view(-1) end
  for _ = 1, ROUNDS do
    for i, own in ipairs(self.list) do
      if own.weights and holes[i]:nElement() > 0 then gann.scope(update, self, own, holes[i], start, now) end
    end
  end
  local moves = now.z - start.z
  for _, own in ipairs(self.list) do
    estimates[own.column].mean:add(moves:narrow(2, own.first, own.width) * own.deviation)
  end
end

return regressions
