local shell = require 'tests.shell'

describe('the gann command #slow', function()
  local folder

  setup(function()
    folder = shell.folder()
    folder:write('echo.lua', 'data = 3 print(arg[0], #arg, type(nn), ...)')
    folder:write('fail.lua', 'error("broken")')
    folder:write('mine.lua', 'loaded = "mine"')
  end)
  teardown(function() folder:remove() end)

  it('runs scripts, -e and - as luajit does', function()
    for _, arguments in ipairs {
      'echo.lua "a b" -i', '-e "print(1)" -e "print(2)"', '- x', '-l mine -e "print(loaded)"', 'fail.lua', 'absent.lua',
      '-e "os.exit(3)"', '-v', '-e', '--unknown', '-- echo.lua', '-e "-i"',
    } do
      local output, _, status = folder:run('luajit ' .. arguments, 'print(...)')
      local ours, _, ourStatus = folder:run(shell.GANN .. ' ' .. arguments, 'print(...)')
      assert.same({ output, status }, { ours, ourStatus }, arguments)
    end
  end)

  it("enters the REPL after -i, and leaves the script's globals alone", function()
    assert.equal('echo.lua\t2\tnil\ta b\t-i\n3\ttable\n',
      folder:output(shell.GANN .. ' -i echo.lua "a b" -i', 'data, type(nn)'))
    assert.equal('1\tmine\n', folder:output(shell.GANN .. ' -e "x = 1" -i -l mine', 'x, loaded'))
    local output, complaints, status = folder:run(shell.GANN .. ' -i fail.lua', '1')
    assert.same({ '', 1 }, { output, status })
    assert.matches('fail.lua:1: broken', complaints)
  end)

  it("works through a link, and keeps the user's LUA_PATH", function()
    local command = 'ln -s %s linked && mkdir own && cp mine.lua own/m.lua && LUA_PATH="own/?.lua" ./linked -'
    assert.equal('mine\n', folder:output(command:format(shell.GANN), 'require "gann" require "m" print(loaded)'))
  end)

  it("is silent and keeps the caller's folder under scripts/run, two at once", function()
    local run = shell.quote(shell.ROOT .. '/scripts/run') .. ' echo.lua'
    assert.same({ ('echo.lua\t0\tnil\n'):rep(2), '', 0 }, { folder:run(('%s & %s; wait $!'):format(run, run)) })
  end)

  it('lists missing packages where it cannot install them', function()
    local script = ('source %s; PATH=/usr/bin:/bin; apt_get() { false; }; need_packages a:sh b:/absent c:absent.h')
      :format(shell.quote(shell.ROOT .. '/scripts/common.sh'))
    local output, complaints, status = folder:run('bash -c ' .. shell.quote(script))
    assert.same({ '', 1 }, { output, status })
    assert.matches('please install these packages %(by their Debian names%): b c\n$', complaints)
  end)
end)
