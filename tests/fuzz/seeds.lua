-- Writes a few valid inputs for each target: gann tests/fuzz/seeds.lua FOLDER
local file = require 'gann.io.file'
local gann = require 'gann'

local function path(target, name) return ('%s/%s/seed-%s'):format(arg[1], target, name) end

for _, dtype in ipairs { 'float32', 'int64', 'uint8' } do
  local x = gann.range(1, 6, 1, dtype):view(3, 2)
  gann.saveTensors(path('safetensors', dtype), { x = x, y = x[1] }, { key = 'text' })
  gann.saveNpy(path('npy', dtype), x, { complex = x:isFloating() })
end
file.write(path('npy', 'fortran'), (file.read(path('npy', 'int64')):gsub('False', 'True '):gsub('<', '>')))

file.write(path('idx', 'bytes'), '\0\0\8\2\0\0\0\1\0\0\0\2\1\2')
file.write(path('idx', 'floats'), '\0\0\13\1\0\0\0\1\63\192\0\0')

file.write(path('csv', 'plain'), 'a,b,c\n1.5,-2e3,NA\n"3","1,250.25",\n')
file.write(path('csv', 'excel'), '\239\187\191sep=;\r\nTitle\r\n\r\na;"b ""x""";c\r\n1,5;1 000;TRUE\r\n')
file.write(path('csv', 'numpy'), '# run 1\n# a b c\n1 16777217 3\n4 9007199254740993 6\n')

file.write(path('image', 'jpeg'), file.read('tests/fixtures/orange.jpg'))
for channels = 1, 4 do require('gann.data').saveImageGrid(path('image', channels), gann.rand(1, channels, 3, 4)) end

for sample = 0, 15 do file.write(path('model', sample), string.char(sample, 0, 9, 0, 1)) end

for _, name in ipairs(file.list('tests/fixtures/t7')) do
  file.write(path('t7', name), file.read('tests/fixtures/t7/' .. name))
end

for sample = 0, 255 do file.write(path('calls', sample), string.char(0, sample, 0, 9, 0, 1)) end
for name in pairs(require('tests.zoo').models) do
  local subject = require('tests.programs').ofModel(name)
  gann.export(path('program', name), subject.model, subject.example)
end

local PLAN = [[
[{"Plan": {"Node Type": "Hash Join", "Startup Cost": 1.5, "Total Cost": 9, "Plan Rows": 3, "Plan Width": 8, "Plans": [
  {"Node Type": "Result", "Parent Relationship": "InitPlan", "Total Cost": 1, "Plan Rows": 1},
  {"Node Type": "Seq Scan", "Parent Relationship": "Outer", "Relation Name": "t", "Total Cost": 4, "Plan Rows": 9},
  {"Node Type": "Hash", "Parent Relationship": "Inner", "Total Cost": 2, "Plan Rows": 2}]},
  "Execution Time": 0.5, "Query": "q"}]
]]
file.write(path('plans', 'json'), PLAN)
for _, name in ipairs { 'log.stderr', 'log.csv', 'log.json' } do
  file.write(path('plans', name), file.read('tests/data/plans/' .. name))
end
file.write(path('plans', 'text'), file.read('tests/data/plans/operators.txt.gz'):sub(1, 4000):match('^.*rows%)\n'))
file.write(path('plans', 'csv'), 'QUERY PLAN\n"' .. PLAN:gsub('"', '""') .. '"\n')
file.write(path('plans', 'psql'), ' QUERY PLAN\n-----\n ' .. PLAN:gsub('\n', ' +\n ') .. '(1 row)\n')
