-- gann.cuda: questions about the GPU, and its settings.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'

local C = core.C

---@class gann.cuda
local cuda = {}

--- Whether tensors can move to a GPU; if not, also the reason.
---@return boolean available, string? reason
function cuda.isAvailable()
  if C.gann_open_device(C.GANN_CUDA) == C.GANN_OK then return true end
  return false, core.last_error()
end

--- Waits for the GPU to finish its work, and raises any error that it found.
function cuda.synchronize() core.synchronize(C.GANN_CUDA) end

--- Lets the GPU round the factors of float32 matrix products and convolutions to a shorter format.
--- Weights and sums stay float32. At first it is 'float32', which rounds nothing.
---@param precision gann.Precision
function cuda.setPrecision(precision)
  core.set_product_precision(check.choice('the precision', precision, base.PRECISIONS))
end

--- The precision of the GPU's float32 products.
---@return gann.Precision
function cuda.getPrecision() return base.PRECISION_NAMES[core.product_precision()] end

--- How many float32 convolutions and their gradients cuDNN has declined so far. Those take a slower path.
---@return integer
function cuda.fallbacks() return core.cuda_fallbacks() end

return cuda
