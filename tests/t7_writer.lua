-- Writes Lua values as Torch7 does, for the specs of its reader.
local ffi = require 'ffi'
local gann = require 'gann'

local writer = {}

local Object, View, Raw = {}, {}, {}
local KINDS = { float32 = 'Float', float64 = 'Double', int64 = 'Long', uint8 = 'Byte' }
local CTYPES = { Float = 'float', Cuda = 'float', Double = 'double', Long = 'int64_t', Byte = 'uint8_t' }

--- An instance of a class.
function writer.object(className, fields)
  return setmetatable({ className = className, fields = fields or {} }, Object)
end

--- A storage with a tensor's elements.
function writer.storage(x, kind)
  return { values = x:view(-1):totable(), kind = kind or KINDS[x:dtype()], storage = true }
end

--- A tensor on such a storage.
function writer.view(storage, offset, sizes, strides)
  return setmetatable({ on = storage, offset = offset, sizes = sizes, strides = strides }, View)
end

--- Whatever write(stream) writes.
function writer.raw(write) return setmetatable({ write = write }, Raw) end

local Stream = {}
Stream.__index = Stream

function Stream:number(ctype, value)
  local isText = self.ascii and ctype ~= 'uint8_t'
  self[#self + 1] = isText and ('%.17g\n'):format(value)
    or ffi.string(ffi.new(ctype .. '[1]', value), ffi.sizeof(ctype))
end

function Stream:ints(...)
  for _, value in ipairs { ... } do self:number('int32_t', value) end
end

function Stream:longs(list)
  for _, value in ipairs(list) do self:number('int64_t', value) end
end

function Stream:string(text)
  self:ints(#text)
  self[#self + 1] = self.ascii and #text > 0 and text .. '\n' or text
end

--- Writes the tag, the id and any class, and returns whether the value is new.
function Stream:begin(tag, value, className)
  local isNew = not self.ids[value]
  if isNew then self.count, self.ids[value] = self.count + 1, self.count + 1 end
  self:ints(tag, self.ids[value])
  if isNew and className then
    self:string('V 1')
    self:string(className)
  end
  return isNew
end

function Stream:tensor(value)
  local view = value
  if gann.isTensor(value) then view = writer.view(writer.storage(value), 1, value:size(), value:clone():stride()) end
  if not self:begin(4, value, 'torch.' .. view.on.kind .. 'Tensor') then return end
  self:ints(#view.sizes)
  for _, list in ipairs { view.sizes, view.strides, { view.offset } } do self:longs(list) end
  self:value(view.on)
end

function Stream:value(value)
  if type(value) == 'nil' then return self:ints(0) end
  if type(value) == 'boolean' then return self:ints(5, value and 1 or 0) end
  if type(value) == 'number' then
    self:ints(1)
    self:number('double', value)
  elseif type(value) == 'string' then
    self:ints(2)
    self:string(value)
  elseif type(value) == 'function' then
    if not self:begin(8, value) then return end
    self:string(string.dump(value))
    self:value { { name = 'upvalue', value = 1 } }
  elseif gann.isTensor(value) or getmetatable(value) == View then
    self:tensor(value)
  elseif getmetatable(value) == Raw then
    value.write(self)
  elseif getmetatable(value) == Object then
    if self:begin(4, value, value.className) then self:value(value.fields) end
  elseif value.storage == true then
    if not self:begin(4, value, 'torch.' .. value.kind .. 'Storage') then return end
    self:longs { #value.values }
    for _, element in ipairs(value.values) do self:number(CTYPES[value.kind], element) end
  elseif self:begin(3, value) then
    local count = 0
    for _ in pairs(value) do count = count + 1 end
    self:ints(count)
    for key, item in pairs(value) do
      self:value(key)
      self:value(item)
    end
  end
end

--- A file's bytes.
function writer.bytes(value, ascii)
  local stream = setmetatable({ ids = {}, count = 0, ascii = ascii }, Stream)
  stream:value(value)
  return table.concat(stream)
end

return writer
