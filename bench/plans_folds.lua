-- Cross-validates plan choice on recorded runs.
local argparse = require 'argparse'
local gann = require 'gann'
local plans = require 'gann.tree.plans'

local parser = argparse('plans_folds', 'Prints the q-errors and the picks of LatencyModel on held-out queries.')
parser:argument('runs', 'A recording, with the fields Query and Disabled.')
parser:option('--by', "What shares a fold: one query, or those with one number in their names, as '10a' and '10b'.",
  'query'):choices { 'query', 'template' }
parser:option('--folds', 'How many.', '5'):convert(tonumber)
parser:option('--seed', 'For the folds, the weights and the shuffling.', '1'):convert(tonumber)
parser:option('--save', "A prefix for the files of each fold's model and held-out runs.")
local args = parser:parse()
gann.manualSeed(args.seed)

local runs = plans.read(args.runs)
local queries, families, familyOf, numbers = plans.byQuery(runs), 0, {}, {}
for query, positions in ipairs(queries) do
  local key = args.by == 'template' and tostring(runs[positions[1]].fields.Query):match('%d+') or query
  if not numbers[key] then families, numbers[key] = families + 1, families + 1 end
  familyOf[query] = numbers[key]
end
local order = gann.randperm(families):totable()

local function runsAt(positions, into)
  for _, position in ipairs(positions) do table.insert(into, runs[position]) end
  return into
end

local predictions, picks, covered = {}, {}, 0
for fold = 0, args.folds - 1 do
  local train, heldOut, model = {}, {}, plans.LatencyModel()
  for query, positions in ipairs(queries) do
    local isHeldOut = order[familyOf[query]] % args.folds == fold
    if isHeldOut then table.insert(heldOut, positions) else runsAt(positions, train) end
  end
  model:fit(train)
  if args.save then gann.save(('%s%d.safetensors'):format(args.save, fold + 1), { model, heldOut }) end
  for _, positions in ipairs(heldOut) do
    local candidates = runsAt(positions, {})
    for i, milliseconds in ipairs(model:predict(candidates)) do predictions[positions[i]] = milliseconds end
    table.insert(picks, positions[model:choose(candidates)])
    covered = covered + (model:report(candidates).coverage or 0) * #candidates
  end
end

local report = plans.report(runs, predictions, picks)
print(('q-error: median %.2f, 90th percentile %.2f. The 90%% intervals hold %.0f%% of the times.\n')
  :format(report.median, report.p90, 100 * covered / #runs))
print('| Plans | Total, ms | Over twice as slow | Worst |\n|---|---:|---:|---:|')
for _, row in ipairs {
  { "PostgreSQL's default", { picked = report.default, regressions = 0, worst = 1 } },
  { 'Always without ' .. (table.concat(report.setting.disabled, ', '):gsub('^$', 'nothing')), report.setting },
  { 'Lowest prediction', plans.report(runs, predictions) },
  { '`choose`', report },
  { 'Fastest recorded', { picked = report.best, regressions = 0, worst = 1 } },
} do
  print(('| %s | %.0f | %d | %.2f |'):format(row[1], row[2].picked, row[2].regressions, row[2].worst))
end
