local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'

local Scale = nn.class('undeclared_spec.Scale')
function Scale:init(factor) self.linear, self.factor = nn.Linear(2, 2), factor or gann.ones(2):requiresGrad() end
function Scale:forward(x) return gann.cmul(self.linear(x), self.factor) end

local function backward(model)
  local loss = gann.pow(model(gann.randn(4, 2)), 2):mean()
  loss:backward()
  return loss
end

-- Each takes a model, and returns its training step.
local LOOPS = {
  updateParameters = function(model)
    return function()
      backward(model)
      model:updateParameters(0.1)
      model:zeroGradParameters()
    end
  end,
  Adam = function(model)
    local optimizer = optim.Adam(model)
    return function()
      backward(model)
      optimizer:step()
      optimizer:zeroGrad()
    end
  end,
  getParameters = function(model)
    local parameters, gradients = model:getParameters()
    return function()
      gradients:zero()
      backward(model)
      parameters:add(-0.1, gradients)
    end
  end,
  ['accumulated batches'] = function(model)
    local parameters, gradients = model:parameters()
    return function()
      for _ = 1, 3 do backward(model) end
      for i, parameter in ipairs(parameters) do parameter:add(-0.1, gradients[i]) end
      model:zeroGradParameters()
    end
  end,
}

for name, loop in pairs(LOOPS) do
  describe('a field that requires a gradient, in a loop with ' .. name, function()
    it('is refused after one step if nothing trains it', function()
      local step = loop(nn.Sequential(nn.Tanh(), Scale()))
      step()
      support.assertRaises(step, 'undeclared_spec.Scale', 'field factor would not learn', 'addParameter')
    end)

    it('may be updated by hand, after the step', function()
      local model = Scale()
      local step = loop(model)
      for _ = 1, 3 do
        step()
        model.factor:add(-0.01, model.factor:grad())
      end
      assert.is_false(model.factor:equal(gann.ones(2)))
    end)

    it('may belong to another optimizer or model, or be what gann.grad is asked about', function()
      local held, tied, probed = Scale(), Scale(nn.Linear(2, 2).bias), Scale()
      optim.SGD(held.factor)
      gann.grad(probed(gann.ones(1, 2)):sum(), probed.factor)
      for _, model in ipairs { held, tied, probed } do
        local step = loop(model)
        for _ = 1, 3 do step() end
        assert.is_true(model.factor:grad():norm() > 0)
      end
    end)
  end)
end

describe('a field that requires a gradient', function()
  local Shift = nn.class('undeclared_spec.Shift')
  function Shift:forward(x)
    self.input = x
    return x + self.shifts[1]
  end

  it('is refused in a list that was set later, in a layer with no parameters', function()
    local model = Shift()
    model.shifts = { gann.ones(2):requiresGrad() }
    local step = LOOPS.updateParameters(model)
    step()
    support.assertRaises(step, 'field shifts would not learn')
  end)

  it('may be the input of the latest batch', function()
    local layer, linear = Shift(), nn.Linear(2, 1)
    layer.shifts = { gann.ones(2) }
    local model, first = nn.Sequential(layer, linear), linear.weight:clone()
    for _ = 1, 3 do
      linear(layer:updateOutput(gann.ones(1, 2):requiresGrad())):sum():backward()
      model:updateParameters(0.1)
    end
    assert.is_false(first:equal(linear.weight))
  end)
end)
