-- The ONNX forms of the functions on multivectors, and of the equivariant layers. The coefficients of a linear or a
-- bilinear map come from running it on basis blades, so its table is written once, in C.
local arguments = require 'gann.program.arguments'
local blades = require 'gann.program.onnx.blades'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local size = require 'gann.program.size'

local forms = {}

local function countOf(args) return core.algebra_blades(args.algebra.constant) end
local function gradeOf(args, blade) return #core.algebra_blade_name(args.algebra.constant, blade) end

function forms.modulus(graph, args) return blades.split(graph, args.x, args.blades):reduce('L2', { 0 }, true) end

function forms.mod_relu(graph, args, result)
  local x, modulus = blades.split(graph, args.x, args.blades), forms.modulus(graph, args)
  local bias = graph:of(args.bias):reshape(blades.along(args.channels_last and 1 or #result.shape - 1, 0))
  return (x * ((modulus + bias):apply('Relu') / modulus:is('Equal', 0):choose(1, modulus))):reshape(result.shape)
end

function forms.zrelu(graph, args, result)
  local x = blades.split(graph, args.x, args.blades)
  return x:reduce('Min', { 0 }):is('Less', 0):choose(0, x):reshape(result.shape)
end

-- A map of single blades, on a split term with `axes` axes.
local function mapBlades(name, args, x, axes)
  local sizes, sources = arguments.call(name, calls.with(args, { x = gann.eye(countOf(args)) })), {}
  for k = 1, sizes:size(1) do sources[k] = select(2, sizes[k]:clone():abs():max(1))[1] - 1 end
  local signs = x:like(sizes:sum(2):view(blades.along(axes, 0)))
  return signs:is('Equal', 0):choose(0, x:take(0, sources) * signs)
end

for _, name in ipairs { 'grade_part', 'reverse_blades', 'dual' } do
  forms[name] = function(graph, args, result)
    return mapBlades(name, args, blades.split(graph, args.x, countOf(args)), #result.shape + 1):reshape(result.shape)
  end
end

-- Every pair of basis blades, as two tensors of (N, N N). Pair p is blade p // N times blade p % N.
local function basisPairs(count)
  local units = gann.eye(count)
  return units:unsqueeze(3):expand(count, count, count):view(count, -1), units:repeatTensor(1, count)
end

-- The columns that are not zero in each row of a matrix, as (rows, most). A shorter list repeats a column that is zero.
local function supportOf(matrix)
  local most = math.max(matrix:ne(0):long():sum(2):max():item(), 1)
  return select(2, matrix:ne(0):float():sort(2, true)):narrow(2, 1, most)
end

-- For each blade of a product, its terms: the two factors' blades from 0, and the pairs from 1, as (blades, terms).
local function termsOf(graph, name, args)
  local a, b = basisPairs(countOf(args))
  local signs = arguments.call(name, { algebra = args.algebra, a = a, b = b })
  local pairs = supportOf(signs)
  local left = (pairs - 1):double():div(countOf(args)):floor():long()
  local right = (pairs - 1):remainder(countOf(args))
  return { left = graph:constant(left), right = graph:constant(right), pairs = pairs, signs = signs:gather(2, pairs) }
end

-- The sum over the terms of sign * (a `operator` b), for split terms with `axes` axes.
local function multiply(terms, a, b, axes, operator)
  local shape = size.with(blades.along(axes + 1, 0, terms.signs:size(1)), 2, terms.signs:size(2))
  local products = a:take(0, terms.left):apply(operator or 'Mul', b:take(0, terms.right))
  return (products * terms.signs:view(shape)):reduce('Sum', { 1 }, true)
end

local PRODUCTS = { 'geometric_mul', 'outer_product', 'inner_product', 'regressive_product', 'scalar_product' }
for _, name in ipairs(PRODUCTS) do
  forms[name] = function(graph, args, result)
    local a, b = blades.split(graph, args.a, countOf(args)), blades.split(graph, args.b, countOf(args))
    return multiply(termsOf(graph, name, args), a, b, #result.shape + 1):reshape(result.shape)
  end
end

function forms.geometric_matmul(graph, args, result)
  local a, b = blades.split(graph, args.a, countOf(args)), blades.split(graph, args.b, countOf(args))
  return multiply(termsOf(graph, 'geometric_mul', args), a, b, #result.shape + 1, 'MatMul'):reshape(result.shape)
end

function forms.scale_multivectors(graph, args, result)
  return (blades.split(graph, args.x, countOf(args)) * graph:of(args.factors)):reshape(result.shape)
end

function forms.multivector_norm(graph, args, result)
  local square = forms.scalar_product(graph, { algebra = args.algebra, a = args.x, b = args.x }, result)
  return square:apply('Abs'):apply('Sqrt')
end

-- v x, with the terms of two odd blades negated, times reverse(v) / <v, v>.
function forms.sandwich(graph, args, result)
  local count, axes = countOf(args), #result.shape + 1
  local versor, x = blades.split(graph, args.versor, count), blades.split(graph, args.x, count)
  local terms, twists = termsOf(graph, 'geometric_mul', args), gann.ones(count * count)
  for pair = 0, count * count - 1 do
    if gradeOf(args, math.floor(pair / count)) * gradeOf(args, pair % count) % 2 == 1 then twists[pair + 1] = -1 end
  end
  local twisted = calls.with(terms, { signs = twists:index(1, terms.pairs:view(-1)):viewAs(terms.signs) })
  twisted.signs:cmul(terms.signs)
  local square = multiply(termsOf(graph, 'scalar_product', args), versor, versor, axes)
  local inverse = mapBlades('reverse_blades', { algebra = args.algebra }, versor, axes) / square
  return multiply(terms, multiply(twisted, versor, x, axes), inverse, axes):reshape(result.shape)
end

-- (N, rows, channels)
local function planesOf(graph, args, value)
  return graph:of(value):reshape { countOf(args), -1, value.shape[#value.shape] }
end

local function finish(graph, args, y, result)
  y = y:reshape(result.shape)
  return args.addend and y + graph:of(args.addend) or y
end

-- For inputs of (N, cases), the layer's outputs when each is in one channel at a time: (N, cases, channels, outputs).
local function responses(graph, args, inputs)
  local weight, given = graph:weight(args.weight), { algebra = args.algebra, weight = args.weight }
  local channels = weight:size(-1)
  for name, cases in pairs(inputs) do
    given[name] = gann.cmul(cases:view(-1, 1, 1), gann.eye(channels)):view(-1, channels):typeAs(weight)
  end
  local outputs = arguments.call(graph.call.name, given)
  return outputs:view(countOf(args), -1, channels, outputs:size(2)):cpu()
end

-- The cases that `chosen`, (N, terms), names for each blade.
local function pick(response, chosen)
  local shape = { chosen:size(1), chosen:size(2), response:size(3), response:size(4) }
  return response:gather(2, chosen:view(shape[1], shape[2], 1, 1):expand(shape))
end

function forms.equivariant_linear(graph, args, result)
  local count = countOf(args)
  local maps = responses(graph, args, { x = gann.eye(count) })
  local sources = supportOf(gann.abs(maps):sum({ 3, 4 }):view(count, count))
  local x = planesOf(graph, args, args.x):take(0, graph:constant(sources - 1))
  local y = x:apply('MatMul', pick(maps, sources)):reduce('Sum', { 1 }, true)
  if args.bias then y = y + graph:of(args.bias):unsqueeze(0, 1):pad({ 0, 0, 0 }, { count - 1, 0, 0 }) end
  return finish(graph, args, y, result)
end

-- The factors' products, (N, terms, rows, channels), and the terms' weights, (N, terms, channels, outputs).
local function weightedTerms(graph, args)
  local terms, x, y = termsOf(graph, 'geometric_mul', args), basisPairs(countOf(args))
  local left, right = planesOf(graph, args, args.x), planesOf(graph, args, args.y)
  local weights = pick(responses(graph, args, { x = x, y = y }), terms.pairs)
  return left:take(0, terms.left) * right:take(0, terms.right), weights
end

function forms.equivariant_product(graph, args, result)
  local products, weights = weightedTerms(graph, args)
  return finish(graph, args, (products * weights:sum(3)):reduce('Sum', { 1 }, true), result)
end

function forms.equivariant_full_product(graph, args, result)
  local products, weights = weightedTerms(graph, args)
  return finish(graph, args, products:apply('MatMul', weights):reduce('Sum', { 1 }, true), result)
end

-- q(x^k) as (grades, rows, channels), and each blade's place among the grades that the algebra has.
local function squaresByGrade(args, x, channels)
  local count, has, places = countOf(args), {}, {}
  local metric = core.scalar_product(args.algebra.constant, gann.eye(count), gann.eye(count)):view(-1)
  local sums = gann.zeros(core.algebra_grades(args.algebra.constant), count)
  for blade = 0, count - 1 do has[gradeOf(args, blade)] = 1 end
  for blade = 1, count do
    places[blade] = 0
    for grade = 0, gradeOf(args, blade - 1) - 1 do places[blade] = places[blade] + (has[grade] or 0) end
    sums[{ places[blade] + 1, blade }] = metric[blade]
  end
  return x:like(sums):apply('MatMul', (x * x):reshape { count, -1 }):reshape { sums:size(1), -1, channels }, places
end

local function modulusOf(square) return (square * square + 1e-16):apply('Sqrt'):apply('Sqrt') end

function forms.equivariant_gate(graph, args, result)
  local x, grades = planesOf(graph, args, args.x), args.a.shape[1]
  local squares, places = squaresByGrade(args, x, result.shape[#result.shape])
  local invariants = graph:cat({ x:narrow(0, 0, 1), squares:narrow(0, 1, grades - 1) }, 0)
  local gains = (graph:of(args.a):unsqueeze(1) * invariants + graph:of(args.b):unsqueeze(1)):apply('Sigmoid')
  return (x * gains:take(0, places)):reshape(result.shape)
end

function forms.equivariant_grade_norm(graph, args, result)
  local x = planesOf(graph, args, args.x)
  local squares, places = squaresByGrade(args, x, result.shape[#result.shape])
  local divisors = graph:of(args.a):unsqueeze(1):apply('Sigmoid') * (modulusOf(squares) - 1) + (1 + 1e-6)
  return (x / divisors:take(0, places)):reshape(result.shape)
end

function forms.equivariant_layer_norm(graph, args, result)
  local x = planesOf(graph, args, args.x) * args.factor
  local moduli = modulusOf(squaresByGrade(args, x, result.shape[#result.shape]):reduce('Sum', { 0 }))
  return (x * (graph:of(args.a) / (moduli:reduce('Mean', { 2 }) + 1e-6))):reshape(result.shape)
end

return { forms = forms }
