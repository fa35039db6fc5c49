-- gann.tree: convolution over binary trees. gann.tree.plans applies it to query plans.
local batch = require 'gann.tree.batch'

---@class tree
local tree = require 'gann.tree.layers'

--- Packs a list of trees, each a node {features = {...}, left = node, right = node}, without padding.
tree.batch = batch.fromNodes

--- Packs padded vertices (trees, channels, length) and edges (trees, 1, length, 3) into a batch.
tree.pack = batch.pack

return require('gann.signatures').enforce('tree.', tree)
