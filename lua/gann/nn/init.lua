-- gann.nn: modules, containers, graphs and criteria.
local Module = require 'gann.nn.module'

---@class nn
local nn = { Module = Module }

--- A new kind of layer. Define `init` and `forward` on it, and call it to make one.
---@param name string
---@param parent? table another layer's class
---@return any
function nn.class(name, parent)
  local Class = Module.class(name, parent)
  -- Its `forward` must run even where the parent's would have been fused away.
  Class.isUsers, Class.fuse, Class.negativeSlope = true, false, false
  return Class
end

for _, part in ipairs { 'activations', 'container', 'criteria', 'graph', 'linear', 'plumbing', 'spatial' } do
  for name, export in pairs(require('gann.nn.' .. part)) do
    if name:find('^%u') or name == 'gModule' then nn[name] = export end
  end
end

return nn
