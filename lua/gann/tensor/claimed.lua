-- The tensors whose gradient has a use: a layer or an optimizer holds them, or it has been asked for.
---@type table<gann.Tensor, boolean>
local claimed = setmetatable({}, { __mode = 'k' })

return claimed
