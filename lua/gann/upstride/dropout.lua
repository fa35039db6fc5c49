-- Dropout of single blades or of whole multivectors.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

local Dropping = ffi.typeof('gann_dropping')

---@class upstride.Layers
local layers = {}

--- In training, zeroes values at the given rate and scales up the rest: Dropout(rate, {synchronized =}).
--- Each blade is dropped on its own, unless `synchronized` is set.
---@class upstride.Dropout: upstride.Layer
local Dropout = Module.class('upstride.Dropout')
Dropout.wholeChannels = false
layers.Dropout = Dropout

function Dropout:init(space, rate, given)
  local chosen = layer.configure(self, space, layer.leading('rate', rate, given),
    { rate = options.REQUIRED, synchronized = false })
  self.rate, self.synchronized = check.number(self.className .. ': the rate', chosen.rate, 0, 1), chosen.synchronized
end

function Dropout:updateOutput(x)
  if check.number('the rate', self.rate, 0, 1) == 0 or not self.train then return check.tensor('the input', x) end
  local together = self.synchronized and self.blades or 1
  return core.dropout(x, Dropping(self.rate, true, together, self.wholeChannels, self.channelsLast))
end

--- Dropout of a sample's whole channels; the arguments are Dropout's.
layers.SpatialDropout2D = Module.class('upstride.SpatialDropout2D', Dropout)
layers.SpatialDropout2D.wholeChannels = true

return layers
