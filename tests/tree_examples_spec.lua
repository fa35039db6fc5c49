local plans = require 'gann.tree.plans'
local shell = require 'tests.shell'

-- Stands in for psql: keeps its last two commands, and answers with one plan.
local PSQL = [[#!/bin/sh
shift $(($# - 3))
printf '%s\n' "$1" >settings
printf '%s\0' "$3" >>statements
printf '[\n{"Plan": {"Node Type": "Result", "Total Cost": 1, "Plan Rows": 1}, "Execution Time": 2}\n]\n'
]]

describe('the examples of trees #slow', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  local function command(name) return ('%s %s '):format(shell.GANN, shell.quote(shell.ROOT .. '/examples/' .. name)) end

  it('follow the worked example to 1.73', function()
    assert.matches('give the same: 1.73', folder:output(command('tree_walkthrough.lua')), 1, true)
  end)

  it('train on the shipped plans, and pick among candidates', function()
    folder:write('candidates.json', [[
      {"Plan": {"Node Type": "Seq Scan", "Total Cost": 90000, "Plan Rows": 900000}}
      {"Plan": {"Node Type": "Seq Scan", "Total Cost": 10, "Plan Rows": 10}}]])
    local output = folder:output(command('plan_choice.lua') .. '--epochs 2 --choose candidates.json')
    assert.matches('Pick candidates.json, line 2', output, 1, true)
  end)

  it('record each statement of a file alone, in a read-only transaction', function()
    local queries = {
      "select ';\r\n''$(touch ran)' from t", 'select 1',
      [[select E'\';''\\', "a;b", $$;$$, $x$;'$x$, a$b$]], 'select -- ;\n 2',
    }
    folder:write('queries.sql', ("\239\187\191-- it's; a title\r\n%s; -- note\n%s;%s;; /* a /* b; */ c; */ %s\n")
      :format(unpack(queries)))
    folder:write('psql', PSQL)
    folder:output('chmod +x psql')
    local runs = plans.parse(folder:output('PATH=$PWD:$PATH ' .. command('record_plans.lua') .. 'queries.sql'))
    assert.equal(#queries, #runs)
    for i, query in ipairs(queries) do
      assert.same({ query, 2 }, { runs[i].fields.Query, runs[i].milliseconds })
      assert.truthy(folder:read('statements'):find('JSON) ' .. query .. '\0', 1, true))
    end
    assert.matches('^BEGIN READ ONLY;', folder:read('settings'))
  end)
end)
