-- A scratch folder for a spec of files.
local shell = require 'tests.shell'

local scratch = {}

local REQUIRES = "local gann, data, nn = require 'gann', require 'gann.data', require 'gann.nn'\n"

--- Gives the enclosing `describe` a folder. Pass busted's `setup` and `teardown`.
function scratch.new(setup, teardown)
  local files = {}
  setup(function() files.folder = shell.folder() end)
  teardown(function() files.folder:remove() end)

  function files.path(name) return files.folder.path .. '/' .. name end

  --- Writes a file and returns its path.
  function files.with(content, name)
    files.folder:write(name or 'input', content)
    return files.path(name or 'input')
  end

  --- The path of a gzipped file.
  function files.gzipped(content) return files.with(files.folder:output('gzip', content), 'input.gz') end

  --- Runs Lua code in a process of its own, after the given shell commands.
  function files.run(code, prelude)
    files.folder:write('script.lua', REQUIRES .. code)
    return files.folder:run(('%s\n%s script.lua; exit $?'):format(prelude or '', shell.GANN))
  end

  return files
end

--- A safetensors file's bytes.
function scratch.safetensors(header, elements)
  local length = #header
  return string.char(length % 256, math.floor(length / 256) % 256, math.floor(length / 65536), 0, 0, 0, 0, 0)
    .. header .. (elements or '')
end

return scratch
