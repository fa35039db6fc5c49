rockspec_format = '3.0'
package = 'gann'
version = 'scm-1'

-- `luarocks make` builds the folder that it runs in. For `install` or `pack`, put a clone's URL here.
source = { url = 'git+file://.' }

description = {
  summary = 'A Torch7-style neural framework for geometric algebra, sum-product networks and tree convolution',
  detailed = 'A C core with a LuaJIT binding and a REPL. docs/install.md lists the system packages that it needs.',
  license = 'MIT',
}

supported_platforms = { 'linux' }
dependencies = { 'lua == 5.1' } -- as luarocks sees LuaJIT

-- Not the 'cmake' type, which compiles on one core.
build = {
  type = 'command',
  build_command = 'cmake -S . -B build.luarocks -DGANN_LUA_DESTINATION="$(LUADIR)" '
    .. '-DGANN_LIBRARY_DESTINATION="$(LIBDIR)" && cmake --build build.luarocks -j `nproc`',
  install_command = 'cmake --install build.luarocks --component lua --prefix "$(PREFIX)"',
  copy_directories = { 'docs', 'examples' },
}
