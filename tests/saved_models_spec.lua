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
