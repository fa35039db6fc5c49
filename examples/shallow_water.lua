-- Learns to step shallow water forward in time, with a Clifford Fourier network and its real twin, and draws their
-- rollouts. A state is (3, side, side): the surface's height, then the velocity along the rows and the columns.
local argparse = require 'argparse'
local data = require 'gann.data'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local upstride = require 'gann.upstride'

local parser = argparse('shallow_water', 'Learns generated waves with a Clifford and a real Fourier network.')
parser:option('--runs', 'Simulations to train on.', '64'):convert(tonumber)
parser:option('--frames', 'Frames to predict in each.', '12'):convert(tonumber)
parser:option('--epochs', 'Passes over the frames.', '12'):convert(tonumber)
parser:option('--seed', 'For the waves and the initial weights.', '1'):convert(tonumber)
parser:option('--output', 'The picture to write.', 'shallow_water.png')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()

local SIDE, MODES, WIDTH, BLOCKS, TEST_RUNS = 32, 8, 32, 3, 8
local AMPLITUDE, CORIOLIS, VISCOSITY = 0.1, 1, 0.01 -- on a torus of side 2 pi, with unit depth and gravity
local FRAME_TIME, STEPS_PER_FRAME = 0.3, 4

-- The wavenumbers of gann.rfft's cells, down and across.
local down = ((gann.range(0, SIDE - 1) + SIDE / 2) % SIDE - SIDE / 2):view(SIDE, 1)
local across = gann.range(0, SIDE / 2):view(1, -1)
local squared = gann.cmul(down, down) + gann.cmul(across, across)

local function filtered(re, im, gain) return gann.irfft(gann.cmul(re, gain), gann.cmul(im, gain), { SIDE, SIDE }) end

-- Both first derivatives of each field, and its Laplacian.
local function derivatives(fields)
  local re, im = gann.rfft(fields, { -2, -1 })
  return filtered(-im, re, down), filtered(-im, re, across), filtered(re, im, -squared)
end

-- The rotating shallow-water equations: everything is carried by the flow; the surface falls where the flow
-- diverges; and the flow runs down the surface's slope, and turns.
local function rate(states)
  local dx, dy, laplacian = derivatives(states)
  local height, u, v = unpack(states:split(1, 2))
  local divergence = dx:narrow(2, 2, 1) + dy:narrow(2, 3, 1)
  local forces = gann.cat({
    gann.cmul(-1 - height, divergence), CORIOLIS * v - dx:narrow(2, 1, 1), -CORIOLIS * u - dy:narrow(2, 1, 1),
  }, 2)
  return forces - gann.cmul(u, dx) - gann.cmul(v, dy) + VISCOSITY * laplacian
end

-- One frame, by the Runge-Kutta method.
local function simulate(states)
  local dt = FRAME_TIME / STEPS_PER_FRAME
  for _ = 1, STEPS_PER_FRAME do
    local k1 = rate(states)
    local k2 = rate(states + k1 * (dt / 2))
    local k3 = rate(states + k2 * (dt / 2))
    states = states + (k1 + 2 * (k2 + k3) + rate(states + k3 * dt)) * (dt / 6)
  end
  return states
end

-- (frames + 1, runs, 3, side, side)
local function rollOut(step, first)
  local frames = { first }
  for t = 1, args.frames do frames[t + 1] = gann.scope(step, frames[t]) end
  return gann.stack(frames)
end

-- From smooth random states, in units of their amplitude.
local function generate(runs)
  local re, im = gann.rfft(gann.randn(runs, 3, SIDE, SIDE), { -2, -1 })
  local smooth = filtered(re, im, gann.cmul(gann.exp(squared / -12), squared:gt(0)))
  return rollOut(simulate, smooth * (AMPLITUDE / smooth:std())) / AMPLITUDE
end

-- Each block adds a global spectral convolution to a local linear map.
local function operator(layers, width, outputs)
  local model = nn.Sequential(layers.Conv2D(width, 1))
  for _ = 1, BLOCKS do
    local paths = nn.ConcatTable(layers.Fourier2D(width, MODES, { use_bias = false }), layers.Conv2D(width, 1))
    model:add(paths):add(nn.CAddTable()):add(layers.Activation('gelu'))
  end
  return model:add(layers.Conv2D(outputs, 1))
end

-- In Cl(2,0), a cell's state is one multivector: the height is its scalar, and the velocity its vector.
local CliffordNetwork = nn.class('CliffordNetwork')

function CliffordNetwork:init()
  local plane = upstride.layers(upstride.Algebra { signature = { 2, 0, 0 } })
  self.layers = nn.Sequential(plane.TF2Upstride('stack', { blades = { '', '1', '2' } }), operator(plane, WIDTH / 4, 1),
    plane.Upstride2TF('unstack'))
end

function CliffordNetwork:forward(states) return self.layers(states:unsqueeze(3)):narrow(2, 1, 3):squeeze(3) end

-- Heights (rows, frames, side, side) in blue, white and red, three pixels to a cell.
local function draw(heights)
  local count = heights:size(1) * heights:size(2)
  local cells = heights:reshape(count, 1, SIDE, 1, SIDE, 1):expand(count, 1, SIDE, 3, SIDE, 3)
  local level = cells:reshape(count, 1, 3 * SIDE, 3 * SIDE) / gann.abs(heights[1]):max()
  local colours = gann.cat({ 1 + level, 1 - gann.abs(level), 1 - level }, 2)
  data.saveImageGrid(args.output, colours, { columns = heights:size(2), range = { 0, 1 } })
end

gann.manualSeed(args.seed)
local runs, truth = generate(args.runs), generate(TEST_RUNS)
local before = runs:narrow(1, 1, args.frames):reshape(-1, 3, SIDE, SIDE)
local after = runs:narrow(1, 2, args.frames):reshape(-1, 3, SIDE, SIDE)
local rollouts = { truth }

for _, entry in ipairs { { 'Clifford', CliffordNetwork() }, { 'real', operator(upstride.type0, WIDTH, 3) } } do
  local name, model = unpack(entry)
  if args.device == 'cuda' then model:cuda() end
  gann.fit(model, before, after - before, {
    criterion = nn.MSECriterion(),
    optimizer = optim.Adam(model, { lr = 1e-2 }),
    schedule = optim.oneCycle(),
    batch_size = 8,
    epochs = args.epochs,
  })
  local rollout = rollOut(function(states) return states + gann.predict(model, states) end, truth[1])
  local function errorAt(frame) return 100 * (gann.dist(rollout[frame], truth[frame]) / truth[frame]:norm()):item() end
  print(('%-8s %6d parameters, test error %.1f%% after one frame and %.1f%% after %d'):format(name,
    model:parameterCount(), errorAt(2), errorAt(args.frames + 1), args.frames))
  rollouts[#rollouts + 1] = rollout
end

draw(gann.stack(rollouts)[{ {}, { 1, -1, math.ceil(args.frames / 6) }, 1, 1 }])
print(args.output .. ': the surface over time; from the top, the simulation, the Clifford network and the real one')
