-- Event files that TensorBoard opens: TFRecord frames around protocol buffers of tensorflow.Event.
local bit = require 'bit'
local ffi = require 'ffi'
local check = require 'gann.check'
local class = require 'gann.class'
local errors = require 'gann.errors'
local ranks = require 'gann.train.ranks'

---@class gann
local gann = require 'gann.namespace'

ffi.cdef [[
  int mkdir(const char *path, unsigned mode);
  int getpid(void);
]]

local SECONDS_BETWEEN_FLUSHES, BINS, SESSION_START = 2, 30, 1

local function bytesOf(ctype)
  local cell = ffi.new(ctype .. '[1]')
  return function(value)
    cell[0] = value
    return ffi.string(cell, ffi.sizeof(cell))
  end
end
local float, double, int32, int64 = bytesOf('float'), bytesOf('double'), bytesOf('int32_t'), bytesOf('int64_t')

-- CRC-32C, which has another polynomial than zlib's.
local CRC = {}
for byte = 0, 255 do
  local crc = byte
  for _ = 1, 8 do crc = bit.bxor(bit.rshift(crc, 1), bit.band(-bit.band(crc, 1), 0x82F63B78)) end
  CRC[byte] = crc
end

local function withChecksum(bytes)
  local crc = -1
  for i = 1, #bytes do crc = bit.bxor(bit.rshift(crc, 8), CRC[bit.band(bit.bxor(crc, bytes:byte(i)), 255)]) end
  return bytes .. int32(bit.tobit(bit.ror(bit.bnot(crc), 15) + 0xA282EAD8))
end

local function varint(value)
  return value < 128 and string.char(value) or string.char(128 + value % 128) .. varint(math.floor(value / 128))
end

-- A field starts with its number and its wire type.
local function integerField(number, value) return string.char(number * 8) .. varint(value) end
local function doubleField(number, value) return string.char(number * 8 + 1) .. double(value) end
local function bytesField(number, bytes) return string.char(number * 8 + 2) .. varint(#bytes) .. bytes end
local function floatField(number, value) return string.char(number * 8 + 5) .. float(value) end

local function doublesField(number, values)
  local parts = {}
  for i, value in ipairs(values) do parts[i] = double(value) end
  return bytesField(number, table.concat(parts))
end

--- Writes numbers and histograms to a folder, for `tensorboard --logdir FOLDER`. Only the first rank writes.
---@class gann.Log: gann.Object
---@field folder string
---@overload fun(folder: string): gann.Log
local Log = class.define('gann.Log')
gann.Log = Log
class.registry[Log.className] = nil -- so that loading a file never opens one

local function checkWrite(self, succeeded, cause) errors.check(succeeded, 'cannot write %s: %s', self._path, cause) end

-- Event: 1 the time, 2 the step, and one of 3 the format, 5 a summary and 7 a session's status.
local function write(self, step, content)
  errors.check(self._file, 'the log in %s is closed', self.folder)
  local now = gann.clock()
  local event = doubleField(1, self._epoch + now) .. integerField(2, step) .. content
  checkWrite(self, self._file:write(withChecksum(int64(#event)), withChecksum(event)))
  if now > self._flushedAt + SECONDS_BETWEEN_FLUSHES then self:flush() end
end

---@param folder string it is made if need be
function Log:init(folder)
  self.folder = check.type('gann.Log: the folder', folder, 'string')
  errors.check(folder:find('^%Z+$'), "gann.Log: the folder's name is empty, or holds a zero byte")
  self._arguments = nil -- nor does saving take it for a value
  if ranks.own > 0 then return end
  for after in (folder .. '/'):gmatch('[^/]()/') do ffi.C.mkdir(folder:sub(1, after - 1), tonumber('777', 8)) end
  -- TensorBoard reads a folder's files in the order of their names.
  self._path = ('%s/events.out.tfevents.%d.%016.0f.%d'):format(folder, os.time(), gann.clock() * 1e6, ffi.C.getpid())
  local file, cause = io.open(self._path, 'ab')
  self._file, self._epoch = errors.check(file, 'gann.Log: cannot write %s', cause), os.time() - gann.clock()
  self._flushedAt = -math.huge
  write(self, 0, bytesField(3, 'brain.Event:2'))
end

-- Summary: 1 a value, which has 1 a tag, and 2 a number or 5 a histogram.
local function writeValue(self, name, step, content)
  local tag = bytesField(1, check.type('gann.Log: the name', name, 'string'))
  step = check.integer('gann.Log: the step', step, 0)
  if ranks.own == 0 then write(self, step, bytesField(5, bytesField(1, tag .. content))) end
end

--- Adds a point to a curve. A slash in the name groups curves, as in 'loss/train'.
---@param name string
---@param value number|gann.Tensor
---@param step integer
function Log:scalar(name, value, step)
  value = gann.isTensor(value) and value:item() or check.type('gann.Log: the value', value, 'number')
  writeValue(self, name, step, floatField(2, value))
end

--- Adds the histogram of a tensor's elements, which must be finite.
---@param name string
---@param values gann.Tensor
---@param step integer
function Log:histogram(name, values, step)
  gann.scope(function()
    local x = check.tensor('gann.Log: the values', values):detach():double():view(-1)
    local squares = x:dot(x):item()
    errors.check(x:nElement() > 0 and squares < math.huge, 'gann.Log: %s has no values, or some are not finite', name)
    local least, most, limits = x:min():item(), x:max():item(), {}
    local counts = least < most and x:histc(BINS, least, most):totable() or { x:nElement() }
    for i = 1, #counts do limits[i] = least + (most - least) * i / #counts end
    writeValue(self, name, step, bytesField(5, doubleField(1, least) .. doubleField(2, most)
      .. doubleField(3, x:nElement()) .. doubleField(4, x:sum():item()) .. doubleField(5, squares)
      .. doublesField(6, limits) .. doublesField(7, counts)))
  end)
end

--- Makes TensorBoard forget what the folder holds from this step on, as a run that resumes there must.
---@param step integer
function Log:restart(step)
  step = check.integer('gann.Log: the step', step, 0)
  if ranks.own == 0 then write(self, step, bytesField(7, integerField(1, SESSION_START))) end
end

--- Hands all that was added to the file. Adding does so too, every two seconds.
function Log:flush()
  if self._file then checkWrite(self, self._file:flush()) end
  self._flushedAt = gann.clock()
end

--- Flushes and closes the file.
function Log:close()
  local file = self._file
  self._file = nil
  if file then checkWrite(self, file:close()) end
end

return Log
