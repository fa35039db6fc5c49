local plans = require 'gann.tree.plans'
local shell = require 'tests.shell'

-- Stands in for psql: keeps its scripts, and answers with one plan unless the query asks to fail.
local PSQL = [[#!/bin/sh
cat >script
cat script >>scripts
grep -q fail script && echo 'ERROR:  no such table' && exit 3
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

  it('evaluate generated expressions', function()
    local output = folder:output(command('tree_expressions.lua') .. '--trees 1500 --depth 1 --epochs 6')
    assert.is_true(tonumber(output:match('([%d.]+)%% of 1000')) > 90, output)
  end)

  it('train on the shipped plans, and pick among candidates', function()
    folder:write('candidates.json', [[
      {"Plan": {"Node Type": "Seq Scan", "Total Cost": 90000, "Plan Rows": 900000}}
      {"Plan": {"Node Type": "Seq Scan", "Total Cost": 10, "Plan Rows": 10}}]])
    local output = folder:output(command('plan_choice.lua') .. '--epochs 2 --choose candidates.json')
    assert.matches('Pick candidates.json, line 2', output, 1, true)
  end)

  -- The queries that the recorder names, and its error output and status.
  local function record(sql)
    folder:write('queries.sql', sql)
    folder:write('psql', PSQL)
    folder:output('chmod +x psql')
    local output, complaints, status = folder:run('PATH=$PWD:$PATH ' .. command('record_plans.lua') .. 'queries.sql')
    local queries = {}
    for i, run in ipairs(plans.parse(output)) do queries[i] = run.fields.Query end
    return queries, complaints, status
  end

  it('record each statement of a file alone, in a read-only transaction', function()
    local queries = {
      "select ';\r\n''$(touch ran)\\! x' from t", 'select 1 in (' .. ('100000,'):rep(20000) .. '1)',
      [[select E'\';''\\', "a;b", $$;$$, $x$;'$x$, a$b$]], 'select -- ;\n 2',
    }
    assert.same(queries, (record(("\239\187\191-- it's; a title\r\n%s; -- note\n%s;%s;; /* a /* b; */ c; */ %s\n")
      :format(unpack(queries)))))
    for _, query in ipairs(queries) do
      assert.truthy(folder:read('scripts'):find('JSON) ' .. query .. ';\n', 1, true))
    end
    assert.matches('BEGIN READ ONLY;.*SET TRANSACTION READ ONLY;', folder:read('script'))
  end)

  it("record under a file's settings, and follow psql's commands", function()
    folder:write('more.sql', 'select 3 \\gx\nselect fail;\ncopy t from stdin;\nit\'s\n\\.\n')
    local queries, complaints, status = record [[
\timing on
\! touch ran; echo \x
\echo 'a \' ; b' \\ select 1;
BEGIN; SET LOCAL work_mem = '1GB'; EXPLAIN (ANALYZE, BUFFERS) select 2; COMMIT;
\ir more.sql
\set n 5
set search_path = shop;
explain analyze select 1;
\q
select 4;]]
    local again = '\\set n 5\nset search_path = shop;\nselect 1'
    assert.same({ 'select 1', 'select 2', 'select 3', 'copy t from stdin', again }, queries)
    assert.same({ 'more.sql, line 2: ERROR:  no such table\n', 1 }, { complaints, status })
    assert.truthy(folder:read('scripts'):find("BEGIN READ ONLY;\nSET LOCAL work_mem = '1GB';", 1, true))
    assert.is_nil(folder:read('script'):find('work_mem'))
    assert.is_nil(folder:read('scripts'):find('touch'))
  end)
end)
