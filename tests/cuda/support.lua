-- What the GPU's specs share. They run on a GPU, or on the simulator under scripts/gpu-simulate.
local gann = require 'gann'
local support = require 'tests.support'

local cuda = {}

local reason
--- Whether there is a device. A spec that needs one starts with: if not cuda.available then return end
cuda.available, reason = gann.cuda.isAvailable()
assert(cuda.available or not os.getenv('GANN_CUDA_LIBRARY'), reason)

--- The simulator's library, if it is the device.
cuda.simulator = (os.getenv('GANN_CUDA_LIBRARY') or ''):match('.*/libgann_simulator%.so$')

--- Its counts and settings.
cuda.controls = cuda.simulator and require 'tests.cuda.controls'

--- How far fn() moves one of those counts.
function cuda.count(name, fn)
  local before = cuda.controls[name]
  fn()
  return tonumber(cuda.controls[name] - before)
end

cuda.REALS = { 'float32', 'float64' }
local TOLERANCES = { float32 = 2e-5, float64 = 1e-12, int64 = 0, uint8 = 0 }

--- Calls fn(trial) for trials 1 to `count`, each with its own seed for Lua's and gann's generators.
function cuda.trials(count, fn)
  for trial = 1, count do
    math.randomseed(trial)
    gann.manualSeed(trial)
    local succeeded, message = pcall(fn, trial)
    if not succeeded then error(('trial %d: %s'):format(trial, message), 2) end
  end
end

--- One of a list's items, at random.
function cuda.pick(list) return list[math.random(#list)] end

--- A list of 1 to `mostAxes` (4) random sizes, with no more than about `mostElements` (2,000) in all.
function cuda.randomShape(mostAxes, mostElements)
  local shape, room = {}, mostElements or 2000
  for axis = math.random(mostAxes or 4), 1, -1 do
    local size = math.random(math.ceil(room ^ (1 / axis)))
    table.insert(shape, math.random(#shape + 1), size)
    room = room / size
  end
  return shape
end

cuda.scattered = support.scattered

local function assertSame(expected, actual, tolerance)
  local byDtype = {}
  for name, tensor in pairs(expected) do
    assert(actual[name]:device() == 'cuda', name .. ' is not on the GPU')
    assert(actual[name]:dtype() == tensor:dtype(), name .. ' has another dtype')
    byDtype[tensor:dtype()] = byDtype[tensor:dtype()] or {}
    byDtype[tensor:dtype()][name] = tensor
  end
  assert(next(byDtype), 'there is nothing to compare')
  for dtype, tensors in pairs(byDtype) do support.assertAllClose(tensors, actual, tolerance or TOLERANCES[dtype]) end
end

-- Runs fn(place) on each device with the same random numbers. `place` copies a tensor to it.
local function onBoth(fn)
  local seed = math.random(2 ^ 30)
  local function run(device)
    math.randomseed(seed)
    gann.manualSeed(seed)
    local results = fn(function(x) return gann.isTensor(x) and x:detach():to(nil, device):clone() or x end, device)
    return gann.isTensor(results) and { results } or results
  end
  return run('cpu'), run('cuda')
end

--- Asserts that fn(...) gives the same tensor, or table of tensors, when the tensors among its
--- arguments are on the GPU. A tolerance may come first; by default it follows each result's dtype.
function cuda.assertMatchesCpu(tolerance, fn, ...)
  if type(tolerance) == 'function' then return cuda.assertMatchesCpu(false, tolerance, fn, ...) end
  local arguments = { ... }
  local expected, actual = onBoth(function(place)
    local placed = {}
    for i, argument in ipairs(arguments) do placed[i] = place(argument) end
    return fn(unpack(placed))
  end)
  assertSame(expected, actual, tolerance)
end

--- Asserts that copies of a model on the two devices agree on the output, on every gradient and on
--- the state after a pass. `input` is a tensor, or anything else with a `to` method.
function cuda.assertModuleMatchesCpu(model, input, tolerance)
  gann.noGrad(function() model(input) end) -- builds the layers that wait for a size
  local expected, actual = onBoth(function(_, device)
    return support.passThrough(model:clone():to(nil, device), input:to(nil, device))
  end)
  assertSame(expected, actual, tolerance)
end

--- Asserts that fn(...) raises on the CPU; that on the GPU it returns, and the next read raises the
--- same words; and that the device works afterwards.
function cuda.assertRaisesAtRead(fn, ...)
  local arguments, placed = { ... }, {}
  for i, argument in ipairs(arguments) do placed[i] = gann.isTensor(argument) and argument:cuda() or argument end
  local words = support.assertRaises(function() fn(unpack(arguments)) end):gsub('^.-:%d+: ', '')
  fn(unpack(placed))
  support.assertRaises(function() return gann.ones(1):cuda():item() end, words)
  assert(gann.ones(3):cuda():sum():item() == 3)
end

--- The model, after it is saved to a file and loaded again, which puts it on the CPU.
function cuda.reloaded(model)
  local path = os.tmpname()
  gann.save(path, model)
  local loaded = gann.load(path)
  os.remove(path)
  return loaded
end

return cuda
