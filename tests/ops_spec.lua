local cases = require 'tests.cases'
local core = require 'gann.core'
local gann = require 'gann'
local support = require 'tests.support'

local SMALL, LARGE = 4, 37
local TOLERANCES = { float32 = 2e-5, float64 = 1e-11 }

local function copy(x) return x:clone() end

local function isDifferentiable(results) return next(results, next(results)) ~= nil end

cases.each(function(name, case)
  describe('the case of ' .. name, function()
    it('has the gradients that differences give', function()
      local run, inputs, layer = cases.draw(case, 1, SMALL)
      local plain = cases.results(run, inputs, layer, copy)
      if not isDifferentiable(plain) then return assert.is_true(plain.output:nElement() > 0) end
      assert(cases.gradcheck(run, inputs, layer, 1))
      if case.refuses then
        return support.assertRaises(function() cases.gradcheck(run, inputs, layer, 2) end,
          case.refuses .. ' has no second derivative')
      end
      assert(cases.gradcheck(run, inputs, layer, 2))
    end)

    if not case.refuses then
      it('has the same gradients when they are recorded', function()
        local function results(recorded)
          local run, inputs, layer = cases.draw(case, 2, SMALL + 3)
          return cases.results(run, inputs, layer, copy, recorded)
        end
        support.assertAllClose(results(false), results(true), TOLERANCES.float64 * (case.tolerance or 1))
      end)
    end

    it('gives the same with tuned kernels as with plain ones', function()
      for seed, dtype in ipairs { 'float32', 'float64' } do
        local run, inputs, layer = cases.draw(case, seed, LARGE)
        local function place(x) return support.scattered(x:isFloating() and x:to(dtype) or x) end
        support.assertTunedMatchesPlain(function()
          math.randomseed(seed)
          return cases.results(run, inputs, layer, place)
        end, TOLERANCES[dtype] * (case.tolerance or 1), seed)
      end
    end)
  end)
end)

describe('the registry of operations', function()
  it('has each name once, and a case for each', function()
    local traced, missing, seen = {}, {}, {}
    cases.each(function(_, case)
      local run, inputs, layer = cases.draw(case, 1, SMALL)
      local lines = gann.listOperations(function()
        local output = cases.results(run, inputs, layer, copy).output
        if case.refuses or not output:isFloating() then return end
        for _, input in ipairs(inputs) do -- some operations appear only in a gradient's gradient
          if input:isFloating() then
            input:requiresGrad()
            local y = run(layer, unpack(inputs))
            local slope = gann.grad(gann.cmul(y, y):sum(), input, { create_graph = true })
            gann.grad(gann.cmul(slope, slope):sum(), input)
          end
        end
      end)
      for _, line in ipairs(lines) do traced[line:match('^[^{ ]+')] = true end
    end)
    for index = 0, math.huge do
      local name = core.op_name(index)
      if not name then break end
      assert(not seen[name], name .. ' names two operations')
      seen[name], missing[#missing + 1] = true, not traced[name] and name or nil
    end
    assert.equal('', table.concat(missing, ' '))
  end)
end)

describe('the layers', function()
  it('all have a case', function()
    local seen, missing, abstract = {}, {}, require('gann.nn').Module.updateOutput
    cases.each(function(_, case)
      local layer = select(3, cases.draw(case, 1, SMALL))
      if layer then layer:apply(function(module) seen[module.className] = true end) end
    end)
    local equivariant = require 'gann.equivariant'
    for _, namespace in ipairs {
      require 'gann.nn', require('gann.upstride').type1, require 'gann.spn', require 'gann.tree',
      equivariant.layers(equivariant.Algebra { signature = { 2 } }),
    } do
      for _, value in pairs(namespace) do
        local Class = require('gann.class').unbound(value)
        local computes = type(Class) == 'table' and Class.updateOutput and Class.updateOutput ~= abstract
        local name = computes and rawget(Class, 'className')
        if name and not seen[name] then table.insert(missing, name) end
      end
    end
    assert.equal('', table.concat(missing, ' '))
  end)
end)
