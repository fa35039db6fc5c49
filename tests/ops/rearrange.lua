local cases = require 'tests.cases'
local gann = require 'gann'

local normal = cases.normal

local function padded(mode)
  return { function(x) return gann.pad(x, { { 1, 4 }, { 2, -1 } }, mode) end, normal(2, 'a', 'b') }
end

return {
  flip = { function(x) return x:flip { 1, 3 } end, normal('a', 2, 'b') },
  roll = { function(x) return x:roll({ 1, -2 }, { 1, 2 }) end, normal('a', 'b') },
  ['pad with zeros'] = padded('zeros'),
  ['pad by reflection'] = padded('reflect'),
  ['pad by replication'] = padded('replicate'),
  ['pad in a circle'] = padded('circular'),
  ['windows that overlap'] = { function(x) return x:unfold(1, 3, 2) end, normal(10, 'a') },
  ['few wide windows'] = { function(x) return x:unfold(2, 7, 1) end, normal('a', 8) },
  unbind = { function(x) return gann.stack(x:unbind(2)) end, normal('a', 'b') },
  steps = { function(x) return x[{ { 1, -1, 2 }, { -1, 1, -3 } }] end, normal('a', 8) },
}
