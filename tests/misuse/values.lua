-- The arguments that the sweep draws from: right ones, so that calls get past their first checks,
-- and wrong ones. Each is a function that makes the value anew, with a label for reports.
local data = require 'gann.data'
local equivariant = require 'gann.equivariant'
local file = require 'gann.io.file'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local plans = require 'gann.tree.plans'
local spn = require 'gann.spn'
local tree = require 'gann.tree'
local upstride = require 'gann.upstride'

local PLAN = '{"Plan": {"Node Type": "Result", "Total Cost": 4, "Plan Rows": 9}, "Execution Time": 2}'

local environment = {
  data = data,
  gann = gann, nn = nn, optim = optim, plans = plans, spn = spn, tree = tree, upstride = upstride, math = math,
  equivariant = equivariant, PLAN = PLAN,
}

function environment.runs() return plans.parse(PLAN:rep(2)) end

function environment.circuit()
  return spn.RatSpn { in_features = 4, depth = 1, repetitions = 2, sums = 2, leaves = 2 }
end

function environment.latencyModel() return plans.LatencyModel { channels = { 2 }, networks = 1 } end

function environment.fitted()
  local model = environment.latencyModel()
  model:fit(environment.runs(), { epochs = 1 })
  return model
end

--- The module, after a forward of `shared`.
function environment.used(module) return module, module(environment.shared) end

function environment.released()
  local leaked
  gann.scope(function() leaked = gann.ones(4, 4) end)
  return leaked
end

-- Renews what the arguments of one call share: views of `shared` overlap each other.
local function refresh() environment.shared, environment.node = gann.range(1, 16):view(4, 4), nn.Input() end

local function compile(text)
  local values = {}
  for source in text:gmatch('%s*([^;]*[^;%s])') do
    local make = assert(load('return ' .. source, '=a value', 't', environment))
    values[#values + 1] = { label = source, make = make }
  end
  return values
end

-- Right calls to start from, for the functions to which chance seldom finds one.
local examples = {}
for line in io.lines('tests/misuse/examples.txt') do
  local names, arguments = line:match('^(.-) +<%- (.*)$')
  for name in names:gmatch('%S+') do examples[name] = compile(arguments) end
end

local function writeFiles()
  gann.save('model', nn.Linear(4, 4))
  gann.saveNpy('x.npy', gann.ones(4, 4))
  data.saveImageGrid('x.png', gann.ones(1, 4, 4))
  file.write('x.csv', 'max,same\n1,2\n')
  file.write('x.json', PLAN)
  file.write('x.idx', '\0\0\8\1\0\0\0\1\7')
  file.write('x.t7', '1\n4\n')
  file.write('x.bin', ('\1'):rep(3073))
end

return {
  examples = examples,
  writeFiles = writeFiles,
  refresh = refresh,
  compile = compile,
  numbers = compile [[
    1; 1; 1; 2; 2; 2; 3; 4; 4; 0; -1; -7; 0.5; 2.7; 0/0; math.huge; -math.huge;
    2^24; 2^31 - 1; 2^31; 2^40; 2^53; -2^53; 2^63; 1e300
  ]],
  tensors = compile [[
    gann.rand(4); gann.rand(4, 4); gann.rand(4, 4); gann.rand(4, 2); gann.rand(4, 4, 4); gann.rand(4, 4, 4, 4);
    gann.rand(8, 2, 5, 3); gann.rand(4, 4):double(); gann.rand(4, 4):requiresGrad(); gann.rand(1):sum();
    gann.rand(1, 1, 1, 1, 1, 1, 1, 1); gann.rand(4, 4):t(); gann.rand(4, 4, 4, 8):narrow(4, 2, 4):permute(4, 1, 3, 2);
    gann.rand(4):expand(4, 4); gann.rand(1):expand(4, 4, 4, 4); shared; shared:t(); shared[2]; shared:narrow(1, 2, 2);
    gann.rand(0); gann.rand(0, 4); gann.rand(4, 0); gann.rand(0, 4, 4, 4); gann.rand(4, 0, 4, 4); gann.rand(4, 4, 0, 4);
    gann.full({4, 4}, 0/0); gann.full({4, 4}, math.huge); gann.full({4, 4}, -1e30); gann.rand(4, 4):round(); released();
    gann.LongTensor{1, 2, 2, 1}; gann.LongTensor{0, -1, 2^40, 5}; gann.LongTensor(4, 4):random(4);
    gann.LongTensor{{{{1, 2, 3}, {2, 0, 0}, {3, 4, 0}, {4, 0, 0}}}}:expand(4, 1, 4, 3);
    gann.ByteTensor(4, 4):bernoulli()
  ]],
  others = compile [[
    nil; nil; true; false; ''; 'nonsense'; 'same'; 'max'; 'relu'; {}; {1, 2}; {2, 2}; {3, 0, 0}; {-1, 0/0};
    {2^40, 2^40}; {2^24, 2^24}; {{}}; {{4, 1, -2}}; {{2^24, 1}}; {{}, gann.LongTensor{1, 4}};
    {'x'}; {gann.rand(4, 4), gann.rand(4, 4)}; {gann.rand(4, 4), 2};
    {{features = {1, 2, 3, 4}}}; function() end; function(x) return x end; nn.Linear(4, 4);
    nn.ReLU(); nn.MSECriterion(); nn.Input{4};
    upstride.Algebra{signature = {0, 2, 0}}; tree.batch{{features = {1, 2, 3, 4}, left = {features = {4, 3, 2, 1}}}};
    circuit(); runs(); 'float64'; 'cpu'; 'model'; 'x.npy'; 'x.csv'; 'x.png'
  ]],
  --- Whose methods are called.
  objects = compile [[
    nn.Linear(4, 4); nn.Sequential(nn.Linear(4, 4), nn.BatchNormalization(4)); upstride.type2.Dense(2); circuit();
    nn.View(4); nn.SpatialAveragePooling(2, 2); nn.CrossEntropyCriterion(); nn.ParallelCriterion();
    optim.Adam(nn.Linear(4, 4)); upstride.type2.algebra; latencyModel();
    optim.LBFGS(nn.Linear(4, 4)); optim.Average(nn.Linear(4, 4)); optim.plateau(); gann.Log('log');
    gann.Timer(); optim.ConfusionMatrix(4);
    equivariant.projective.Graphs{nodes = {2, 2}, edges = 'complete', features = gann.rand(4, 4)};
    spn.TableModel{trees = 1, epochs = 1}:fit(data.table{a = {1, 2}, b = {'x', 'y'}});
    nn.LSTM(4, 4); upstride.type2.Bidirectional(upstride.type2.GRU(2))
  ]],
}
