-- Runs a function in a child process, so that a crash or a hang can be reported with its cause.
local ffi = require 'ffi'

ffi.cdef [[
int fork(void);
int waitpid(int child, int *status, int options);
void _exit(int status);
void *mmap(void *address, size_t size, int protection, int flags, int file, long offset);
int setitimer(int timer, const long *periodAndDelay, long *former);
]]

local READ_WRITE, SHARED_ANONYMOUS, CPU_TIMER, SIGPROF = 3, 0x21, 2, 27
local PAGE, SECONDS_A_STEP = 4096, 3

local function sharedPage() return ffi.C.mmap(nil, PAGE, READ_WRITE, SHARED_ANONYMOUS, -1, 0) end

local isolate = {}
local step, timer = ffi.cast('char *', sharedPage()), ffi.new('long[4]', 0, 0, SECONDS_A_STEP, 0)

--- Named counts that children share with their parent.
function isolate.counters(...)
  return ffi.cast(('struct { int %s; } *'):format(table.concat({ ... }, ', ')), sharedPage())
end

--- In the child: says what it is about to do, which may take a few seconds of CPU time.
function isolate.begin(description)
  ffi.copy(step, description:sub(1, PAGE - 1))
  ffi.C.setitimer(CPU_TIMER, timer, nil)
end

--- Calls fn(...) in a child. If that does not return, gives the reason and what it last began.
function isolate.run(fn, ...)
  io.flush()
  local child, status = ffi.C.fork(), ffi.new('int[1]')
  assert(child >= 0, 'cannot fork')
  if child == 0 then
    local succeeded, message = xpcall(fn, debug.traceback, ...)
    if not succeeded then print(message) end
    io.flush()
    ffi.C._exit(succeeded and 0 or 1)
  end
  ffi.C.waitpid(child, status, 0)
  if status[0] == 0 then return end
  return status[0] == SIGPROF and 'hangs' or 'crashes with status ' .. status[0], ffi.string(step)
end

return isolate
