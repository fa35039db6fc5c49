-- Once a program has run twice at a batch size, it asks the system for no memory.
local shell = require 'tests.shell'

-- Prints each subject whose later calls ask for any, and then how many first calls did.
local SCRIPT = [[
local ffi, core, gann, nn = require 'ffi', require 'gann.core', require 'gann', require 'gann.nn'
local programs, upstride = require 'tests.programs', require 'gann.upstride'
ffi.cdef 'int requests_for_memory(void);'
-- The compiler calls malloc for each new area of code. While off, it still compiles the side exits of its traces.
jit.off()
jit.flush()

local function requestsOf(program, input)
  local before = ffi.C.requests_for_memory()
  gann.scope(function() program(input) end)
  return ffi.C.requests_for_memory() - before
end

local cold = 0
local function count(name, program, input)
  collectgarbage()
  core.trim_cache()
  cold = cold + math.min(requestsOf(program, input), 1)
  requestsOf(program, input) -- replaces the blocks that the first call's packed weights took
  local warm = requestsOf(program, input) + requestsOf(program, input)
  if warm > 0 then print(name, warm) end
end

gann.setNumThreads(tonumber(arg[1]))
if arg[2] == 'everything' then
  programs.each(function(name, make)
    local subject = make()
    local program = programs.unlessRefused(programs.UNCAPTURED, function()
      return gann.compile(subject.model, subject.example, subject.options)
    end)
    if program then count(name, program, subject.input) end
  end)
else
  local layers, same = upstride.type1, { padding = 'same' }
  local model = nn.Sequential(layers.TF2Upstride())
  for _, filters in ipairs { 4, 16, 24, 40, 20 } do
    model:add(layers.Conv2D(filters, 3, same)):add(layers.ReLU()):add(layers.DepthwiseConv2D(3))
  end
  model:add(layers.MaxPooling2D()):add(layers.GlobalAveragePooling2D()):add(layers.Dense(3)):add(layers.Upstride2TF())
  gann.export(arg[2], model, gann.randn(1, 3, 64, 64))
  local program = gann.loadProgram(arg[2])
  for _, batch in ipairs { 1, 9, 2 } do count('batch ' .. batch, program, gann.randn(batch, 3, 64, 64)) end
end
print(cold)
]]

-- The sanitizer replaces the allocator, and gann then caches nothing.
local isSanitized = (os.getenv('LD_PRELOAD') or ''):find('asan')

describe('a warm program', function()
  if isSanitized then return end
  local folder
  setup(function()
    folder = shell.folder()
    folder:write('count.lua', SCRIPT)
    local source = shell.quote(shell.ROOT .. '/tests/count_allocations.c')
    folder:output('cc -shared -fPIC -D_GNU_SOURCE -o count.so ' .. source)
  end)
  teardown(function() folder:remove() end)

  local function assertNoRequests(threads, subject, least)
    local command = 'cd %s && OMP_DYNAMIC=false LD_PRELOAD=%s/count.so bin/gann %s/count.lua %d %s'
    local path = shell.quote(folder.path)
    local output = folder:output(command:format(shell.quote(shell.ROOT), path, path, threads, subject))
    assert.is_true((tonumber(output) or 0) >= least, output)
  end

  it('asks for no memory, whole or in pieces', function()
    for threads = 1, 2 do assertNoRequests(threads, shell.quote(folder.path .. '/model.program'), 3) end
  end)

  it('asks for none in any operation or family #slow', function() assertNoRequests(1, 'everything', 100) end)
end)
