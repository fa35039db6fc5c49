-- The base of the dense and convolutional layers, real and geometric. It finds the work of its
-- neighbours that it can do on the way; a subclass supplies the product.
local ffi = require 'ffi'
local Module = require 'gann.nn.module'

---@class nn.Affine: nn.Module
---@field algebra upstride.Algebra
---@field weight gann.Tensor
---@field bias? gann.Tensor
---@field activation? nn.Module
---@field product fun(self: any, x: gann.Tensor, fusion?: ffi.cdata*): gann.Tensor x W + b
local Affine = Module.class('nn.Affine')

local Fusion = ffi.typeof('gann_linear_fusion')

function Affine:updateOutput(x)
  self:buildFor(x)
  local y = self:product(x)
  return self.activation and self.activation:updateOutput(y) or y
end

local function isFusable(layer) return layer and layer.fuse ~= false end

-- Runs the layer with a rectifier that follows it, and then a conversion that keeps the real blade.
local function runFused(self, x, layers, position, realInput)
  self:buildFor(x)
  local activation, last = self.activation, position
  if activation and not (isFusable(activation) and activation.negativeSlope) then
    return activation:updateOutput(self:product(x, Fusion(realInput))), 1
  end
  if not activation and isFusable(layers[last + 1]) and layers[last + 1].negativeSlope then
    activation, last = layers[last + 1], last + 1
  end
  local follower = layers[last + 1]
  local realOutput = isFusable(follower) and follower.keepsRealBlade == true
    and follower.space.algebra.size == self.algebra.size or false
  local fusion = Fusion(realInput, realOutput, activation ~= nil, activation and activation.negativeSlope or 0)
  return self:product(x, fusion), last - position + (realOutput and 2 or 1)
end

function Affine:fuse(x, layers, position) return runFused(self, x, layers, position, false) end

--- As `fuse`, for an input that holds the real blade alone, the others being zero.
---@param x gann.Tensor
---@param layers nn.Module[]
---@param position integer this layer's
---@return gann.Tensor output, integer count
function Affine:forwardReal(x, layers, position) return runFused(self, x, layers, position, true) end

return Affine
