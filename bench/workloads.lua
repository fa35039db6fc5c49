-- The benchmark workloads, as a user would write them in gann. pytorch.py has their twins.
-- Prints a line for each: its name, the median milliseconds a step, the parameter count, and the
-- megabytes by which the process's peak memory has passed its idle size.
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'

local parser = require 'argparse'('workloads.lua')
parser:argument('workloads', 'A name, or a shape such as conv:blades=4,channels=7,size=28'):args('+')
parser:option('--device', nil, 'cpu'):choices { 'cpu', 'cuda' }
parser:option('--precision', 'Of float32 products', 'float32'):choices { 'float32', 'tf32', 'bf16' }
parser:option('--threads', nil, '2'):convert(tonumber)
parser:option('--seconds', 'How long to time each workload', '2'):convert(tonumber)
parser:option('--scale', 'Multiplies the batch size', '1'):convert(tonumber)
parser:flag('--serve', 'Time the compiled model, and not a training step')
local args = parser:parse()
local scale = args.scale

local UPTYPES = { 'type0', 'type1', [4] = 'type2', [8] = 'type3' } -- by their number of blades

local function labels(count)
  local classes = {}
  for i = 1, count do classes[i] = i % 10 + 1 end
  return gann.LongTensor(classes)
end

local function cnn(uptype, blades)
  local layers = require('gann.upstride')[uptype]
  local model = nn.Sequential(layers.TF2Upstride())
  for i, width in ipairs { 64, 64, 128, 128, 256 } do
    model:add(layers.Conv2D(width / blades, { 3, 3 }, { padding = 'same' }))
    model:add(layers.BatchNormalization()):add(layers.Activation('relu'))
    if i % 2 == 0 then model:add(layers.MaxPooling2D()) end
  end
  model:add(layers.GlobalAveragePooling2D()):add(layers.Dense(10)):add(layers.Upstride2TF())
  return model, gann.randn(64 * scale, 3, 32, 32), labels(64 * scale), nn.CrossEntropyCriterion()
end

local function treeNet(count)
  local tree = require 'gann.tree'
  local function node(i, size)
    if i > size then return nil end
    return { features = gann.randn(32):totable(), left = node(2 * i, size), right = node(2 * i + 1, size) }
  end
  local trees = {}
  for t = 1, count do trees[t] = node(1, 5 + 2 * (11 * t % 28)) end
  local btcnn = tree.BinaryTreeSequential()
  for _, size in ipairs { { 32, 256 }, { 256, 128 }, { 128, 64 } } do
    btcnn:add(tree.BinaryTreeConv(size[1], size[2])):add(tree.BinaryTreeInstanceNorm(size[2]))
    btcnn:add(tree.BinaryTreeActivation(nn.LeakyReLU()))
  end
  btcnn:add(tree.BinaryTreeAdaptivePooling('max'))
  local fcnn = nn.Sequential(nn.Linear(64, 32), nn.LeakyReLU(), nn.Linear(32, 1))
  return tree.BinaryTreeRegressor(btcnn, fcnn), tree.batch(trees)
end

-- Each returns a model, its input, and for training a target and a criterion.
local workloads = {}
function workloads.real_cnn() return cnn('type0', 1) end
function workloads.complex_cnn() return cnn('type1', 2) end
function workloads.quaternion_cnn() return cnn('type2', 4) end
function workloads.cl3_cnn() return cnn('type3', 8) end

function workloads.quaternion_mlp()
  local layers, model = require('gann.upstride').type2, nn.Sequential()
  for _ = 1, 3 do model:add(layers.Dense(256)):add(layers.Activation('relu')) end
  model:add(layers.Dense(10)):add(layers.Upstride2TF())
  return model, gann.randn(4 * 256 * scale, 256), labels(256 * scale), nn.CrossEntropyCriterion()
end

function workloads.small_mlp()
  local model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
  return model, gann.randn(32 * scale, 64), labels(32 * scale), nn.CrossEntropyCriterion()
end

local function withHoles(x, shape) return x:maskedFill(gann.rand(x:size()):lt(shape.missing or 0), 0 / 0) end

function workloads.spn_stack(shape)
  local spn, channels = require 'gann.spn', shape.channels or 8
  local model = nn.Sequential(spn.Normal { multiplicity = channels, in_features = 1024 })
  for k = 9, 0, -1 do
    model:add(spn.Product { in_features = 2 ^ (k + 1), cardinality = 2 })
    model:add(spn.Sum { in_features = 2 ^ k, in_channels = channels, out_channels = k > 0 and channels or 1 })
  end
  local x = withHoles(gann.randn((shape.batch or 1024) * scale, 1024), shape)
  return model, x, nil, function(logProb) return -logProb:mean() end
end

function workloads.spn_rat(shape)
  local channels, batch = shape.channels or 16, (shape.batch or 256) * scale
  local model = require('gann.spn').RatSpn {
    in_features = 784, depth = 4, repetitions = 10, sums = channels, leaves = channels, classes = 10, leaf = 'Normal',
  }
  return model, withHoles(gann.randn(batch, 784), shape), labels(batch), nn.CrossEntropyCriterion()
end

function workloads.tree_train()
  local model, batch = treeNet(128 * scale)
  return model, batch, gann.randn(128 * scale, 1), nn.MSECriterion()
end

function workloads.tree_score() return treeNet(5 * scale) end

-- Two convolutions of one kind, so that the step holds an input gradient too.
function workloads.conv(shape)
  local layers = require('gann.upstride')[UPTYPES[shape.blades]]
  local function conv()
    local options = { padding = 'same', strides = shape.stride, groups = shape.groups }
    return layers.Conv2D(shape.channels, shape.kernel or 3, options)
  end
  local model = nn.Sequential(conv(), layers.Activation('relu'), conv(), layers.GlobalAveragePooling2D())
  local x = gann.randn(shape.blades * (shape.batch or 32) * scale, shape.size, shape.size, shape.channels)
  return model, x:permute(1, 4, 2, 3), nil, function(y) return y:mean() end
end

-- Two 3x3x3 convolutions of 16 quaternions, which is a real width of 64.
function workloads.quaternion_conv3d()
  local layers = require('gann.upstride').type2
  local function conv() return layers.Conv3D(16, 3, { padding = 'same' }) end
  local model = nn.Sequential(conv(), layers.Activation('relu'), conv(), layers.GlobalAveragePooling3D())
  return model, gann.randn(4 * 2 * scale, 16, 16, 16, 16):permute(1, 5, 2, 3, 4), nil, function(y) return y:mean() end
end

-- A network on the graph API, which regresses on three-channel images. `shape` may replace any of the `defaults`, of
-- which `width` is in real channels. `body` gets the layers, the lifted input, the width in multivectors, and a
-- function that adds a convolution and a batch norm.
local function network(name, defaults, body)
  workloads[name] = function(shape)
    setmetatable(shape, { __index = defaults })
    local layers = require('gann.upstride')[UPTYPES[shape.blades]]
    local function unit(x, filters, kernel, stride)
      local options = { padding = (kernel - 1) / 2, strides = stride, use_bias = false }
      local conv = filters and layers.Conv2D(filters, kernel, options) or layers.DepthwiseConv2D(kernel, options)
      return layers.BatchNormalization()(conv(x))
    end
    local input = nn.Input { 3, shape.size, shape.size }
    local output = body(layers, layers.TF2Upstride()(input), shape.width / shape.blades, unit)
    local model = nn.gModule(input, layers.Upstride2TF()(output))
    local x = gann.randn(shape.batch * scale, 3, shape.size, shape.size)
    return model, x, gann.randn(gann.predict(model, x):size()), nn.MSECriterion()
  end
end

network('resnet', { blades = 4, width = 64, size = 32, batch = 32 }, function(layers, x, width, unit)
  x = nn.ReLU()(unit(x, width, 3))
  for _, stride in ipairs { 1, 1, 2, 1, 2, 1 } do
    width = width * stride
    local branch = unit(nn.ReLU()(unit(x, width, 3, stride)), width, 3)
    x = nn.ReLU()(layers.Add() { branch, stride > 1 and unit(x, width, 1, stride) or x })
  end
  return layers.Dense(10)(layers.GlobalAveragePooling2D()(x))
end)

network('mobilenet', { blades = 4, width = 64, size = 64, batch = 32 }, function(layers, x, width, unit)
  x = nn.ReLU()(unit(x, width, 3, 2))
  for _, filters in ipairs { 2 * width, 4 * width } do
    for _, stride in ipairs { 1, 1, 2 } do x = nn.ReLU()(unit(nn.ReLU()(unit(x, nil, 3, stride)), filters, 1)) end
  end
  return layers.Dense(10)(layers.GlobalAveragePooling2D()(x))
end)

network('unet', { blades = 2, width = 32, size = 64, batch = 16 }, function(layers, x, width, unit)
  local function level(skip, filters, below)
    local y = nn.GELU()(unit(layers.AveragePooling2D()(skip), 2 * filters, 3))
    if below > 0 then y = level(y, 2 * filters, below - 1) end
    y = layers.Conv2DTranspose(filters, 2, { strides = 2 })(y)
    return nn.GELU()(unit(layers.Concatenate() { y, skip }, filters, 3))
  end
  x = nn.GELU()(unit(nn.GELU()(unit(x, width, 3)), width, 3))
  return layers.Conv2D(1, 1, { use_bias = false })(level(x, width, 1))
end)

-- An LSTM with as many inputs as units.
function workloads.lstm(shape)
  local model = require('gann.upstride')[UPTYPES[shape.blades]].LSTM(shape.units, { return_sequences = true })
  local x = gann.randn(shape.blades * shape.batch * scale, shape.steps, shape.units)
  return model, x, nil, function(y) return y:mean() end
end

function workloads.quaternion_lstm() return workloads.lstm { blades = 4, units = 256, batch = 8, steps = 50 } end

-- A transformer's layer, with a norm before attention and before the feed-forward network.
local Encoder = nn.class('Encoder')

function Encoder:init(width, heads, causal)
  self.attend = nn.Sequential(nn.LayerNorm(width), nn.MultiHeadAttention(width, heads, { causal = causal }))
  self.feed = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
end

function Encoder:forward(x)
  x = x + self.attend(x)
  return x + self.feed(x)
end

function workloads.transformer(shape)
  local width, model = shape.width or 256, nn.Sequential()
  for _ = 1, 2 do model:add(Encoder(width, shape.heads or 4, shape.causal == 1)) end
  return model, gann.randn((shape.batch or 8) * scale, shape.steps or 128, width), nil, function(y) return y:mean() end
end

-- The equivariant network of Ruhe et al. (2023), on complete graphs of five nodes.
local E = require('gann.equivariant').euclidean
local NBody = nn.class('NBody')

local function cliffordBlock(width)
  local input = nn.Input()
  local x = E.Gate()(E.Linear(width)(input))
  local right = E.GradeNorm()(E.Linear(width, { use_bias = false })(x))
  local sum = nn.CAddTable() { E.Linear(width)(x), E.Product() { x, right } }
  return nn.gModule({ input }, { E.LayerNorm()(nn.MulConstant(0.5 ^ 0.5)(sum)) })
end

function NBody:init(width)
  local function twoBlocks() return nn.Sequential(cliffordBlock(width), cliffordBlock(width)) end
  self.embed, self.out, self.edges, self.nodes = E.Linear(width), E.Linear(1), {}, {}
  for i = 1, 3 do self.edges[i], self.nodes[i] = twoBlocks(), twoBlocks() end
end

function NBody:forward(graphs)
  local h = self.embed(graphs.features)
  for i = 1, 3 do
    local messages = self.edges[i](gann.cat({ graphs:atSources(h) - graphs:atTargets(h), graphs.edge_features }, 2))
    h = h + self.nodes[i](gann.cat({ h, graphs:mean(messages, 'sources') }, 2))
  end
  return E.algebra:extract(self.out(h), 1)
end

function workloads.nbody(shape)
  local batch = (shape.batch or 100) * scale
  local graphs = E.Graphs {
    nodes = gann.full({ batch }, 5, 'int64'), edges = 'complete',
    features = gann.randn(8 * 5 * batch, 3), edge_features = gann.randn(8 * 20 * batch, 1),
  }
  return NBody(shape.width or 28), graphs, gann.randn(5 * batch, 1, 3), nn.MSECriterion()
end

local function megabytes(field)
  local status = assert(io.open('/proc/self/status'))
  local kilobytes = status:read('*a'):match(field .. ':%s*(%d+)')
  status:close()
  return kilobytes / 1024
end

local function measure(name)
  local kind, shape = name:match('^[%w_]*'), {}
  for key, value in name:gmatch('(%a+)=([%d.]+)') do shape[key] = tonumber(value) end
  gann.manualSeed(1)
  local model, input, target, criterion = assert(workloads[kind], 'unknown workload')(shape)
  if args.device == 'cuda' then
    model:cuda()
    input, target = input:cuda(), target and target:cuda()
  end
  if args.serve then criterion = nil end
  if not criterion then model:evaluate() end
  local served = args.serve and gann.compile(model, input) or model
  local optimizer = criterion and optim.Adam(model, { lr = 1e-4 })

  local result
  local function score() result = served(input):sum():item() end
  local function train()
    optimizer:zeroGrad()
    local loss = criterion(model(input), target)
    loss:backward()
    optimizer:step()
    result = loss:item()
  end
  local work = criterion and train or function() gann.noGrad(score) end

  local function step()
    local start = gann.clock()
    gann.scope(work)
    assert(math.abs(result) < math.huge, 'the result is not finite')
    return gann.clock() - start
  end

  step()
  local firstLoss = result
  step()
  step()
  local times, stop = {}, gann.clock() + args.seconds
  while #times < 5 or gann.clock() < stop do times[#times + 1] = step() end
  assert(not criterion or result < firstLoss, 'the loss did not fall')
  table.sort(times)
  return 1e3 * times[math.ceil(#times / 2)], model:parameterCount()
end

gann.setNumThreads(args.threads)
gann.setPrecision(args.precision)
local idle = megabytes('VmRSS')
for _, name in ipairs(args.workloads) do
  local milliseconds, parameters = measure(name)
  print(('%s %.4f %d %.1f'):format(name, milliseconds, parameters, megabytes('VmHWM') - idle))
end
local declined = args.device == 'cuda' and gann.cuda.fallbacks() or 0
if declined > 0 then io.stderr:write(('cuDNN declined %d convolutions\n'):format(declined)) end
