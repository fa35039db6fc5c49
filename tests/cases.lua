-- The list of cases in tests/ops/, which drives every kind of check on operations.
--
-- Each file there returns a table of cases by name. A case is {fn, input...}, and may have the fields
--   layer      makes a module. Its parameters are checked too, and fn is given it first; fn may then be false
--   refuses    the name of an operation in it that has no second derivative
--   tolerance  a factor on the usual tolerances of the comparisons between kernels, for an ill-conditioned case
-- An input is made by cases.normal and its like, or is any function(sizeOf) that returns a float64 or integer tensor.
-- A size may be a letter, which stands for the same random size throughout the case.
local lfs = require 'lfs'
local gann = require 'gann'

local cases = {}

local function maker(fill)
  return function(...)
    local given = { ... }
    return function(sizeOf)
      local sizes = {}
      for axis, size in ipairs(given) do sizes[axis] = sizeOf(size) end
      return fill(gann.full(sizes, 0, 'float64'), sizeOf)
    end
  end
end

cases.normal = maker(function(x) return x:normal() end)
cases.positive = maker(function(x) return x:uniform(0.2, 0.9) end)
cases.mask = maker(function(x) return x:bernoulli(0.5):byte() end)

--- Whole numbers from 1 to `count`, which may be a letter.
function cases.indices(count, ...)
  return maker(function(x, sizeOf) return x:random(1, sizeOf(count)):long() end)(...)
end

--- The case of a layer, from its input, its class and its arguments.
function cases.layer(input, Class, ...)
  local arguments = { ... }
  return { false, input, layer = function() return Class(unpack(arguments)) end }
end

--- Calls fn(name, case) for every case, in order.
function cases.each(fn)
  local all, names = {}, {}
  for file in lfs.dir('tests/ops') do
    local family = file:match('^(.*)%.lua$')
    for name, case in pairs(family and require('tests.ops.' .. family) or {}) do
      names[#names + 1] = family .. ': ' .. name
      all[names[#names]] = case
    end
  end
  table.sort(names)
  for _, name in ipairs(names) do fn(name, all[name]) end
end

--- A case's function, its inputs and its layer, in float64 on the CPU. Letters stand for sizes from 2 to `largest`.
function cases.draw(case, seed, largest)
  math.randomseed(seed)
  gann.manualSeed(seed)
  local sizes, inputs = {}, {}
  local function sizeOf(size)
    sizes[size] = sizes[size] or tonumber(size) or math.random(2, largest)
    return sizes[size]
  end
  for i = 2, #case do inputs[i - 1] = case[i](sizeOf) end
  local layer = case.layer and case.layer(sizeOf):double()
  local function run(module, ...)
    if not module then return (case[1](...)) end
    return case[1] and case[1](module, ...) or module(...)
  end
  if layer then gann.noGrad(run, layer, unpack(inputs)) end -- builds it
  return run, inputs, layer
end

--- The output and every gradient of one pass, by name. `place` copies a tensor to the dtype, device and layout to use.
--- The gradients are computed with create_graph if `recorded`.
function cases.results(run, inputs, layer, place, recorded)
  local placed, subjects, names = {}, {}, {}
  for i, input in ipairs(inputs) do
    placed[i] = place(input)
    if placed[i]:isFloating() then
      subjects[#subjects + 1], names[#names + 1] = placed[i]:requiresGrad(), 'input ' .. i
    end
  end
  if layer then
    local like = place(gann.zeros(1):double())
    layer = layer:clone():to(like:dtype(), like:device())
    for i, x in ipairs(layer:trainable()) do subjects[#subjects + 1], names[#names + 1] = x, 'parameter ' .. i end
  end
  local output = run(layer, unpack(placed))
  local results = { output = output:detach() }
  if not output:isFloating() or #subjects == 0 then return results end
  local seed = gann.range(1, output:nElement()):double():sin():viewAs(output):to(output:dtype(), output:device())
  local gradients = gann.grad(output, subjects, { grad_output = seed, create_graph = recorded })
  for i, gradient in ipairs(gradients) do results['gradient of ' .. names[i]] = gradient:detach() end
  return results
end

--- gann.gradcheck of the given order on a drawn case.
function cases.gradcheck(run, inputs, layer, order)
  local subject = setmetatable({ trainable = function() return layer and layer:trainable() or {} end },
    { __call = function(_, ...) return run(layer, ...) end })
  return gann.gradcheck(subject, inputs, { order = order })
end

return cases
