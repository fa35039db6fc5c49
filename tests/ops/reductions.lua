local cases = require 'tests.cases'
local gann = require 'gann'

local normal = cases.normal

local list = {
  norm = { function(x) return x:norm() + x:norm(1, 1) + x:norm(3, 2) + x:norm(math.huge) end, normal('a', 'b') },
  prod = { function(x) return x:prod(2) + x:narrow(1, 1, 2):narrow(2, 1, 2):prod() end, normal('a', 5) },
  ['prod with zeros'] = { gann.prod, function() return gann.DoubleTensor { 0, 2, 0, 3, -1 } end },
  ['cumprod with zeros'] = {
    function(x) return x:cumprod(2) end,
    function() return gann.DoubleTensor { { 2, -1, 3, 0.5, 2 }, { 2, 0, 3, 0.5, 2 }, { 0, 2, 0, 3, 0 } } end,
  },
  ['norms over a list of axes'] = {
    function(x) return x:norm(0.5, { 1, 3 }) + x:norm(2, { 1, 3 }) + x:norm(math.huge, { 1, 3 }) end,
    cases.positive('a', 'b', 3),
  },
  topk = { function(x) return (x:topk(2, 2, true)) end, normal('a', 5) },
  ['any and all'] = { function(mask) return mask:any(2) + mask:all(2) end, cases.mask('a', 3) },
}

for name in ('sum prod mean var logsumexp max'):gmatch('%w+') do
  list[name .. ' over a list of axes'] = { function(x) return gann[name](x, { 1, 3 }) end, normal(2, 'b', 3) }
end

for name in ('sum mean var std logsumexp max min cumsum cumprod sort median'):gmatch('%w+') do
  list[name] = { gann[name], normal('a', 'b') }
  list[name .. ' along an axis'] = { function(x) return gann[name](x, 2) end, normal('a', 'b', 3) }
end

return list
