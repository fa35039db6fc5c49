-- The norms that take their statistics from each sample, in any algebra.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local initializers = require 'gann.upstride.initializers'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

local C = core.C
local SampleNorm = ffi.typeof('gann_sample_norm')

---@class upstride.Layers
local layers = {}

---@class upstride.SampleNorm: upstride.Layer
---@field gamma? gann.Tensor
---@field beta? gann.Tensor
---@field epsilon number
---@field whiten boolean
---@field _makeGamma function|false
---@field _makeBeta function|false
local Norm = Module.class('upstride.SampleNorm')
fields.fix(Norm, 'whiten', 'axis')

local function begin(self, space, given, defaults)
  defaults.epsilon, defaults.center, defaults.scale, defaults.whiten = 1e-3, true, true, false
  defaults.axis, defaults.beta_initializer, defaults.gamma_initializer = options.NONE, 'zeros', 'ones'
  local chosen = layer.configure(self, space, given, defaults)
  self.epsilon, self.whiten = check.number(self.className .. ': epsilon', chosen.epsilon, 0), chosen.whiten
  self._makeGamma = chosen.scale and initializers.get(chosen.gamma_initializer)
  self._makeBeta = chosen.center and initializers.get(chosen.beta_initializer)
  if chosen.scale or chosen.center then self:deferBuild() end
  return chosen
end

function Norm:sizeOfState(state) return { unpack((self._makeGamma and state.gamma or state.beta):size(), 2) } end

function Norm:build(sizes)
  local shape = { self.blades, unpack(sizes) }
  local function make(initializer) return initializer(shape, sizes[1], sizes[1], self.algebra) end
  if self._makeGamma then
    local gamma = make(self._makeGamma)
    self:addParameter('gamma', self.whiten and layer.triangles(gamma) or gamma)
  end
  if self._makeBeta then self:addParameter('beta', make(self._makeBeta)) end
end

local function settings(self, x)
  self:buildFor(x)
  return SampleNorm(self.whiten and C.GANN_WHITEN or C.GANN_STANDARDIZE, self.blades,
    check.number('epsilon', self.epsilon))
end

--- Normalises each blade of each sample over the last axis, or with `whiten` the blades together. Options: axis,
--- epsilon (1e-3), center, scale, whiten.
---@class upstride.LayerNormalization: upstride.SampleNorm
---@field axis integer[] as Keras counts: the batch is 0, and the last is -1
local LayerNormalization = Module.class('upstride.LayerNormalization', Norm)
layers.LayerNormalization = LayerNormalization

function LayerNormalization:init(space, given)
  local axis, axes = begin(self, space, given, {}).axis, {}
  local hasFormat = given and given.data_format
  errors.check(not (axis and hasFormat), 'LayerNormalization takes axis or data_format, but not both')
  axis = axis or hasFormat and not self.channelsLast and 1 or -1
  for i, each in ipairs(type(axis) == 'table' and check.list('LayerNormalization: axis', axis) or { axis }) do
    axes[i] = check.integer('LayerNormalization: axis', each, 1 - C.GANN_MAX_DIMS, C.GANN_MAX_DIMS - 1)
  end
  errors.check(axes[1], 'LayerNormalization: the list of axes is empty')
  self.axis = axes
end

-- The order of x's axes that puts the normalised ones last, and their sizes.
local function arrange(self, x)
  local count, isNormalised, order, sizes = check.tensor('the input', x):dim(), {}, {}, {}
  for _, axis in ipairs(self.axis) do
    local place = axis < 0 and count + axis + 1 or axis + 1
    errors.check(place > 1 and place <= count and not isNormalised[place],
      'LayerNormalization: the input is %s, so axis %d is the batch, is missing or is given twice', x:size(), axis)
    isNormalised[place] = true
  end
  for axis = 1, count do
    table.insert(order, isNormalised[axis] and axis or axis - #sizes, axis)
    if isNormalised[axis] then sizes[#sizes + 1] = x:size(axis) end
  end
  return order, sizes
end

function LayerNormalization:sizeOfInput(x) return (select(2, arrange(self, x))) end

function LayerNormalization:updateOutput(x)
  local chosen, order, sizes = settings(self, x), arrange(self, x)
  local inverse, moves = {}, false
  for place, axis in ipairs(order) do inverse[axis], moves = place, moves or place ~= axis end
  local y = core.layer_norm(moves and x:permute(unpack(order)) or x, self.gamma, self.beta, sizes, chosen)
  return moves and y:permute(unpack(inverse)) or y
end

--- Normalises each group of a sample's channels over all positions: GroupNormalization(groups, options). There are 32
--- groups by default, and -1 gives one to each channel. The options are LayerNormalization's.
---@class upstride.GroupNormalization: upstride.SampleNorm
local GroupNormalization = Module.class('upstride.GroupNormalization', Norm)
layers.GroupNormalization = GroupNormalization

function GroupNormalization:init(space, groups, given)
  given = layer.leading('groups', groups, given)
  local chosen = begin(self, space, given, { groups = 32 })
  self.groups = chosen.groups == -1 and -1 or check.integer('GroupNormalization: groups', chosen.groups, 1)
  if not chosen.axis then return end
  local isLast = check.choice('GroupNormalization: axis', chosen.axis, { [1] = false, [-1] = true })
  errors.check(isLast == self.channelsLast or not (given and given.data_format),
    'GroupNormalization: axis %d contradicts data_format', chosen.axis)
  self.channelsLast = isLast
end

function GroupNormalization:sizeOfInput(x)
  local axis = layer.channelAxis(self, x)
  return { x:size(axis) }
end

function GroupNormalization:updateOutput(x)
  local groups = self.groups == -1 and self:sizeOfInput(x)[1] or self.groups
  local chosen = settings(self, x)
  return core.group_norm(x, self.gamma, self.beta, groups, self.channelsLast, chosen)
end

return layers
