-- Multivectors in ONNX, which knows only real layers.
--
-- A stacked tensor, (N B, ..., channels, ...), has a merged form, (B, ..., channels N, ...), on which a geometric
-- product is a real one with a block matrix. A term remembers its merged form, so a run of layers stays in it, and the
-- nodes that would restack between them are never needed.
local core = require 'gann.core'
local gann = require 'gann.namespace'
local size = require 'gann.program.size'

local blades = {}

--- The shape (N, B, ...) of a stacked one.
---@param shape any[]
---@param count integer N
---@return any[]
function blades.splitShape(shape, count) return { count, shape[1] / count, unpack(shape, 2) } end

--- A value with its blades on an axis of their own.
---@param graph onnx.Graph
---@param value program.Value
---@param count integer
---@return onnx.Term
function blades.split(graph, value, count) return graph:of(value):reshape(blades.splitShape(value.shape, count)) end

--- The shape of a merged form.
---@param shape any[] stacked
---@param count integer
---@param axis integer of the channels
---@return any[]
function blades.mergedShape(shape, count, axis)
  return size.with(size.with(shape, 1, shape[1] / count), axis + 1, shape[axis + 1] * count)
end

--- A value's merged form.
---@param graph onnx.Graph
---@param value program.Value
---@param count integer
---@param axis integer of the channels
---@return onnx.Term
function blades.merge(graph, value, count, axis)
  local term = graph:of(value)
  if count == 1 then return term end
  if term.merged and term.merged.blades == count and term.merged.axis == axis then return term.merged.term end
  local interleaved = blades.split(graph, value, count):move(#value.shape + 1, 0, axis + 1)
  return interleaved:reshape(blades.mergedShape(value.shape, count, axis))
end

--- The stacked term of a merged one.
---@param merged onnx.Term
---@param shape any[] stacked
---@param count integer
---@param axis integer
---@return onnx.Term
function blades.stack(merged, shape, count, axis)
  if count == 1 then return merged end
  local interleaved = size.with(shape, 1, shape[1] / count)
  table.insert(interleaved, axis + 2, count)
  local term = merged:reshape(interleaved):move(#interleaved, axis + 1, 0):reshape(shape)
  term.merged = { term = merged, blades = count, axis = axis }
  return term
end

--- The real weight, (out y, in x, taps...), of one of (N, out, in, taps...). Of x and y, which count blades, each is N
--- or 1. With `swapped`, both have `in` before `out`. The graph computes it, which keeps the file N times smaller.
---@param graph onnx.Graph
---@param algebra program.Value
---@param weight program.Value
---@param axes integer of one blade of the weight
---@param counts {x: integer, y: integer, swapped: boolean?}
---@return onnx.Term
function blades.blockMatrix(graph, algebra, weight, axes, counts)
  local count, sizes = core.algebra_blades(algebra.constant), { unpack(weight.shape, #weight.shape - axes + 1) }
  if count == 1 then return #weight.shape == axes and graph:of(weight) or graph:of(weight):reshape(sizes) end

  local signs = gann.zeros(counts.y, counts.x, count)
  for i = 1, counts.x do
    for j = 1, count do
      local k, sign = core.algebra_multiply(algebra.constant, i - 1, j - 1)
      if sign ~= 0 and k < counts.y then signs[{ k + 1, i, j }] = sign end
    end
  end
  if counts.swapped then signs = signs:transpose(1, 2) end
  local rows, columns, flat = signs:size(1), signs:size(2), graph:of(weight):reshape { count, -1 }
  local blocks = flat:like(signs:view(-1, count)):apply('MatMul', flat)
  blocks = blocks:reshape { rows, columns, sizes[1], sizes[2], -1 }
  sizes[1], sizes[2] = sizes[1] * rows, sizes[2] * columns
  return blocks:permute({ 2, 0, 3, 1, 4 }):reshape(sizes)
end

--- The first `kept` blades of a vector for each of `count`, merged.
---@param graph onnx.Graph
---@param vectors program.Value
---@param count integer
---@param kept? integer
---@return onnx.Term
function blades.mergeVectors(graph, vectors, count, kept)
  return graph:of(vectors):reshape({ count, -1 }):narrow(0, 0, kept or count):permute({ 1, 0 }):reshape { -1 }
end

--- The shape that broadcasts a vector along one of `count` axes.
---@param count integer
---@param axis integer
---@param length? any -1 by default
---@return any[]
function blades.along(count, axis, length)
  local shape = {}
  for i = 1, count do shape[i] = i == axis + 1 and (length or -1) or 1 end
  return shape
end

return blades
