-- Runs layers one after another: fused where they can be, and freeing each intermediate result once it is used.
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local invoke = require 'gann.nn.invoke'

local chain = {}

--- A layer that takes a second input, such as the sum that ends a residual block.
---@class nn.Join
---@field value integer that input's place in the route's `values`
---@field operandFirst boolean
---@field listed boolean the two go in a list, and not as two arguments

---@class nn.Route
---@field names? (string|integer)[] label the layers in errors, in place of their positions
---@field joins? table<integer, nn.Join> by position
---@field values? any[]
---@field last? integer the position to stop at

local STRAIGHT = {}

local function runJoin(layer, input, operand, join)
  local pair = join.operandFirst and { operand, input } or { input, operand }
  if join.listed then return invoke.child(layer, pair) end
  return invoke.child(layer, pair[1], pair[2])
end

local function step(layers, position, input, route, join)
  if join then return runJoin(layers[position], input, route.values[join.value], join), 1 end
  if gann.getFusion() then
    local output, count = fusion.run(layers, position, input, route)
    if count then return output, count end
  end
  return invoke.child(layers[position], input), 1
end

--- The last layer's output.
---@param layers nn.Module[]
---@param input any
---@param route? nn.Route
---@return any
function chain.run(layers, input, route)
  route = route or STRAIGHT
  local names, joins, stack = route.names, route.joins, errors.layerStack()
  local position = 1
  local owned = false -- whether nothing else refers to the handle `input`
  while position <= (route.last or #layers) do
    local usersCalls, join = invoke.usersCalls(), joins and joins[position]
    local outer = stack:enter(names and names[position] or position, layers[position])
    local output, count = step(layers, position, input, route, join)
    stack.depth = outer
    local private = handles.isTensor(input) and handles.isTensor(output) and usersCalls == invoke.usersCalls()
      and not (join and rawequal(output, route.values[join.value]))
    local fresh = not rawequal(output, input)
    if owned and private and fresh then handles.release(input) end
    input, owned, position = output, private and (fresh or owned), position + count
  end
  return input
end

--- The output of one child, which errors call by `name`.
---@param name string|integer
---@param layer nn.Module
---@param input any
---@return any
function chain.runChild(name, layer, input) return chain.run({ layer }, input, { names = { name } }) end

return chain
