local shell = require 'tests.shell'

describe("LuaJIT's compiler", function()
  -- At the default limit of 500 the crash is rare. At these it comes at once, unless gann lifts the limit.
  it('never runs out of snapshots within a C call', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    folder:write('script.lua', [[
      jit.opt.start('maxsnap=' .. arg[1])
      local gann = require 'gann'
      for _ = 1, 100 do gann.loadT7(arg[2]) end
      print('done')
    ]])
    for limit = 40, 42 do
      assert.equal('done\n', folder:output(('%s script.lua %d %s')
        :format(shell.GANN, limit, shell.quote(shell.ROOT .. '/tests/fixtures/t7/graph.t7'))))
    end
  end)
end)
