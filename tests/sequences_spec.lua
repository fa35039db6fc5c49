local gann = require 'gann'
local nn = require 'gann.nn'
local support = require 'tests.support'
local upstride = require 'gann.upstride'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local quaternion = upstride.type2

before_each(function() gann.manualSeed(1) end)

-- The output of fn and the gradients of its inputs, for a fixed gradient of the output.
local function pass(fn, ...)
  local inputs = { ... }
  for _, x in ipairs(inputs) do x:requiresGrad() end
  local output = fn(...)
  local seed = gann.range(1, output:nElement()):double():sin():viewAs(output):typeAs(output)
  local results = gann.grad(output, inputs, { grad_output = seed })
  results.output = output:detach()
  return results
end

describe('norms of each sample', function()
  local function standardized(x, axis, eps)
    local centred = x - x:mean(axis)
    return gann.cdiv(centred, gann.sqrt(gann.cmul(centred, centred):mean(axis) + eps))
  end

  it('follow their formulae', function()
    local x = randn(3, 4, 5)
    assertClose(standardized(x, 3, 1e-5), nn.LayerNorm(5):double()(x), 1e-12)
    assertClose(standardized(x:view(3, 20), 2, 0.1):viewAs(x), nn.LayerNorm({ 4, 5 }, 0.1, false)(x), 1e-12)
    assertClose(gann.cdiv(x, gann.sqrt(gann.cmul(x, x):mean(3) + 1e-6)), nn.RMSNorm(5):double()(x), 1e-12)
    assertClose(standardized(x:view(3, 2, 10), 3, 1e-5):viewAs(x), nn.GroupNorm(2, 4):double()(x), 1e-12)
    assertClose(standardized(x, 3, 1e-3), upstride.type0.GroupNormalization(-1):double()(x), 1e-12)
    assertClose(standardized(x, 2, 1e-3), upstride.type0.LayerNormalization { axis = 1 }:double()(x), 1e-12)
  end)

  it('keep their digits far from 0', function()
    local x = (randn(2, 4, 40, 40) + 1000):float()
    local expected = standardized(x:double():view(2, 2, -1), 3, 1e-5):viewAs(x)
    assertClose(expected, nn.GroupNorm(2, 4)(x), 5e-5)
    assertClose(expected, nn.GroupNorm(2, 4)(x:permute(1, 3, 4, 2):contiguous():permute(1, 4, 2, 3)), 5e-5)
    assertClose(expected, nn.LayerNorm(3200)(x:view(4, 3200)):viewAs(x), 5e-5)
    assert.equal(0, nn.LayerNorm(100)(gann.full({ 2, 100 }, 1234.567)):abs():max():item())
  end)

  it('agree with plain kernels on inputs that threads share', function()
    support.assertTunedMatchesPlain(function()
      local results = {}
      for i, shape in ipairs { { 1, 12, 70, 90 }, { 5, 12, 33, 50 }, { 9000, 12 } } do
        local x, norm = gann.randn(shape), nn.GroupNorm(3, 12)
        norm.weight:detach():normal()
        for j, input in ipairs { x, x:transpose(2, #shape):contiguous():transpose(2, #shape) } do
          for name, result in pairs(support.passThrough(norm, input)) do results[name .. i .. j] = result end
        end
      end
      return results
    end, 1e-4)
  end)

  it('whiten as plain kernels do, in any layout', function()
    support.assertTunedMatchesPlain(function()
      local results = {}
      for i, case in ipairs {
        { 1, 3, { 2, 12, 50, 45 } }, { 2, 3, { 3, 21, 15, 10 } }, { 2, 2, { 2, 70, 9 } }, { 3, 5, { 2, 5, 61 } },
        { 2, 2, { 300, 74 } }, { 3, 1, { 3, 2100 } },
      } do
        local layers, groups, shape = upstride['type' .. case[1]], case[2], case[3]
        local x = gann.randn(layers.algebra.size * shape[1], unpack(shape, 2)) + 3
        local norm = layers.GroupNormalization(groups, { whiten = true, center = i ~= 2 })
        norm(x)
        for _, parameter in ipairs(norm:trainable()) do parameter:detach():normal() end
        for j, input in ipairs { x, x:transpose(2, #shape):contiguous():transpose(2, #shape) } do
          for name, result in pairs(support.passThrough(norm, input)) do results[name .. i .. j] = result end
        end
      end
      return results
    end, 1e-4)
  end)

  it('whiten the blades of each sample, and then mix them', function()
    local mixed = gann.matmul(randn(4, 4), randn(4, 3 * 50)):view(12, 50) + 2
    local norm = quaternion.LayerNormalization { whiten = true, epsilon = 1e-12 }:double()
    local y = norm(mixed):view(4, 3, 50):transpose(1, 2)
    assertClose(gann.eye(4):expand(3, 4, 4), gann.matmul(y, y:transpose(2, 3)) / 50, 1e-8)
    assert.same({ 10, 50 }, { norm.gamma:size(1), norm.gamma:size(2) })
    norm.gamma:detach()[2]:fill(3) -- joins the first two blades
    assertClose(y:select(2, 1) + y:select(2, 2) * 3, norm(mixed):narrow(1, 1, 3), 1e-12)
  end)

  it('name what does not fit', function()
    assertRaises(function() nn.LayerNorm(5)(gann.rand(2, 4)) end, '2x4', 'samples of 5')
    assertRaises(function() nn.GroupNorm(3, 4) end, '4 channels do not make 3 groups')
    assertRaises(function() nn.GroupNorm(2, 4, nil, false)(gann.rand(2, 6)) end, '(batch, 4, ...)')
    assertRaises(function() quaternion.GroupNormalization(4)(gann.rand(4, 6)) end, 'do not make 4 groups')
    assertRaises(function() quaternion.LayerNormalization()(gann.rand(6, 6)) end, '6x6')
    assertRaises(function() quaternion.LayerNormalization { axis = 0 }(gann.rand(4, 6)) end, 'axis 0')
    assert.equal('0x5', tostring(nn.LayerNorm(5)(gann.zeros(0, 5)):size()))
  end)
end)

describe('attention', function()
  it('is a softmax of scaled scores', function()
    local q, k, v = randn(2, 3, 5, 4), randn(2, 3, 7, 4), randn(2, 3, 7, 6)
    local scores = gann.matmul(q, k:transpose(3, 4))
    local function expected(each) return gann.matmul(gann.softmax(each, 4), v) end
    assertClose(expected(scores / 2), gann.attention(q, k, v), 1e-12)
    assertClose(expected(scores * 3), gann.attention(q, k, v, { scale = 3 }), 1e-12)
    local seen = gann.ones(5, 7):tril()
    local causal = expected(scores / 2 + gann.log(seen:double()))
    assertClose(causal, gann.attention(q, k, v, { causal = true }), 1e-12)
    for _, mask in ipairs { seen:byte(), seen:long() * 256, gann.log(seen) } do
      assertClose(causal, gann.attention(q, k, v, { mask = mask }), 1e-12)
    end
    assertClose(causal[2][3], gann.attention(q[2][3], k[2][3], v[2][3], { causal = true }), 1e-12)
  end)

  it('gives zeros to a query that sees no key', function()
    local mask = gann.ByteTensor { { 1, 1, 0 }, { 0, 0, 0 } }
    local results = pass(function(q, k) return gann.attention(q, k, k, { mask = mask }) end, randn(2, 4), randn(3, 4))
    assert.equal(0, results.output[2]:norm():item() + results[1][2]:norm():item() + results[2][3]:norm():item())
    assert.equal(0, gann.attention(randn(2, 4), randn(0, 4), randn(0, 3)):norm():item())
  end)

  it('hides keys and values that are not finite, from the queries that do not see them', function()
    local padding, band = gann.ByteTensor { 1, 1, 1, 1, 0, 1 }, gann.ones(7, 6):tril(2):byte()
    for _, case in ipairs {
      { 7, { mask = padding } }, { 7, { mask = gann.log(padding:double()), causal = true } },
      { 4, { causal = true } }, { 2, { mask = band } }, { 4, { mask = band, causal = true } },
      { 4, { mask = gann.ones(7, 1):byte(), causal = true } },
    } do
      local blind, settings = unpack(case)
      local function attend(q, k, v) return gann.attention(q, k, v, settings):narrow(3, 1, blind) end
      for spoiled, bad in pairs { [2] = -math.huge, [3] = 0 / 0 } do
        local inputs = { randn(2, 2, 7, 3):abs(), randn(2, 1, 6, 3), randn(2, 1, 6, 4) }
        local expected = pass(attend, unpack(inputs))
        inputs[spoiled] = inputs[spoiled]:detach():clone()
        inputs[spoiled][{ 2, 1, 5, 1 }] = bad
        for key, actual in pairs(pass(attend, unpack(inputs))) do assertClose(expected[key], actual, 1e-12) end
        local lost = gann.isnan(gann.attention(inputs[1], inputs[2], inputs[3], settings))
        assert.equal(2 * (7 - blind) * 4, lost:sum():item())
      end
    end
  end)

  it('agrees with plain kernels over many tiles', function()
    for seed, case in ipairs {
      { 1, 1, 200, 200, 16, causal = true }, { 1, 3, 70, 190, 33, causal = true, dropout = 0.2 },
      { 2, 1, 150, 67, 80, causal = true, mask = { 2, 1, 1, 67 } }, { 1, 2, 129, 125, 7, mask = { 129, 125 } },
      { 3, 2, 1, 301, 20, dropout = 0.5 }, { 3, 8, 1, 301, 37, mask = { 3, 1, 1, 301 } }, { 2, 2, 2, 16, 16 },
      { 1, 3, 4, 50, 5, mask = { 4, 50 } }, { 4, 1, 1, 20, 8, mask = { 4, 1, 1, 1 } },
    } do
      local batch, heads, queries, keys, width = unpack(case)
      support.assertTunedMatchesPlain(function()
        local mask = case.mask and gann.zeros(case.mask):bernoulli(0.7):byte()
        return pass(function(q, k, v)
          return gann.attention(q:transpose(2, 3), k, v, { causal = case.causal, dropout = case.dropout, mask = mask })
        end, gann.randn(batch, queries, heads, width) * 3, gann.randn(batch, heads, keys, width),
          gann.randn(batch, heads, keys, width + 1))
      end, 2e-5, seed)
    end
  end)

  it('drops weights at the given rate', function()
    local zeros = gann.zeros(100, 8)
    local weights = gann.attention(zeros, zeros, gann.eye(100), { dropout = 0.25 }) * 75
    assertClose(gann.round(weights), weights)
    assertClose(0.75, weights:mean(), 0.03)
    assert.equal(0, gann.attention(zeros, zeros, gann.eye(100), { dropout = 1 }):norm():item())
  end)

  it('needs memory that is linear in the length', function()
    local code = [[
      gann = require 'gann'
      local function peak() return tonumber(io.open('/proc/self/status'):read('*a'):match('VmHWM:%s*(%d+)')) / 1024 end
      local x = gann.randn(1, 1, 8192, 4):requiresGrad()
      local before = peak()
      gann.attention(x, x, x, { causal = true }):sum():backward()
      print(peak() - before)]]
    local shell = require 'tests.shell'
    local folder = shell.folder()
    finally(function() folder:remove() end)
    assert.is_true(tonumber(folder:output(shell.GANN .. ' -e ' .. shell.quote(code))) < 32) -- the scores are 256 MB
  end)

  it('names what does not fit', function()
    local x = gann.rand(2, 3, 5, 4)
    assertRaises(function() gann.attention(x, gann.rand(2, 3, 5, 3), x) end, '2x3x5x3', 'width')
    assertRaises(function() gann.attention(x, x, gann.rand(2, 3, 6, 4)) end, 'only their widths')
    assertRaises(function() gann.attention(x, x, x, { mask = gann.rand(2, 5) }) end, '2x3x5x5')
    assertRaises(function() gann.attention(x, x, x, { is_causal = true }) end, 'unknown option')
    assertRaises(function() nn.MultiHeadAttention(10, 4) end, '4 heads')
    assertRaises(function() nn.MultiHeadAttention(4, 2) { x[1], lengths = { 1, 2, 6 } } end, 'from 0 to 5')
  end)

  it('ignores the steps past a length, in a layer', function()
    local layer, x = nn.MultiHeadAttention(8, 2, { dropout = 0.5 }):double():evaluate(), randn(2, 5, 8)
    local short = x:narrow(1, 2, 1):narrow(2, 1, 3)
    assertClose(layer(short)[1], layer { x, lengths = { 5, 3 } }[2]:narrow(1, 1, 3), 1e-12)
    local masked = layer { x, lengths = { 5, 3 }, mask = gann.ones(5, 5):tril():byte() }
    layer.causal = true
    assertClose(layer { x, lengths = { 5, 3 } }, masked, 1e-12)
    local byRow = gann.ones(2, 5, 5):byte() -- with as many rows as heads
    byRow[2]:narrow(2, 4, 2):zero()
    assertClose(masked, layer { x, mask = byRow }, 1e-12)
    assert.is_false(layer:training()(x):equal(layer(x)))
  end)

  it("learns nothing from a memory's padding, and compiles with lengths", function()
    local layer, x, memory = nn.MultiHeadAttention(4, 2):double(), randn(2, 3, 4), randn(2, 5, 4)
    local input = { x, memory, lengths = gann.LongTensor { 5, 3 } }
    local function gradients() return gann.grad(layer(input):norm(), layer:trainable()) end
    local expected = gradients()
    memory[{ 2, 4 }] = 0 / 0
    for i, actual in ipairs(gradients()) do assertClose(expected[i], actual, 1e-12) end
    local served = gann.compile(layer, { x, randn(2, 5, 4), lengths = gann.LongTensor { 1, 2 } })
    assertClose(layer(input), served(input), 1e-12)
    assertRaises(function() served { x, memory, lengths = gann.LongTensor { 6, 3 } } end, 'index')
  end)
end)

describe('recurrent layers', function()
  local function gatesOf(x, weight, bias, count) return (gann.matmul(x, weight:t()) + bias):chunk(count, 2) end

  it('follow their formulae', function()
    local x, lstm, gru = randn(3, 4, 5), nn.LSTM(5, 6):double(), nn.GRU(5, 6):double()
    local h, c, g = randn(3, 6) * 0, randn(3, 6) * 0, randn(3, 6) * 0
    local sigmoid, tanh, cmul = gann.sigmoid, gann.tanh, gann.cmul
    for t = 1, 4 do
      local p = gatesOf(x:select(2, t), lstm.weight_ih, lstm.bias + gann.matmul(h, lstm.weight_hh:t()), 4)
      c = cmul(sigmoid(p[2]), c) + cmul(sigmoid(p[1]), tanh(p[3]))
      h = cmul(sigmoid(p[4]), tanh(c))
      assertClose(h, lstm(x):select(2, t), 1e-12)
      p = gatesOf(x:select(2, t), gru.weight_ih, gru.bias_ih, 3)
      local q = gatesOf(g, gru.weight_hh, gru.bias_hh, 3)
      local update = sigmoid(p[2] + q[2])
      g = cmul(1 - update, tanh(p[3] + cmul(sigmoid(p[1] + q[1]), q[3]))) + cmul(update, g)
      assertClose(g, gru(x):select(2, t), 1e-12)
    end
  end)

  it('are real ones on block matrices, in any algebra', function()
    local layer, x = quaternion.LSTM(3, { return_sequences = true }):double(), randn(4 * 2, 5, 2)
    local y = layer(x)
    local function blocks(weight) -- rows are (gate, blade, unit), and columns (blade, input)
      local matrix = gann.zeros(4, 4, 3, 4, weight:size(3)):double()
      for left = 1, 4 do
        for right = 1, 4 do
          local blade, sign = quaternion.algebra:unitMultiplier(left, right)
          matrix:select(4, left):select(2, blade):copy(weight:detach()[right]:view(4, 3, -1) * sign)
        end
      end
      return matrix:view(48, -1)
    end
    local function joined(stacked) return stacked:view(4, 2, 5, -1):permute(2, 3, 1, 4):reshape(2, 5, -1) end
    local real = nn.LSTM(8, 12):double():loadState {
      weight_ih = blocks(layer.weight_ih), weight_hh = blocks(layer.weight_hh),
      bias = layer.bias:view(4, 4, 3):transpose(1, 2):reshape(48),
    }
    assertClose(real(joined(x)), joined(y), 1e-12)
  end)

  it('treat each row as if it ended at its length', function()
    local layer = nn.LSTM(2, 3, { layers = 2, bidirectional = true, return_state = true }):double()
    local x, lengths = randn(3, 5, 2), { 5, 2, 0 }
    x[2]:narrow(1, 3, 3):fill(0 / 0)
    local y, h, c = unpack(layer { x, lengths })
    local alone = layer(x:narrow(1, 2, 1):narrow(2, 1, 2))
    assertClose(alone[1][1], y[2]:narrow(1, 1, 2), 1e-12)
    assertClose(alone[2], h:narrow(2, 2, 1), 1e-12)
    assertClose(alone[3], c:narrow(2, 2, 1), 1e-12)
    assert.equal(0, y[2]:narrow(1, 3, 3):norm():item() + y[3]:norm():item())
    y:sum():backward()
    assert.is_true(layer.weight_ih:grad():norm():item() > 0)
  end)

  it('carry their state from call to call', function()
    for _, layer in ipairs { nn.GRU(2, 3, { layers = 2 }), quaternion.LSTM(3, { return_sequences = true }) } do
      local x = gann.randn(4, 6, 2)
      local whole = layer(x)
      layer.stateful = true
      local steps = {}
      for t = 1, 6 do steps[t] = gann.scope(function() return layer(x:narrow(2, t, 1)) end) end
      assertClose(whole, gann.cat(steps, 2), 1e-5)
      assertRaises(function() layer(gann.randn(8, 1, 2)) end, 'resetStates')
      assertClose(whole, layer:resetStates()(x), 1e-5)
    end
  end)

  it('follow a change of the weight between calls', function()
    local layer, x = quaternion.GRU(20), gann.randn(4, 3, 2)
    for _ = 1, 3 do layer(x) end -- by now its packed form is kept
    layer.weight_hh:detach():mul(-2)
    assertClose(layer:clone()(x), layer(x))
  end)

  it('keep their carried state in a file', function()
    local x, layer, path = gann.randn(2, 3, 2), nn.LSTM(2, 3, { stateful = true }), os.tmpname()
    layer(x)
    gann.save(path, layer)
    assertClose(layer(x), gann.load(path)(x), 0)
    os.remove(path)
  end)

  it('carry their state through the rows of a fit in order, past validation and line searches', function()
    local x, layer = gann.randn(6, 3, 2), nn.GRU(2, 2, { stateful = true })
    local function train(settings)
      local model = layer:clone()
      settings.criterion, settings.batch_size, settings.epochs = nn.MSECriterion(), 2, 2
      gann.fit(model, x, x, settings)
      return model.weight_hh
    end
    assertClose(train { shuffle = false }, train { validation = { x * 9, x } }, 0)

    local function criterion(output, targets)
      assertClose(layer:clone():resetStates()(x), output)
      return nn.MSECriterion()(output, targets)
    end
    gann.fit(layer, x, x, { criterion = criterion, optimizer = require('gann.optim').LBFGS(layer, { iterations = 2 }) })
  end)

  it('give a backward twin the settings that they have now', function()
    local layer = quaternion.GRU(3)
    layer.dropout, layer.return_sequences = 0.5, true
    local twin = quaternion.Bidirectional(layer).backward_layer
    assert.same({ 0.5, true }, { twin.dropout, twin.return_sequences })
  end)

  it('keep their carried state through trial runs', function()
    local x, input = gann.randn(8, 3, 2), nn.Input { 3, 2 }
    local layer = quaternion.LSTM(3, { stateful = true })
    local model = nn.gModule({ input }, { layer(input) })
    local twin = model:clone()
    for _ = 1, 2 do
      model:summary()
      assertClose(twin(x), model(x))
    end
    assert.is_false(model(x):equal(layer:resetStates()(x)))
  end)

  it("put time last if their own data_format says so", function()
    local x, first = randn(8, 5, 2), { return_sequences = true, data_format = 'channels_first' }
    local usual = quaternion.Bidirectional(quaternion.GRU(3, { return_sequences = true })):double()
    local expected = usual(x):transpose(2, 3)
    local layer = quaternion.Bidirectional(quaternion.GRU(3, first)):double():loadState(usual:state())
    assertClose(expected, layer(x:transpose(2, 3)), 1e-12)
    assertRaises(function() quaternion.Bidirectional(quaternion.GRU(3), { data_format = 'channels_first' }) end,
      'same data_format')
  end)

  it('run backward as Keras does', function()
    local x, settings = randn(8, 4, 2), { return_sequences = true, return_state = true }
    local both = quaternion.Bidirectional(quaternion.GRU(3, settings)):double()
    local y, ahead, back = unpack(both(x))
    local reversed = both.backward_layer(gann.flip(x, 2))
    assertClose(gann.cat(both.forward_layer(x)[1], gann.flip(reversed[1], 2), 3), y, 1e-12)
    assertClose(gann.cat(y:select(2, 4):narrow(2, 1, 3), reversed[2], 2), gann.cat(ahead, back, 2), 1e-12)
    both.backward_layer.go_backwards = true
    assertClose(reversed[1], both.backward_layer(x)[1], 1e-12)
    local summed = quaternion.Bidirectional(quaternion.LSTM(3), { merge_mode = 'sum' })
    assert.equal('8x3', tostring(summed(x:float()):size()))
  end)

  it('agree with plain kernels, however threads divide the work', function()
    local normal = { recurrent_initializer = 'glorot_normal', return_sequences = true }
    for seed, case in ipairs {
      { nn.LSTM(3, 40), 110 }, { nn.GRU(3, 150), 2 }, { nn.LSTM(3, 200), 50 }, { quaternion.GRU(70, normal), 12 },
      { upstride.type1.LSTM(130, normal), 2 },
    } do
      local layer, x = case[1], gann.randn(case[2], 4, 3)
      support.assertTunedMatchesPlain(function() return layer(x) and support.passThrough(layer, x) end, 2e-5, seed)
    end
  end)

  it('name what does not fit', function()
    local lstm, x = nn.LSTM(2, 3), gann.rand(2, 4, 2)
    assertRaises(function() lstm(gann.rand(4, 2)) end, '(batch, time, features)')
    assertRaises(function() lstm(gann.rand(2, 4, 5)) end, '(batch, time, 2)')
    assertRaises(function() lstm { x, { 1, 5 } } end, 'length 2 is 5')
    assertRaises(function() lstm { x, { 1 } } end, 'lengths')
    assertRaises(function() lstm { x, mask = x } end, "no entry 'mask'")
    assertRaises(function() lstm { x, state = gann.rand(1, 2, 3) } end, '{h, c}')
    assertRaises(function() lstm { x, state = { gann.rand(2, 3), gann.rand(2, 3) } } end, '1x2x3')
    assertRaises(function() nn.GRU(2, 3, { dropout = 0.5 }) end, 'between layers')
    assertRaises(function() quaternion.Bidirectional(upstride.type1.GRU(2)) end, 'another algebra')
    assert.equal('2x0x3', tostring(lstm(gann.zeros(2, 0, 2)):size()))
  end)
end)

describe('layers for sequences', function()
  it("take PyTorch's arrangement of their weights", function()
    local theirs = { ['1.in_proj_weight'] = gann.rand(12, 4), ['1.in_proj_bias'] = gann.rand(12),
      ['1.out_proj.weight'] = gann.rand(4, 4), ['1.out_proj.bias'] = gann.rand(4) }
    for _, suffix in ipairs { '_l0', '_l0_reverse', '_l1', '_l1_reverse' } do
      theirs['0.weight_ih' .. suffix], theirs['0.weight_hh' .. suffix] = gann.rand(8, 4), gann.rand(8, 2)
      theirs['0.bias_ih' .. suffix], theirs['0.bias_hh' .. suffix] = gann.rand(8), gann.rand(8)
    end
    local model = nn.Sequential(nn.LSTM(4, 2, { layers = 2, bidirectional = true }), nn.MultiHeadAttention(4, 2))
    local state = model:loadState(theirs, { pytorch = true }):state()
    assertClose(theirs['0.weight_hh_l1'], state['1.weight_hh_2'])
    assertClose(theirs['0.bias_ih_l0_reverse'] + theirs['0.bias_hh_l0_reverse'], state['1.bias_reverse'])
    assertClose(theirs['1.in_proj_weight']:narrow(1, 5, 4), state['2.key.weight'])
  end)

  it('take named inputs in a graph', function()
    local encoder, decoder = nn.LSTM(2, 4, { return_state = true }), nn.LSTM(2, 4)
    local attention, path = nn.MultiHeadAttention(4, 2), os.tmpname()
    finally(function() os.remove(path) end)
    local function translate(split, source, lengths, target)
      local memory, h, c = split(encoder { source, lengths = lengths })
      return attention { decoder { target, state = { h, c } }, memory, lengths = lengths }
    end
    local nodes = { nn.Input { 5, 2 }, nn.Input({}, { dtype = 'int64' }), nn.Input { 3, 2 } }
    local model = nn.gModule(nodes, { translate(function(list) return list:split(3) end, unpack(nodes)) })
    local inputs = { gann.randn(2, 5, 2), gann.LongTensor { 5, 2 }, gann.randn(2, 3, 2) }
    local expected = translate(unpack, unpack(inputs))
    gann.save(path, model)
    for _, each in ipairs { model, model:clone(), gann.load(path) } do assertClose(expected, each(inputs)) end
    assert.truthy(model:toDot():find('MultiHeadAttention'))
  end)

  it('normalise and lift volumes', function()
    local x = gann.randn(2, 3, 4, 5, 6)
    assertClose(nn.SpatialBatchNormalization(3)(x:view(2, 3, 20, 6)):reshape(x:size()),
      nn.VolumetricBatchNormalization(3)(x))
    local lift = quaternion.TF2Upstride('learned')
    local y = lift(x)
    assertClose(x, y:narrow(1, 1, 2))
    assertClose(y, quaternion.TF2Upstride('learned'):loadState(lift:state())(x))
  end)

  it('are saved, loaded and rebuilt from their state', function()
    local function make()
      return nn.Sequential(nn.GRU(2, 4, { layers = 2 }), nn.RMSNorm(4), nn.MultiHeadAttention(4, 2, { causal = true }),
        nn.GroupNorm(1, 3), quaternion.TF2Upstride(),
        quaternion.Bidirectional(quaternion.LSTM(3, { return_sequences = true })),
        quaternion.LayerNormalization { whiten = true }, quaternion.GroupNormalization(3, { axis = -1 }))
    end
    local model, x, path = make(), gann.randn(2, 3, 2), os.tmpname()
    finally(function() os.remove(path) end)
    local expected = model(x)
    gann.save(path, model)
    assertClose(expected, gann.load(path)(x))
    assertClose(expected, make():loadState(model:state())(x))
    assertClose(expected, model:clone()(x))
  end)
end)
