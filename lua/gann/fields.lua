-- A field that is set on a layer or a criterion takes effect, or is refused.
--
-- Most fields are ordinary, and are read at each forward. Lua calls __newindex only for keys that a table lacks, so
-- the others are stored in `_guarded`: those that the constructor used up (`fields.fix`), and those with a setter.
local check = require 'gann.check'
local errors = require 'gann.errors'
local handles = require 'gann.handles'
local signatures = require 'gann.signatures'

local fields = {}

local function setOf(words)
  local set = {}
  for word in words:gmatch('%S+') do set[word] = true end
  return set
end

-- Settings of layers in Torch7, Keras and PyTorch. Where a layer reads no such field, one of these names is a mistake.
-- Any other new name is the user's own note.
local FAMILIAR = setOf [[
  activation adjH adjW affine alpha axis batch_first beta bias bidirectional causal ceil_mode constant_scalar
  count_include_pad dH dW data_format dilation dilationH dilationW dilation_rate dim dimension dropout eps epsilon gamma
  go_backwards groups hidden_size ignoreIndex ignore_index in_channels in_features inplace is_causal kH kW kernel_size
  labelSmoothing label_smoothing maxNorm max_val min_val momentum nInputDims negativeSlope negative_slope negval
  numInputDims num_heads num_layers offset out_channels out_features p padH padW pad_b pad_l pad_r pad_t padding
  padding_mode permutations pow rate recurrent_dropout reduction return_sequences return_state rho scale_factor size
  sizeAverage size_average slope stateful stride strides threshold tied track_running_stats units use_bias v2 weights
]]

-- The libraries' names for one tensor. A layer that has it under one of these would ignore the others.
local SYNONYMS = {}
for _, words in ipairs {
  'weight kernel gamma weight_ih', 'bias beta bias_ih bias_hh', 'running_mean moving_mean',
  'running_var running_std running_cov moving_variance',
} do
  local names = setOf(words)
  for name in pairs(names) do SYNONYMS[name] = names end
end

--- What a class says of its fields. Each table inherits from the parent's.
---@class gann.FieldRules
---@field fixed table<string, boolean> can be read, but not set
---@field options table<string, boolean> the constructor's options
---@field assigned table<string, boolean> set by one of gann's constructors, if only to nil
---@field setters table<string, {type: type, set: fun(object: any, value: any)}> for values of that type, and nil
---@field uncalled table<string, string> methods that gann would not call, and what to do instead
---@field hideable table<string, boolean> methods whose names a field may take

local rulesByClass = setmetatable({}, { __mode = 'k' })

--- A class's rules, to read or to add to.
---@param Class table
---@return gann.FieldRules
function fields.rules(Class)
  if not rulesByClass[Class] then
    local parent = rawget(Class, 'parentClass')
    local rules = { fixed = {}, options = {}, assigned = {}, setters = {}, uncalled = {}, hideable = {} }
    for kind, set in pairs(rules) do setmetatable(set, { __index = parent and fields.rules(parent)[kind] }) end
    rulesByClass[Class] = rules
  end
  return rulesByClass[Class]
end

--- Declares fields that only the constructor sets, because a later change would be ignored.
---@param Class table
---@param ... string
function fields.fix(Class, ...)
  for _, name in ipairs { ... } do fields.rules(Class).fixed[name] = true end
end

local function setterFor(rules, key, value)
  local setter = rules.setters[key]
  return setter and (type(value) == setter.type or type(value) == 'nil') and setter.set
end

--- The object's own value of a field, as `rawget` would give it.
---@param object table
---@param key any
---@return any
function fields.get(object, key)
  local value, guarded = rawget(object, key), rawget(object, '_guarded')
  if type(value) == 'nil' and guarded then return guarded[key] end
  return value
end

-- A list can be edited with no assignment to its field, so a copy of each fixed one is kept in `_lists`.
local function noteList(object, key, value)
  if type(value) ~= 'table' or type(rawget(value, 1)) ~= 'number' then return end
  rawset(object, '_lists', rawget(object, '_lists') or {})._lists[key] = { unpack(value) }
end

--- Refuses an object one of whose fixed lists has been edited in place. It must have `_lists`.
---@param object any
function fields.checkLists(object)
  for key, original in pairs(object._lists) do
    local list = object._guarded[key]
    for i = 1, #original + 1 do
      if list[i] ~= original[i] then
        errors.raise('%s: changing %s[%d] has no effect; give it to the constructor', object.className, key, i)
      end
    end
  end
end

--- Stores a field with no check and no setter, as `rawset` would.
---@param object table
---@param key any
---@param value any
function fields.put(object, key, value)
  local rules = fields.rules(getmetatable(object))
  if rules.fixed[key] or setterFor(rules, key, value) then
    rawset(object, key, nil)
    rawset(object, '_guarded', rawget(object, '_guarded') or {})._guarded[key] = value
    noteList(object, key, value)
  else
    rawset(object, key, value)
  end
end

--- All the object's own fields, as a new table.
---@param object table
---@return table
function fields.all(object)
  local all = {}
  for key, value in next, object do all[key] = value end
  for key, value in next, all._guarded or {} do all[key] = value end
  all._guarded = nil
  return all
end

--- Runs object:init(...), during which fixed fields may be set, and then guards them.
---@param object table
---@param ... any
function fields.initialize(object, ...)
  rawset(object, '_constructing', true)
  object:init(...)
  object._constructing = nil
  local fixed = fields.rules(getmetatable(object)).fixed
  for key, value in pairs(fields.all(object)) do
    if fixed[key] then fields.put(object, key, value) end
  end
end

local function isParameterOfInit(Class, key)
  local init = signatures.original(Class.init)
  for i = 2, debug.getinfo(init, 'u').nparams do
    if debug.getlocal(init, i) == key then return true end
  end
  return false
end

-- Whether one of gann's objects would ignore a field that looks like a setting.
local function wouldIgnore(object, rules, key, value)
  if rules.fixed[key] or object.getters[key] or key == 'requires_grad' then return true end
  if rules.assigned[key] or type(object[key]) ~= 'nil' or handles.isTensor(value) then return false end
  local isContainer = rawget(object, 'modules') ~= nil
  return rules.options[key] or not isContainer and (FAMILIAR[key] or isParameterOfInit(getmetatable(object), key))
end

local function checkTensorName(object, key)
  errors.check(not object.unbuilt, '%s: building the layer would replace its %s; use loadState, or run a forward first',
    object.className, key)
  for name in pairs(SYNONYMS[key]) do
    errors.check(not handles.isTensor(rawget(object, name)), '%s: setting %s would have no effect; the layer has %s',
      object.className, key, name)
  end
end

local function refuseIgnored(object, rules, key)
  local settable = {}
  for name, value in next, object do
    local isSetting = type(value) ~= 'function' and type(name) == 'string' and name:find('^%a') and name ~= 'unbuilt'
    if isSetting and not rules.fixed[name] then settable[name] = true end
  end
  errors.raise('%s: setting %s would have no effect; give it to the constructor%s', object.className, key,
    next(settable) and ', or set one of ' .. check.listKeys(settable) or '')
end

-- The methods that a field must not hide. A user's class may reuse the names of its parent's helpers.
local function reservedMethods(Class)
  if not Class.isUsers then return Class end
  while Class.parentClass.className do Class = Class.parentClass end
  return Class
end

local UNDERSCORE = ('_'):byte()

--- The __newindex of layers and criteria.
---@param object any
---@param key any
---@param value any
function fields.assign(object, key, value)
  errors.check(type(key) ~= 'number', '%s: self[%s] would be neither trained nor saved; use a list in a named field',
    object.className, key)
  if type(key) ~= 'string' or key:byte() == UNDERSCORE then return rawset(object, key, value) end
  local Class = getmetatable(object)
  local rules, constructing = fields.rules(Class), rawget(object, '_constructing')
  local set = setterFor(rules, key, value)
  if set then return set(object, value) end
  if rules.setters[key] and not Class.isUsers then
    check.type(Class.className .. ': ' .. key, value, rules.setters[key].type)
  end
  if constructing and not Class.isUsers then
    rules.assigned[key] = true
    return rawset(object, key, value)
  end

  local present = fields.get(object, key)
  if rawequal(value, present) then return end
  if type(value) == 'function' then
    errors.check(not rules.uncalled[key], '%s: gann would never call %s; %s', Class.className, key, rules.uncalled[key])
    if type(Class[key]) == 'function' then rawset(object, '_patched', true) end
  else
    errors.check(type(reservedMethods(Class)[key]) ~= 'function' or rules.hideable[key],
      "%s: the field '%s' would hide a method; give it another name", Class.className, key)
  end
  if SYNONYMS[key] and not Class.isUsers and handles.isTensor(value) then checkTensorName(object, key) end
  local isFixed = rules.fixed[key] and type(present) ~= 'nil'
  if isFixed or not Class.isUsers and wouldIgnore(object, rules, key, value) then
    refuseIgnored(object, rules, key)
  end
  rawset(object, key, value)
end

--- Makes a class's objects refuse new fields, but for private ones and those named.
---@param Class table
---@param ... string
function fields.close(Class, ...)
  local known = setOf(table.concat({ ... }, ' '))
  function Class.__newindex(object, key, value)
    errors.check(known[key] or tostring(key):byte() == UNDERSCORE, '%s: setting %s would have no effect; its fields '
      .. 'are %s', Class.className, key, check.listKeys(known))
    rawset(object, key, value)
  end
end

--- Assigns a parameter or a buffer that is being declared, which may so have any library's name.
---@param layer nn.Module
---@param name string
---@param tensor? gann.Tensor
function fields.declare(layer, name, tensor)
  if SYNONYMS[name] and not layer.isUsers then fields.put(layer, name, tensor) else layer[name] = tensor end
end

return fields
