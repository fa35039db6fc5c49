-- Module:loadState, and its rules for names that differ from the model's.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local options = require 'gann.options'
local slots = require 'gann.nn.state'

---@class nn.Module
local Module = require 'gann.nn.call'

local NONE, MOST_NAMES_SHOWN = {}, 8

local loading = {}

--- The set of second results of gann.loadTensors, which model:loadState(gann.loadTensors(path)) passes along.
loading.metadata = setmetatable({}, { __mode = 'k' })

---@class nn.LoadOptions
---@field rename? table|function {['old.prefix'] = 'new', {pattern, replacement}, ...}, or fn(name, tensor)
---@field skip? string|string[] Lua patterns of names to leave out, in the state and in the model
---@field strict? boolean false also skips the names that only one side has
---@field pytorch? boolean positions count from 0, and `num_batches_tracked` is skipped

---@class nn.LoadReport
---@field unused string[] the state's names that were not loaded
---@field kept string[] the model's names that keep their values

local function listed(names)
  table.sort(names)
  local shown = table.concat(names, ', ', 1, math.min(#names, MOST_NAMES_SHOWN))
  return #names > MOST_NAMES_SHOWN and ('%s and %d more'):format(shown, #names - MOST_NAMES_SHOWN) or shown
end

local function countedFromOne(name)
  return (name:gsub('[^.]+', function(part) return part:find('^%d+$') and tonumber(part) + 1 end))
end

-- The longest prefix of whole parts is replaced first, and then each pattern in turn.
local function renamedByTable(rules, name)
  local prefix = name
  while prefix and not rules[prefix] do prefix = prefix:match('^(.*)%.') end
  if prefix then name = (rules[prefix] .. name:sub(#prefix + 1)):gsub('^%.', '') end
  for _, rule in ipairs(rules) do name = name:gsub(rule[1], rule[2]) end
  return name
end

---@return fun(name: string, tensor: gann.Tensor): string|false, gann.Tensor?
local function readRenaming(given)
  if type(given) == 'function' then return given end
  local rules = {}
  for key, rule in pairs(check.type('loadState: rename', given or NONE, 'table')) do
    if type(key) == 'string' then
      rules[key:gsub('%.$', '')] = check.type('loadState: the new name of ' .. key, rule, 'string'):gsub('%.$', '')
    elseif type(rule) == 'table' and #rule == 2 and type(rule[1]) == 'string' then
      rules[key] = rule
    else
      check.refuse('loadState: an entry of rename', "['old'] = 'new', or {pattern, replacement}", rule)
    end
  end
  return function(name) return renamedByTable(rules, name) end
end

-- A function that tells whether a name is skipped, and the set of patterns that no name has matched yet.
local function readSkipping(given)
  local patterns, idle = type(given) == 'table' and given or { given }, {}
  for _, pattern in pairs(patterns) do idle[check.type('loadState: a pattern to skip', pattern, 'string')] = true end
  return function(name)
    local isSkipped = false
    for _, pattern in pairs(patterns) do
      if name:find(pattern) then isSkipped, idle[pattern] = true, nil end
    end
    return isSkipped
  end, idle
end

-- The tensors to load and their names in the state, both by the model's names; and the set of those skipped.
local function translate(state, chosen, isSkipped, unused)
  local rename, tensors, sources, skipped = readRenaming(chosen.rename), {}, {}, {}
  for source, tensor in pairs(state) do
    check.tensor('loadState: ' .. check.type('loadState: a name', source, 'string'), tensor)
    local name, changed = rename(chosen.pytorch and countedFromOne(source) or source, tensor)
    if name ~= false then check.type(('loadState: the new name of %s'):format(source), name, 'string') end
    if not name or isSkipped(source) or isSkipped(name) or chosen.pytorch and source:find('num_batches_tracked$') then
      unused[#unused + 1], skipped[name or source] = source, true
    else
      errors.check(not sources[name], 'loadState: %s and %s both become %s', sources[name], source, name)
      tensors[name], sources[name] = check.tensor('loadState: ' .. name, changed or tensor), source
    end
  end
  return tensors, sources, skipped
end

-- Lets each layer whose tensors PyTorch arranges differently replace them. layer:fromPyTorch(take) returns its own
-- tensors by name, where take(name) removes one of PyTorch's.
local function adaptFromPyTorch(root, tensors, sources)
  root:apply(function(module, prefix)
    local function take(name)
      local tensor = tensors[prefix .. name]
      tensors[prefix .. name], sources[prefix .. name] = nil, nil
      return tensor
    end
    for name, tensor in pairs(module.fromPyTorch and module:fromPyTorch(take) or NONE) do
      tensors[prefix .. name], sources[prefix .. name] = tensor, prefix .. name
    end
  end)
end

local function hasNameUnder(map, prefix)
  for name in pairs(map) do
    if name:sub(1, #prefix) == prefix then return true end
  end
  return false
end

-- Builds each layer that waits for its size. One whose tensors are all skipped goes on waiting.
local function buildFrom(root, tensors, mayWait, kept)
  root:apply(function(module, prefix)
    if not module.unbuilt then return end
    if not hasNameUnder(tensors, prefix) and mayWait(prefix) then return table.insert(kept, prefix .. '*') end
    slots.build(module, module:sizeOfState(setmetatable({}, {
      __index = function(_, name)
        return errors.check(tensors[prefix .. name], 'loadState: %s is missing', prefix .. name)
      end,
    })))
  end)
end

-- Makes `own` name the optional buffers that `tensors` has, and no others. Returns a function that gives the layers
-- those. A layer that gets no tensor keeps its own.
local function followOptionalBuffers(root, own, tensors)
  local changes = {}
  root:apply(function(module, prefix)
    if not (module.optionalBuffers and hasNameUnder(tensors, prefix)) then return end
    for name, blank in pairs(module:optionalBuffers()) do
      own[prefix .. name] = tensors[prefix .. name] and (module[name] or blank) or nil
      changes[#changes + 1] = { module, name, own[prefix .. name] }
    end
  end)
  return function()
    for _, change in ipairs(changes) do
      local module, name, tensor = unpack(change, 1, 3)
      module[name] = tensor and (module[name] or module:addBuffer(name, tensor))
    end
  end
end

-- For each of the model's tensors, the name of the one that it gets. A shared tensor needs one of its names.
local function match(own, tensors)
  local matched = {}
  for name, tensor in pairs(own) do
    local given, twin = tensors[name], tensors[matched[tensor]]
    if given then
      errors.check(tensor:isSameSizeAs(given), 'loadState: %s is %s, but the model has %s', name, given:size(),
        tensor:size())
      errors.check(not twin or rawequal(twin, given) or twin:equal(given),
        'loadState: %s and %s differ, but the model has one tensor for both', matched[tensor], name)
      matched[tensor] = name
    end
  end
  return matched
end

--- Copies in the values of a `state`. Unless every name that is not skipped matches, in shape too, it changes none.
--- Given options, it also returns what it skipped.
---@param state table<string, gann.Tensor>
---@param settings? nn.LoadOptions
---@return self, nn.LoadReport?
function Module:loadState(state, settings)
  check.type('loadState: the state', state, 'table')
  if loading.metadata[settings] then settings = nil end
  local chosen = options.read('loadState', settings,
    { rename = options.NONE, skip = options.NONE, strict = true, pytorch = false })
  local report, isSkipped, idle = { unused = {}, kept = {} }, readSkipping(chosen.skip)
  local tensors, sources, skipped = translate(state, chosen, isSkipped, report.unused)
  if chosen.pytorch then adaptFromPyTorch(self, tensors, sources) end
  buildFrom(self, tensors, function(prefix)
    return isSkipped(prefix) or hasNameUnder(skipped, prefix) or not chosen.strict
  end, report.kept)

  local own = slots.ofBuiltLayers(self)
  local settleOptionalBuffers = followOptionalBuffers(self, own, tensors)
  local matched, missing, surplus = match(own, tensors), {}, {}
  for name, tensor in pairs(own) do
    if not matched[tensor] then
      table.insert((isSkipped(name) or skipped[name] or not chosen.strict) and report.kept or missing, name)
    end
  end
  for name, source in pairs(sources) do
    if not own[name] then table.insert(chosen.strict and surplus or report.unused, chosen.strict and name or source) end
  end
  errors.check(#surplus == 0, 'loadState: the model has no %s; %s', listed(surplus),
    #missing > 0 and 'the state has no ' .. listed(missing) or 'the option `skip` leaves names out')
  errors.check(#missing == 0, 'loadState: what the model needs is missing: %s', listed(missing))
  errors.check(not next(idle), "loadState: no name matches '%s', which is to be skipped", next(idle))
  errors.check(next(matched) or not next(state), "loadState: none of the state's names is the model's: %s",
    listed(report.unused))

  for tensor, name in pairs(matched) do core.copy(tensor, tensors[name]:detach()) end
  settleOptionalBuffers()
  if not settings then return self end
  table.sort(report.unused)
  table.sort(report.kept)
  return self, report
end

return loading
