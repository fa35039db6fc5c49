-- Learns to evaluate expressions such as max(3, first(7, 2, 5), min(4, 8)), whose operators take two to four
-- arguments. Every node is trained on its own value, and a tree's answer is read from its root.
local argparse = require 'argparse'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local tree = require 'gann.tree'

local parser = argparse('tree_expressions', 'Trains tree convolutions to evaluate generated expressions.')
parser:option('--trees', 'Expressions to train on.', '12000'):convert(tonumber)
parser:option('--depth', 'The most operators from a root to a digit.', '3'):convert(tonumber)
parser:option('--epochs', 'Passes over the expressions.', '8'):convert(tonumber)
parser:option('--seed', 'For the expressions, the weights and the shuffling.', '1'):convert(tonumber)
parser:option('--device', 'Where to compute.', 'cpu'):choices { 'cpu', 'cuda' }
local args = parser:parse()
gann.manualSeed(args.seed)
math.randomseed(args.seed)

local DIGITS, WIDTH = 9, 64
local OPERATORS = {
  { name = 'max', apply = math.max },
  { name = 'min', apply = math.min },
  { name = 'first', apply = function(first) return first end },
  { name = 'last', apply = function(...) return (select(-1, ...)) end },
}

-- The digits are tokens 1 to 9, and the operators follow them.
local function expression(depth)
  if depth == 0 then
    local digit = math.random(DIGITS)
    return { token = digit, target = digit, text = tostring(digit) }
  end
  local which, children, values, texts = math.random(#OPERATORS), {}, {}, {}
  for i = 1, math.random(2, 4) do
    children[i] = expression(math.random() < 0.6 and depth - 1 or 0)
    values[i], texts[i] = children[i].target, children[i].text
  end
  return {
    token = DIGITS + which, children = children, target = OPERATORS[which].apply(unpack(values)),
    text = ('%s(%s)'):format(OPERATORS[which].name, table.concat(texts, ', ')),
  }
end

local function generate(count)
  local roots = {}
  for i = 1, count do roots[i] = expression(args.depth) end
  return roots, tree.batch(roots, { ignore = { 'text' } })
end

-- A convolution carries values one level up, and a dense layer on each node applies its operator.
local model = tree.BinaryTreeSequential(tree.Embedding(DIGITS + #OPERATORS, WIDTH))
for _ = 1, args.depth do
  model:add(tree.BinaryTreeConv(WIDTH, WIDTH))
  model:add(tree.BinaryTreeActivation(nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())))
end
model:add(tree.BinaryTreeActivation(nn.Linear(WIDTH, DIGITS))):to(nil, args.device)

local _, train, trainTargets = generate(args.trees)
local roots, test, testTargets = generate(1000)
print(('%d expressions of %d nodes in all.'):format(train:size(1), train:nodeCount()))
gann.fit(model, train, trainTargets, {
  criterion = nn.CrossEntropyCriterion(), optimizer = optim.Adam(model, { lr = 1e-2 }), schedule = optim.oneCycle(),
  epochs = args.epochs, metrics = 'accuracy', validation = { test, testTargets }, verbose = true,
})

local answers = tree.BinaryTreeAdaptivePooling('root')(gann.predict(model, test)):argmax(2):view(-1):totable()
local right = 0
for i, root in ipairs(roots) do
  right = right + (answers[i] == root.target and 1 or 0)
  if i <= 3 then print(('%s = %d; the model says %d'):format(root.text, root.target, answers[i])) end
end
print(('%.1f%% of %d new expressions are right.'):format(100 * right / #roots, #roots))
