-- The way back from encode.lua. Nothing in a description is trusted.
--
-- An object is made first, and its fields are set from the file last. gann's own are made by their constructors, and
-- users' layers without `init` if the file is complete. Each step has the `present` value beside the encoded one:
-- what a constructor made is filled in and not replaced, since closures and private fields may refer to it, and it
-- supplies what the file lacks.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local guard = require 'gann.fields'
local handles = require 'gann.handles'
local interrupt = require 'gann.interrupt'
local json = require 'gann.io.json'
local kinds = require 'gann.io.kinds'
local undoChanges = require 'gann.io.undo'

---@class gann.Decoder
---@field records table[]
---@field tensors table<string, gann.Tensor> as the file has them
---@field handles table<string, gann.Tensor> by name and by whether they collect a gradient
---@field objects table<integer, table|false> by record; false while its arguments are being decoded
---@field filled table<integer, boolean> by record
---@field claimed table<any, boolean> the objects and handles that stand for something in the file
---@field firstSerial integer objects from this one on were made by this load
---@field spare table[] what constructors made and the file did not use, which goes on counting as memory
---@field sizes table<table, integer> the layers in each module, counted as often as they are shared
---@field visits integer the sum of those, over all references so far
---@field runs table<table, table[]> the children that each module calls
---@field fillings table<string, any> what constructors put in the gaps, by their places
---@field shared table<number, table> the plain tables that occur more than once
---@field viewed table<string, boolean> the storages that fields from a user's `init` show
---@field views function[] each settles a field that was a view, once the state is in place
---@field depth integer
local Decoder = {}
Decoder.__index = Decoder

local NONE = {}
local MODEL_DTYPES = { float32 = true, float64 = true }

-- Containers walk what they hold, and a few shared layers can stand for a vast number.
local MOST_VISITS = 2e6

local function expect(condition) return errors.check(condition, 'the description is damaged') end

local function expectTable(value) return expect(kinds.of(value) == 'table' and value) end

---@return any
local function classNamed(name)
  local Class = class.find(expect(type(name) == 'string' and name))
  return errors.check(Class, "there is no class '%s'; define it with nn.class before loading", name)
end

local function entry(map, key)
  if kinds.of(map) == 'table' then return rawget(map, key) end
end

local function anyHasGap(items)
  for _, item in pairs(expectTable(items)) do
    if kinds.of(item) == 'table' and (item.gap or anyHasGap(item.table or item)) then return true end
  end
  return false
end

-- The weights replace an initialiser's effect, so the layer's default serves as well.
local function isInitializer(key, encoded)
  return type(key) == 'string' and key:find('initiali[sz]er$') and entry(encoded, 'gap')
end

function Decoder:record(number) return expectTable(self.records[expect(type(number) == 'number' and number)]) end

-- Whether `present` was made as the encoded value was.
function Decoder:matches(encoded, present, depth)
  if type(encoded) ~= 'table' then return rawequal(encoded, present) end
  expect(depth < kinds.MAX_DEPTH)
  if encoded == json.null then return type(present) == 'nil' end
  if encoded.gap then return type(present) == encoded.gap end
  if encoded.tensor then return handles.isTensor(present) and present:equal(self:stored(encoded.tensor)) end
  if encoded.builtin then return self:value(encoded) == present end
  if type(present) ~= 'table' and type(present) ~= 'number' then return false end
  if encoded.object then
    local record = self:record(encoded.object)
    if type(present) ~= 'table' or not present._arguments or present.className ~= record.class then return false end
    if self.objects[encoded.object] == present then return true end
    for i, argument in ipairs(expectTable(record.arguments)) do
      if not self:matches(argument, present._arguments[i], depth + 1) then return false end
    end
    return true
  end
  if encoded.number or encoded.class then return self:value(encoded) == present end
  if encoded.layer then return self:matches(encoded.space, type(present) == 'table' and present.space, depth + 1) end
  local items = expectTable(encoded.table or encoded.shape or encoded)
  if type(present) ~= 'table' or encoded.pairs then return false end
  for key in next, present do
    if type(items[key]) == 'nil' then return false end
  end
  for key, item in pairs(items) do
    if not self:matches(item, rawget(present, key), depth + 1) then return false end
  end
  return true
end

-- Lets the objects in `present` stand for their records, where they can.
function Decoder:adopt(encoded, present)
  if type(encoded) ~= 'table' or type(present) ~= 'table' then return end
  if encoded.shared then return self:adopt(encoded.value, present) end
  if not encoded.object then
    for key, item in pairs(expectTable(encoded.table or encoded == json.null and NONE or encoded)) do
      self:adopt(item, entry(present, key))
    end
  elseif self.objects[encoded.object] == nil and not self.claimed[present]
    and (rawget(present, '_serial') or 0) >= self.firstSerial and self:matches(encoded, present, 0) then
    self.objects[encoded.object], self.claimed[present] = present, true
    self:adoptFields(self:record(encoded.object), present)
  end
end

function Decoder:adoptFields(record, object)
  for key, encoded in pairs(expectTable(record.fields or NONE)) do self:adopt(encoded, guard.get(object, key)) end
end

function Decoder:stored(name)
  return errors.check(self.tensors[name], 'the tensor %s is missing', check.show(name))
end

function Decoder:tensor(encoded, slot)
  local stored, collects = self:stored(encoded.tensor), encoded.grad == true
  local key = encoded.tensor .. (collects and '+' or '-')
  if not self.handles[key] then
    local handle = stored:detach()
    if slot and not self.claimed[slot] then
      handle = slot
      if self.viewed[kinds.storageOf(slot)] and slot:isSameSizeAs(stored) and slot:dtype() == stored:dtype() then
        core.copy(slot, stored)
        self.tensors[encoded.tensor] = slot:detach()
      else
        core.rebind(slot:requiresGrad(false), stored)
      end
    end
    if core.requires_grad(handle) ~= collects then handle:requiresGrad(collects) end
    self.handles[key], self.claimed[handle] = handle, true
  end
  return self.handles[key]
end

function Decoder:table(items, present)
  local map = {}
  for key, item in pairs(expectTable(items)) do
    local presentItem = entry(present, key)
    if presentItem or not isInitializer(key, item) then map[key] = self:value(item, presentItem) end
  end
  return map
end

function Decoder:pairs(list, present)
  local map = {}
  for _, pair in ipairs(expectTable(list)) do
    local key = self:value(expectTable(pair)[1]) --[[@as string]]
    map[key] = self:value(pair[2], entry(present, key))
  end
  return map
end

function Decoder:arguments(record)
  local arguments = { n = expect(#expectTable(record.arguments) <= 1000 and #record.arguments) }
  for i = 1, arguments.n do arguments[i] = self:value(record.arguments[i]) end
  return arguments
end

local function withoutInit(Class, record, arguments)
  local keys = {}
  for key in pairs(expectTable(record.fields)) do keys[#keys + 1] = key end
  return setmetatable({ _arguments = arguments, _initialFields = keys }, Class)
end

-- Parameters that these fields may be views of are filled in place. Returns the layer.
function Decoder:noteViews(layer)
  local others = guard.all(layer)
  for _, slot in ipairs(layer._slots or NONE) do others[slot.name] = nil end
  for _, value in pairs(others) do
    if handles.isTensor(value) then self.viewed[kinds.storageOf(value)] = true end
  end
  return layer
end

-- A gap in the fields needs `init`. Any other incomplete layer may have a use for it, but need not fail with it.
function Decoder:constructUsers(Class, record)
  local needsInit = anyHasGap(record.fields)
  if not needsInit and kinds.isUsersOnly(Class) and anyHasGap(record.arguments) then
    return withoutInit(Class, record, { n = 1, kinds.LOST })
  end
  local arguments = self:arguments(record)
  if record.complete and kinds.isUsersOnly(Class) then return withoutInit(Class, record, arguments) end
  local undo = undoChanges(arguments)
  local succeeded, layer = check.leniently(Class, unpack(arguments, 1, arguments.n))
  undo()
  if succeeded then return self:noteViews(layer) end
  errors.check(not needsInit, '%s holds a function or the like, so loading needs its init, which failed: %s',
    Class.className, tostring(layer):gsub('^[^\n]-:%d+: ', '', 1))
  return withoutInit(Class, record, arguments)
end

function Decoder:construct(record)
  local Class = classNamed(record.class)
  if Class.isUsers then return self:constructUsers(Class, record) end
  local arguments = self:arguments(record)
  return errors.rethrow(check.leniently(Class, unpack(arguments, 1, arguments.n)))
end

function Decoder:build(record, module)
  if record.state then
    local state = {}
    for name, storedName in pairs(expectTable(record.state)) do state[name] = self:stored(storedName) end
    module:build(module:sizeOfState(state))
    self:adoptFields(record, module)
  end
  module.unbuilt = nil -- the fields say so if it was saved unbuilt
end

function Decoder:fillSlots(record, module, fields)
  local slots, saved = {}, {}
  for i, slot in ipairs(expectTable(record.slots)) do
    local name = expect(type(expectTable(slot).name) == 'string' and slot.name)
    expect(type(module[name]) == 'nil' or handles.isTensor(module[name]))
    guard.declare(module, name, fields[name] and self:tensor(expectTable(fields[name]), module[name]) or nil)
    slots[i], saved[name] = { name = name, isParameter = slot.parameter == true, tensor = module[name] }, true
  end
  for _, slot in ipairs(module._slots or NONE) do
    errors.check(saved[slot.name] or not module[slot.name], '%s has a %s, which the file lacks',
      module.className, slot.name)
  end
  module._slots = slots
  module:_markFrozen()
  return saved
end

-- The tables that one of gann's own layers makes from its arguments stay as they are, but for lists of
-- layers or numbers. Its other fields keep their kinds.
local function setField(module, key, value)
  local present = module[key]
  if not module.isUsers and type(present) ~= 'nil' then
    local areLayers = kinds.holdsModules(value) and kinds.of(value) == kinds.of(present)
    local areNumbers = kinds.isNumbers(value) and kinds.isNumbers(present)
    if type(present) == 'table' and not (areLayers or areNumbers or kinds.holdsModules(present)) then return end
    expect(kinds.of(value) == kinds.of(present) or type(value) == 'boolean' and type(present) == 'function')
  end
  guard.put(module, key, value)
end

-- What a constructor made and the file replaces goes on counting toward the limit on memory. If it were freed, the
-- limit would not bound the constructors' total work.
function Decoder:holdSpare(module, fields)
  for key, value in pairs(module) do
    local stored = self.tensors[entry(fields[key], 'tensor')]
    if handles.isTensor(value) and not (stored and stored:nElement() >= value:nElement()) then
      table.insert(self.spare, value:detach())
    elseif type(value) == 'table' and key ~= '_slots' then
      table.insert(self.spare, value)
    end
  end
end

-- A layer runs those in its list and, if it is one of gann's own, those in the fields that it made.
-- Any other may be a user's way back to its owner.
function Decoder:noteChildren(module)
  local made, size, runs = {}, 1, {}
  for _, key in ipairs(not module.isUsers and module._initialFields or NONE) do made[key] = true end
  local children, names = module:children()
  for i, child in ipairs(children) do
    size = size + (self.sizes[child] or 1)
    if tonumber(names[i]) or made[names[i]:match('^[^.]*')] then runs[#runs + 1] = child end
  end
  self.sizes[module], self.runs[module] = size, runs
end

function Decoder:refuseCycles()
  local finished = {}
  local function walk(module)
    errors.check(finished[module] ~= false, '%s cannot hold itself', module.className)
    if finished[module] then return end
    finished[module] = false
    for _, child in ipairs(self.runs[module] or NONE) do walk(child) end
    finished[module] = true
  end
  for module in pairs(self.runs) do walk(module) end
end

-- The view that `init` made serves if it shows the saved values.
function Decoder:keepView(module, key, saved)
  local made = guard.get(module, key)
  table.insert(self.views, function()
    local serves = handles.isTensor(made) and made:dtype() == saved:dtype() and made:equal(saved)
    guard.put(module, key, serves and made or saved)
  end)
end

function Decoder:fillModule(record, module)
  local fields = expectTable(record.fields)
  if module.unbuilt then self:build(record, module) end
  if record.dtype then module:convert(expect(MODEL_DTYPES[record.dtype] and record.dtype)) end
  self:holdSpare(module, fields)
  local slots = self:fillSlots(record, module, fields)
  for key, encoded in pairs(fields) do
    expect(kinds.mayHoldField(module, key))
    if module.isUsers and not slots[key] and entry(encoded, 'view') then
      self:keepView(module, key, self:tensor(encoded))
    elseif not slots[key] then
      setField(module, key, self:value(encoded, guard.get(module, key)))
    end
  end
  for key, value in pairs(module) do
    if kinds.mayHoldField(module, key) and not fields[key] and kinds.of(value) == 'module' then module[key] = nil end
  end
  self:noteChildren(module)
end

function Decoder:fillSettings(record, object)
  if object.loadState then object:loadState(self:value(record.state)) end
  for key, encoded in pairs(expectTable(record.fields)) do
    expect(kinds.mayHoldField(object, key))
    local value = self:value(encoded, rawget(object, key))
    if encoded == json.null then object[key] = nil else setField(object, key, value) end
  end
end

function Decoder:object(number)
  local record = self:record(number)
  if not self.objects[number] then
    errors.check(self.objects[number] == nil, 'a %s is among its own arguments', record.class)
    interrupt.poll()
    self.objects[number] = false
    self.objects[number] = self:construct(record)
    self.claimed[self.objects[number]] = true
    self:adoptFields(record, self.objects[number])
  end
  local object = self.objects[number] --[[@as table]]
  if self.filled[number] then return object end
  self.filled[number] = true
  if object.restore and type(record.description) ~= 'nil' then
    object:restore(self:value(record.description))
    self:adoptFields(record, object)
  end
  if kinds.of(object) == 'module' then
    self:fillModule(record, object)
  elseif not object.immutable then
    self:fillSettings(record, object)
  end
  return object
end

function Decoder:visit(object)
  self.visits = self.visits + (self.sizes[object] or 1)
  errors.check(self.visits <= MOST_VISITS, 'the layers are too many, or are shared too often')
  return object
end

local NUMBERS = { inf = math.huge, ['-inf'] = -math.huge, nan = 0 / 0 }

local function byteOf(digits) return string.char(tonumber(digits, 16)) end

function Decoder:tagged(encoded, present)
  if encoded.object then return self:visit(self:object(encoded.object)) end
  if encoded.tensor then return self:tensor(encoded) end
  if encoded.pairs then return self:pairs(encoded.pairs, present) end
  if encoded.number then return expect(NUMBERS[encoded.number]) end
  if encoded.bytes then return (expect(type(encoded.bytes) == 'string' and encoded.bytes):gsub('%x%x', byteOf)) end
  if encoded.shape then return setmetatable(self:table(encoded.shape), base.Shape) end
  if encoded.builtin then return expect(kinds.functionNamed(encoded.builtin)) end
  if encoded.shared then
    expect(type(encoded.shared) == 'number')
    self.shared[encoded.shared] = self.shared[encoded.shared] or expectTable(self:value(encoded.value, present))
    return self.shared[encoded.shared]
  end
  if encoded.class then return classNamed(encoded.class) end
  if encoded.layer then return class.bind(classNamed(encoded.layer), expectTable(self:value(encoded.space))) end
  if encoded.gap then
    errors.check(type(present) == encoded.gap,
      'a file cannot hold the %s at %s; make it in the init of an nn.class layer', encoded.gap,
      encoded.at == '' and 'the top' or encoded.at)
    self.fillings[tostring(encoded.at)] = present
    return present
  end
  return self:table(encoded.table or encoded, present)
end

---@return any
function Decoder:value(encoded, present)
  if type(encoded) ~= 'table' then return encoded end
  if encoded == json.null then return nil end
  errors.check(self.depth < kinds.MAX_DEPTH, 'tables and layers nest at most %d deep', kinds.MAX_DEPTH)
  self.depth = self.depth + 1
  local value = self:tagged(encoded, present)
  self.depth = self.depth - 1
  return value
end

local function run(description, tensors)
  local decoder = setmetatable({
    records = expectTable(expectTable(description).objects), tensors = tensors, firstSerial = class.made + 1,
    handles = {}, objects = {}, filled = {}, claimed = {}, spare = {}, sizes = {}, fillings = {},
    runs = {}, shared = {}, viewed = {}, views = {}, visits = 0, depth = 0,
  }, Decoder)
  local value = decoder:value(description.value)
  for _, settle in ipairs(decoder.views) do settle() end
  decoder:refuseCycles()
  handles.keep(decoder.objects)
  return value, decoder.fillings
end

-- The memory that constructors may take: a fixed amount, and more in proportion to the file.
local SPARE_BYTES, BYTES_PER_ELEMENT, BYTES_PER_CHARACTER = 256 * 2 ^ 20, 128, 16

--- The value of a description, and what constructors put in its gaps. Leaves the random numbers as they were.
---@param owner string starts the messages
---@param text string
---@param tensors table<string, gann.Tensor>
---@return any value, table<string, any>? fillings
return function(owner, text, tensors)
  local description = json.decode(text, owner .. ': the description')
  local allowance = SPARE_BYTES + BYTES_PER_CHARACTER * #text
  for _, tensor in pairs(tensors) do allowance = allowance + BYTES_PER_ELEMENT * tensor:nElement() end
  local seed, draws = core.random_state()
  local formerLimit = core.limit_memory(gann.memoryInUse() + allowance)
  local succeeded, value, fillings = pcall(run, description, tensors)
  core.limit_memory(formerLimit)
  core.set_random_state(seed, draws)
  if succeeded then return value, fillings end
  local cause = tostring(value):gsub('^[^\n]-:%d+: ', '', 1)
  errors.check(not cause:find('out of memory', 1, true), '%s: %s; the layers of a file this size may take %d MB',
    owner, cause, allowance / 2 ^ 20)
  errors.raise('%s: %s', owner, cause)
end
