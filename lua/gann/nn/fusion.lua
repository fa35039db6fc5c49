-- Fusion: which neighbouring layers run as one kernel.
--
-- A class declares a role. Where layers in a row match a pattern of roles, each is asked in turn to describe its
-- work in a table of steps, with `addStep`, and may decline. One of them names itself as the `runner`, and its
-- `runSteps` then does the work of all. Nothing is cached, so a field that has changed counts at the next forward.
local errors = require 'gann.errors'
local invoke = require 'gann.nn.invoke'
local newTable = require 'table.new'
local recording = require 'gann.recording'

local fusion = {}

-- Roles that run as one. A role with ? may be absent, and one with * may repeat. Any start of a pattern matches too.
local PATTERNS = {
  'product activation? sum? activation? realPart?', -- a dense layer or a convolution
  'lift product activation? sum? activation? realPart?', -- skips the products with zero blades
  'branches sum activation?', -- a ConcatTable of two, one of which ends in a product or a norm
  'norm activation? sum? activation? pool?', -- a pool follows only a rectifier
  'equivariantMap sum',
  'scale equivariantNorm',
  'treeNorm treeActivation',
  'circuit circuit*', -- leaves, products and sums compile into one circuit
}

-- The patterns that run while a program is captured, by their first role. The program's own passes do the rest.
local FUSED_IN_CAPTURE = { circuit = true, equivariantMap = true, scale = true, treeNorm = true }

-- The patterns as a state machine. A state maps each role that may come next to the state after it.
local START = {}
for _, pattern in ipairs(PATTERNS) do
  local waiting = { START } -- the states from which the next role can be reached
  for role, mark in pattern:gmatch('(%a+)([?*]?)') do
    local state = {}
    for _, earlier in ipairs(waiting) do earlier[role] = earlier[role] or state end
    if mark == '' then waiting = {} end
    if mark == '*' then state[role] = state end
    waiting[#waiting + 1] = state
  end
end

--- The work of layers that are to run as one. Products and batch norms take a list of steps; others take a `slope`.
---@class nn.Steps
---@field runner? nn.Module
---@field closed? boolean no more layers may join
---@field operand? any what the layer being asked takes beside the previous one's output
---@field after? table[] what follows the runner, in order: {op, alpha, beta} activates, and {} adds the residual
---@field sums? boolean whether one of those adds
---@field residual? any
---@field slope? number if the last step is a rectifier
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

local function ask(layer, steps, x)
  if not layer:addStep(steps, x) then return false end
  invoke.begin(layer)
  return true
end

--- Asks a layer to add its work to `steps`, if it has that role. Returns whether it did.
---@param layer any
---@param role string
---@param steps nn.Steps
---@param x any
---@return boolean
function fusion.join(layer, role, steps, x)
  return type(layer) == 'table' and fusion.roleOf(layer) == role and ask(layer, steps, x)
end

-- Adds to `steps` the layers from `at` on that continue the pattern. Returns the position after them.
local function gather(steps, state, layers, at, x, route)
  if at > (route.last or #layers) or steps.closed then return at end
  local layer, join = layers[at], route.joins and route.joins[at]
  local role = fusion.roleOf(layer)
  steps.operand = join and route.values[join.value]
  if not state[role] or join and role ~= 'sum' or not ask(layer, steps, x) then return at end
  if rawequal(steps.runner, layer) then errors.blameLayer(route.names and route.names[at] or at, layer) end
  return gather(steps, state[role], layers, at + 1, x, route)
end

--- Runs as many layers as match a pattern, from `position` on. Returns their output and their number, or nothing if
--- the first must run alone. A runner may likewise return nothing, or a lower number.
---@param layers nn.Module[]
---@param position integer
---@param x any
---@param route nn.Route
---@return any output, integer? count
function fusion.run(layers, position, x, route)
  local role = fusion.roleOf(layers[position])
  local state = START[role]
  if not state or recording.observer and not FUSED_IN_CAPTURE[role] then return nil end
  local steps = newTable(0, 8) ---@type nn.Steps
  if not ask(layers[position], steps, x) then return nil end
  local after = gather(steps, state, layers, position + 1, x, route)
  if not steps.runner then return nil end
  local output, count = steps.runner:runSteps(steps, x)
  return output, output and (count or after - position)
end

return fusion
