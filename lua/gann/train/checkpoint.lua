-- A run of gann.fit as a file, from which it goes on to the same bits.
local ffi = require 'ffi'
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local core = require 'gann.core'
local digest = require 'gann.train.digest'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local nested = require 'gann.nested'
local plateaus = require 'gann.optim.plateau'
local ranks = require 'gann.train.ranks'
local snapshot = require 'gann.train.snapshot'

ffi.cdef 'int access(const char *path, int mode);'

local checkpoint = {}

local FORMAT = 'gann.fit 2'
local ENOENT, W_OK = 2, 2

local function planOf(run)
  local chosen = run.options
  return {
    batch_size = chosen.batch_size, batches = run.source.length, shuffle = chosen.shuffle,
    accumulate = chosen.accumulate, validation = type(chosen.validation) == 'number' and chosen.validation or 0,
  }
end

-- The first format has no digests, no fields and nothing from beside the model, so those stay as the script made them.
local function migrate(saved)
  if rawget(saved, 'format') == 'gann.fit 1' and type(saved.plan) == 'table' then
    saved.format, saved.data, saved.plateaus, saved.plan.accumulate = FORMAT, {}, {}, 1
  end
  return saved
end

local function plateausOf(run) return plateaus.of({}, run.options.schedule) end

-- The set of the names in a model's state that learn.
local function learningNames(state)
  local names = {}
  for name, tensor in pairs(state) do names[name] = core.requires_grad(tensor) or nil end
  return names
end

-- The optimizer's moments go by position, so they would reach other parameters.
local function checkFrozen(state, path, learning)
  local own = learningNames(state)
  for name in pairs(state) do
    errors.check(own[name] == learning[name], 'gann.fit: %s is frozen in %s, but not in %s; make them agree to resume',
      name, own[name] and path or 'this model', own[name] and 'this model' or path)
  end
end

--- The fields `train` and `frozen`, each by the prefix of the layers' names.
---@alias gann.Switches table<string, table<string, boolean>>

-- As they are during training, to which a model in evaluate mode is switched whole.
local function switchesOf(model)
  local switches = { train = {}, frozen = {} }
  model:apply(function(module, prefix)
    switches.train[prefix], switches.frozen[prefix] = module.train or not model.train, module.frozen == true
  end)
  return switches
end

-- Like other settings, they are left to the script unless the run has changed them, as a callback that unfreezes does.
local function changedSwitches(run)
  local changed = {}
  for name, values in pairs(switchesOf(run.model)) do
    for prefix, initial in pairs(run.initialSwitches[name]) do
      if values[prefix] == not initial then changed[name] = values end
    end
  end
  return changed
end

local function restoreSwitches(run, train, frozen)
  run.modes = {}
  run.model:apply(function(module, prefix)
    if type(train[prefix]) == 'boolean' then run.modes[module] = train[prefix] end
    if frozen[prefix] == not module.frozen then module.frozen = frozen[prefix] end
  end)
end

--- Replaces the run's checkpoint in one step, unless the model has gone bad since.
---@param run gann.Run
---@param carried? table<string, gann.Tensor[]>[] the stateful layers' states on each rank, if there are several
function checkpoint.write(run, carried)
  local path, saved = run.options.checkpoint, snapshot.take(run) --[[@as table]]
  local function refuseNaN(name, tensor)
    local squares = tensor:isFloating() and core.sum_of_squares({ tensor }, 1) or 0
    errors.check(squares == squares, 'gann.fit: %s holds NaN, so %s stays as it was', name, path)
  end
  for name, tensor in pairs(saved.state) do refuseNaN(name, tensor) end
  for _, tensor in ipairs(nested.list(saved.beside)) do refuseNaN('a tensor beside the model', tensor) end
  saved.format, saved.plan, saved.data, saved.position = FORMAT, planOf(run), run.digests, run.position
  saved.learning, saved.switches = learningNames(saved.state), changedSwitches(run)
  saved.optimizer, saved.carried = run.optimizer:state(), carried
  saved.random, saved.average, saved.plateaus = { core.random_state() }, run.average and run.average:state(), {}
  for i, plateau in ipairs(plateausOf(run)) do saved.plateaus[i] = plateau:state() end
  gann.save(path, saved)
end

--- What tells a run's data from other data.
---@class gann.DataDigests
---@field training? gann.Digest
---@field validation? gann.Digest
---@field opening? {epoch: integer, random: integer[], digest: gann.Digest} of an iterator's first batch

local function noteOpening(source, digests)
  local open = source.epoch
  function source.epoch(number)
    local random = { core.random_state() }
    local iterator = open(number)
    return function()
      local load = iterator()
      if load and not digests.opening then
        digests.opening = { epoch = number, random = random, digest = digest.of(load()) }
      end
      return load
    end
  end
end

-- An iterator that does not repeat itself, as a stream does not, has no first batch to be known by.
local function opensOtherwise(source, opening)
  local function first()
    core.set_random_state(unpack(opening.random))
    local load = source.epoch(opening.epoch)()
    return load and digest.of(load()) or {}
  end
  local own = first()
  return not digest.same(own, opening.digest) and digest.same(own, first())
end

local function isOtherData(run, saved)
  local own = run.digests.training
  if own then return saved.opening or saved.training and not digest.same(saved.training, own) end
  return saved.training or saved.opening and opensOtherwise(run.source, saved.opening) and ranks.own == 0
end

-- One process's carried states are among its fields. Another number of ranks has other rows, and starts from zeros.
local function restoreCarried(model, saved)
  if not saved and ranks.count == 1 then return end
  local carried = borrow.carried(model)
  local own = saved and #saved == ranks.count and check.type('the carried states', saved[ranks.own + 1], 'table') or {}
  model:apply(function(module, prefix)
    if carried[module] ~= nil then rawset(module, '_carried', handles.keep(own[prefix])) end
  end)
end

local POSITION_FIELDS = { history = 'table', step = 'number', batch = 'number', seconds = 'number', tally = 'table' }

local function resume(run, path)
  local saved = gann.load(path)
  errors.check(type(saved) == 'table' and rawget(migrate(saved), 'format') == FORMAT,
    'gann.fit: %s is no checkpoint', path)
  local function part(holder, name, typeName)
    return check.type(('%s: %s'):format(path, name), holder[name], typeName)
  end
  local position, plan, ownPlan = part(saved, 'position', 'table'), part(saved, 'plan', 'table'), planOf(run)
  for name, typeName in pairs(POSITION_FIELDS) do part(position, name, typeName) end
  local data, random = part(saved, 'data', 'table'), { core.random_state() }
  local isOther = isOtherData(run, data)
  core.set_random_state(unpack(random))
  errors.check(not isOther, 'gann.fit: %s is of a run on other data; pass resume = false to start afresh, after '
    .. 'model:loadState(gann.load(path).state) to keep its weights', path)
  plan.validation = plan.validation or ownPlan.validation -- the first format lacks it
  for _, name in ipairs { 'batch_size', 'validation', 'batches', 'shuffle', 'accumulate' } do
    errors.check(plan[name] == ownPlan[name], 'gann.fit: %s is of a run with %s = %s, but this one has %s', path, name,
      plan[name], ownPlan[name])
  end
  errors.check(part(saved, 'optimizer', 'table').kind == run.optimizer.className,
    'gann.fit: %s is of a run with %s, but this one has %s', path, saved.optimizer.kind, run.optimizer.className)
  snapshot.restore(run, saved, 'gann.fit: ' .. path)
  restoreCarried(run.model, saved.carried and part(saved, 'carried', 'table'))
  local switches = saved.switches and part(saved, 'switches', 'table') or {}
  restoreSwitches(run, switches.train and part(switches, 'train', 'table') or {},
    switches.frozen and part(switches, 'frozen', 'table') or {})
  checkFrozen(run.model:state(), path, part(saved, 'learning', 'table'))
  run.optimizer:loadState(saved.optimizer)
  if run.average and saved.average then run.average:loadState(saved.average) end
  for i, plateau in ipairs(plateausOf(run)) do
    if part(saved, 'plateaus', 'table')[i] then plateau:loadState(saved.plateaus[i]) end
  end
  local validation = run.digests.validation
  if ranks.own == 0 and validation and data.validation and not digest.same(validation, data.validation) then
    position.goal = nil -- the best score so far is of other data
  end
  core.set_random_state(unpack(part(saved, 'random', 'table')))
  run.position, run.digests.opening = position, data.opening
end

local function exists(path)
  local file, _, code = io.open(path, 'rb')
  if file then file:close() end
  return file ~= nil or code ~= ENOENT
end

-- Better now than after the first epoch.
local function checkWritable(path)
  local folder = path:match('^.*/') or './'
  errors.check(ffi.C.access(folder, W_OK) == 0, 'gann.fit: cannot write %s: its folder is absent or read-only', path)
end

--- Resumes the run if its options say so. A file that is in the way is never replaced unasked.
---@param run gann.Run
function checkpoint.open(run)
  local path, from = run.options.checkpoint, run.options.resume
  if type(from) ~= 'string' and type(from) ~= 'boolean' and type(from) ~= 'nil' then
    check.refuse('gann.fit: resume', 'true, false or a path', from)
  end
  errors.check(path or not run.options.checkpoint_every and from ~= true,
    'gann.fit: checkpoint_every and resume = true need the path of a checkpoint')
  local isThere = path and exists(check.type('gann.fit: checkpoint', path, 'string'))
  errors.check(not isThere or type(from) == 'boolean' or from == path,
    'gann.fit: %s exists; pass resume = true to go on from it, or resume = false to replace it', path)
  if path then ranks.once(checkWritable, path) end
  from = from == true and isThere and path or type(from) == 'string' and from
  if not (path or from) then return end
  run.initialSwitches = switchesOf(run.model)
  local training, validation = run.source.data, run.validation and run.validation.data
  run.digests = { training = training and digest.of(training), validation = validation and digest.of(validation) }
  ranks.together(function() return from and resume(run, from) end)
  if ranks.any(not run.position.goal) then run.position.goal = nil end
  if not training then noteOpening(run.source, run.digests) end
end

return checkpoint
