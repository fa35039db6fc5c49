-- The passes on dense layers and convolutions: they drop zero and unused blades, and take in the work that follows.
local arguments = require 'gann.program.arguments'
local calls = require 'gann.program.calls'
local core = require 'gann.core'
local gann = require 'gann.namespace'
local size = require 'gann.program.size'

local C = core.C

local products = {}

local PRODUCTS = { dense = true, conv = true, conv_transpose = true }
local POOLS = { pool = true, global_pool = true }

local function bladesOf(product) return core.algebra_blades(product.args.algebra.constant) end

--- The steps after a product, with its closing rectifier as one of them.
---@param product program.Call
---@return table[]
function products.stepsOf(product)
  local fusion, steps = product.args.fusion or {}, {}
  for _, step in ipairs(fusion.after or {}) do
    if step.kind == C.GANN_STEP_NONE then break end
    steps[#steps + 1] = step
  end
  if fusion.rectify then
    steps[#steps + 1] = { kind = C.GANN_STEP_ACTIVATE, op = 'relu', alpha = fusion.negative_slope, beta = 0 }
  end
  return steps
end

--- What a listing calls a step.
---@param step table
---@return string
function products.nameOf(step)
  return step.kind == C.GANN_STEP_ADD and 'add' or step.kind == C.GANN_STEP_AFFINE and 'norm' or step.op
end

local function isReal(product, side) return (product.args.fusion or {})[side] end

-- The product that makes a value which has no other use.
local function soleProduct(value) return value.uses == 1 and value.call and PRODUCTS[value.call.name] and value.call end

-- The product again, with some of its fusion and its arguments changed. It runs in the place of `call`.
local function refit(call, product, fusion, changes, shape)
  local args = calls.with(product.args, changes or {})
  args.fusion = calls.with(args.fusion or { rectify = false }, fusion)
  return calls.add(call, product.name, args, product.results[1], shape)
end

-- Whether a call works on each row of x apart, and so on each blade.
local function keepsRows(call)
  local args, name = call.args, call.name
  if POOLS[name] then return args.pooling.kind ~= C.GANN_POOL_MODULUS end
  return name == 'unary' or name == 'reshape' and args.x.shape[1] == call.results[1].shape[1]
    or name == 'softmax' and args.axis > 0
end

-- Such a call again, on the real blade alone.
local function onRealBlade(origin, call, real)
  local args, shape = calls.with(call.args, { x = real }), size.with(call.results[1].shape, 1, real.shape[1])
  args.pooling = args.pooling and calls.with(args.pooling, { blades = 1 })
  args.shape = args.shape and size.with(args.shape, 1, real.shape[1])
  return calls.add(origin, call.name, args, real, shape)
end

-- The real blade of a value whose other blades are known to be zeros.
local function liftedFrom(origin, value, blades)
  local call = value.call
  if not call then return nil end
  local args = call.args
  if call.name == 'pad' then
    local x = args.x
    local isLift = args.mode == C.GANN_PAD_ZEROS
      and size.sameShape(value.shape, size.with(x.shape, 1, x.shape[1] * blades))
    for _, margin in ipairs(args.before) do isLift = isLift and margin == 0 end
    return isLift and x or nil
  end
  local keepsZeros = keepsRows(call) and call.name ~= 'softmax' and (call.name ~= 'unary' or args.op == 'relu')
  local real = keepsZeros and liftedFrom(origin, args.x, blades)
  return real and onRealBlade(origin, call, real) or nil
end

-- The first `rows` rows of a value, if a product can make them as its real blade.
local function realPartOf(origin, value, rows)
  local call = value.uses == 1 and value.call
  if not call then return nil end
  if PRODUCTS[call.name] then
    local fits = call.name ~= 'conv_transpose' and not isReal(call, 'real_output') and #products.stepsOf(call) == 0
      and rows * bladesOf(call) == value.shape[1]
    return fits and refit(origin, call, { real_output = true }, {}, size.with(value.shape, 1, rows)) or nil
  end
  local real = keepsRows(call) and realPartOf(origin, call.args.x, rows)
  return real and onRealBlade(origin, call, real) or nil
end

local function dropBlades(call)
  local args = call.args
  if call.name == 'narrow' and args.axis == 0 and args.start == 0 then return realPartOf(call, args.x, args.length) end
  if call.name ~= 'dense' and call.name ~= 'conv' or bladesOf(call) == 1 or isReal(call, 'real_input') then
    return nil
  end
  local real = liftedFrom(call, args.x, bladesOf(call))
  return real and refit(call, call, { real_input = true }, { x = real })
end

--- A batch norm in evaluate mode, less its rectifier, as y[k] = the sum over j of map[k, j] x[j], plus shift[k], for
--- each channel. The norm itself gives them, from the units and from zeros. Nil unless its tensors are constant.
---@param norm program.Call
---@return gann.Tensor? map (blades, blades, channels)
---@return gann.Tensor? shift (blades, channels)
function products.affineMapOf(norm)
  local args = norm.args
  for _, name in ipairs { 'gamma', 'beta', 'running_mean', 'running_spread' } do
    if args[name] and not args[name].constant then return nil end
  end
  local mean, blades = args.running_mean.constant, args.options.blades
  local channels = mean:size(-1)
  local probe = { gamma = args.gamma, running_spread = args.running_spread }
  probe.options = calls.with(args.options, { negative_slope = 1 })

  local units = gann.eye(blades):typeAs(mean):view(-1, 1):expand(blades * blades, channels)
  local map = arguments.call('batch_norm', calls.with(probe, { x = units, running_mean = mean:new(mean:size()) }))
  local zeros = mean:new(blades, channels)
  local shift = arguments.call('batch_norm', calls.with(probe, { x = zeros, running_mean = mean, beta = args.beta }))
  return map:view(blades, blades, channels), shift
end

-- map x, for x of (blades, channels, any).
local function mixed(map, x) return gann.cmul(map:double():unsqueeze(4), x:double():unsqueeze(1)):sum(2):squeeze(2) end

-- With one blade in x, each blade of y comes from that blade of the weight, so any map of y is a map of the weight.
local function foldIntoWeight(call, product, map, shift)
  local args, blades, channels = product.args, map:size(1), map:size(3)
  local weight = args.weight.constant
  local folded
  if product.name == 'conv_transpose' then
    local groups = args.options.groups
    local grouped = weight:view(groups, weight:size(-2 - args.options.axes) / groups, channels / groups, -1)
    folded = gann.cmul(grouped, map:view(groups, 1, -1, 1))
  else
    folded = mixed(map, weight:view(blades, channels, -1))
  end
  local bias = shift:double()
  if args.bias then bias = bias + mixed(map, args.bias.constant:view(blades, channels, 1)):view(blades, channels) end
  return refit(call, product, {},
    { weight = calls.constant(folded:typeAs(weight):viewAs(weight)), bias = calls.constant(bias:typeAs(weight)) })
end

local function withStep(call, value, step)
  local product = soleProduct(value)
  local steps = product and products.stepsOf(product)
  if not steps or #steps >= C.GANN_MAX_STEPS then return nil end
  steps[#steps + 1] = step
  return refit(call, product, { after = steps, rectify = false })
end

-- The operand of an affine step: each blade's factors, for all the blades or for itself alone, and then its shift.
local function affineStep(map, shift, mixes)
  local factors = mixes and map or gann.einsum('kkc->kc', map):unsqueeze(2)
  local operand = gann.cat({ factors, shift:unsqueeze(2) }, 2):contiguous()
  return { kind = C.GANN_STEP_AFFINE, operand = calls.constant(operand) }
end

local function foldNorm(call)
  local product = call.name == 'batch_norm' and soleProduct(call.args.x)
  if not product or isReal(product, 'real_output') then return nil end
  local args, options, blades = product.args, call.args.options, bladesOf(product)
  local hasChannelsLast = product.name == 'dense' or args.options.channels_last
  local fits = options.blades == blades and options.negative_slope == 1 and not call.args.pooling
    and (options.channels_last == hasChannelsLast or #call.args.x.shape == 2)
  if not fits then return nil end
  local map, shift = products.affineMapOf(call)
  if not (map and shift) then return nil end

  local isConstant = args.weight.constant and (not args.bias or args.bias.constant)
  if isConstant and #products.stepsOf(product) == 0 and (blades == 1 or isReal(product, 'real_input')) then
    return foldIntoWeight(call, product, map, shift)
  end
  return withStep(call, call.args.x, affineStep(map, shift, options.whiten and blades > 1))
end

local function takeStep(call)
  local args = call.args
  if call.name == 'unary' then
    return withStep(call, args.x, { kind = C.GANN_STEP_ACTIVATE, op = args.op, alpha = args.alpha, beta = args.beta })
  end
  if call.name ~= 'binary' or args.op ~= 'add' or args.alpha ~= 1 or not size.sameShape(args.a.shape, args.b.shape) then
    return nil
  end
  -- The product that runs last takes the sum, so that neither runs later than it did.
  local a, b = args.a, args.b
  if a.call and b.call and a.call.position < b.call.position then a, b = b, a end
  return withStep(call, a, { kind = C.GANN_STEP_ADD, operand = b })
    or withStep(call, b, { kind = C.GANN_STEP_ADD, operand = a })
end

-- A convolution reads the two parts of a cat along its channels where they lie.
local function takeCat(call)
  local x, options = call.args.x, call.args.options
  local cat = call.name == 'conv' and x.uses == 1 and x.call and x.call.name == 'cat' and x.call.args
  if not cat or #cat.parts ~= 2 or cat.axis ~= (options.channels_last and options.axes + 1 or 1) then return nil end
  return refit(call, call, { joined = cat.parts[2] }, { x = cat.parts[1] })
end

-- A norm that follows no product still takes a rectifier and a pool.
local function extendNorm(call)
  local x = call.args.x
  local norm = x and x.uses == 1 and x.call and x.call.name == 'batch_norm' and x.call.args
  if not norm or norm.pooling then return nil end
  if call.name == 'pool' then
    return calls.add(call, 'batch_norm', calls.with(norm, { pooling = call.args.pooling }), call.results[1])
  end
  if call.name ~= 'unary' or call.args.op ~= 'relu' or norm.options.negative_slope ~= 1 then return nil end
  local options = calls.with(norm.options, { negative_slope = call.args.alpha })
  return calls.add(call, 'batch_norm', calls.with(norm, { options = options }), x)
end

--- Skips the products with blades that are zero, or that nothing reads.
---@param program program.Program
function products.dropBlades(program) calls.rewrite(program, dropBlades) end

--- Folds norms into products, and gives those their activations, sums and joined inputs.
---@param program program.Program
function products.fuse(program)
  calls.rewrite(program, function(call)
    return foldNorm(call) or takeStep(call) or takeCat(call) or extendNorm(call)
  end)
end

return products
