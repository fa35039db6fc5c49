-- A check of a tensor's values that does not wait for the GPU.
local core = require 'gann.core'
local errors = require 'gann.errors'

--- Raises, on the GPU at the next read, unless the mask is 1 throughout. "{}" in the message stands for the first of
--- the values where it is not.
---@param valid gann.Tensor
---@param values gann.Tensor
---@param message string
return function(valid, values, message)
  if values:device() == 'cuda' then return core.cuda_expect(values, valid, message) end
  if valid:all() then return end
  local first = values:detach():contiguous():view(-1)[valid:contiguous():view(-1):argmin(1):item()]
  errors.raise('%s', (message:gsub('{}', ('%g'):format(first))))
end
