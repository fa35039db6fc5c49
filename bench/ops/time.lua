-- gann's side of the `run` script beside this file. It prints lines of JSON.
local gann = require 'gann'
local json = require 'gann.io.json'
local nn = require 'gann.nn'

local parser = require 'argparse'('time.lua')
parser:flag('--list', 'Print the jobs, and then the operations that have none')
parser:option('--folder', 'Holds the inputs, and the names of the jobs to time')
parser:option('--seconds', 'How long to time each job'):convert(tonumber)
parser:option('--threads', nil, '2'):convert(tonumber)
local args = parser:parse()

local here = arg[0]:match('^(.*)/') or '.'
local cases = dofile(here .. '/cases.lua')
local jobs, exempt = cases.read(here)

if args.list then
  for _, job in ipairs(jobs) do print(json.encode(job)) end
  print(json.encode { uncovered = table.concat(cases.uncovered(jobs, exempt), ' ') })
  return
end

gann.setNumThreads(args.threads)
local values = gann.loadTensors(args.folder .. '/inputs')

-- The same values, with the last two axes exchanged in memory, or as every other element.
local function strided(x)
  if x:dim() > 1 then return x:transpose(-1, -2):clone():transpose(-1, -2) end
  return gann.stack({ x, x }, 2):contiguous():select(2, 1)
end

local waves = gann.DoubleTensor(0)

local function cosines(count)
  if count > waves:size(1) then waves = gann.range(1, count, 1, 'float64'):cos() end
  return waves:narrow(1, 1, count)
end

-- Two numbers that stand for a result: its product with a fixed vector, and its norm.
local function fingerprint(x)
  if not gann.isTensor(x) then x = gann.DoubleTensor { x == true and 1 or x or 0 } end
  x = x:detach():double():reshape(x:nElement()):clone()
  x:maskedFill(x:isinf(), 0)
  return { x:dot(cosines(x:nElement())):item(), x:norm():item() }
end

-- A step of under QUICK seconds is repeated between two readings of the clock, as in `run`.
local QUICK, REPEATS = 2e-5, 20

local function median(sample)
  local times, stop = {}, gann.clock() + args.seconds
  while #times < 3 or gann.clock() < stop do times[#times + 1] = sample() end
  table.sort(times)
  return times[math.ceil(#times / 2)]
end

local function measure(job)
  local names, leaves, layers = setmetatable({ gann = gann, nn = nn }, { __index = _G }), {}, {}
  for letter, size in pairs(job.sizes) do names[letter] = size end
  for name, key in pairs(job.inputs) do
    names[name] = job.strided and strided(values[key]) or values[key]:clone()
    if job.backward and names[name]:isFloating() then leaves[#leaves + 1] = name end
  end
  table.sort(leaves)
  for _, name in ipairs(leaves) do names[name]:requiresGrad() end
  function names.layer(class, ...)
    layers[class] = layers[class] or class(...)
    return layers[class]
  end

  local fn = setfenv(assert(loadstring('return (' .. job.lua .. ')')), names)
  local result = fn()
  local seed = job.backward and cosines(result:nElement()):view(result:size()):typeAs(result)
  if seed then result:backward(seed) end
  local fingerprints = { fingerprint(result) }
  for i, name in ipairs(leaves) do fingerprints[i + 1] = fingerprint(names[name]:grad()) end
  local repeats = 1
  local function steps()
    for _ = 1, repeats do
      local y = fn()
      if seed then y:backward(seed) end
    end
  end
  local function seconds()
    local start = gann.clock()
    gann.scope(steps)
    return gann.clock() - start
  end
  -- Memory is then in gann's cache, and LuaJIT has compiled what a quick case runs.
  local least = math.min(seconds(), seconds())
  for _ = 1, least < 10 * QUICK and 30 or 0 do least = math.min(least, seconds()) end
  if least < QUICK then repeats = REPEATS end
  for _ = 1, repeats > 1 and 100 or 0 do seconds() end
  return { ms = 1e3 * median(seconds) / repeats, fingerprints = fingerprints }
end

local byName = {}
for _, job in ipairs(jobs) do
  assert(not byName[job.name], 'two cases are called ' .. job.name)
  byName[job.name] = job
end
for name in io.lines(args.folder .. '/names') do
  local succeeded, line = pcall(function() return json.encode(measure(byName[name])) end)
  print(succeeded and line or json.encode { error = tostring(line) })
  collectgarbage()
  jit.flush()
end
