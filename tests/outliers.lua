-- Runs linear layers on data that has a no-data value, for the specs of both back ends.
local gann = require 'gann'

local outliers = {}

local MARKS = { 0 / 0, math.huge, 1e20, -9999 }

--- Functions that each run the layer forwards and backwards on a device, with one mark in the input or in the
--- output's gradient. The weight has a blade of zeros, which keeps one blade of the
--- results clear of the mark.
function outliers.trials(layers, name, arguments, shape)
  local blades, trials = layers.algebra.size, {}
  for n = 1, 2 * #MARKS do
    trials[n] = function(device)
      gann.manualSeed(n)
      local layer, x = layers[name](unpack(arguments)), gann.randn(blades * shape[1], unpack(shape, 2))
      local size = gann.noGrad(function() return layer(x):size() end)
      local grad = gann.randn(size)
      if blades > 1 then gann.noGrad(function() layer.weight[blades]:zero() end) end
      local flat = (n % 2 == 0 and x or grad):view(-1)
      flat[n % 4 < 2 and flat:size(1) or gann.randperm(flat:size(1))[1]] = MARKS[math.ceil(n / 2)]
      layer, x, grad = layer:to(nil, device), x:to(nil, device), grad:to(nil, device)
      local output = layer:forward(x):detach()
      return { output = output, gradInput = layer:backward(x, grad), gradWeight = layer.weight:grad() }
    end
  end
  return trials
end

--- Asserts that tables of tensors agree, each element to within its own size.
function outliers.assertAlike(expected, actual, where)
  for name, tensor in pairs(expected) do
    local got = actual[name]:cpu():contiguous():view(-1):totable()
    for i, a in ipairs(tensor:contiguous():view(-1):totable()) do
      local b = got[i]
      if not (a == b or (a ~= a and b ~= b) or math.abs(a - b) <= 2e-4 * math.max(1, math.min(math.abs(a), 1e30))) then
        error(('%s (%s): element %d is %g, not %g'):format(name, where, i, b, a), 2)
      end
    end
  end
end

return outliers
