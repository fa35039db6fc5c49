-- gann.nn: modules, containers, graphs and criteria.
---@class nn
local nn = { Module = require 'gann.nn.module' }

require 'gann.nn.loading'
require 'gann.nn.search'

local PARTS = {
  'activations', 'attention', 'axes', 'container', 'criteria', 'graph', 'group_norm', 'linear', 'margins', 'plumbing',
  'recurrent', 'spatial', 'tables', 'users',
}
local INTERNAL = { AxisLayer = true }

for _, part in ipairs(PARTS) do
  for name, export in pairs(require('gann.nn.' .. part)) do nn[name] = not INTERNAL[name] and export or nil end
end

return require('gann.absent').advise('nn.', require('gann.signatures').enforce('nn.', nn))
