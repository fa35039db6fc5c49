local cases = require 'tests.cases'
local gann = require 'gann'

local normal = cases.normal

local list = {
  norm = { function(x) return x:norm() + x:norm(1, 1) + x:norm(3, 2) + x:norm(math.huge) end, normal('a', 'b') },
  prod = { function(x) return x:prod(2) + x:narrow(1, 1, 2):narrow(2, 1, 2):prod() end, normal('a', 5) },
  ['prod with zeros'] = { gann.prod, function() return gann.DoubleTensor { 0, 2, 0, 3, -1 } end },
}

for name in ('sum mean var std logsumexp max min cumsum sort median'):gmatch('%w+') do
  list[name] = { gann[name], normal('a', 'b') }
  list[name .. ' along an axis'] = { function(x) return gann[name](x, 2) end, normal('a', 'b', 3) }
end

return list
