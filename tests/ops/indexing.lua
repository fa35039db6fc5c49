local cases = require 'tests.cases'

local indices, normal = cases.indices, cases.normal

return {
  index = { function(x, rows) return x:index(1, rows) end, normal('a', 'b'), indices('a', 'c') },
  gather = { function(x, at) return x:gather(2, at) + x:gather(2, at) end, normal('a', 'b'), indices('b', 'a', 'c') },
  scatter = {
    function(x, at, y) return x:clone():scatter(2, at, y) end, normal('a', 'b'), indices('b', 'a', 'c'),
    normal('a', 'c'),
  },
  indexAdd = {
    function(x, rows, y) return x:clone():indexAdd(1, rows, y) end, normal('a', 'b'), indices('a', 'c'),
    normal('c', 'b'),
  },
  scatterAdd = {
    function(x, at, y) return x:clone():scatterAdd(2, at, y) end, normal('a', 'b'), indices('b', 'a', 'c'),
    normal('a', 'c'),
  },
  ['paired indices'] = {
    function(x, rows, columns)
      local y = x:clone()
      y[{ rows, 1, columns }] = x[{ rows, 2, columns }] * 2
      return y
    end, normal('a', 2, 'b'), indices('a', 'c'), indices('b', 'c'),
  },
  maskedSelect = { function(x, mask) return x:maskedSelect(mask) end, normal('a', 9), cases.mask('a', 9) },
}
