-- Adds to `gann` the process-wide settings, and questions about the machine.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'

local C = core.C
---@class gann
local gann = base.gann

local LEVELS = { plain = C.GANN_PLAIN, portable = C.GANN_PORTABLE, avx2 = C.GANN_AVX2, avx512 = C.GANN_AVX512 }
local LEVEL_NAMES = { [0] = 'plain', 'portable', 'avx2', 'avx512' }

---@alias gann.Precision 'float32'|'tf32'|'bf16'

local fusion = true

--- Restarts the random numbers. Without a call, the seed is 0.
---@param seed integer
function gann.manualSeed(seed) core.set_random_state(seed, 0) end

--- Sets how many threads the CPU kernels use; at first, OMP_NUM_THREADS or every core.
---@param count integer
function gann.setNumThreads(count) core.set_thread_count(count) end

--- How many threads the CPU kernels use.
---@return integer
function gann.getNumThreads() return core.thread_count() end

--- Chooses the CPU's kernels. 'plain' is the slow reference; the default is the best there is.
---@param level 'plain'|'portable'|'avx2'|'avx512'
function gann.setKernels(level) core.set_kernel_level(check.choice('the level', level, LEVELS)) end

--- The kernels in use, and the list of all that this processor can run.
---@return string current, string[] available
function gann.getKernels()
  return LEVEL_NAMES[core.kernel_level()], { unpack(LEVEL_NAMES, 0, core.best_kernel_level()) }
end

--- Lets every device round the factors of float32 products to a shorter format, where that is faster. Weights and sums
--- stay float32. At first it is 'float32', which rounds nothing.
---@param precision gann.Precision
function gann.setPrecision(precision) core.set_precision(check.choice('the precision', precision, base.PRECISIONS)) end

--- The precision of the CPU's float32 products.
---@return gann.Precision
function gann.getPrecision() return base.PRECISION_NAMES[core.cpu_precision()] end

--- Sets whether containers run neighbouring layers as one. It is on at first.
---@param on boolean
function gann.setFusion(on) fusion = check.type('setFusion: the argument', on, 'boolean') end

--- Whether containers run neighbouring layers as one.
---@return boolean
function gann.getFusion() return fusion end

--- Monotonic seconds.
---@return number
function gann.clock() return C.gann_clock() end

--- The bytes that gann holds for tensors and graphs, on the CPU unless a device is named.
---@param device? gann.Device
---@return integer
function gann.memoryInUse(device)
  return core.bytes_in_use(check.choice('device', device or 'cpu', base.DEVICES))
end
