local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises
local NAN, INF = 0 / 0, math.huge

local function counting(...)
  local x = gann.Tensor(...)
  return x:copy(gann.range(1, x:nElement()))
end

describe('making tensors', function()
  it('reads nested lists as values, and sizes or a shape as zeros', function()
    local x = gann.Tensor { { 1, 2, 3 }, { 4, 5, 6 } }
    assert.same({ 2, 3 }, x:size())
    assert.same({ { 0, 0, 0 }, { 0, 0, 0 } }, gann.Tensor(x:size()):totable())
    assert.same({ { 0, 0 } }, gann.LongTensor(1, 2):totable())
    assert.same({ 'float32', 'float64', 'int64', 'uint8' },
      { x:dtype(), x:double():dtype(), x:long():dtype(), x:byte():dtype() })
  end)

  it('has tensors with no elements, and with no axes', function()
    assert.same({ {}, {} }, gann.zeros(2, 0):totable())
    assert.equal(0, gann.zeros(2, 0):sum():item())
    assert.same({ { 0, 0 } }, (gann.zeros(1, 0) * gann.zeros(0, 2)):totable())
    assert.equal(0, gann.ones(3):sum():dim())
    assert.same({ 0, 3 }, gann.zeros(4, 3):index(1, {}):size())
  end)

  it('reads a NaN with any payload as NaN', function()
    local x = gann.zeros(2)
    require('ffi').fill(require('gann.core').data(x), 8, 0xFF)
    assert.same({ 'nan', 'nan' }, { tostring(x:totable()[1]), tostring(x[2]) })
  end)

  it("makes one like another, by Torch7's x.new or as a method", function()
    local x = gann.LongTensor { 1, 2 }
    assert.is_true(x.new(4, 5):equal(gann.LongTensor(4, 5)) and x:new(4, 5):equal(gann.LongTensor(4, 5)))
    assert.is_true(x.new():nElement() == 0 and x.new(x) == x and x.new { 1, 2 }:equal(x) and x:new { 1, 2 }:equal(x))
    assert.is_true(x.new(x:float()):equal(x))
  end)

  it('makes ranges, permutations and identities', function()
    assertClose({ 0, 0.1, 0.2, 0.3 }, gann.range(0, 0.3, 0.1))
    assert.same({ 3, 2, 1 }, gann.range(3, 1, -1):totable())
    assertClose({ 0, 0.5, 1 }, gann.linspace(0, 1, 3))
    assert.same(gann.range(1, 50):totable(), gann.randperm(50):sort():totable())
    assert.same({ { 1, 0, 0 }, { 0, 1, 0 } }, gann.eye(2, 3):totable())
    assert.same({ { { 1 }, { 0 }, { 0 } }, { {}, {} } }, { gann.eye(3, 1):totable(), gann.eye(2, 0):totable() })
  end)

  it('refuses what is not a tensor', function()
    assertRaises(function() gann.Tensor { { 1, 2 }, { 3 } } end, 'expected 2 entries', 'tensor_spec.lua')
    assertRaises(function() gann.Tensor { 1, 'two' } end, "not 'two'")
    assertRaises(function() gann.Tensor(2.7) end, 'whole number', '2.7')
    assertRaises(function() gann.Tensor(2, -1) end, 'negative size')
    assertRaises(function() gann.LongTensor { 1.5 } end, 'int64 cannot hold 1.5')
    assertRaises(function() gann.ByteTensor { 256 } end, 'uint8 cannot hold 256')
    local endless = {}
    endless[1] = endless
    assertRaises(function() gann.Tensor(endless) end, 'at most 8 axes')
  end)
end)

describe('views', function()
  it('share storage', function()
    local x = gann.zeros(2, 3)
    x:narrow(2, 2, 2):select(1, 1):fill(1)
    x:t()[1][2] = 2
    x:view(-1)[6] = 3
    assert.same({ { 0, 1, 1 }, { 2, 0, 3 } }, x:totable())
  end)

  it('see logical order in any layout', function()
    assert.same({ 1, 4, 2, 5, 3, 6 }, counting(2, 3):t():view(6):totable())
    math.randomseed(1)
    for _ = 1, 200 do
      local order = gann.randperm(4):totable()
      local x = counting(2, 4, 3, 4):permute(order):narrow(math.random(4), 1, math.random(2))
      local shape = ({ { -1 }, { 2, -1 }, { -1, 2, 1 }, { 2, 2, -1 }, { x:size(1), 1, -1 } })[math.random(5)]
      assert.same(x:clone():view(shape):totable(), x:view(shape):totable())
    end
  end)

  it('expand, squeeze, split and tile', function()
    assert.same({ { 1, 2 }, { 1, 2 } }, counting(2):expand(2, 2):totable())
    assert.same({ 2, 3 }, gann.zeros(1, 2, 1, 3):squeeze():size())
    assert.same({ 1, 2, 3 }, gann.zeros(1, 2, 1, 3):squeeze(3):size())
    assert.same({ 2, 1 }, gann.zeros(2):unsqueeze(-1):size())
    assert.same({ 5 }, counting(5):split(2)[3]:totable())
    assert.same({ { 1, 2, 1, 2 }, { 1, 2, 1, 2 } }, counting(2):repeatTensor(2, 2):totable())
    assert.same({ { 1, 2, 1 }, { 3, 4, 2 } }, gann.cat(counting(2, 2), counting(2, 1)):totable())
    assert.same({ { 1, 1 }, { 2, 2 } }, gann.stack({ counting(2), counting(2) }, 2):totable())
  end)

  it('resize in place, and keep their elements and gradients', function()
    local x = counting(2, 3):t():clone()
    assert.equal(x, x:resize(2, 2))
    assertClose({ { 1, 4 }, { 2, 5 } }, x)
    assertClose({ 1, 4, 2, 5, 0 }, x:resizeAs(gann.ones(5)))
    assert.is_true(gann.LongTensor():resize(2):equal(gann.LongTensor(2)))
    assert(gann.gradcheck(function(a) return (a * 2):resize(2, 3) end, support.randn(4)))
    assertRaises(function() x:requiresGrad():resize(1) end, 'requires a gradient')
  end)

  it('stay joined to their storage through a resize', function()
    local x = gann.ones(2, 3)
    x:narrow(2, 1, 2):resizeAs(gann.zeros(2, 2)):fill(7)
    assertClose({ { 7, 7, 1 }, { 7, 7, 1 } }, x)
    local row = x[2]
    assertClose({ 7, 7, 1, 7, 7, 1, 0, 0 }, x:resize(8))
    assertClose({ 7, 7, 0, 0, 0 }, x:resize(2):resize(5))
    x:resize(100):fill(2)
    assertClose({ 2, 2, 2 }, row)
  end)

  it('pass a write on to the tensor, where the view had to be a copy', function()
    local y = gann.noGrad(function() return nn.SpatialConvolution(3, 8, 3, 3)(gann.randn(2, 3, 8, 8)) * 2 end)
    local expected = gann.clamp(y, 0, 1) * 3
    local flat = y:view(2, -1):clamp(0, 1)
    y:mul(3)
    assertClose(expected:view(2, -1) * 2, flat:add(flat))
    assertClose(expected * 2, y)

    local x = counting(2, 3)
    x:t():view(6)[{ { 1, 2 } }] = 0
    assertClose({ { 0, 2, 3 }, { 0, 5, 6 } }, x)

    local w = counting(2, 3):requiresGrad()
    local z = (w * 2):t()
    z:view(6):cmul(counting(6))
    z:sum():backward()
    assertClose({ { 2, 6, 10 }, { 4, 8, 12 } }, w:grad())
  end)

  it('refuse a write that would not reach the tensor', function()
    local x = counting(2, 3)
    local y = gann.noGrad(function() return nn.SpatialConvolution(3, 8, 3, 3)(gann.randn(2, 3, 8, 8)) * 2 end)
    assertRaises(function() x:t():reshape(6)[1] = 0 end, 'had to copy', 'tensor_spec.lua')
    assertRaises(function() x:t():viewAs(x):narrow(1, 1, 1):normal() end, 'had to copy')
    assertRaises(function() x:narrow(2, 1, 2):resize(4):zero() end, 'had to copy')
    assertRaises(function() x[1]:resize(4):zero() end, 'had to copy')
    assertClose(counting(2, 3), x)
    assert.equal(0, nn.Flatten()(y):zero():sum():item())
    assertClose({ 2, 8, 4, 10, 6, 12 }, x:t():view(6):requiresGrad():mul(2))
  end)

  it('join an empty vector to anything', function()
    assertClose(counting(2, 3), gann.cat(gann.Tensor(), counting(2, 3), 1))
    assert.equal(0, gann.cat(gann.Tensor(), gann.Tensor()):nElement())
  end)

  it('refuse bad axes, ranges and writes to repeated elements', function()
    local x = counting(2, 3)
    assertRaises(function() x:size(3) end, 'no axis 3 in 2x3')
    assertRaises(function() x:narrow(2, 3, 2) end, 'out of range on axis 2 of 2x3')
    assertRaises(function() x:view(4, -1) end, 'cannot see 2x3 as 4x-1')
    assertRaises(function() x:permute(1, 1) end, 'each axis')
    assertRaises(function() counting(3):expand(2, 3):add(1) end, 'expanded')
    assertRaises(function() gann.cat({ x, x:t() }, 1) end, '2x3 and 3x2')
  end)
end)

describe('indexing', function()
  it('reads and assigns slices, ranges and masks', function()
    local x = counting(3, 3)
    assert.same({ 6, 9, 4 }, { x[2][3], x[-1][-1], x[{ 2, 1 }] })
    assert.same({ { 2, 3 }, { 5, 6 } }, x[{ { 1, 2 }, { 2, -1 } }]:totable())
    assert.same({ 2, 5, 8 }, x[{ {}, 2 }]:totable())
    assert.same({ 8, 9 }, x[x:gt(7.5)]:totable())
    x[{ {}, 1 }] = gann.Tensor { -1, -2, -3 }
    x[{ { 1, 2 }, { 2, 3 } }] = gann.Tensor { 0, 1 }
    x[x:eq(9)] = 7
    assert.same({ { -1, 0, 1 }, { -2, 0, 1 }, { -3, 8, 7 } }, x:totable())
  end)

  it('gathers and scatters', function()
    local x = counting(2, 3)
    assert.same({ { 3, 1, 3 }, { 6, 4, 6 } }, x:index(2, { 3, 1, 3 }):totable())
    assert.same({ { 2 }, { 6 } }, x:gather(2, gann.LongTensor { { 2 }, { 3 } }):totable())
    assert.same({ { 0, 1 }, { 1, 0 } }, gann.zeros(2, 2):scatter(2, gann.LongTensor { { 2 }, { 1 } }, 1):totable())
    assert.same({ { 0, 0, 0 }, { 5, 7, 9 } }, gann.zeros(2, 3):indexAdd(1, { 2, 2 }, x):totable())
    assert.same({ { 1, 2 }, { 2, 1 } }, gann.Tensor { { 0, 3 }, { 1, 0 } }:nonzero():totable())
  end)

  it('names a bad index', function()
    local x = counting(2, 3)
    assertRaises(function() return x[0] end, 'index 0 is out of range', 'tensor_spec.lua')
    assertRaises(function() return x[1.5] end, '1.5')
    assertRaises(function() return x[{ 1, 4 }] end, 'index 4 is out of range on axis 2 of 2x3')
    assertRaises(function() x:index(1, { 1, 3 }) end, 'index 3 is out of range 1 to 2')
    assertRaises(function() x:index(1, gann.Tensor { 1 }) end, 'int64')
  end)
end)

describe('arithmetic', function()
  it('works in place as a method, and makes a new tensor as a function or an operator', function()
    local x = counting(2)
    assert.same({ 2, 3 }, gann.add(x, 1):totable())
    assert.same({ -3, -2 }, (2 - x * 2 - 3 / x):add(gann.Tensor { 0, 1.5 }):totable())
    assert.equal(x, x:add(2, x):mul(2):csub(1))
    assert.same({ 5, 11 }, x:totable())
    assert.same({ 7, 23 }, x:addcmul(-0.5, x, gann.Tensor { 0, -2 }):add(counting(2):mul(-1):add(3)):totable())
    assert.same({ 2, 4 }, gann.Tensor():add(counting(2), counting(2)):totable())
  end)

  it('broadcasts, and names both shapes when it cannot', function()
    assert.same({ { 1, 2 }, { 2, 4 }, { 3, 6 } }, gann.cmul(counting(3, 1), counting(2)):totable())
    assertRaises(function() return counting(2, 3) + counting(2) end, '2x3 and 2', 'tensor_spec.lua')
    assertRaises(function() counting(3):add(counting(2, 3)) end, '2x3 does not fit into 3')
    assertRaises(function() return counting(2) + counting(2):double() end, 'float32 and float64')
  end)

  it('reads an operand that overlaps the result before writing', function()
    local x = counting(2, 2)
    assert.same({ { 2, 5 }, { 5, 8 } }, x:add(x:t()):totable())
    local y = counting(4)
    y:narrow(1, 2, 3):copy(y:narrow(1, 1, 3))
    assert.same({ 1, 1, 2, 3 }, y:totable())
  end)

  it("refuses Torch7's result argument, which would be read as an operand", function()
    local x = counting(2, 2)
    for _, name in ipairs { 'exp', 'cmul', 'pow', 'mm', 'gt' } do
      assertRaises(function() gann[name](x, x, x) end, 'too many')
    end
    assertRaises(function() x:addcmul(x, 2, x, x) end, 'too many')
    assertRaises(function() x:diag(1) end, 'main diagonal')
    assertClose({ { 3, 4 } }, gann.abs(x:max(1)))
  end)

  it('divides a count without rounding', function()
    local x = counting(4)
    assert.equal(0.75, (x:gt(1):sum() / 4):item())
    assert.equal(1.5, (x:gt(1):sum() / x:gt(2):sum()):item())
    assert.is_true((x / x:gt(2):sum()):equal(x / 2))
    assertClose({ 0, 1, 1, 2 }, x:long() / 2)
  end)

  it("converts to a dtype by Torch7's name for it", function()
    assert.equal('float64', counting(2):type(gann.DoubleTensor():type()):dtype())
    assertRaises(function() counting(2):type('torch.IntTensor') end, 'gann.LongTensor')
  end)

  it('keeps integers exact', function()
    local big = gann.LongTensor { 2 ^ 52 }:mul(1024):add(1)
    assert.equal(1, (big % 2):item())
    assert.same({ -3, 3 }, (gann.LongTensor { -7, 7 } / 2):totable())
    assert.equal(510, gann.ByteTensor { 255, 255 }:sum():item())
    assert.same({ 1, 0 }, gann.ByteTensor { 0, 1 }:lt(0.5):totable())
    assertRaises(function() return gann.LongTensor { 1 } / 0 end, 'division by zero')
    assertRaises(function() gann.LongTensor { 1 }:exp() end, 'exp', 'int64')
  end)

  it('agrees with Lua on each function', function()
    local x = gann.DoubleTensor { 0.1, 0.5, 0.9 }
    for name in ('sqrt exp log sin cos tan asin acos atan sinh cosh tanh'):gmatch('%w+') do
      assertClose(x:clone():apply(math[name]), gann[name](x), 1e-15)
    end
    assert.same({ -2, 1, 3 }, gann.round(gann.Tensor { -1.5, 1.4, 2.5 }):totable())
    assert.same({ 2, -1 }, (gann.Tensor { -1, 2 } % gann.Tensor { 3, -3 }):totable())
  end)

  it('keeps float32 exp, log, tanh and sigmoid within 4 units in the last place', function()
    local inputs = { exp = gann.linspace(-87, 88, 20001), log = gann.linspace(-87, 88, 20001):exp() }
    inputs.tanh, inputs.sigmoid = gann.linspace(-4, 4, 20000), gann.linspace(-80, 20, 20001)
    for name, x in pairs(inputs) do
      local exact = gann[name](x:double())
      local relative = (gann[name](x):double() - exact):cdiv(exact):abs():max():item()
      assert(relative < 4 * 2 ^ -23, name .. ' is off by ' .. relative)
    end
  end)

  it('keeps float32 ELU, softplus and SiLU within 4 units in the last place', function()
    local x = gann.cat(gann.linspace(-80, 80, 10000), gann.linspace(-1, 1, 10000))
    for _, layer in ipairs { nn.ELU(), nn.SoftPlus(), nn.SiLU() } do
      local exact = layer(x:double())
      local relative = (layer(x):double() - exact):cdiv(exact):abs():max():item()
      assert(relative < 4 * 2 ^ -23, layer.className .. ' is off by ' .. relative)
    end
  end)

  it('refuses to match a column against a vector, as in a count of right answers', function()
    local scores, labels = gann.Tensor { { 2, 1 }, { 3, 0 }, { 0, 1 } }, gann.LongTensor { 1, 1, 2 }
    local _, guesses = scores:max(2)
    assertRaises(function() guesses:eq(labels) end, 'comparing 3x1 with 3', 'viewAs')
    assertRaises(function() labels:ne(guesses) end, 'comparing 3 with 3x1')
    assert.equal(3, guesses:viewAs(labels):eq(labels):sum():item())
    assert.equal(5, guesses:eq(labels:unsqueeze(1)):sum():item())
    assert.equal(5, labels:unsqueeze(2):eq(labels):sum():item())
    assertClose({ { 1, 0, 0 }, { 1, 0, 0 }, { 0, 1, 0 } }, labels:view(-1, 1):eq(gann.range(1, 3):long()))
  end)

  it('compares one element with a number', function()
    local total = counting(3):sum()
    assert.is_true(total == 6 and total < 7 and 5 < total and total ~= 5)
    assert.is_false(total == nil)
    assertRaises(function() return counting(3) < 2 end, 'not one number')
  end)
end)

describe('reductions', function()
  local x = gann.Tensor { { 1, 5, 3 }, { 4, 2, 6 } }

  it('keep the axis', function()
    assert.same({ { 5, 7, 9 } }, x:sum(1):totable())
    assert.same({ { 3 }, { 4 } }, x:mean(2):totable())
    assert.same({ { 15 }, { 48 } }, x:prod(2):totable())
    assertClose({ { 2 }, { 2 } }, x:std(2))
    assertClose(35 / 12, x:var(nil, true))
    assert.same({ { 1, 6, 9 }, { 4, 6, 12 } }, x:cumsum(2):totable())
    local values, indices = x:max(2)
    assert.same({ { { 5 }, { 6 } }, { { 2 }, { 3 } } }, { values:totable(), indices:totable() })
    assert.same({ 1, 6 }, { x:min():item(), x:argmax():item() })
    assert.same({ { 2, 3 }, { 3, 1 } }, select(2, x:topk(2, 2, true)):totable())
  end)

  it('stay in range', function()
    assertClose(1000 + math.log(2), gann.Tensor { 1000, 1000 }:logsumexp())
    assert.equal(-INF, gann.Tensor { -INF, -INF }:logsumexp():item())
    assert.equal(5, gann.Tensor { 3, -4 }:norm():item())
    assertClose(5e200, gann.DoubleTensor { 3e200, 4e200 }:norm())
    local v = x:new { 3, 0, -4, 9 }:sub(1, 3)
    assert.same({ 2, 7, 4 }, { v:norm(0):item(), v:norm(1):item(), v:norm(INF):item() })
    assertClose(1e6, gann.full({ 1e7 }, 0.1):sum(), 1e-7)
  end)

  it('let NaN through', function()
    assertClose(NAN, gann.Tensor { 1, NAN, 2 }:max())
    assertClose(NAN, gann.Tensor { 1, NAN, 0 }:min())
    assertClose({ 1, 2, NAN }, (gann.Tensor { 2, NAN, 1 }:sort()))
    assertRaises(function() gann.zeros(0):max() end, 'no elements')
  end)
end)

describe('linear algebra', function()
  it('multiplies matrices, vectors and batches in any layout', function()
    gann.manualSeed(1)
    for _ = 1, 30 do
      local m, n, k = unpack(gann.LongTensor(3):random(70):totable())
      local a, b = support.randn(k, m):t(), support.randn(k, n, 2):select(3, 1)
      local expected = gann.cmul(a:unsqueeze(3), b):sum(2):squeeze(2)
      assertClose(expected, a * b, 1e-12)
      assertClose(expected, a:float() * b:t():float():t(), 1e-5)
      assertClose(expected:select(2, 1), a * b:select(2, 1), 1e-12)
      assertClose(expected:expand(3, m, n), a:expand(3, m, k) * b:expand(3, k, n), 1e-12)
    end
    assert.equal(14, (counting(3) * counting(3)):item())
    assertRaises(function() return counting(2, 3) * counting(2, 3) end, '2x3 by 2x3')
  end)
end)

describe('random numbers', function()
  local function draw(threads, x)
    gann.manualSeed(7)
    return support.with({ threads = threads }, x.normal, x)
  end

  it('depend on the seed, and not on threads or strides', function()
    local x = draw(1, gann.Tensor(300, 200))
    assert.is_true(x:equal(draw(3, gann.Tensor(200, 300):t())))
    assert.is_false(x:equal(gann.randn(300, 200)))
  end)

  it('have the right moments and ranges', function()
    gann.manualSeed(1)
    local x = gann.DoubleTensor(50000)
    assertClose({ 2, 3 }, { x:normal(2, 3):mean():item(), x:std():item() }, 0.02)
    assertClose({ 0.5, 1 / 12 }, { x:uniform():mean():item(), x:var():item() }, 0.005)
    assertClose({ 2, 0.8796 }, { gann.abs(x:truncatedNormal()):max():item(), x:std():item() }, 0.005)
    assertClose(0.3, x:bernoulli(0.3):mean(), 0.01)
    assert.same({ -1, 2 }, { x:random(-1, 2):min():item(), x:max():item() })
  end)
end)

describe('printing', function()
  it("follows Torch7's layout", function()
    assert.equal(' 1  2\n 3  4\n[gann.FloatTensor of size 2x2]', tostring(counting(2, 2)))
    assert.equal(' 0.5000\n-1.2500\n[gann.DoubleTensor of size 2]', tostring(gann.DoubleTensor { 0.5, -1.25 }))
    assert.equal('(1,.,.) =\n 1\n\n(2,.,.) =\n 2\n[gann.LongTensor of size 2x1x1]', tostring(counting(2, 1, 1):long()))
    assert.equal('[gann.FloatTensor of size 0x3]', tostring(gann.zeros(0, 3)))
  end)

  it('elides a large tensor', function()
    local text = tostring(gann.ones(1):expand(1000, 1000, 1000))
    assert.is_true(#text < 2000 and text:find('(1000,.,.)', 1, true) ~= nil)
  end)
end)

describe('the tuned tensor kernels', function()
  it('match the plain ones on random shapes, strides and special values', function()
    local special = gann.DoubleTensor { 0, -0.0, INF, -INF, NAN, 1e-40, 88.5, -100, 1e30 }
    for seed = 1, 6 do
      local dtype = seed % 2 == 0 and 'float64' or 'float32'
      support.assertTunedMatchesPlain(function()
        local rows, columns = unpack(gann.LongTensor(2):random(30):totable())
        local a, b = gann.randn(rows, columns):to(dtype), gann.randn(columns, rows):to(dtype):t()
        local results = { sum = a:sum(), sumRows = b:sum(1), sumColumns = b:sum(2), clamp = gann.clamp(a, -0.3, 0.7) }
        for _, name in ipairs { 'neg', 'abs', 'sqrt', 'rsqrt', 'exp', 'log', 'tanh', 'sigmoid', 'erf' } do
          local x = gann.abs(b):add(0.1):requiresGrad()
          gann[name](x):backward(a)
          results[name], results[name .. ' gradient'] = gann[name](a), x:grad()
          results[name .. ' of special values'] = gann[name](special:to(dtype)):add(1):log()
        end
        for _, name in ipairs { 'add', 'csub', 'cmul', 'cdiv', 'cmax', 'cmin', 'atan2' } do
          results[name], results[name .. ' broadcast'] = gann[name](a, b), gann[name](a, b:narrow(2, 1, 1))
          results[name .. ' of special values'] = gann[name](special:to(dtype), special:to(dtype):view(-1, 1)):atan()
        end
        local odd = special:to(dtype)
        for _, name in ipairs { 'eq', 'ne', 'lt', 'le', 'gt', 'ge' } do
          results[name], results[name .. ' 0'] = gann[name](gann.round(a), gann.round(b)), gann[name](b, 0)
          results[name .. ' of special values'] = gann[name](odd, odd:view(-1, 1))
        end
        for _, name in ipairs { 'argmax', 'argmin' } do
          results[name], results[name .. ' of ties'] = gann[name](b, 2), gann[name](gann.round(a), 2)
          results[name .. ' of special values'] = gann[name](gann.cmul(odd, odd:view(-1, 1)):narrow(2, 2, 3), 2)
        end
        for _, layer in ipairs { nn.SELU(), nn.SoftPlus(2), nn.LogSigmoid(), nn.SiLU() } do
          local name, x = layer.className, b * 5
          results[name], results[name .. ' of special values'] = layer(x), gann.atan(nn.Sequential(layer)(odd))
          results[name .. ' gradient'] = layer:backward(x, a)
        end
        return results
      end, dtype == 'float32' and 1e-6 or 1e-13, seed)
    end
  end)

  it('split large tensors between threads', function()
    local x = gann.range(1, 300000, 1, 'int64'):view(300, 1000):t()
    support.with({ threads = 3 }, function()
      assert.equal(300000 * 300001, (x + x):sum():item())
      assert.equal(300000 * 300001 / 2, x:double():sum(1):sum():item())
      assert.is_true(x:index(1, gann.range(1, 1000):long()):equal(x))
    end)
  end)
end)
