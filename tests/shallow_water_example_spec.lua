local data = require 'gann.data'
local shell = require 'tests.shell'

describe('the example of Fourier networks #slow', function()
  it('learns the flow with both networks, and draws their rollouts', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    local output = folder:output(('%s %s --runs 32 --frames 3 --epochs 5')
      :format(shell.GANN, shell.quote(shell.ROOT .. '/examples/shallow_water.lua')))
    -- Leaving the state as it is would miss by about 55%.
    for _, name in ipairs { 'Clifford', 'real' } do
      assert.is_true(tonumber(output:match(name .. ' +%d+ parameters, test error ([%d.]+)')) < 30, output)
    end
    assert.same({ 3, 3 * 98 - 2, 4 * 98 - 2 }, { unpack(data.image(folder.path .. '/shallow_water.png'):size()) })
  end)
end)
