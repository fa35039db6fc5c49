-- Torch7's layers that take or give lists of tensors.
local axes = require 'gann.nn.axes'
local chain = require 'gann.nn.chain'
local check = require 'gann.check'
local Container = require('gann.nn.container').Container
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local inputs = require 'gann.nn.inputs'
local invoke = require 'gann.nn.invoke'
local Module = require 'gann.nn.module'
local nested = require 'gann.nested'
local pack = require 'gann.pack'

---@class nn
local nn = {}

-- Operands broadcast only if they have as many axes as each other: (B, 1) with (B) is surely a mistake.
local function fold(layer, combine, list)
  local result = list[1]
  for i = 2, #list do
    if list[i]:dim() ~= list[1]:dim() then
      errors.raise('%s: the inputs are %s and %s', layer.className, list[1]:size(), list[i]:size())
    end
    result = combine(result, list[i])
  end
  return result
end

---@return any
local function elementwise(name, combine, count)
  local Class = Module.class('nn.' .. name)
  function Class:init(inplace) check.inplace(self, inplace) end
  function Class:updateOutput(...) return fold(self, combine, inputs.tensors(self, count, ...)) end
  return Class
end

--- The sum of a list of tensors.
nn.CAddTable = elementwise('CAddTable', gann.add)
--- The first of two tensors minus the second.
nn.CSubTable = elementwise('CSubTable', gann.csub, 2)
--- The elementwise product of a list of tensors.
nn.CMulTable = elementwise('CMulTable', gann.cmul)
--- The first of two tensors divided by the second.
nn.CDivTable = elementwise('CDivTable', gann.cdiv, 2)
--- The elementwise maximum of a list of tensors.
nn.CMaxTable = elementwise('CMaxTable', gann.cmax)
--- The elementwise minimum of a list of tensors.
nn.CMinTable = elementwise('CMinTable', gann.cmin)

fusion.declare(nn.CAddTable, 'sum')

function nn.CAddTable.addStep(_, steps, _)
  if not (steps.after and (steps.operand or steps.branch)) then return false end
  steps.after[#steps.after + 1], steps.slope = {}, nil
  steps.sums, steps.residual = true, steps.operand
  return true
end

--- The mean of a list of tensors.
nn.CAveTable = Module.class('nn.CAveTable')

function nn.CAveTable:updateOutput(...)
  local list = inputs.tensors(self, nil, ...)
  return fold(self, gann.add, list) / #list
end

--- The dot products of two batches of vectors, row by row.
nn.DotProduct = Module.class('nn.DotProduct')

function nn.DotProduct:updateOutput(...)
  return fold(self, gann.cmul, inputs.tensors(self, 2, ...)):sum(-1):squeeze(-1)
end

--- The product of two matrices, or of two batches of them: MM(transposeFirst, transposeSecond).
nn.MM = Module.class('nn.MM')

---@param transposeFirst? boolean
---@param transposeSecond? boolean
function nn.MM:init(transposeFirst, transposeSecond)
  self.transA = check.flag('nn.MM: transposeFirst', transposeFirst)
  self.transB = check.flag('nn.MM: transposeSecond', transposeSecond)
end

function nn.MM:updateOutput(...)
  local pair = inputs.tensors(self, 2, ...)
  local a, b = pair[1], pair[2]
  return gann.mm(self.transA and a:transpose(-2, -1) or a, self.transB and b:transpose(-2, -1) or b)
end

--- Joins a list of tensors along an axis: JoinTable(axis, nInputDims).
nn.JoinTable = Module.class('nn.JoinTable', axes.AxisLayer)

function nn.JoinTable:updateOutput(...)
  local list = inputs.tensors(self, nil, ...)
  return gann.cat(list, self:axisIn(list[1]))
end

--- The list of a tensor's slices along an axis: SplitTable(axis, nInputDims).
nn.SplitTable = Module.class('nn.SplitTable', axes.AxisLayer)

function nn.SplitTable:updateOutput(x)
  local axis, slices = self:axisIn(x), {}
  for i = 1, x:size(axis) do slices[i] = x:select(axis, i) end
  return slices
end

--- One entry of a table: by its position, which counts from the end if negative, or by its name.
nn.SelectTable = Module.class('nn.SelectTable')

---@param index integer|string
function nn.SelectTable:init(index)
  self.index = type(index) == 'string' and index or check.integer('nn.SelectTable: the index', index)
end

function nn.SelectTable:updateOutput(...)
  local input, index = pack.several(...), self.index
  check.type('nn.SelectTable: the input', input, 'table')
  local entry = input[type(index) == 'number' and index < 0 and #input + index + 1 or index]
  return errors.check(entry, 'nn.SelectTable: there is no entry %s in a table of %d', index, #input)
end

--- Part of a list: NarrowTable(first, length). A negative length counts from the end.
nn.NarrowTable = Module.class('nn.NarrowTable')

---@param first integer
---@param length? integer 1 by default
function nn.NarrowTable:init(first, length)
  self.first = check.integer('nn.NarrowTable: the first entry', first, 1)
  self.length = check.integer('nn.NarrowTable: the length', length or 1)
end

function nn.NarrowTable:updateOutput(...)
  local list = inputs.list(self, nil, ...)
  local last = self.length < 0 and #list + self.length + 1 or self.first + self.length - 1
  errors.check(self.first <= last and last <= #list, 'nn.NarrowTable: a list of %d has no entries %d to %d', #list,
    self.first, last)
  return { unpack(list, self.first, last) }
end

--- The tensors of nested tables, as one list.
nn.FlattenTable = Module.class('nn.FlattenTable')

function nn.FlattenTable.updateOutput(_, ...) return nested.list { ... } end

local function runChild(container, position, input)
  return chain.runChild(position, container.modules[position], input)
end

--- Gives its input to each of its layers, and returns the list of their outputs.
---@class nn.ConcatTable: nn.Container
---@overload fun(...: nn.Module): nn.ConcatTable
nn.ConcatTable = Module.class('nn.ConcatTable', Container)

function nn.ConcatTable:updateOutput(...)
  local input, outputs = pack.several(...), {}
  for i = 1, #self.modules do outputs[i] = runChild(self, i, input) end
  return outputs
end

fusion.declare(nn.ConcatTable, 'branches')

-- The layers of a branch, if it is a Sequential.
local function layersOf(branch) return fusion.roleOf(branch) == 'sequence' and branch.modules end

-- The branch that runs last adds the other's output to its own last product or norm. Branches keep their order, on
-- which random draws depend, except that an Identity may run at any time.
function nn.ConcatTable:addStep(steps, x)
  if #self.modules ~= 2 then return false end
  local position = fusion.roleOf(self.modules[2]) == 'identity' and 1 or 2
  local layers = layersOf(self.modules[position]) or { self.modules[position] }
  local last = layers[#layers]
  if not (fusion.join(last, 'product', steps, x) or fusion.join(last, 'norm', steps, x)) then return false end
  steps.runner, steps.branch = self, position
  return true
end

function nn.ConcatTable:runSteps(steps, x)
  if not steps.sums then return nil end
  local position, stack = steps.branch, errors.layerStack()
  steps.residual = runChild(self, 3 - position, x)
  local product = self.modules[position]
  local outer, layers = stack:enter(position, product), layersOf(product)
  if layers then
    invoke.begin(product)
    product, x = layers[#layers], chain.run(layers, x, { last = #layers - 1 })
    stack:enter(#layers, product)
  end
  local output, count = product:runSteps(steps, x), nil
  if not output then -- the shapes differ, so the sum runs on its own
    output, count = { [position] = invoke.child(product, x), [3 - position] = steps.residual }, 1
  end
  stack.depth = outer
  return output, count
end

--- Gives its input to each of its layers, and joins their outputs along an axis: Concat(axis, layers...).
---@class nn.Concat: nn.ConcatTable
---@overload fun(axis: integer, ...: nn.Module): nn.Concat
nn.Concat = Module.class('nn.Concat', nn.ConcatTable)

function nn.Concat:init(axis, ...)
  self.axis = check.integer('nn.Concat: the axis', axis)
  Container.init(self, ...)
end

function nn.Concat:updateOutput(...) return gann.cat(nn.ConcatTable.updateOutput(self, ...), self.axis) end

--- Gives each entry of a list to the layer at its position, and returns the list of their outputs.
---@class nn.ParallelTable: nn.Container
---@overload fun(...: nn.Module): nn.ParallelTable
nn.ParallelTable = Module.class('nn.ParallelTable', Container)

function nn.ParallelTable:updateOutput(...)
  local outputs = {}
  for i, input in ipairs(inputs.list(self, #self.modules, ...)) do outputs[i] = runChild(self, i, input) end
  return outputs
end

--- Gives each entry of a list to its one layer, and returns the list of the outputs.
---@class nn.MapTable: nn.Container
---@overload fun(module?: nn.Module): nn.MapTable
nn.MapTable = Module.class('nn.MapTable', Container)

function nn.MapTable:updateOutput(...)
  errors.check(#self.modules == 1, 'nn.MapTable: needs one layer, not %d', #self.modules)
  local outputs = {}
  for i, input in ipairs(inputs.list(self, nil, ...)) do outputs[i] = runChild(self, 1, input) end
  return outputs
end

return nn
