-- The `gann` table as gann's own modules use it: tensors, autograd, scopes and settings. init.lua adds files and
-- training, which depend on those modules.
local core = require 'gann.core'
local handles = require 'gann.handles'
---@class gann
local gann = require 'gann.tensor'
require 'gann.settings'

--- gann's version.
gann.version = core.version()
--- Calls fn(...), then releases the tensors that it made, except those that it returns.
gann.scope = handles.scope
--- Whether a value is a tensor.
gann.isTensor = handles.isTensor
--- Questions and settings for the GPU.
gann.cuda = require 'gann.cuda'

return gann
