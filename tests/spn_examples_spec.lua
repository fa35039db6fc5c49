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

  it('learn a table with text, holes, and constant and empty columns', function()
    gann.manualSeed(1)
    local lines = { 'name,size,nothing,weight,kind,year' }
    for i, noise in ipairs(gann.randn(400, 2):totable()) do
      local kind = i % 3
      lines[i + 1] = ('row %d,%s,,%f,%d,2020')
        :format(i, i % 7 == 0 and 'NA' or 5 * kind + noise[1], 1e6 + 900 * kind + 100 * noise[2], kind)
    end
    folder:write('table.csv', table.concat(lines, '\n'))
    local output = run('spn_table.lua', 'table.csv --save model.safetensors --columns size nothing weight kind year')
    local alone, together = output:match('\nweight +Normal +(%S+) +(%S+)')
    assert.is_true(tonumber(together) < tonumber(alone) / 4, output)
    assert.equal(5, gann.load(folder.path .. '/model.safetensors').leaves.in_features)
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
