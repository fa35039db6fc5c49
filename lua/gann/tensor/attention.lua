-- Scaled dot-product attention.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local options = require 'gann.options'

---@class gann
local gann = base.gann

local AttentionOptions = ffi.typeof('gann_attention_options')
local DEFAULTS = { causal = false, mask = options.TENSOR, dropout = 0, scale = options.TENSOR }

--- softmax(q k^T / sqrt(width)) v, on (batch, heads, time, width), in memory that is linear in the length. A floating
--- mask is added to the scores; any other hides the keys where it is 0.
---@param q gann.Tensor
---@param k gann.Tensor
---@param v gann.Tensor
---@param settings? {causal: boolean?, mask: gann.Tensor?, dropout: number?, scale: (number|gann.Tensor)?}
---@return gann.Tensor
function gann.attention(q, k, v, settings)
  local chosen = options.read('attention', settings, DEFAULTS)
  if base.isLearned(chosen.scale) then q, chosen.scale = gann.cmul(q, chosen.scale), 1 end
  local scale = type(chosen.scale) ~= 'nil' and check.number('attention: the scale', chosen.scale)
  errors.check(scale ~= 0, 'attention: the scale must not be 0')
  return core.attention(q, k, v, chosen.mask,
    AttentionOptions(chosen.causal, check.number('attention: the dropout', chosen.dropout, 0, 1), scale or 0))
end
