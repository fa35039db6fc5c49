-- Attention with several heads, and its projections.
local check = require 'gann.check'
local errors = require 'gann.errors'
local expect = require 'gann.expect'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local invoke = require 'gann.nn.invoke'
local Linear = require('gann.nn.linear').Linear
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local recording = require 'gann.recording'

---@class nn
local nn = {}

---@class nn.AttentionOptions
---@field causal? boolean step i sees the steps up to i
---@field dropout? number of the attention's weights, in training
---@field bias? boolean true by default
---@field key_size? integer the keys' features; `size` by default
---@field value_size? integer the values' features; `key_size` by default

--- Attention over (batch, time, size). Its input may also be {query, key, value, mask =, lengths =}, where the key
--- defaults to the query, and the value to the key. A mask of three axes is (batch, queries, keys).
---@class nn.MultiHeadAttention: nn.Module
---@field query nn.Linear
---@field key nn.Linear
---@field value nn.Linear
---@field projection nn.Linear of the joined heads
---@overload fun(size: integer, heads: integer, options?: nn.AttentionOptions): nn.MultiHeadAttention
local Attention = Module.class('nn.MultiHeadAttention')
fields.fix(Attention, 'size', 'heads', 'key_size', 'value_size')
nn.MultiHeadAttention = Attention

local NAME = Attention.className
local DEFAULTS = { causal = false, dropout = 0, bias = true, key_size = options.NONE, value_size = options.NONE }
local ROLES = { 'query', 'key', 'value' }

---@param size integer
---@param heads integer
---@param settings? nn.AttentionOptions
function Attention:init(size, heads, settings)
  local chosen = options.read(NAME, settings, DEFAULTS)
  self.size, self.heads = check.integer(NAME .. ': the size', size, 1), check.integer(NAME .. ': heads', heads, 1)
  errors.check(self.size % self.heads == 0, '%s: a size of %d does not make %d heads', NAME, self.size, self.heads)
  self.key_size = check.integer(NAME .. ': key_size', chosen.key_size or self.size, 1)
  self.value_size = check.integer(NAME .. ': value_size', chosen.value_size or self.key_size, 1)
  self.causal, self.dropout = chosen.causal, check.number(NAME .. ': the dropout', chosen.dropout, 0, 1)
  for i, inputs in ipairs { self.size, self.key_size, self.value_size } do
    local deviation = math.sqrt(2 / (inputs + 3 * self.size)) -- Glorot's, for the three as one matrix
    self[ROLES[i]] = Linear(inputs, self.size, chosen.bias):reset(deviation)
  end
  self.projection = Linear(self.size, self.size, chosen.bias)
  for _, linear in ipairs { self.query, self.key, self.value, self.projection } do
    if linear.bias then linear.bias:detach():zero() end
  end
end

-- (batch, steps): whether each step of x is within its row's length.
local function stepsWithin(lengths, x)
  local batch, steps = x:size(1), x:size(2)
  if type(lengths) == 'table' then lengths = gann.DoubleTensor(lengths) end
  lengths = check.tensor(NAME .. ': lengths', lengths):detach():double()
  errors.check(lengths:dim() == 1 and lengths:size(1) == batch, '%s: there must be %d lengths, not %s', NAME, batch,
    lengths:size())
  local isValid = lengths:eq(gann.clamp(gann.floor(lengths), 0, steps))
  if recording.observer then -- a program reads no values, but it does refuse an index of 0
    lengths = gann.cmul(lengths, gann.ones(1):to('float64', lengths:device()):index(1, isValid:long()))
  else
    expect(isValid, lengths, ('%s: lengths must be whole numbers from 0 to %d'):format(NAME, steps))
  end
  return gann.le(gann.range(1, steps):to('float64', x:device()), lengths:to(nil, x:device()):view(batch, 1))
end

local function maskWithin(within, mask)
  within = within:unsqueeze(2):unsqueeze(2)
  if not mask then return within end
  local hidden = mask:isFloating() and -math.huge or 0
  return gann.where(within, mask, gann.full({}, hidden, mask:dtype(), mask:device()))
end

local ENTRIES = { true, true, true, mask = true, lengths = true }

function Attention:updateOutput(input)
  if type(input) ~= 'table' then input = { input } end
  for key in pairs(input) do
    errors.check(ENTRIES[key], '%s: the input must be x or {query, key, value, mask =, lengths =}, with no entry %s',
      NAME, check.show(key))
  end
  local heads, x, within = {}, nil, nil
  for i, role in ipairs(ROLES) do
    x = check.tensor(('%s: the %s'):format(NAME, role), input[i] or x)
    errors.check(x:dim() == 3, '%s: the %s is %s, but must be (batch, time, features)', NAME, role, x:size())
    if i == 2 and input.lengths then within = stepsWithin(input.lengths, x) end
    if within and input[i] and not rawequal(x, input[1]) and x:size(1) == within:size(1)
      and x:size(2) == within:size(2) then
      x = gann.where(within:unsqueeze(3), x, 0) -- NaN in a memory's padding would reach the weights' gradients
    end
    local projected = invoke.child(self[role], x)
    heads[i] = projected:view(x:size(1), x:size(2), self.heads, self.size / self.heads):transpose(2, 3)
  end
  local mask = input.mask
  if mask and check.tensor(NAME .. ': the mask', mask):dim() == 3 then mask = mask:unsqueeze(2) end
  if within then mask = maskWithin(within, mask) end
  local y = gann.attention(heads[1], heads[2], heads[3],
    { causal = self.causal, mask = mask, dropout = self.train and self.dropout or 0 })
  return invoke.child(self.projection, y:transpose(2, 3):reshape(y:size(1), y:size(3), self.size))
end

-- PyTorch stacks the three projections in one tensor, unless their sizes differ.
function Attention.fromPyTorch(_, take)
  local own = { ['projection.weight'] = take('out_proj.weight'), ['projection.bias'] = take('out_proj.bias') }
  local weight, bias = take('in_proj_weight'), take('in_proj_bias')
  for i, role in ipairs(ROLES) do
    own[role .. '.weight'] = weight and weight:chunk(3, 1)[i] or take(role:sub(1, 1) .. '_proj_weight')
    own[role .. '.bias'] = bias and bias:chunk(3, 1)[i]
  end
  return own
end

return nn
