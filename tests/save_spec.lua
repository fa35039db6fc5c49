local file = require 'gann.io.file'
local gann = require 'gann'
local json = require 'gann.io.json'
local nn = require 'gann.nn'
local optim = require 'gann.optim'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

describe('gann.save and gann.load', function()
  local files = require('tests.scratch').new(setup, teardown)
  local x = gann.range(1, 8):sin():view(4, 2)

  local function twice(input) return input * 2 end

  local function reloaded(value)
    gann.save(files.path('model'), value)
    return gann.load(files.path('model'))
  end

  -- Returns the copy, which must compute the same, and again after another round.
  local function assertSurvives(model, input)
    local copy = reloaded(model)
    for _, each in ipairs { copy, reloaded(copy) } do
      support.assertClose(model:forward(input or x), each:forward(input or x), 0)
    end
    return copy
  end

  local function layerClass(name, init, forward, parent)
    local Class = nn.class('test.' .. name, parent)
    Class.init, Class.forward = init, forward
    return Class
  end

  it('keeps any table of values exactly', function()
    local value = {
      0.1, -2 ^ 53, 5e-324, math.huge, -math.huge, false, '', 'caf\195\169', '\0\255', {}, { { 1 } },
      [20] = 'sparse', [true] = 1, ['\255'] = 2, tensor = 'a tag', object = { table = 1, gap = true },
    }
    assert.same(value, reloaded(value))
    local nan, negativeZero, shape, Class = unpack(reloaded { 0 / 0, -1 / math.huge, x:size(), nn.Linear })
    assert.is_true(nan ~= nan and 1 / negativeZero == -math.huge and shape == x:size() and Class == nn.Linear)
    support.assertClose(x, reloaded(x), 0)
    assert.is_false(reloaded(false))
  end)

  it('keeps tensors apart whose names would clash, and together those that are one', function()
    local copy = reloaded { ['a.b'] = gann.ones(1), a = { b = gann.zeros(1) }, __metadata__ = x, again = x }
    assert.same({ 1, 0 }, { copy['a.b']:item(), copy.a.b:item() })
    assert.is_true(rawequal(copy.__metadata__, copy.again))
  end)

  it("names a model's tensors as its state does", function()
    local model = nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNormalization(3)))
    gann.save(files.path('model'), model)
    local tensors = gann.loadTensors(files.path('model'))
    for name, tensor in pairs(model:state()) do
      support.assertClose(tensor, tensors[name], 0)
      tensors[name] = nil
    end
    assert.same({}, tensors)
  end)

  it('keeps dtypes, modes and what is frozen', function()
    local model = nn.Sequential(nn.Linear(2, 2):freeze(), nn.BatchNormalization(2):evaluate(), nn.Linear(2, 2)):double()
    local copy = assertSurvives(model, x:double())
    assert.same({ true, false }, { copy:get(1).train, copy:get(2).train })
    assert.equal(4, #copy:parameters())
    assert.is_false(require('gann.core').has_history(copy:get(1).weight:add(copy:get(3).weight)))
    assert.equal(6, #copy:unfreeze():parameters())
    assert.equal('float64', copy:get(3).weight:grad():dtype())
  end)

  it('keeps a layer that is used twice, and converted, as one that is updated once a step', function()
    local layer = nn.Linear(2, 2)
    local model = nn.Sequential(layer, nn.Tanh(), nn.Sequential(layer)):double()
    local copy = reloaded(model)
    assert.equal(copy:get(1), copy:get(3):get(1))
    for _, each in ipairs { model, copy } do
      each(x:double()):sum():backward()
      each:updateParameters(0.1)
    end
    support.assertClose(layer.weight, copy:get(1).weight, 0)
  end)

  it('keeps weights that layers share', function()
    local layer = nn.Linear(2, 2)
    local copy = assertSurvives(nn.Sequential(layer, layer:clone('weight')))
    assert.is_true(rawequal(copy:get(1).weight, copy:get(2).weight))
    assert.equal(8, copy:parameterCount())
  end)

  it('keeps many layers that share large weights #slow', function()
    local layer, model = nn.Linear(1000, 1000), nn.Sequential()
    for _ = 1, 110 do model:add(layer:clone('weight', 'bias')) end
    assert.equal(layer:parameterCount(), reloaded(model):parameterCount())
  end)

  it('keeps what changed after a layer was made', function()
    local model = nn.Sequential(nn.Linear(2, 500), nn.BatchNormalization(3), nn.Linear(3, 1):noBias())
    model:remove(1):insert(nn.Linear(2, 3), 1)
    model:get(1).bias, model:get(2).eps, model.classes = nil, 0.5, { 'cat', 'dog' }
    model:getParameters()
    assert.same({ 'cat', 'dog' }, assertSurvives(model).classes)
    assert.is_true(#file.read(files.path('model')) < 4000) -- the removed layer is not in it
  end)

  it('writes the same file before and after a large forward', function()
    local Caching = layerClass('Caching', nil, function(self, input)
      self.output = input * 3
      return self.output
    end)
    local model = nn.Sequential(nn.Linear(2, 2), Caching())
    gann.save(files.path('before'), model)
    model:forward(gann.ones(1e4, 2))
    gann.save(files.path('after'), model)
    assert.is_true(file.read(files.path('before')) == file.read(files.path('after')))
  end)

  it('leaves the random numbers as they were', function()
    local model = nn.Linear(2, 2)
    gann.manualSeed(3)
    local expected = gann.rand(3)
    gann.manualSeed(3)
    reloaded(model)
    support.assertClose(expected, gann.rand(3), 0)
  end)

  it('gives a model that outlives a scope', function()
    local model, holder = nn.Sequential(nn.Linear(2, 2), nn.BatchNormalization(2)), {}
    gann.scope(function() holder.copy = gann.noGrad(reloaded, model) end)
    support.assertClose(support.passThrough(model, x).gradInput, support.passThrough(holder.copy, x).gradInput, 0)
  end)

  it('keeps an optimizer and a criterion, so that training goes on alike', function()
    local model, criterion = nn.Linear(2, 2), nn.MSECriterion()
    local run = { model = model, criterion = criterion, optimizer = optim.Adam(model) }
    criterion.sizeAverage, run.optimizer.lr = false, 0.5
    local function step(each)
      each.optimizer:zeroGrad()
      local loss = each.criterion(each.model(x), x)
      loss:backward()
      each.optimizer:step()
      return each.model.weight + loss
    end
    step(run)
    local copy = reloaded(run)
    support.assertClose(step(run), step(copy), 0)
  end)

  it('keeps the parts and the later settings of criteria and optimizers', function()
    local weighted, labels = nn.CrossEntropyCriterion { ignore_index = 1 }, gann.LongTensor { 1, 2, 2, 1 }
    weighted.weights, weighted.ignoreIndex = gann.Tensor { 1, 5 }, nil
    local both = nn.ParallelCriterion():add(weighted, 2):add(nn.MSECriterion())
    assert.equal(both:forward({ x, x }, { labels, -x }), reloaded(both):forward({ x, x }, { labels, -x }))
    local optimizer = optim.SGD({ { nn.Linear(2, 2), momentum = 0.5 } }, { clip_norm = 1 })
    optimizer.clip_norm, optimizer.groups[1].momentum = nil, 0.7
    assert.equal(0.7, reloaded(optimizer).groups[1].momentum)
    assert.is_nil(reloaded(optimizer).clip_norm)
    optimizer.schedule = optim.cosine { steps = 5 }
    support.assertRaises(function() reloaded(optimizer) end, 'the function at schedule')
  end)

  it('keeps a list of numbers that was changed in a layer', function()
    local pool = nn.SpatialMaxPooling(2, 2)
    pool.strides = { 1, 1 }
    assertSurvives(pool, x:view(1, 4, 2))
  end)

  it("keeps a layer's way back to its owner", function()
    local model = nn.Sequential(nn.Linear(2, 2))
    model:get(1).owner = model
    local copy = reloaded(model)
    assert.is_true(rawequal(copy, copy:get(1).owner))
  end)

  it('keeps a graph of many layers', function()
    local input = nn.Input { 2 }
    local node = input
    for _ = 1, 500 do node = nn.Tanh()(node) end
    assertSurvives(nn.gModule({ input }, { node }))
  end)

  it('refuses a layer that is not built, and tables without end', function()
    support.assertRaises(function() reloaded(upstride.type2.Dense(2)) end, 'first forward')
    local loop = {}
    loop.again = loop
    support.assertRaises(function() reloaded(loop) end, 'cannot hold the table at again')
    for _ = 1, 500 do loop = { loop } end
    support.assertRaises(function() reloaded(loop) end, 'nest at most 400')
  end)

  describe('with functions among the arguments', function()
    it('does without an initialiser', function()
      local model = upstride.type2.Dense(3, { kernel_initializer = function(shape) return gann.rand(shape) end })
      model:forward(x)
      assertSurvives(model)
    end)

    it("does without one that a user's layer only calls in its init", function()
      local Scale = layerClass('Scale', function(self, draw) self:addParameter('weight', draw(2)) end,
        function(self, input) return gann.cmul(input, self.weight) end)
      assert.equal(2, assertSurvives(Scale(gann.randn)):parameterCount())
    end)

    it("keeps gann's elementwise functions, by name", function()
      local Lambda = layerClass('Lambda', function(self, fn) self.fn = fn end,
        function(self, input) return self.fn(input) end)
      assertSurvives(nn.Sequential(Lambda(gann.sin), upstride.type2.Activation(gann.tanh)))
    end)

    it('refuses one that the layer goes on using, and keeps the former file', function()
      local path = files.with('former')
      local Lambda = layerClass('Lambda', function(self, fn) self.fn = fn end)
      for _, layer in ipairs { Lambda(twice), upstride.type2.Activation(twice) } do
        support.assertRaises(function() gann.save(path, nn.Sequential(layer)) end,
          'save_spec.lua', 'the function at 1.')
      end
      assert.equal('former', file.read(path))
    end)
  end)

  describe("with users' layers", function()
    local Block = layerClass('Block', function(self, layers, width)
      local inner, scale = layers.Dense(width), self:addParameter('scale', gann.rand(1))
      self.inner, self._noise, self.shift = inner, gann.rand(1), math.random()
      self.heads = { nn.Linear(width, 2), upstride.type0.Activation(twice) }
      self.run = function(input) return gann.cmul(inner(input), scale) end
    end, function(self, input) return self.heads[2](self.heads[1](self.run(input) + self._noise + self.shift)) end)

    local function built(model) return model, model:forward(x) and nil end

    it('keeps their random fields, and the weights that their closures use', function()
      assertSurvives(built(Block(upstride.type2, 3)))
    end)

    it('keeps a child that took the place of another', function()
      local model = built(Block(upstride.type1, 3))
      model.heads[1] = nn.Linear(3, 5, false)
      assert.equal(5, assertSurvives(model).heads[1].outputSize)
    end)

    it('keeps parameters that a forward made, and a subclass of a built-in layer', function()
      local Lazy = layerClass('Lazy', nil, function(self, input)
        return input + (self.bias or self:addParameter('bias', gann.rand(input:size(2))))
      end)
      local Squared = layerClass('Squared', nil, function(self, input)
        return nn.Linear.updateOutput(self, input) ^ 2
      end, nn.Linear)
      assert.equal(8, assertSurvives(built(nn.Sequential(Lazy(), Squared(2, 2)))):parameterCount())
    end)

    it('keeps a child called output, and the absence of a field that was removed', function()
      local model = layerClass('Head', function(self) self.output, self.gain = nn.Linear(2, 2), 2 end,
        function(self, input) return self.output(input) * (self.gain or 1) end)()
      model.gain = nil
      assertSurvives(model:clone())
      support.assertRaises(function() model[1] = nn.Linear(2, 2) end, 'neither trained nor saved')
    end)

    it('refuses a function or a special table that their init would not make the same', function()
      local Odd = layerClass('Odd', function(self, hides)
        local settings, hidden, cache = { gain = 1 }, hides and nn.Linear(2, 2), {}
        self.settings, self.activation, self.counts = settings, twice, setmetatable({}, {})
        self.run = function(input)
          local rows = input:size(1)
          cache[rows] = cache[rows] or 1 / rows
          return (hidden and hidden(input) or input) * settings.gain * cache[rows]
        end
      end, function(self, input) return self.activation(self.run(input)) end)
      assertSurvives((built(Odd())))
      support.assertRaises(function() reloaded(Odd(true)) end, 'function at run', 'through self')
      for place, change in pairs {
        activation = function(model) model.activation = math.abs end,
        counts = function(model) model.counts.cat = 1 end,
        run = function(model) model.settings.gain = 3 end,
      } do
        local model = Odd()
        change(model)
        support.assertRaises(function() reloaded(model) end, 'at ' .. place, 'through self')
      end
    end)

    it('leaves alone a layer from outside that their init uses', function()
      local outside = nn.Linear(2, 2)
      local Borrower = layerClass('Borrower', function(self) self.layer = outside end)
      gann.save(files.path('model'), Borrower())
      outside.weight:fill(7)
      assert.is_false(gann.load(files.path('model')).layer.weight:equal(outside.weight))
      assert.equal(28, outside.weight:sum():item())
    end)

    it('refuses a file that lacks a parameter which the init that it needs has since gained', function()
      gann.save(files.path('model'), layerClass('Changing', function(self) self.fn = twice end)())
      layerClass('Changing', function(self) self.fn = self:addParameter('gain', gann.ones(1)) and twice end)
      support.assertRaises(function() gann.load(files.path('model')) end, 'test.Changing has a gain')
    end)

    it('runs no init for a layer that the file holds whole', function()
      local runs = 0
      local Counted = layerClass('Counted', function(self, inner)
        runs, self.inner, self.output = runs + 1, inner, gann.rand(1)
      end, function(self, input) return self.inner(input) + self.output end)
      local model = Counted(Counted(nn.Linear(2, 2)))
      assert.equal(tostring(model), tostring(assertSurvives(model)))
      assert.equal(2, runs)
    end)

    it('runs the init of one that keeps private values beside itself', function()
      local private = setmetatable({}, { __mode = 'k' })
      assertSurvives(layerClass('Private', function(self, gain) private[self] = gain end,
        function(self, input) return input * private[self] end)(3))
    end)

    it('does without the files that init read, whatever the parent', function()
      for _, parent in ipairs { nn.Module, nn.Linear } do
        gann.saveNpy(files.path('vectors'), gann.randn(2, 2))
        local model = layerClass('Reading', function(self, path)
          if parent == nn.Linear then parent.init(self, 2, 2) end
          self:addParameter('weight', gann.loadNpy(path))
        end, function(self, input) return input * self.weight end, parent)(files.path('vectors'))
        os.remove(files.path('vectors'))
        assertSurvives(model)
      end
    end)

    for what, change in pairs {
      ['draws the weights of'] = function(body) body:get(1).weight:normal(0, 0.02) end,
      ['drops a layer of'] = function(body) body:remove() end,
      ['appends a head to'] = function(body) body:add(nn.Linear(2, 2)) end,
      ['freezes'] = function(body) body:freeze():evaluate() end,
    } do
      it(('keeps a trained argument as it was saved, though init %s it'):format(what), function()
        for _, activation in ipairs { false, twice } do -- a function makes loading run init
          local model = layerClass('Wrapper', function(self, body, shift)
            change(body)
            self.body, self.shift, self.activation = body, shift:add(1), activation
          end, function(self, input) return self.body(input) + self.shift end)(
            nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)), gann.ones(1))
          gann.fit(model:unfreeze():training(), x, x, { criterion = nn.MSECriterion(), verbose = false })
          local copy = assertSurvives(model)
          assert.same({ #model:trainable(), true }, { #copy:trainable(), copy.body.train })
        end
      end)
    end

    it('keeps fields that are views of the state, so that training goes on alike', function()
      local model = layerClass('Tied', function(self, encoder)
        self.encoder, self.decoder = encoder, encoder.weight:t()
        self.half = self:addParameter('gain', gann.rand(4)):narrow(1, 1, 2)
        self.count = self:addBuffer('counts', gann.zeros(3)):narrow(1, 2, 1)
      end, function(self, input)
        self.count:add(1)
        return gann.cmul(self.encoder(input) * self.decoder:t(), self.half) + self.counts:sum()
      end)(nn.Linear(2, 3))
      local function train(each)
        gann.fit(each, x, x, { criterion = nn.MSECriterion(), shuffle = false, epochs = 2, verbose = false })
        return each
      end
      local copy = reloaded(train(model))
      support.assertClose(train(model)(x), train(copy)(x), 0)
    end)

    it('keeps a table that several of them share as one', function()
      local Reader = layerClass('Reader', function(self, settings) self.settings = settings end)
      local settings = { gain = 1, { 2 } }
      local copy = reloaded(nn.Sequential(Reader(settings), Reader(settings), Reader { inner = settings }))
      assert.same(settings, copy:get(1).settings)
      assert.equal(copy:get(1).settings, copy:get(2).settings)
      assert.equal(copy:get(1).settings, copy:get(3).settings.inner)
    end)

    it('keeps fields that have a history', function()
      local Recurrent = layerClass('Recurrent', function(self) self.linear, self.mean = nn.Linear(2, 2), 0 end,
        function(self, input)
          self.hidden = self.linear(input) + (self.hidden or 0)
          return self.hidden - self.mean
        end)
      local model = Recurrent()
      model.mean = model(x):mean(1)
      local copy = reloaded(model)
      support.assertClose(model(x), copy(x), 0)
    end)
  end)

  describe('with a file that was tampered with', function()
    local function tampered(model, change)
      gann.save(files.path('model'), model)
      local tensors, metadata = gann.loadTensors(files.path('model'))
      local description = json.decode(metadata['gann.description'])
      change(description.objects[1], description.objects, metadata)
      metadata['gann.description'] = json.encode(description)
      gann.saveTensors(files.path('model'), tensors, metadata)
      return function() return gann.load(files.path('model')) end
    end

    local function linear(change) return tampered(nn.Linear(2, 2), change) end

    it('names a missing class, tensor, description or version', function()
      support.assertRaises(linear(function(layer) layer.class = 'os.exit' end),
        'model: ', "no class 'os.exit'", 'nn.class')
      support.assertRaises(linear(function(layer) layer.fields.bias.tensor = 'b' end), "the tensor 'b' is missing")
      support.assertRaises(linear(function(_, _, metadata) metadata['gann.version'] = '3' end), 'version 3')
      support.assertRaises(linear(function(layer) layer.class = 'gann.Log' end), "no class 'gann.Log'")
      support.assertRaises(linear(function(layer) layer.fields.fn = { builtin = 'save' } end), 'damaged')
      gann.saveTensors(files.path('plain'), { x = x })
      support.assertRaises(function() gann.load(files.path('plain')) end, 'no model', 'gann.loadTensors')
    end)

    it('refuses a huge layer at once, and lifts its limit on memory afterwards', function()
      local start = gann.clock()
      for _, size in ipairs { 3e4, 2 ^ 40 } do
        support.assertRaises(linear(function(layer) layer.arguments = { size, size } end), 'memory')
      end
      assert.is_true(gann.clock() - start < 5)
      assert.equal(2 ^ 29, require('gann.core').empty({ 2 ^ 29 }, 3, 0):nElement())
    end)

    it('refuses a layer within itself, and fields of another kind', function()
      support.assertRaises(linear(function(layer) layer.arguments[1] = { object = 1 } end), 'its own arguments')
      support.assertRaises(tampered(nn.Sequential(), function(layer) layer.description = { { object = 1 } } end),
        'itself')
      support.assertRaises(tampered(nn.Sequential(nn.Tanh()), function(layer) layer.fields.modules[1].object = 1 end),
        'cannot hold itself')
      support.assertRaises(tampered(require('gann.tree').BinaryTreeActivation(nn.Tanh()), function(layer)
        for _, field in pairs(layer.fields) do
          if type(field) == 'table' and field.object then field.object = 1 end
        end
      end), 'cannot hold itself')
      support.assertRaises(linear(function(layer) layer.fields.inputSize = 'two' end), 'damaged')
      support.assertRaises(linear(function(layer) layer.fields._latest = {} end), 'damaged')
    end)
  end)
end)
