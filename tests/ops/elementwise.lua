local cases = require 'tests.cases'
local core = require 'gann.core'
local gann = require 'gann'
local nn = require 'gann.nn'

local normal, positive = cases.normal, cases.positive

local list = {
  pow = { function(x) return x ^ 3 + x ^ 2 + x ^ 1 + x ^ 0 end, normal('a', 'b') },
  ['a fractional power'] = { function(x) return x ^ -1.5 end, positive('a', 'b') },
  clamp = { function(x) return gann.clamp(x, -0.5, 0.5) end, normal('a', 'b') },
  ['add with a factor'] = { function(x, y) return gann.add(x, -2.5, y) end, normal('a', 'b'), normal('a', 'b') },
  where = { gann.where, cases.mask('a', 1), normal('a', 'b'), normal('b') },
  ['the slope of lgamma'] = {
    function(x) return core.unary(core.C.GANN_POLYGAMMA, x, 0, 0) + core.unary(core.C.GANN_POLYGAMMA, -x, 1, 0) end,
    positive('a', 'b'),
  },
  maskedFill = { function(x, mask) return x:clone():maskedFill(mask, 2) end, normal('a', 'b'), cases.mask('a', 'b') },
  ['chains in place'] = {
    function(x, y) return x:clone():cmul(y):exp():add(2, y):tanh():addcmul(x, y) end, normal('a', 'b'),
    normal('a', 'b'),
  },
  addcmul = { gann.addcmul, normal('a', 'b'), normal('a', 'b'), normal('b') },
  addcdiv = { gann.addcdiv, normal(1, 'b'), normal('a', 'b'), positive('a', 'b') },
  ['squaring in place'] = { function(x) local z = x:clone() return z:cmul(z) end, normal('a', 'b') },
}

for name in ([[neg abs sign floor ceil round trunc exp expm1 sin cos atan sinh cosh tanh erf sigmoid]]):gmatch('%w+') do
  list[name] = { gann[name], normal('a', 'b') }
end

for name in ('sqrt rsqrt log log1p tan asin acos lgamma'):gmatch('%w+') do
  list[name] = { gann[name], positive('a', 'b') }
end

for name in ('add csub cmul cdiv remainder cmax cmin cpow atan2 eq ne lt le gt ge'):gmatch('%w+') do
  list[name] = { gann[name], positive('a', 1, 'c'), positive(1, 'b', 1) }
end

for name in ([[ReLU ReLU6 LeakyReLU PReLU HardTanh LogSigmoid SoftSign SoftPlus
  SiLU GELU ELU SELU Threshold]]):gmatch('%w+') do
  list['nn.' .. name] = { function(layer, x) return layer(x * 3) end, normal('a', 'b'),
    layer = function() return nn[name]() end }
end

return list
