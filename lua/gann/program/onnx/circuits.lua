-- The ONNX forms of circuits' log-likelihoods. A level of a circuit is log-probabilities of (rows, scopes, channels),
-- in float64, whose range lets a sum be a matrix product of exponentials.
local core = require 'gann.core'
local leavesOf = require 'gann.program.onnx.leaves'

local C = core.C

local forms = {}

-- With `logits` of (scopes, inputs, outputs).
local function sum(level, logits)
  local shift = level:reduce('Max', { 2 }):apply('Max', -1e300)
  local powers = (level - shift):apply('Exp'):permute { 1, 0, 2 }
  return powers:apply('MatMul', logits:softmax(2)):permute({ 1, 0, 2 }):apply('Log') + shift
end

-- Lists of a level's scopes, from 0, as (rows, lists, longest, channels). Shorter lists end in certain scopes.
local function gathered(level, scopes, lists)
  local longest = 1
  for _, list in ipairs(lists) do longest = math.max(longest, #list) end
  for _, list in ipairs(lists) do
    for i = #list + 1, longest do list[i] = scopes end
  end
  return level:pad({ 0, 0, 0 }, { 0, 1, 0 }):take(1, lists)
end

local function product(level, scopes, lists) return gathered(level, scopes, lists):reduce('Sum', { 2 }, true) end

local function runsOf(scopes, length)
  local lists = {}
  for first = 0, scopes - 1, length do
    lists[#lists + 1] = {}
    for i = 1, length do lists[#lists][i] = math.min(first + i - 1, scopes) end
  end
  return lists
end

local function cross(level, scopes, channels)
  local halves = gathered(level, scopes, runsOf(scopes, 2))
  local products = halves:select(2, 0):unsqueeze(3) + halves:select(2, 1):unsqueeze(2)
  return products:reshape { -1, math.ceil(scopes / 2), channels * channels }
end

-- Each takes the constructor's arguments, the input, and what gives the next parameter. It returns the root.
local STRUCTURES = {}

function STRUCTURES.circuit_of_stack(args, x, take)
  local layers, hasLeaves = args.layers or {}, args.leaf_count > 0
  local channels = hasLeaves and args.leaves[1].channels or layers[1].in_channels
  local level = hasLeaves and leavesOf(x, args.leaves, take) or x:reshape { -1, layers[1].scopes, channels }
  for _, layer in ipairs(layers) do
    if layer.kind == C.GANN_SPN_SUM then
      level, channels = sum(level, take()), layer.out_channels
    elseif layer.kind == C.GANN_SPN_PRODUCT then
      level = product(level, layer.scopes, runsOf(layer.scopes, math.min(layer.cardinality, layer.scopes)))
    else
      level, channels = cross(level, layer.scopes, channels), channels * channels
    end
  end
  return level
end

-- Appends the lists that come of halving one `depth` times.
local function halve(lists, list, depth)
  if depth == 0 then return table.insert(lists, list) end
  local halves = { {}, {} }
  for i, item in ipairs(list) do table.insert(halves[i <= math.ceil(#list / 2) and 1 or 2], item) end
  for _, half in ipairs(halves) do halve(lists, half, depth - 1) end
end

function STRUCTURES.circuit_of_regions(args, x, take)
  local orders, depth, lists = args.order.constant:totable(), args.regions.depth, {}
  local channels = args.leaves[1].channels / #orders
  local level, features = leavesOf(x, args.leaves, take)
  for repetition, order in ipairs(orders) do
    for i, feature in ipairs(order) do order[i] = (feature - 1) * #orders + repetition - 1 end
    halve(lists, order, depth)
  end
  level = product(level:reshape { -1, features * #orders, channels }, features * #orders, lists)
  for height = 1, depth do
    local logits = take()
    level = cross(level, #lists / 2 ^ (height - 1), channels):reshape { -1, logits:size(1), logits:size(2) }
    level, channels = sum(level, logits), logits:size(3)
  end
  return level
end

-- The regions at each depth send their messages together, from the deepest up. `leaves` has those of each region.
local function tree(parents, leaves, take)
  local children = {}
  for region = 1, #parents do children[region] = {} end
  for region = 2, #parents do table.insert(children[parents[region]], region) end
  local depths = { { 1 } }
  for _, regions in ipairs(depths) do
    local below = {}
    for _, region in ipairs(regions) do
      for _, child in ipairs(children[region]) do below[#below + 1] = child end
    end
    depths[#depths + 1] = below[1] and below
  end

  local transitions, prior, messages = take(), take(), nil
  for depth = #depths, 1, -1 do
    local places, lists, count = {}, {}, 0
    for i, region in ipairs(depths[depth]) do
      places[i], lists[i] = region - 1, {}
      for k = 1, #children[region] do lists[i][k], count = count, count + 1 end
    end
    local level = leaves:take(1, places)
    messages = sum(messages and level + product(messages, count, lists) or level,
      depth == 1 and prior or transitions:index(1, places))
  end
  return messages
end

function STRUCTURES.circuit_of_tree(args, x, take)
  return tree(args.parents.constant:totable(), leavesOf(x, args.leaves, take), take)
end

function STRUCTURES.circuit_of_region_tree(args, x, take)
  local level, features = leavesOf(x, args.leaves, take)
  local links, parents, lists = args.parents.constant:totable(), {}, {}
  for region = 1, #links - features do parents[region], lists[region] = links[region], {} end
  for feature = 1, features do table.insert(lists[links[#parents + feature]], feature - 1) end
  return tree(parents, product(level, features, lists), take)
end

-- A member may be far likelier than another, so each channel of the root is scaled on its own.
function STRUCTURES.circuit_of_members(args, x, take)
  local roots = {}
  for i, member in ipairs(args.members) do roots[i] = STRUCTURES[member.call.name](member.call.args, x, take) end
  local level, logits = x.graph:cat(roots, 2), take():view(1, #roots, -1)
  return (level:unsqueeze(3) + logits:logSoftmax(2)):logSumExp({ 2 }):select(2, 0)
end

local function rootOf(graph, args, x)
  local maker, taken = args.circuit.call, 0
  local function take()
    taken = taken + 1
    return graph:weight(args.parameters[taken]):cpu():double()
  end
  return (STRUCTURES[maker.name] or graph:refuse('on this circuit'))(maker.args, x:cast('float64'), take)
end

function forms.spn_forward(graph, args, result)
  return rootOf(graph, args, graph:of(args.x)):reshape(result.shape):cast(result.dtype)
end

local function logLikelihood(graph, args, x)
  local root = rootOf(graph, args, x):select(1, 0)
  if not args.classes then
    local channels = graph:node('Shape', { root }, { start = 1 }, 'int64'):cast('float64')
    return (root:logSumExp { 1 } - channels:apply('Log')):select(1, 0)
  end
  local classes = graph:of(args.classes):reshape { -1, 1 } - 1
  return root:gather(1, classes:expand { graph.call.results[1].shape[1], 1 }):select(1, 0)
end

function forms.spn_log_likelihood(graph, args, result)
  return logLikelihood(graph, args, graph:of(args.x)):cast(result.dtype)
end

function forms.spn_conditional(graph, args, result)
  local query, evidence = graph:of(args.query):cast('float64'), graph:of(args.evidence):cast('float64')
  local joint = logLikelihood(graph, args, query:is('Equal', query):choose(query, evidence))
  local conflicts = (query - evidence):apply('Abs'):is('Greater', 0):cast('int64'):reduce('Sum', { 1 }, true)
  return conflicts:is('Equal', 0):choose(joint - logLikelihood(graph, args, evidence), -math.huge):cast(result.dtype)
end

function forms.spn_classify(graph, args, result)
  local joint = rootOf(graph, args, graph:of(args.x)):select(1, 0)
  if args.prior then joint = joint + graph:of(args.prior):cast('float64'):apply('Log') end
  return (joint - joint:logSumExp { 1 }):cast(result.dtype)
end

return { forms = forms }
