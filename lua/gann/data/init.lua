-- gann.data: readers of data sets, and what to do with images.

---@class data
local data = {}

for _, part in ipairs { 'augment', 'benchmarks', 'csv', 'images', 'table' } do
  for name, export in pairs(require('gann.data.' .. part)) do data[name] = export end
end

return require('gann.signatures').enforce('data.', data)
