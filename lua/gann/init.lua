-- gann: tensors, autograd, settings, files and the training loop. Each part adds its functions to
-- the one table.
---@class gann
local gann = require 'gann.settings'
require 'gann.io'
require 'gann.train'

--- Training on several processes, in a loop of your own.
gann.distributed = require 'gann.distributed'

return gann
