local cases = require 'tests.cases'
local nn = require 'gann.nn'
local steps = require 'tests.steps'
local upstride = require 'gann.upstride'

local complex, quaternion = upstride.type1, upstride.type2
local degenerate = upstride.layers(upstride.Algebra { signature = { 1, 0, 1 } })
local layer, normal = cases.layer, cases.normal

local function realAtBothEnds()
  return nn.Sequential(quaternion.TF2Upstride(), quaternion.Conv1D(2, 2), nn.LeakyReLU(0.3), quaternion.Conv1D(2, 1),
    quaternion.Upstride2TF())
end

local list = {
  Linear = layer(normal('a', 5), nn.Linear, 5, 3),
  Dense = layer(normal(8, 'a'), quaternion.Dense, 3),
  Conv2D = layer(normal(4, 2, 'a', 'b'), complex.Conv2D, 2, { 3, 3 }, { padding = 'same' }),
  Conv2DTranspose = layer(normal(4, 2, 'a', 3), complex.Conv2DTranspose, 2, { 2, 3 }),
  Conv3D = layer(normal(2, 2, 'a', 2, 2), complex.Conv3D, 2, 2, { padding = 'same', groups = 2 }),
  Conv3DTranspose = layer(normal(2, 1, 'a', 1, 2), complex.Conv3DTranspose, 2, 2, { strides = { 2, 1, 1 } }),
  DepthwiseConv2D = layer(normal(2, 'a', 3, 3), complex.DepthwiseConv2D, 2, { depth_multiplier = 2 }),
  ['Conv1D with circular padding'] = layer(normal(4, 2, 'a'), degenerate.Conv1D, 2, 3,
    { padding = 'same', padding_mode = 'circular', strides = 2 }),
  ['Conv1DTranspose with a reflected input'] = layer(normal(4, 2, 'a'), degenerate.Conv1DTranspose, 2, 3,
    { padding = 'same', padding_mode = 'reflect', strides = 2 }),
  ['real blades at both ends'] = layer(normal(2, 2, 'a'), realAtBothEnds),
}

for n, after in ipairs(steps.LISTS) do
  local function run(dense, x, operand)
    dense:buildFor(x)
    return dense:product(x, steps.fusion(after, operand))
  end
  list['steps ' .. n] = {
    run, normal(4, 'a'), after.broadcasts and normal(3) or normal(4, 3), layer = function() return complex.Dense(3) end,
  }
end

return list
