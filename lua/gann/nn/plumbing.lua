-- Torch7's small layers: embeddings, scales and offsets.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'

---@class nn
local nn = {}

local function checked(x) return check.tensor('the input', x) end

--- A learned vector for each index from 1 to `count`: (...) becomes (..., size). The row `paddingValue` never learns.
nn.LookupTable = Module.class('nn.LookupTable')

---@param count integer
---@param size integer
---@param paddingValue? integer
---@param surplus? any
function nn.LookupTable:init(count, size, paddingValue, surplus)
  errors.check(not surplus, 'nn.LookupTable: takes no maxNorm; follow it with nn.Normalize')
  check.integer('nn.LookupTable: the number of indices', count, 1)
  self.paddingValue = check.integer('nn.LookupTable: the padding value', paddingValue or 0, 0, count)
  self:addParameter('weight', gann.randn(count, check.integer('nn.LookupTable: the size', size, 1)))
end

function nn.LookupTable:updateOutput(x)
  self:buildFor(x)
  local indices = checked(x):detach():view(-1):long()
  errors.check(not x:isFloating() or indices:typeAs(x):equal(x:view(-1)), 'nn.LookupTable: an index is no whole number')
  local rows, shape = self.weight:index(1, indices), x:size()
  if self.paddingValue > 0 then rows = gann.where(indices:eq(self.paddingValue):unsqueeze(2), rows:detach(), rows) end
  shape[#shape + 1] = self.weight:size(2)
  return rows:view(shape)
end

---@return any
local function withConstant(name, combine)
  local Class = Module.class('nn.' .. name)
  function Class:init(constant, inplace)
    check.inplace(self, inplace)
    self.constant = check.number(self.className .. ': the constant', constant)
  end
  function Class:updateOutput(x) return combine(checked(x), self.constant) end
  return Class
end

--- x + constant.
nn.AddConstant = withConstant('AddConstant', gann.add)
--- constant x.
nn.MulConstant = withConstant('MulConstant', gann.cmul)
fusion.declare(nn.MulConstant, 'scale')

function nn.MulConstant:addStep(steps, _)
  steps.factor = self.constant
  return type(steps.factor) == 'number'
end

--- x to a constant power.
nn.Power = withConstant('Power', gann.pow)

--- x limited to a range: Clamp(low, high).
nn.Clamp = Module.class('nn.Clamp', require('gann.nn.activations').HardTanh)

-- A learned tensor that broadcasts to the input, and starts uniform within 1 / sqrt(its size).
---@return any
local function withParameter(name, field, combine)
  local Class = Module.class('nn.' .. name)
  function Class:init(...)
    local values = gann.zeros(base.sizes(...))
    local bound = math.max(values:nElement(), 1) ^ -0.5
    self:addParameter(field, values:uniform(-bound, bound))
  end
  function Class:updateOutput(x)
    self:buildFor(x)
    return combine(checked(x), self[field]:expandAs(x))
  end
  return Class
end

--- Multiplies by a learned `weight` of the given sizes, which broadcasts.
nn.CMul = withParameter('CMul', 'weight', gann.cmul)
--- Adds a learned `bias` of the given sizes, which broadcasts.
nn.CAdd = withParameter('CAdd', 'bias', gann.add)

--- A leaky ReLU that learns its slope: one for each of `channels` on axis 2, or by default one for all.
nn.PReLU = Module.class('nn.PReLU')

---@param channels? integer
function nn.PReLU:init(channels)
  local count = math.max(check.integer('nn.PReLU: the channels', channels or 0, 0), 1)
  self:addParameter('weight', gann.full({ count }, 0.25))
end

function nn.PReLU:updateOutput(x)
  self:buildFor(x)
  local shape = { self.weight:nElement() }
  for axis = 3, checked(x):dim() do shape[axis - 1] = 1 end
  local slopes = self.weight:view(shape)
  slopes:expandAs(x) -- which refuses an input with other channels
  return core.binary(core.C.GANN_LEAK, x, slopes, 1)
end

--- Scales each vector on the last axis to a p-norm of 1: Normalize(p, eps). A norm counts as at least eps.
nn.Normalize = Module.class('nn.Normalize')

---@param p? number 2 by default
---@param eps? number 1e-10 by default
---@param addsEps? boolean adds eps to the sum of powers instead, as Torch7 does
function nn.Normalize:init(p, eps, addsEps)
  self.p, self.eps = check.type('nn.Normalize: p', p or 2, 'number'), check.number('nn.Normalize: eps', eps or 1e-10, 0)
  self.addsEps = check.flag('nn.Normalize: addsEps', addsEps)
  errors.check(self.p > 0, 'nn.Normalize: p must be above 0')
end

function nn.Normalize:updateOutput(x)
  local norms, p = checked(x):norm(self.p, -1), self.p
  if not self.addsEps then return gann.cdiv(x, gann.clamp(norms, self.eps, math.huge)) end
  return gann.cdiv(x, p == math.huge and norms + self.eps or (norms ^ p + self.eps) ^ (1 / p))
end

return nn
