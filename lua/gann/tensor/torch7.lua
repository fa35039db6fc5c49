-- Torch7's type names, single random numbers, and pointers.
local ffi = require 'ffi'
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local handles = require 'gann.handles'

local C = core.C
---@class gann.Tensor
local Tensor = base.Tensor
---@class gann
local gann = base.gann

local TYPE_NAMES = {
  float32 = 'gann.FloatTensor', float64 = 'gann.DoubleTensor', int64 = 'gann.LongTensor', uint8 = 'gann.ByteTensor',
}
local PLACES = { ['gann.CudaTensor'] = { 'float32', 'cuda' } }
for dtype, name in pairs(TYPE_NAMES) do PLACES[name] = { dtype } end

--- The dtype that one of Torch7's type names stands for, and for a CudaTensor the device.
---@param name string
---@return gann.Dtype, gann.Device?
function base.typeNamed(name)
  local own = type(name) == 'string' and name:gsub('^torch%.', 'gann.') or name
  local place = check.choice('type: the name', own, PLACES)
  return place[1], place[2]
end

--- The dtype in Torch7's words, such as 'gann.FloatTensor'; or, given such a name, the tensor with that dtype.
--- 'gann.CudaTensor' is float32 on the GPU.
---@param name? string
---@return any
function Tensor:type(name)
  if type(name) == 'nil' then return TYPE_NAMES[self:dtype()] end
  return self:to(base.typeNamed(name))
end

--- A tensor's `type()`, the class name of a layer or of another of gann's objects, or else Lua's type.
---@param value any
---@return string
function gann.type(value)
  if handles.isTensor(value) then return value:type() end
  local Class = type(value) == 'table' and getmetatable(value)
  return type(Class) == 'table' and rawget(Class, 'className') or type(value)
end

local POINTERS = { float32 = 'float *', float64 = 'double *', int64 = 'int64_t *', uint8 = 'uint8_t *' }
local owners = setmetatable({}, { __mode = 'k' })

--- An FFI pointer to the first element, such as a `float *`; on the GPU, a `void *`. It keeps the elements alive,
--- unless they are resized. Autograd does not see what is written through it.
---@return ffi.cdata*
function Tensor:data()
  local owner = handles.unscoped(core.detach, self)
  local pointer = ffi.cast(self:device() == 'cpu' and POINTERS[self:dtype()] or 'void *', C.gann_data(owner))
  owners[pointer] = owner
  return pointer
end

local drawn = handles.unscoped(core.full, {}, 0, C.GANN_FLOAT64, C.GANN_CPU)
local drawnWhole = handles.unscoped(core.full, {}, 0, C.GANN_INT64, C.GANN_CPU)

--- A random whole number from `low` to `high`; given one number, from 1 to it; and given none, from 1 to 2^32.
---@param low? integer
---@param high? integer
---@return integer
function gann.random(low, high) return drawnWhole:random(low or not high and 2 ^ 32 or 1, high):item() end

--- A uniform random number from `low` (0) up to `high` (1).
---@param low? number
---@param high? number
---@return number
function gann.uniform(low, high) return drawn:uniform(low, high):item() end

--- A normal random number.
---@param mean? number 0 by default
---@param deviation? number 1 by default
---@return number
function gann.normal(mean, deviation) return drawn:normal(mean, deviation):item() end

--- 1 with probability `p` (0.5), and otherwise 0.
---@param p? number
---@return integer
function gann.bernoulli(p) return drawn:bernoulli(p):item() end
