local gann = require 'gann'
local json = require 'gann.io.json'
local plans = require 'gann.tree.plans'
local support = require 'tests.support'
local operator, run = require('tests.plans_support').operator, require('tests.plans_support').run

local assertClose, assertRaises = support.assertClose, support.assertRaises

local function scan(kind, cost, fields) return run(operator(kind, cost, 100), fields) end

local function timedScan(kind, cost, query, milliseconds, disabled)
  return scan(kind, cost, { Query = query, ['Execution Time'] = milliseconds, Disabled = disabled })
end

describe('LatencyModel', function()
  local train, test, model = {}, {}, nil

  setup(function()
    for _, sample in ipairs(plans.read('examples/data/shop_plans.jsonl.gz')) do
      table.insert(sample.fields.Query % 5 == 0 and test or train, sample)
    end
    gann.manualSeed(1)
    model = plans.LatencyModel { networks = 2 }
    local losses = model:fit(train, { epochs = 15 })
    assert.is_true(#losses == 15 and losses[15] < losses[1] / 1.5)
  end)

  it('predicts other queries better than the line fitted to cost', function()
    local line, learned = plans.report(test, plans.costLine(train)(test)), model:report(test)
    assert.is_true(learned.median < line.median and learned.p90 < line.p90)
  end)

  it('learns a filter that the planner always misjudges, and keeps no constant', function()
    local function filtered(word, query)
      local outer = operator('Seq Scan', 100, 10)
      outer['Relation Name'], outer.Filter = 'tags', ("((word)::text = '%s'::text)"):format(word)
      local loop = operator('Nested Loop', 500, 10, { { 'Outer', outer }, { 'Inner', operator('Index Scan', 8, 1) } })
      return run(loop, { Query = query, ['Execution Time'] = word == 'frequent' and 1000 or 10 })
    end
    local learner, list = plans.LatencyModel { networks = 1 }, {}
    for query = 1, 40 do list[query] = filtered(query % 2 == 0 and 'frequent' or 'seldom', query) end
    learner:fit(list)
    local times = learner:predict { filtered('frequent', 41), filtered('seldom', 42) }
    assert.is_true(times[1] > 1.5 * times[2])
    assert.is_nil(json.encode(learner:describe()):find('frequent'))

    -- The column and the constant each mark the scan, the loop, and the scan that the loop repeats.
    local function marks(sample)
      local features = learner:encode({ sample }).features
      return features:narrow(2, features:size(2) - 2, 3):gt(0):sum():item()
    end
    assert.equal(2 * 3, marks(list[1]))
    list[1].plan.Plans[2]['Relation Name'] = 'others'
    assert.equal(0, marks(list[1]))
  end)

  it('gives intervals that hold about as many times as they should', function()
    local predictions = model:predict(test)
    for _, coverage in ipairs { 0.5, 0.9 } do
      local inside, lows, highs = 0, model:interval(test, coverage)
      for i, sample in ipairs(test) do
        assert.is_true(lows[i] <= predictions[i] and predictions[i] <= highs[i])
        if lows[i] <= sample.milliseconds and sample.milliseconds <= highs[i] then inside = inside + 1 end
      end
      assert.near(coverage + 0.05, inside / #test, 0.1) -- one network, on tables that it has not seen joined, errs more
      if coverage == 0.9 then assert.equal(inside / #test, model:report(test).coverage) end
    end
  end)

  it('leaves the default plan only for a convincing gain', function()
    local function chosen(cost, settings)
      return (model:choose({ scan('Seq Scan', cost, { Disabled = { 'x' } }), scan('Seq Scan', 9e4, { Disabled = {} }) },
        settings))
    end
    assert.same({ 2, 1 }, { chosen(8.9e4), chosen(8.9e4, { cautious = false }) })
    assert.same({ 1, 2 }, { chosen(90), chosen(90, { min_saving = 1e9 }) })
    assert.equal(0, model:report(test).regressions)
  end)

  it('picks by the recorded times of a query that it has seen, but not of a namesake', function()
    local seen = model:report(train)
    assert.is_true(seen.worst < 1.05 and seen.picked < 1.05 * seen.best and seen.picked < 0.95 * seen.default)
    local position, milliseconds = model:choose { train[1] }
    assertClose({ 1, train[1].milliseconds }, { position, milliseconds })
    local namesake = { plan = test[1].plan, fields = train[1].fields, source = 'here' }
    assertClose(model:predict { namesake }[1], select(2, model:choose { namesake }))
  end)

  it('gives a plan the same time alone as among others', function()
    assertClose(model:predict(test)[9], model:predict { test[9] }[1], 1e-5)
    assert.same({}, model:predict {})
  end)

  it('ignores what ANALYZE adds', function()
    local analyzed = plans.read('tests/data/plans/plain.json')
    local planned = json.encode(analyzed[1].plan):gsub('"Actual[^,]*,', ''):gsub(',"Rows Removed[^,]*', '')
    assert.is_nil(planned:find('Actual'))
    assert.same(model:predict(analyzed), model:predict(plans.parse('{"Plan":' .. planned .. '}')))
  end)

  it('gives a finite time to new operators, odd estimates and very wide plans', function()
    local strange = operator('Quantum Scan', 1e300, 0.37)
    strange.Qubits, strange['Relation Name'] = { 1, 2 }, 'new'
    local members = {}
    for i = 1, 3000 do members[i] = { 'Member', operator('Seq Scan', i, 0) } end
    local odd = { run(strange), run(operator('Append', 5e6, 0, members)), scan('Result', 0) }
    for _, cost in ipairs { 102147483648776627963145224192, 1.7e308 } do
      local child = operator('Result', cost, 3)
      odd[#odd + 1] = run(operator('Hash Join', 9, 1e20, { { 'Outer', child }, { 'Inner', child } }))
      odd[#odd + 1] = run(operator('Hash Join', 9, 1e20, { { 'Outer', child } }))
    end
    for _, time in ipairs(model:predict(odd)) do
      assert.is_true(time > 0 and time < math.huge)
    end
  end)

  it('is not swayed by the penalty for a disabled operator', function()
    assertClose(model:predict { scan('Seq Scan', 387) }, model:predict { scan('Seq Scan', 1e10 + 387) }, 0)
  end)

  it('saves all that it has learned with its weights', function()
    local path = os.tmpname()
    gann.save(path, model)
    local loaded = gann.load(path)
    os.remove(path)
    assert.same(model:predict(test), loaded:predict(test))
    assert.same({ model:interval(test) }, { loaded:interval(test) })
    assert.same(model:report(train), loaded:report(train))
    assertClose(model:predict(test), loaded:clone():double():predict(test), 1e-5)
  end)

  it('scales a feature that was constant in training to 0', function()
    local small = plans.LatencyModel { networks = 1 }
    small:fit({ timedScan('Seq Scan', 10, 1, 1), timedScan('Seq Scan', 90, 2, 0) }, { epochs = 1 })
    local features = small:encode { run(operator('Seq Scan', 90, 123456)) }.features[1]
    local totalCost, rows = features[6], features[7]
    assertClose({ 1, 0 }, { totalCost, rows })
  end)

  it('takes no plan that timed out, and no time from before the data grew', function()
    local runs = {
      timedScan('A', 10, 1, 9, {}), timedScan('B', 10, 1, 5, { 'x' }), timedScan('C', 10, 1, 1, { 'y' }),
    }
    runs[3].fields['Timed Out'] = true
    local small = plans.LatencyModel { networks = 1 }
    small:fit(runs, { epochs = 1 })
    assertClose({ 2, 5 }, { small:choose(runs) })
    assertClose(9, select(2, small:choose { scan('A', 12, { Query = 1 }) }))
    local grown = { scan('A', 100, { Query = 1 }) }
    assertClose(small:predict(grown)[1], select(2, small:choose(grown)))
    assertRaises(function() small:interval(runs) end, 'ten queries')
  end)

  it('predicts the same from text as from JSON', function()
    assert.same(model:predict(plans.read('tests/data/plans/operators.json.gz')),
      model:predict(plans.read('tests/data/plans/operators.txt.gz')))
  end)

  it('sets the plans of one query further apart with the ranking loss', function()
    local runs = {}
    for query = 1, 20 do -- the planner prefers the slower plan
      runs[#runs + 1] = timedScan('Seq Scan', 100 * query, query, 1.1 * query)
      runs[#runs + 1] = timedScan('Index Scan', 110 * query, query, query)
    end
    local function gap(ranking)
      gann.manualSeed(1)
      local ranker = plans.LatencyModel { networks = 1, channels = { 8 } }
      ranker:fit(runs, { epochs = 150, ranking = ranking })
      assert.equal(2, (ranker:choose { runs[19], runs[20] }))
      local times = ranker:predict { runs[19], runs[20] }
      return times[1] / times[2]
    end
    assert.is_true(gap(1) > 1.1 * gap(0))
  end)

  it('explains wrong use', function()
    local fresh = plans.LatencyModel()
    assertRaises(function() fresh:predict(test) end, 'fit or load', 'plans_model_spec.lua')
    assertRaises(function() fresh:fit { scan('Result', 1) } end, 'line 1', 'ANALYZE')
    assertRaises(function() fresh:fit {} end, 'no runs')
    assertRaises(function() fresh:fit(train, { epoch = 1 }) end, 'unknown option', 'epochs')
    assertRaises(function() model:predict(test[1]) end, 'a list from plans.read')
    assertRaises(function() model:forward(test) end, 'call predict')
  end)
end)

describe('plans.report', function()
  it('gives q-errors, and the totals of the picked, default and best plans', function()
    local runs = {
      timedScan('A', 1, 'x', 4, { 'seqscan' }), timedScan('A', 1, 'y', 100, {}), timedScan('A', 1, 'x', 10, {}),
      timedScan('A', 1, 'y', 50, { 'hashjoin' }), timedScan('A', 1, 'x', 2, { 'nestloop' }),
    }
    local report = plans.report(runs, { 4, 200, 30, 10, 8 })
    assertClose({ 3, 4.6, 54, 110, 52, 2 },
      { report.median, report.p90, report.picked, report.default, report.best, report.queries })
  end)

  it('counts the regressions of the picks and of the best single setting', function()
    local runs = {
      timedScan('A', 1, 'x', 10, {}), timedScan('A', 1, 'x', 25, { 'a', 'b' }), timedScan('A', 1, 'x', 40, { 'c' }),
      timedScan('A', 1, 'y', 90, {}), timedScan('A', 1, 'y', 20, { 'b', 'a' }), timedScan('A', 1, 'z', 7, {}),
    }
    local report = plans.report(runs, { 1, 1, 1, 1, 1, 1 }, { 6, 3, 4 })
    assertClose({ 137, 1, 4 }, { report.picked, report.regressions, report.worst })
    assertClose({ 52, 1, 2.5 }, { report.setting.picked, report.setting.regressions, report.setting.worst })
    assert.same({ 'x', { 'a', 'b' } }, { report.worst_query, report.setting.disabled })
    assertRaises(function() plans.report(runs, { 1, 1, 1, 1, 1, 1 }, { 1, 2, 6 }) end, 'one run of each query')
  end)
end)
