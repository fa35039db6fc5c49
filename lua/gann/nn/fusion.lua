-- Fusion: which neighbouring layers run as one kernel.
--
-- A class declares a role. Where layers in a row match a pattern of roles, each is asked in turn to describe its
-- work in a table of steps, with `addStep`, and may decline. One of them names itself as the `runner`, and its
-- `runSteps` then does the work of all. Nothing is cached, so a field that has changed counts at the next forward.
local errors = require 'gann.errors'
local invoke = require 'gann.nn.invoke'

local fusion = {}

-- By the role of a first layer, those that may follow it, in this order. Any of them may be absent.
local PATTERNS = {
  product = { 'activation', 'sum', 'activation', 'realPart' }, -- a dense layer or a convolution
  lift = { 'product', 'activation', 'sum', 'activation', 'realPart' }, -- skips the products with zero blades
  branches = { 'sum', 'activation' }, -- a ConcatTable of two, one of which ends in a product
  norm = { 'activation', 'pool' },
  treeNorm = { 'treeActivation' },
  circuit = { 'circuit', repeats = true }, -- leaves, products and sums compile into one circuit
}

--- The work of layers that are to run as one. Only a product takes a list of steps; other kernels take a `slope`.
---@class nn.Steps
---@field runner? nn.Module
---@field closed? boolean no more layers may join
---@field operand? any what the layer being asked takes beside the previous one's output
---@field after? table[] what follows a product, as the fields of gann_step
---@field residual? any what the step GANN_STEP_ADD adds
---@field slope? number of a rectifier
---@field [any] any whatever else a runner and its followers agree on

---@class nn.Module
---@field _role? {name: string, class: nn.Module}
---@field addStep? fun(self: any, steps: nn.Steps, x: any): boolean? x is the first layer's input
---@field runSteps? fun(self: any, steps: nn.Steps, x: any): any, integer? see fusion.run

--- Gives a role to a class, and to those of gann's that inherit its `updateOutput`.
---@param Class table
---@param role string
function fusion.declare(Class, role) Class._role = { name = role, class = Class } end

--- A layer's role, unless its computation may differ from the one that the role stands for.
---@param layer nn.Module
---@return string|false|nil
function fusion.roleOf(layer)
  local role = layer._role
  return role and role.class.updateOutput == layer.updateOutput and invoke.isPlain(layer) and role.name
end

--- Asks a layer to add its work to `steps`, if it has that role. Returns whether it did.
---@param layer any
---@param role string
---@param steps nn.Steps
---@param x any
---@return boolean
function fusion.join(layer, role, steps, x)
  if type(layer) ~= 'table' or fusion.roleOf(layer) ~= role or not layer:addStep(steps, x) then return false end
  invoke.supersede(layer)
  return true
end

--- Runs as many layers as match a pattern, from `position` on. Returns their output and their number, or nothing if
--- the first must run alone. A runner may likewise return nothing, or a lower number.
---@param layers nn.Module[]
---@param position integer
---@param x any
---@param route nn.Route
---@return any output, integer? count
function fusion.run(layers, position, x, route)
  local first = layers[position]
  local pattern = PATTERNS[fusion.roleOf(first)]
  if not pattern then return nil end
  local steps = {} ---@type nn.Steps
  if not first:addStep(steps, x) then return nil end
  invoke.supersede(first)

  local joins, last = route.joins, route.last or #layers
  local at, slot = position + 1, 1
  while at <= last and pattern[slot] and not steps.closed do
    local join, wanted = joins and joins[at], pattern[slot]
    steps.operand = join and route.values[join.value]
    local joined = (not join or wanted == 'sum') and fusion.join(layers[at], wanted, steps, x)
    if joined and rawequal(steps.runner, layers[at]) then
      errors.blameLayer(route.names and route.names[at] or at, layers[at])
    end
    if joined then at = at + 1 end
    if not steps.runner then return nil end
    if not (joined and pattern.repeats) then slot = slot + 1 end
  end
  if not steps.runner then return nil end
  local output, count = steps.runner:runSteps(steps, x)
  return output, output and (count or at - position)
end

return fusion
