-- Loads gann once, before busted starts to forget modules between files: C types cannot be
-- declared twice.
for _, name in ipairs { 'gann', 'gann.nn', 'gann.optim', 'gann.data', 'gann.upstride', 'gann.spn', 'gann.tree' } do
  require(name)
end
require 'tests.support'
