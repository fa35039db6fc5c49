-- Torch7's stopwatch.
local ffi = require 'ffi'
local class = require 'gann.class'

---@class gann
local gann = require 'gann.namespace'

-- A struct rusage is 18 longs, and starts with the seconds and microseconds in user mode and in the kernel.
ffi.cdef 'int gann_getrusage(int who, long *usage) asm("getrusage");'
local usage, RUSAGE_SELF = ffi.new('long[18]'), 0

local function seconds(first) return tonumber(usage[first]) + tonumber(usage[first + 1]) / 1e6 end

local function clocks()
  ffi.C.gann_getrusage(RUSAGE_SELF, usage)
  return { real = gann.clock(), user = seconds(0), sys = seconds(2) }
end

--- A stopwatch that starts at once.
---@class gann.Timer
---@field _counted table<string, number> before the latest start
---@field _start? table<string, number> the clocks at that start, while it runs
---@overload fun(): gann.Timer
local Timer = class.define('gann.Timer')
gann.Timer = Timer

function Timer:init() self._counted, self._start = { real = 0, user = 0, sys = 0 }, clocks() end

--- The seconds so far: `real` by the clock, and `user` and `sys` of processor time over all threads.
---@return {real: number, user: number, sys: number}
function Timer:time()
  local times, now = {}, clocks()
  for name, counted in pairs(self._counted) do
    times[name] = counted + (self._start and now[name] - self._start[name] or 0)
  end
  return times
end

--- Sets the time to 0.
---@return self
function Timer:reset()
  self._counted, self._start = { real = 0, user = 0, sys = 0 }, self._start and clocks()
  return self
end

--- Pauses.
---@return self
function Timer:stop()
  self._counted, self._start = self:time(), nil
  return self
end

--- Goes on after `stop`.
---@return self
function Timer:resume()
  self._start = self._start or clocks()
  return self
end
