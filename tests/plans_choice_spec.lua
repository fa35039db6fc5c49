local calibration = require 'gann.tree.plans.calibration'
local choice = require 'gann.tree.plans.choice'
local plans = require 'gann.tree.plans'

describe('the choice among plans', function()
  local function predicted(milliseconds, usualError, spread)
    local logTime = math.log(milliseconds)
    return { logTime = logTime, error = usualError or 0, votes = { logTime - (spread or 0), logTime + (spread or 0) } }
  end
  local function recorded(milliseconds) return { logTime = math.log(milliseconds), error = 0 } end
  local function pick(estimates, stake) return choice.pick(estimates, { 1, 2, estimates[3] and 3 }, 1, stake or 0) end

  it('needs a gain beyond the disagreement of the networks', function()
    assert.same({ 2, 1, 1 }, {
      pick { predicted(100), predicted(50) }, pick { predicted(100, 0, 0.5), predicted(50) },
      pick { predicted(100), predicted(98) },
    })
  end)

  it('prefers the plan whose time is surer', function()
    assert.equal(3, pick { predicted(100, 1), predicted(60, 1), predicted(90, 0.2) })
  end)

  it('risks nothing for a small saving, but takes one that was recorded', function()
    assert.same({ 1, 2, 1 }, {
      pick({ predicted(10), predicted(1) }, 20), pick({ recorded(10), recorded(9) }, 20),
      pick { recorded(10), predicted(8, 0.3) },
    })
  end)
end)

describe("a plan's usual error", function()
  -- Nested loops, one above another, over a join that keeps one row of a scan's.
  local function planOf(loops, scanned)
    local function operator(kind, rows, outer)
      local inner = '{"Node Type": "Result", "Total Cost": 1, "Plan Rows": 1}'
      return ('{"Node Type": "%s", "Total Cost": 9, "Plan Rows": %d, "Plans": [%s]}')
        :format(kind, rows, outer and outer .. ', ' .. inner or '')
    end
    local plan = operator('Hash Join', 1, operator('Seq Scan', scanned))
    for _ = 1, loops do plan = operator('Nested Loop', 1, plan) end
    return plans.parse(('{"Plan": %s, "Execution Time": 1}'):format(plan))[1]
  end

  it('grows with the nested loops, and with the rows that are dropped before one', function()
    local list, groups, predicted = {}, {}, {}
    for loops = 0, 4 do
      for _, scanned in ipairs { 1, 100, 10000 } do
        local i, drop = #list + 1, loops > 0 and math.log(scanned) or 0
        list[i], groups[i] = planOf(loops, scanned), { i }
        predicted[i] = (-1) ^ i * (0.2 + 0.3 * math.log(1 + loops) + 0.05 * drop)
      end
    end
    local fitted = calibration.fit(list, groups, predicted)
    assert.near(0.2 + 0.3 * math.log(8) + 0.05 * math.log(1e6), calibration.errorOf(fitted, planOf(7, 1e6)), 0.01)
    assert.near(0.2, calibration.errorOf(fitted, planOf(0, 1e6)), 0.01)
  end)
end)
