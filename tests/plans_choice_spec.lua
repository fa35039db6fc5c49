local choice = require 'gann.tree.plans.choice'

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
