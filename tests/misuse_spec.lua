local shell = require 'tests.shell'

describe('every public function', function()
  it('answers wrong arguments with the right result or an error at the caller #slow', function()
    local folder = shell.folder()
    local command = 'cd %s && bin/gann tests/misuse/sweep.lua 1 20'
    local output, complaints = folder:run(command:format(shell.quote(shell.ROOT)))
    folder:remove()
    assert.equal('', complaints)
    assert.matches('^%d%d%d+ functions, %d+ calls, %d%d%d+ succeeded, 0 findings\n$', output)
  end)
end)
