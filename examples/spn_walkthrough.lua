-- A sum-product network of four variables: its layers, then a fit to data with holes, then questions.
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local spn = require 'gann.spn'

local parser = argparse('spn_walkthrough', 'Follows a small sum-product network from its layers to its queries.')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local device = parser:parse().device
gann.manualSeed(1)

local MISSING = 0 / 0

local function rows(list) return gann.Tensor(list):to(nil, device) end

local function show(title, values)
  local cells = {}
  for i, value in ipairs(values:contiguous():view(-1):totable()) do cells[i] = ('%7.2f'):format(value) end
  print(('  %-42s%s'):format(title, table.concat(cells)))
end

local model = nn.Sequential(
  spn.Normal { multiplicity = 2, in_features = 4 },
  spn.Product { in_features = 4, cardinality = 2 },
  spn.Sum { in_features = 2, in_channels = 2, out_channels = 1 },
  spn.Product { in_features = 2, cardinality = 2 }):to(nil, device)

print('1. Layers pass log-probabilities of (rows, scopes, channels). Products join scopes, and sums mix channels.')
local x = gann.rand(3, 4):to(nil, device)
local passed = x
for _, layer in ipairs(model.modules) do
  passed = layer(passed)
  print(('  %-12s gives %s'):format(layer.className, passed:size()))
end
show('log p of three random rows', model(x))

print('\n2. In the data, (x1, x2) is near (-2, -2) or, less often, (2, 2), and (x3, x4) near (0, 5) or (5, 0).')
local count = 4000
local first, second = gann.zeros(count, 1):bernoulli(0.25) * 4 - 2, gann.zeros(count, 1):bernoulli(0.5) * 5
local data = gann.cat({ first, first, second, 5 - second }, 2) + gann.randn(count, 4) * 0.5
data = data:maskedFill(gann.rand(count, 4):lt(0.2), MISSING):to(nil, device)
local history = spn.em(spn.initialize(model, data), data, { epochs = 20 })
print(('  A fifth of its cells are missing. EM raises the mean log p from %.2f to %.2f.')
  :format(history[1].log_likelihood, history[#history].log_likelihood))

print('\n3. Any cell of a question may be missing. Given x1 = 2 and x4 = 5:')
local evidence = rows { { 2, MISSING, MISSING, 5 } }
show('log p(x1 = 2, x4 = 5)', spn.logLikelihood(model, evidence))
show('log p(x2 = 2 | evidence)', spn.conditional(model, rows { { MISSING, 2, MISSING, MISSING } }, evidence))
show('log p(x2 = -2 | evidence)', spn.conditional(model, rows { { MISSING, -2, MISSING, MISSING } }, evidence))
local mean, variance = spn.moments(model, evidence)
show('posterior means', mean)
show('posterior deviations', variance:sqrt())
show('most probable explanation', spn.mpe(model, evidence))
show('a draw', spn.sample(model, evidence))
