-- For each of Torch7's layers and criteria, a function that makes gann's from its fields. The converter then gives that
-- layer the file's tensors. Sizes are checked against those tensors first, so a constructor allocates no more.
local check = require 'gann.check'
local errors = require 'gann.errors'
local nn = require 'gann.nn'

---@type table<string, fun(f: table, converter: gann.t7.Converter, isCudnn: boolean): any>
local layers = { gModule = require 'gann.io.t7.graph' }

-- The named fields, in their order.
local function valuesOf(f, names)
  local values, count = {}, 0
  for name in names:gmatch('%S+') do values[count + 1], count = f[name], count + 1 end
  return unpack(values, 1, count)
end

-- The classes whose constructors take just these fields.
for fields, names in pairs {
  [''] = [[Abs CAddTable CAveTable CDivTable CMaxTable CMinTable CMulTable CSubTable Contiguous DotProduct Exp
    FlattenTable Identity Log LogSigmoid ReLU ReLU6 Sigmoid SoftSign Sqrt Square Tanh]],
  ['alpha'] = 'ELU',
  ['beta'] = 'SoftPlus',
  ['constant_scalar'] = 'AddConstant MulConstant',
  ['dim numInputDims'] = 'Squeeze',
  ['dimension index'] = 'Select',
  ['dimension nInputDims'] = 'JoinTable Max Mean Min SplitTable',
  ['dimension nInputDims sizeAverage squeeze'] = 'Sum',
  ['index'] = 'SelectTable',
  ['kW dW'] = 'TemporalMaxPooling',
  ['margin sizeAverage'] = 'CosineEmbeddingCriterion HingeEmbeddingCriterion MarginCriterion MarginRankingCriterion',
  ['min_val max_val'] = 'Clamp HardTanh',
  ['negval'] = 'LeakyReLU',
  ['nfeatures dim ndim'] = 'Replicate',
  ['offset length'] = 'NarrowTable',
  ['p stochastic_inference'] = 'SpatialDropout',
  ['pad_l pad_r pad_t pad_b'] = 'SpatialReflectionPadding SpatialReplicationPadding SpatialZeroPadding',
  ['pos numInputDims'] = 'Unsqueeze',
  ['pow'] = 'Power',
  ['scale_factor'] = 'SpatialUpSamplingNearest',
  ['sizeAverage'] = 'AbsCriterion DistKLDivCriterion MSECriterion SmoothL1Criterion',
  ['threshold val'] = 'Threshold',
  ['transA transB'] = 'MM',
  ['W H'] = 'SpatialAdaptiveAveragePooling SpatialAdaptiveMaxPooling',
  ['weights sizeAverage'] = 'BCECriterion',
} do
  for name in names:gmatch('%S+') do layers[name] = function(f) return nn[name](valuesOf(f, fields)) end end
end

-- Containers

local function holding(container, modules, converter)
  local children = {}
  for i, module in ipairs(converter:list('modules', modules)) do children[i] = converter:child(module) end
  container:restore(children)
  return container
end

for name in ('ConcatTable ParallelTable Sequential'):gmatch('%S+') do
  layers[name] = function(f, converter) return holding(nn[name](), f.modules, converter) end
end

function layers.Concat(f, converter) return holding(nn.Concat(f.dimension), f.modules, converter) end
layers.DepthConcat = layers.Concat

function layers.Parallel(f, converter)
  local parts = holding(nn.ParallelTable(), f.modules, converter)
  return nn.Sequential(nn.SplitTable(f.inputDimension), parts, nn.JoinTable(f.outputDimension))
end

-- These hold copies of one layer.
function layers.MapTable(f, converter)
  return holding(nn.MapTable(), { converter:list('modules', f.modules)[1] }, converter)
end
function layers.DataParallelTable(f, converter)
  return holding(nn.Sequential(), { converter:list('modules', f.modules)[1] }, converter)
end

-- Layers with weights

local function sizesOf(f, name) return check.tensor(name, f[name]):size() end

function layers.Linear(f) return nn.Linear(sizesOf(f, 'weight')[2], f.weight:size(1)) end
layers.LinearNoBias = layers.Linear

function layers.LookupTable(f)
  errors.check(not f.maxNorm, 'gann has no maxNorm')
  return nn.LookupTable(sizesOf(f, 'weight')[1], f.weight:size(2), f.paddingValue)
end

function layers.CMul(f) return nn.CMul(sizesOf(f, 'weight')) end
function layers.CAdd(f) return nn.CAdd(sizesOf(f, 'bias')) end
function layers.PReLU(f) return nn.PReLU(sizesOf(f, 'weight')[1]) end
layers.Mul, layers.Add = layers.CMul, layers.CAdd

-- The weight has as many values as the product of the `sizes`, which lead the constructor's arguments.
local function convolution(name, sizes, others)
  return function(f)
    errors.check((f.groups or 1) == 1, "gann's %s has no groups", name)
    local count = 1
    for size in sizes:gmatch('%S+') do count = count * check.integer(size, f[size], 1) end
    errors.check(check.tensor('weight', f.weight):nElement() == count, 'a weight of %s does not suit its sizes',
      f.weight:size())
    local known = setmetatable({ padW = f.padding or f.padW, padH = f.padding or f.padH }, { __index = f })
    return nn[name](valuesOf(known, sizes .. ' ' .. others))
  end
end

local PLANES, VOLUMES = 'nInputPlane nOutputPlane kW kH', 'nInputPlane nOutputPlane kT kW kH'
for name, arguments in pairs {
  TemporalConvolution = { 'inputFrameSize outputFrameSize kW', 'dW' },
  SpatialConvolution = { PLANES, 'dW dH padW padH' },
  SpatialDilatedConvolution = { PLANES, 'dW dH padW padH dilationW dilationH' },
  SpatialFullConvolution = { PLANES, 'dW dH padW padH adjW adjH' },
  VolumetricConvolution = { VOLUMES, 'dT dW dH padT padW padH' },
  VolumetricFullConvolution = { VOLUMES, 'dT dW dH padT padW padH adjT adjW adjH' },
} do
  layers[name] = convolution(name, unpack(arguments))
end
layers.SpatialConvolutionMM = layers.SpatialConvolution

for name in ('BatchNormalization SpatialBatchNormalization'):gmatch('%S+') do
  layers[name] = function(f, _, isCudnn)
    local layer = nn[name](sizesOf(f, 'running_mean')[1], f.eps, f.momentum, type(f.weight) ~= 'nil')
    if not f.running_var and f.running_std and not isCudnn then -- the first version kept 1 / sqrt(variance + eps)
      f.running_var = (check.tensor('running_std', f.running_std):narrow(1, 1, f.running_mean:size(1)) ^ -2 - layer.eps)
        :cmax(0)
    end
    return layer
  end
end

-- Pools

local function pool(name, arguments, f)
  local layer = nn[name](valuesOf(f, arguments))
  if f.count_include_pad == false then layer:setCountExcludePad() end
  return f.ceil_mode and layer:ceil() or layer
end

local WINDOW, BOX = 'kW kH dW dH padW padH', 'kT kW kH dT dW dH padT padW padH'
function layers.SpatialMaxPooling(f) return pool('SpatialMaxPooling', WINDOW, f) end
function layers.VolumetricMaxPooling(f) return pool('VolumetricMaxPooling', BOX, f) end
function layers.VolumetricAveragePooling(f) return pool('VolumetricAveragePooling', BOX, f) end

function layers.SpatialAveragePooling(f, _, isCudnn)
  local mean = pool('SpatialAveragePooling', WINDOW, f)
  return (f.divide or isCudnn) and mean or nn.Sequential(mean, nn.MulConstant(f.kW * f.kH))
end

-- Shapes

local function sampleSizes(f)
  errors.check(check.tensor('size', f.size):dim() == 1 and f.size:nElement() <= 8, 'size must be a list of sizes')
  return f.size:totable()
end

function layers.View(f)
  local view = nn.View(sampleSizes(f))
  return f.numInputDims and view:setNumInputDims(f.numInputDims) or view
end

function layers.Reshape(f)
  local arguments = sampleSizes(f)
  arguments[#arguments + 1] = f.batchMode
  return nn.Reshape(unpack(arguments))
end

-- With numInputDims, the axes are those of a sample, which can be counted from the end.
function layers.Transpose(f, converter)
  local shift, swaps = f.numInputDims and check.integer('numInputDims', f.numInputDims) + 1 or 0, {}
  for i, swap in ipairs(converter:list('permutations', f.permutations)) do
    local pair = check.pair('an axis', swap)
    swaps[i] = { pair[1] - shift, pair[2] - shift }
  end
  return nn.Transpose(unpack(swaps))
end

-- Given a negative offset, Torch7 starts at 1, and `length` says how much to leave off the end.
function layers.Narrow(f)
  local first, length = check.integer('index', f.index), check.integer('length', f.length)
  if first > 0 then return nn.Narrow(f.dimension, first, length) end
  return nn.Narrow(f.dimension, 1, length < 0 and check.integer('the length', first - length - 2, 1) or -length - 1)
end

-- Others

function layers.SoftMax() return nn.SoftMax('channels') end
function layers.LogSoftMax() return nn.LogSoftMax('channels') end
layers.SpatialSoftMax, layers.SpatialLogSoftMax = layers.SoftMax, layers.LogSoftMax

function layers.Normalize(f)
  errors.check((f.dim or -1) == -1, "gann's Normalize works on the last axis")
  return nn.Normalize(f.p, f.eps, true)
end

function layers.Dropout(f) return nn.Dropout(f.p, not f.v2, false, f.stochastic_inference) end

-- The whole model is on the CPU, so a copy to or from the GPU does nothing.
function layers.Copy(f)
  local function onCpu(name) return (check.type('a type', name, 'string'):gsub('CudaT', 'FloatT'):gsub('Cuda', '')) end
  errors.check(onCpu(f.intype) == onCpu(f.outtype), 'gann has no layer that converts %s to %s', f.intype, f.outtype)
  return nn.Identity()
end

local function labelled(Class, f)
  return Class(f.weights, f.sizeAverage, f.ignoreIndex ~= -100 and f.ignoreIndex or nil)
end

function layers.ClassNLLCriterion(f) return labelled(nn.ClassNLLCriterion, f) end
function layers.CrossEntropyCriterion(f)
  return labelled(nn.CrossEntropyCriterion, check.type('nll', check.type('nll', f.nll, 'table').fields, 'table'))
end

return layers
