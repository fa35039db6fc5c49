local cases = require 'tests.cases'
local gann = require 'gann'

local normal = cases.normal

local function overSegments(fn)
  return { function(x, owners) return fn(x, owners, 4):clamp(-9, 9) end, normal('a', 'b'), cases.indices(3, 'a') }
end

return {
  segmentSum = overSegments(gann.segmentSum),
  segmentMean = overSegments(gann.segmentMean),
  segmentMax = overSegments(gann.segmentMax),
  segmentSoftmax = overSegments(gann.segmentSoftmax),
  quantile = { function(x) return x:quantile({ 0.1, 0.5 }, 2) end, normal('a', 'b') },
  histc = { function(x) return x:norm() * x:histc(4, -1, 1) end, normal('a', 'b') },
  unique = { function(x) return x:unique() end, normal('a') },
  searchsorted = {
    function(keys, x) return gann.searchsorted(keys:sort(), x):typeAs(x):cmul(x + keys:sum()) end,
    normal('a'), normal('b'),
  },
}
