-- Learns how long PostgreSQL's plans run, and picks the fastest plan of queries that it has not seen.
-- examples/record_plans.lua records such runs from your own database.
local argparse = require 'argparse'
local gann = require 'gann'
local plans = require 'gann.tree.plans'

local DATA = (arg[0]:match('^(.*/)') or '') .. 'data/'

local parser = argparse('plan_choice', 'Trains a latency model on recorded plans, and picks plans with it.')
parser:argument('runs', 'Recorded runs; by default, a sample from a synthetic shop database.'):args('?')
parser:option('--test', 'Runs to report on; by default, every fifth query is held out.')
parser:option('--choose', 'Candidate plans, which need no times: prints the pick for each query.')
parser:option('--epochs', 'Passes over the runs.'):convert(tonumber)
parser:option('--seed', 'For the initial weights and the shuffling.', '1'):convert(tonumber)
parser:option('--save', 'Where to save the model.')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()

-- Splits by query, since the plans of one query are too alike to test each other.
local function holdOut(runs)
  local groups, train, test = plans.byQuery(runs), {}, {}
  if #groups < 5 then parser:error('holding out every fifth query takes at least five; record more, or give --test') end
  for query, positions in ipairs(groups) do
    for _, position in ipairs(positions) do table.insert(query % 5 == 0 and test or train, runs[position]) end
  end
  return train, test
end

local function printReport(model, train, test)
  local line, learned = plans.report(test, plans.costLine(train)(test)), model:report(test)
  print(('\n%d plans of %d other queries:'):format(#test, learned.queries))
  local function printRow(name, outcome, median, p90)
    print(('%-32s %8s %8s %12.0f %10d %7.2f'):format(name, median and ('%.2f'):format(median) or '',
      p90 and ('%.2f'):format(p90) or '', outcome.picked, outcome.regressions, outcome.worst))
  end
  print(('%-32s %17s %12s %18s'):format('', 'q-error', 'total ms of', 'against the default'))
  print(('%-32s %8s %8s %12s %10s %7s'):format('', 'median', '90%', 'its picks', 'over 2x', 'worst'))
  printRow("PostgreSQL's default", { picked = learned.default, regressions = 0, worst = 1 })
  if learned.setting.disabled[1] then
    printRow('Always without ' .. table.concat(learned.setting.disabled, ', '), learned.setting)
  end
  printRow('Line fitted to log cost', line, line.median, line.p90)
  printRow('LatencyModel', learned, learned.median, learned.p90)
  printRow('Fastest recorded plan', { picked = learned.best, regressions = 0, worst = 1 })
  if learned.coverage then print(('The 90%% intervals hold %.0f%% of the times.'):format(100 * learned.coverage)) end
end

local function printChoices(model, runs)
  local named = runs[1].fields.Query -- unnamed plans are the candidates of one query
  for _, positions in ipairs(named and plans.byQuery(runs) or { gann.range(1, #runs):totable() }) do
    local candidates = {}
    for i, position in ipairs(positions) do candidates[i] = runs[position] end
    local pick, milliseconds = model:choose(candidates)
    local disabled = table.concat(candidates[pick].fields.Disabled or {}, ', ')
    print(('Pick %s: %.3g ms%s'):format(candidates[pick].source, milliseconds,
      disabled ~= '' and ', without ' .. disabled or ''))
  end
end

local train, test = plans.read(args.runs or DATA .. 'shop_plans.jsonl.gz'), args.test and plans.read(args.test)
if not test then train, test = holdOut(train) end
local candidates = args.choose and plans.read(args.choose)

gann.manualSeed(args.seed)
local model = plans.LatencyModel()
if args.device == 'cuda' then model:cuda() end
local start = gann.clock()
model:fit(train, { epochs = args.epochs })
print(('Trained on %d plans in %.1f s.'):format(#train, gann.clock() - start))
if args.save then gann.save(args.save, model) end

printReport(model, train, test)
if candidates then printChoices(model, candidates) end
