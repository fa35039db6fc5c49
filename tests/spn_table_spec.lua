local data = require 'gann.data'
local gann = require 'gann'
local shell = require 'tests.shell'
local spn = require 'gann.spn'
local support = require 'tests.support'

local assertClose = support.assertClose
local JOBS, ROWS = { 'cook', 'nurse', 'pilot' }, 600
local HEADER = 'name;job;age;pay;bonus;hired;union;site;empty\n'

-- Age, pay and the date follow the job. Only pilots get a bonus, and a cook's site is not recorded.
local function staff(gaps)
  local lines = {}
  for i, noise in ipairs(gann.randn(ROWS, 4):totable()) do
    local job = i % 3 + 1
    lines[i] = ('person %d;%s;%d;%s;%d;%s;%s;%s;\n'):format(i, JOBS[job], 15 + 15 * job + 2 * noise[1],
      ('%.2f'):format(math.exp(5 + job + 0.2 * noise[2])):gsub('%.', ','), job == 3
      and 50 * math.floor(20 + 3 * noise[3]) or 0,
      os.date('!%d.%m.%Y', 1.6e9 + 3e7 * job + 3e6 * noise[4]), i % 2 == 0 and 'TRUE' or 'FALSE', job == 1 and ''
        or 'north')
  end
  return HEADER .. table.concat(lines) .. (';;;;;;;;\n'):rep(gaps)
end

describe('spn.TableModel', function()
  local folder, rows, model

  local function read(text)
    folder:write('in.csv', text)
    return data.table(folder.path .. '/in.csv')
  end

  local function saved(result)
    result:save(folder.path .. '/out.csv')
    return folder:read('out.csv')
  end

  local function share(mask) return mask:double():mean():item() end

  setup(function()
    gann.manualSeed(1)
    folder = shell.folder()
    local withGaps = read(staff(50))
    rows = withGaps:rows(gann.range(1, ROWS, 1, 'int64'))
    gann.save(folder.path .. '/model.safetensors', spn.TableModel { trees = 3 }:fit(withGaps))
    model = gann.load(folder.path .. '/model.safetensors')
  end)
  teardown(function() folder:remove() end)

  it('shows the leaf of each column', function()
    assert.same({ name = 'none', job = 'Categorical', age = 'DiscreteLogistic', pay = 'DiscreteLogistic',
      bonus = 'DiscreteLogistic', hired = 'DiscreteLogistic', union = 'Categorical', site = 'Categorical',
      empty = 'none' },
      model:columnLeaves())
    assert.matches('job +word +Categorical of 3', tostring(model))
  end)

  it('fills holes with means and likeliest words, and keeps the other cells', function()
    local filled = model:impute(read(HEADER .. 'new;;60;;NA;;TRUE;north;\n;cook;;400,1;;;;;\nodd;diver;045;;;;;;\n'))
    assert.same({ 'pilot', 'cook', 'diver' }, { filled:get(1, 'job'), filled:get(2, 'job'), filled:get(3, 'job') })
    assert.near(1, filled:get(1, 'pay') / math.exp(8.02), 0.1)
    assert.near(29.5, filled:get(2, 'age'), 1)
    assert.near(0, filled:get(2, 'bonus'), 20)
    assert.near(1.66e9, filled:get(3, 'hired'), 3e6)
    assert.matches('\n;cook;[%d,]+;400,1;[%d,]+;%d%d%.%d%d%.2021;%u+;north;\nodd;diver;045;', saved(filled))
  end)

  it('follows the slope of a total on its parts, and a word that depends on it, from few rows', function()
    local parts = gann.randn(320, 4):double()
    local all = data.table { a = parts:select(2, 1), b = parts:select(2, 2), c = parts:select(2, 3),
      d = parts:select(2, 4), total = parts:sum(2):view(-1) }
    local signs = {}
    for i, total in ipairs(all:column('total'):totable()) do signs[i] = total > 0 and 'up' or 'down' end
    all = all:with('sign', signs)
    local test, holes = all:rows(gann.range(1, 320):gt(80)), gann.full({ 240 }, 0 / 0)
    local fitted = spn.TableModel { trees = 2 }:fit(all:rows(gann.range(1, 320):le(80)))
    local guesses = fitted:impute(test:with('total', holes)):column('total')
    assert.is_true((guesses - test:column('total')):std():item() < 0.3) -- of 2
    local filled, right = fitted:impute(test:with('total', holes):with('sign', holes)), 0
    for i = 1, 240 do right = right + (filled:get(i, 'sign') == test:get(i, 'sign') and 1 or 0) end
    assert.is_true(right > 0.8 * 240)
  end)

  it('fills an empty row with the means, and trusts no slope in a cell that is itself a guess', function()
    local a = gann.range(1, 100):double()
    local curves = data.table { a = a, line = a * 3, growth = (a / 15):exp(), bowl = (a - 50):pow(2) }
    local none = { false, false }
    local filled = spn.TableModel { trees = 4 }:fit(curves)
      :impute(data.table { a = { 50, false }, line = none, growth = none, bowl = none })
    assert.near(150, filled:get(1, 'line'), 3)
    assert.near(0, filled:get(1, 'bowl'), 250) -- of 2,500
    for _, name in ipairs(curves:names()) do
      assert.near(1, filled:get(2, name) / curves:column(name):mean():item(), 0.1)
    end
  end)

  it('draws only values that can occur, with their dependence, and no identifier', function()
    local drawn = read(saved(model:sample(3000)))
    local bonus, age, jobs = drawn:column('bonus'), drawn:column('age'), { drawn:column('job') }
    assert.equal(1, share((bonus % 50):eq(0):cmul(bonus:ge(0)):cmul((age % 1):eq(0)):cmul(drawn:column('pay'):gt(0))))
    assert.near(2 / 3, share(bonus:eq(0)), 0.03)
    assert.is_true(share(bonus:gt(0):eq(age:gt(52))) > 0.98)
    assert.same({ 3, 'date' }, { #jobs[2], drawn:kind('hired'), drawn:get(1, 'name') })
    local completed = model:sample(read(HEADER .. (';pilot;;;;;;;\n'):rep(200)))
    assert.near(2, completed:column('age'):std():item(), 1)
  end)

  it('gives the share of rows that meet conditions', function()
    local age, pay = rows:column('age'), rows:column('pay')
    assert.near(share(age:ge(30):cmul(age:le(44))), model:probability { age = { min = 30, max = 44.5 } }, 0.03)
    assert.near(share(pay:le(1000)), model:probability { pay = { max = '1000,00' },
      job = { 'cook', 'nurse', 'diver' } }, 0.03)
    assert.near(1, model:probability({ job = 'pilot' }, { bonus = { min = 1 }, union = true }), 0.02)
    assert.near(1 / 3, model:probability { hired = { max = '2022-02-15' } }, 0.02)
    assert.near(1, model:probability { age = { max = 45 } } + model:probability { age = { min = 46 } }, 1e-5)
    assert.near(2 / 3, model:probability { site = 'north' }, 0.01)
    assert.near(1, model:probability({ job = 'cook' }, { site = '' }), 0.02)
    for _, event in ipairs { { job = 'diver' }, { age = 30.5 }, { age = '' } } do
      assert.equal(0, model:probability(event))
    end
    assert.equal(0, model:probability({ job = 'cook' }, { job = 'nurse' }))
  end)

  it('scores odd rows lower, and an unknown word as a missing one', function()
    local scores = model:logLikelihood(read(HEADER .. ';cook;30;;;;;;\n;cook;60;;;;;;\n;cook;900;;;;;;\n'
      .. ';diver;30;;;;;;\n;;30;;;;;;\nx;;;;;;;;\n'))
    assert.is_true(scores[1] > scores[2] + 3 and scores[2] > scores[3] + 3)
    assertClose({ scores[5], 0 }, { scores[4], scores[6] }, 1e-5)
  end)

  it('takes the leaves that the user names, and weights', function()
    local own = spn.TableModel { trees = 1, hidden = 6, leaves = {
      name = 'Categorical', union = 'none', age = 'Poisson', pay = 'LogNormal', hired = 'Normal',
      bonus = { 'Gamma', zero_inflated = true },
    } }:fit(rows, { weights = rows:column('bonus'):gt(0):double() * 3 + 1 })
    assert.near(2 / 3, own:probability { job = 'pilot' }, 0.03)
    assert.near(1 / 3, own:probability { bonus = 0 }, 0.03)
    assert.near(1, own:probability { name = 'person 500' } * 300, 0.1)
    assert.near(1, own:impute(read(HEADER .. ';pilot;;;;;;;\n')):get(1, 'pay') / math.exp(8.02), 0.1)
    assert.equal(1, share((own:sample(100):column('bonus') % 50):eq(0)))
  end)

  it('learns tables of one row, one column, and extreme numbers', function()
    for _, text in ipairs { 'a,b\n1.5,x\n', 'a\n3\n3\n', 'a,b\n1e-300,inf\n2e300,1\n-1e300,2\n',
      'a\n0.1234567890123456\n0.7\n' } do
      local small = read(text)
      local fitted = spn.TableModel():fit(small)
      assert.is_true(gann.isfinite(fitted:logLikelihood(small)):all(), text)
      assert.near(1, fitted:probability { a = { min = -math.huge } }, 1e-5)
      assert.is_true(fitted:probability { a = fitted:sample(1):get(1, 'a') } > 0.1, text)
      assert.equal(0, fitted:impute(fitted:sample(0)):size())
    end
  end)

  it('keeps a few times or amounts as labels, and gives a common value its exact share', function()
    local lines = { 'at,fee,hours' }
    for i = 1, 300 do lines[i + 1] = ('9:30,"$1,000",%d'):format(i % 2 == 0 and 40 or 30 + i % 21) end
    local small = read(table.concat(lines, '\n'))
    local fitted = spn.TableModel { trees = 2 }:fit(small)
    assert.matches('\n9:30,"$1,000",%d%d\n', saved(fitted:sample(1)))
    assert.near(share(small:column('hours'):eq(40)), fitted:probability { hours = 40, at = '09:30' }, 0.02)
  end)

  it('fills in numbers of any scale', function()
    for _, exponent in ipairs { -300, -200, -30, 30, 200, 300 } do
      local lines = { 'a,b' }
      for i = 1, 80 do lines[i + 1] = ('%d,%s'):format(i, i == 40 and '' or i .. 'e' .. exponent) end
      local small = read(table.concat(lines, '\n'))
      local fitted = spn.TableModel { trees = 2 }:fit(small)
      assert.near(40, fitted:impute(small):get(40, 'b') / 10 ^ exponent, 8, exponent)
      assert.near(40, (fitted:sample(400):column('b') / 10 ^ exponent):mean():item(), 8, exponent)
    end
  end)

  it('fills in a column whose leaf has no mean', function()
    local fitted = spn.TableModel { trees = 2, leaves = { age = 'Cauchy' } }:fit(rows:select { 'job', 'age' })
    assert.near(60, fitted:impute(data.table { job = { 'pilot' }, age = { false } }):get(1, 'age'), 4)
  end)

  it('names what it cannot do', function()
    support.assertRaises(function() spn.TableModel():sample(1) end, 'fit first', 'spn_table_spec.lua')
    support.assertRaises(function() model:impute(rows:select { 'job' }) end, "no column 'age'")
    support.assertRaises(function() model:impute(read(HEADER .. ';cook;3o;;;;;;\n')) end, "'3o'", "'age'")
    support.assertRaises(function() model:probability { jobs = 'cook' } end, "'jobs' is no column")
    support.assertRaises(function() model:probability { name = 'person 1' } end, 'left out')
    support.assertRaises(function() model:probability { job = { min = 'a' } } end, 'no range')
    support.assertRaises(function() model:probability({}, { job = 'diver' }) end, 'no row can meet')
    support.assertRaises(function() spn.TableModel { leaves = { job = 'Normal' } }:fit(rows) end, "'job'",
      'Categorical')
    support.assertRaises(function() spn.TableModel { leaves = { bonus = 'Gamma' } }:fit(rows) end, "'bonus'", 'Gamma')
    support.assertRaises(function() spn.TableModel { leaves = { wage = 'Normal' } }:fit(rows) end, "'wage'")
  end)
end)
