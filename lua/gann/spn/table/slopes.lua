-- A second opinion on missing cells: small mixtures of multivariate Normals over a table's numbers,
-- beside its words. The trees' states are steps, while these follow slopes, such as that of a total on its parts.
local em = require('gann.spn.em').em
local gann = require 'gann.namespace'
local grid = require 'gann.spn.table.grid'
local layers = require 'gann.spn.layers'
local leaves = require('gann.spn.leaves').classes
local Module = require 'gann.nn.module'
local nn = require 'gann.nn'
local queries = require 'gann.spn.queries'
local start = require 'gann.spn.start'

local MOST_NUMBERS, MOST_CATEGORIES = 32, 32 -- the first such columns take part, and words with few categories
local MOST_ROWS, ROWS_A_DIMENSION, MOST_COMPONENTS = 4000, 6, 12
local SIZES = { 1, 0.7, 0.5, 0.25 } -- of the mixtures, as shares of the largest
local EPOCHS, SMOOTHING, LEAST_DEVIATION = 15, 0.3, 0.03

---@class spn.Slopes: nn.Module
---@field numbers {column: integer, mean: number, deviation: number, least: number, most: number}[] by their codings
---@field words {column: integer, feature: integer}[] by their codings, and their variables
---@field mixtures nn.Module[]
local Slopes = Module.class('spn.Slopes')

-- The numbers in their own deviations, held to their ranges, and then the words.
local function encode(self, columns, x)
  local parts = {}
  for i, number in ipairs(self.numbers) do
    local cells = grid.cells(columns[number.column])
    local held = gann.where(cells:eq(cells), cells:clone():clamp(number.least, number.most), cells)
    parts[i] = ((held - number.mean) / number.deviation):unsqueeze(2)
  end
  for _, word in ipairs(self.words) do parts[#parts + 1] = x:narrow(2, word.feature, 1) end
  return gann.cat(parts, 2)
end

local function describe(column, position)
  local cells = grid.cells(column)
  local values = cells:maskedSelect(cells:eq(cells))
  local number = { column = position, mean = values:mean():item(), deviation = values:std():item() }
  number.least, number.most = values:min():item(), values:max():item()
  return number.deviation > 0 and number.deviation < math.huge and number or nil
end

local function learnMixture(z, choices, components, weights)
  local mixture = nn.Sequential(unpack(start.independent(leaves.Mixed { multiplicity = components, leaves = choices })))
  local root = layers.Sum { in_features = 1, in_channels = components, out_channels = 1 }
  root.logits:zero()
  mixture:add(root):double()
  em(start.exports.initialize(mixture, z), z,
    { epochs = EPOCHS, batch_size = math.huge, smoothing = SMOOTHING, weights = weights })
  return mixture
end

local slopes = { encode = encode }

--- Learns the slopes of a table, if it has two columns of numbers.
---@param codings spn.Coding[]
---@param columns data.Column[] one for each coding
---@param x gann.Tensor their variables, in float64
---@param weights? gann.Tensor
---@return spn.Slopes?
function slopes.fit(codings, columns, x, weights)
  local self, choices = Slopes(), { { 'MultivariateNormal', min_std = LEAST_DEVIATION } }
  self.numbers, self.words, self.mixtures = {}, {}, {}
  for i, coding in ipairs(codings) do
    if coding.method == 'bins' and coding.leaf ~= 'Categorical' and #self.numbers < MOST_NUMBERS then
      self.numbers[#self.numbers + 1] = describe(columns[i], i)
    elseif coding.method == 'words' and coding.categories <= MOST_CATEGORIES then
      self.words[#self.words + 1] = { column = i, feature = coding.feature }
      choices[#choices + 1] = { 'Categorical', categories = coding.categories }
    end
  end
  local width = #self.numbers
  if width < 2 then return nil end
  choices[1].in_features, choices[1].cardinality = width, width

  -- A row costs the square of the width, so a wide table has fewer components.
  local chosen = gann.randperm(x:size(1)):narrow(1, 1, math.min(x:size(1), MOST_ROWS))
  local z = encode(self, columns, x):index(1, chosen)
  local most = math.min(z:size(1) / (ROWS_A_DIMENSION * width), MOST_COMPONENTS, 128 / width)
  for i, share in ipairs(SIZES) do
    local components = math.ceil(share * math.max(math.floor(most), 1))
    self.mixtures[i] = learnMixture(z, choices, components, weights and weights:index(1, chosen))
  end
  return self
end

--- For the columns that take part, by the positions of their codings: the means of numbers, (rows), and the
--- posteriors of words, (rows, categories or more).
---@param self spn.Slopes
---@param rows gann.Tensor from `encode`
---@return table<integer, gann.Tensor>
function slopes.opinions(self, rows)
  local like, opinions = self.mixtures[1]:state()['3.logits'], {}
  local z = rows:to(like:dtype(), like:device())
  local function average(query, given)
    local total = gann.DoubleTensor { 0 }
    for _, mixture in ipairs(self.mixtures) do total = total + query(mixture, z, given):to('float64', 'cpu') end
    return total / #self.mixtures
  end
  local means, places = average(queries.moments), {}
  for i, number in ipairs(self.numbers) do
    opinions[number.column] = (means:select(2, i) * number.deviation + number.mean):clamp(number.least, number.most)
  end
  for i = 1, #self.words do places[i] = #self.numbers + i end
  local posteriors = #places > 0 and average(queries.posterior, { columns = places })
  for i, word in ipairs(self.words) do opinions[word.column] = posteriors and posteriors:select(2, i) or nil end
  return opinions
end

return slopes
