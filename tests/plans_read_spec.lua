local file = require 'gann.io.file'
local plans = require 'gann.tree.plans'
local support = require 'tests.support'
local operator, run = require('tests.plans_support').operator, require('tests.plans_support').run

local assertRaises = support.assertRaises

local function fixture(name) return file.read('tests/data/plans/' .. name) end

describe('plans.read', function()
  local plain = fixture('plain.json')
  local expected = plans.parse(plain)[1]

  it('gives the plan, its size, its time and its other fields', function()
    assert.same({ 'Hash Join', 4, 'number' },
      { expected.plan['Node Type'], expected.operators, type(expected.fields['Planning Time']) })
    assert.equal(expected.fields['Execution Time'], expected.milliseconds)
    assert.equal([[("na""me+" <> 'a | b + ↵ é, [c]; {"d": "}'::text)]], expected.plan.Plans[2].Plans[1].Filter)
    assert.is_nil(expected.fields.Plan)
  end)

  it('takes a null field as absent', function()
    assert.same({}, run(operator('Result', 1, 1), { Query = require('gann.io.json').null }).fields)
  end)

  it('reads gzipped JSON lines', function()
    local runs = plans.read('examples/data/shop_plans.jsonl.gz')
    assert.same({ 1, {}, 14 }, { runs[1].fields.Query, runs[1].fields.Disabled, runs[1].operators })
    assert.same({ 1, 2, 3, 4 }, plans.byQuery(runs)[1])
    assert.equal('examples/data/shop_plans.jsonl.gz, line 7', runs[7].source)
  end)

  for _, name in ipairs { 'plain.json', 'aligned.txt', 'unicode_boxed.txt', 'expanded.txt', 'export.csv' } do
    it('reads ' .. name .. ', however it was saved', function()
      local text = fixture(name)
      for _, saved in ipairs {
        text, '\239\187\191' .. text, (text:gsub('\n', '\r\n')), (text:gsub('\n', '\r')), (text:gsub('%s+$', '')),
        'Slow plans {March} [draft]\n\n' .. text .. '\n\nTime: 4.3 ms\n',
      } do
        local runs = plans.parse(saved)
        assert.same({ 1, expected.plan, expected.fields }, { #runs, runs[1].plan, runs[1].fields })
      end
      assert.equal(3, #plans.parse(text .. 'SET\n' .. text .. text))
    end)
  end

  it("reads psql's frames of double lines", function()
    local text = fixture('unicode_boxed.txt')
    for single, double in ('┌╔ ┐╗ └╚ ┘╝ ├╠ ┤╣ ─═ │║'):gmatch('(%S%S%S)(%S%S%S)') do
      text = text:gsub(single, double)
    end
    assert.same(expected.plan, plans.parse(text)[1].plan)
  end)

  it("joins the lines that psql wraps, and counts them", function()
    for _, text in ipairs {
      ' [   +\n {"Plan": {"Node Type": "A.\n.. b.\n.c"}}+\n {"Plan": {"Node Type": "D"}}',
      '║ [  ↵║\n║ {"Plan": {"Node Type": "A…║\n║…. b…║\n║…c"}}  ↵║\n║ {"Plan": {"Node Type": "D"}} ║',
    } do
      local runs = plans.parse(text)
      assert.same({ 'A. bc', 'the text, line 5' }, { runs[1].plan['Node Type'], runs[2].source })
    end
  end)

  it('reads the time from a log of auto_explain', function()
    local log = 'LOG:  duration: 2.6 ms  plan:\n'
      .. '\t{\n\t  "Plan": {"Node Type": "Result", "Actual Total Time": 2.5}\n\t}\n'
    assert.equal(2.5, plans.parse(log)[1].milliseconds)
  end)

  for _, name in ipairs { 'log.stderr', 'log.csv', 'log.json' } do
    it('reads the plans and the durations in ' .. name .. ', and nothing else', function()
      local runs = plans.parse(fixture(name))
      assert.same({ 2, runs[1].plan.Filter }, { #runs, runs[2].plan.Filter })
      local durations = fixture(name):gmatch('duration: (%S+) ms')
      for _, logged in ipairs(runs) do
        assert.same({ tonumber(durations()), 'Seq Scan' }, { logged.milliseconds, logged.plan['Node Type'] })
        assert.matches('^select id\nfrom region', logged.fields['Query Text'])
      end
    end)
  end

  it("keeps the plans that an extension nests in an operator's other fields", function()
    local citus = operator('Custom Scan', 0, 0)
    local task = { ['Remote Plan'] = { { { Plan = operator('Sort', 7, 1) } } } }
    citus['Distributed Query'] = { Job = { Tasks = { task } } }
    local root = plans.binarize(run(citus))
    assert.same({ 2, 'Sort', 7 }, { run(citus).operators, root.left.operator['Node Type'], root.totalCost })
  end)

  it('refuses the other formats with the command that gives JSON', function()
    for _, text in ipairs { '<Node-Type>Result</Node-Type>', '  Node Type: "Result"' } do
      assertRaises(function() plans.parse('QUERY PLAN\n' .. text, 'a.txt') end, 'a.txt, line 2', 'FORMAT JSON')
      assertRaises(function() plans.parse(plain .. text) end, 'FORMAT JSON')
    end
  end)

  it('names the line and the cause of damage', function()
    local line = '{"Plan": {"Node Type": "Result"}}\n'
    for text, causes in pairs {
      [line .. '\n{"Plan": {"Node Type" "Result"}}'] = { 'line 3', "':' expected" },
      [line .. line:sub(1, 20)] = { 'line 2', 'cut short' },
      [line:sub(12) .. line] = { 'line 1', 'no JSON object' },
      [line .. '{"Node Type": "Result"}'] = { 'line 2', 'no "Plan"' },
      ['{"Plan": {"Node Type": "Append", "Plans": [3]}}'] = { 'line 1', '"Node Type"' },
      ['{"Plan": {"Node Type": "Result"}, "Execution Time": "1,5"}'] = { 'line 1', "'1,5'" },
      [line:gsub('.', '%0\0')] = { 'UTF-16' },
      [('{"Plan":'):rep(100000)] = { 'depth' },
      [''] = { 'holds no plan' },
    } do
      assertRaises(function() plans.parse(text) end, 'plans_read_spec.lua', unpack(causes))
    end
  end)
end)

describe('plans.binarize', function()
  -- The tree as text, with * for a link.
  local function shape(node)
    if not node then return '-' end
    local name = node.operator and node.operator['Node Type'] or '*'
    return (node.left or node.right) and ('%s(%s %s)'):format(name, shape(node.left), shape(node.right)) or name
  end

  local function shapeOf(...)
    local children = {}
    for i, relationship in ipairs { ... } do children[i] = { relationship, operator(relationship .. i, 1, 1) } end
    return shape(plans.binarize(run(operator('Top', 9, 1, children))))
  end

  it('follows Parent Relationship, and keeps every node', function()
    assert.equal('Top(Outer2 Inner1)', shapeOf('Inner', 'Outer'))
    assert.equal('Top(- Inner1)', shapeOf('Inner'))
    assert.equal('*(Top(Outer2 Inner3) InitPlan1)', shapeOf('InitPlan', 'Outer', 'Inner'))
    assert.equal('*(Top *(InitPlan1 SubPlan2))', shapeOf('InitPlan', 'SubPlan'))
    assert.equal('Top(Subquery1 -)', shapeOf('Subquery'))
    assert.equal('Top(*(Member1 Member2) Member3)', shapeOf('Member', 'Member', 'Member'))
    assert.equal('Top(Outer1 *(New2 Outer3))', shapeOf('Outer', 'New', 'Outer'))
    assert.equal('Top(*(New1 New3) Inner2)', shapeOf('New', 'Inner', 'New'))
    assert.equal('*(Top(Outer1 Inner2) New3)', shapeOf('Outer', 'Inner', 'New'))
  end)

  it("counts a nested loop's inner runs, down to what keeps its rows", function()
    local inner = operator('Materialize', 3, 5, { { 'Outer', operator('Seq Scan', 2, 5) } })
    local root = plans.binarize(run(operator('Nested Loop', 90, 9, {
      { 'Outer', operator('Seq Scan', 4, 30) }, { 'Inner', inner },
    })))
    assert.same({ 1, 30, 1 }, { root.left.loops, root.right.loops, root.right.left.loops })
  end)

  it('takes the penalty for disabled operators out of the costs', function()
    local append = operator('Append', 2e10 + 488.75, 9, {
      { 'Member', operator('Seq Scan', 1e10 + 1.5, 9) }, { 'Member', operator('Seq Scan', 1e10 + 387, 9) },
    })
    local limit = operator('Limit', 10029925188.5, 9, { { 'Outer', append } })
    local root = plans.binarize(run(operator('Sort', 20029925190.5, 9, { { 'Outer', limit } })))
    assert.same({ 490.75, 488.75, 488.75, 1.5 },
      { root.totalCost, root.left.totalCost, root.left.left.totalCost, root.left.left.left.totalCost })

    local modern = operator('Seq Scan', 3e10, 9)
    modern.Disabled = false
    assert.equal(3e10, plans.binarize(run(modern)).totalCost)
  end)

  it('refuses a plan without costs', function()
    assertRaises(function() plans.binarize(run { ['Node Type'] = 'Result' }) end, 'line 1', 'COSTS OFF')
  end)
end)
