-- Trees for the specs, drawn with gann's generator.
local gann = require 'gann'

local trees = {}

--- A tree of `size` nodes, each of which hangs from a free side of an earlier one.
function trees.random(size, channels)
  local features, draws = gann.randn(size, channels):totable(), gann.rand(size):totable()
  local holder = {}
  local free = { { holder, 'root' } }
  for i = 1, size do
    local node, slot = { features = features[i] }, table.remove(free, math.floor(draws[i] * #free) + 1)
    slot[1][slot[2]] = node
    free[#free + 1] = { node, 'left' }
    free[#free + 1] = { node, 'right' }
  end
  return holder.root
end

--- A random tree for each size.
function trees.ofSizes(sizes, channels)
  local roots = {}
  for i, size in ipairs(sizes) do roots[i] = trees.random(size, channels) end
  return roots
end

--- A tree in which every node has only a left child.
function trees.chain(size, channels)
  local root
  for _, features in ipairs(gann.randn(size, channels):totable()) do root = { features = features, left = root } end
  return root
end

return trees
