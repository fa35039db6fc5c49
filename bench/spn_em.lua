-- How long spn.hclt takes to build a circuit, and an epoch of EM in mini-batches and on the full batch.
local argparse = require 'argparse'
local data = require 'gann.data'
local gann = require 'gann'
local spn = require 'gann.spn'

local parser = argparse('spn_em', 'Times spn.hclt and spn.em, in seconds.')
parser:argument('file', 'Rows of small whole numbers, as CSV, or images in an IDX file.')
parser:option('--rows', 'At most so many are read.', '5120'):convert(tonumber)
parser:option('--threads', 'How many to use.', '2'):convert(tonumber)
local args = parser:parse()
gann.setNumThreads(args.threads)

local all = args.file:find('idx') and data.idx(args.file) or data.csv(args.file)
local x = all:view(all:size(1), -1):narrow(1, 1, math.min(args.rows, all:size(1))):float()
local start = gann.clock()
local model = spn.hclt(x)
print(('spn.hclt on %s: %.2f'):format(x:size(), gann.clock() - start))

for _, batchSize in ipairs { 256, math.huge } do
  local best, last = math.huge, gann.clock()
  local function note() best, last = math.min(best, gann.clock() - last), gann.clock() end
  spn.em(model, x, { epochs = 3, batch_size = batchSize, on_epoch = note })
  print(('the quickest of three epochs, in batches of %d: %.3f'):format(math.min(batchSize, x:size(1)), best))
end
