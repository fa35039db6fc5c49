-- Much-used names of Torch7's that gann lacks. Reading one is an error that says what to write instead.
local errors = require 'gann.errors'

local absent = {}

local SAVING = 'use gann.save and gann.load, gann.loadT7 for Torch7 files, or io.open'
local TIMING = 'use gann.Timer(), or gann.clock() for seconds'
local TESTING = 'use busted, with gann.allclose and gann.gradcheck'
local INTEGERS = 'use gann.LongTensor, or gann.ByteTensor'
local GAUSSIAN = 'write gann.exp(-(gann.range(-radius, radius) / sigma) ^ 2 / 2), and gann.ger for two axes'
local COLOURS = "write gann.einsum('oc,chw->ohw', matrix, x) with the colour space's matrix"
local LOCAL_NORM = 'use nn.SpatialBatchNormalization or nn.GroupNorm, or write it with a fixed nn.SpatialConvolution'

local ADVICE = {
  ['gann.'] = {
    class = "write nn.class('Mine') and define init and forward; other classes are plain Lua tables",
    CmdLine = "use argparse, as gann's examples do",
    setdefaulttensortype = 'the default is float32; write model:double() and gann.DoubleTensor for float64',
    getdefaulttensortype = "the default is always 'gann.FloatTensor'",
    setnumthreads = 'write gann.setNumThreads',
    getnumthreads = 'write gann.getNumThreads',
    seed = 'write gann.manualSeed(os.time())',
    typename = 'write gann.type',
    data = "write x:data() for a pointer, or load the module gann.data for the readers of data sets",
    reshape = 'write x:reshape(sizes):clone()',
    repeatTensor = 'write x:repeatTensor(counts)',
    DiskFile = SAVING, MemoryFile = SAVING, serialize = SAVING, deserialize = SAVING,
    tic = TIMING, toc = TIMING,
    Tester = TESTING, TestSuite = TESTING,
    CharTensor = INTEGERS, ShortTensor = INTEGERS, IntTensor = INTEGERS,
    CudaTensor = 'write gann.Tensor(...):cuda()',
    LongStorage = 'sizes are a plain list, such as {2, 3}',
  },
  ['gann.Tensor:'] = {
    storage = 'write x:view(-1) for the elements of a contiguous tensor, or x:data() for a pointer',
    set = 'assign a view instead, as in x = y:view(sizes); for layers, write layer.weight = other.weight',
    int = 'write x:long()',
  },
  ['nn.'] = {
    SpatialConvolutionMM = 'write nn.SpatialConvolution',
    SpatialContrastiveNormalization = LOCAL_NORM, SpatialSubtractiveNormalization = LOCAL_NORM,
    Jacobian = 'use gann.gradcheck',
    StochasticGradient = 'use gann.fit',
  },
  ['nn.Module:'] = {
    accGradParameters = 'call backward, which also adds to the gradients of the parameters',
  },
  ['nn.gModule.'] = {
    forwardnodes = 'its layers are in graph.modules; findModules picks them by class, and addHook sees their outputs',
  },
  ['optim.'] = {
    Logger = "gann.fit returns a history, for gann.saveHistory and gann.plot; in a loop of your own, use io.open",
  },
  ['image.'] = {
    toDisplayTensor = 'data.saveImageGrid(path, images) lays a batch out and saves it',
    display = 'write a file with image.save or data.saveImageGrid, and open that',
    gaussian1D = GAUSSIAN, gaussian = GAUSSIAN,
    rgb2yuv = COLOURS, yuv2rgb = COLOURS, rgb2y = COLOURS,
  },
}

--- Functions that raise the advice, by the names under a prefix. They can serve as a class's getters.
---@param prefix string
---@return table<string, function>
function absent.refusals(prefix)
  local refusals = {}
  for name, advice in pairs(ADVICE[prefix]) do
    refusals[name] = function() errors.raise("%s%s is Torch7's and not gann's; %s", prefix, name, advice) end
  end
  return refusals
end

--- Makes a table raise the advice for the names under a prefix. Returns the table.
---@generic T
---@param prefix string
---@param namespace T
---@return T
function absent.advise(prefix, namespace)
  local refusals = absent.refusals(prefix)
  return setmetatable(namespace, { __index = function(_, name) return refusals[name] and refusals[name]() end })
end

return absent
