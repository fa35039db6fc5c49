-- Runs backward passes. One stops at each gann.Function on its way, and goes on once that has run here.
local ffi = require 'ffi'
local core = require 'gann.core'

local C = core.C

local passes = {
  COLLECTS = C.GANN_PASS_COLLECTS,
  STOPS = C.GANN_PASS_STOPS,
  RETAINS = C.GANN_PASS_RETAINS,
  RECORDS = C.GANN_PASS_RECORDS,
}

--- The backward function of each gann.Function call that a history leads to, by its id.
---@type table<integer, fun(pass: ffi.cdata*)>
passes.functions = {}

local function finish(pass, targetCount)
  local id = core.pass_run(pass)
  while id ~= 0 do
    passes.functions[id](pass)
    id = core.pass_run(pass)
  end
  local gradients = {}
  for i = 1, targetCount do gradients[i] = core.pass_result(pass, i - 1) end
  return gradients
end

--- The targets' gradients. A seed of false stands for 1. gann/autograd.h explains the flags, which are added up.
---@param outputs gann.Tensor[]
---@param seeds (gann.Tensor|false)[]
---@param targets gann.Tensor[]
---@param flags integer
---@return gann.Tensor[]
function passes.run(outputs, seeds, targets, flags)
  local pass = core.pass_new(outputs, seeds, #outputs, targets, #targets, flags)
  local succeeded, gradients = pcall(finish, pass, #targets)
  C.gann_pass_release(ffi.gc(pass, nil))
  if not succeeded then error(gradients, 0) end
  return gradients
end

return passes
