-- What the geometric layers share: their algebra and data format, and Keras's way of passing options.
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local options = require 'gann.options'

local layer = {}

--- A layer's algebra and data format. Every geometric layer's class takes one first; `upstride.layers` binds it.
---@class upstride.Space
---@field algebra upstride.Algebra
---@field data_format 'channels_first'|'channels_last'

---@class upstride.Layer: nn.Module
---@field space upstride.Space
---@field algebra upstride.Algebra
---@field blades integer
---@field channelsLast boolean
---@field name? string

local CHANNELS_LAST = { channels_first = false, channels_last = true }

--- Whether a data format is 'channels_last'. Refuses an unknown one.
---@param owner string for messages
---@param format any
---@return boolean
function layer.isChannelsLast(owner, format) return check.choice(owner .. ': data_format', format, CHANNELS_LAST) end

--- Reads a layer's options, which always include `data_format` and `name`, and sets the fields of
--- upstride.Layer.
---@param self any
---@param space upstride.Space
---@param given? table
---@param defaults? table<string, any>
---@return table<string, any>
function layer.configure(self, space, given, defaults)
  local owner = self.className
  Algebra.check(owner, check.type(owner .. ': the space', space, 'table').algebra)
  local known = { data_format = space.data_format or 'channels_first', name = options.NONE }
  for key, default in pairs(defaults or {}) do known[key] = default end
  local chosen = options.read(owner, given, known)
  local Class = getmetatable(self)
  fields.fix(Class, 'space', 'algebra', 'blades', 'channelsLast')
  for key in pairs(known) do fields.rules(Class).options[key] = true end
  self.space, self.algebra, self.blades, self.name = space, space.algebra, space.algebra.size, chosen.name
  self.channelsLast = layer.isChannelsLast(owner, chosen.data_format)
  return chosen
end

--- The options of a layer whose option `key` may also come before the table, as in Python:
--- Dropout(0.5, {...}) or Dropout{rate = 0.5}.
---@param key string
---@param first any
---@param given? table
---@return table?
function layer.leading(key, first, given)
  if type(first) == 'nil' then return given end
  if type(first) == 'table' and not getmetatable(first) and first[1] == nil and given == nil then return first end
  local merged = { [key] = first }
  for name, value in pairs(check.type('the options', given or {}, 'table')) do
    errors.check(name ~= key, '%s is given twice, as an argument and as an option', key)
    merged[name] = value
  end
  return merged
end

--- A whole number for each spatial axis, from one for all or from a list.
---@param what string for messages
---@param axes integer
---@param value any
---@param least integer
---@return integer[]
function layer.perAxis(what, axes, value, least)
  local isList = type(value) == 'table'
  if isList and #check.list(what, value) ~= axes then
    check.refuse(what, ('a number or a list of %s'):format(({ 'one', 'two', 'three' })[axes]), value)
  end
  local sizes = {}
  for axis = 1, axes do sizes[axis] = check.integer(what, isList and value[axis] or value, least) end
  return sizes
end

--- The axis of `x` that holds a layer's channels.
---@param self upstride.Layer
---@param x gann.Tensor
---@return integer
function layer.channelAxis(self, x)
  if check.tensor('the input', x):dim() < 2 then
    errors.raise('%s: the input is %s, but needs a batch axis and a channel axis', self.className, x:size())
  end
  return self.channelsLast and x:dim() or 2
end

--- Diagonal matrices over the blades, from their diagonals (blades, ...), as upper triangles row by row.
---@param diagonals gann.Tensor
---@return gann.Tensor
function layer.triangles(diagonals)
  local blades = diagonals:size(1)
  local packed, row = gann.zeros(blades * (blades + 1) / 2, unpack(diagonals:size(), 2)), 1
  for blade = 1, blades do
    packed[row]:copy(diagonals[blade])
    row = row + blades - blade + 1
  end
  return packed
end

return layer
