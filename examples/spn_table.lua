-- Learns the joint distribution of a CSV file's columns, holes and all, and puts it to use.
local argparse = require 'argparse'
local data = require 'gann.data'
local gann = require 'gann'
local spn = require 'gann.spn'

local parser = argparse('spn_table', 'Estimates the density of a table with a hidden Chow-Liu tree.')
parser:argument('csv', 'A table of numbers. Empty and NA cells are missing values.')
parser:option('--columns', 'The names of the columns to read; by default, all.'):args('+')
parser:option('--hidden', 'States for each column.', '16'):convert(tonumber)
parser:option('--seed', 'For the split, the starting values and the batches.', '1'):convert(tonumber)
parser:option('--save', 'Where to save the model.')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()
gann.manualSeed(args.seed)

local FEWEST_ROWS, MOST_CATEGORIES, MOST_LISTED = 20, 32, 20

local function observed(x) return x:eq(x) end
local function meanOf(x) return gann.where(observed(x), x, 0):sum():item() / observed(x):sum():item() end

-- Small whole numbers are categories. Other columns get Normal leaves, with a floor that keeps one from
-- collapsing on a repeated value.
local function leafFor(column)
  local values = gann.where(observed(column), column, 0)
  local most = values:max():item()
  if gann.floor(values):equal(values) and values:min():item() >= 0 and most < MOST_CATEGORIES then
    return { 'Categorical', categories = most + 1 }
  end
  local deviation = math.sqrt(meanOf((column - meanOf(column)):pow(2)))
  return { 'Normal', min_std = deviation > 0 and 0.05 * deviation or 1 }
end

local x, names = data.csv(args.csv, { columns = args.columns, dtype = 'float64' })
local count, width = x:size(1), x:size(2)
if count < FEWEST_ROWS then parser:error(('%s has %d rows, but this takes %d'):format(args.csv, count, FEWEST_ROWS)) end
local leaves = {}
for i = 1, width do leaves[i] = leafFor(x:select(2, i)) end
x = x:to(nil, args.device)

local tenth, shuffled = math.floor(count / 10), x:index(1, gann.randperm(count))
local test, validation = shuffled:narrow(1, 1, tenth), shuffled:narrow(1, tenth + 1, tenth)
local train = shuffled:narrow(1, 2 * tenth + 1, count - 2 * tenth)
print(('%d rows of %d columns, %.1f%% missing. A tenth of the rows stops the training, and a tenth tests it.')
  :format(count, width, 100 - 100 * observed(x):sum():item() / x:nElement()))

local function learn(title, hidden)
  local start, model = gann.clock(), spn.hclt(train, { hidden = hidden, leaf = leaves })
  spn.em(model, train, { validation = validation })
  print(('%-22s mean test log-likelihood %10.3f  (%.1f s)')
    :format(title, spn.logLikelihood(model, test):mean():item(), gann.clock() - start))
  return model
end
local independent, model = learn('Independent columns:', 1), learn('Hidden Chow-Liu tree:', args.hidden)
if args.save then gann.save(args.save, model) end

local function imputationError(imputer, column)
  local evidence = test:clone()
  evidence:select(2, column):fill(0 / 0)
  return math.sqrt(meanOf((spn.moments(imputer, evidence) - test):select(2, column):pow(2)))
end

print('\nThe root mean square error in guessing a hidden test column:')
print(('%-24s %-12s %14s %16s'):format('', 'leaves', 'by its mean', 'from the others'))
for i = 1, math.min(width, MOST_LISTED) do
  print(('%-24.24s %-12s %14.4g %16.4g'):format(names and names[i]:gsub('%c', ' ') or 'column ' .. i, leaves[i][1],
    imputationError(independent, i), imputationError(model, i)))
end

local function printRows(title, rows)
  print('\n' .. title)
  for _, row in ipairs(rows:narrow(2, 1, math.min(width, MOST_LISTED)):totable()) do
    for i, value in ipairs(row) do row[i] = value == value and ('%.5g'):format(value) or 'NA' end
    print('  ' .. table.concat(row, ', ') .. (width > MOST_LISTED and ', ...' or ''))
  end
end

local _, ranking = spn.logLikelihood(model, x):sort(1)
printRows('The least likely rows:', x:index(1, ranking:narrow(1, 1, 3)))
printRows('New rows, drawn from the model:', spn.sample(model, 3))
