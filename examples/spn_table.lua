-- Learns the joint distribution of any CSV file's columns. Writes the table with its holes filled, its least likely
-- rows, and new rows like its own.
local argparse = require 'argparse'
local data = require 'gann.data'
local gann = require 'gann'
local spn = require 'gann.spn'

local parser = argparse('spn_table', 'Fills in a table, finds its outliers, and draws new rows.')
parser:argument('csv', 'A table of numbers, words and dates. Empty and NA cells are missing values.')
parser:option('--output', "What the three files' paths start with; by default the table's name, in this folder.")
parser:option('--columns', 'The names of the columns to read; by default, all.'):args('+')
parser:option('--words', 'Columns to read as words, such as postal codes.'):args('+')
parser:option('--numbers', 'Columns of numbers in which any word is a missing value.'):args('+')
parser:option('--outliers', 'How many of the least likely rows to write.', '20'):convert(tonumber)
parser:option('--rows', 'How many new rows to draw.', '1000'):convert(tonumber)
parser:option('--decimal', 'The decimal mark, where the file leaves it in doubt.'):choices { '.', ',' }
parser:option('--dates', 'Which of day and month comes first, likewise.'):choices { 'day', 'month' }
parser:option('--hidden', "States for each column; by default, as suits the table's size."):convert(tonumber)
parser:option('--seed', 'For the starting values, the batches and the draws.', '1'):convert(tonumber)
parser:option('--save', 'Where to save the model.')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()
gann.manualSeed(args.seed)

local kinds = {}
for _, name in ipairs(args.words or {}) do kinds[name] = 'word' end
for _, name in ipairs(args.numbers or {}) do kinds[name] = 'number' end
local rows = data.table(args.csv, {
  columns = args.columns, kinds = kinds, decimal = args.decimal, day_first = args.dates and args.dates == 'day',
})
print(rows)

local start, model = gann.clock(), spn.TableModel { hidden = args.hidden }:to(nil, args.device)
print(model:fit(rows))
print(('Fitted in %.1f s.'):format(gann.clock() - start))
if args.save then gann.save(args.save, model) end

local stem = args.output or args.csv:match('[^/]*$'):gsub('%.gz$', ''):gsub('%.%w+$', '')
local function write(name, title, result)
  local path = ('%s.%s.csv'):format(stem, name)
  result:save(path)
  print(('\n%s, in %s:\n%s'):format(title, path, result))
end

write('filled', 'The table with its holes filled', model:impute(rows))

local scores = model:logLikelihood(rows)
local _, worst = scores:topk(math.min(args.outliers, rows:size()), 1, false)
write('outliers', 'The least likely rows', rows:with('log_likelihood', (scores * 100):round() / 100):rows(worst))

write('new', 'New rows', model:sample(args.rows))
