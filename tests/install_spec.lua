-- scripts/check-install covers luarocks.
local gann = require 'gann'
local launch = require 'tests.distributed.launch'
local shell = require 'tests.shell'
local support = require 'tests.support'

describe('an installation by CMake #slow', function()
  local folder
  local GANN = 'env -u LUA_PATH -u LUA_CPATH "moved here/bin/gann"'

  setup(function()
    folder = shell.folder()
    local build = os.getenv('GANN_BUILD') or shell.ROOT .. '/build'
    folder:output(('cmake --install %s --prefix "$PWD/prefix" && cp -r prefix "moved here" && cp %s/examples/c/* .')
      :format(shell.quote(build), shell.quote(shell.ROOT)))
  end)
  teardown(function() folder:remove() end)

  it('has a gann command, with help, that works wherever it is moved', function()
    local output = folder:output(GANN, '?nn.Tanh\npackage.searchpath("gann", package.path)')
    assert.matches('The hyperbolic tangent.\n.*/moved here/share/lua/5.1/gann/init.lua', output)
  end)

  it('finds its MPI transport there', function()
    local code = [[-e "print(require('gann').distributed.sum(1))"]]
    assert.equal('2\n', folder:output(launch.program(2, GANN .. ' ' .. code)))
  end)

  it('lets a C program run an exported model without Lua', function()
    folder:output(GANN .. ' train.lua')
    folder:output('export PKG_CONFIG_PATH=$(echo $PWD/prefix/lib*/pkgconfig); cc -std=c11 predict.c -o predict '
      .. '$(pkg-config --cflags --libs gann) -Wl,-rpath,$(pkg-config --variable=libdir gann)')
    assert.not_matches('lua', folder:output('ldd predict | cut -d= -f1'))

    local model = gann.loadProgram(folder.path .. '/circle.safetensors')
    for side, point in pairs { inside = { 0.3, -0.4 }, outside = { -1.2, 1 } } do
      local output = folder:output('./predict circle.safetensors ' .. table.concat(point, ' '))
      local answer, first, second = output:match('^(%a+) %(scores (%S+) (%S+)%)')
      assert.equal(side, answer)
      support.assertClose(model(gann.Tensor { point }), { { tonumber(first), tonumber(second) } }, 1e-5)
    end

    local _, complaints, status = folder:run('./predict absent.safetensors 0 0')
    assert.equal(1, status)
    assert.matches('absent.safetensors', complaints)
  end)

  it("names the paths tried, or the loader's reason, when the library is missing or broken", function()
    folder:output('cp -r prefix broken && rm broken/lib/lua/5.1/libgann.so')
    local load = 'env -u LUA_PATH LUA_CPATH="./?.so" broken/bin/gann -e "require \'gann\'"'
    local _, complaints = folder:run(load)
    assert.matches("cannot find libgann.so.*broken/lib/lua/5.1/libgann.so'.*'./libgann.so'", complaints)
    folder:write('broken/lib/lua/5.1/libgann.so', 'not a library')
    _, complaints = folder:run(load)
    assert.matches('cannot load .*libgann.so: .*too short', complaints)
  end)
end)
