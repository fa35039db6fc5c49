-- Runs layers one after another, as one where they can.
--
-- A layer may define fuse(input, layers, position), where layers[position] is itself. It returns
-- nothing to decline, or the output of several layers from there on and their number. A fourth
-- argument lists the layers' names, if they have any.
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'

local chain = {}

local function step(layers, position, input, names)
  local layer = layers[position]
  if layer.fuse and gann.getFusion() then
    local output, count = layer:fuse(input, layers, position, names)
    if count then return output, count end
  end
  return layer:updateOutput(input), 1
end

local function runsUsersCode(layers, first, count)
  for i = first, first + count - 1 do
    local layer = layers[i]
    if layer.isUsers or layer.holdsLayers then return true end
  end
  return false
end

--- The last layer's output. `names` label the layers in errors, in place of their positions.
---@param layers nn.Module[]
---@param input any
---@param names? (string|integer)[]
---@return any
function chain.run(layers, input, names)
  local position = 1
  local owned = false -- whether nothing else refers to the handle `input`
  while position <= #layers do
    local outer = errors.enterLayer(names and names[position] or position, layers[position])
    local output, count = step(layers, position, input, names)
    errors.leaveLayer(outer)
    -- Intermediates are freed at once, unless a user's code may have kept the handle.
    local private = handles.isTensor(input) and handles.isTensor(output) and not runsUsersCode(layers, position, count)
    local fresh = not rawequal(output, input)
    if owned and private and fresh then handles.release(input) end
    input, owned, position = output, private and (fresh or owned), position + count
  end
  return input
end

return chain
