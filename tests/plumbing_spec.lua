local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn

local function withState(layer, state)
  for name, values in pairs(state) do state[name] = gann.Tensor(values) end
  return layer:loadState(state)
end

describe('the small layers', function()
  local A, B = { { 1, -2, 3 }, { 4, 5, -6 } }, { { 2, 1, -1 }, { 1, 2, 4 } }
  local cases = { -- a layer, its output, and whether it takes B after A
    { nn.Transpose { 1, 2 }, { { 1, 4 }, { -2, 5 }, { 3, -6 } } },
    { nn.Select(2, -1), { 3, -6 } },
    { nn.Narrow(2, 2, -1), { { -2, 3 }, { 5, -6 } } },
    { nn.Narrow(-1, -2), { { -2 }, { 5 } } },
    { nn.Replicate(2), { A, A } },
    { nn.Sum(1, 1), { 2, 3 } },
    { nn.Sum(2, nil, true, false), { { 2 / 3 }, { 1 } } },
    { nn.Mean(), { 2.5, 1.5, -1.5 } },
    { nn.Max(2), { 3, 5 } },
    { nn.Min(-1), { -2, -6 } },
    { nn.AddConstant(1), { { 2, -1, 4 }, { 5, 6, -5 } } },
    { nn.MulConstant(-1), { { -1, 2, -3 }, { -4, -5, 6 } } },
    { nn.Power(2), { { 1, 4, 9 }, { 16, 25, 36 } } },
    { nn.Clamp(0, 3.5), { { 1, 0, 3 }, { 3.5, 3.5, 0 } } },
    { nn.Normalize(1), { { 1 / 6, -2 / 6, 3 / 6 }, { 4 / 15, 5 / 15, -6 / 15 } } },
    { withState(nn.CMul(3), { weight = { 1, 0, 2 } }), { { 1, 0, 6 }, { 4, 0, -12 } } },
    { withState(nn.CAdd(1, 3), { bias = { { 1, 0, 2 } } }), { { 2, -2, 5 }, { 5, 5, -4 } } },
    { withState(nn.PReLU(3), { weight = { 1, 2, 0.5 } }), { { 1, -4, 3 }, { 4, 5, -3 } } },
    { nn.Concat(2, nn.Narrow(2, 1), nn.Narrow(2, 3)), { { 1, 3 }, { 4, -6 } } },
    { nn.Sequential(nn.ConcatTable(nn.Identity(), nn.Abs()), nn.CAddTable()), { { 2, 0, 6 }, { 8, 10, 0 } } },
    { nn.Sequential(nn.SplitTable(2), nn.NarrowTable(2, -1), nn.CSubTable()), { -5, 11 } },
    { nn.CMulTable(), { { 2, -2, -3 }, { 4, 10, -24 } }, true },
    { nn.CDivTable(), { { 0.5, -2, -3 }, { 4, 2.5, -1.5 } }, true },
    { nn.CMaxTable(), { { 2, 1, 3 }, { 4, 5, 4 } }, true },
    { nn.CMinTable(), { { 1, -2, -1 }, { 1, 2, -6 } }, true },
    { nn.CAveTable(), { { 1.5, -0.5, 1 }, { 2.5, 3.5, -1 } }, true },
    { nn.DotProduct(), { -3, -10 }, true },
    { nn.MM(false, true), { { -3, 9 }, { 19, -10 } }, true },
    { nn.JoinTable(1), { A[1], A[2], B[1], B[2] }, true },
    { nn.JoinTable(1, 1), { { 1, -2, 3, 2, 1, -1 }, { 4, 5, -6, 1, 2, 4 } }, true },
    { nn.SelectTable(-1), B, true },
    { nn.Sequential(nn.ParallelTable(nn.Sum(2), nn.Max(2)), nn.CAddTable()), { 4, 7 }, true },
    { nn.Sequential(nn.MapTable(nn.SplitTable(1)), nn.FlattenTable(), nn.SelectTable(3)), B[1], true },
  }
  for i, case in ipairs(cases) do
    it(('%d: %s has the right values and gradient, and can be saved'):format(i, case[1]:label()), function()
      local layer, inputs = case[1]:double(), { gann.DoubleTensor(A), case[3] and gann.DoubleTensor(B) }
      assertClose(case[2], layer(case[3] and inputs or inputs[1]))
      assert.is_true(gann.gradcheck(layer, inputs))
      local path = os.tmpname()
      finally(function() os.remove(path) end)
      gann.save(path, layer)
      assertClose(case[2], gann.load(path)(unpack(inputs)))
    end)
  end

  it('reshape samples, and keep a batch of one', function()
    for _, case in ipairs {
      { nn.View(6), { 4, 2, 3 }, { 4, 6 } },
      { nn.View(6), { 1, 2, 3 }, { 1, 6 } },
      { nn.View(6), { 2, 3 }, { 6 } },
      { nn.View(-1, 2), { 4, 3 }, { 6, 2 } },
      { nn.View(-1):setNumInputDims(2), { 4, 2, 3 }, { 4, 6 } },
      { nn.View(-1):setNumInputDims(2), { 2, 3 }, { 6 } },
      { nn.Reshape(3, 2), { 5, 6 }, { 5, 3, 2 } },
      { nn.Reshape(3, 2), { 6 }, { 3, 2 } },
      { nn.Reshape(6, false), { 1, 6 }, { 6 } },
      { nn.Reshape(-1, true), { 2, 3, 2 }, { 2, 6 } },
      { nn.Flatten(), { 0, 2, 3 }, { 0, 6 } },
      { nn.Squeeze(), { 2, 1, 3, 1 }, { 2, 3 } },
      { nn.Squeeze(1, 2), { 1, 1, 3 }, { 1, 3 } },
      { nn.Unsqueeze(1, 1), { 2, 3 }, { 2, 1, 3 } },
      { nn.Replicate(4, -1), { 2, 3 }, { 2, 3, 4 } },
    } do
      assert.same(case[3], case[1](gann.zeros(case[2])):size())
    end
    assertClose({ 1, 4, -2, 5, 3, -6 }, nn.View(-1)(gann.Tensor(A):t()))
    assert.is_true(nn.Contiguous()(gann.Tensor(A):t()):isContiguous())
  end)

  it('refuse input that does not fit', function()
    local x = randn(2, 3)
    assertRaises(function() nn.View(4)(x) end, '2x3', 'samples of 4')
    assertRaises(function() nn.Reshape(2)(x) end, '2x3')
    assertRaises(function() nn.Squeeze(2)(x) end, 'not of size 1')
    assertRaises(function() nn.CAddTable() { randn(2, 1), randn(2) } end, '2x1 and 2')
    assertRaises(function() nn.CAddTable() {} end, 'one or more')
    assertRaises(function() nn.CSubTable() { x, x, x } end, 'list of 2')
    assertRaises(function() nn.SelectTable(3) { x, x } end, 'no entry 3')
    assertRaises(function() nn.ParallelTable(nn.Abs(), nn.Select(5, 1)) { x, x } end, 'layer 2 (nn.Select)')
    assertRaises(function() nn.Sum()({ x }) end, 'must be a tensor')
  end)
end)

describe('nn.LookupTable', function()
  it('adds up the gradients of a repeated index, but for the padding', function()
    local layer = withState(nn.LookupTable(3, 2, 3), { weight = { { 1, 2 }, { 3, 4 }, { 5, 6 } } })
    local indices = gann.LongTensor { { 2, 2 }, { 3, 1 } }
    assertClose({ { { 3, 4 }, { 3, 4 } }, { { 5, 6 }, { 1, 2 } } }, layer:forward(indices))
    layer:backward(indices, gann.ones(2, 2, 2))
    assertClose({ { 1, 1 }, { 2, 2 }, { 0, 0 } }, layer.gradWeight)
    assertClose(layer(indices), layer(indices:float()))
  end)

  it('refuses an index that names no row', function()
    assertRaises(function() nn.LookupTable(3, 2)(gann.LongTensor { 0 }) end, '0', '3')
    assertRaises(function() nn.LookupTable(3, 2)(gann.Tensor { 1.5 }) end, 'whole number')
  end)
end)
