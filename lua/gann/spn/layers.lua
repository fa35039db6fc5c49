-- Products and sums. They take and give log-probabilities of shape (batch, scopes, channels).
local C = require('gann.core').C
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local stack = require 'gann.spn.stack'

local REQUIRED = options.REQUIRED

---@class spn
local spn = {}

--- Multiplies each `cardinality` neighbouring scopes, channel by channel. The last group may be smaller.
---@class spn.Product: spn.Layer
---@overload fun(options: {in_features: integer, cardinality: integer}): spn.Product
local Product = Module.class('spn.Product', stack.Layer)
Product.kind = C.GANN_SPN_PRODUCT
spn.Product = Product
fields.fix(Product, 'dropout')

function Product:init(given)
  local chosen = options.read(self.className, given, { in_features = REQUIRED, cardinality = REQUIRED })
  self.in_features, self.cardinality = stack.size(self, chosen, 'in_features'), stack.size(self, chosen, 'cardinality')
  self.out_features = math.ceil(self.in_features / self.cardinality)
end

--- Multiplies each two neighbouring scopes in every pair of their channels, which squares their number.
---@class spn.CrossProduct: spn.Layer
---@overload fun(options: {in_features: integer, in_channels: integer}): spn.CrossProduct
local CrossProduct = Module.class('spn.CrossProduct', stack.Layer)
CrossProduct.kind = C.GANN_SPN_CROSS_PRODUCT
spn.CrossProduct = CrossProduct
fields.fix(CrossProduct, 'dropout')

function CrossProduct:init(given)
  local chosen = options.read(self.className, given, { in_features = REQUIRED, in_channels = REQUIRED })
  self.in_features = stack.size(self, chosen, 'in_features')
  self.in_channels = stack.size(self, chosen, 'in_channels', 2 ^ 12)
  self.out_features, self.out_channels = math.ceil(self.in_features / 2), self.in_channels ^ 2
end

---@alias spn.SumOptions {in_features: integer, in_channels: integer, out_channels: integer, dropout: number?}

--- Mixes each scope's channels `out_channels` ways, by the softmax of `logits` (scopes, in, out).
--- In training, it drops each child with probability `dropout`, but always keeps one.
---@class spn.Sum: spn.Layer
---@overload fun(options: spn.SumOptions): spn.Sum
local Sum = Module.class('spn.Sum', stack.Layer)
Sum.kind = C.GANN_SPN_SUM
spn.Sum = Sum

function Sum:init(given)
  local chosen = options.read(self.className, given,
    { in_features = REQUIRED, in_channels = REQUIRED, out_channels = REQUIRED, dropout = 0 })
  for _, name in ipairs { 'in_features', 'in_channels', 'out_channels' } do
    self[name] = stack.size(self, chosen, name)
  end
  self.out_features, self.dropout = self.in_features, stack.rate(self, chosen, 'dropout')
  self:addParameter('logits', gann.randn(self.in_features, self.in_channels, self.out_channels))
end

return spn
