-- Times whitening against BatchNormalization on the same tensor: forward and backward, in training.
-- Usage: gann bench/whitening.lua
local gann = require 'gann'
local upstride = require 'gann.upstride'

local BATCH, ROUNDS = 64, 15

local function seconds(norm, x, gradOutput)
  local start = gann.clock()
  norm:forward(x)
  norm:backward(x, gradOutput)
  return gann.clock() - start
end

local function median(values)
  table.sort(values)
  return values[math.ceil(#values / 2)]
end

-- As a convolution leaves it: channels-last in memory.
local function image(blades, channels, size)
  return gann.rand(blades * BATCH, size, size, channels):permute(1, 4, 2, 3)
end

local function compare(name, layers, channels, size)
  local x, gradOutput = image(layers.algebra.size, channels, size), image(layers.algebra.size, channels, size)
  local norms, times = { layers.BatchNormalization(), layers.Whitening() }, { {}, {} }
  for round = 1, ROUNDS do -- in turn, so that both meet the same noise
    for i, norm in ipairs(norms) do times[i][round] = gann.scope(seconds, norm, x, gradOutput) end
  end
  local plain, whitening = median(times[1]), median(times[2])
  print(('%-10s %8d %5d %13.2f %12.2f %5.2f'):format(name, channels, size, 1e3 * plain, 1e3 * whitening,
    whitening / plain))
end

print(('%-10s %8s %5s %13s %12s %5s'):format('algebra', 'channels', 'image', 'batch norm ms', 'whitening ms', 'ratio'))
for i, name in ipairs { 'complex', 'quaternion', 'Cl(3,0)' } do
  local layers = upstride['type' .. i]
  for _, shape in ipairs { { 64, 32 }, { 128, 16 }, { 256, 8 }, { 24, 28 } } do
    gann.scope(compare, name, layers, shape[1] / layers.algebra.size, shape[2])
  end
end
