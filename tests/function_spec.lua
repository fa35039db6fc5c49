local gann = require 'gann'
local nn = require 'gann.nn'
local passes = require 'gann.tensor.passes'
local support = require 'tests.support'

local assertRaises, randn = support.assertRaises, support.randn

local function identity(_, x) return x end

describe('gann.Function', function()
  local x
  before_each(function() x = gann.DoubleTensor { 0.4, 1.6 }:requiresGrad() end)

  it('gives its own gradient', function()
    local round = gann.Function { forward = function(_, v) return gann.round(v) end, backward = identity }
    local reverse = gann.Function { forward = identity, backward = function(_, grad) return -grad end }
    local y = reverse(round(x) * 3)
    y:sum():backward()
    assert.same({ { 0, 6 }, { -3, -3 } }, { y:totable(), x:grad():totable() })
  end)

  it('takes several arguments and results, of any kind', function()
    local seen
    local fn = gann.Function {
      forward = function(context, factor, pair, mask)
        seen, context.factor, context.pair, context.mask = context, factor, pair, mask
        return gann.cmul(pair[1], pair[2]) * factor, 'label', { sum = pair[1] + pair[2], at = mask:long() }
      end,
      backward = function(context, ofProduct, label, ofRest)
        assert(rawequal(context, seen) and label == 'label' and context.mask:dtype() == 'uint8')
        local a, b = context.pair[1], context.pair[2]
        return nil, { gann.cmul(ofProduct, b) * context.factor + ofRest.sum,
          gann.cmul(ofProduct, a) * context.factor + ofRest.sum }
      end,
    }
    local function both(a, b)
      local product, _, rest = fn(3, { a, b }, a:gt(0))
      return product + gann.sin(rest.sum)
    end
    assert(gann.gradcheck(function(a, b) return (fn(2, { a, b }, a:gt(0))) end, { randn(2, 3), randn(3) }))
    seen = nil
    local a, b = randn(2, 3):requiresGrad(), randn(3):requiresGrad()
    support.assertClose(gann.grad((gann.cmul(a, b) * 3 + gann.sin(a + b)):sum(), b), gann.grad(both(a, b):sum(), b))
  end)

  it('has higher derivatives through its inputs, outputs and parameters', function()
    local scale = randn(3):requiresGrad()
    local fn = gann.Function {
      forward = function(context, v)
        context.v, context.y = v, gann.exp(v ^ 2)
        return context.y
      end,
      backward = function(context, grad) return gann.cmul(gann.cmul(grad, context.y), context.v) * 2 end,
    }
    assert(gann.gradcheck(fn, randn(3):mul(0.5), { order = 3 }))
    local scaled = gann.Function {
      forward = function(context, v) context.scale = scale return gann.cmul(v, scale) end,
      backward = function(context, grad) return gann.cmul(grad, context.scale) end,
    }
    local v = randn(3):requiresGrad()
    assert.same({ 1, 1, 1 }, gann.grad(gann.grad(scaled(v):sum(), v, { create_graph = true }):sum(), scale):totable())
  end)

  it('refuses a second derivative through what forward worked out', function()
    local sin = gann.Function {
      forward = function(context, v) context.cos = gann.cos(v) return gann.sin(v) end,
      backward = function(context, grad) return gann.cmul(grad, context.cos) end,
    }
    local slope = gann.grad(sin(x):sum(), x, { create_graph = true })
    support.assertClose(gann.cos(x), slope)
    assertRaises(function() gann.grad(slope:sum(), x) end, 'gann.Function has no second derivative')
  end)

  it('can run a pass of its own, to recompute a block', function()
    local block = nn.Sequential(nn.Linear(2, 2), nn.Tanh()):double()
    local recomputed = gann.Function {
      forward = function(context, v) context.v = v return block(v) end,
      backward = function(context, grad)
        local v = context.v:detach():requiresGrad()
        block(v):backward(grad)
        return v:grad()
      end,
    }
    local function gradients(fn)
      block:zeroGradParameters()
      x:grad():zero()
      block(fn(fn(x))):sum():backward()
      return { x = x:grad():clone(), weight = block:get(1).weight:grad():clone() }
    end
    support.assertAllClose(gradients(block), gradients(recomputed), 1e-12)
  end)

  it('outlives a scope, and may yield or fail in backward', function()
    local square = gann.Function {
      forward = function(context, v) context.twice = v * 2 return v ^ 2 end,
      backward = function(context, grad) return gann.cmul(grad, context.twice) * coroutine.yield() end,
    }
    local y = gann.scope(function() return square(x):sum() end)
    assertRaises(function() y:backward { retain_graph = true } end, 'yield')
    local pass = coroutine.wrap(function() y:backward() end)
    pass()
    pass(10)
    assert.same({ 8, 32 }, x:grad():totable())
  end)

  it('refuses a changed context and gradients that do not fit', function()
    local function run(backward, change)
      local input = x * 1
      local y = gann.Function { forward = function(context, v) context.v = v return v * 2 end,
        backward = backward }(input, 1)
      if change then input:detach():zero() end
      y:sum():backward()
    end
    assertRaises(function() run(identity, true) end, 'changed in place')
    assertRaises(function() run(function() end) end, 'gave 0 gradients', 'function_spec.lua')
    assertRaises(function() run(function() return gann.ones(3) end) end, 'of 3 for an input of 2')
    assertRaises(function() run(function(_, grad) return grad, grad end) end, 'argument 2')
    assertRaises(function() run(function() return 1 end) end, 'argument 1')
    assertRaises(function() gann.Function { forward = identity } end, 'backward')
    assertRaises(function() gann.Function { forward = function() end, backward = identity }(x) end, 'return a tensor')
  end)

  it('keeps nothing once its results are gone', function()
    local fn = gann.Function { forward = function(context, v) context.y = v * 2 return context.y end,
      backward = identity }
    local function held()
      for _ = 1, 20 do fn(x) end
      collectgarbage()
      gann.noGrad(fn, x)
      collectgarbage()
      local count = 0
      for _ in pairs(passes.functions) do count = count + 1 end
      return { count, gann.memoryInUse() }
    end
    held()
    assert.same(held(), held())
  end)
end)
