-- The ONNX forms of elementwise functions.
local blades = require 'gann.program.onnx.blades'
local size = require 'gann.program.size'

local elementwise = { forms = {} }
local forms = elementwise.forms

local function isFloating(x) return x.dtype:find('float') ~= nil end

-- log(u) x / (u - 1) undoes the rounding of u = 1 + x.
local function log1p(x)
  local u = x + 1
  local log = u:apply('Log')
  return u:is('Equal', 1):choose(x, x:apply('Abs'):is('Less', 1):choose(log * x / (u - 1), log))
end
elementwise.log1p = log1p

local function truncated(x, offset)
  return isFloating(x) and x:apply('Sign') * (x:apply('Abs') + offset):apply('Floor') or x
end

local function clamp(x, low, high)
  if low ~= -math.huge and (x.dtype ~= 'uint8' or low > 0) then x = x:apply('Max', low) end
  return high ~= math.huge and (x.dtype ~= 'uint8' or high < 255) and x:apply('Min', high) or x
end

local UNARY = {
  clamp = clamp,
  log1p = log1p,
  floor = function(x) return isFloating(x) and x:apply('Floor') or x end,
  ceil = function(x) return isFloating(x) and x:apply('Ceil') or x end,
  round = function(x) return truncated(x, 0.5) end,
  trunc = function(x) return truncated(x, 0) end,
  pow = function(x, exponent) return x:apply('Pow', exponent) end,
  rsqrt = function(x) return x:apply('Sqrt'):apply('Reciprocal') end,
  silu = function(x) return x * x:apply('Sigmoid') end,
  gelu = function(x) return x * ((x / math.sqrt(2)):apply('Erf') + 1) * 0.5 end,
  softplus = function(x, sharpness) return (x * sharpness):apply('Softplus') / sharpness end,
  elu = function(x, alpha, scale) return x.graph:node('Elu', { x }, { alpha = { float = alpha } }) * scale end,
}

function UNARY.relu(x, slope)
  return slope == 0 and x:apply('Relu') or x.graph:node('LeakyRelu', { x }, { alpha = { float = slope } })
end

function UNARY.threshold(x, threshold, value) return x:is('LessOrEqual', threshold):choose(value, x) end

function UNARY.expm1(x)
  local half = (x / 2):apply('Tanh')
  return x:apply('Abs'):is('Less', 1):choose(2 * half / (1 - half), x:apply('Exp') - 1)
end

local SAME_IN_ONNX = 'Neg Abs Sign Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Erf Sigmoid Softsign'
for operator in SAME_IN_ONNX:gmatch('%a+') do
  UNARY[operator:lower()] = function(x) return x:apply(operator) end
end

--- A unary function, as a call or a product's step gives it.
---@param x onnx.Term
---@param args {op: string, alpha: number, beta: number}
---@return onnx.Term
function elementwise.unary(x, args)
  if not UNARY[args.op] then x.graph:refuse() end
  if size.varies(args.alpha) or size.varies(args.beta) then x.graph:refuse('with the batch size as a factor') end
  return UNARY[args.op](x, args.alpha, args.beta)
end

function forms.unary(graph, args, result)
  local x = graph:of(args.x)
  if not x.merged then return elementwise.unary(x, args) end
  return blades.stack(elementwise.unary(x.merged.term, args), result.shape, x.merged.blades, x.merged.axis)
end

local BINARY = {
  add = function(a, b, alpha) return alpha == 1 and a + b or alpha == -1 and a - b or a + b * alpha end,
  remainder = function(a, b) return isFloating(a) and a - (a / b):apply('Floor') * b or a:apply('Mod', b) end,
  mask = function(a, b) return b:is('Equal', 0):choose(0, a) end,
  leak = function(a, b) return a:is('Greater', 0):choose(a, a * b) end,
  ne = function(a, b) return a:is('Equal', b):apply('Not') end,
}

function BINARY.atan2(y, x)
  local angle = y:is('Equal', 0):choose(0, (y / x):apply('Atan'))
  return x:is('Less', 0):choose(y:is('Less', 0):choose(angle - math.pi, angle + math.pi), angle)
end

for name, operator in pairs { cmul = 'Mul', cdiv = 'Div', cmax = 'Max', cmin = 'Min', cpow = 'Pow' } do
  BINARY[name] = function(a, b) return a:apply(operator, b) end
end
for name, operator in pairs { eq = 'Equal', lt = 'Less', le = 'LessOrEqual', gt = 'Greater', ge = 'GreaterOrEqual' } do
  BINARY[name] = function(a, b) return a:is(operator, b) end
end

function forms.binary(graph, args, result)
  local function combine(a, b)
    if a.dtype == 'uint8' then a, b = a:cast('int64'), b:cast('int64') end -- few runtimes compute on bytes
    return (BINARY[args.op] or graph:refuse())(a, b, args.alpha):cast(result.dtype)
  end
  local a, b = graph:of(args.a), graph:of(args.b)
  local merged = size.sameShape(args.a.shape, args.b.shape) and (a.merged or b.merged)
  if not merged then return combine(a, b) end
  local count, axis = merged.blades, merged.axis
  local combined = combine(blades.merge(graph, args.a, count, axis), blades.merge(graph, args.b, count, axis))
  return blades.stack(combined, result.shape, count, axis)
end

function forms.scale(graph, args) return graph:of(args.x) * args.factor end
function forms.where(graph, args) return graph:of(args.mask):cast('bool'):choose(graph:of(args.a), graph:of(args.b)) end

function forms.convert(graph, args, result)
  local x = graph:of(args.x)
  return (result.dtype == 'uint8' and x:cast('int64') or x):cast(result.dtype)
end

return elementwise
