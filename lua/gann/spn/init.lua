-- gann.spn: sum-product networks, from layers and built circuits to exact queries and EM.
---@class spn
local spn = {}

for _, part in ipairs {
  require('gann.spn.leaves').classes,
  (require 'gann.spn.layers'),
  (require 'gann.spn.circuits'),
  (require 'gann.spn.ensembles'),
  (require 'gann.spn.queries'),
  (require 'gann.spn.em'),
  (require 'gann.spn.hclt'),
  require('gann.spn.start').exports,
  (require 'gann.spn.table.model'),
} do
  for name, export in pairs(part) do spn[name] = export end
end

return require('gann.signatures').enforce('spn.', spn)
