-- gann: tensors, autograd, settings, files and the training loop. Each part adds its functions to
-- the one table.
local gann = require 'gann.settings'
require 'gann.io'
require 'gann.train'

return gann
