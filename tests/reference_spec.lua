local shell = require 'tests.shell'

describe('the reference #slow', function()
  it('is current', function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    local generated = folder:output(shell.GANN .. ' ' .. shell.quote(shell.ROOT .. '/scripts/reference.lua'))
    assert(generated == shell.read('docs/reference.md'),
      'docs/reference.md is out of date: scripts/run scripts/reference.lua > docs/reference.md')
  end)

  it('describes every public name', function()
    local bare = {}
    for _, section in ipairs(require('gann.repl.catalogue').sections()) do
      for _, entry in ipairs(section.entries) do
        if not entry.description then bare[#bare + 1] = entry.name end
      end
    end
    assert.equal('', table.concat(bare, ' '))
  end)
end)
