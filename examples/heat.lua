-- A physics-informed network: solves the heat equation from the equation alone, with no example of its solution.
--
--   u_t = k u_xx  for x and t in [0, 1],   u(0, t) = u(1, t) = 0,   u(x, 0) = sin(pi x) + sin(3 pi x) / 2
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'

local parser = argparse('heat', 'Solves the heat equation with a physics-informed network.')
parser:option('--points', 'Where the equation is enforced.', '1000'):convert(tonumber)
parser:option('--rounds', 'Rounds of 100 L-BFGS steps.', '10'):convert(tonumber)
parser:option('--seed', 'For the points and the initial weights.', '1'):convert(tonumber)
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()

local DIFFUSIVITY, WIDTH = 0.05, 32
gann.manualSeed(args.seed)

-- Each sine decays at its own rate. Only the final comparison uses this for t > 0.
local function exact(x, t)
  local function wave(n) return gann.sin(x * (n * math.pi)):cmul(gann.exp(t * (-DIFFUSIVITY * (n * math.pi) ^ 2))) end
  return wave(1) + wave(3) * 0.5
end

local network = nn.Sequential(nn.Linear(2, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
network:to('float64', args.device)

-- The network's part vanishes at t = 0 and at both ends, so the initial and boundary values hold exactly.
local function solution(x, t)
  local envelope = gann.cmul(t, gann.cmul(x, 1 - x)) * 4
  return exact(x, t * 0) + gann.cmul(envelope, network(gann.cat(x * 6 - 3, t * 2 - 1, 2)))
end

-- Each row of y depends on its own row of x alone, so the gradient of the sum holds every row's derivative.
local function derivative(y, x) return gann.grad(y:sum(), x, { create_graph = true }) end

local function randomColumn(rows) return gann.rand(rows, 1):to('float64', args.device) end

local x, t = randomColumn(args.points):requiresGrad(), randomColumn(args.points):requiresGrad()
local function objective()
  local u = solution(x, t)
  local residual = derivative(u, t) - derivative(derivative(u, x), x) * DIFFUSIVITY
  local loss = gann.pow(residual, 2):mean()
  loss:backward()
  return loss
end

local optimizer, start = optim.LBFGS(network, { iterations = 100, history = 50, tolerance = 0 }), gann.clock()
for round = 1, args.rounds do
  local loss = optimizer:step(objective)
  print(('step %4d   mean squared residual %.2e   %.1f s'):format(100 * (round - 1), loss, gann.clock() - start))
end

local testX, testT = randomColumn(10000), randomColumn(10000)
local truth = exact(testX, testT)
print(('relative error %.2e'):format((gann.dist(gann.noGrad(solution, testX, testT), truth) / truth:norm()):item()))
