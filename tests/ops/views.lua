local cases = require 'tests.cases'
local gann = require 'gann'

local normal = cases.normal

return {
  ['a chain of views'] = {
    function(x) return x:t():view(2, 6):narrow(2, 2, 4):unsqueeze(1):expand(2, 2, 4):permute(3, 1, 2)[2] end,
    normal(3, 4),
  },
  ['slices that overlap'] = {
    function(x)
      local flipped = x:transpose(1, 3)
      return gann.cmul(flipped[1], flipped:narrow(1, 1, 2)[2]) + gann.sin(x:view(-1, 3):select(2, 1):view(x:size(1),
        -1):t())
    end, normal('a', 'b', 3),
  },
  ['a slice beside the whole'] = { function(x) return gann.cmul(x, x:narrow(2, 2, 1)) end, normal('a', 'b') },
  cat = { function(x, y) return gann.cat({ x, y, x }, 2) end, normal('a', 'b'), normal('a', 'c') },
  diagonals = { function(x, y) return x:diag():diag() + y:tril():trace() end, normal(3, 4), normal(3, 4) },
  assignment = {
    function(x, y)
      local z = x * 2
      z[{ { 1, 2 }, 2 }] = y[1]:sum()
      z[2] = gann.sin(y[2])
      z[{ 1, 1 }] = 5
      return z
    end, normal('a', 'b'), normal('a', 'b'),
  },
}
