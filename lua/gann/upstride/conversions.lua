-- Between real tensors, with one sample a row, and multivectors with their blades stacked on the batch axis.
local activation = require 'gann.upstride.activation'
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local Container = require 'gann.nn.container'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local invoke = require 'gann.nn.invoke'
local layer = require 'gann.upstride.layer'
local linear = require 'gann.upstride.linear'
local Module = require 'gann.nn.module'
local norms = require 'gann.upstride.norms'
local options = require 'gann.options'

---@class upstride.Layers
local layers = {}

local function readStrategy(self, chosen, strategies)
  check.choice(self.className .. ': the strategy', chosen.strategy, strategies)
  return chosen.strategy == 'default' and 'basic' or chosen.strategy
end

-- Stacks the parts as the blades at `self.places`, with zeros in the others.
local function stackParts(self, parts)
  local zeros, blades = gann.full({}, 0, parts[1]:dtype(), parts[1]:device()):expandAs(parts[1]), {}
  for blade = 1, self.blades do blades[blade] = zeros end
  for i, part in ipairs(parts) do blades[self.places[i]] = part end
  return gann.cat(blades, 1)
end

local function checkPartCount(self, x, axis)
  if x:size(axis) ~= #self.places then
    errors.raise("TF2Upstride: the input is %s, but the strategy '%s' needs %d values on axis %d", x:size(),
      self.strategy, #self.places, axis)
  end
end

local LIFTS = {}

function LIFTS.basic(self, x)
  local before, after = {}, {}
  for axis = 1, x:dim() do before[axis], after[axis] = 0, 0 end
  after[1] = (self.blades - 1) * x:size(1)
  return self.blades > 1 and core.pad(x, before, after, core.C.GANN_PAD_ZEROS) or x
end
LIFTS.default = LIFTS.basic

function LIFTS.learned(self, x)
  if self.blades == 1 then return x end
  self:buildFor(x)
  local imaginary = invoke.child(self.block, x):chunk(self.blades - 1, layer.channelAxis(self, x))
  return gann.cat({ x, unpack(imaginary) }, 1)
end

function LIFTS.rgb(self, x)
  local axis = layer.channelAxis(self, x)
  checkPartCount(self, x, axis)
  return stackParts(self, x:split(1, axis))
end

function LIFTS.stack(self, x)
  checkPartCount(self, x, 2)
  local parts = {}
  for i = 1, #self.places do parts[i] = x:select(2, i) end
  return stackParts(self, parts)
end

-- The positions of the blades that a lift fills.
local function placesOf(self, names)
  local algebra, places = self.algebra, {}
  if not names and self.strategy == 'rgb' then
    errors.check(algebra.size >= 4, "TF2Upstride: 'rgb' needs 3 imaginary blades, not %d", algebra.size - 1)
    return { 2, 3, 4 }
  end
  local unused = {}
  for position, name in ipairs(algebra.blades) do unused[name] = position end
  for i, name in ipairs(check.list('TF2Upstride: blades', names or algebra.blades)) do
    places[i], unused[name] = check.choice('TF2Upstride: a blade', name, unused), nil
  end
  errors.check(#places > 0, 'TF2Upstride: the list of blades is empty')
  return places
end

--- Lifts real data to multivectors: TF2Upstride(strategy). 'basic' fills the real blade, 'learned' learns the
--- others, 'rgb' puts three channels into i, j and k, and 'stack' takes data with its blades on axis 2.
---@class upstride.TF2Upstride: upstride.Layer
---@field block? nn.Module the network of the strategy 'learned'
local TF2Upstride = Module.class('upstride.TF2Upstride')
fields.fix(TF2Upstride, 'strategy', 'places')
layers.TF2Upstride = TF2Upstride
TF2Upstride.lifts = true -- so gann.fit takes each row of its input for a sample

function TF2Upstride:init(space, strategy, given)
  local chosen = layer.configure(self, space, layer.leading('strategy', strategy, given),
    { strategy = 'basic', blades = options.NONE })
  self.strategy = readStrategy(self, chosen, LIFTS)
  if self.strategy == 'rgb' or self.strategy == 'stack' then
    self.places = placesOf(self, chosen.blades)
  else
    errors.check(not chosen.blades, "TF2Upstride: only the strategies 'rgb' and 'stack' take blades")
  end
  if self.strategy == 'learned' and self.blades > 1 then self:deferBuild() end
end

function TF2Upstride:sizeOfInput(x) return { channels = x:size(layer.channelAxis(self, x)), axes = x:dim() } end

function TF2Upstride.sizeOfState(_, state)
  local weight = state['block.3.weight']
  return { channels = weight:size(3), axes = weight:dim() - 1 }
end

-- Two rounds of batch norm, ReLU and a real convolution. The output's channels hold all the imaginary blades.
function TF2Upstride:build(size)
  local real = { algebra = Algebra.REAL, data_format = self.channelsLast and 'channels_last' or 'channels_first' }
  check.integer("TF2Upstride: for the strategy 'learned', the input's number of axes", size.axes, 2, 5)
  local block, width = Container.Sequential(), (self.blades - 1) * size.channels
  for _ = 1, 2 do
    block:add(norms.BatchNormalization(real)):add(activation.Activation(real, 'relu'))
    local Convolution = linear[('Conv%dD'):format(size.axes - 2)]
    block:add(size.axes == 2 and linear.Dense(real, width) or Convolution(real, width, 3, { padding = 'same' }))
  end
  self.block = block:to(self._dtype, self._device)
  if not self.train then block:evaluate() end
  if self.frozen then block:freeze() end
end

function TF2Upstride:updateOutput(x) return LIFTS[self.strategy](self, check.tensor('the input', x)) end

fusion.declare(TF2Upstride, 'lift')

function TF2Upstride:addStep(steps, _)
  steps.liftedTo = self.blades
  return self.strategy == 'basic'
end

-- Each takes the layer, its input, and the input's view as (blades, batch, ...).
local PROJECTIONS = {}

function PROJECTIONS.basic(_, x, blades) return x:narrow(1, 1, blades:size(2)) end
PROJECTIONS.default = PROJECTIONS.basic

function PROJECTIONS.concat(self, x, blades)
  local parts, batch = {}, blades:size(2)
  for blade = 1, self.blades do parts[blade] = x:narrow(1, (blade - 1) * batch + 1, batch) end
  return gann.cat(parts, layer.channelAxis(self, x))
end

function PROJECTIONS.max_pool(_, _, blades) return (blades:max(1)):squeeze(1) end

function PROJECTIONS.avg_pool(_, _, blades) return blades:mean(1):squeeze(1) end

function PROJECTIONS.modulus(self, x) return core.modulus(x, self.blades, self.channelsLast) end

function PROJECTIONS.unstack(_, _, blades) return blades:transpose(1, 2) end

--- Turns multivectors into real data: Upstride2TF(strategy). 'basic' keeps the real blade; the others are 'concat',
--- 'max_pool', 'avg_pool', 'modulus', and 'unstack', which puts the blades on axis 2.
---@class upstride.Upstride2TF: upstride.Layer
local Upstride2TF = Module.class('upstride.Upstride2TF')
layers.Upstride2TF = Upstride2TF

function Upstride2TF:init(space, strategy, given)
  local chosen = layer.configure(self, space, layer.leading('strategy', strategy, given), { strategy = 'basic' })
  self.strategy = readStrategy(self, chosen, PROJECTIONS)
end

function Upstride2TF:updateOutput(x)
  local project = check.choice('Upstride2TF: the strategy', self.strategy, PROJECTIONS)
  return project(self, x, core.split_blades(x, self.blades, 'Upstride2TF'))
end

fusion.declare(Upstride2TF, 'realPart')

function Upstride2TF:addStep(steps, _)
  steps.realPart = self.strategy == 'basic' and steps.blades == self.blades and not steps.sums
  return steps.realPart
end

return layers
