-- The base of the dense and convolutional layers, in any algebra: y = activation(x W + b). A subclass supplies the
-- product, and this file passes it the work of the layers that fuse with it.
local ffi = require 'ffi'
local check = require 'gann.check'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local invoke = require 'gann.nn.invoke'
local Module = require 'gann.nn.module'

---@class nn.Affine: nn.Module
---@field algebra upstride.Algebra
---@field weight gann.Tensor
---@field bias? gann.Tensor
---@field activation? nn.Module
---@field transposed? boolean its product computes every blade, from every blade
---@field product fun(self: any, x: gann.Tensor, fusion?: ffi.cdata*): gann.Tensor x W + b
local Affine = Module.class('nn.Affine')
fields.rules(Affine).assigned.activation = true

-- Filled anew for each product. No other layer runs between that and the call.
local fused = ffi.new('gann_linear_fusion') --[[@as any]]

--- The activation that the layer applies itself, if any.
---@return nn.Module?
function Affine:ownActivation()
  local activation = self.activation
  if activation and not Module.isModule(activation) then
    check.refuse(self.className .. ': the activation', 'a module', activation)
  end
  return activation
end

function Affine:updateOutput(x)
  self:buildFor(x)
  local y, activation = self:product(x), self:ownActivation()
  if activation then return invoke.child(activation, y) end
  return y
end

fusion.declare(Affine, 'product')

function Affine:addStep(steps, x)
  local blades = self.algebra.size
  if self.transposed or (steps.liftedTo or blades) ~= blades then return false end
  steps.runner, steps.blades = self, blades
  local activation = self:ownActivation()
  if activation and not fusion.join(activation, 'activation', steps, x) then
    steps.closed, steps.unfusedActivation = true, activation
  end
  return true
end

function Affine:runSteps(steps, x)
  self:buildFor(x)
  fused.real_input, fused.real_output = steps.liftedTo ~= nil, steps.realPart == true
  fused.rectify, fused.negative_slope = steps.slope ~= nil, steps.slope or 0
  local y = self:product(x, fused)
  if steps.unfusedActivation then return (invoke.child(steps.unfusedActivation, y)) end
  return y
end

return Affine
