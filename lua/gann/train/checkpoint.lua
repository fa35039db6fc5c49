-- A run of gann.fit as a file, from which it goes on to the same bits.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local ranks = require 'gann.train.ranks'

ffi.cdef 'int access(const char *path, int mode);'

local checkpoint = {}

local FORMAT = 'gann.fit 1'
local ENOENT, W_OK = 2, 2

local function planOf(run)
  return { batch_size = run.options.batch_size, batches = run.source.length, shuffle = run.options.shuffle }
end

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

--- Replaces the run's checkpoint in one step, unless the model has gone bad since.
---@param run gann.Run
function checkpoint.write(run)
  local path, state = run.options.checkpoint, run.model:state()
  for name, tensor in pairs(state) do
    errors.check(not tensor:ne(tensor):any(), 'gann.fit: %s holds NaN, so %s stays as it was', name, path)
  end
  gann.save(path, {
    format = FORMAT,
    state = state,
    learning = learningNames(state),
    optimizer = run.optimizer:state(),
    position = run.position,
    plan = planOf(run),
    random = { core.random_state() },
  })
end

local POSITION_FIELDS = { history = 'table', step = 'number', batch = 'number', seconds = 'number', tally = 'table' }

local function resume(run, path)
  local saved = gann.load(path)
  errors.check(type(saved) == 'table' and rawget(saved, 'format') == FORMAT, 'gann.fit: %s is no checkpoint', path)
  local function part(holder, name, typeName)
    return check.type(('%s: %s'):format(path, name), holder[name], typeName)
  end
  local position, plan, ownPlan = part(saved, 'position', 'table'), part(saved, 'plan', 'table'), planOf(run)
  for name, typeName in pairs(POSITION_FIELDS) do part(position, name, typeName) end
  for _, name in ipairs { 'batch_size', 'batches', 'shuffle' } do
    errors.check(plan[name] == ownPlan[name], 'gann.fit: %s is of a run with %s = %s, but this one has %s', path, name,
      plan[name], ownPlan[name])
  end
  errors.check(part(saved, 'optimizer', 'table').kind == run.optimizer.className,
    'gann.fit: %s is of a run with %s, but this one has %s', path, saved.optimizer.kind, run.optimizer.className)
  run.model:loadState(saved.state)
  checkFrozen(run.model:state(), path, part(saved, 'learning', 'table'))
  run.optimizer:loadState(saved.optimizer)
  core.set_random_state(unpack(part(saved, 'random', 'table')))
  run.position = position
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
  if type(from) == 'string' then resume(run, from) end
  if from == true and isThere then resume(run, path) end
end

return checkpoint
