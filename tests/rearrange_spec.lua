local gann = require 'gann'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local function counting(...)
  local x = gann.Tensor(...)
  return x:copy(gann.range(1, x:nElement()))
end

describe('flip and roll', function()
  it('move slices along one axis or several', function()
    local x = counting(2, 3)
    assertClose({ { 3, 2, 1 }, { 6, 5, 4 } }, gann.flip(x, 2))
    assertClose({ { 6, 3 }, { 5, 2 }, { 4, 1 } }, x:t():flip { 1, -1 })
    assertClose({ { 3, 1, 2 }, { 6, 4, 5 } }, gann.roll(x, 1, 2))
    assertClose({ { 5, 6, 4 }, { 2, 3, 1 } }, x:long():roll({ 1, -7 }, { 1, 2 }))
    assertClose({ { 6, 1, 2 }, { 3, 4, 5 } }, x:roll(1))
    assert.same({ 0, 2 }, gann.zeros(0, 2):flip(1):roll(3, 1):size())
    assertRaises(function() x:flip { 1, 1 } end, 'named twice')
    assertRaises(function() x:flip() end, 'an axis', 'not nil')
    assertRaises(function() x:roll({ 1, 2 }, 1) end, 'a shift for each axis')
  end)
end)

describe('cat', function()
  it('matches the plain kernel on few large parts and on many small ones', function()
    for seed, shape in ipairs { { 9000, 3, 8 }, { 40, 90, 50 }, { 1, 300, 400 }, { 3, 2, 30000 } } do
      support.assertTunedMatchesPlain(function()
        local x, same = gann.randn(shape), {}
        for d = 1, 3 do same[d] = gann.cat(x:chunk(seed * seed + 1, d), d):equal(x) and 1 or 0 end
        assert.same({ 1, 1, 1 }, same)
        return { stacked = gann.stack({ x, x:flip(1), x:transpose(1, 3):clone():transpose(1, 3) }, seed):sum(3) }
      end, 1e-5, seed)
    end
  end)
end)

describe('pad', function()
  -- Which of n cells lies at position i, counting from 0.
  local SOURCES = {
    zeros = function(i, n) return i >= 0 and i < n and i end,
    replicate = function(i, n) return math.min(math.max(i, 0), n - 1) end,
    circular = function(i, n) return i % n end,
    reflect = function(i, n) return n == 1 and 0 or n - 1 - math.abs(i % (2 * n - 2) - (n - 1)) end,
  }

  it('adds margins of any width to the last axes, and crops', function()
    math.randomseed(1)
    for _, mode in ipairs { 'zeros', 'replicate', 'circular', 'reflect' } do
      for _ = 1, 20 do
        local rows, columns, source = math.random(4), math.random(2, 4), SOURCES[mode]
        local top, bottom, left, right = math.random(0, 9), math.random(0, 9), math.random(-1, 9), math.random(-1, 9)
        local x, expected = counting(columns, rows):double():t(), {}
        for i = 1, top + rows + bottom do
          expected[i] = {}
          for j = 1, left + columns + right do
            local row, column = source(i - 1 - top, rows), source(j - 1 - left, columns)
            expected[i][j] = row and column and x[row + 1][column + 1] or 0
          end
        end
        local function padded(input) return gann.pad(input, { { top, bottom }, { left, right } }, mode) end
        assertClose({ expected, expected }, padded(x:expand(2, rows, columns)))
        assert(gann.gradcheck(padded, x))
      end
    end
  end)

  it('matches the plain kernels on a large tensor, as do windows', function()
    for seed, mode in ipairs { 'zeros', 'replicate', 'circular', 'reflect' } do
      support.assertTunedMatchesPlain(function()
        local x = gann.randn(23, 50, 70):requiresGrad()
        local y = gann.pad(x, { { 3, 0 }, { 2, 5 } }, mode):unfold(3, 5, seed)
        y:backward(gann.randn(y:size()))
        return { value = y:sum(4):sum(1), gradient = x:grad():sum(1) }
      end, 1e-5, seed)
    end
  end)

  it('names what it cannot do', function()
    local x = counting(3)
    assertRaises(function() gann.pad(x, { 1, 1 }) end, 'too many')
    assertRaises(function() gann.pad(counting(2, 2), { 1, 1 }) end, '{before, after}')
    assertRaises(function() gann.pad(x, { { 1, 1 } }, 'wrap') end, 'circular')
    assertRaises(function() gann.pad(x, { { -2, -2 } }) end, 'cannot add -2 and -2')
    assertRaises(function() gann.pad(gann.zeros(0), { { 1, 0 } }, 'reflect') end, 'cannot add 1 and 0')
  end)
end)

describe('unfold and unbind', function()
  it('give views', function()
    local x = counting(7)
    assertClose({ { 1, 2, 3 }, { 3, 4, 5 }, { 5, 6, 7 } }, x:unfold(1, 3, 2))
    assertClose({ { { 1, 3 }, { 2, 4 } }, { { 3, 5 }, { 4, 6 } } }, counting(3, 2):unfold(1, 2, 1))
    x:unfold(1, 2, 4):zero()
    assertClose({ 0, 0, 3, 4, 0, 0, 7 }, x)
    local matrix = counting(2, 3)
    local columns = matrix:unbind(2)
    columns[3]:zero()
    assertClose({ { 1, 2, 0 }, { 4, 5, 0 } }, gann.stack(columns, 2))
    assertClose({ 4, 5, 0 }, matrix:unbind()[2])
  end)

  it('refuse windows that do not fit, and writes to those that overlap', function()
    assertRaises(function() counting(3):unfold(1, 4, 1) end, 'windows of 4')
    assertRaises(function() counting(3):unfold(1, 2, 0) end, 'steps of 0')
    assertRaises(function() require('gann.core').fold(counting(2, 2), 2 ^ 31 - 1, 3, 1) end, 'axis 2147483648')
    assertRaises(function() counting(7):unfold(1, 3, 2):add(1) end, 'share memory')
  end)
end)

describe('x[{...}]', function()
  local L = gann.LongTensor

  it('takes steps in ranges', function()
    local x = counting(2, 6)
    assertClose({ { 1, 3, 5 }, { 7, 9, 11 } }, x[{ {}, { 1, -1, 2 } }])
    assertClose({ 12, 8 }, x[{ 2, { -1, 1, -4 } }])
    x[{ 1, { 2, 6, 3 } }]:zero()
    x[{ 2, { 1, 6, 2 } }] = -1
    x[{ { 2, 1, -1 }, 6 }] = gann.Tensor { 20, 30 }
    assertClose({ { 1, 0, 3, 4, 0, 30 }, { -1, 8, -1, 10, -1, 20 } }, x)
    assertRaises(function() x[{ { 2, 1, -1 } }]:zero() end, 'had to copy')
    assertRaises(function() return x[{ { 1, 2, -1 } }] end, 'the step leads from first to last')
    assertRaises(function() return x[{ { 1, 2, 0 } }] end, 'step')
  end)

  it('takes index tensors and masks, which pair up as in NumPy', function()
    local x = counting(2, 3, 2)
    assertClose({ { 5, 1 }, { 11, 7 } }, x[{ {}, L { 3, 1 }, 1 }])
    assertClose({ { 5, 6 }, { 7, 8 } }, x[{ L { 1, 2 }, L { 3, 1 } }])
    assertClose({ { 2, 4, 6 }, { 7, 9, 11 } }, x[{ L { 1, 2 }, {}, L { 2, 1 } }])
    assertClose({ { 5, 6 }, { 1, 2 } }, x[{ 1, L { { 3 }, { 1 } }, L { 1, 2 } }])
    assertClose({ { 1, 5 }, { 7, 11 } }, x[{ {}, gann.ByteTensor { 1, 0, 1 }, 1 }])
    assertClose({ 4, 8 }, x[{ gann.ByteTensor { { 0, 1, 0 }, { 1, 0, 0 } }, 2 }])
    assertClose({ 5, 8 }, x:permute(3, 2, 1)[{ L { 1, 2 }, L { 3, 1 }, L { 1, 2 } }])
    assertClose({ { 2, 4, 6 }, { 7, 9, 11 } }, x:permute(3, 2, 1)[{ L { 2, 1 }, {}, L { 1, 2 } }])
    assertClose({ { 5, 7 }, { 6, 8 } }, x:permute(3, 2, 1)[{ {}, L { 3, 1 }, L { 1, 2 } }])
    assert.same({ 1, 2, 3, 2 }, x[L { { 2, 2 } }]:size())
    assertRaises(function() return x[{ L { 1 }, L { 4 } }] end, 'index 4 is out of range 1 to 3')
    assertRaises(function() return x[{ gann.ByteTensor(3) }] end, 'a mask of 3 does not fit')
    assertRaises(function() return x[{ {}, gann.Tensor { 1 } }] end, 'int64')
  end)

  it('takes a mask of fewer axes as one of the leading axes', function()
    local rows, none = gann.ByteTensor { 1, 0, 1 }, gann.ByteTensor(3)
    local function assigned(mask, value)
      local x = counting(3, 3)
      x[mask] = value
      return x
    end
    assertClose({ { 1, 2, 3 }, { 7, 8, 9 } }, counting(3, 3)[rows])
    assertClose({ { 3, 4 }, { 5, 6 } }, counting(2, 2, 2)[gann.ByteTensor { { 0, 1 }, { 1, 0 } }])
    assertClose({ { 0, 0, 0 }, { 4, 5, 6 }, { 0, 0, 0 } }, assigned(rows, 0))
    assertClose({ { 1, 2, 3 }, { 4, 5, 6 }, { 1, 2, 3 } }, assigned(rows, counting(3)))
    assertClose({ { 1, 2, 3 }, { 4, 5, 6 }, { 4, 5, 6 } }, assigned(rows, counting(2, 3)))
    assert.same({ 0, 3 }, counting(3, 3)[none]:size())
    assertClose(counting(3, 3), assigned(none, 0))
    assertRaises(function() return counting(2, 3)[rows] end, 'a mask of 3 does not fit at axis 1')
    assertRaises(function() counting(2, 3)[rows] = 0 end, 'a mask of 3 does not fit at axis 1')
    assertRaises(function() return counting(3, 3):index(1, rows) end, 'int64')

    local x = counting(3, 3):requiresGrad()
    assertClose({ { 1, 1, 1 }, { 0, 0, 0 }, { 1, 1, 1 } }, gann.grad(x[rows]:sum(), x))
  end)

  it('broadcasts a mask that has all the axes, or that is given to a method', function()
    local mask = gann.ByteTensor { 1, 0 }
    assertClose({ 1, 2 }, counting(2, 2)[mask:view(2, 1)])
    assertClose({ 1, 3 }, counting(2, 2):maskedSelect(mask))
    assertClose({ { 0, 2 }, { 0, 4 } }, counting(2, 2):maskedFill(mask, 0))
  end)

  it('writes what it reads, recorded or not, in any layout', function()
    for _, key in ipairs {
      { { 1, 3, 2 } }, { 2, { 4, 1, -2 } }, { L { 3, 1 } }, { {}, L { 4, 2 }, 1 }, { L { 1, 3 }, L { 4, 2 } },
      { L { { 1 }, { 2 } }, { 1, 4, 3 }, L { 2, 1 } }, { { 2, 3 }, gann.ByteTensor { 0, 1, 1, 0 } },
    } do
      for _, x in ipairs { gann.DoubleTensor(3, 4, 2), gann.DoubleTensor(2, 4, 3):permute(3, 2, 1) } do
        local value = support.randn(x[key]:size())
        x[key] = value
        assertClose(value, x[key])
        assertClose(value:sum(), x:sum())
        local function written(target, source)
          local y = target * 1
          y[key] = source
          return y
        end
        assertClose(x, written(x * 0, value:clone():requiresGrad()))
        assert(gann.gradcheck(written, { x, value }))
        assert(gann.gradcheck(function(input) return input[key] end, x))
      end
    end
  end)
end)
