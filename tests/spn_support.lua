-- What the specs of sum-product networks share.
local gann = require 'gann'
local nn = require 'gann.nn'
local spn = require 'gann.spn'

local helpers = { NAN = 0 / 0 }

--- One leaf of each family that covers a single column.
helpers.FAMILIES = {
  'Normal', 'Cauchy', 'Bernoulli', { 'Binomial', trials = 40 }, { 'Categorical', categories = 5 },
  'Poisson', 'Gamma', 'Chi2', 'Beta', 'LogNormal', { 'DiscreteLogistic', categories = 6 },
  { 'Histogram', edges = { -1, 0.25, 0.5, 2, 7 } }, { 'Histogram', edges = { -2, 0, 1, 5 }, whole = true },
  { 'Poisson', zero_inflated = true }, { 'LogNormal', zero_inflated = true },
}

--- A float64 stack on the given leaves. Each step is {'product', cardinality}, {'cross'} or {'sum', channels, dropout}.
function helpers.stack(leaves, steps)
  local model, scopes, channels = nn.Sequential(leaves), leaves.out_features, leaves.out_channels
  for _, step in ipairs(steps) do
    local layer = step[1] == 'product' and spn.Product { in_features = scopes, cardinality = step[2] }
      or step[1] == 'cross' and spn.CrossProduct { in_features = scopes, in_channels = channels }
      or spn.Sum { in_features = scopes, in_channels = channels, out_channels = step[2], dropout = step[3] }
    model:add(layer)
    scopes, channels = layer.out_features, layer.out_channels or channels
  end
  return model:double()
end

--- A whole number from 1 to `most`, from gann's generator.
function helpers.pick(most) return gann.LongTensor(1):random(most):item() end

--- Random products, cross products and sums of up to `widest` channels, down to one scope.
function helpers.randomStack(leaves, widest, dropout)
  local steps, scopes = {}, leaves.out_features
  while scopes > 1 do
    local cardinality = helpers.pick(3)
    steps[#steps + 1] = cardinality == 1 and { 'cross' } or { 'product', cardinality }
    steps[#steps + 1] = { 'sum', helpers.pick(widest), dropout }
    scopes = math.ceil(scopes / math.max(cardinality, 2))
  end
  return helpers.stack(leaves, steps)
end

--- Moves every parameter away from its starting value. Returns the model.
function helpers.perturb(model, deviation)
  for _, parameter in ipairs(model:trainable()) do
    parameter:add(parameter:detach():clone():normal(0, deviation or 0.4))
  end
  return model
end

--- x with each cell missing at the given rate.
function helpers.hide(x, rate) return gann.where(x:clone():bernoulli(rate), helpers.NAN, x) end

--- Every row of `features` values from 0 to `values` - 1, in counting order.
function helpers.allStates(features, values)
  local rows = {}
  for state = 0, values ^ features - 1 do
    rows[state + 1] = {}
    for i = 1, features do rows[state + 1][i] = math.floor(state / values ^ (features - i)) % values end
  end
  return gann.DoubleTensor(rows)
end

--- Two products of two Bernoullis, with weights 0.25 and 0.75, and P(1) of (0.8, 0.6) and (0.2, 0.1).
function helpers.mixture()
  local model = helpers.stack(spn.Bernoulli { multiplicity = 2, in_features = 2 }, { { 'product', 2 }, { 'sum', 1 } })
  local p = gann.DoubleTensor { { 0.8, 0.2 }, { 0.6, 0.1 } }
  return model:loadState {
    ['1.logits'] = gann.log(gann.cdiv(p, 1 - p)),
    ['3.logits'] = gann.DoubleTensor { { { 0.25 }, { 0.75 } } }:log(),
  }
end

function helpers.isFinite(x) return gann.abs(x:detach()):lt(math.huge):all() end

return helpers
