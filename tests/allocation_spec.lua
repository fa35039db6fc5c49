-- Each allocation of a training step fails in turn.
local ffi = require 'ffi'
local gann = require 'gann'
local handles = require 'gann.handles'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local spn = require 'gann.spn'
local support = require 'tests.support'
local zoo = require 'tests.zoo'

local C = require('gann.core').C

ffi.cdef [[
void gann_fail_allocation_after(int64_t count);
void *gann_alloc(int64_t count, size_t item_size);
void gann_free(void *block);
]]

local function descend(model, input)
  local optimizer = optim.Adam(model, { clip_norm = 1 })
  local output = zoo.outputOf(model, input)
  optimizer:zeroGrad()
  nn.MSECriterion()(output, output:detach() + 1):backward()
  optimizer:step()
end

local function maximize(model, input) spn.em(model, input, { epochs = 1 }) end

-- Takes a step in which the allocation after `count` others fails. The binding then collects garbage
-- and tries again, which helps unless the shortage `lasts`. Returns pcall's results, and whether
-- the step needed no more than `count`.
local function stepShortOfMemory(count, lasts, step, ...)
  local collect = handles.collect
  function handles.collect() C.gann_fail_allocation_after(lasts and 0 or -1) end
  C.gann_fail_allocation_after(count)
  local succeeded, message = pcall(gann.scope, step, ...)
  local probe = C.gann_alloc(1, 1)
  handles.collect = collect
  C.gann_fail_allocation_after(-1)
  C.gann_free(probe)
  return succeeded, message, succeeded and probe == nil
end

local function failEach(step, original, input)
  local function fresh()
    gann.manualSeed(1)
    return original:clone()
  end
  local expected = fresh()
  step(expected, input)
  for _, lasts in ipairs { false, true } do
    local count = -1
    repeat
      count = count + 1
      local model = fresh()
      local succeeded, message, finished = stepShortOfMemory(count, lasts, step, model, input)
      if succeeded then
        local state = model:state()
        for name, tensor in pairs(expected:state()) do
          if not tensor:equal(state[name]) then error(('%s differs after failure %d'):format(name, count)) end
        end
      else
        assert(message:find('^[./]*tests/.-:%d+: .*out of memory'), message)
        gann.scope(step, model, input)
      end
    until finished
    assert.is_true(count > 10)
  end
end

local settledBytes = require('tests.support').settledBytes

local function assertSurvives(step, make)
  local model, input = make()
  step(model, input)
  local before = settledBytes()
  support.with({ threads = 1 }, failEach, step, model, input)
  assert.equal(before, settledBytes())
end

describe('a failed allocation leaks nothing, and gives an error or the same bits,', function()
  for name, make in pairs(zoo.models) do
    it('in a gradient step: ' .. name, function() assertSurvives(descend, make) end)
  end

  for _, name in ipairs { 'stack', 'hclt' } do
    it('in a step of EM: ' .. name, function() assertSurvives(maximize, zoo.models[name]) end)
  end
end)
