local catalogue = require 'gann.repl.catalogue'
local gann = require 'gann'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local signatures = require 'gann.signatures'
local spn = require 'gann.spn'
local support = require 'tests.support'
local tree = require 'gann.tree'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises

describe('a surplus argument', function()
  it('is refused by every public function, constructor and method', function()
    local swept = 0
    for _, section in ipairs(catalogue.sections()) do
      for _, entry in ipairs(section.entries) do
        local fn = entry.class and entry.class.init or entry.value
        local info = type(fn) == 'function' and debug.getinfo(signatures.original(fn), 'u')
        if info and not info.isvararg then
          local last = math.max(info.nparams, entry.class and 1 or 0) + 1
          local succeeded, message = pcall(fn, unpack({ [last] = 'surplus' }, 1, last))
          assert(not succeeded and message:find("too many, 'surplus'"), entry.name .. ' takes one argument more')
          swept = swept + 1
        end
      end
    end
    assert.is_true(swept > 400)
  end)

  it('is refused by the functions that take any number', function()
    local x = gann.ones(2, 2)
    local rightArguments = {
      ['gann.cat'] = { { x, x }, 1 }, ['gann.Tensor:cat'] = { x, x, 1 }, ['nn.Concat'] = { 1, nn.ReLU() },
      ['nn.Transpose'] = { { 1, 2 } }, ['nn.MSECriterion'] = { false }, ['nn.BCECriterion'] = { x, false },
      ['nn.CrossEntropyCriterion'] = { { ignore_index = 1 } }, ['nn.Sequential'] = { nn.ReLU() },
      ['gann.Tensor:view'] = { x, { 4 } }, ['gann.Tensor:sub'] = { x, 1, 2 }, ['gann.Tensor'] = { { 1, 2 } },
      ['gann.zeros'] = { 2 }, ['nn.View'] = { 2 }, ['nn.Reshape'] = { 2, true }, ['nn.CMul'] = { 2 },
    }
    for _, section in ipairs(catalogue.sections()) do
      for _, entry in ipairs(section.entries) do
        local arguments = rightArguments[entry.name]
        if arguments then
          entry.value(unpack(arguments))
          arguments[#arguments + 1] = 'surplus'
          assert(not pcall(entry.value, unpack(arguments)), entry.name .. ' takes one argument more')
        end
      end
    end
  end)

  it('is named, with the signature and the line', function()
    local x = gann.ones(2, 3, 4, 5)
    assertRaises(function() x:mean(3, 4) end, 'gann.Tensor:mean(d)', 'too many, 4', 'arguments_spec.lua')
    assertRaises(function() x:sum(3, nil, false) end, 'too many, false')
    assertRaises(function() nn.Linear(2, 2, true, 1) end, 'nn.Linear(inputSize, outputSize, bias)')
    assertRaises(function() nn.Identity(1) end, 'nn.Identity()')
    assertRaises(function() nn.Tanh()(x, x) end, 'nn.Tanh:forward(x)')
    assertRaises(function() upstride.type1.Dense(2, {}, 3) end, 'too many, 3')
    assertRaises(function() nn.MSECriterion()(x, x, nil, 1) end, 'too many')
    assertRaises(function() optim.SGD(nn.Linear(1, 1), { lr = 1 }):zeroGrad(true) end, 'too many')
    assertRaises(function() tree.batch { { features = { 1 } } }:float(1) end, 'too many')
  end)

  it("is refused where it is Torch7's place for the result", function()
    local r, a = gann.eye(2), gann.Tensor { { 1, 2 }, { 3, 5 } }
    assertRaises(function() gann.inverse(r, a) end, 'result:copy')
    assertRaises(function() r:maskedSelect(a, a:gt(0)) end, 'too many')
    assertRaises(function() r:viewAs(a, a) end, 'too many')
    assertRaises(function() gann.cmul(r:long(), a:long(), a:long()) end, 'too many')
  end)

  it("may be nil, Torch7's inplace, or the indices beside a reduction's values", function()
    local x = gann.Tensor { { 1, -5 }, { -3, -2 } }
    assertClose({ { -4 }, { -5 } }, x:sum(2, nil))
    assertClose({ { 1 }, { 2 } }, gann.abs(x:max(2)))
    assertClose({ { 1 }, { 0 } }, nn.ReLU(true)(x:max(2)))
    assertClose({ { -5, 1 }, { -3, -2 } }, gann.zeros(2, 2):copy(x:sort()))
    assertClose(x * 2, nn.CAddTable(true) { nn.LeakyReLU(1, true)(x), nn.MulConstant(1, true)(x) })
    assertRaises(function() nn.Sqrt(1e-8) end, 'inplace')
  end)

  it('does not keep a file that holds it from loading', function()
    local model, path = nn.Sequential(nn.Linear(2, 2), nn.Sqrt()), os.tmpname()
    model:get(1)._arguments, model:get(2)._arguments = { n = 4, 2, 2, true, 'surplus' }, { n = 1, 1e-8 }
    gann.save(path, model)
    local loaded = gann.load(path)
    os.remove(path)
    assertClose(model:get(1).weight, loaded:get(1).weight)
  end)
end)

describe('a surplus key', function()
  it('is refused in values, sizes, lists of tensors and indices', function()
    local x = gann.ones(2, 2)
    assertRaises(function() gann.Tensor { 1, 2, dtype = 'float64' } end, "no key 'dtype'")
    assertRaises(function() gann.zeros { 2, 2, device = 'cuda' } end, "no key 'device'")
    assertRaises(function() gann.cat { x, x, dim = 1 } end, "no key 'dim'")
    assertRaises(function() gann.stack { x, x, dim = 1 } end, "no key 'dim'")
    assertRaises(function() return x[{ 1, column = 2 }] end, "'column'")
    assertRaises(function() return x[{ { 1, 2, by = 2 } }] end, "no key 'by'")
    assertRaises(function() nn.CAddTable() { x, x, skip = x } end, "no key 'skip'")
    assertRaises(function() nn.Linear(1, 1):clone('bias', 'wieght') end, "no layer has a tensor 'wieght'")
    assertRaises(function() upstride.type2.Conv2D(2, { 3, 3, strides = 2 }) end, "'strides'")
  end)
end)

describe('a tensor with no axes', function()
  local function number(value, dtype) return gann.full({}, value, dtype) end

  it('is a factor', function()
    local g = gann.Tensor { 3, 4 }
    assertClose({ 15, 20 }, g:clone():add(g:max(), g))
    assertClose({ 2.4, 3.2 }, g:clone():add(-1 / g:norm(), g))
    assertClose({ -9, -12 }, g:clone():csub(g:max(), g))
    assertClose({ 9, 12 }, gann.add(g, g:gt(0):sum(), g))
    assertClose({ 30, 52 }, g:clone():addcmul(g:min(), g, g))
    assertClose({ 30, 52 }, gann.addcmul(g, g:min(), g, g))
  end)

  it('keeps its gradient as a factor, a bound or a filling', function()
    local mask = gann.ByteTensor { 1, 0, 1 }
    for _, fn in ipairs {
      function(s, x) return gann.add(x, s, x) end,
      function(s, x) local y = x * 1 return y:add(s, y) end,
      function(s, x) return (x * 1):addcmul(s, x, x) end,
      function(s, x) return gann.clamp(x, -s, s) + (x * 1):clamp(0, s) end,
      function(s, x) return (x * 1):fill(s) + gann.full({ 3 }, s, 'float64') + (x * 1):maskedFill(mask, s) end,
      function(s, x) return gann.DoubleTensor { { s, 1 }, { x:sum(), s * s } } end,
      function(s, x) return gann.attention(x:view(3, 1), x:view(3, 1), x:view(3, 1), { scale = s }) end,
      function(s, x) return nn.ParallelCriterion():add(nn.MSECriterion(), s)({ x }, { x * 2 }) end,
    } do
      assert(gann.gradcheck(fn, { number(0.7, 'float64'), gann.DoubleTensor { -1, 0.3, 2 } }))
    end
  end)

  it('is refused as a setting if it comes from a parameter, which would not learn', function()
    local w, x, slope = number(0.5):requiresGrad(), gann.ones(2), nn.LeakyReLU()
    for _, s in ipairs { w, w * 1 } do
      slope.alpha = s
      for _, use in ipairs {
        function() nn.MulConstant(s) end, function() slope(x) end, function() nn.MarginCriterion { margin = s } end,
        function() x:norm(s) end, function() x:normal(0, s) end,
      } do
        assertRaises(use, 'a parameter would get no gradient', 'arguments_spec.lua')
      end
      assert.equal('s = 0.5', 's = ' .. s)
      assertClose({ 0.5, 0.5 }, nn.MulConstant(s:detach())(x))
      assertClose({ 0.5, 0.5 }, gann.noGrad(function() return nn.MulConstant(s) end)(x))
    end
    local plateau = require('gann.optim').plateau { patience = 1 }
    for _ = 1, 2 do plateau:observe(w * 2) end -- a score is only read
    assert.equal(0.1, plateau.factor)
  end)

  it('is a size, an index, an option or any other number', function()
    local two, x = number(2, 'int64'), gann.range(1, 6):view(2, 3)
    assert.same({ 2, 2 }, gann.zeros(two, two):size())
    assert.same({ 5, 5, 3 }, { x[two][two], x[{ two, two }], x:size(two) })
    assertClose({ { 2, 3 }, { 5, 6 } }, x:narrow(two, two, two))
    assertClose({ { 4, 5, 6 } }, x:index(1, two))
    assertClose({ 1, 2 }, gann.range(1, two))
    assertClose({ 6, 1 }, gann.Tensor { x:max(), x:min() })
    assert.equal('nn.Linear(3, 2)', tostring(nn.Linear(3, two)))
    assert.equal(0.5, optim.SGD(nn.Linear(1, 1), { lr = number(0.5) }).lr)
    assert.same({ 1, 2, 2 }, spn.Normal { multiplicity = two, in_features = two }(gann.zeros(1, 2)):size())
    x[x:gt(2)] = x:min()
    assert.equal(7, x:sum():item())
    assertRaises(function() gann.zeros(number(2.5)) end, 'whole number', '2.5')
  end)

  it('is compared by its value', function()
    local x, nan = gann.ones(3), number(0 / 0)
    assert.is_true(x:min() == x:max() and x:sum() == x:gt(0):sum() and x:sum() ~= x:max() and nan ~= nan)
    assert.is_true(x:sum() == x:sum(1) and x == x and x ~= x:clone() and x:max() ~= x and x:max() ~= 'one')
    local pixels = gann.ByteTensor { 200, 100 }
    assert.same({ 1, 0 }, pixels:gt(pixels:mean()):totable())
    assert.same({ 1, 1 }, gann.gt(pixels:sum(), pixels):totable())
    assert.same({ 1, 0 }, pixels:eq(pixels:max()):totable())
  end)

  it('is converted with the layer that holds it', function()
    local layer = nn.Identity()
    layer.scale = number(2)
    assert.equal('float64', layer:double().scale:dtype())
  end)

  it('is concatenated as a number', function()
    assert.equal('mean: 1.5, 2', 'mean: ' .. gann.Tensor { 1, 2 }:mean() .. ', ' .. number(2, 'int64'))
    assertClose({ 1, 1, 2 }, gann.cat(gann.ones(2), number(2)))
  end)

  it('neither wraps nor rounds, and takes the dtype of a tensor with axes', function()
    local pixels = gann.ByteTensor { 200, 100 }
    local first, count = pixels:select(1, 1), pixels:gt(0):sum()
    for expected, actual in pairs {
      [400] = pixels:max() * 2, [-100] = pixels:min() - pixels:max(), [600] = pixels:max():mul(3), [-200] = -first,
      [40000] = first * first, [0.5] = count * 0.25, [2.5] = count + number(0.5), [8] = count ^ 3, [4] = 2 ^ count,
      [math.sqrt(2)] = gann.sqrt(count), [0.25] = gann.div(count, 8),
    } do
      assert.equal(expected, actual:item())
    end
    assert.is_true((pixels - pixels:min()):equal(gann.ByteTensor { 100, 0 }))
    assert.is_true((pixels:float() - pixels:mean()):equal(gann.Tensor { 50, -50 }))
    assertRaises(function() count:div(8) end, 'int64 cannot hold 0.25')
    assertRaises(function() first:mul(2) end, 'uint8 cannot hold 400')
    assertRaises(function() return pixels + pixels:sum() end, 'uint8 cannot hold 300')
  end)
end)
