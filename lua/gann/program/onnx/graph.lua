-- An ONNX graph, built from terms that read as formulae. Axes count from 0, as ONNX's do, and any size or number may
-- depend on the batch size.
local base = require 'gann.tensor.base'
local calls = require 'gann.program.calls'
local gann = require 'gann.namespace'
local size = require 'gann.program.size'

--- A tensor of the graph.
---@class onnx.Term
---@field graph onnx.Graph
---@field name string
---@field dtype string one of gann's, 'int32' or 'bool'
---@field node? table the one that makes it
---@field tensor? gann.Tensor if it is an initializer
---@field merged? {term: onnx.Term, blades: integer, axis: integer} see blades.lua
---@operator add(any): onnx.Term
---@operator sub(any): onnx.Term
---@operator mul(any): onnx.Term
---@operator div(any): onnx.Term
---@operator unm: onnx.Term
local Term = {}
Term.__index = Term

---@class onnx.Graph
---@field nodes table[]
---@field count integer of terms
---@field terms table<any, onnx.Term> by program.Value, or by the text of a small constant
---@field batch? onnx.Term an int64 with no axes
---@field call program.Call the one being written
local Graph = {}
Graph.__index = Graph

--- ONNX's numbers for the dtypes.
Graph.DTYPES = { float32 = 1, uint8 = 2, int32 = 6, int64 = 7, bool = 9, float64 = 11 }

---@return onnx.Graph
function Graph.new() return setmetatable({ nodes = {}, count = 0, terms = {} }, Graph) end

--- Refuses the call that is being written.
---@param detail? string
function Graph:refuse(detail)
  local name = self.call.args.op or self.call.name
  calls.refuse(self.call, "ONNX has no form for '%s'%s", name, detail and ' ' .. detail or '')
end

---@param dtype string
---@param name? string
---@return onnx.Term
function Graph:term(dtype, name)
  self.count = self.count + 1
  return setmetatable({ graph = self, dtype = dtype, name = name or ('t' .. self.count) }, Term)
end

--- Adds a node, and returns its outputs. An input that is false is absent.
---@param operator string
---@param inputs (onnx.Term|false)[]
---@param attributes? table<string, any> integers, lists of them, text, or {float = number}
---@param ... string the outputs' dtypes; by default there is one, like the first input
---@return onnx.Term, ...
function Graph:node(operator, inputs, attributes, ...)
  local node = { operator = operator, inputs = inputs, attributes = attributes or {}, outputs = {} }
  for i, dtype in ipairs(... and { ... } or { assert(inputs[1]).dtype }) do
    node.outputs[i] = self:term(dtype)
    node.outputs[i].node = node
  end
  self.nodes[#self.nodes + 1] = node
  return unpack(node.outputs)
end

---@param tensor gann.Tensor
---@return onnx.Term
function Graph:constant(tensor)
  local term = self:term(tensor:dtype())
  term.tensor = tensor
  return term
end

--- The term of a program's value; nil for nil.
---@param value? program.Value
---@return onnx.Term
function Graph:of(value)
  if value and not self.terms[value] then self.terms[value] = self:constant(value.constant) end
  return self.terms[value]
end

--- The tensor of a value that must be a constant.
---@param value program.Value
---@return gann.Tensor
function Graph:weight(value) return value.constant or self:refuse('with weights that depend on the input') end

--- A size that must not depend on the batch.
---@param length any
---@return integer
function Graph:fixed(length)
  if size.varies(length) or size.isUnknown(length) then self:refuse('along the batch axis') end
  return length
end

local function numbers(graph, values, shape, dtype)
  local words = { dtype, #shape }
  for i, value in ipairs(values) do words[i + 2] = ('%a'):format(value) end
  local key = table.concat(words, ' ')
  graph.terms[key] = graph.terms[key] or graph:constant(gann.DoubleTensor(values):to(dtype):view(shape))
  return graph.terms[key]
end

local function linear(graph, values, shape, dtype)
  local bases, slopes, varies = {}, {}, false
  for i, value in ipairs(values) do
    bases[i], slopes[i] = size.parts(value)
    varies = varies or slopes[i] ~= 0
  end
  if not varies then return numbers(graph, bases, shape, dtype) end
  local exact = numbers(graph, slopes, shape, 'float64') * graph.batch:cast('float64')
    + numbers(graph, bases, shape, 'float64')
  return (dtype:find('int') and (exact + 0.5):apply('Floor') or exact):cast(dtype)
end

--- A term with no axes.
---@param value any a number or a Size
---@param dtype string
---@return onnx.Term
function Graph:number(value, dtype)
  if not base.DTYPES[dtype] then return self:number(value, 'int64'):cast(dtype) end
  return linear(self, { value }, {}, dtype)
end

--- An int64 vector.
---@param values any[]
---@return onnx.Term
function Graph:sizes(values)
  for _, value in ipairs(values) do
    if size.isUnknown(value) then self:refuse('on a shape that is not linear in the batch size') end
  end
  return linear(self, values, { #values }, 'int64')
end

--- The int64 numbers from `first` up to `limit`, which is left out.
---@param first any
---@param limit any
---@param step? integer
---@return onnx.Term
function Graph:range(first, limit, step)
  local bounds = self:sizes { first, limit, step or 1 }
  return self:node('Range', { bounds:select(0, 0), bounds:select(0, 1), bounds:select(0, 2) })
end

--- A term itself, or a number or a tensor as a term of this one's dtype.
---@param other any
---@return onnx.Term
function Term:like(other)
  if getmetatable(other) == Term then return other end
  if gann.isTensor(other) then return self.graph:constant(other:to(self.dtype --[[@as gann.Dtype]])) end
  return self.graph:number(other, self.dtype)
end

--- An operator on this term and any others, which may be numbers.
---@param operator string
---@param ... any
---@return onnx.Term
function Term:apply(operator, ...)
  local inputs = { self }
  for i, other in ipairs { ... } do inputs[i + 1] = self:like(other) end
  return (self.graph:node(operator, inputs))
end

for metamethod, operator in pairs { __add = 'Add', __sub = 'Sub', __mul = 'Mul', __div = 'Div' } do
  Term[metamethod] = function(a, b) return (getmetatable(a) == Term and a or b:like(a)):apply(operator, b) end
end
function Term:__unm() return self:apply('Neg') end

--- A comparison, such as 'Less', as bool.
---@param operator string
---@param other any
---@return onnx.Term
function Term:is(operator, other) return (self.graph:node(operator, { self, self:like(other) }, nil, 'bool')) end

--- `yes` where this bool holds, and else `no`. One of them may be a number.
---@param yes any
---@param no any
---@return onnx.Term
function Term:choose(yes, no)
  local like = getmetatable(yes) == Term and yes or no
  return (self.graph:node('Where', { self, like:like(yes), like:like(no) }, nil, like.dtype))
end

---@param dtype string
---@return onnx.Term
function Term:cast(dtype)
  if dtype == self.dtype then return self end
  return (self.graph:node('Cast', { self }, { to = Graph.DTYPES[dtype] }, dtype))
end

--- With -1 for the one size that is not fixed, which other tools follow best.
---@param shape any[]
---@return onnx.Term
function Term:reshape(shape)
  local free = {}
  for axis, length in ipairs(shape) do
    if type(length) ~= 'number' or length ~= length or length <= 0 then free[#free + 1] = axis end
  end
  if #free == 1 and shape[free[1]] ~= 0 then shape = size.with(shape, free[1], -1) end
  return (self.graph:node('Reshape', { self, self.graph:sizes(shape) }, #free > 1 and { allowzero = 1 } or nil))
end

---@param shape any[]
---@return onnx.Term
function Term:expand(shape) return self:apply('Expand', self.graph:sizes(shape)) end

---@param ... integer the new axes, in the result
---@return onnx.Term
function Term:unsqueeze(...) return self:apply('Unsqueeze', self.graph:sizes { ... }) end

---@param order integer[]
---@return onnx.Term
function Term:permute(order) return #order > 1 and self.graph:node('Transpose', { self }, { perm = order }) or self end

--- Moves one of `count` axes to another place.
---@param count integer
---@param from integer
---@param to integer
---@return onnx.Term
function Term:move(count, from, to)
  local order = {}
  for axis = 0, count - 1 do order[#order + 1] = axis ~= from and axis or nil end
  table.insert(order, to + 1, from)
  return from == to and self or self:permute(order)
end

---@param axis integer
---@param start any
---@param length any
---@return onnx.Term
function Term:narrow(axis, start, length)
  local graph = self.graph
  return self:apply('Slice', graph:sizes { start }, graph:sizes { start + length }, graph:sizes { axis })
end

--- The slices that `indices` name, from 0. Its axes take the place of `axis`.
---@param axis integer
---@param indices onnx.Term|table a term, or nested lists
---@return onnx.Term
function Term:take(axis, indices)
  if getmetatable(indices) ~= Term then indices = self.graph:constant(gann.LongTensor(indices)) end
  return (self.graph:node('Gather', { self, indices }, { axis = axis }))
end

---@param axis integer
---@param index any
---@return onnx.Term
function Term:select(axis, index) return self:take(axis, self.graph:number(index, 'int64')) end

--- gann_gather, with indices from 0.
---@param axis integer
---@param indices onnx.Term
---@return onnx.Term
function Term:gather(axis, indices) return (self.graph:node('GatherElements', { self, indices }, { axis = axis })) end

--- Adds cells of one value at both ends of each axis.
---@param before any[]
---@param after any[]
---@param value? number 0 by default
---@return onnx.Term
function Term:pad(before, after, value)
  local margins = { unpack(before) }
  for axis, margin in ipairs(after) do margins[#before + axis] = margin end
  return self:apply('Pad', self.graph:sizes(margins), value or 0)
end

--- A reduction such as 'Sum'. The axes keep the size 1, unless `drops`.
---@param kind string
---@param axes integer[]
---@param drops? boolean
---@return onnx.Term
function Term:reduce(kind, axes, drops)
  local attributes = { keepdims = drops and 0 or 1, noop_with_empty_axes = 1 }
  return (self.graph:node('Reduce' .. kind, { self, self.graph:sizes(axes) }, attributes))
end

--- log sum exp, which is -inf where every term is.
---@param axes integer[]
---@return onnx.Term
function Term:logSumExp(axes)
  local shift = self:reduce('Max', axes):apply('Clip', -1e38, 1e38)
  return (self - shift):apply('Exp'):reduce('Sum', axes):apply('Log') + shift
end

--- Joins terms along an axis.
---@param parts onnx.Term[]
---@param axis integer
---@return onnx.Term
function Graph:cat(parts, axis) return (self:node('Concat', parts, { axis = axis })) end

return Graph
