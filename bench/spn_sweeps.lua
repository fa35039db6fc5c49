-- How the time of a sum-product network grows with its features and with its batch.
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local spn = require 'gann.spn'

local parser = argparse('spn_sweeps', 'Prints the median times of a stack of Normal leaves, products and sums.')
parser:option('--channels', 'For each scope.', '8'):convert(tonumber)
parser:option('--seconds', 'How long to time each size.', '0.3'):convert(tonumber)
parser:option('--threads', 'How many to use.', '2'):convert(tonumber)
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()
gann.setNumThreads(args.threads)

local FIXED, SIZES = 1024, { 64, 256, 1024, 4096, 16384 }

local function network(features)
  local channels = args.channels
  local model = nn.Sequential(spn.Normal { multiplicity = channels, in_features = features })
  while features > 1 do
    model:add(spn.Product { in_features = features, cardinality = 2 })
    features = features / 2
    model:add(spn.Sum { in_features = features, in_channels = channels, out_channels = features > 1 and channels or 1 })
  end
  return model:to(nil, args.device)
end

local function medianSeconds(work)
  local times, stop = {}, gann.clock() + args.seconds
  while #times < 7 or gann.clock() < stop do
    local start = gann.clock()
    gann.scope(work)
    times[#times + 1] = gann.clock() - start
  end
  table.sort(times)
  return times[math.ceil(#times / 2)]
end

local function printRow(features, batch)
  local model, x = network(features), gann.randn(batch, features):to(nil, args.device)
  local function score() return model(x):sum():item() end
  local function differentiate()
    model:zeroGradParameters()
    local loss = model(x):sum()
    loss:backward()
    return loss:item()
  end
  local forward, both = medianSeconds(function() gann.noGrad(score) end), medianSeconds(differentiate)
  print(('| %d | %d | %.3g | %.1f | %.3g | %.1f |'):format(features, batch, 1e3 * forward, 1e9 * forward / x:nElement(),
    1e3 * both, 1e9 * both / x:nElement()))
end

print('| Features | Batch | Forward, ms | ns a cell | With gradients, ms | ns a cell |')
print('|---:|---:|---:|---:|---:|---:|')
for _, features in ipairs(SIZES) do gann.scope(printRow, features, FIXED) end
for _, batch in ipairs(SIZES) do gann.scope(printRow, FIXED, batch) end
