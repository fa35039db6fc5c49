-- Equivariant attention: the logits are invariant, and the values are mixed as whole multivectors.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local inputs = require 'gann.nn.inputs'
local layer = require 'gann.equivariant.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'

---@class equivariant.Layers
local layers = {}

--- Attention on {q, k, v}, each (blades * batch, tokens, channels). A logit sums the algebra's `dot` over a head's
--- channels, which leaves out the blades with e0. The list may also have `mask`, as for gann.attention, and `scalars`,
--- a real {q, k, v} of (batch, tokens, channels); the output is then {multivectors, scalars}.
--- Options: heads (1), causal (false) and dropout (0).
---@class equivariant.Attention: equivariant.Layer
---@field heads integer
---@field causal boolean
---@field dropout number
---@field _metric {blades: integer[], signs: integer[]} the blades b for which dot(b, b) is not 0, and that sign
layers.Attention = Module.class('equivariant.Attention', layer.Layer)
fields.fix(layers.Attention, 'heads')

---@param space table
---@param given? {heads: integer?, causal: boolean?, dropout: number?}
function layers.Attention:init(space, given)
  layer.Layer.init(self, space)
  local chosen = options.read(self.className, given, { heads = 1, causal = false, dropout = 0 })
  self.heads, self.causal = check.integer(self.className .. ': heads', chosen.heads, 1), chosen.causal
  self.dropout = check.number(self.className .. ': dropout', chosen.dropout, 0, 1)
  local blades, signs = {}, {}
  for blade, name in ipairs(self.algebra.blades) do
    local _, square = self.algebra:unitMultiplier(blade, blade)
    if square ~= 0 then blades[#blades + 1], signs[#signs + 1] = blade, #name % 4 < 2 and square or -square end
  end
  self._metric = { blades = blades, signs = signs }
end

-- From (blades * batch, tokens, channels) to the view (batch, heads, tokens, blades, channels / heads).
local function byHead(self, x, blades)
  local fits = x:dim() == 3 and x:size(1) % blades == 0 and x:size(3) % self.heads == 0
  errors.check(fits, '%s: an input is %s, but must be (%d x batch, tokens, a multiple of %d channels)', self.className,
    x:size(), blades, self.heads)
  local shape = { blades, x:size(1) / blades, x:size(2), self.heads, x:size(3) / self.heads }
  return core.reshape(x, shape):permute(2, 4, 3, 1, 5)
end

-- A head's features as one vector, with its scalars after its multivectors.
local function flatten(self, x, scalars)
  local flat = core.reshape(x, { x:size(1), x:size(2), x:size(3), x:size(4) * x:size(5) })
  if not scalars then return flat end
  return gann.cat({ flat, byHead(self, scalars, 1):select(4, 1) }, 4)
end

local function fromHeads(y, blades)
  local batch, heads, tokens, width = y:size(1), y:size(2), y:size(3), y:size(4) / blades
  local split = core.reshape(y, { batch, heads, tokens, blades, width }):permute(4, 1, 3, 2, 5)
  return core.reshape(split, { blades * batch, tokens, heads * width })
end

local function readInputs(self, first, ...)
  if type(first) ~= 'table' or getmetatable(first) or select('#', ...) > 0 then return { first, ... }, {} end
  local list, named = {}, {}
  for key, value in pairs(first) do (type(key) == 'number' and list or named)[key] = value end
  return list, options.read(self.className .. ': the input', named, { mask = options.TENSOR, scalars = options.NONE })
end

function layers.Attention:updateOutput(...)
  local list, named = readInputs(self, ...)
  local q, k, v = unpack(inputs.tensors(self, 3, list))
  local scalars, blades = named.scalars and inputs.tensors(self, 3, named.scalars) or {}, self.algebra.size
  errors.check(q:isFloating(), '%s: the inputs must be floating, not %s', self.className, q:dtype())
  local kept = gann.LongTensor(self._metric.blades):to(nil, q:device())
  local signs = gann.DoubleTensor(self._metric.signs):to(q:dtype(), q:device()):view(-1, 1)
  q, k, v = byHead(self, q, blades), byHead(self, k, blades), byHead(self, v, blades)
  errors.check(q:size(5) == k:size(5), '%s: q and k must have as many channels as each other', self.className)
  local y = gann.attention(flatten(self, gann.cmul(q:index(4, kept), signs), scalars[1]),
    flatten(self, k:index(4, kept), scalars[2]), flatten(self, v, scalars[3]),
    { mask = named.mask, causal = self.causal, dropout = self.train and self.dropout or 0 })
  if not scalars[3] then return fromHeads(y, blades) end
  local width = blades * v:size(5)
  return { fromHeads(y:narrow(4, 1, width), blades), fromHeads(y:narrow(4, width + 1, y:size(4) - width), 1) }
end

return layers
