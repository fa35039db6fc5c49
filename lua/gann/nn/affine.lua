-- The base of the dense and convolutional layers, in any algebra: y = activation(x W + b). A subclass supplies the
-- product, and this file passes it the work of the layers that fuse with it.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local handles = require 'gann.handles'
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

local C = core.C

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
  local blades = not self.transposed and self.algebra.size
  if steps.liftedTo and steps.liftedTo ~= blades then return false end
  steps.runner, steps.blades, steps.after = self, blades, {}
  local activation = self:ownActivation()
  if activation and not fusion.join(activation, 'activation', steps, x) then
    steps.closed, steps.unfusedActivation = true, activation
  end
  return true
end

local function describeSteps(steps)
  ffi.fill(fused, ffi.sizeof(fused))
  fused.real_input, fused.real_output = steps.liftedTo ~= nil, steps.realPart == true
  fused.rectify, fused.negative_slope = steps.slope ~= nil, steps.slope or 0
  for i = 1, #steps.after - (steps.slope and 1 or 0) do
    local from, to = steps.after[i], fused.after[i - 1]
    if from.op then
      to.kind, to.op, to.alpha, to.beta = C.GANN_STEP_ACTIVATE, from.op, from.alpha, from.beta
    else
      to.kind, to.operand = C.GANN_STEP_ADD, steps.residual
    end
  end
  return fused
end

-- The sum layers differ in how they broadcast axes and rows, so those cases are left to them.
local function fitsResidual(steps, x)
  local residual = steps.residual
  return handles.isTensor(x) and handles.isTensor(residual) and x:dim() == residual:dim() and x:dim() > 0
    and x:size(1) * (steps.liftedTo or 1) == residual:size(1)
end

function Affine:runSteps(steps, x)
  self:buildFor(x)
  if steps.sums then
    if not fitsResidual(steps, x) then return nil end
    -- After an error the layers run one by one, so that the right one is named.
    local succeeded, y = pcall(self.product, self, x, describeSteps(steps))
    return succeeded and y or nil
  end
  local y = self:product(x, describeSteps(steps))
  if steps.unfusedActivation then return (invoke.child(steps.unfusedActivation, y)) end
  return y
end

return Affine
