-- The default recipe of spn.hclt and spn.em on binary density benchmarks.
local argparse = require 'argparse'
local data = require 'gann.data'
local gann = require 'gann'
local spn = require 'gann.spn'

local parser = argparse('spn_density', 'Prints the mean log-likelihoods of hidden Chow-Liu trees, in nats.')
parser:argument('folder', 'It holds NAME.train.EXTENSION, NAME.valid.EXTENSION and NAME.test.EXTENSION.')
parser:argument('names', 'The data sets; nltcs, plants, baudio, jester and dna if none is named.'):args '*'
parser:option('--extension', "The files' ending.", 'csv.gz')
parser:option('--trees', 'How many to mix.', '1'):convert(tonumber)
parser:option('--seed', 'For the starting values and the batches.', '1'):convert(tonumber)
parser:option('--threads', 'How many to use.', '2'):convert(tonumber)
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()
gann.setNumThreads(args.threads)

local function read(name, part)
  return data.csv(('%s/%s.%s.%s'):format(args.folder, name, part, args.extension)):to(nil, args.device)
end

print('| Data set | Features | Epochs | Validation | Test | Seconds | Processor seconds |')
print('|---|---:|---:|---:|---:|---:|---:|')
for _, name in ipairs(#args.names > 0 and args.names or { 'nltcs', 'plants', 'baudio', 'jester', 'dna' }) do
  gann.manualSeed(args.seed)
  local train, validation = read(name, 'train'), read(name, 'valid')
  local start, processorStart = gann.clock(), os.clock()
  local model = spn.hclt(train, { trees = args.trees })
  local history = spn.em(model, train, { validation = validation })
  local seconds, processorSeconds = gann.clock() - start, os.clock() - processorStart
  local test = gann.noGrad(spn.logLikelihood, model, read(name, 'test')):double():mean():item()
  print(('| %s | %d | %d | %.3f | %.3f | %.1f | %.1f |'):format(name, train:size(2), #history,
    history[history.best_epoch].validation, test, seconds, processorSeconds))
  io.flush()
end
