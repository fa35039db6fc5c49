-- The ONNX forms of views, reductions, indexing and products.
local blades = require 'gann.program.onnx.blades'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local size = require 'gann.program.size'

local C = core.C

local tensors = { forms = {} }
local forms = tensors.forms

local function lengthOf(args) return args.x.shape[args.axis + 1] end

local function axesOf(shape, first)
  local axes = {}
  for axis = first or 0, #shape - 1 do axes[#axes + 1] = axis end
  return axes
end

function forms.full(graph, args, result) return graph:number(args.value, result.dtype):expand(args.shape) end

function forms.range(graph, args, result)
  return (graph:range(0, result.shape[1]):cast('float64') * args.step + args.first):cast(result.dtype)
end

function forms.clone(graph, args) return graph:of(args.x) end
function forms.reshape(graph, args) return graph:of(args.x):reshape(args.shape) end
function forms.narrow(graph, args) return graph:of(args.x):narrow(args.axis, args.start, args.length) end
function forms.select(graph, args) return graph:of(args.x):select(args.axis, args.index) end
function forms.permute(graph, args) return graph:of(args.x):permute(args.order) end
function forms.expand(graph, args) return graph:of(args.x):expand(args.shape) end
function forms.matmul(graph, args) return graph:of(args.a):apply('MatMul', graph:of(args.b)) end
function forms.det(graph, args) return graph:of(args.a):apply('Det') end

function forms.every(graph, args)
  return graph:of(args.x):take(args.axis, graph:range(0, lengthOf(args), args.step))
end

function forms.cat(graph, args, result)
  local merged = args.axis > 0 and graph:of(args.parts[1]).merged
  if not merged then return graph:cat(calls.map(args.parts, function(part) return graph:of(part) end), args.axis) end
  local parts = calls.map(args.parts, function(part) return blades.merge(graph, part, merged.blades, merged.axis) end)
  return blades.stack(graph:cat(parts, args.axis), result.shape, merged.blades, merged.axis)
end

-- (windows, size): the cell that each place of each window shows.
local function windowCells(graph, windows, length, step)
  return graph:range(0, windows):unsqueeze(1) * step + graph:range(0, length)
end

function forms.unfold(graph, args, result)
  local cells, count = windowCells(graph, result.shape[args.axis + 1], args.size, args.step), #result.shape
  return graph:of(args.x):take(args.axis, cells):move(count, args.axis + 1, count - 1)
end

-- ScatterElements, with indices from 0 and the source's shape.
local function scatter(x, axis, indices, source, reduction)
  return (x.graph:node('ScatterElements', { x, indices, source }, { axis = axis, reduction = reduction }))
end

function forms.fold(graph, args, result)
  local shape, axis = args.windows.shape, args.axis
  local flat = size.with(result.shape, axis + 1, shape[axis + 1] * shape[#shape])
  local cells = windowCells(graph, shape[axis + 1], shape[#shape], args.step):reshape(blades.along(#flat, axis))
  local terms = graph:of(args.windows):move(#shape, #shape - 1, axis + 1):reshape(flat)
  return scatter(terms:like(0):expand(result.shape), axis, cells:expand(flat), terms, 'add')
end

function forms.flip(graph, args)
  local x = graph:of(args.x)
  for _, axis in ipairs(args.axes) do
    local length = args.x.shape[axis + 1]
    x = x:take(axis, graph:number(length - 1, 'int64') - graph:range(0, length))
  end
  return x
end

--- gann_pad on one axis of `length` cells, in any mode but zeros.
---@param x onnx.Term
---@param axis integer
---@param length any
---@param before any
---@param after any
---@param mode integer
---@return onnx.Term
function tensors.extend(x, axis, length, before, after, mode)
  if before == 0 and after == 0 then return x end
  local cells = x.graph:range(0 - before, length + after)
  if mode == C.GANN_PAD_CIRCULAR then return x:take(axis, cells:apply('Mod', length)) end
  if mode == C.GANN_PAD_REPLICATE then return x:take(axis, cells:apply('Max', 0):apply('Min', length - 1)) end
  local period = cells:like(2 * (length - 1)):apply('Max', 1)
  cells = cells:apply('Mod', period)
  return x:take(axis, cells:apply('Min', period - cells))
end

function forms.pad(graph, args)
  local x = graph:of(args.x)
  if args.mode == C.GANN_PAD_ZEROS then return x:pad(args.before, args.after) end
  for axis, length in ipairs(args.x.shape) do
    x = tensors.extend(x, axis - 1, length, args.before[axis], args.after[axis], args.mode)
  end
  return x
end

function forms.roll(graph, args)
  return tensors.extend(graph:of(args.x), args.axis, lengthOf(args), args.shift, 0 - args.shift, C.GANN_PAD_CIRCULAR)
end

function forms.with_block(graph, args)
  local x, after = graph:of(args.x), {}
  for axis, length in ipairs(args.x.shape) do after[axis] = length - args.corner[axis] - args.sizes[axis] end
  local function placed(block) return block:expand(args.sizes):pad(args.corner, after) end
  return placed(graph:number(1, 'uint8')):cast('bool'):choose(placed(graph:of(args.source):cast(x.dtype)), x)
end

local function norm(x, axes, p)
  if p == 0 then return x:is('Equal', 0):apply('Not'):cast(x.dtype):reduce('Sum', axes) end
  if p == math.huge then return x:apply('Abs'):reduce('Max', axes) end
  if p == 1 or p == 2 then return x:reduce('L' .. p, axes) end
  return x:apply('Abs'):apply('Pow', p):reduce('Sum', axes):apply('Pow', 1 / p)
end

local REDUCTIONS = {
  [C.GANN_REDUCE_SUM] = 'Sum', [C.GANN_REDUCE_PROD] = 'Prod', [C.GANN_REDUCE_MEAN] = 'Mean',
  [C.GANN_REDUCE_MAX] = 'Max', [C.GANN_REDUCE_MIN] = 'Min', [C.GANN_REDUCE_ANY] = 'Max', [C.GANN_REDUCE_ALL] = 'Min',
}

function forms.reduce(graph, args, result)
  local x, axes, kind = graph:of(args.x), args.axes or axesOf(args.x.shape), args.reduction
  if kind == C.GANN_REDUCE_ANY or kind == C.GANN_REDUCE_ALL then x = x:cast('bool') end
  x = x:cast(result.dtype)
  if kind == C.GANN_REDUCE_VAR then
    local count, deviations = 1, x - x:reduce('Mean', axes)
    for _, axis in ipairs(axes) do count = count * args.x.shape[axis + 1] end
    x = (deviations * deviations):reduce('Sum', axes) / (count - args.parameter)
  elseif kind == C.GANN_REDUCE_NORM then
    x = norm(x, axes, args.parameter)
  else
    x = kind == C.GANN_REDUCE_LOGSUMEXP and x:logSumExp(axes) or x:reduce(REDUCTIONS[kind], axes)
  end
  return args.axes and x or x:reshape {}
end

function forms.extreme(graph, args)
  local x, axis = graph:of(args.x), math.max(args.axis, 0)
  if args.axis < 0 then x = x:reshape { -1 } end
  local places = graph:node(args.largest and 'ArgMax' or 'ArgMin', { x }, { axis = axis }, 'int64')
  if args.axis < 0 then places = places:reshape {} end
  return args.axis < 0 and x:take(0, places) or x:gather(axis, places), places + 1
end

function forms.ranked(graph, args)
  local x, first, count = graph:of(args.x), args.first or 0, args.count or lengthOf(args)
  local values, places = graph:node('TopK', { x, graph:sizes { first + count } },
    { axis = args.axis, largest = args.descending and 1 or 0 }, x.dtype, 'int64')
  return values:narrow(args.axis, first, count), places:narrow(args.axis, first, count) + 1
end
forms.sort = forms.ranked

function forms.cumsum(graph, args, result)
  local inputs = { graph:of(args.x):cast(result.dtype), graph:number(args.axis, 'int64') }
  return graph:node('CumSum', inputs, { reverse = args.reverse and 1 or 0 })
end

-- Each round doubles the number of factors in every product.
function forms.cumprod(graph, args, result)
  local x, length, reach = graph:of(args.x):cast(result.dtype), graph:fixed(lengthOf(args)), 1
  local none = calls.map(result.shape, function() return 0 end)
  while reach < length do
    x = x * x:narrow(args.axis, 0, length - reach):pad(size.with(none, args.axis + 1, reach), none, 1)
    reach = 2 * reach
  end
  return x
end

--- Where every score is -inf, the probabilities are 0.
---@param x onnx.Term
---@param axis integer
---@param logarithm? boolean
---@return onnx.Term
function tensors.softmax(x, axis, logarithm)
  local y = x.graph:node(logarithm and 'LogSoftmax' or 'Softmax', { x }, { axis = axis })
  return x:reduce('Max', { axis }):is('Equal', -math.huge):choose(logarithm and -math.huge or 0, y)
end

function forms.softmax(graph, args) return tensors.softmax(graph:of(args.x), args.axis, args.logarithm) end

-- Indices from 0. ONNX would count one below 1 from the end, so it moves past the end, where runtimes refuse it.
local function indicesOf(graph, value)
  local indices = graph:of(value)
  return indices:is('Less', 1):choose(2 ^ 53, indices - 1)
end

function forms.gather(graph, args) return graph:of(args.x):gather(args.axis, indicesOf(graph, args.indices)) end
function forms.index(graph, args) return graph:of(args.x):take(args.axis, indicesOf(graph, args.indices)) end

function forms.spread_indices(graph, args, result)
  return graph:of(args.indices):reshape(blades.along(#result.shape, args.axis)):expand(result.shape)
end

function forms.scatter(graph, args)
  local source = graph:of(args.source):expand(args.indices.shape)
  return scatter(graph:of(args.x), args.axis, indicesOf(graph, args.indices), source, args.add and 'add' or 'none')
end

local function bySegment(graph, args, terms, reduction, start)
  local shape = args.x.shape
  local indices = indicesOf(graph, args.indices):reshape(blades.along(#shape, 0)):expand(shape)
  return scatter(terms:like(start):expand(size.with(shape, 1, args.count)), 0, indices, terms, reduction)
end

function forms.segment_sum(graph, args, result)
  return bySegment(graph, args, graph:of(args.x):cast(result.dtype), 'add', 0)
end

function forms.segment_mean(graph, args, result)
  local sums = forms.segment_sum(graph, args, result)
  return sums / bySegment(graph, args, sums:like(1):expand(args.x.shape), 'add', 0):apply('Max', 1)
end

function forms.segment_max(graph, args, result)
  local least = ({ int64 = 1024 - 2 ^ 63, uint8 = 0 })[result.dtype] or -math.huge
  return bySegment(graph, args, graph:of(args.x), 'max', least)
end

function forms.segment_softmax(graph, args)
  local x, rows = graph:of(args.x), indicesOf(graph, args.indices)
  local powers = (x - bySegment(graph, args, x, 'max', -3e38):take(0, rows)):apply('Exp')
  return powers / bySegment(graph, args, powers, 'add', 0):apply('Max', 0.5):take(0, rows)
end

function forms.cross(graph, args, result)
  local axis = args.axis - #result.shape
  local function turned(value, by) return graph:of(value):take(axis, { by, (by + 1) % 3, (by + 2) % 3 }) end
  return turned(args.a, 1) * turned(args.b, 2) - turned(args.a, 2) * turned(args.b, 1)
end

-- DFT wants a batch axis first, and the two parts last. A real signal may have one.
local function paired(graph, re, im)
  local z = graph:of(re):unsqueeze(0, -1)
  return im and graph:cat({ z, graph:of(im):unsqueeze(0, -1) }, -1) or z
end

local function transformed(z, axis, inverse)
  return (z.graph:node('DFT', { z }, { axis = axis + 1, inverse = inverse and 1 or 0 }))
end

local function parts(z) return z:select(0, 0):select(-1, 0), z:select(0, 0):select(-1, 1) end

function forms.fft(graph, args)
  local z = paired(graph, args.re, args.im)
  for _, axis in ipairs(args.axes) do z = transformed(z, axis, args.inverse) end
  return parts(z)
end

function forms.rfft(graph, args)
  local z = graph:node('DFT', { paired(graph, args.x) }, { axis = args.axes[#args.axes] + 1, onesided = 1 })
  for i = 1, #args.axes - 1 do z = transformed(z, args.axes[i]) end
  return parts(z)
end

-- Along the last axis, a frequency that has a mirror image counts twice, and the result is the real part.
function forms.irfft(graph, args)
  local z, shape = paired(graph, args.re, args.im), args.re.shape
  local none = calls.map({ 0, 0, unpack(shape) }, function() return 0 end)
  for i, axis in ipairs(args.axes) do
    local length = graph:fixed(args.sizes[i])
    z = z:pad(none, size.with(none, axis + 2, length - shape[axis + 1]))
    if i == #args.axes then
      local twice = graph:range(0, length) * 2
      local counts = twice:is('LessOrEqual', length):cast(z.dtype) + twice:is('Less', length):cast(z.dtype)
      z = z * (counts - twice:is('Equal', 0):cast(z.dtype)):reshape(blades.along(#none, axis + 1))
    end
    z = transformed(z, axis, true)
  end
  return (parts(z))
end

return tensors
