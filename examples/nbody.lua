-- Predicts where five charged particles will be one time unit later: the n-body task of Satorras et al. (2021).
--
-- The model is a learned integrator. In each of a few rounds the particles fly straight on, and one network for all
-- pairs and rounds adds what each pair's encounter changes. It commutes with rotations, reflections, translations and
-- changes of inertial frame, and it conserves momentum. Several such models are trained, and their answers averaged.
local argparse = require 'argparse'
local E = require('gann.equivariant').euclidean
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'

local parser = argparse('nbody', 'Predicts the motion of charged particles with an equivariant network.')
parser:option('--train', 'A safetensors file of charges (samples, particles), and of positions, velocities and '
  .. 'targets (samples, particles, 3). Without it, the data is simulated.')
parser:option('--test', 'Another such file.')
parser:option('--samples', 'How many to simulate for training. (default: 3000)'):convert(tonumber)
parser:option('--models', 'How many to train and average.', '6'):convert(tonumber)
parser:option('--epochs', 'Passes over the samples, for each model.', '70'):convert(tonumber)
parser:option('--seed', 'For the simulation and the initial weights.', '1'):convert(tonumber)
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()
if (args.train == nil) ~= (args.test == nil) then parser:error('--train and --test go together') end
if args.train and args.samples then parser:error('--samples is for simulated data') end
for _, name in ipairs { 'samples', 'models' } do
  local count = args[name] or 1
  if count < 1 or count % 1 ~= 0 then parser:error(('--%s must be a whole number from 1'):format(name)) end
end

local WIDTH, BATCH = 48, 50
local ROUNDS = { 4, 5, 6 } -- taken in turn, so that the models err in different places
local algebra, cmul = E.algebra, gann.cmul
gann.manualSeed(args.seed)

-- A graph for each sample, with one edge for each pair of particles. An edge's feature is the product of its charges.
local function pairsOf(charges)
  local samples, particles, edges = charges:size(1), charges:size(2), {}
  for first = 0, (samples - 1) * particles, particles do
    for i = 1, particles do
      for j = i + 1, particles do edges[#edges + 1] = { first + i, first + j } end
    end
  end
  local graphs = E.Graphs { nodes = gann.full({ samples }, particles, 'int64'), edges = edges }
  local column = charges:double():view(-1, 1)
  return graphs:withFeatures(nil, cmul(graphs:atSources(column), graphs:atTargets(column)))
end

-- For each pair, its first particle's value less its second's.
local function relative(graphs, x) return graphs:atSources(x) - graphs:atTargets(x) end

-- For each particle, the sum of what acts on it, if each pair's second particle gets the opposite of the first.
local function total(graphs, actions) return graphs:sum(actions, 'sources') - graphs:sum(actions, 'targets') end

-- Coulomb's law, with each component of a force limited to 100, in steps of 0.001. A sample starts at time 3.1.
local function simulate(samples)
  local charges = (gann.zeros(samples, 5):random(2) * 2 - 3):double()
  local graphs, x, v = pairsOf(charges), gann.randn(5 * samples, 3):double(), gann.randn(5 * samples, 3):double()
  v:cdiv(v:norm(2, 2) * 2)
  local function step()
    local offsets = relative(graphs, x)
    local distances = offsets:norm(2, 2)
    local forces = total(graphs, cmul(offsets, gann.cdiv(graphs.edge_features, gann.pow(distances, 3))))
    x:add(0.001, v:add(0.001, forces:clamp(-100, 100)))
  end
  for _ = 1, 3100 do gann.scope(step) end
  local positions, velocities = x:clone(), v:clone()
  for _ = 1, 1000 do gann.scope(step) end
  return { charges = charges, positions = positions, velocities = velocities, targets = x }
end

local function read(path)
  local tensors = gann.loadTensors(path)
  local charges = tensors.charges
  if not charges or charges:dim() ~= 2 or charges:size(1) < 1 or charges:size(2) < 2 then
    parser:error(path .. ' needs charges of (samples, particles), with at least one pair')
  end
  for _, name in ipairs { 'positions', 'velocities', 'targets' } do
    if not tensors[name] or table.concat(tensors[name]:size(), ' ') ~= table.concat(charges:size(), ' ') .. ' 3' then
      parser:error(('%s needs %s of (samples, particles, 3)'):format(path, name))
    end
  end
  return tensors
end

local function graphsOf(tensors)
  local graphs = pairsOf(tensors.charges)
  local x, v = algebra:embed(tensors.positions:view(-1, 3), 1), algebra:embed(tensors.velocities:view(-1, 3), 1)
  return graphs:withFeatures({ x, v }, graphs.edge_features:view(-1)):float(),
    graphs:withFeatures(tensors.targets:view(-1, 3)):float()
end

local function squash(x) return cmul(x, gann.rsqrt(cmul(x, x) + 1)) end

-- What a pair's encounter adds to its first particle's mean velocity during a round, and to its last velocity. Both
-- lie in the plane of the motion, so a real network of invariants weighs two directions that span it.
local Encounter = nn.class('Encounter')

function Encounter:init(duration)
  local last = nn.Linear(WIDTH, 4) -- which starts as a constant force along the offset
  last:loadState { weight = gann.randn(4, WIDTH) / 100, bias = gann.Tensor { 0.5, 0, 1, 0 } }
  self.duration, self.weigh = duration, nn.Sequential(nn.Linear(10, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH),
    nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU(), last)
end

-- The small constants keep each feature smooth through a collision.
function Encounter:forward(offset, velocity, coupling)
  local squaredDistance = algebra:dot(offset, offset) + 0.0025
  local nearness = gann.rsqrt(squaredDistance)
  local along = algebra:scale(offset, nearness)
  local radial = algebra:dot(along, velocity)
  local across, ahead = velocity - algebra:scale(along, radial), gann.add(offset, self.duration, velocity)
  local transverse = algebra:dot(across, across)
  local momentum = cmul(transverse, squaredDistance) -- angular, and squared
  local energy = gann.add(cmul(coupling, nearness), 0.25, algebra:dot(velocity, velocity))

  local sizes = gann.stack({ squaredDistance, momentum + 0.003, algebra:dot(ahead, ahead) + 0.02, transverse + 0.1 }, 1)
  local signed = gann.stack({
    cmul(radial, gann.rsqrt(nearness * 4)), cmul(radial, nearness) * self.duration, energy / 4,
    cmul(coupling, nearness) / 4,
  }, 1)
  local others = gann.stack({ coupling, gann.exp(momentum * -4) * 2 }, 1)
  local features = gann.cat({ gann.log(sizes) / 2 + 0.25, squash(signed) * 2, others }, 1)

  local strength = gann.cdiv(coupling * self.duration, squaredDistance + 0.05)
  local weights = cmul(self.weigh(features:t()):t():contiguous(), strength)
  across = algebra:scale(across, gann.rsqrt(transverse + 1))
  return {
    algebra:scale(along, weights[1]) + algebra:scale(across, weights[2]),
    algebra:scale(along, weights[3]) + algebra:scale(across, weights[4]),
  }
end

local Integrator = nn.class('Integrator')

function Integrator:init(rounds) self.rounds, self.encounter = rounds, Encounter(1 / rounds) end

-- A round takes each pair twice: alone, and then with most of what the other pairs add to its velocity.
function Integrator:forward(graphs)
  local x, v, coupling = graphs.features[1], graphs.features[2], graphs.edge_features
  for _ = 1, self.rounds do
    local offset, velocity = relative(graphs, x), relative(graphs, v)
    local alone = self.encounter(offset, velocity, coupling)[1]
    local others = gann.add(relative(graphs, total(graphs, alone)), -2, alone)
    local mean, last = unpack(self.encounter(offset, gann.add(velocity, 0.8, others), coupling))
    x, v = gann.add(x, 1 / self.rounds, v + total(graphs, mean)), v + total(graphs, last)
  end
  return graphs:withFeatures(algebra:extract(x, 1))
end

-- The mean distance from the targets. Near collisions are chaotic, and would swamp the gradient of the squared error.
local function distance(output, targets)
  return gann.sqrt(gann.pow(output.features - targets.features, 2):sum(2) + 0.001):mean()
end

local samples = args.samples or 3000
local inputs, targets = graphsOf(args.train and read(args.train) or simulate(samples))
local testInputs, testTargets = graphsOf(args.test and read(args.test) or simulate(math.ceil(samples * 2 / 3)))
local function squaredError(positions) return gann.pow(positions - testTargets.features, 2):mean():item() end

local sum, start = 0, gann.clock()
for index = 1, args.models do
  local model = Integrator(ROUNDS[(index - 1) % #ROUNDS + 1]):to(nil, args.device)
  -- The limit is below any gradient's norm, so that a batch with a near collision counts no more than another.
  local optimizer = optim.Adam(model, { lr = 0.01, beta2 = 0.99, clip_norm = 0.01 })
  gann.fit(model, inputs, targets, {
    criterion = distance, optimizer = optimizer, schedule = optim.oneCycle { warmup = 0.1 },
    epochs = args.epochs, batch_size = BATCH, verbose = false,
  })
  local positions = gann.predict(model, testInputs).features:cpu()
  sum = sum + positions
  print(('model %d   alone %.5f   averaged %.5f   %.0f s'):format(index, squaredError(positions),
    squaredError(sum / index), gann.clock() - start))
end
print(('test MSE %.5f'):format(squaredError(sum / args.models)))
