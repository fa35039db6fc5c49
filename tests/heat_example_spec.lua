local shell = require 'tests.shell'

describe('the physics-informed example #slow', function()
  it('comes near the exact solution', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    local output = folder:output(('%s %s --points 300 --rounds 3')
      :format(shell.GANN, shell.quote(shell.ROOT .. '/examples/heat.lua')))
    assert.is_true(tonumber(output:match('relative error (%S+)')) < 0.02)
  end)
end)
