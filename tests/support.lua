-- What the specs share.
local gann = require 'gann'

local support = {}

local function asDoubles(value)
  if type(value) == 'number' then return gann.full({}, value, 'float64') end
  return gann.isTensor(value) and value:detach():cpu():double() or gann.DoubleTensor(value)
end

local function largestFinite(values)
  local largest = 0
  for _, value in ipairs(values) do
    if math.abs(value) < math.huge then largest = math.max(largest, math.abs(value)) end
  end
  return largest
end

--- Asserts one shape, and that no element differs by more than `tolerance` (1e-6) times the largest expected magnitude,
--- plus `slack`. Where only zeros are expected, the tolerance is absolute. Takes tensors, numbers and nested lists; NaN
--- and infinities must match.
function support.assertClose(expected, actual, tolerance, slack)
  expected, actual = asDoubles(expected), asDoubles(actual)
  if expected:size() ~= actual:size() then
    error(('expected the shape %s, but got %s'):format(expected:size(), actual:size()), 2)
  end
  local want, got = expected:view(-1):totable(), actual:view(-1):totable()
  local scale = largestFinite(want)
  local limit = (tolerance or 1e-6) * (scale > 0 and scale or 1) + (slack or 0)
  for i, a in ipairs(want) do
    local b = got[i]
    if not (a == b or (a ~= a and b ~= b) or math.abs(a - b) <= limit) then
      error(('element %d of %s is %.17g, not %.17g'):format(i, expected:size(), b, a), 2)
    end
  end
end

local ROUNDING = { float32 = 2 ^ -20, float64 = 2 ^ -46 }

--- assertClose on the results of one computation, by name. A result that cancels, as the gradient of a bias before a
--- norm does, is left with the rounding of the others, so each may also differ by a few units in their last place.
function support.assertAllClose(expected, actual, tolerance)
  assert(next(expected), 'there is nothing to compare')
  local largest = 0
  for _, tensor in pairs(expected) do
    if tensor:isFloating() then largest = math.max(largest, largestFinite(asDoubles(tensor):view(-1):totable())) end
  end
  for name, tensor in pairs(expected) do
    local slack = math.min((ROUNDING[tensor:dtype()] or 0) * largest, tolerance or 1e-6)
    local succeeded, message = pcall(support.assertClose, tensor, actual[name], tolerance, slack)
    if not succeeded then error(('%s: %s'):format(name, message), 2) end
  end
end

--- The bytes in use once all garbage is gone. Traces hold on to closures, and each finaliser may free more.
function support.settledBytes()
  jit.flush()
  for _ = 1, 6 do require('gann.handles').collect() end
  return gann.memoryInUse()
end

--- A cached block may serve a request of half its size, so what earlier tests freed would change the bytes in use.
function support.emptyCache()
  support.settledBytes()
  require('gann.core').trim_cache()
end

--- A copy of x that lies in memory in a random order of axes, often with gaps and an odd offset.
function support.scattered(x)
  local order, sizes = {}, {}
  for axis = 1, x:dim() do table.insert(order, math.random(axis), axis) end
  local margin, inverse = math.random(0, 1), {}
  for place, axis in ipairs(order) do sizes[place], inverse[axis] = x:size(axis) + margin, place end
  local view = gann.full(sizes, 0, x:dtype(), x:device()):permute(unpack(inverse))
  for axis = 1, x:dim() do view = view:narrow(axis, 1 + margin, x:size(axis)) end
  return view:copy(x)
end

--- Asserts that fn raises an error that holds each of the given pieces of text, and returns it.
function support.assertRaises(fn, ...)
  local succeeded, message = pcall(fn)
  if succeeded then error('expected an error', 2) end
  for _, text in ipairs { ... } do
    if not tostring(message):find(text, 1, true) then error(('"%s" is not in: %s'):format(text, message), 2) end
  end
  return message
end

--- Standard normal float64 numbers.
function support.randn(...) return gann.zeros(...):double():normal() end

--- Calls fn under {kernels =, threads =, fusion =}, then puts the former settings back.
function support.with(settings, fn, ...)
  local kernels, threads, fusion = gann.getKernels(), gann.getNumThreads(), gann.getFusion()
  gann.setKernels(settings.kernels or kernels)
  gann.setNumThreads(settings.threads or threads)
  if settings.fusion ~= nil then gann.setFusion(settings.fusion) end
  local function restore(succeeded, ...)
    gann.setKernels(kernels)
    gann.setNumThreads(threads)
    gann.setFusion(fusion)
    if not succeeded then error((...), 0) end
    return ...
  end
  return restore(pcall(fn, ...))
end

--- Asserts that fn, which returns a table of tensors, gives the same under every tuned level as
--- under the plain kernels. Each run starts from `seed` (1), on 1 to 3 threads in turn.
function support.assertTunedMatchesPlain(fn, tolerance, seed)
  local function run(kernels, threads)
    gann.manualSeed(seed or 1)
    return support.with({ kernels = kernels, threads = threads }, fn)
  end
  local expected, _, levels = run('plain', 1), gann.getKernels()
  for i = 2, #levels do
    local threads = (i + (seed or 1)) % 3 + 1
    local succeeded, message = pcall(support.assertAllClose, expected, run(levels[i], threads), tolerance)
    if not succeeded then error(('%s, %d threads: %s'):format(levels[i], threads, message), 2) end
  end
end

--- One forward and backward pass with a fixed output gradient. Returns the output, the input's
--- gradient, the parameters' gradients and the state afterwards, by name.
function support.passThrough(model, input)
  model:zeroGradParameters()
  local output = model:forward(input)
  local gradOutput = gann.range(1, output:nElement()):double():sin():viewAs(output):typeAs(output)
  local results = { output = output:detach(), gradInput = model:backward(input, gradOutput) }
  for name, gradient in pairs(model:gradients()) do results['gradient of ' .. name] = gradient:clone() end
  for name, tensor in pairs(model:state()) do results[name] = tensor:detach():clone() end
  return results
end

return support
