-- Calls every public function and method with seeded mixes of right and wrong arguments:
--
--   scripts/run tests/misuse/sweep.lua SEED TRIALS [PATTERN]
--
-- A call must give an error at the caller's line, or the result that it gives on contiguous copies
-- of its tensors. Prints each call that does neither, or that crashes or hangs.
local catalogue = require 'gann.repl.catalogue'
local class = require 'gann.class'
local core = require 'gann.core'
local gann = require 'gann'
local isolate = require 'tests.misuse.isolate'
local lfs = require 'lfs'
local nn = require 'gann.nn'
local shell = require 'tests.shell'
local values = require 'tests.misuse.values'

gann.setNumThreads(1) -- OpenMP's workers do not survive a fork

local seed, trials, pattern = tonumber(arg[1]), tonumber(arg[2]), arg[3] or ''
local totals, reported = isolate.counters('calls', 'successes', 'findings'), {}

local function pick(list) return list[math.random(#list)] end

local function anyValue() return pick(pick { values.numbers, values.numbers, values.tensors, values.others }) end

-- Work that is as long as it was asked to be, not a hang.
local DURATIONS = { epochs = true, iterations = true }

-- One or two options of any value, over those of a call that worked.
local function optionTable(names, former)
  local entries = { former and former.label:match('^{([%w_]+ = .*)}$') }
  for _ = 1, math.random(2) do
    local name, value = pick(names), anyValue().label
    entries[#entries + 1] = ('%s = %s'):format(name, DURATIONS[name] and value:gsub('2%^%d+', '3') or value)
  end
  return values.compile(('{%s}'):format(table.concat(entries, ', ')))[1]
end

local function make(arguments, separate)
  gann.manualSeed(seed)
  values.refresh()
  local made = {}
  for i, argument in ipairs(arguments) do
    made[i] = argument.make()
    if separate and gann.isTensor(made[i]) then made[i] = made[i]:detach():clone() end
  end
  return unpack(made, 1, #arguments)
end

local function report(call, problem)
  local key = problem:match('^[^:]*:%d+') or call:match('^[^(]*') .. problem
  totals.findings = totals.findings + 1
  if not reported[key] then print(('%s\n    %s'):format(call, problem:match('[^\n]*'))) end
  reported[key] = true
end

local function agree(a, b)
  if not gann.isTensor(a) or not gann.isTensor(b) or a:nElement() == 0 or a:nElement() > 1e5 then return true end
  if not a:isSameSizeAs(b) then return false end
  a, b = a:detach():double(), b:detach():double()
  local alike = a:eq(b) + gann.cmul(a:ne(a), b:ne(b)) + (a - b):abs():le(gann.abs(a):add(1):mul(1e-3))
  return alike:all()
end

local function invoke(fn, ...)
  local result = fn(...) -- not a tail call, so that errors have this line to name
  return result
end

-- Returns whether the call succeeded, and its result or message.
local function attempt(name, fn, arguments, repeatable)
  local labels = {}
  for i, argument in ipairs(arguments) do labels[i] = argument.label end
  local call = ('%s(%s)'):format(name, table.concat(labels, ', '))
  isolate.begin(call)
  totals.calls = totals.calls + 1
  local succeeded, result = pcall(invoke, fn, make(arguments))
  totals.successes = totals.successes + (succeeded and 1 or 0)
  if not succeeded then
    local place = tostring(result):match('^(.-):%d+:') or ''
    if not (place:find('sweep%.lua$') or place == 'a value') then report(call, tostring(result)) end
  elseif repeatable and gann.isTensor(result) then
    local again, expected = pcall(function() return fn(make(arguments, true)) end)
    if again and not agree(expected, result) then report(call, 'differs on contiguous copies') end
  end
  return succeeded, result, call
end

-- Fresh arguments, or a change to a list that worked. `first` is always the first.
local function drawArguments(state)
  local arguments = #state.worked > 0 and math.random(4) > 1 and { unpack(pick(state.worked)) } or {}
  local fresh = #arguments == 0
  if fresh then
    for i = 1, math.random(0, 4) do arguments[i] = anyValue() end
  elseif not state.optionsAt or math.random(2) == 1 then
    arguments[math.random(state.first and 2 or 1, #arguments + 1)] = anyValue()
  end
  if state.optionsAt and #arguments >= state.optionsAt - 1 and math.random(3) > 1 then
    arguments[state.optionsAt] = optionTable(state.options, arguments[state.optionsAt])
  end
  if state.first and (fresh or math.random(3) == 1) then arguments[1] = pick(state.first) end
  return arguments
end

-- An unknown option's error lists the known ones, which shows where the options go and what they are.
local function learnOptions(state, fn, arguments)
  local PROBE = values.compile('{unheard_of = 1}')[1]
  for position = state.first and 2 or 1, #arguments + 1 do
    local probing = { unpack(arguments, 1, position - 1) }
    probing[position] = PROBE
    local _, message = pcall(fn, make(probing))
    local list = type(message) == 'string' and message:match('the options are ([%w_, ]+)')
    if list then
      state.optionsAt, state.options = position, {}
      for name in list:gmatch('[%w_]+') do table.insert(state.options, name) end
      return
    end
  end
end

local function runLayer(layer, x, y)
  local output = layer(x, y)
  if gann.isTensor(output) and output:isFloating() and output:nElement() < 1e5 and nn.Module.isModule(layer) then
    layer:backward(gann.isTensor(y) and { x, y } or x, output:detach():clone():fill(1))
  end
  return output
end

-- What a constructor made is then called, on one input or two.
local function exercise(call, fn, arguments)
  for _ = 1, 6 do
    local inputs = { pick(math.random(6) > 1 and values.tensors or values.others) }
    if call:find('Criterion') or call:find('^tree') then inputs[2] = pick(values.tensors) end
    local count = #inputs
    for _, argument in ipairs(arguments) do inputs[#inputs + 1] = argument end
    attempt(call, function(...)
      local x, y = ...
      local layer = fn(select(count + 1, ...))
      if x == nil or type(x) == 'table' and x.isGraphNode then return end
      return (runLayer(layer, x, count > 1 and y or nil))
    end, inputs, true)
  end
end

local function sweep(name, fn, first)
  math.randomseed(seed + #name)
  local state, exercised = { worked = { values.examples[name] }, first = first }, 0
  for trial = 1, trials do
    local arguments = trial == 1 and values.examples[name] or drawArguments(state)
    local succeeded, result, call = gann.scope(attempt, name, fn, arguments, true)
    if succeeded then table.insert(state.worked, arguments) end
    local isEarly = succeeded and #state.worked < 3 or trial == 1
    if isEarly and not state.optionsAt then learnOptions(state, fn, arguments) end
    local callable = succeeded and type(result) == 'table' and result.className and getmetatable(result).__call
    if callable and not first and exercised < trials / 8 then
      exercised = exercised + 1
      gann.scope(exercise, call, fn, arguments)
    end
  end
end

local function sweepApart(name, fn, first)
  local fault, call = isolate.run(sweep, name, fn, first)
  if fault then report(call, fault) end
end

local function isCallable(value)
  return type(value) == 'function' or type(value) == 'table' and (getmetatable(value) or {}).__call ~= nil
end

-- No value is a path that leads out of the working folder.
local folder = shell.folder()
assert(lfs.chdir(folder.path))

local function instancesOf(Class)
  local found = {}
  for _, object in ipairs(values.objects) do
    if class.isInstance(object.make(), Class) then found[#found + 1] = object end
  end
  return assert(#found > 0 and found, 'values.objects lacks an instance of ' .. tostring(Class))
end

-- These return what the caller's function does, or are for the authors of layers and check nothing.
local SKIPPED = { scope = true, noGrad = true, Module = true, buildFor = true, updateOutput = true }

local cases = {
  { 'x[key]', function(x, key) return (x[key]) end, values.tensors },
  { 'x[key] = value', function(x, key, value) x[key] = value return x[key] end, values.tensors },
  { 'a * b', function(a, b) return a * b end, values.tensors },
  { 'tostring', function(x) return (tostring(x)) end, values.tensors },
}

local function methodCalled(key) return function(object, ...) return (object[key](object, ...)) end end

for key in ('index padded size to withFeatures'):gmatch('%a+') do
  cases[#cases + 1] = { 'tree.Batch:' .. key, methodCalled(key), values.compile 'tree.batch{{features = {1, 2}}}' }
end
for _, section in ipairs(catalogue.sections()) do
  local first = section.name == 'gann.Tensor' and values.tensors or section.holdsMethods and instancesOf(section.value)
  for _, entry in ipairs(section.entries) do
    if isCallable(entry.value) and not SKIPPED[entry.key] then
      cases[#cases + 1] = { entry.name, first and methodCalled(entry.key) or entry.value, first }
    end
  end
end

local swept = 0
values.writeFiles()
core.limit_memory(2 ^ 26)
for _, case in ipairs(cases) do
  if case[1]:find(pattern) then
    sweepApart(unpack(case))
    swept = swept + 1
  end
end
folder:remove()

print(('%d functions, %d calls, %d succeeded, %d findings')
  :format(swept, totals.calls, totals.successes, totals.findings))
os.exit(totals.findings == 0 and 0 or 1)
