local equivariant = require 'gann.equivariant'
local gann = require 'gann'
local nn = require 'gann.nn'
local shell = require 'tests.shell'
local support = require 'tests.support'

local assertClose, assertRaises, randn = support.assertClose, support.assertRaises, support.randn
local SIGNATURES = {
  { 2, 0, 0 }, { 3, 0, 0 }, { 1, 3, 0 }, { 3, 0, 1 }, { 2, 2, 0 }, { 4, 1, 0 }, { 5, 0, 0 }, { 6, 0, 0 },
}

-- A float64 layer, built for the input, whose parameters have left their initial values.
local function shaken(layer, input)
  layer:double()(input)
  for _, parameter in ipairs(layer:trainable()) do parameter:add(randn(parameter:size()) / 2) end
  return layer
end

local function block(E, width)
  local input = nn.Input()
  local x = E.Gate()(E.Linear(width)(input))
  local right = E.GradeNorm()(E.Linear(width, { use_bias = false })(x))
  local sum = nn.CAddTable() { E.Linear(width)(x), E.Product() { x, right } }
  return nn.gModule({ input }, { E.LayerNorm()(nn.MulConstant(-0.7)(sum)) })
end

describe('the equivariant layers', function()
  before_each(function() gann.manualSeed(1) end)

  for _, signature in ipairs(SIGNATURES) do
    it(('commute with the motions and reflections of Cl(%s)'):format(table.concat(signature, ',')), function()
      local algebra = equivariant.Algebra { signature = signature }
      local E, size = equivariant.layers(algebra), algebra.size
      -- A random bivector has a part in every rotation, boost and translation that there is.
      local rotor = algebra:exp(algebra:grade(randn(size, 1, 1), 2) / 3)
      local normal = algebra:grade(randn(size, 1, 1), 1) / 4
      normal[2]:fill(1)
      local x, y, z = randn(size * 2, 3, 4), randn(size * 2, 3, 4), randn(size * 2, 3, 4)
      local subjects = {
        { E.Linear(5), x }, { E.Linear(5, { tied = true }), x }, { E.Product(), x, y }, { E.FullProduct(2), x, y },
        { E.Gate(), x }, { E.GradeNorm(), x }, { E.LayerNorm(), x }, { E.Attention { heads = 2 }, x, y, z },
        signature[3] == 1 and { E.Join(), x, y, z } or nil,
      }
      for _, subject in ipairs(subjects) do
        local layer = shaken(subject[1], subject[3] and { unpack(subject, 2) } or x)
        for _, versor in ipairs { rotor, normal, algebra:product(rotor, normal) } do
          local moved = {}
          for i = 2, #subject do moved[i - 1] = algebra:sandwich(versor, subject[i]) end
          assertClose(algebra:sandwich(versor, layer(unpack(subject, 2))), layer(unpack(moved)), 1e-11)
        end
      end
    end)
  end

  it('compute their formulae', function()
    local algebra = equivariant.Algebra { signature = { 1, 2 } }
    local E, x, y = equivariant.layers(algebra), randn(8 * 5, 3), randn(8 * 5, 3)
    local linear, gate, gradeNorm = shaken(E.Linear(2), x), shaken(E.Gate(), x), shaken(E.GradeNorm(), x)
    local product, full, layerNorm = shaken(E.Product(), { x, y }), shaken(E.FullProduct(2), { x, y }), E.LayerNorm()
    local function modulus(part) return gann.pow(gann.pow(algebra:dot(part, part), 2) + 1e-16, 0.25) end
    local function scaled(part, gain) return gann.cmul(part:view(8, 5, 3), gain):view(-1, 3) end
    local mixed, gated, normed = algebra:embed(linear.bias:view(1, 2, 1):expand(5, 2, 1), 0), 0, 0
    local multiplied, summed, path = 0, 0, 0
    for i = 0, 3 do
      local part = algebra:grade(x, i)
      local s = i == 0 and x:narrow(1, 1, 5) or algebra:dot(part, part)
      mixed = mixed + part * linear.weight[i + 1]:t()
      gated = gated + scaled(part, gann.sigmoid(gann.cmul(s, gate.a[i + 1]) + gate.b[i + 1]))
      normed = normed + scaled(part, 1 / (gann.cmul(modulus(part) - 1, gann.sigmoid(gradeNorm.a[i + 1])) + 1 + 1e-6))
      for j = 0, 3 do
        for k = 0, 3 do
          local term = algebra:grade(algebra:product(part, algebra:grade(y, j)), k)
          if term:ne(0):any() then
            path = path + 1
            multiplied = multiplied + gann.cmul(term, product.weight[path])
            summed = summed + term * full.weight[path]:t()
          end
        end
      end
    end
    assert.equal(20, path)
    assertClose(mixed, linear(x), 1e-13)
    assertClose(gated, gate(x), 1e-13)
    assertClose(normed, gradeNorm(x), 1e-13)
    assertClose(multiplied, product { x, y }, 1e-13)
    assertClose(summed, full { x, y }, 1e-13)
    local y0 = shaken(layerNorm, x)(x)
    assertClose(scaled(gann.cmul(x, layerNorm.a), 1 / (modulus(x):mean(2) + 1e-6)), y0, 1e-13)
  end)

  it('have the maps e0 x^k in projective algebra, unless told or loaded otherwise', function()
    local E, x = equivariant.projective, randn(16 * 2, 3)
    local P, linear = E.algebra, shaken(E.Linear(2, { use_bias = false }), x)
    local e0, sum = P:embed(gann.DoubleTensor { { { 0, 0, 0, 1 } } }, 1), 0
    for k = 0, 4 do
      sum = sum + P:grade(x, k) * linear.weight[k + 1]:t()
      if k < 4 then sum = sum + P:product(e0, P:grade(x, k)) * linear.weight[k + 6]:t() end
    end
    assert.same({ 9, 2, 3 }, { unpack(linear.weight:size()) })
    assertClose(sum, linear(x), 1e-13)
    assert.equal(5, shaken(E.Linear(2, { projective = false }), x).weight:size(1))
    assert.equal(5, E.Linear(2):loadState { weight = gann.randn(5, 2, 3), bias = gann.randn(2) }.weight:size(1))
    assertRaises(function() equivariant.euclidean.Linear(2, { projective = true }) end, 'squares to 0')
  end)

  it('attend by the blades without e0 and by plain scalars', function()
    local E = equivariant.projective
    local q, k, v, scalars = randn(16, 3, 2), randn(16, 4, 2), randn(16, 4, 6), { randn(1, 3, 4), randn(1, 4, 4) }
    scalars[3] = randn(1, 4, 2)
    local mask = gann.ByteTensor { 1, 1, 0, 1 }
    local output = E.Attention { heads = 2 } { q, k, v, scalars = scalars, mask = mask }
    for head = 1, 2 do
      local function own(x) return x:narrow(3, (head - 1) * x:size(3) / 2 + 1, x:size(3) / 2) end
      local logits = E.algebra:dot(own(q):unsqueeze(3), own(k):unsqueeze(2)):sum(4):view(3, 4)
        + own(scalars[1])[1] * own(scalars[2])[1]:t()
      local weights = gann.softmax(logits / math.sqrt(8 + 2) + gann.log(mask:double()), 2)
      assertClose(gann.matmul(weights, own(v)), own(output[1]), 1e-13)
      assertClose(gann.matmul(weights, own(scalars[3])), own(output[2]), 1e-13)
    end
  end)

  it('give the same fused, in fewer operations', function()
    local x = randn(8 * 9, 5)
    local model = shaken(block(equivariant.euclidean, 6), x)
    local function run() return support.passThrough(model, x) end
    support.assertAllClose(support.with({ fusion = false }, run), run(), 1e-12)
    local lines = table.concat(gann.listOperations(function() model(x) end), '\n')
    assert.equal(7, select(2, lines:gsub('multivector_', '')) + select(2, lines:gsub('equivariant_', '')))
    assert.is_nil(lines:find('add'), lines)
  end)

  it('match their plain kernels on many threads and at any width', function()
    for seed, width in ipairs { 1, 16, 28, 48, 67, 130 } do
      gann.manualSeed(seed)
      local x = gann.randn(8 * math.ceil(6000 / width), 3)
      local model = block(equivariant.euclidean, width)
      model(x)
      support.assertTunedMatchesPlain(function() return support.passThrough(model, x) end, 2e-4, seed)
    end
  end)

  it('stay finite at zero and on large inputs, and take no rows', function()
    local E = equivariant.euclidean
    for _, layer in ipairs { E.Gate(), E.GradeNorm(), E.LayerNorm(), E.Linear(2) } do
      for _, size in ipairs { 0, 1e12 } do
        for name, result in pairs(support.passThrough(layer, gann.randn(16, 3) * size)) do
          assert(gann.isfinite(result):all(), ('%s: %s at %g'):format(layer, name, size))
        end
      end
      local empty = gann.zeros(0, 3):requiresGrad()
      assert.equal(0, gann.grad(layer(empty):sum(), empty):nElement())
    end
  end)

  it('are saved and loaded', function()
    local folder, E, x = shell.folder(), equivariant.projective, gann.randn(16, 3, 2)
    local triple = nn.ConcatTable():add(E.Linear(2)):add(block(E, 2)):add(E.Linear(2, { projective = false }))
    local model = nn.Sequential(triple, E.Attention { heads = 2, causal = true })
    local expected = model(x)
    gann.save(folder.path .. '/model', model)
    assertClose(expected, gann.load(folder.path .. '/model')(x), 0)
    folder:remove()
  end)

  it('refuse what does not fit', function()
    local E, x = equivariant.euclidean, gann.randn(8, 3)
    assertRaises(function() E.Linear(2)(gann.randn(9, 3)) end, '8 blades')
    assertRaises(function() E.Product() { x, gann.randn(8, 4) } end, 'the second input')
    assertRaises(function() E.Product()(x) end, 'list of 2')
    assertRaises(function() E.Join() { x, x, x } end, 'projective')
    assertRaises(function() E.Gate(3) end, 'too many')
    assertRaises(function() E.Linear(2, { bias = false }) end, "'bias'")
    for _, layer in ipairs { E.Linear(2), E.Gate(), E.GradeNorm(), E.LayerNorm() } do
      layer(x)
      assertRaises(function() layer(gann.randn(8, 4)) end, 'must have 3 channels')
    end
  end)
end)
