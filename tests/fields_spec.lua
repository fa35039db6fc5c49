local gann = require 'gann'
local fields = require 'gann.fields'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local spn = require 'gann.spn'
local support = require 'tests.support'
local tree = require 'gann.tree'
local upstride = require 'gann.upstride'

local assertClose, assertRaises = support.assertClose, support.assertRaises
local Q = upstride.type2

local function reloaded(value)
  local path = os.tmpname()
  local succeeded, message = pcall(gann.save, path, value)
  local copy = succeeded and gann.load(path)
  os.remove(path)
  return assert(copy, message)
end

-- Another value of the same kind.
local function changed(value)
  if type(value) == 'boolean' then return not value end
  if type(value) == 'number' then return value % 1 == 0 and value + 1 or value / 4 + 0.2 end
  if type(value) == 'string' then return 'concat' end
  if type(value) == 'table' and type(value[1]) == 'number' then
    return { unpack(value, 1, #value - 1) }, changed(value[#value])
  end
end

describe('a field that is set', function()
  before_each(function() gann.manualSeed(1) end)

  it('changes the output of every layer, or is refused', function()
    local images, rows = gann.randn(8, 4, 6, 6) * 3, gann.randn(8, 4) * 3
    local trees = tree.batch { { features = { 1, -2 }, left = { features = { 0, 3 } } } }
    local cases = {
      [rows] = {
        nn.Linear(4, 2), nn.LeakyReLU(), nn.ELU(), nn.SoftPlus(), nn.HardTanh(), nn.SoftMax(1), nn.Dropout(),
        nn.Power(2), nn.Normalize(2, 6), nn.Narrow(2, 1, 2), nn.Select(2, 1), nn.Replicate(2), nn.Sum(1), nn.View(4),
        nn.BatchNormalization(4), Q.Dense(2), Q.LeakyReLU(), Q.ModReLU(), Q.Dropout(0.5), Q.Reshape { 2, 2 },
        Q.Whitening(), Q.TF2Upstride(), Q.Upstride2TF(), spn.Product { in_features = 1, cardinality = 1 },
        spn.Normal { in_features = 4, multiplicity = 2, min_std = 2 },
      },
      [images] = {
        nn.SpatialConvolution(4, 2, 3, 3), nn.SpatialDilatedConvolution(4, 2, 2, 2), nn.SpatialMaxPooling(2, 2),
        nn.SpatialFullConvolution(4, 2, 3, 3, 2, 2), nn.SpatialZeroPadding(1), nn.SpatialUpSamplingNearest(2),
        Q.Conv2D(2, 3), Q.DepthwiseConv2D(3), Q.Conv2DTranspose(2, 3), Q.AveragePooling2D(3, { strides = 2 }),
        Q.GlobalMaxPooling2D(),
        Q.UpSampling2D(), Q.ZeroPadding2D(), Q.BatchNormalization(),
      },
      [trees] = { tree.BinaryTreeConv(2, 2), tree.BinaryTreeLayerNorm(2), tree.BinaryTreeAdaptivePooling() },
    }
    -- The outputs in training and then in evaluation, so that a momentum counts too.
    local function outputs(layer, x)
      gann.manualSeed(2)
      local model = nn.Sequential(layer)
      local first, second = model(x), model:evaluate()(x)
      if not gann.isTensor(first) then first, second = first.features, second.features end
      return { first:totable(), second:totable() }
    end
    local ignored, tried = {}, 0
    for x, layers in pairs(cases) do
      for _, layer in ipairs(layers) do
        layer(x)
        local before = outputs(layer:clone(), x)
        for key, value in pairs(fields.all(layer:clearState())) do
          local other, lastItem = changed(value)
          if lastItem then table.insert(other, lastItem) end
          if other ~= nil and key:find('^%a') and key ~= 'frozen' then
            local twin = layer:clone()
            local accepted, after = pcall(function()
              twin[key] = other
              return outputs(twin, x)
            end)
            tried = tried + 1
            local isIgnored = accepted and pcall(assert.same, before, after)
            if isIgnored then table.insert(ignored, layer.className .. '.' .. key) end
          end
        end
      end
    end
    assert.same({}, ignored)
    assert.is_true(tried > 100)
  end)

  it("is refused if only the constructor, or only another library's layer, would read it", function()
    for _, case in ipairs {
      { Q.Conv2D(2, 3), 'strides', 2 }, { Q.Conv2D(2, 3), 'use_bias', false }, { Q.Dense(2), 'units', 3 },
      { Q.SeparableConv2D(2, 3), 'activation', 'relu' }, { Q.BatchNormalization(), 'eps', 1 },
      { Q.MaxPooling2D(), 'pool_size', 3 }, { Q.GlobalMaxPooling2D(), 'strides', { 2, 2 } },
      { nn.SpatialMaxPooling(2, 2), 'ceil_mode', true }, { nn.SpatialMaxPooling(2, 2), 'kW', 3 },
      { nn.SoftPlus(), 'beta', 2 }, { nn.Tanh(), 'alpha', 2 }, { nn.HardTanh(), 'high', 2 },
      { nn.Dropout(), 'rate', 0 }, { nn.LSTM(1, 1), 'num_layers', 2 }, { Q.Bidirectional(Q.GRU(1)), 'stateful', true },
      { nn.Linear(2, 2), 'gradWeight', gann.zeros(2, 2) }, { nn.Linear(2, 2):clone(), 'outputSize', 3 },
      { reloaded(nn.Linear(2, 2)), 'outputSize', 3 }, { tree.BinaryTreeConv(2, 2), 'outputs', 3 },
      { nn.MSECriterion(), 'size_average', false }, { nn.CrossEntropyCriterion(), 'label_smoothing', 0.1 },
    } do
      local object, key, value = unpack(case)
      assertRaises(function() object[key] = value end, 'fields_spec.lua', 'setting ' .. key .. ' would have no effect')
    end
    assertRaises(function() nn.LeakyReLU().negval = 0.5 end, 'or set one of alpha')
    assertRaises(function() nn.Linear(2, 2).trainable = false end, 'would hide a method')
    assertRaises(function() nn.Sequential()[1] = nn.Tanh() end, 'neither trained nor saved')
  end)

  it("is refused if it is another library's name for a tensor, or if building would replace it", function()
    local x, built = gann.ones(4, 4), Q.Dense(1)
    built(x)
    for _, case in ipairs {
      { nn.BatchNormalization(4), 'gamma' }, { nn.BatchNormalization(4), 'running_std' }, { built, 'kernel' },
      { nn.GRU(1, 1), 'bias' }, { nn.LSTM(1, 1), 'bias_hh' }, { nn.CrossEntropyCriterion(), 'weight' },
      { nn.BCEWithLogitsCriterion(), 'pos_weight' }, { nn.Sequential(), 'requires_grad' },
    } do
      assertRaises(function() case[1][case[2]] = x end, 'setting ' .. case[2] .. ' would have no effect')
    end
    assertRaises(function() Q.Dense(1).weight = x end, 'building the layer would replace its weight')
    local gained = nn.Linear(4, 4)
    gained:addParameter('gamma', x)
    assertClose(x, reloaded(gained):state().gamma)
  end)

  it('is refused by an average, a plateau and a list of groups that would ignore it', function()
    local layer = nn.Linear(1, 1)
    assertRaises(function() optim.Average(layer).momentum = 0.5 end, 'its fields are decay')
    assertRaises(function() optim.plateau().threshold = 0.5 end, 'setting threshold would have no effect')
    assertRaises(function() optim.SGD { { layer, layer.bias, match = 'weight' } } end, 'no name to match')
    local optimizer = optim.SGD { { layer, lr = 1 } }
    optimizer.groups[1] = { rate = 0 }
    assertRaises(function() optimizer:step() end, "unknown option 'rate'")
    optimizer.groups[2] = { layer.bias, lr = 0 }
    assertRaises(function() optimizer:step() end, 'only its constructor adds')
  end)

  it('is checked at the next forward', function()
    for _, case in ipairs {
      { nn.SpatialConvolution(1, 1, 1, 1), 'dW', 1.5 }, { nn.SpatialMaxPooling(2, 2), 'strides', 1 },
      { nn.Dropout(), 'p', -1 }, { nn.SpatialBatchNormalization(1), 'momentum', 'high' },
    } do
      local layer, key, value = unpack(case)
      layer[key] = value
      assertRaises(function() layer(gann.ones(2, 1, 2, 2)) end, 'fields_spec.lua', 'must be')
    end
  end)

  it("is kept if it is the user's own note", function()
    local model = nn.Sequential(nn.Linear(2, 2))
    model.dropout, model:get(1).tag = 0.5, 'first'
    local copy = reloaded(model)
    assert.same({ 0.5, 'first', 2 }, { copy.dropout, copy:get(1).tag, copy:get(1).inputSize })
  end)

  it('takes effect where the constructor left it out', function()
    local x, dense, softmax, criterion = gann.randn(4, 3), Q.Dense(2), nn.SoftMax(), nn.ClassNLLCriterion()
    local linear = dense(x)
    dense.activation, softmax.axis, criterion.ignoreIndex = 'tanh', 1, 2
    assertClose(gann.tanh(linear), nn.Sequential(dense)(x))
    assertClose(gann.ones(1, 3), softmax(x):sum(1))
    assert.near(-x[1][1], criterion:forward(x, gann.Tensor { 1, 2, 2, 2 }), 1e-6)
    local activation = Q.Activation('relu')
    activation.activation = 'sigmoid'
    assertClose(gann.sigmoid(x), activation(x))
  end)

  it('switches the mode of all the layers within', function()
    local model, x = nn.Sequential(nn.Sequential(nn.Dropout())):training(), gann.ones(50)
    model.train = false
    assertClose(x, model(x))
    assert.is_false(reloaded(model):get(1):get(1).train)
    assertRaises(function() model.train = 'no' end, 'must be a boolean')
  end)

  it('freezes and unfreezes, for an optimizer too', function()
    local model, x = nn.Sequential(nn.Sequential(nn.Linear(2, 2)), nn.Linear(2, 1)), gann.ones(1, 2)
    local optimizer, weight = optim.SGD(model, { lr = 0.1, weight_decay = 0.1 }), model:get(1):get(1).weight
    local function moves()
      local before = weight:detach():clone()
      optimizer:zeroGrad()
      model(x):sum():backward()
      optimizer:step()
      return not before:equal(weight)
    end
    for _, frozen in ipairs { false, true, false, true } do
      model:get(1).frozen = frozen
      assert.equal(not frozen, moves())
    end
  end)
end)

describe('a method that is replaced', function()
  it('is the same forward alone, in a container and in backward', function()
    local layer, x, calls = nn.ReLU(), gann.ones(1, 2), 0
    local first = layer.forward
    for _, factor in ipairs { 2, 3 } do
      local former = layer.forward
      function layer:forward(input) return former(self, input) * factor end
    end
    local linear = nn.Linear(2, 2)
    assertClose(linear(x):clamp(0, math.huge) * 6, nn.Sequential(linear, layer):clone()(x))
    local remove = layer:addHook(function() calls = calls + 1 end)
    assertClose(x * 6, layer:forward(x))
    assertClose(x * 6, layer:backward(x, x))
    assert.equal(1, calls)
    remove()
    assertRaises(function() reloaded(layer) end, 'the function at forward')
    layer.forward = first
    assertClose(x, nn.Sequential(layer)(x))
  end)

  it('is not fused away', function()
    local linear, relu, x = nn.Linear(2, 2), nn.ReLU(), gann.ones(1, 2)
    function relu.updateOutput(_, input) return -input end
    assertClose(-linear(x), nn.Sequential(linear, relu)(x))
  end)

  it('keeps a layer out of training mode, as in Torch7', function()
    local norm = nn.BatchNormalization(2):evaluate()
    function norm.training() end
    nn.Sequential(norm):training()
    assert.is_false(norm.train)
  end)

  it('is refused if gann would not call it', function()
    for _, name in ipairs { 'accGradParameters', 'updateGradInput', 'updateParameters', 'parameters' } do
      assertRaises(function() nn.Linear(2, 2)[name] = print end, 'would never call ' .. name, 'freeze()')
    end
    assertRaises(function() nn.MSECriterion().forward = print end, 'nn.Criterion')
    assertRaises(function() nn.Tanh.forward = print end, 'nn.class')
  end)
end)

describe("a constructor's argument", function()
  it("counts a sample's axes in nn.Squeeze and nn.Reshape", function()
    assert.same({ 1, 3 }, nn.Squeeze(nil, 3)(gann.ones(1, 1, 3, 1)):size())
    assert.same({ 3 }, nn.Squeeze(nil, 2)(gann.ones(1, 3)):size())
    assert.same({ 6, 4 }, nn.Reshape(4):setNumInputDims(2)(gann.ones(2, 3, 2, 2)):size())
  end)

  it('is refused if a part of it would be ignored', function()
    assertRaises(function() Q.Reshape { 2, 2, name = 'square' } end, "no key 'name'")
    assertRaises(function() Q.Conv1D(2, { 3, padding = 'same' }) end, "no key 'padding'")
    assertRaises(function() nn.Input { 3, dtype = 'int64' } end, "no key 'dtype'")
    assertRaises(function() upstride.Algebra { signature = { 3, q = 1 } } end, "no key 'q'")
    assertRaises(function() Q.BatchNormalization { axis = 1, data_format = 'channels_last' } end, 'contradicts')
    assertRaises(function() Q.BatchNormalization { axis = 3 }(gann.ones(4, 2, 3)) end, 'needs an input of 4 axes')
  end)

  it('is refused if it is no flag', function()
    assertRaises(function() nn.Dropout(0.5, 0) end, 'v1 must be a boolean')
    assertRaises(function() nn.MM(0) end, 'must be a boolean')
    assertRaises(function() nn.Sum(1, 1, false, 0) end, 'squeeze must be a boolean')
  end)
end)
