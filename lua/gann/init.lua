-- gann: tensors, autograd, settings, files and the training loop. Each part adds its functions to
-- the one table.
local class = require 'gann.class'
---@class gann
local gann = require 'gann.namespace'
require 'gann.io'
require 'gann.program'
require 'gann.timer'
require 'gann.train'

-- A saved class such as 'spn.Sum' is defined by its package, which loading requires on demand.
class.packages = {
  equivariant = 'gann.equivariant', nn = 'gann.nn', optim = 'gann.optim', plans = 'gann.tree.plans',
  spn = 'gann.spn', tree = 'gann.tree', upstride = 'gann.upstride',
}

--- Training on several processes, in a loop of your own.
gann.distributed = require 'gann.distributed'

return require('gann.absent').advise('gann.', require('gann.signatures').enforce('gann.', gann))
