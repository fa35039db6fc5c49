-- gann.optim: optimizers, Torch7's optimizer functions, and learning-rate schedules.
require 'gann.namespace'

---@class optim
local optim = {}

for _, part in ipairs { 'average', 'confusion', 'functions', 'lbfgs', 'optimizers', 'schedules' } do
  for name, export in pairs(require('gann.optim.' .. part)) do optim[name] = export end
end

return require('gann.absent').advise('optim.', require('gann.signatures').enforce('optim.', optim))
