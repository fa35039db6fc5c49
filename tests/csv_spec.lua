local data = require 'gann.data'
local gann = require 'gann'
local support = require 'tests.support'

describe('data.csv', function()
  local files = require('tests.scratch').new(setup, teardown)
  local NAN = 0 / 0

  local function read(text, settings) return data.csv(files.with(text), settings) end

  local function assertReads(text, values, names, settings)
    local got, gotNames = read(text, settings)
    support.assertClose(values, got)
    assert.same(names, gotNames)
  end

  local function assertRefuses(text, ...) support.assertRaises(function() read(text) end, ...) end

  for form, text in pairs {
    ['a clean file'] = 'a,b\n1.5,-2\n3,1250.25\n',
    ['no last line break'] = 'a,b\n1.5,-2\n3,1250.25',
    ['a byte-order mark and CRLF'] = '\239\187\191a,b\r\n1.5,-2\r\n3,1250.25\r\n',
    ['CR alone'] = 'a,b\r1.5,-2\r3,1250.25\r',
    ['CRCRLF'] = 'a,b\r\r\n1.5,-2\r\r\n3,1250.25\r\r\n',
    ['spaces'] = '  a   b\n1.5  -2 \n  3 1250.25\n',
    ['a commented header'] = '# a,b\n1.5,-2\n3,1250.25\n',
    ['a commented header in quotes'] = '#"a","b"\n1.5,-2\n3,1250.25\n',
    ['a commented header with spaces'] = '# Run 7, of a and b\n#\n# a b\n# seed: 1 2\n1.5 -2\n3 1250.25\n# end\n',
    ['comments'] = '# Results, draft\n# 1,2\na,b\n# first\n1.5,-2\n# 7,8\n#note\n3,1250.25\n#',
    ['tabs'] = 'a\tb\n1.5\t-2\n3\t1250.25\n',
    ['bars'] = 'a|b\n1.5|-2\n3|1250.25\n',
    ['semicolons'] = 'a;b\n1.5;-2\n3;1250.25\n',
    ['semicolons and decimal commas'] = 'a;b\n1,5;-2\n3;1250,25\n',
    ['decimal commas with thousands'] = 'a;b\n1,5;-2\n3;1.250,25\n',
    ['quoted decimal commas'] = 'a,b\n"1,5",-2\n3,"1 250,25"\n',
    ['quoted thousands'] = 'a,b\n1.5,-2\n3,"1,250.25"\n',
    ['quotes and spaces'] = '"a" , "b"\n" 1.5",\194\160-2 \n "3" ,1250.25\n',
    ['signs and exponents'] = 'a,b\n+15E-1,\226\136\1462.\n.3e1,1250.25\n',
    ['blank rows'] = '\n\na,b\n\n1.5,-2\n  \n3,1250.25\n,\n\n',
    ['titles'] = 'Results, draft\n\nSecond run,\na,b\n1.5,-2\n3,1250.25\n',
    ['a title with a comma above semicolons'] = 'Results, draft\na;b\n1,5;-2\n3;1250,25\n',
    ["Excel's sep= line"] = 'sep=;\na;b\n1.5;-2\n3;1250.25\n',
    ["pandas's index"] = ',a,b\n0,1.5,-2\n1,3,1250.25\n',
    ["R's row names"] = '"";"a";"b"\n"1";1,5;-2\n"2";3;1250,25\n',
    ['a row of empty quotes'] = 'a,b\n1.5,-2\n""\n3,1250.25\n',
    ['empty columns at the edges'] = ',a,b,\n,1.5,-2,\n,3,1250.25\n',
  } do
    it('reads ' .. form, function()
      assertReads(text, { { 1.5, -2 }, { 3, 1250.25 } }, { 'a', 'b' })
      assertReads(text, { { -2, 1.5 }, { 1250.25, 3 } }, { 'b', 'a' }, { columns = { 'b', 'a' } })
    end)
  end

  it('gives float32, or float64 on request', function()
    assert.equal('float32', read('0.1\n'):dtype())
    assert.equal(0.1, read('0.1\n', { dtype = 'float64' }):item())
    assertRefuses('1\n1e300\n', 'line 2', 'too large for float32')
  end)

  it('widens its dtype for ids and timestamps', function()
    local function assertExact(dtype, text, values, settings)
      local x = read(text, settings)
      assert.same({ dtype, values }, { x:dtype(), x:totable() })
    end
    assertExact('float64', 't,x\n1,0.1\n1700000001,16777217\n', { { 1, 0.1 }, { 1700000001, 16777217 } })
    assertExact('float64', '1.700000001250000000e+09\n', { { 1700000001.25 } })
    assertExact('float32', '16777218\n', { { 16777218 } })
    assertExact('float32', '16777217\n', { { 16777216 } }, { dtype = 'float32' })
    assertExact('int64', '1,2.0\n', { { 1, 2 } }, { dtype = 'int64' })
    assert.equal('float32', read('6.02e23\n1.5e10\n0.12345678901234567\n'):dtype())
    local ids = read('id\n9223372036854775807\n9223372036854775805\n')
    assert.same({ 'int64', 2 }, { ids:dtype(), (ids[1] - ids[2]):item() })
    assertRefuses('id,x\n1,0.5\n9007199254740993,1\n', 'line 3', "'0.5' on line 2", "dtype = 'float64'")
    assertRefuses('18446744073709551617\n', 'line 1', 'more digits')
    support.assertRaises(function() read('1\nNA\n', { dtype = 'int64' }) end, 'line 2', "int64 cannot hold 'NA'")
  end)

  it('rounds every number as strtod does', function()
    math.randomseed(1)
    local cells = { '9007199254740993', '1e23', '5e-324', '1e-400', '0.' .. ('0'):rep(30) .. '1', ('7'):rep(40) }
    for i = #cells + 1, 30000 do
      local value = (math.random() - 0.5) * 10 ^ math.random(-30, 30)
      cells[i] = ('%%.%d%s'):format(math.random(4, 20), i % 3 == 0 and 'f' or 'e'):format(value)
    end
    for i, value in ipairs(read(table.concat(cells, '\n'), { dtype = 'float64' }):view(-1):totable()) do
      if value ~= tonumber(cells[i]) then assert.equal(tonumber(cells[i]), value, cells[i]) end
    end
  end)

  it('tells empty rows from missing values, or asks', function()
    for _, text in ipairs { 'a,b\n1,2\n,\n3,4\n', 'a,b\n1.0,2.0\n,\n', 'a\n1\n\n3\n' } do
      assertRefuses(text, 'line 3', 'empty_rows')
      local kept, skipped = read(text, { empty_rows = 'keep' }), read(text, { empty_rows = 'skip' })
      assert.equal(skipped:size(1) + 1, kept:size(1))
      assert.is_true(kept[2][1] ~= kept[2][1])
    end
    assertReads('1\n""\n2\n', { { 1 }, { NAN }, { 2 } })
    local text = 'ann,,\neve,,\nbob,1,2\n'
    assertReads(text, { { NAN }, { NAN }, { 2 } }, nil, { columns = { 3 }, header = false })
    support.assertRaises(function() read(text, { columns = { 3 } }) end, 'line 1', 'skip = 2', 'header = false')
  end)

  it("keeps a '#' that is part of a name or a label, and quotes within a cell", function()
    assertReads('#,x\n1,2\n', { { 1, 2 } }, { '#', 'x' })
    assertReads('# of rooms,x\n1,2\n', { { 1, 2 } }, { '# of rooms', 'x' })
    assertReads('#id,x\n1,2\n', { { 1 } }, { '#id' }, { columns = { '#id' } })
    assertReads('#ff0000,1\n#00ff00,2\n', { { 1 }, { 2 } }, nil, { columns = { 2 } })
    assertReads('rank,x\n# 1,5\n# 2,6\n', { { 5 }, { 6 } }, { 'x' }, { columns = { 2 } })
    assertReads('#N/A,1\n2,3\n', { { NAN, 1 }, { 2, 3 } })
    assertReads('# a,b\n1,2\n', { { 1, 2 } }, { 'a', 'b' }, { header = true })
    assertReads('item\tx\n12" disc\t1\n"Blue" album\t2\n', { { 1 }, { 2 } }, { 'x' }, { columns = { 'x' } })
  end)

  it('reads a long file, a gzipped one and a pipe alike, whatever the last row shows', function()
    local count, lines = 30000, { 'note;x' }
    for i = 1, count do lines[i + 1] = ('"%s\r\n""";%d'):format(('a'):rep(i == 9 and 3e5 or i % 7), i) end
    local text = table.concat(lines, '\r\n') .. '\r\nlast;1700000000,5'
    local expected = gann.range(1, count + 1, 1, 'float64'):view(-1, 1)
    expected[count + 1] = 1700000000.5
    for _, path in ipairs { files.with(text), files.gzipped(text) } do
      assert.is_true(expected:equal((data.csv(path, { columns = { 'x' } }))))
    end
    assert.equal(('%.1f\n'):format(expected:sum():item()),
      (files.run("print(data.csv('/dev/stdin', {columns = {'x'}}):sum():item())", 'cat input |')))
    support.assertRaises(function() read(text .. 'x', { columns = { 'x' } }) end, 'line ' .. 2 * count + 2)
  end)

  it('keeps the first row when there is no header', function()
    assertReads('1,2\n3,4\n', { { 1, 2 }, { 3, 4 } })
    assertReads('NA,\n3,4\n', { { NAN, NAN }, { 3, 4 } })
    assertReads('1,5;2,5\n', { { 1.5, 2.5 } })
    assertReads('Title\n1,2,3\n', { { 1, 2, 3 } })
    assertReads('x\n1\n2\n', { { 1 }, { 2 } }, { 'x' })
  end)

  it('reads missing cells, truth values and infinities', function()
    assertReads('a,b,c\n,NA,nan\nn/a,?,NULL\nTRUE,false,-Inf\n',
      { { NAN, NAN, NAN }, { NAN, NAN, NAN }, { 1, 0, -math.huge } }, { 'a', 'b', 'c' })
    assertReads('""\ny\n""\n1\n""\n\n', { { NAN }, { 1 }, { NAN } }, { 'y' })
  end)

  it('reads gzipped files', function()
    assert.same({ { 1, 2 } }, data.csv(files.gzipped('a,b\n1,2\n')):totable())
  end)

  it('chooses columns by name or position, whatever the others hold', function()
    local text = 'Flowers, 2024\nkind,Size,note,age\nrose,1.5,"red,\n""tall""",2\niris,3,,4\n'
    assertReads(text, { { 2, 1.5 }, { 4, 3 } }, { 'age', 'Size' }, { columns = { 'age', 'size' } })
    assertReads(text, { { 1.5 }, { 3 } }, { 'Size' }, { columns = { 2 }, skip = 1 })
    assertReads('t,T\n1,2\n', { { 2 } }, { 'T' }, { columns = { 'T' } })
    support.assertRaises(function() read(text, { columns = { 'height' } }) end, "no header has the column 'height'")
    support.assertRaises(function() read('1,2\n', { columns = { 3 } }) end, 'no column 3 among 2')
    support.assertRaises(function() read('a,a\n1,2\n', { columns = { 'a' } }) end, "2 columns named 'a'")
  end)

  it('follows its options', function()
    assertReads('id,2020\n1,2\n', { { 1, 2 } }, { 'id', '2020' }, { header = true })
    assertReads(' 1  \t2\n3 4 \n', { { 1, 2 }, { 3, 4 } }, nil, { separator = ' ' })
    assertReads('x\n1,5\n2\n', { { 1.5 }, { 2 } }, { 'x' }, { decimal = ',' })
    assertReads('1,234;5\n', { { 1234, 5 } }, nil, { decimal = '.' })
    for _, settings in ipairs {
      { separator = '"' }, { separator = ';;' }, { decimal = 'x' }, { dtype = 'uint8' }, { empty_rows = true },
      { skip = -1 }, { header = 1 }, { columns = {} }, { columns = { 0 } },
      { columns = { 'a' }, header = false }, { sep = ',' },
    } do
      support.assertRaises(function() read('a\n1\n', settings) end, 'csv')
    end
  end)

  it('refuses what can be read in two ways', function()
    assertRefuses('a;b\n1,234;5\n', 'line 2', "'1,234'", 'decimal =')
    assertRefuses('a;b\n1.234;5\n', 'line 2', "'1.234'", 'decimal =')
    assertRefuses('a;b\n1.5;2\n3;4,5\n', 'line 3', "'4,5' has a decimal comma", 'line 2')
    assertRefuses('x\n1,5\n2,5\n', 'line 1', 'decimal commas')
    assertRefuses('1,2,\n3,4,\n', 'line 1', 'ends in a separator')
    assertRefuses('a,b\n-,-\n1,2\n', 'line 2', "'-'")
    assertRefuses('id,2020\n1,2\n', 'line 1', "'id'", 'header')
    assertRefuses(',a\n7,1\n2,5\n', 'line 1', 'column 1 has no name')
    assertRefuses('0,1\n0.5,2\n', 'line 1', 'may number the columns')
    assertRefuses(',0\n0,5\n1,6\n', 'line 1', 'may number the columns')
    assertReads(',0\n0,5\n1,6\n', { { 5 }, { 6 } }, { '0' }, { header = true })
    assertRefuses('0,1,2\n1,0,1\n', 'line 1', 'may number the columns')
    assertRefuses('0\n0.5\n', 'line 1', 'may number the columns')
    assertReads('0,1\n1,0\n', { { 0, 1 }, { 1, 0 } }, nil, { header = false })
    assertRefuses('1 200\n2 350\n', 'line 1', 'columns or thousands')
    assertReads('1 200\n2 35\n', { { 1, 200 }, { 2, 35 } })
    assertReads('1 200\n350\n', { { 1200 }, { 350 } })
    assertRefuses('a,b\n1.234,"1,234"\n', 'line 2', "'1,234'", 'decimal =')
    assertRefuses('a,b\nm,kg\n1,2\n', 'line 2', "'m'")
  end)

  it('refuses a last row of totals, unless other rows have its label', function()
    support.assertRaises(function() read('name,x\nA,1\nB,2\nTotal,3\n\n', { columns = { 'x' } }) end,
      'line 4', "'Total'", 'delete or rename')
    assertReads('kind,x\nmean,1\nmax,2\nmean,3\n', { { 1 }, { 2 }, { 3 } }, { 'x' }, { columns = { 'x' } })
  end)

  it('refuses a bad row with its line', function()
    assertRefuses('a,b\r\n1,2\r\n\r\n3,x\r\n', 'input: line 4', "'x' in column 2 is not a number")
    assertRefuses('"a\nb",c\n1,2\n3\n', 'line 4', '1 cell, but line 1 has 2')
    assertRefuses('```csv\na,b\n1,2\n```\n', 'line 4', "starts with '```'")
    assertRefuses('1,2\n3,4,5\n', 'line 2', '3 cells')
    assertRefuses('1,2\n3,"4\n5,6\n', 'line 2', 'quote is not closed')
    assertRefuses('1,2\n3,"4\n5,"6\n', 'line 2', 'stray quote')
    assertRefuses('1,2\n3,4"\n', 'line 2', [['4"' in column 2]])
    assertRefuses('1,2\n#DIV/0!,4\n', 'line 2', "'#DIV/0!'")
    assertRefuses('1,2\n0x10,1e\n', 'line 2', "'0x10'")
  end)

  it('names a file that is no table', function()
    assertRefuses('', 'the file is empty')
    assertRefuses('a,b\n', 'no rows')
    assertRefuses('\255\254a\0,\0b\0', 'UTF-16')
    assertRefuses('PK\3\4\0\0', 'zip archive')
    gann.saveNpy(files.path('x.npy'), gann.zeros(2))
    support.assertRaises(function() data.csv(files.path('x.npy')) end, 'a NumPy file', 'gann.loadNpy')
  end)

  it('limits the length of a row', function()
    assertRefuses(('1,'):rep(2 ^ 20) .. '1\n', 'at most 1048576 cells')
  end)
end)
