-- The joint distribution of a table's columns: a mixture of hidden Chow-Liu trees over their codings.
local check = require 'gann.check'
local codings = require 'gann.spn.table.codings'
local Column = require 'gann.data.column'
local conditions = require 'gann.spn.conditions'
local core = require 'gann.core'
local errors = require 'gann.errors'
local estimates = require 'gann.spn.table.estimates'
local fields = require 'gann.fields'
local frame = require 'gann.data.frame'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local queries = require 'gann.spn.queries'
local recipe = require 'gann.spn.table.recipe'
local regressions = require 'gann.spn.table.regressions'
local stack = require 'gann.spn.stack'
local steps = require 'gann.spn.steps'

local METHODS, NAN, NONE = codings.METHODS, 0 / 0, options.NONE

---@class spn
local spn = {}

---@class spn.TableModelOptions
---@field leaves? table<string, spn.LeafChoice> by column; 'none' leaves one out
---@field hidden? integer the states above each column; this and the next two follow the table's size by default
---@field trees? integer
---@field epochs? integer

--- Learns a table from `data.table` as it is, with words, dates, skewed amounts, identifiers and missing values. It
--- then fills cells in, draws rows, scores them, and gives the probabilities of conditions.
---@class spn.TableModel: nn.Module
---@field circuit? spn.Mixture
---@field regressions? spn.Regressions
---@field codings? spn.Coding[]
---@field layout? data.Layout
---@field _chosen spn.TableModelOptions
---@overload fun(options?: spn.TableModelOptions): spn.TableModel
local TableModel = Module.class('spn.TableModel')
spn.TableModel = TableModel
fields.fix(TableModel, 'leaves', 'hidden', 'trees', 'epochs')

function TableModel:init(given)
  self._chosen = options.read(self.className, given, { leaves = {}, hidden = NONE, trees = NONE, epochs = NONE })
  check.type(self.className .. ': leaves', self._chosen.leaves, 'table')
  for name, most in pairs { hidden = 2 ^ 12, trees = 2 ^ 12, epochs = 2 ^ 24 } do
    if self._chosen[name] ~= nil then stack.size(self, self._chosen, name, most) end
  end
end

local function onDevice(self, x)
  local like = self.circuit and self.circuit.modules[1].prior
  return x:to(like and like:dtype() or self._dtype or gann.Tensor():dtype(), like and like:device() or self._device)
end

local function fitCodings(self, rows, weights)
  local choices, list = {}, {}
  for name, choice in pairs(self._chosen.leaves) do
    local column = frame.lookUp(rows._byName, name)
    choices[errors.check(column, 'spn.TableModel: leaves names %s, which is no column', check.show(name))] = choice
  end
  for i, column in ipairs(rows._columns) do
    list[i] = codings.fit(column, choices[column], recipe.bins(rows:size()), weights)
  end
  return list
end

-- The rows that have a value and a weight. A row of empty cells may be a spreadsheet's gap, and tells nothing.
local function learnableRows(rows, weights)
  local kept = gann.full({ rows:size() }, 0, 'uint8')
  for _, column in ipairs(rows._columns) do kept:maskedFill(gann.isfinite(column:cells()), 1) end
  weights = type(weights) ~= 'nil' and steps.checkWeights('spn.TableModel', weights, rows:size()) or nil
  if weights then kept:maskedFill(weights:eq(0), 0) end
  errors.check(kept:sum():item() > 0, 'spn.TableModel: the table has no row with a value')
  weights = weights and weights:maskedSelect(kept)
  return rows:rows(kept), weights and weights / weights:mean():item()
end

local function fit(self, rows, weights)
  rows, weights = learnableRows(rows, weights)
  local list, variables, leaves = fitCodings(self, rows, weights), {}, {}
  local function add(values, leaf)
    variables[#variables + 1], leaves[#leaves + 1] = values:unsqueeze(2), type(leaf) == 'table' and leaf or { leaf }
    return #variables
  end
  for i, coding in ipairs(list) do
    local method = METHODS[coding.method]
    local values = method and method.encode(coding, rows._columns[i])
    coding.feature = values and add(values, method.leaf(coding))
    if values and values:ne(values):sum():item() > 0 then
      coding.presence = add(values:eq(values):double(), 'Bernoulli')
    end
  end
  errors.check(#variables > 0, 'spn.TableModel: every column is empty, or has a different word in most rows')
  local x = gann.cat(variables, 2)
  local circuit = recipe.learn(onDevice(self, x), leaves, weights, self._chosen)
  local chosen = gann.randperm(rows:size()):narrow(1, 1, math.min(rows:size(), regressions.MOST_ROWS))
  local known = estimates.of(circuit, list, rows:rows(chosen)._columns, x:index(1, chosen))
  self.regressions = regressions.fit(list, known, weights and weights:index(1, chosen))
  self.circuit, self.codings, self.layout = circuit, list, rows._layout
  return self
end

--- Learns a table, and forgets any earlier one. A row counts as often as `weights` says. Returns the model.
---@param rows data.Table
---@param given? {weights: (gann.Tensor|number[])?}
---@return self
function TableModel:fit(rows, given)
  errors.check(frame.check('spn.TableModel: the rows', rows):size() > 0, 'spn.TableModel: the table has no rows')
  return gann.noGrad(fit, self, rows, options.read('fit', given, { weights = NONE }).weights)
end

local function codingsOf(self) return errors.check(self.codings, 'spn.TableModel: call fit first') end

local function countFeatures(self) return self.circuit.modules[1].leaves.in_features end

--- The name of each column's leaf, by column: 'none' for one that is left out.
---@return table<string, string>
function TableModel:columnLeaves()
  local names = {}
  for _, coding in ipairs(codingsOf(self)) do names[coding.name] = coding.leaf end
  return names
end

function TableModel:__tostring()
  if not self.codings then return self.className .. ', not fitted' end
  local lines, widest = {}, 0
  for _, coding in ipairs(self.codings) do widest = math.min(math.max(widest, #coding.name), 40) end
  for i, coding in ipairs(self.codings) do
    local size = coding.categories and (coding.leaf == 'Categorical' and ' of %d'
      or ' on %d bins'):format(coding.categories)
    lines[i] = ('  %-' .. widest .. 's  %-6s  %s%s'):format(coding.name:gsub('%c', ' '), coding.kind, coding.leaf,
      size or '')
  end
  local first = self.circuit.modules[1] --[[@as spn.HiddenTree]]
  return ('%s of %d trees with %d states\n%s')
    :format(self.className, #self.circuit.modules, first.leaves.out_channels, table.concat(lines, '\n'))
end

-- The variables of a table's rows, (rows, features) in float64, and its columns by coding. Whether a cell has a value
-- is evidence only if it has, since its value may have been hidden on purpose.
local function encode(self, owner, rows, withPresence)
  local list = codingsOf(self)
  frame.check(owner .. ': the rows', rows)
  local x, views = gann.full({ rows:size(), countFeatures(self) }, NAN, 'float64'), {}
  for _, coding in ipairs(list) do
    local method, column = METHODS[coding.method], frame.lookUp(rows._byName, coding.name)
    if method then
      views[coding] = method.view(coding, owner, errors.check(column, "%s: the table has no column '%s'", owner,
        coding.name))
      local values = x:select(2, coding.feature):copy(method.encode(coding, views[coding]))
      if withPresence and coding.presence then x:select(2, coding.presence):maskedFill(values:eq(values), 1) end
    end
  end
  return x, views
end

--- The log-density of each row, with its missing cells summed out. The lowest are the outliers.
---@param rows data.Table
---@return gann.Tensor
function TableModel:logLikelihood(rows)
  local x, views = encode(self, 'logLikelihood', rows, false)
  local total = gann.noGrad(queries.logLikelihood, self.circuit, onDevice(self, x)):to('float64', 'cpu')
  for _, coding in ipairs(self.codings) do
    if views[coding] then total:add(METHODS[coding.method].logDensities(coding, views[coding])) end
  end
  return total
end

-- The table with its missing cells from `fill(coding, holes)`, which gives a column for those rows.
local function patch(self, rows, views, fill)
  local patched, columns = {}, {}
  for _, coding in ipairs(self.codings) do
    local view = views[coding]
    local cells = view and view:cells()
    local holes = cells and cells:ne(cells):nonzero():view(-1)
    if holes and holes:nElement() > 0 then patched[view.name] = view:patch(holes, fill(coding, holes)) end
  end
  for i, column in ipairs(rows._columns) do columns[i] = patched[column.name] or column end
  return frame.new(columns, rows._layout)
end

-- By the codings' positions, the means of the missing cells among some of the rows.
local function estimateHoles(self, views, x, rows)
  local columns, means = {}, {}
  for i, coding in ipairs(self.codings) do columns[i] = views[coding] and views[coding]:index(rows) end
  local found = estimates.of(self.circuit, self.codings, columns, x:index(1, rows))
  if self.regressions then regressions.refine(self.regressions, found) end
  for i, estimate in pairs(found) do
    local cells = columns[i]:cells()
    means[i] = estimate.mean:index(1, cells:ne(cells):nonzero():view(-1))
  end
  return means
end

local function impute(self, rows)
  local x, views = encode(self, 'impute', rows, true)
  local hasHole, parts = gann.full({ rows:size() }, 0, 'uint8'), {}
  for coding, view in pairs(views) do
    hasHole:maskedFill(gann.isnan(view:cells()), 1)
    parts[coding] = {}
  end
  local wanted, step = hasHole:nonzero():view(-1), estimates.rowsAtOnce(self.circuit, self.codings)
  for first = 1, wanted:nElement(), step do
    local some = wanted:narrow(1, first, math.min(step, wanted:nElement() - first + 1))
    for i, means in pairs(gann.scope(estimateHoles, self, views, x, some)) do
      table.insert(parts[self.codings[i]], means)
    end
  end
  return patch(self, rows, views, function(coding)
    return METHODS[coding.method].estimate(coding, gann.cat(parts[coding], 1))
  end)
end

--- The table with its missing cells filled: with means, or with the likeliest words. The other cells stay as they are.
---@param rows data.Table
---@return data.Table
function TableModel:impute(rows) return gann.noGrad(impute, self, rows) end

local function draw(self, x) return queries.sample(self.circuit, onDevice(self, x)):to('float64', 'cpu') end

--- Draws a number of new rows, or draws the missing cells of a table. A column that is left out stays empty.
---@param rows integer|data.Table
---@return data.Table
function TableModel:sample(rows)
  if getmetatable(rows) == frame.Table then
    local x, views = encode(self, 'sample', rows, true)
    local draws = draw(self, x)
    return patch(self, rows, views, function(coding, holes)
      return METHODS[coding.method].decode(coding, draws:select(2, coding.feature):index(1, holes))
    end)
  end
  local list, count = codingsOf(self), check.integer('sample: the number of rows', rows, 0)
  local draws, columns = draw(self, gann.full({ count, countFeatures(self) }, NAN, 'float64')), {}
  for i, coding in ipairs(list) do
    columns[i] = coding.method and METHODS[coding.method].decode(coding, draws:select(2, coding.feature))
      or Column.ofWords(coding.name, gann.full({ count }, NAN, 'float64'), {})
  end
  return frame.new(columns, self.layout)
end

-- By coding: the values that a condition allows, and `hole` if it allows a missing one, as a text such as '' asks.
local function readEvent(self, owner, event)
  local byName, read = {}, {}
  for _, coding in ipairs(codingsOf(self)) do byName[coding.name] = coding end
  for name, condition in pairs(check.type(owner, event, 'table')) do
    local what, hole = ('%s: %s'):format(owner, check.show(name)), false
    local coding = frame.lookUp(byName, name) --[[@as spn.Coding]]
    if not coding then errors.raise('%s is no column; they are %s', what, check.listKeys(byName)) end
    errors.check(coding.method, "%s is left out of the model; to keep it, name it in the option `leaves`", what)
    errors.check(not read[coding], '%s is named twice', what)
    read[coding] = conditions.read(what, condition, function(value, isBound)
      local isHole = not isBound and type(value) == 'string' and Column.isMissing(value:match('^%s*(.-)%s*$'))
      hole = hole or isHole
      return not isHole and METHODS[coding.method].toNumber(coding, what, value, isBound) or nil
    end)
    errors.check(not hole or #read[coding] == 0, '%s: ask for missing values apart from the others', what)
    read[coding].hole = hole
  end
  return read
end

-- The same as weighted intervals, by variable.
local function toVariables(event)
  local row = {}
  for coding, wanted in pairs(event) do
    if coding.presence then row[coding.presence] = { wanted.hole and { 0, 0 } or { 1, 1 } } end
    if not (wanted.hole and coding.presence) then
      row[coding.feature] = METHODS[coding.method].intervals(coding, wanted)
    end
  end
  return row
end

--- The share of rows that meet conditions such as {age = {min = 30, max = 40}, job = {'cook', 'nurse'}}: by column, a
--- value, a range that includes its ends, or a list of those. As in SQL, a missing cell meets none, except for ''.
---@param event table<string, spn.Condition>
---@param known? table<string, spn.Condition> the share is of the rows that meet these
---@return number
function TableModel:probability(event, known)
  local both = readEvent(self, 'probability: the event', event)
  local given = readEvent(self, 'probability: the given', known == nil and {} or known)
  for coding, wanted in pairs(given) do
    local asked = both[coding] or wanted
    both[coding] = conditions.intersect(asked, wanted)
    both[coding].hole = asked.hole and wanted.hole
  end
  local circuit, parameters = self.circuit:compile()
  local logs = core.spn_log_probability(circuit, parameters, #parameters,
    onDevice(self, gann.full({ 2, countFeatures(self) }, NAN)),
    nil, conditions.pack({ toVariables(both), toVariables(given) }, countFeatures(self))):totable()
  errors.check(logs[2] > -math.huge, 'probability: no row can meet the given conditions')
  return math.min(math.exp(logs[1] - logs[2]), 1)
end

return spn
