-- What the specs share.
local gann = require 'gann'

local support = {}

local function asDoubles(value)
  if type(value) == 'number' then return gann.full({}, value, 'float64') end
  return gann.isTensor(value) and value:detach():cpu():double() or gann.DoubleTensor(value)
end

--- Asserts one shape, and that no element differs by more than `tolerance` (1e-6) times the largest
--- expected magnitude, or 1. Takes tensors, numbers and nested lists; NaN and infinities must match.
function support.assertClose(expected, actual, tolerance)
  expected, actual = asDoubles(expected), asDoubles(actual)
  if expected:size() ~= actual:size() then
    error(('expected the shape %s, but got %s'):format(expected:size(), actual:size()), 2)
  end
  local want, got, scale = expected:view(-1):totable(), actual:view(-1):totable(), 1
  for _, value in ipairs(want) do
    if math.abs(value) < math.huge then scale = math.max(scale, math.abs(value)) end
  end
  for i, a in ipairs(want) do
    local b = got[i]
    if not (a == b or (a ~= a and b ~= b) or math.abs(a - b) <= (tolerance or 1e-6) * scale) then
      error(('element %d of %s is %.17g, not %.17g'):format(i, expected:size(), b, a), 2)
    end
  end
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
  assert(next(expected), 'there is nothing to compare')
  for i = 2, #levels do
    local threads = (i + (seed or 1)) % 3 + 1
    local actual = run(levels[i], threads)
    for name, tensor in pairs(expected) do
      local succeeded, message = pcall(support.assertClose, tensor, actual[name], tolerance)
      if not succeeded then error(('%s (%s, %d threads): %s'):format(name, levels[i], threads, message), 2) end
    end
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
