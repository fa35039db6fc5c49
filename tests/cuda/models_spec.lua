local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local optim = require 'gann.optim'
local support = require 'tests.support'
local zoo = require 'tests.zoo'

local function train(model, input, target)
  local optimizer, losses = optim.SGD(model:training(), { lr = 0.01, clip_norm = 1 }), {}
  for step = 1, 4 do
    gann.manualSeed(2) -- dropout then leaves the losses comparable
    optimizer:zeroGrad()
    local loss = (zoo.outputOf(model, input) - target):pow(2):mean()
    loss:backward()
    optimizer:step()
    losses[step] = loss:item()
  end
  return losses
end

for name, make in pairs(zoo.models) do
  describe('a model on the GPU: ' .. name, function()
    local files = require('tests.scratch').new(setup, teardown)

    it('trains as on the CPU, is saved, and computes the same once loaded there', function()
      gann.manualSeed(1)
      local model, input = make()
      local onGpu = input.cuda and input:cuda() or input
      local target = zoo.outputOf(model, input):detach() / 2
      local expected = train(model:clone(), input, target)
      local losses = train(model:cuda(), onGpu, target:cuda())
      support.assertClose(expected, losses, 1e-4)
      assert.is_true(losses[#losses] < losses[1])

      gann.save(files.path('model'), model:evaluate())
      local output = zoo.outputOf(gann.load(files.path('model')), input)
      assert.equal('cpu', output:device())
      support.assertClose(zoo.outputOf(model, onGpu), output, 1e-4)
    end)

    it('compiles there, and exports a program for the CPU', function()
      local subject = require('tests.programs').ofModel(name)
      local model, example = subject.model:cuda(), subject.example:cuda()
      local output = gann.compile(model, example)(subject.input:cuda())
      assert.equal('cuda', output:device())
      support.assertClose(subject.expected, output, 1e-4)
      gann.export(files.path('program'), model, example)
      support.assertClose(subject.expected, gann.loadProgram(files.path('program'))(subject.input), 1e-4)
    end)
  end)
end
