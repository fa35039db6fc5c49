-- ONNX Runtime runs what gann.export writes. One Python process takes all the files, since it is slow to start.
local forms = require 'gann.program.forms'
local gann = require 'gann'
local nn = require 'gann.nn'
local programs = require 'tests.programs'
local shell = require 'tests.shell'
local spn = require 'gann.spn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local RUNNER = [[
import glob, numpy as np, onnx, onnxruntime, safetensors.numpy as st
onnxruntime.disable_telemetry_events()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = 1, 4
for path in glob.glob("*.onnx"):
    try:
        onnx.checker.check_model(path, full_check=True)
        assert {node.domain for node in onnx.load(path).graph.node} == {""}
        session, given = onnxruntime.InferenceSession(path, options), st.load_file(path + ".in")
        outputs = session.run(None, {x.name: given[str(i + 1)] for i, x in enumerate(session.get_inputs())})
        st.save_file({str(i + 1): np.array(y, order="C") for i, y in enumerate(outputs)}, path + ".out")
    except Exception as error:
        st.save_file({}, path + ".out", {"error": str(error)})
]]

local REFUSALS = { "'cumprod' along the batch axis", unpack(programs.UNCAPTURED) }
for name in ([[cholesky class_loss class_loss_terms eigh forest_from_edges histogram inverse lgamma multivector_exp
  margin_loss margin_loss_terms pointwise_loss pointwise_loss_terms polygamma qr search_sorted slogdet solve svd
  tree_conv tree_norm]]):gmatch('%S+') do
  REFUSALS[#REFUSALS + 1] = ("ONNX has no form for '%s'"):format(name)
end

local function subjectOf(model, draw)
  local input = draw(7)
  local expected = type(model) == 'function' and gann.noGrad(model, input) or gann.predict(model, input)
  return { model = model, example = draw(2), input = input, expected = expected }
end

local function normal(...)
  local sizes = { ... }
  return function(rows) return gann.randn(rows, unpack(sizes)) end
end

local function withHoles(x) return x:maskedFill(gann.rand(x:size()):lt(0.3), 0 / 0) end

local OTHERS = {}

function OTHERS.residual()
  local layers, input = upstride.type2, nn.Input { 3, 8, 8 }
  local function unit(x) return layers.BatchNormalization()(layers.Conv2D(2, 3, { padding = 'same' })(x)) end
  local x = layers.ReLU()(unit(layers.TF2Upstride()(input)))
  x = layers.Concatenate() { layers.Add() { unit(x), x }, layers.UpSampling2D()(layers.AveragePooling2D()(x)) }
  local model = nn.gModule({ input }, { layers.Upstride2TF()(layers.Dense(3)(layers.GlobalMaxPooling2D()(x))) })
  model(gann.randn(8, 3, 8, 8) + 1)
  return subjectOf(model, normal(3, 8, 8))
end

function OTHERS.cumprod() return subjectOf(function(x) return x:cumprod(2) end, normal(5)) end

function OTHERS.pools()
  local pools = nn.ConcatTable(nn.SpatialAveragePooling(3, 3, 2, 2, 1, 1):ceil(),
    nn.SpatialMaxPooling(3, 3, 3, 3, 1, 1):ceil(), upstride.type0.AveragePooling2D(4, { padding = 'same' }))
  return subjectOf(pools, normal(2, 6, 7))
end

OTHERS['leaves of every family, with missing and impossible values'] = function()
  local circuit = spn.RatSpn {
    in_features = 9, depth = 2, repetitions = 3, sums = 2, leaves = 2, classes = 3,
    leaf = { 'Normal', 'Cauchy', 'Bernoulli', { 'Binomial', trials = 5 }, 'Poisson', 'Gamma', 'Chi2', 'Beta',
      { 'Categorical', categories = 3 } },
  }
  local function draw(rows)
    local x = gann.rand(rows, 9):mul(0.9):add(0.05):cmul(gann.Tensor { 3, 3, 2, 6, 40, 3, 3, 1, 3 })
    for _, column in ipairs { 3, 4, 5, 9 } do x:select(2, column):floor() end
    return withHoles(x)
  end
  return subjectOf(function(x)
    local evidence = gann.cmul(x, gann.Tensor { 0 / 0, 1, 1, 1, 0 / 0, 1, 1, 1, 1 })
    return {
      spn.logLikelihood(circuit, x), spn.logLikelihood(circuit, x, { class = 2 }), spn.logLikelihood(circuit, -x),
      spn.classify(circuit, x, { prior = { 1, 2, 3 } }), spn.conditional(circuit, x, evidence),
    }
  end, draw)
end

OTHERS['multivariate leaves'] = function()
  local model = nn.Sequential(spn.MultivariateNormal { multiplicity = 2, in_features = 8, cardinality = 3 },
    spn.CrossProduct { in_features = 3, in_channels = 2 },
    spn.Sum { in_features = 2, in_channels = 4, out_channels = 3 })
  gann.noGrad(function() model:get(1).lower:normal() end)
  return subjectOf(model, function(rows) return withHoles(gann.randn(rows, 8)) end)
end

OTHERS['a forward that reads the batch size'] = function()
  return subjectOf(function(x) return { x / x:size(1), x:sum() } end, normal(3))
end

local PAST_LIMIT = 'a batch past max_batch'
OTHERS[PAST_LIMIT] = function()
  local subject = subjectOf(function(x) return x + 1 end, normal(3))
  subject.options = { max_batch = 6 }
  return subject
end

describe('ONNX Runtime #slow', function()
  local files = require('tests.scratch').new(setup, teardown)
  local names, makers, paths, expected = {}, {}, {}, {}
  programs.each(function(name, make) names[#names + 1], makers[name] = name, make end)
  for name, make in pairs(OTHERS) do names[#names + 1], makers[name] = name, make end

  local function export(name, path)
    gann.manualSeed(1)
    local subject, inputs = makers[name](), {}
    for i, input in ipairs(forms.flatten('the input', subject.input)) do inputs[tostring(i)] = input end
    gann.saveTensors(path .. '.in', inputs)
    gann.export(path, subject.model, subject.example, subject.options)
    return subject.expected
  end

  setup(function()
    for i, name in ipairs(names) do
      paths[name] = files.path(i .. '.onnx')
      expected[name] = { pcall(programs.unlessRefused, REFUSALS, function() return export(name, paths[name]) end) }
    end
    files.folder:output(shell.quote(assert(os.getenv('GANN_TEST_PYTHON'))) .. ' -', RUNNER)
  end)

  for _, name in ipairs(names) do
    it('gives the outputs of ' .. name .. ', unless gann refuses an operation by name', function()
      local _, wanted = assert(unpack(expected[name]))
      if not wanted then return assert.is_nil(io.open(paths[name])) end
      local tensors, metadata = gann.loadTensors(paths[name] .. '.out')
      if name == PAST_LIMIT then return assert.matches('Reshape', metadata.error) end
      assert(not metadata.error, metadata.error)
      local outputs = {}
      for position, tensor in pairs(tensors) do outputs[tonumber(position)] = tensor end
      programs.assertSame(wanted, outputs)
    end)
  end
end)

describe('gann.export to ONNX', function()
  it('names the operation that it has no form for, and its line', function()
    local function forward(x) return gann.inverse(x) + 1 end
    support.assertRaises(function() gann.export('never.onnx', forward, gann.randn(2, 3, 3)) end,
      'onnx_spec.lua:' .. debug.getinfo(forward, 'S').linedefined, "gann.export: ONNX has no form for 'inverse'")
  end)
end)
