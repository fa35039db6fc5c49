-- Runs a linear layer with steps after it, for the specs of both back ends.
local ffi = require 'ffi'
local core = require 'gann.core'
local gann = require 'gann'

local C = core.C
local steps = {}

local RELU, GELU, TANH = { C.GANN_RECTIFY, 0 }, { C.GANN_GELU }, { C.GANN_TANH }

--- A step is 'add', or a function's code and alpha. `slope` is that of a closing rectifier.
steps.LISTS = {
  { 'add', slope = 0 },
  { RELU, 'add', slope = 0.25 },
  { GELU, 'add' },
  { TANH, 'add', { C.GANN_SILU }, 'add', slope = -0.5 },
  { { C.GANN_RECTIFY, -2 }, 'add' },
  { TANH, 'add', RELU, broadcasts = true },
}

function steps.fusion(list, operand)
  local fusion = ffi.new('gann_linear_fusion', { rectify = list.slope ~= nil, negative_slope = list.slope })
  for i, step in ipairs(list) do
    fusion.after[i - 1] = step == 'add' and { kind = C.GANN_STEP_ADD, operand = operand }
      or { kind = C.GANN_STEP_ACTIVATE, op = step[1], alpha = step[2] }
  end
  return fusion
end

function steps.separately(y, list, operand)
  for _, step in ipairs(list) do y = step == 'add' and y + operand or core.unary(step[1], y, step[2] or 0, 0) end
  return list.slope and core.unary(C.GANN_RECTIFY, y, list.slope, 0) or y
end

--- Leaves about `density` of x's elements, if that is given, and makes the rest zeros.
function steps.thin(x, density)
  if density then gann.noGrad(x.cmul, x, gann.rand(x:size()):lt(density):typeAs(x)) end
end

--- The output, with and without recording, and all gradients. `case` holds the layers, a layer's name and arguments,
--- and the shape of one blade of its input.
function steps.run(case, list, fused, dtype, device)
  local layers, name, arguments, shape = unpack(case)
  local function draw(...) return gann.randn(...):to(dtype or 'float64', device):requiresGrad() end
  gann.manualSeed(1)
  local layer = layers[name](unpack(arguments)):to(dtype or 'float64', device)
  local x = draw(layers.algebra.size * shape[1], unpack(shape, 2))
  steps.thin(x, case.density)
  local size = layer(x):size()
  local operand = list.broadcasts and draw(size[#size]) or draw(size)
  gann.noGrad(function() layer.bias:copy(gann.randn(layer.bias:size())) end)
  local function forward()
    if fused then return layer:product(x, steps.fusion(list, operand)) end
    return steps.separately(layer:product(x), list, operand)
  end
  local y = forward()
  y:backward(draw(size):detach())
  return {
    output = y:detach(), unrecorded = gann.noGrad(forward), x = x:grad(), operand = operand:grad(),
    weight = layer.weight:grad(), bias = layer.bias:grad(),
  }
end

return steps
