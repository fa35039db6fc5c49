local gann = require 'gann'
local shell = require 'tests.shell'
local support = require 'tests.support'

describe('the character model #slow', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  local function command(arguments)
    return ('%s %s %s'):format(shell.GANN, shell.quote(shell.ROOT .. '/examples/characters.lua'), arguments)
  end

  it('learns a text, and goes on with it', function()
    folder:write('text', '\239\187\191' .. ('the café opens at noon.\r\n'):rep(400))
    local output = folder:output(command('text --width 32 --steps 90 --sample 30 --prompt "the c" --temperature 0.1'))
    for _, name in ipairs { 'real', 'quaternion' } do
      local bits, sample = output:match(name .. ': %d+ parameters, (%S+) bits[^\n]*\n(.-)\n\n')
      assert.is_true(tonumber(bits) < 0.5, output)
      assert.equal('the café opens at noon.\nthe café op', sample)
    end
  end)

  it('names what it cannot use', function()
    folder:write('short', 'abc')
    folder:write('wide', ('a\0'):rep(1000))
    folder:write('text', ('abc'):rep(1000))
    for arguments, cause in pairs {
      short = 'has 3 characters', wide = 'UTF-16', missing = 'missing', ['text --prompt z'] = "no 'z'",
      ['text --width 30'] = 'multiple of 4',
    } do
      local _, complaints, status = folder:run(command(arguments))
      assert.is_true(status ~= 0 and complaints:find(cause, 1, true) ~= nil, complaints)
    end
  end)
end)

-- The fixture is a transformers BertModel of width 8 with random weights, beside its output for two padded rows.
describe('the example of BERT', function()
  it("gives PyTorch's outputs", function()
    local folder = shell.ROOT .. '/tests/fixtures/bert'
    local model = dofile(shell.ROOT .. '/examples/pretrained.lua').bert(folder)
    local case = gann.loadTensors(folder .. '/case.safetensors')
    support.assertClose(case.output, model { case.tokens, case.lengths }, 1e-5)
  end)
end)
