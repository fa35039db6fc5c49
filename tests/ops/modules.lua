-- The layers that need no case for an operation's sake, several to a case.
local cases = require 'tests.cases'
local gann = require 'gann'
local nn = require 'gann.nn'
local upstride = require 'gann.upstride'

local complex = upstride.type1
local normal, positive = cases.normal, cases.positive

-- A norm whose running statistics are those of one correlated batch.
local function evaluating(norm)
  norm.momentum = 0
  norm(gann.range(1, 96):pow(2):sin():view(48, 2):cumsum(1))
  return norm:evaluate()
end

-- `make` returns layers that run one after another.
local function chain(input, make)
  return { false, input, layer = function() return nn.Sequential(make()) end }
end

-- `make` returns layers that all get the input. Their results are joined into one row.
local function sideBySide(input, make)
  local function joined(layers, x)
    local rows = {}
    for i, output in ipairs(layers(x)) do rows[i] = output:contiguous():view(-1) end
    return gann.cat(rows, 1)
  end
  return { joined, input, layer = function() return nn.ConcatTable(make()) end }
end

local function ofPair(layer) return nn.Sequential(nn.ConcatTable(nn.Identity(), nn.Sigmoid()), layer) end

local function pools(axes)
  local list = {}
  for kind in ('Max Average Modulus GlobalMax GlobalAverage AdaptiveMax AdaptiveAverage'):gmatch('%a+') do
    local Class = complex[('%sPooling%dD'):format(kind, axes)]
    list[#list + 1] = kind:find('Global') and Class() or Class(2)
  end
  return unpack(list)
end

return {
  functions = sideBySide(positive('a', 3), function()
    return nn.Abs(), nn.AddConstant(2), nn.Clamp(0, 1), nn.Exp(), nn.Log(), nn.Power(3), nn.Sqrt(), nn.Square(),
      nn.Tanh(), nn.CAdd(3), nn.CMul(3), nn.Normalize(2), nn.Dropout()
  end),
  shapes = chain(normal('a', 2, 3), function()
    return nn.Transpose { 2, 3 }, nn.Contiguous(), nn.Flatten(), nn.Reshape(2, 3, true), nn.Unsqueeze(2), nn.Squeeze(2),
      nn.Narrow(3, 2, 2), nn.Replicate(2, 2), nn.Select(3, 1), nn.View(-1)
  end),
  reductions = sideBySide(normal('a', 'b'), function() return nn.Max(2), nn.Min(1), nn.Mean(2), nn.Sum(1) end),
  pairs = sideBySide(positive('a', 'b'), function()
    return ofPair(nn.CAveTable()), ofPair(nn.CDivTable()), ofPair(nn.CMaxTable()), ofPair(nn.CMinTable()),
      ofPair(nn.CMulTable()), ofPair(nn.CSubTable()), ofPair(nn.DotProduct()), ofPair(nn.MM(true))
  end),
  tables = chain(normal('a', 3), function()
    return nn.Concat(2, nn.Tanh(), nn.Identity()), nn.SplitTable(2), nn.NarrowTable(3, 2),
      nn.ParallelTable(nn.Tanh(), nn.Identity()), nn.MapTable(nn.Sigmoid()),
      nn.ConcatTable(nn.Identity(), nn.SelectTable(1)), nn.FlattenTable(), nn.JoinTable(1)
  end),
  LookupTable = chain(cases.indices(4, 'a', 'b'), function() return nn.LookupTable(4, 3) end),
  sequences = chain(normal(2, 5, 2), function() return nn.TemporalConvolution(2, 3, 2), nn.TemporalMaxPooling(2) end),
  images = chain(normal(1, 1, 'a', 3), function()
    return nn.SpatialReplicationPadding(1, 0, 1, 1), nn.SpatialConvolution(1, 2, 2, 2), nn.SpatialDropout(0.2),
      nn.SpatialDilatedConvolution(2, 1, 1, 2, 1, 1, 0, 0, 1, 2), nn.SpatialFullConvolution(1, 1, 2, 1),
      nn.SpatialUpSamplingNearest(2)
  end),
  volumes = chain(normal(1, 1, 3, 3, 3), function()
    return nn.VolumetricConvolution(1, 2, 2, 2, 2), nn.VolumetricFullConvolution(2, 1, 2, 2, 2),
      nn.VolumetricMaxPooling(2, 1, 1), nn.VolumetricAveragePooling(1, 2, 2)
  end),
  ['real norms'] = sideBySide(normal(4, 2, 'a', 2), function()
    return nn.SpatialBatchNormalization(2), nn.Sequential(nn.Mean(4), nn.Mean(3), nn.BatchNormalization(2))
  end),
  whitening = sideBySide(normal(8, 2, 'a', 3), function()
    return complex.Whitening(), complex.BatchNormalizationC(), upstride.type2.BatchNormalizationH()
  end),
  ['norms of running statistics'] = sideBySide(normal(8, 2, 'a', 3), function()
    return evaluating(complex.BatchNormalization()), evaluating(complex.Whitening()),
      evaluating(upstride.type2.Whitening())
  end),
  ['norms with fused steps'] = sideBySide(normal(4, 2, 4, 5), function()
    return nn.Sequential(complex.BatchNormalization(), nn.LeakyReLU(0.2), complex.MaxPooling2D { 2, 1 }),
      nn.Sequential(nn.ConcatTable(nn.Sigmoid(), nn.SpatialBatchNormalization(2)), nn.CAddTable(), nn.Tanh())
  end),
  ['pools of one axis'] = sideBySide(normal(2, 'a', 5), function() return pools(1) end),
  ['pools of two axes'] = sideBySide(normal(2, 'a', 3, 4), function() return pools(2) end),
  ['pools of three axes'] = sideBySide(normal(2, 1, 2, 3, 4), function() return pools(3) end),
  ['layers of multivectors'] = chain(normal(2, 1, 2, 2), function()
    return complex.ZeroPadding2D(1), complex.SeparableConv2D(2, 2), complex.LeakyReLU(0.2),
      complex.SpatialDropout2D(0.2), complex.Flatten(), complex.Reshape { 2, 9 },
      nn.ConcatTable(complex.Activation('tanh'), complex.ReLU()),
      nn.ConcatTable(complex.Add(), nn.SelectTable(1)), complex.Concatenate()
  end),
}
