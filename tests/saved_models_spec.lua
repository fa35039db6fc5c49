local gann = require 'gann'
local released = require 'tests.released'
local shell = require 'tests.shell'
local support = require 'tests.support'
local zoo = require 'tests.zoo'

local outputOf = zoo.outputOf

local function fixtureOf(version, name) return shell.ROOT .. '/' .. released.path(version, name) end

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

    for _, version in ipairs(released.VERSIONS) do
      it('still loads from version ' .. version, function()
        local saved = gann.load(fixtureOf(version, name))
        support.assertClose(saved.output, outputOf(saved.model, (select(2, make()))), 1e-5)
      end)
    end

    it('loads in a process that has required only gann #slow', function()
      local fixture = fixtureOf(1, name)
      files.folder:write('load.lua', "print(require('gann').load(arg[1]).model:parameterCount())")
      assert.equal(gann.load(fixture).model:parameterCount(),
        tonumber(files.folder:output(shell.GANN .. ' load.lua ' .. shell.quote(fixture))))
    end)
  end)
end

for _, version in ipairs(released.VERSIONS) do
  describe('a file of version ' .. version, function()
    it("gives users' layers as they were saved", function()
      local saved = gann.load(fixtureOf(version, 'users'))
      support.assertClose(saved.output, saved.model(released.x))
    end)

    it('resumes a run in the middle of an epoch', function()
      local steps = 0
      local unbroken, history = released.train {}
      local resumed, resumedHistory = released.train {
        resume = fixtureOf(version, 'run'), on_batch = function() steps = steps + 1 end,
      }
      assert.equal(4, steps)
      support.assertClose(history[2].mae, resumedHistory[2].mae, 1e-5)
      for name, tensor in pairs(unbroken:state()) do support.assertClose(tensor, resumed:state()[name], 1e-5) end
    end)
  end)
end

describe('the layers that came with version 2', function()
  it('still load from it', function()
    local layers = gann.load(fixtureOf(2, 'layers'))
    assert.equal(5, #layers)
    for _, entry in ipairs(layers) do support.assertClose(entry.output, entry[1](entry[2]), 1e-5) end
  end)
end)
