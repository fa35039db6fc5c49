local cases = require 'tests.cases'
local gann = require 'gann'
local nn = require 'gann.nn'

local indices, normal, positive = cases.indices, cases.normal, cases.positive

local list = {}

for _, name in ipairs { 'SoftMax', 'LogSoftMax' } do
  list[name] = { false, normal('a', 'b'), layer = function() return nn[name]() end }
  list[name .. ' across channels'] = { false, normal('a', 'b', 3), layer = function() return nn[name](2) end }
end

local function rowWeights(x) return x:detach():select(2, 1):clone():fill(2):cumsum(1):add(-2) end -- the first is 0

for name, input in pairs {
  MSE = normal, Abs = normal, SmoothL1 = normal, BCE = positive, BCEWithLogits = normal,
} do
  local Criterion = nn[name .. 'Criterion']
  list[name] = { function(x, target) return Criterion()(x, target) end, input('a', 'b'), positive('a', 'b') }
  list[name .. ' with weights'] = {
    function(x, target) return Criterion()(x, target, rowWeights(x)) end, input('a', 'b'), positive('a', 'b'),
  }
end

for name, isPair in pairs { Margin = false, HingeEmbedding = false, MarginRanking = true, CosineEmbedding = true } do
  local function loss(x, y, weights)
    local signs = gann.sign(name == 'CosineEmbedding' and y:select(2, 1) or y):detach()
    return nn[name .. 'Criterion'](0.3)(isPair and { x, y } or x + y, signs, weights)
  end
  list[name] = { loss, normal('a', 3), normal('a', 3) }
  list[name .. ' with weights'] = {
    function(x, y) return loss(x, y, rowWeights(x)) end, normal('a', 3), normal('a', 3),
  }
end

for _, name in ipairs { 'CrossEntropy', 'ClassNLL' } do
  local Criterion = nn[name .. 'Criterion']
  list[name] = { function(x, labels) return Criterion()(x, labels) end, normal('a', 'b'), indices('b', 'a') }
  list[name .. ' with every option'] = {
    function(x, labels)
      local criterion = Criterion { weights = x:detach():new(4):fill(1):cumsum(1), label_smoothing = 0.2,
        ignore_index = 2 }
      return criterion(x, labels, rowWeights(x:select(3, 1)))
    end, normal('a', 4, 'b'), indices(4, 'a', 'b'),
  }
end

return list
