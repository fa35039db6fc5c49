local gann = require 'gann'
local shell = require 'tests.shell'
local support = require 'tests.support'
local zoo = require 'tests.zoo'

local outputOf = zoo.outputOf

for name, make in pairs(zoo.models) do
  describe('a saved model: ' .. name, function()
    local files = require('tests.scratch').new(setup, teardown)

    it('computes the same, in training and in evaluation', function()
      local model, input = make()
      outputOf(model, input)
      gann.save(files.path('model'), model)
      local copy = gann.load(files.path('model'))
      assert.equal(tostring(model), tostring(copy))
      assert.equal(#model:parameters(), #copy:parameters())
      for _, mode in ipairs { 'training', 'evaluate' } do
        gann.manualSeed(1)
        local expected = outputOf(model[mode](model), input)
        gann.manualSeed(1)
        support.assertClose(expected, outputOf(copy[mode](copy), input), 0)
      end
    end)

    it('keeps float64', function()
      local model, input = make()
      outputOf(model, input)
      gann.save(files.path('model'), model:double():evaluate())
      input = input.to and input:to('float64') or input
      support.assertClose(outputOf(model, input), outputOf(gann.load(files.path('model')), input), 0)
    end)

    local fixture = shell.ROOT .. '/' .. zoo.fixture(name)

    it('still loads from version 1', function()
      local saved = gann.load(fixture)
      support.assertClose(saved.output, outputOf(saved.model, (select(2, make()))), 1e-5)
    end)

    it('loads in a process that has required only gann #slow', function()
      files.folder:write('load.lua', "print(require('gann').load(arg[1]).model:parameterCount())")
      assert.equal(gann.load(fixture).model:parameterCount(),
        tonumber(files.folder:output(shell.GANN .. ' load.lua ' .. shell.quote(fixture))))
    end)
  end)
end

describe('a file of version 1', function()
  local version1 = require 'tests.version1'

  it("gives users' layers as they were saved", function()
    local saved = gann.load(shell.ROOT .. '/' .. version1.USERS)
    support.assertClose(saved.output, saved.model(version1.x))
  end)

  it('resumes a run in the middle of an epoch', function()
    local steps = 0
    local unbroken, history = version1.train {}
    local resumed, resumedHistory = version1.train {
      resume = shell.ROOT .. '/' .. version1.RUN, on_batch = function() steps = steps + 1 end,
    }
    assert.equal(4, steps)
    support.assertClose(history[2].mae, resumedHistory[2].mae, 1e-5)
    for name, tensor in pairs(unbroken:state()) do support.assertClose(tensor, resumed:state()[name], 1e-5) end
  end)
end)
