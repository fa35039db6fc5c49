-- gann.tree: convolution over trees. gann.tree.plans applies it to query plans.
local batch = require 'gann.tree.batch'
local nodes = require 'gann.tree.nodes'

---@class tree
local tree = require 'gann.tree.layers'

--- Packs a list of trees without padding. A node has `features`, a `token` or both; and its children as `left` and
--- `right`, or as a list. If the nodes have a `target`, a second batch holds those.
tree.batch = nodes.pack

--- Packs padded vertices (trees, channels, length) and edges (trees, 1, length, 3) into a batch.
tree.pack = batch.pack

return require('gann.signatures').enforce('tree.', tree)
