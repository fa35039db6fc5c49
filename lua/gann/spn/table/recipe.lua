local em = require('gann.spn.em').em
local ensembles = require 'gann.spn.ensembles'
local gann = require 'gann.namespace'
local hclt = require('gann.spn.hclt').hclt
T = T or {}
local recipe = {}
function recipe.bins(rows) return T.k or math.floor(math.min(math.max(4 * rows ^ (1 / 3), 16), 128) * (T.km or 1)) end
function recipe.learn(x, leaves, weights, chosen)
  local rows = x:size(1)
  local hidden = math.floor(math.min(math.max(math.sqrt(rows), 2), 64) * (T.hm or 1))
  local trees = T.t or (rows < 2000 and 16 or 4)
  for _, l in ipairs(leaves) do if l[1] == 'DiscreteLogistic' then l.min_scale = T.ms end end
  local model = hclt(x, { hidden = hidden, trees = trees, leaf = leaves })
  em(model, x, { epochs = T.e or (rows < 2000 and 30 or 10), batch_size = T.b or 1024, smoothing = T.s or 0.01, weights = weights, step = T.step, competition = T.c or 0 })
  return model
end
return recipe
