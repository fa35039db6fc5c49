-- The ONNX forms of batch, group and layer norms.
local blades = require 'gann.program.onnx.blades'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local products = require 'gann.program.products'
local size = require 'gann.program.size'

local C = core.C

local forms = {}

function forms.batch_norm(graph, args, result)
  local options, shape = args.options, result.shape
  if args.pooling or options.negative_slope ~= 1 then graph:refuse('with a rectifier or a pool') end
  local map, shift = products.affineMapOf(graph.call)
  if not (map and shift) then return graph:refuse('with weights that depend on the input') end

  local count, axis = options.blades, options.channels_last and #shape - 1 or 1
  local x, column = blades.merge(graph, args.x, count, axis), blades.along(#shape - axis, 0)
  if options.whiten and count > 1 then
    local vectors = x:reshape { -1, shape[axis + 1], count, size.product(shape, axis + 2) }
    x = x:like(map:permute(3, 1, 2)):apply('MatMul', vectors):reshape(blades.mergedShape(shape, count, axis))
  else
    x = x * gann.einsum('kkc->ck', map):view(column)
  end
  return blades.stack(x + shift:t():view(column), shape, count, axis)
end

-- For a list of centred blades, W x, where W V W^T = I: the symmetric root for two blades, and else Cholesky's.
local function whiten(parts, axes, epsilon)
  local function covariance(i, j) return (parts[i] * parts[j]):reduce('Mean', axes) + (i == j and epsilon or 0) end
  if #parts == 2 then
    local a, b, c = covariance(1, 1), covariance(1, 2), covariance(2, 2)
    local s = (a * (c - b * b / a):apply('Max', epsilon)):apply('Sqrt')
    local divisor = s * (a + c + 2 * s):apply('Sqrt')
    return { ((c + s) * parts[1] - b * parts[2]) / divisor, ((a + s) * parts[2] - b * parts[1]) / divisor }
  end
  local white, lower = {}, {}
  for i, rest in ipairs(parts) do
    lower[i] = {}
    for j = 1, i do
      local entry = covariance(i, j)
      for k = 1, j - 1 do entry = entry - lower[i][k] * lower[j][k] end
      lower[i][j] = j < i and entry / lower[j][j] or entry:apply('Max', epsilon):apply('Sqrt')
      if j < i then rest = rest - lower[i][j] * white[j] end
    end
    white[i] = rest / lower[i][i]
  end
  return white
end

-- Column j of the symmetric matrices whose upper triangles are stored row by row, as places in those.
local function triangleColumn(count, j)
  local places = {}
  for i = 0, count - 1 do
    local row, column = math.min(i, j), math.max(i, j)
    places[i + 1] = row * count - row * (row + 1) / 2 + column
  end
  return places
end

-- `grouped` is (N, samples, ...), with a group's values on `axes`; gamma and beta broadcast to it as (rows, column...).
local function normalize(graph, args, result, grouped, axes, column)
  local options = args.options
  local function parameter(value) return graph:of(value):reshape { -1, unpack(column) } end
  local x = graph:of(args.x):reshape(grouped)
  if options.kind ~= C.GANN_ROOT_MEAN_SQUARE then x = x - x:reduce('Mean', axes) end

  local y
  if options.kind == C.GANN_WHITEN and options.blades > 1 then
    local parts = {}
    for i = 1, options.blades do parts[i] = x:narrow(0, i - 1, 1) end
    parts = whiten(parts, axes, options.epsilon)
    for j, part in ipairs(args.gamma and parts or {}) do
      local term = parameter(args.gamma):take(0, triangleColumn(#parts, j - 1)) * part
      y = y and y + term or term
    end
    y = y or graph:cat(parts, 0)
  else
    y = x / ((x * x):reduce('Mean', axes) + options.epsilon):apply('Sqrt')
    y = args.gamma and y * parameter(args.gamma) or y
  end
  return (args.beta and y + parameter(args.beta) or y):reshape(result.shape)
end

function forms.group_norm(graph, args, result)
  local shape, count, groups = result.shape, args.options.blades, args.groups
  local channels = args.channels_last and shape[#shape] or shape[2]
  local samples, cells, width = shape[1] / count, size.product(shape, 2) / channels, channels / groups
  if args.channels_last then
    return normalize(graph, args, result, { count, samples, cells, groups, width }, { 2, 4 }, { 1, 1, groups, width })
  end
  return normalize(graph, args, result, { count, samples, groups, width, cells }, { 3, 4 }, { 1, groups, width, 1 })
end

function forms.layer_norm(graph, args, result)
  local options, width = args.options, size.product(args.sizes)
  if options.blades > 1 or options.kind == C.GANN_ROOT_MEAN_SQUARE or not args.gamma then
    return normalize(graph, args, result, { options.blades, -1, width }, { 2 }, { 1, width })
  end
  local beta = args.beta and graph:of(args.beta):reshape(args.sizes)
  return graph:node('LayerNormalization', { graph:of(args.x), graph:of(args.gamma):reshape(args.sizes), beta },
    { axis = -#args.sizes, epsilon = { float = options.epsilon } })
end

return { forms = forms }
