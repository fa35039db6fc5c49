-- Captures a model as a program with a free batch size.
--
-- It traces the forward at three multiples of the example, and fits a + b * batch to each number that differs. Other
-- batch sizes must then follow that script: 1 and the example's, and many more if code of the user's ran. If that code
-- read a size that grows with the batch, it may branch on it anywhere, so each size is checked before it is served.
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local invoke = require 'gann.nn.invoke'
local match = require 'gann.program.match'
local runner = require 'gann.program.runner'
local simplify = require 'gann.program.simplify'
local size = require 'gann.program.size'
local trace = require 'gann.program.trace'
local writes = require 'gann.program.writes'

local REHEARSED = {}
for batch = 2, 65 do REHEARSED[#REHEARSED + 1] = batch end
for _, batch in ipairs { 96, 100, 127, 128, 200, 256, 500, 512, 1000, 1024, 2048, 4096, 10000, 65536, 2 ^ 24 + 1 } do
  REHEARSED[#REHEARSED + 1] = batch
end

-- Up to here, a batch size at which only the views differ is tried with real numbers.
local LARGEST_TRIED = 1024

local READS_NODES = "%s: %s: the forward reads a number of nodes, which a program cannot repeat; use -1 in a view"

--- What is to be captured.
---@class program.Subject
---@field owner string
---@field forward fun(inputs: gann.Tensor[]): gann.Tensor[], any
---@field example gann.Tensor[]
---@field axes integer[] each input's batch axis, or 0 for none
---@field isUsers boolean whether the forward is a function of the user's
---@field maxBatch? integer check every batch size up to this, and take no other
---@field defaultMaxBatch? integer the same, if the forward reads the batch size

-- The example's rows, repeated in turn until there are `fraction` times as many.
local function inputsAt(subject, fraction)
  local inputs = {}
  for i, x in ipairs(subject.example) do
    local axis = subject.axes[i]
    inputs[i] = x
    if axis > 0 then
      local rows = gann.range(0, math.floor(x:size(axis) * fraction + 0.5) - 1, 1, 'int64')
      inputs[i] = x:index(axis, rows:remainder(x:size(axis)):add(1):to(nil, x:device()))
    end
  end
  return inputs
end

local function mustTrace(subject, multiple)
  local traced, message, cause = trace.run(subject.owner, subject.forward, inputsAt(subject, multiple))
  if cause == 'failed' then
    message = ('%s\n%s had repeated the example %d times along its batch axis, which is the first unless the '
      .. 'option `batch_axes` says otherwise'):format(message, subject.owner, multiple)
  end
  return traced or error(message, 0)
end

-- Edges for `count` trees, each a chain of `nodes` left children.
local function chains(count, length, nodes, device)
  local edges = gann.LongTensor(count, 1, length, 3)
  for node = 1, nodes do
    edges[{ {}, 1, node, 1 }] = node
    edges[{ {}, 1, node, 2 }] = node < nodes and node + 1 or 0
  end
  return edges:to(nil, device)
end

-- Trees of other sizes must follow the script too. If longer padding does, the program takes any length.
local function varyTrees(subject, script, multiple)
  local edges = {}
  for _, call in ipairs(script.calls) do
    if call.name == 'forest_from_edges' and call.args.edges.root.varies then
      local position = call.args.edges.root.id
      if position > #script.inputs or #script.inputs[position].shape ~= 4 then
        calls.refuse(call, "a program takes trees' edges as an input, of (trees, 1, length, 3)")
      end
      edges[position] = true
    end
  end
  if not next(edges) then return end

  local function attempt(extra, nodes)
    local inputs = inputsAt(subject, multiple)
    local length = inputs[next(edges)]:size(3)
    for i, x in ipairs(inputs) do
      if edges[i] then
        inputs[i] = chains(x:size(1), x:size(3) + extra, nodes or x:size(3) + extra, x:device())
      elseif x:dim() == 3 and x:size(3) == length then
        -- Padding holds zeros, which are no valid tokens.
        inputs[i] = x:narrow(3, 1, 1):expand(x:size(1), x:size(2), length + extra)
      end
    end
    local traced, message = trace.run(subject.owner, subject.forward, inputs, { program = script, batch = multiple })
    local line = traced and match.lineThatTells(script, traced)
    if line then return nil, READS_NODES:format(line, subject.owner) end
    if traced then match.loosen(script, traced, multiple) end
    return traced, message
  end
  if attempt(1) then return end
  for _, nodes in ipairs { false, 1 } do
    local traced, message = attempt(0, nodes)
    if not traced then error(message, 0) end
  end
end

local VIEWS = {
  clone = true, every = true, expand = true, narrow = true, permute = true, reshape = true, select = true,
  split_blades = true, transpose = true, unsqueeze = true, view = true, view_or_copy = true,
}

-- The calls that are not views, with their functions and factors at a batch size.
local function workOf(traced, batch)
  local work = {}
  for _, call in ipairs(traced.calls) do
    if not VIEWS[call.name] then
      local step = { call.name, op = call.args.op }
      for _, parameter in ipairs(core.bindingOf(call.name).inputs) do
        if parameter.ctype == 'double' then step[parameter.name] = size.at(call.args[parameter.name], batch) end
      end
      work[#work + 1] = step
    end
  end
  return work
end

-- Equal but for axes of size 1, which Torch7's layers may drop from a batch of one.
local function agree(expected, actual)
  if expected:squeeze():size() ~= actual:squeeze():size() then return false end
  local a, b = expected:double():view(-1), actual:double():view(-1)
  local isNan, close = a:ne(a):cmul(b:ne(b)), (a - b):abs():le(gann.abs(a):add(1):mul(1e-4))
  return close:add(isNan):add(a:eq(b)):eq(0):sum():item() == 0
end

-- The example may be zeros, and its rows repeat. Here no two floating elements are alike.
local function varied(x)
  return x:isFloating() and x + gann.range(1, x:nElement()):sin():add(2):div(8):typeAs(x):viewAs(x) or x
end

-- The batch sizes at which the forward has the script's work in other views, with what it gives there. The sizes at
-- which it follows the script itself are added to `script.followedAt`.
local function checkBatches(subject, script, unit, batches, rehearses)
  local trials = {}
  for _, batch in ipairs(batches) do
    local inputs = not rehearses and inputsAt(subject, batch / unit) or nil
    local _, message, cause =
      trace.run(subject.owner, subject.forward, inputs, { program = script, batch = batch, rehearses = rehearses })
    script.followedAt[batch] = not cause or nil
    if cause == 'departed' and batch <= LARGEST_TRIED then
      inputs = inputsAt(subject, batch / unit)
      for _, tried in ipairs { inputs, calls.map(inputs, varied) } do
        local traced = trace.run(subject.owner, subject.forward, tried)
        if not traced or not match.equal(workOf(traced, batch), workOf(script, batch)) then error(message, 0) end
        trials[#trials + 1] = { inputs = tried, results = traced.results, message = message }
      end
    elseif cause == 'departed' or cause == 'refused' or cause and batch == batches.valid then
      error(message, 0)
    end
  end
  return trials
end

local function runTrials(program, trials)
  local handle = trials[1] and runner.load(program)
  for _, trial in ipairs(trials) do
    local succeeded, results = pcall(runner.run, handle, trial.inputs)
    for i, expected in ipairs(trial.results) do
      if not succeeded or not agree(expected, results[i]) then error(trial.message, 0) end
    end
  end
end

local function batchOf(script, inputs)
  for i, input in ipairs(script.inputs) do
    for axis, length in ipairs(input.shape) do
      if size.varies(length) then return (inputs[i]:size(axis) - length.base) / length.slope end
    end
  end
end

-- A function that raises unless the program is right for inputs of these sizes. `guard` runs the model.
local function newVerifier(subject, script, unit, program)
  subject.example = calls.map(subject.example, core.clone)
  return function(inputs, guard)
    local batch = batchOf(script, inputs)
    if script.followedAt[batch] then return end
    runTrials(program, guard(checkBatches, subject, script, unit, { batch, valid = batch }, true))
    script.followedAt[batch] = true
  end
end

-- Twice the example's size, which is known to be valid, and then the others.
local function batchesToRehearse(unit, maxBatch)
  local batches = { valid = 2 * unit, 2 * unit }
  for batch = 2, maxBatch or 0 do batches[#batches + 1] = batch ~= batches.valid and batch or nil end
  for _, batch in ipairs(maxBatch and {} or REHEARSED) do
    batches[#batches + 1] = batch ~= batches.valid and batch or nil
  end
  return batches
end

--- The program, with no writes in place and no work on constants; the form of its outputs; and, if batch sizes remain
--- to be checked, a function for that.
---@param subject program.Subject
---@return program.Program, any, fun(inputs: gann.Tensor[], guard: function)?
return function(subject)
  local fewest = math.huge
  for i, x in ipairs(subject.example) do
    if subject.axes[i] > 0 then fewest = math.min(fewest, x:size(subject.axes[i])) end
  end
  errors.check(fewest > 0, '%s: the example needs at least one sample', subject.owner)

  -- The first forward builds the layers. A small example may be one sample, whose axis of size 1 is a special case.
  local usersCalls = invoke.usersCalls()
  subject.forward(calls.map(subject.example, core.clone))
  local isUsers = subject.isUsers or invoke.usersCalls() ~= usersCalls
  local multiples, traces = fewest > core.C.GANN_MAX_BLADES and { 2, 1, 3 } or { 2, 3, 4 }, {}
  for i, multiple in ipairs(multiples) do traces[i] = mustTrace(subject, multiple) end
  local readsBatch = match.lineThatTells(traces[1], traces[2]) or match.lineThatTells(traces[1], traces[3])
  local maxBatch = subject.maxBatch or readsBatch and subject.defaultMaxBatch
  local script = match.fit(traces, multiples)
  script.followedAt = {}
  varyTrees(subject, script, multiples[1])
  local unit = match.findUnit(script)

  -- An error at some batch size is the model's own; one at a size that it was traced at would be the rehearsal's.
  local trials = {}
  if (isUsers or readsBatch) and fewest < math.huge then
    trials = checkBatches(subject, script, unit, batchesToRehearse(unit, readsBatch and maxBatch), true)
  end
  for _, trial in ipairs(checkBatches(subject, script, unit, { 1, unit > 1 and unit or nil }, false)) do
    trials[#trials + 1] = trial
  end

  local program = calls.copy(script)
  simplify.renameSynonyms(program)
  writes.remove(program)
  simplify.keepState(program)
  simplify.run(program)
  runTrials(program, trials)
  program.maxBatch = maxBatch
  return program, script.form, readsBatch and not maxBatch and newVerifier(subject, script, unit, program) or nil
end
