-- The text format of EXPLAIN. The fixtures are PostgreSQL 15's text and JSON for the same plans.
local file = require 'gann.io.file'
local plans = require 'gann.tree.plans'
local support = require 'tests.support'

local assertRaises = support.assertRaises

local function fixture(name) return file.read('tests/data/plans/' .. name) end

-- What the model reads, which the text must give whenever JSON does.
local READ = {
  'Node Type', 'Strategy', 'Partial Mode', 'Join Type', 'Relation Name', 'Index Name', 'Parallel Aware', 'Filter',
  'Index Cond', 'Join Filter', 'Parent Relationship', 'Startup Cost', 'Total Cost', 'Plan Rows', 'Plan Width',
}

local function assertAgrees(fromJson, fromText)
  for _, key in ipairs(READ) do assert.equal(fromJson[key], fromText[key], key) end
  for key, value in pairs(fromText) do
    if key ~= 'Plans' then assert.equal(fromJson[key], value, key) end
  end
  assert.equal(#(fromJson.Plans or {}), #(fromText.Plans or {}))
  for i, child in ipairs(fromJson.Plans or {}) do assertAgrees(child, fromText.Plans[i]) end
end

local ANALYZED = [[
Nested Loop Left Join  (cost=0.29..9.80 rows=2 width=8) (actual time=0.010..0.021 rows=0.50 loops=1)
  Join Filter: (a.tags = '{"x y",z}'::text[])
  ->  Seq Scan on a  (cost=0.00..1.50 rows=2 width=4) (actual rows=0 loops=1)
        Rows Removed by Filter: 50
  ->  Index Scan using b_pkey on b  (cost=0.29..4.15 rows=1 width=4) (never executed)
        Disabled: true
Settings: enable_hashjoin = 'off', work_mem = '1GB'
Planning Time: 0.3 ms
Execution Time: 0.052 ms
]]

describe("EXPLAIN's text", function()
  it('gives the plans that JSON gives', function()
    local fromJson, fromText = plans.parse(fixture('operators.json.gz')), plans.parse(fixture('operators.txt.gz'))
    assert.same({ #fromJson, true }, { #fromText, #fromJson > 100 })
    for i, run in ipairs(fromJson) do
      assertAgrees(run.plan, fromText[i].plan)
      assert.same(run.fields.Disabled, fromText[i].fields.Disabled)
    end
  end)

  local expected = plans.parse(ANALYZED)[1]

  it('gives the measurements, and the options that were off', function()
    local outer, inner = unpack(expected.plan.Plans)
    assert.same({ 0.052, 0.3, { 'hashjoin' }, 0.021, 0.5, 50, 0, true }, {
      expected.milliseconds, expected.fields['Planning Time'], expected.fields.Disabled,
      expected.plan['Actual Total Time'], expected.plan['Actual Rows'], outer['Rows Removed by Filter'],
      inner['Actual Loops'], inner.Disabled,
    })
  end)

  it('reads the same however it was saved', function()
    local function eachLine(replacement) return (ANALYZED:gsub('([^\n]+)', replacement)) end
    for _, saved in ipairs {
      ' QUERY PLAN\n-----\n' .. eachLine(' %1  ') .. '(9 rows)\n', eachLine('| %1 |'), eachLine('║ %1 ║'),
      eachLine('-[ RECORD 1 ]--\nQUERY PLAN | %1'), eachLine('%1\r'), eachLine('%1\n'), eachLine('\t%1'),
      eachLine(function(line) return '"' .. line:gsub('"', '""') .. '"' end), (eachLine(' %1'):sub(2)),
      'EXPLAIN SELECT * FROM a WHERE j @> \'{"k": 1}\';\n' .. ANALYZED, (ANALYZED:gsub(' ', '\194\160')),
      eachLine('> %1'), eachLine('> > | %1 |'), eachLine('-- %1'), eachLine('# %1'), eachLine('// %1'),
      '/*\n' .. eachLine(' * %1') .. ' */', eachLine('db-1  | %1'), eachLine('%1\t'), eachLine('\27[32m%1\27[0m'),
      '```' .. ANALYZED:sub(1, -2) .. '```', (ANALYZED:gsub(' = \'{"x ', '\n= \'{"x\n')),
      (ANALYZED:gsub('Execution Time', '**%0**')), (ANALYZED:gsub('Execution Time[^\n]*', '**%0**')),
      eachLine(function(line) return "('" .. line:gsub("'", "\\'") .. "',)" end),
      (ANALYZED:gsub(' rows=2', '\nrows=2'):gsub(' %(actual', '\n(actual'):gsub(' on b', '\non b')),
    } do
      local runs = plans.parse(saved)
      assert.same({ 1, expected.plan, expected.fields }, { #runs, runs[1].plan, runs[1].fields })
    end
    local mixed = plans.parse(ANALYZED .. fixture('plain.json') .. ANALYZED:match('^(.*)Settings'):rep(2))
    assert.same({ 4, 'Hash Join', 0.021 }, { #mixed, mixed[2].plan['Node Type'], mixed[4].milliseconds })
  end)

  it('keeps every plan and condition through tabs, quoting and wrapping', function()
    local original = fixture('operators.txt.gz')
    local runs = plans.parse(original)
    for _, saved in ipairs {
      original:gsub((' '):rep(8), '\t'), original:gsub('[^\n]+', '> %0'),
      (original:gsub('Filter: %([^\n]*', function(line) return (line:gsub(' ([>*A])', '\n%1')) end)),
    } do
      for i, run in ipairs(plans.parse(saved)) do assert.same(runs[i].plan, run.plan) end
    end
    local json = fixture('plain.json')
    assert.same(plans.parse(json)[1].plan, plans.parse((json:gsub('[^\n]+', '> %0')))[1].plan)
    local logged = 'LOG:  duration: 7.5 ms  plan:\n' .. ANALYZED:match('^(.*)Settings'):gsub('[^\n]+', '\t%0')
    assert.same(expected.plan, plans.parse((logged:gsub('[^\n]+', 'db-1  | %0')))[1].plan)
  end)

  it('names the line and the cause of damage', function()
    local deep = {}
    for i = 1, 1001 do deep[i] = (' '):rep(i) .. '->  Unique  (cost=0..1 rows=1 width=1)\n' end
    for text, causes in pairs {
      [ANALYZED:match('^(.*)  %->  Index')] = { 'line 1', '1 inputs', 'cut short' },
      [ANALYZED:match('^(.*)width=4%) %(never')] = { 'line 5', 'no operator' },
      [ANALYZED:match('\n(.*)')] = { 'line 2', 'no root' },
      [ANALYZED:gsub('\n', ' ')] = { 'line 1', 'no operator' },
      [ANALYZED:gsub('0%.052', '0,052')] = { 'line 1', "'0,052 ms'" },
      ['Sort\n  ->  Seq Scan on a\n'] = { 'line 2', 'COSTS OFF' },
      ['Limit (cost=0..1 rows=1 width=1)\n' .. table.concat(deep)] = { 'at most 1000 deep' },
    } do
      assertRaises(function() plans.parse(text) end, unpack(causes))
    end
  end)

  it('is read or refused by name, whatever is edited', function()
    math.randomseed(1)
    local sample = fixture('operators.txt.gz'):sub(1, 3000) .. ANALYZED
    for _ = 1, 300 do
      local first, from = math.random(#sample), math.random(#sample)
      local edited = sample:sub(1, first) .. sample:sub(from, from + math.random(0, 40)) .. sample:sub(first + 20)
      local succeeded, message = pcall(function()
        for _, run in ipairs(plans.parse(edited, 'the input')) do plans.binarize(run) end
      end)
      assert(succeeded or message:find('the input', 1, true), message)
    end
  end)
end)
