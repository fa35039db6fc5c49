-- Replaces the objects in a parsed Torch7 file by gann's layers.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local interrupt = require 'gann.interrupt'
local layers = require 'gann.io.t7.layers'
local Module = require 'gann.nn.module'
local parse = require 'gann.io.t7.parse'

local MOST_DEPTH, MOST_LAYERS = 100, 1e5
-- A file can refer to one list or one weight any number of times, and each use takes time.
local SPARE_STEPS, STEPS_PER_VALUE, USES_PER_ELEMENT = 1e6, 4, 1000
local STATE = { 'weight', 'bias', 'running_mean', 'running_var' }

---@class gann.t7.Converter
---@field classes table<string, function> the user's
---@field raw boolean
---@field made table<gann.t7.Object, {value: any, size: integer, height: integer}> `value` is nil until it is ready
---@field running {size: integer, height: integer}[] the same records, of the objects under way
---@field parameters table<string, gann.Tensor> by their places in memory
---@field steps integer those left
---@field elements integer in the file
---@field uses integer of elements, those left
---@field blamed? string the class whose conversion is running
local Converter = {}
Converter.__index = Converter

--- Counts work against the file's allowance, and returns the count.
---@param steps integer
---@return integer
function Converter:spend(steps)
  self.steps = self.steps - steps
  errors.check(self.steps >= 0, 'the lists in this file are shared too often')
  return steps
end

--- A list that is about to be walked.
---@param what string
---@param list any
---@return any[]
function Converter:list(what, list)
  self:spend(#check.type(what, list, 'table'))
  return list
end

--- A container's layer.
---@param value any
---@return nn.Module
function Converter:child(value)
  local layer = parse.isObject(value) and self:object(value) or value
  if not Module.isModule(layer) then check.refuse('each of its layers', 'a module', layer) end
  return layer
end

-- Torch7 ties two layers by giving them equal views of a storage, and gann by giving them one handle.
function Converter:adoptState(layer, given)
  for _, slot in ipairs(layer._slots or {}) do
    local name, stored = slot.name, given[slot.name]
    if name == 'bias' and not stored and layer.noBias then
      layer:noBias()
    else
      errors.check(check.tensor(name, stored):isFloating(), '%s must hold floating values', name)
      stored = core.reshape(stored, layer[name]:size())
      local place = ('%s %s %s'):format(core.C.gann_data(stored), stored:size(), stored:stride())
      if slot.isParameter then
        self.parameters[place] = layer:addParameter(name, self.parameters[place] or stored)
      else
        layer:addBuffer(name, stored)
      end
      layer._dtype = stored:dtype()
    end
  end
  fields.put(layer, 'train', given.train ~= false)
end

function Converter:ownLayer(object)
  local given, package, name = object.fields, object.className:match('^(%a+)%.(%w+)$')
  local make = errors.check((package == 'nn' or package == 'cudnn') and layers[name] or nil,
    "gann has no such class; pass {classes = {['%s'] = function(fields) ... end}} to make it, or {raw = true} to read "
    .. 'all objects as tables', object.className)
  errors.check(not (given.forward or given.updateOutput),
    'it has a forward of its own, and gann runs no code from a file')
  for _, key in ipairs(STATE) do
    local count = handles.isTensor(given[key]) and given[key]:nElement() or 0
    self.uses = self.uses - count
    errors.check(count <= self.elements and self.uses >= 0, 'the weights in this file are shared too often')
  end
  local layer = make(given, self, package == 'cudnn')
  if Module.isModule(layer) then self:adoptState(layer, given) end
  return layer
end

function Converter:make(object, record)
  local outer, users = self.blamed, self.classes[object.className]
  self.made[object], self.running[#self.running + 1], self.blamed = record, record, object.className
  errors.check(#self.running <= MOST_DEPTH, 'layers nest at most %d deep', MOST_DEPTH)
  interrupt.poll()
  record.value = users and errors.check(users(self:copy(object.fields)), 'its function in `classes` returned nothing')
    or self:ownLayer(object)
  self.running[#self.running], self.blamed = nil, outer
end

-- Containers walk what they hold, so a shared layer counts each time.
function Converter:object(object)
  if not self.made[object] then self:make(object, { size = 1, height = 1 }) end
  local record, owner = self.made[object], self.running[#self.running]
  errors.check(record.value, 'a %s holds itself', object.className)
  if owner then
    owner.size, owner.height = owner.size + record.size, math.max(owner.height, record.height + 1)
    errors.check(owner.size <= MOST_LAYERS, 'a model has at most %d layers', MOST_LAYERS)
    errors.check(owner.height <= MOST_DEPTH, 'layers nest at most %d deep', MOST_DEPTH)
  end
  return record.value
end

--- A parsed value with its objects converted, through tables of any depth.
---@param root any
---@return any
function Converter:copy(root)
  local copies, pending = {}, {}
  local function copyOf(value)
    if type(value) ~= 'table' then return value end
    local object = parse.isObject(value) and value
    if object and not self.raw then return self:object(object) end
    local source = object and object.fields or value
    if not copies[source] then copies[source], pending[#pending + 1] = {}, source end
    if object then copies[source].className = object.className end
    return copies[source]
  end
  local result = copyOf(root)
  while #pending > 0 do
    local source = table.remove(pending)
    for key, value in pairs(source) do
      self:spend(1)
      copies[source][copyOf(key)] = copyOf(value)
    end
  end
  return result
end

--- The value of a Torch7 file. Leaves the random numbers as they were.
---@param path string
---@param classes table<string, function>
---@param raw boolean
---@return any
return function(path, classes, raw)
  local converter = setmetatable({ classes = classes, raw = raw, made = {}, running = {}, parameters = {} }, Converter)
  local seed, draws = core.random_state()
  local succeeded, result = pcall(handles.unscoped, function()
    local root, values, elements = parse.file(path)
    converter.steps, converter.elements = SPARE_STEPS + STEPS_PER_VALUE * values, elements
    converter.uses = USES_PER_ELEMENT * elements
    return converter:copy(root)
  end)
  core.set_random_state(seed, draws)
  if succeeded or type(result) ~= 'string' then return errors.rethrow(succeeded, result) end
  errors.raise('%s: %s%s', path, converter.blamed and converter.blamed .. ': ' or '',
    (result:gsub('^[^\n]-:%d+: ', '', 1)))
end
