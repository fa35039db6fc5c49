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
      pick { predicted(100, 0, 0.6), predicted(50) }, pick { predicted(100, 0, 0.7), predicted(50) },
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

  it('distrusts a plan whose nested loop relies on a join to drop most rows', function()
    local function dropOf(kind)
      local function operator(name, rows, children)
        return ('{"Node Type": "%s", "Total Cost": 9, "Plan Rows": %d, "Plans": [%s]}'):format(name, rows, children)
      end
      local small = operator('Result', 1, '')
      local join = operator('Hash Join', 10, operator('Seq Scan', 1e7, '') .. ', ' .. small)
      return choice.dropOf(plans.parse(('{"Plan": %s}'):format(operator(kind, 1, join .. ', ' .. small)))[1])
    end
    assert.near(math.log(1e6), dropOf('Nested Loop'), 1e-9)
    assert.equal(0, dropOf('Hash Join'))
    local function estimate(drop) return { logTime = 5, error = 0.1, votes = { 5, 5 }, drop = drop } end
    assert.same({ 2, 1 }, { pick { estimate(math.log(1e6)), estimate(0) }, pick { estimate(0), estimate(0) } })
  end)
end)
