-- The values in a Torch7 file. Each starts with a tag. Tables, objects and functions also have an id, and an id that
-- comes again refers to the same value. A graph nests as deep as it is long, so the parser keeps its own stack.
local ffi = require 'ffi'
local core = require 'gann.core'
local errors = require 'gann.errors'
local file = require 'gann.io.file'
local interrupt = require 'gann.interrupt'

local C = core.C

local NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN, FUNCTION, LAST_TAG = 0, 1, 2, 3, 4, 5, 6, 8
local MOST_VALUES = 2e7

local TYPES = { Cuda = C.GANN_T7_FLOAT }
for name in ('Byte Char Short Int Long Half Float Double'):gmatch('%a+') do
  TYPES[name], TYPES['Cuda' .. name] = C['GANN_T7_' .. name:upper()], C['GANN_T7_' .. name:upper()]
end

--- An instance of a Torch7 class other than a tensor or a storage.
---@class gann.t7.Object
---@field className string
---@field fields table
local Object = {}

---@class gann.t7.Parser
---@field file ffi.cdata*
---@field byId table<integer, any>
---@field storageTypes table<any, integer>
---@field open {target: any, put: function, left: integer, key: any}[] the values whose contents are still to come
---@field values integer how many have been read
---@field elements integer in all storages
local Parser = {}
Parser.__index = Parser

local function expect(condition, problem)
  if not condition then errors.raise('the file is damaged: %s', problem) end
  return condition
end

local function notRun() errors.raise('this function is from a Torch7 file, and gann runs no code from those') end

function Parser:int() return core.t7_number(self.file, C.GANN_T7_INT) end

function Parser:count(type)
  local count = core.t7_number(self.file, type)
  expect(count >= 0 and count < 2 ^ 53, 'a count is out of range')
  return count
end

function Parser:string()
  return file.takeString(core.t7_elements(self.file, C.GANN_T7_BYTE, self:count(C.GANN_T7_INT)))
end

-- The oldest files have no version before the name.
function Parser:className()
  local name = self:string()
  return name:find('^V %d+$') and self:string() or name
end

function Parser:storage(type)
  local storage = core.t7_elements(self.file, type, self:count(C.GANN_T7_LONG))
  self.storageTypes[storage], self.elements = type, self.elements + storage:nElement()
  return storage
end

function Parser:storageOfTensor(type)
  local tag = self:int()
  if tag == NIL then return nil end
  local id = expect(tag == OBJECT, 'a tensor has no storage') and self:int()
  if not self.byId[id] then
    expect(TYPES[self:className():match('^torch%.(%a+)Storage$')] == type, "a tensor's storage has another type")
    self.byId[id] = self:storage(type)
  end
  return expect(self.storageTypes[self.byId[id]] == type and self.byId[id], "a tensor's storage has another type")
end

function Parser:tensor(type)
  local axes, sizes, strides = self:count(C.GANN_T7_INT), {}, {}
  errors.check(axes <= C.GANN_MAX_DIMS, 'a tensor has at most %d axes, not %d', C.GANN_MAX_DIMS, axes)
  for i = 1, axes do sizes[i] = self:count(C.GANN_T7_LONG) end
  for i = 1, axes do strides[i] = self:count(C.GANN_T7_LONG) end
  local offset, storage = self:count(C.GANN_T7_LONG) - 1, self:storageOfTensor(type)
  if axes == 0 then return core.t7_elements(self.file, type, 0) end
  return core.t7_view(expect(storage, 'a tensor has no storage'), offset, sizes, strides)
end

-- The ways in which the values that follow go into an open one.

local function putEntry(open, value)
  if open.left % 2 == 0 then
    open.target[open.key] = value
  else
    expect(type(value) ~= 'nil' and (type(value) ~= 'number' or value == value), 'a key is nil or NaN')
    open.key = value
  end
end

local function putItem(open, value)
  open.key = (open.key or 0) + 1
  open.target[open.key] = value
end

local function putFields(open, value)
  errors.check(type(value) == 'table' and not getmetatable(value), 'the class %s has a layout of its own',
    open.target.className)
  open.target.fields = value
end

local function drop() end

function Parser:begin(target, put, count)
  self.open[#self.open + 1] = count > 0 and { target = target, put = put, left = count } or nil
  return target
end

function Parser:object()
  local name = self:className()
  local type, kind = name:match('^torch%.(%a+)(%u%l+)$')
  if TYPES[type] and kind == 'Tensor' then return self:tensor(TYPES[type]) end
  if TYPES[type] and kind == 'Storage' then return self:storage(TYPES[type]) end
  if name == 'tds.Hash' then return self:begin({}, putEntry, 2 * self:count(C.GANN_T7_LONG)) end
  if name == 'tds.Vec' then return self:begin({}, putItem, self:count(C.GANN_T7_LONG)) end
  return self:begin(setmetatable({ className = name }, Object), putFields, 1)
end

-- Bytecode, and then a table of upvalues.
function Parser:skipFunction()
  self:string()
  return self:begin(notRun, drop, 1)
end

-- A table or an object comes back empty, and is then the innermost open value.
function Parser:value()
  self.values = self.values + 1
  errors.check(self.values <= MOST_VALUES, 'a file holds at most %d values, apart from the elements of tensors',
    MOST_VALUES)
  local tag = self:int()
  if tag == NIL then return nil end
  if tag == NUMBER then return core.t7_number(self.file, C.GANN_T7_DOUBLE) end
  if tag == STRING then return self:string() end
  if tag == BOOLEAN then return self:int() == 1 end
  if tag == FUNCTION then return self:skipFunction() end
  local id = expect(tag > 0 and tag <= LAST_TAG, 'a value has an unknown tag') and self:int()
  if not self.byId[id] then
    self.byId[id] = tag == TABLE and self:begin({}, putEntry, 2 * self:count(C.GANN_T7_INT))
      or tag == OBJECT and self:object() or self:skipFunction()
  end
  return self.byId[id]
end

function Parser:run()
  local root = self:value()
  while #self.open > 0 do
    local open = self.open[#self.open]
    open.left = open.left - 1
    if open.left == 0 then self.open[#self.open] = nil end
    open.put(open, self:value())
    interrupt.poll()
  end
  core.t7_end(self.file)
  return root
end

local parse = {}

--- Whether a parsed value is an object.
---@param value any
---@return boolean
function parse.isObject(value) return getmetatable(value) == Object end

--- A file's value, how many values it has, and how many elements are in its storages.
---@param path string
---@return any root, integer values, integer elements
function parse.file(path)
  local parser = setmetatable(
    { file = core.t7_open(path), byId = {}, storageTypes = {}, open = {}, values = 0, elements = 0 }, Parser)
  local succeeded, root = pcall(parser.run, parser)
  C.gann_t7_release(ffi.gc(parser.file, nil))
  return errors.rethrow(succeeded, root), parser.values, parser.elements
end

return parse
