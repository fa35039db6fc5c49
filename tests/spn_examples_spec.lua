local data = require 'gann.data'
local gann = require 'gann'
local shell = require 'tests.shell'

describe('the examples of sum-product networks #slow', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  local function run(name, arguments)
    return folder:output(('%s %s %s')
      :format(shell.GANN, shell.quote(shell.ROOT .. '/examples/' .. name), arguments or ''))
  end

  it('infer a missing variable from its partner', function()
    local second, third = run('spn_walkthrough.lua'):match('posterior means +%S+ +(%S+) +(%S+)')
    assert.near(2, tonumber(second), 0.1)
    assert.near(0, tonumber(third), 0.1)
  end)

  it('fill in, score and draw a table with words, holes, and constant and empty columns', function()
    gann.manualSeed(1)
    local lines = { 'name,size,nothing,weight,kind,year' }
    for i, noise in ipairs(gann.randn(400, 2):totable()) do
      local kind = i % 3
      lines[i + 1] = ('row %d,%s,,%.1f,kind %d,2020')
        :format(i, i % 7 == 0 and 'NA' or 9 * kind + noise[1], i == 200 and 5 or 1e6 + 900 * kind + 100 * noise[2],
          kind)
    end
    folder:write('table.csv', table.concat(lines, '\n'))
    assert.matches('name +word +none', run('spn_table.lua', 'table.csv --save model.safetensors --rows 50'))
    local function read(name) return data.table(('%s/table.%s.csv'):format(folder.path, name)) end
    assert.near(9, read('filled'):get(7, 'size'), 1)
    assert.equal('row 200', read('outliers'):get(1, 'name'))
    assert.same({ 50, 2020 }, { read('new'):size(), read('new'):get(50, 'year') })
    assert.near(1 / 3, gann.load(folder.path .. '/model.safetensors'):probability { kind = 'kind 1' }, 0.02)
  end)

  it('compress images to about half of their bytes', function()
    local images = data.idx('/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz')
    for i, part in ipairs { 'train', 't10k' } do
      local bytes = require('ffi').string(require('gann.core').data(images[1024 * i]), 1024 * 28 * 28)
      folder:write(part .. '-images-idx3-ubyte', '\0\0\8\3\0\0\4\0\0\0\0\28\0\0\0\28' .. bytes)
    end
    for _, structure in ipairs { '', '--quad' } do
      local output = run('spn_fashion.lua', '--data . --epochs 8 --hidden 4 --output new.png ' .. structure)
      assert.is_true(tonumber(output:match('test: ([%d.]+) bits')) < 4.7, output)
    end
  end)

  it('complete half-hidden images better than the mean image does', function()
    local images = '/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz'
    folder:output(('ln -s %s . && ln -s %s train-images-idx3-ubyte.gz'):format(images, images))
    local output = run('spn_inpainting.lua', '--data . --epochs 1 --channels 16')
    local baseline, learned = output:match('training image +([%d.]+).*posterior mean +([%d.]+)')
    assert.is_true(tonumber(learned) < 0.8 * baseline, output)
    assert.same({ 3, 4 * 30 - 2, 16 * 30 - 2 }, { unpack(data.image(folder.path .. '/completions.png'):size()) })
  end)
end)
