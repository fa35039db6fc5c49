-- Packed weights are cached between forwards, and never outlive a change.
local gann = require 'gann'
local optim = require 'gann.optim'
local upstride = require 'gann.upstride'

local H = upstride.type2

local LAYERS = {
  ['Winograd tiles'] = function() return H.Conv2D(16, 3), gann.randn(4, 16, 10, 10) end,
  ['windows'] = function() return H.Conv2D(16, 3, { strides = 2 }), gann.randn(4, 16, 17, 17) end,
  ['a halved kernel'] = function() return upstride.type0.Conv2D(48, 7), gann.randn(2, 17, 22, 22) end,
  ['folded blades'] = function() return H.Conv2D(4, 3), gann.randn(4, 4, 16, 16) end,
  ['merged groups'] = function() return upstride.type0.Conv2D(16, 3, { groups = 4 }), gann.randn(1, 16, 9, 9) end,
  ['a depthwise layer'] = function() return H.DepthwiseConv2D(3), gann.randn(4, 16, 6, 6) end,
  ['a transpose'] = function() return H.Conv2DTranspose(16, 2, { strides = 2 }), gann.randn(4, 16, 12, 12) end,
}

local WRITES = {
  function(layer) layer.weight:mul(2) end,
  function(layer) layer.weight:select(1, 1):narrow(1, 2, 1):fill(3) end,
  function(layer) layer.weight:detach():normal() end,
  function(layer) layer.weight:copy(gann.randn(layer.weight:size())) end,
  function(layer) layer:getParameters():add(1) end,
  function(layer, x)
    local optimizer = optim.Adam(layer, { lr = 0.1 })
    layer(x):sum():backward()
    optimizer:step()
  end,
}

local settledBytes = require('tests.support').settledBytes

describe('the cache of packed weights', function()
  for name, make in pairs(LAYERS) do
    it('follows each write to ' .. name, function()
      local layer, x = make()
      for _, write in ipairs(WRITES) do
        for _ = 1, 3 do gann.predict(layer, x) end
        write(layer, x)
        for _ = 1, 3 do assert.is_true(gann.predict(layer:clone(), x):equal(gann.predict(layer, x))) end
      end
    end)
  end

  it('holds memory only between a second forward and the end of the layer', function()
    require('tests.support').emptyCache()
    local start = settledBytes()
    local function serve()
      local layer, x = LAYERS['Winograd tiles']()
      gann.predict(layer, x)
      local once = settledBytes()
      gann.predict(layer, x)
      assert.is_true(settledBytes() - once > 4 * layer.weight:nElement())
    end
    serve()
    assert.equal(start, settledBytes())
  end)
end)
