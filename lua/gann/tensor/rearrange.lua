-- Moving elements along axes: flips, rolls, margins and windows.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'

local C, axisOf = core.C, base.axis
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

local function asList(what, value) return type(value) == 'table' and check.list(what, value) or { value or false } end

--- A copy with axis `d` reversed, or each of a list of axes.
---@param d integer|integer[]
---@return gann.Tensor
function Tensor:flip(d)
  local axes = {}
  for i, each in ipairs(asList('flip: the axes', d)) do axes[i] = axisOf(self, each or nil) end
  return core.flip(self, axes)
end

--- A copy in which each slice along axis `d` has moved `shift` places on, around the end. Both may be lists. Without
--- an axis, the elements move in row-major order.
---@param shift integer|integer[]
---@param d? integer|integer[]
---@return gann.Tensor
function Tensor:roll(shift, d)
  if not d then return core.reshape(core.roll(core.reshape(self, { -1 }), 0, shift), self:size()) end
  local shifts, axes, x = asList('roll: the shifts', shift), asList('roll: the axes', d), self
  errors.check(#shifts == #axes and #axes > 0, 'roll: needs a shift for each axis, not %d for %d', #shifts, #axes)
  for i = 1, #axes do x = core.roll(x, axisOf(x, axes[i]), shifts[i]) end
  return x
end

--- The C constants for the modes of `gann.pad`.
base.PAD_MODES = {
  zeros = C.GANN_PAD_ZEROS, reflect = C.GANN_PAD_REFLECT, replicate = C.GANN_PAD_REPLICATE,
  circular = C.GANN_PAD_CIRCULAR,
}

--- A copy with margins {{before, after}, ...} on the last axes, in their order. A negative count crops.
---@param x gann.Tensor
---@param margins integer[][]
---@param mode? 'zeros'|'reflect'|'replicate'|'circular' zeros by default
---@return gann.Tensor
function gann.pad(x, margins, mode)
  local before, after, count = {}, {}, core.ndim(x)
  local skipped = count - #check.list('pad: the margins', margins)
  errors.check(skipped >= 0, 'pad: %d margins are too many for a tensor of %d axes', #margins, count)
  for d = 1, count do
    local pair = d > skipped and margins[d - skipped]
    if d > skipped and type(pair) ~= 'table' then check.refuse('pad: a margin', '{before, after}', pair) end
    before[d], after[d] = unpack(check.pair('pad: a margin', pair or 0))
  end
  return core.pad(x, before, after, check.choice('pad: the mode', mode or 'zeros', base.PAD_MODES))
end

--- A view of windows of `size` slices along axis `d`, which start `step` apart. That axis counts the windows, and a
--- new last axis runs within each.
---@param d integer
---@param size integer
---@param step integer
---@return gann.Tensor
function Tensor:unfold(d, size, step) return core.unfold(self, axisOf(self, d), size, step) end

--- Views of the slices along axis `d` (1), without that axis: the inverse of `gann.stack`.
---@param d? integer
---@return gann.Tensor[]
function Tensor:unbind(d)
  local axis, slices = axisOf(self, d or 1), {}
  local count = self:size(axis + 1)
  errors.check(count <= base.MOST_PIECES, 'unbind: over %d pieces', base.MOST_PIECES)
  for i = 1, count do slices[i] = core.select(self, axis, i - 1) end
  return slices
end

gann.flip, gann.roll, gann.unbind = Tensor.flip, Tensor.roll, Tensor.unbind
