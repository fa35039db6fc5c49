-- All that a run changes outside its optimizer's state: the model's state, what is trained beside the model, and
-- plain fields, such as a layer's count of steps or a rate that a callback lowers.
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local handles = require 'gann.handles'
local kinds = require 'gann.io.kinds'
local Module = require 'gann.nn.module'
local nested = require 'gann.nested'

local snapshot = {}

---@class gann.Snapshot
---@field state table<string, gann.Tensor> the model's
---@field beside? (gann.Tensor|table<string, gann.Tensor>)[] tensors, and the states of other modules
---@field fields? table<string, gann.KeptFields> by the name of their owner

---@class gann.KeptFields
---@field set table<string, any>
---@field unset string[]
---@field slots? {name: string, tensor: gann.Tensor, isParameter: boolean}[] those that a forward may make or resize

local NONE, isTensor = {}, handles.isTensor
local SCALARS = { boolean = true, number = true, string = true }
local NOT_PLAIN = { frozen = true, gradInput = true, output = true, train = true, unbuilt = true, _hooks = true }

-- A larger table that has not changed, such as a vocabulary, would only slow each checkpoint.
local MOST_CONSTANT_ENTRIES = 1e4

local function isPlainTable(value) return type(value) == 'table' and not getmetatable(value) end

local function copyOf(value)
  local copies = {}
  return nested.map(value, function(tensor)
    copies[tensor] = copies[tensor] or tensor:detach():clone()
    return copies[tensor]
  end)
end

-- The tensors and modules that the optimizer and the criterion hold, and the model does not.
local function besideModel(run)
  local inModel, beside = {}, {}
  run.model:apply(function(module) inModel[module] = true end)
  for _, tensor in pairs(run.model:state()) do inModel[tensor] = true end
  local function add(source)
    if not inModel[source] then beside[#beside + 1], inModel[source] = source, true end
  end
  for _, source in ipairs(run.optimizer._sources or run.optimizer:parameters()) do add(source) end
  if Module.isModule(run.criterion) then add(run.criterion) end
  return beside
end

local function ownersOf(run, beside)
  local owners = {}
  local function addModules(name, root) root:apply(function(module, prefix) owners[name .. prefix] = module end) end
  local function addCriterion(name, criterion)
    if type(criterion) ~= 'table' or Module.isModule(criterion) then return end
    owners[name] = criterion
    for i, part in ipairs(criterion.checkLists and criterion.parts or NONE) do
      addCriterion(name .. i .. '.', part.criterion)
    end
  end
  addModules('model.', run.model)
  for i, source in ipairs(beside) do
    if not isTensor(source) then addModules(('beside.%d.'):format(i), source) end
  end
  addCriterion('criterion.', run.criterion)
  owners['optimizer.'] = run.optimizer
  for i, group in ipairs(run.optimizer.groups or NONE) do owners[('optimizer.%d.'):format(i)] = group end
  return owners
end

-- A value without the layers, functions and parameters in it, and how many entries that leaves.
local function plainPart(value, enclosing)
  if isTensor(value) then return core.C.gann_is_live(value) and not core.is_parameter(value) and value or nil, 1 end
  if SCALARS[type(value)] then return value, 1 end
  if not isPlainTable(value) or enclosing[value] then return nil, 0 end
  local part, size = {}, 1
  enclosing[value] = true
  for key, item in next, value do
    if SCALARS[type(key)] then
      local plain, entries = plainPart(item, enclosing)
      part[key], size = plain, size + entries
    end
  end
  enclosing[value] = nil
  return part, size
end

local function plainFields(owner)
  local all, values, sizes = fields.all(owner), {}, {}
  for _, slot in ipairs(Module.isModule(owner) and owner._slots or NONE) do all[slot.name] = nil end
  for key, value in pairs(all) do
    if kinds.mayHoldField(owner, key) and not NOT_PLAIN[key] then values[key], sizes[key] = plainPart(value, {}) end
  end
  return values, sizes
end

local function areSame(a, b)
  if isTensor(a) and isTensor(b) then return a:dtype() == b:dtype() and a:cpu():equal(b:cpu()) end
  if type(a) ~= 'table' or type(b) ~= 'table' then return rawequal(a, b) end
  for key in pairs(a) do
    if type(b[key]) == 'nil' then return false end
  end
  for key, item in pairs(b) do
    if not areSame(a[key], item) then return false end
  end
  return true
end

local function changeableSlots(module)
  local slots, fromInit = {}, {}
  for _, key in ipairs(module._initialFields or NONE) do fromInit[key] = true end
  for _, slot in ipairs(module._slots or NONE) do
    if module[slot.name] and not (slot.isParameter and fromInit[slot.name]) then
      slots[#slots + 1] = { name = slot.name, tensor = module[slot.name], isParameter = slot.isParameter }
    end
  end
  return slots
end

-- The fields of gann's own objects are settings, which a script may give otherwise when it resumes. So only those that
-- the run has changed are kept. Those of a user's layer may be anything, drawn at random too.
local function fieldsToKeep(owner, initial)
  local values, sizes = plainFields(owner)
  local kept = { set = {}, unset = {} }
  for key, value in pairs(values) do
    local isAlwaysKept = owner.isUsers and sizes[key] <= MOST_CONSTANT_ENTRIES
    if isAlwaysKept or initial and not areSame(initial[key], value) then kept.set[key] = value end
  end
  for key in pairs(initial or NONE) do
    if type(owner[key]) == 'nil' then table.insert(kept.unset, key) end
  end
  kept.slots = owner.isUsers and changeableSlots(owner) or nil
  return (kept.slots or next(kept.set) or kept.unset[1]) and kept or nil
end

--- The plain fields as the run finds them, by their owners. Later snapshots hold what differs from these.
---@param run gann.Run
---@return table<table, table>
function snapshot.initialFields(run)
  local beside = { Module.isModule(run.criterion) and run.criterion or nil } ---@type any[]
  local initial = {}
  for _, source in ipairs(run.optimizer._sources or NONE) do beside[#beside + 1] = source end
  for _, owner in pairs(ownersOf(run, beside)) do initial[owner] = initial[owner] or copyOf((plainFields(owner))) end
  return handles.keep(initial)
end

--- Holds the run's tensors themselves.
---@param run gann.Run
---@return gann.Snapshot
function snapshot.take(run)
  local beside, taken = besideModel(run), { state = run.model:state(), beside = {}, fields = {} }
  for i, source in ipairs(beside) do taken.beside[i] = isTensor(source) and source or source:state() end
  for name, owner in pairs(ownersOf(run, beside)) do
    taken.fields[name] = fieldsToKeep(owner, run.initialFields[owner])
  end
  return taken
end

--- Holds copies, of what decides the model's outputs and the loss.
---@param run gann.Run
---@return gann.Snapshot
function snapshot.copy(run)
  local taken = snapshot.take(run)
  for name in pairs(taken.fields) do
    if name:find('^optimizer') then taken.fields[name] = nil end
  end
  return handles.keep(copyOf(taken))
end

-- Tensors and tables are refilled where they can be, since closures may refer to them. `done` is the set of
-- tensors that have their values.
local function refilled(present, saved, device, done)
  if isTensor(saved) then
    local isThere = isTensor(present) and core.C.gann_is_live(present)
    local fits = isThere and present:isSameSizeAs(saved) and present:dtype() == saved:dtype()
    if fits and done[present] and areSame(present, saved) then return present end
    if fits and not done[present] and present:isContiguous() and not core.has_history(present) then
      done[present] = true
      core.copy(present, saved)
      return present
    end
    return handles.keep(saved:detach():to(nil, isThere and present:device() or device):clone())
  end
  if type(saved) ~= 'table' then return saved end
  local holder = isPlainTable(present) and present or {}
  for key, item in pairs(holder) do
    local isGone = SCALARS[type(key)] and type(saved[key]) == 'nil'
    if isGone and type((plainPart(item, {}))) ~= 'nil' then holder[key] = nil end
  end
  for key, item in pairs(saved) do holder[key] = refilled(holder[key], item, device, done) end
  return holder
end

local function restoreFields(owner, kept, device, done)
  for key, saved in pairs(check.type('the fields', check.type('the fields', kept, 'table').set, 'table')) do
    errors.check(kinds.mayHoldField(owner, key), 'there is no field %s', key)
    local present = fields.get(owner, key)
    local value = refilled(present, saved, device, done)
    if not rawequal(value, present) then owner[key] = value end
  end
  for _, key in ipairs(check.type('the fields', kept.unset, 'table')) do
    if kinds.mayHoldField(owner, key) then owner[key] = nil end
  end
end

-- Gives users' layers the parameters that they make in a forward, and buffers of the sizes that they had reached.
local function restoreSlots(model, kept)
  model:apply(function(module, prefix)
    for _, slot in ipairs(module.isUsers and not module.unbuilt and (kept['model.' .. prefix] or NONE).slots or NONE) do
      local present, saved = module[slot.name], check.tensor('a saved tensor', slot.tensor)
      if not present or not slot.isParameter and not present:isSameSizeAs(saved) then
        module[slot.isParameter and 'addParameter' or 'addBuffer'](module, slot.name, saved:detach():clone())
      end
    end
  end)
end

local function restoreBeside(what, beside, saved)
  errors.check(#check.type(what, saved, 'table') == #beside,
    '%s trains %d tensors or modules beside the model, but this run trains %d', what, #saved, #beside)
  for i, source in ipairs(beside) do
    if isTensor(source) then
      errors.check(isTensor(saved[i]) and source:isSameSizeAs(saved[i]),
        '%s trains another tensor beside the model', what)
      core.copy(source, saved[i]:detach())
    else
      source:loadState(saved[i])
    end
  end
end

--- Puts a snapshot's values back.
---@param run gann.Run
---@param taken gann.Snapshot
---@param what string names the snapshot in messages
function snapshot.restore(run, taken, what)
  restoreSlots(run.model, taken.fields or NONE)
  run.model:loadState(taken.state)
  local beside, _, device = besideModel(run), borrow.placement(what, run.model)
  if taken.beside then restoreBeside(what, beside, taken.beside) end
  local done = {}
  for _, tensor in pairs(run.model:state()) do done[tensor] = true end
  for name, owner in pairs(ownersOf(run, beside)) do
    if taken.fields and taken.fields[name] then restoreFields(owner, taken.fields[name], device, done) end
  end
end

return snapshot
