-- One small tree through a convolution, a norm, a ReLU and a pooling, step by step.
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local tree = require 'gann.tree'

local parser = argparse('tree_walkthrough', 'Follows one tree through the tree layers.')
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local device = parser:parse().device

-- Prints a tree from its padded form, each node above its children.
local function show(title, vertices, edges)
  local features, links = vertices[1]:t():totable(), edges[1][1]:totable()
  local function showNode(node, indent, side)
    if node == 0 then return end
    local values = {}
    for i, value in ipairs(features[node]) do values[i] = ('%.3g'):format(value) end
    print(('%s%s[%s]'):format(indent, side, table.concat(values, ', ')))
    showNode(links[node][2], indent .. '  ', 'left  ')
    showNode(links[node][3], indent .. '  ', 'right ')
  end
  print('\n' .. title)
  showNode(1, '  ', '')
end

local trees = tree.batch { {
  features = { 1, 1 },
  left = { features = { 1, -1 }, left = { features = { -1, -1 } }, right = { features = { 1, 1 } } },
} }:to(nil, device)
show('1. Each node is a vector. The root has no right child.', trees:padded())

local _, edges = trees:padded()
print('\n2. Each row of the edges is {node, left, right}. A missing child is node 0, which is all zeros.')
for _, row in ipairs(edges[1][1]:totable()) do print(('  {%d, %d, %d}'):format(unpack(row))) end

-- A filter is a tree of three vectors itself: one for the node, and one for each child.
local filter = gann.Tensor { { 1, -1 }, { -1, -1 }, { 1, 1 } }
local conv = tree.BinaryTreeConv(2, 1):loadState { weight = filter:t():unsqueeze(1), bias = gann.zeros(1) }
local norm = tree.BinaryTreeInstanceNorm(1)
local relu = tree.BinaryTreeActivation(nn.ReLU())
local pooling = tree.BinaryTreeAdaptivePooling('max')
local model = tree.BinaryTreeSequential(conv, norm, relu, pooling)
if device == 'cuda' then model:cuda() end

local convolved = conv(trees)
show('3. The filter [1, -1], left [-1, -1], right [1, 1] answers most where the tree looks like it.',
  convolved:padded())
local normalised = norm(convolved)
show("4. The instance norm takes out the tree's mean, 1.5, and its deviation, 2.6.", normalised:padded())
local rectified = relu(normalised)
show('5. The ReLU keeps what stands out.', rectified:padded())

print(('\n6. Max pooling leaves one number for each filter: %.2f'):format(pooling(rectified):item()))
print(('   The four layers as one model give the same: %.2f'):format(model(trees):item()))
