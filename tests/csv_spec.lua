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
    ['tabs'] = 'a\tb\n1.5\t-2\n3\t1250.25\n',
    ['bars'] = 'a|b\n1.5|-2\n3|1250.25\n',
    ['semicolons'] = 'a;b\n1.5;-2\n3;1250.25\n',
    ['semicolons and decimal commas'] = 'a;b\n1,5;-2\n3;1250,25\n',
    ['decimal commas with thousands'] = 'a;b\n1,5;-2\n3;1.250,25\n',
    ['quoted decimal commas'] = 'a,b\n"1,5",-2\n3,"1 250,25"\n',
    ['quoted thousands'] = 'a,b\n1.5,-2\n3,"1,250.25"\n',
    ['quotes and spaces'] = '"a" , "b"\n" 1.5",\194\160-2 \n "3" ,1250.25\n',
    ['signs and exponents'] = 'a,b\n+15E-1,\226\136\1462.\n.3e1,1250.25\n',
    ['blank rows'] = '\n\na,b\n\n1.5,-2\n,\n  \n3,1250.25\n\n',
    ['titles'] = 'Results, draft\n\nSecond run,\na,b\n1.5,-2\n3,1250.25\n',
    ['a title with a comma above semicolons'] = 'Results, draft\na;b\n1,5;-2\n3;1250,25\n',
    ["Excel's sep= line"] = 'sep=;\na;b\n1.5;-2\n3;1250.25\n',
    ["pandas's index"] = ',a,b\n0,1.5,-2\n1,3,1250.25\n',
    ["R's row names"] = '"";"a";"b"\n"1";1,5;-2\n"2";3;1250,25\n',
    ['a row of empty quotes'] = 'a,b\n1.5,-2\n""\n3,1250.25\n',
    ['empty columns at the edges'] = ',a,b,\n,1.5,-2,\n,3,1250.25\n',
  } do
    it('reads ' .. form, function() assertReads(text, { { 1.5, -2 }, { 3, 1250.25 } }, { 'a', 'b' }) end)
  end

  it('gives float32, or float64 on request', function()
    assert.equal('float32', read('0.1\n'):dtype())
    assert.equal(0.1, read('0.1\n', { dtype = 'float64' }):item())
    assertRefuses('1\n1e300\n', 'line 2', 'too large for float32')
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
    assertReads(' 1   2\n3 4 \n', { { 1, 2 }, { 3, 4 } }, nil, { separator = ' ' })
    assertReads('x\n1,5\n2\n', { { 1.5 }, { 2 } }, { 'x' }, { decimal = ',' })
    assertReads('1,234;5\n', { { 1234, 5 } }, nil, { decimal = '.' })
    for _, settings in ipairs {
      { separator = '"' }, { separator = ';;' }, { decimal = 'x' }, { dtype = 'int64' }, { skip = -1 },
      { header = 1 }, { columns = {} }, { columns = { 0 } }, { columns = { 'a' }, header = false }, { sep = ',' },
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
    assertReads('0,1\n1,0\n', { { 0, 1 }, { 1, 0 } })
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
    assertRefuses('1,2\n3,4"\n', 'line 2', 'stray quote')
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
