-- Runs the manual: each page's ```lua blocks, in order, as one script in a scratch folder.
local lfs = require 'lfs'
local shell = require 'tests.shell'

local PRELUDE = "for _, name in ipairs(require('gann.repl.names').GLOBALS) do "
  .. "_G[name] = require('gann.repl.names').module(name) end"

local pages = { lfs.attributes('README.md') and 'README.md' }
for name in lfs.dir('docs') do
  if name:find('%.md$') then pages[#pages + 1] = 'docs/' .. name end
end
table.sort(pages)

-- The page with all but its code blanked, so that errors give the page's own line numbers.
local function codeOf(page)
  local lines, inside = {}, false
  for line in io.lines(page) do
    local fence = line:match('^%s*```(.-)%s*$')
    if fence then inside = fence == 'lua' end
    lines[#lines + 1] = inside and not fence and line or ''
  end
  return table.concat(lines, '\n')
end

describe('the manual #slow', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  for _, page in ipairs(pages) do
    local code, script = codeOf(page), page:match('[^/]*$')
    if code:find('%S') then
      it('has code that runs in ' .. page, function()
        folder:write(script, code)
        local _, complaints, status = folder:run(('%s -e %s %s'):format(shell.GANN, shell.quote(PRELUDE), script))
        assert.equal(0, status, complaints)
      end)
    end
  end

  it('links only to files that exist', function()
    for _, page in ipairs(pages) do
      for target in shell.read(page):gsub('```.-```', ''):gsub('`.-`', ''):gmatch('%]%(([%w_./-]+)[#)]') do
        assert.truthy(lfs.attributes(page:match('.*/') and 'docs/' .. target or target), page .. ' links to ' .. target)
      end
    end
  end)
end)
