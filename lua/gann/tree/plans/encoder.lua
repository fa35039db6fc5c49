-- Turns plans into a batch of trees. A node's features are the logarithms of its work, its scaled
-- estimates, a 1 for each word of the vocabulary that describes it, and its filters. Only what the
-- planner knows in advance is read, so ANALYZE changes nothing.
local binary = require 'gann.tree.plans.binary'
local check = require 'gann.check'
local filters = require 'gann.tree.plans.filters'
local interrupt = require 'gann.interrupt'
local pack = require('gann.tree.nodes').pack
local tablesOf = require('gann.tree.plans.runs').tablesOf

local encoder = {}

---@class plans.Encoder
---@field words string[] the vocabulary
---@field filters string[] the keys of the filters that it knows
---@field joins table<string, boolean> the sets of tables that it has seen together
---@field means number[] of each estimate's logarithm
---@field factors number[] 1 / deviation, or 0 for what was constant
---@field sizes? table<string, number> the cost of scanning each table; absent from the files of version 0.1.0

-- Fields whose value makes a word, and fields whose presence does.
local NAMED = { 'Node Type', 'Strategy', 'Partial Mode', 'Join Type', 'Relation Name', 'Index Name' }
local FLAGS = { 'Parallel Aware', 'Inner Unique', 'Filter', 'Index Cond', 'Join Filter' }

local NOT_IN_TEXT = { ['Inner Unique'] = true } -- and so in no new vocabulary

local MOST_WORDS, MOST_FILTERS = 256, 192
-- Scaled estimates are limited to this, since a network's guesses far from its data are arbitrary.
local MOST_DEVIATIONS = 8

local function logarithms(values)
  for i, value in ipairs(values) do values[i] = math.log(1 + math.min(value, 1e100)) end
  return values
end

--- How many of a node's features are kinds of work, and how many are estimates.
---@param self plans.Encoder
---@return integer work, integer estimates
function encoder.widths(self)
  if self.sizes then return 4, 11 end
  return 3, 8
end

-- The planner's row counts can be wrong by orders of magnitude, but the size of a table is not, and bounds how much of
-- it a plan can read. So that is a kind of work too.
local function workOf(node)
  return logarithms { node.loops * node.ownCost, node.loops * node.rows, node.loops, node.tableSize }
end

local function estimatesOf(node)
  local loops = node.loops
  return logarithms {
    node.startupCost, node.totalCost, node.rows, node.width,
    loops, loops * node.ownCost, loops * node.totalCost, loops * node.rows,
    node.tableSize, node.sizeBelow, node.root and node.root.sizeBelow,
  }
end

local function wordsOf(node)
  local operator, words = node.operator, {}
  if not operator then return { 'Link' } end
  for _, key in ipairs(NAMED) do
    if type(operator[key]) == 'string' then words[#words + 1] = key .. ': ' .. operator[key] end
  end
  for _, key in ipairs(FLAGS) do
    if operator[key] then words[#words + 1] = key end
  end
  return words
end

-- The plans as binary trees, and a list of all their nodes, parents first.
local function binarize(runs)
  local roots, nodes = {}, {}
  for i, run in ipairs(runs) do
    interrupt.poll()
    roots[i] = binary.fromRun(run)
    table.insert(nodes, roots[i])
  end
  for _, node in ipairs(nodes) do
    if node.left then table.insert(nodes, node.left) end
    if node.right then table.insert(nodes, node.right) end
  end
  return roots, nodes
end

local function tableOf(node)
  local name = node.operator and node.operator['Relation Name']
  return type(name) == 'string' and name or nil
end

local function scanCost(node)
  return tableOf(node) and node.operator['Node Type'] == 'Seq Scan' and node.ownCost or 0
end

-- Gives each node the size of its own table, the total of those in its subtree, and its plan's root.
local function addSizes(sizes, nodes)
  for _, node in ipairs(nodes) do
    node.root = node.root or node
    if node.left then node.left.root = node.root end
    if node.right then node.right.root = node.root end
  end
  for i = #nodes, 1, -1 do
    local node = nodes[i]
    node.tableSize = sizes[tableOf(node)] or scanCost(node)
    node.sizeBelow = node.tableSize + (node.left and node.left.sizeBelow or 0)
      + (node.right and node.right.sizeBelow or 0)
  end
end

local function commonest(nodes, wordsOfNode, most)
  local words, counts = {}, {}
  for _, node in ipairs(nodes) do
    for _, word in ipairs(wordsOfNode(node)) do
      if not (counts[word] or NOT_IN_TEXT[word]) then words[#words + 1] = word end
      counts[word] = (counts[word] or 0) + 1
    end
  end
  table.sort(words, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
  return { unpack(words, 1, math.min(#words, most)) }
end

--- Learns the vocabulary and the scalers from some runs.
---@param runs plans.Run[]
---@return plans.Encoder
function encoder.fit(runs)
  local _, nodes = binarize(runs)
  local means, squares, factors, sizes, joins = {}, {}, {}, {}, {}
  for _, run in ipairs(runs) do joins[tablesOf(run)] = true end
  for _, node in ipairs(nodes) do
    if scanCost(node) > 0 then sizes[tableOf(node)] = math.max(sizes[tableOf(node)] or 0, scanCost(node)) end
  end
  addSizes(sizes, nodes)
  for count, node in ipairs(nodes) do -- Welford's update, which is exact for a constant
    for i, value in ipairs(estimatesOf(node)) do
      local before = means[i] or value
      means[i] = before + (value - before) / count
      squares[i] = (squares[i] or 0) + (value - before) * (value - means[i])
    end
  end
  for i, sum in ipairs(squares) do factors[i] = sum > 0 and math.sqrt(#nodes / sum) or 0 end
  return {
    words = commonest(nodes, wordsOf, MOST_WORDS), filters = commonest(nodes, filters.keysOf, MOST_FILTERS),
    joins = joins, means = means, factors = factors, sizes = sizes,
  }
end

--- Checks an encoder that came from a file, and returns it.
---@param self any
---@return plans.Encoder
function encoder.check(self)
  check.type('the encoder', self, 'table')
  for _, word in ipairs(check.type('the vocabulary', self.words, 'table')) do check.type('a word', word, 'string') end
  self.filters, self.joins = self.filters or {}, self.joins or {} -- the files of version 0.1.0 have neither
  check.type('the joins', self.joins, 'table')
  for _, key in ipairs(check.type('the filters', self.filters, 'table')) do check.type('a filter', key, 'string') end
  for _, size in pairs(check.type('the sizes', self.sizes or {}, 'table')) do check.number('a size', size, 0) end
  local _, estimates = encoder.widths(self)
  for _, scalers in ipairs { 'means', 'factors' } do
    for i = 1, estimates do check.number('a scaler', check.type('the scalers', self[scalers], 'table')[i]) end
  end
  return self
end

--- The number of features of a node.
---@param self plans.Encoder
---@return integer
function encoder.channels(self)
  local work, estimates = encoder.widths(self)
  return work + estimates + #self.words + #self.filters
end

--- The runs' plans as a batch. Words outside the vocabulary are left out.
---@param self plans.Encoder
---@param runs plans.Run[]
---@param dtype? 'float32'|'float64'
---@return tree.Batch
function encoder.encode(self, runs, dtype)
  local columns, channels, work, estimates = {}, encoder.channels(self), encoder.widths(self)
  for i, word in ipairs(self.words) do columns[word] = work + estimates + i end
  for i, key in ipairs(self.filters) do columns[key] = work + estimates + #self.words + i end
  local roots, nodes = binarize(runs)
  if self.sizes then addSizes(self.sizes, nodes) end
  for _, node in ipairs(nodes) do
    local features = workOf(node)
    for i, value in ipairs(estimatesOf(node)) do
      local scaled = (value - self.means[i]) * self.factors[i]
      features[work + i] = math.max(-MOST_DEVIATIONS, math.min(scaled, MOST_DEVIATIONS))
    end
    for i = work + estimates + 1, channels do features[i] = 0 end
    for _, word in ipairs(wordsOf(node)) do
      if columns[word] then features[columns[word]] = 1 end
    end
    node.features = features
  end
  for i, root in ipairs(roots) do -- what a filter did in one join misleads about another
    if self.joins[tablesOf(runs[i])] then filters.mark(root, columns) end
  end
  return pack(roots, dtype)
end

return encoder
