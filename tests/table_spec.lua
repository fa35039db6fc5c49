local data = require 'gann.data'
local gann = require 'gann'
local shell = require 'tests.shell'
local support = require 'tests.support'

local assertClose, NAN = support.assertClose, 0 / 0
local MARCH_FIRST = 1709251200 -- of 2024

describe('data.table', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  local function read(text, settings)
    folder:write('in.csv', text)
    return data.table(folder.path .. '/in.csv', settings)
  end

  local function saved(rows)
    rows:save(folder.path .. '/out.csv')
    return folder:read('out.csv')
  end

  local function refuses(text, ...) support.assertRaises(function() read(text) end, ...) end

  it('gives each column its kind, and writes every cell back as it was', function()
    local text = 'id,price,share,seen,flag,note\n007,"$1,200.50",12%,2024-03-01,True,none\n'
      .. '9007199254740993,-$3.00,#DIV/0!,2024-03-01 00:01:30,False,"a ""b"", c"\n,-,1.5%,,,?\n'
    local rows = read(text)
    local kinds = {}
    for i, name in ipairs(rows:names()) do kinds[i] = rows:kind(name) end
    assert.same({ 'number', 'number', 'number', 'date', 'word', 'word' }, kinds)
    assertClose({ 1200.5, -3, NAN }, rows:column('price'))
    assertClose({ 12, NAN, 1.5 }, rows:column('share'))
    assertClose({ 0, 90, NAN }, rows:column('seen') - MARCH_FIRST)
    assert.same({ 'none', 'a "b", c' }, select(2, rows:column('note')))
    assert.same({ 7, 'False' }, { rows:get(1, 'ID'), rows:get(2, 5), rows:get(3, 'note') })
    assert.equal(text, saved(rows))
  end)

  it('reads the usual spellings of dates and times', function()
    for text, seconds in pairs {
      ['2024/03/01'] = 0, ['01.03.2024'] = 0, ['1 March 2024'] = 0, ['"Mar 1, 2024"'] = 0, ['01-Mar-24'] = 0,
      ['2024-03'] = 0,
      ['13/03/2024'] = 12 * 86400, ['3/13/24 1:05 PM'] = 12 * 86400 + 47100, ['2024-03-01T02:00:00.5+01:00'] = 3600.5,
      ['2024-03-01T00:00:07Z'] = 7, ['Mar-1-2024'] = 0, ['00:10'] = 600 - MARCH_FIRST,
    } do
      assert.equal(MARCH_FIRST + seconds, read('when,n\n' .. text .. ',1\n'):get(1, 'when'), text)
    end
    assert.equal('word', read('when,n\n2024-02-30,1\n'):kind('when'))
    assert.equal(MARCH_FIRST, read('when\n20240301\n', { kinds = { 'date' } }):get(1, 1))
  end)

  it('settles a doubtful spelling by the other columns or by an option, and otherwise refuses it', function()
    assert.equal(1234, read('a;b\n1.234;0,5\n'):get(1, 'a'))
    assert.equal(MARCH_FIRST, read('a,b\n01/03/2024,25/03/2024\n'):get(1, 'a'))
    assert.equal(MARCH_FIRST, read('a,b\n03/01/2024,x\n', { day_first = false }):get(1, 'a'))
    assert.equal(1.234, read('a,b\n"1,234",x\n', { decimal = ',' }):get(1, 'a'))
    refuses('a,b\n01/03/2024,x\n', "'01/03/2024'", 'day_first', 'table_spec.lua')
    refuses('a,b\n"1,234",x\n', "'1,234'", 'decimal')
  end)

  it('takes a word among many numbers for a missing value, but no misspelt number', function()
    local lines = { 'a,b' }
    for i = 1, 30 do lines[i + 1] = i .. ',' .. i end
    local text = table.concat(lines, '\n') .. '\nunknown,3o\n'
    refuses(text, "'b' holds numbers, but '3o'", "kinds = {['b'] = 'word'}")
    local rows = read(text, { kinds = { b = 'word' } })
    assert.same({ 'number', 'word' }, { rows:kind('a'), rows:kind('b'), rows:get(31, 'a') })
    assert.equal('word', read('zip,n\n02134,1\n', { kinds = { zip = 'word' } }):kind('zip'))
    support.assertRaises(function() read('a\nx\n', { kinds = { a = 'date' } }) end, 'other than dates')
  end)

  it('names the few cells that would turn numbers or dates into words', function()
    local function column(format, rest)
      local lines = { 'a' }
      for i = 1, 100 do lines[i + 1] = format:format(1900 + i) end
      return table.concat(lines, '\n') .. '\n' .. rest
    end
    refuses(column('%d-03-01', '2024-02-30\n'), "holds dates, but '2024-02-30'")
    refuses(column('%d', '５２\n'), "'５２'")
    refuses(column('%d.5', 'lost\nrefused\nunknown\n'), "'lost'", "'number' if its words are missing")
    assert.equal('word', read(column('%d', 'A1\nA2\nA3\nB1\nB2\nB3\n')):kind('a'))
    local declared = { kinds = { a = 'number' } }
    assertClose({ 1, NAN, NAN, NAN }, read('a\n1\nlost\nrefused\nunknown\n', declared):column('a'))
    support.assertRaises(function() read('a\n1\nlost\n<5\n', declared) end, "'<5'")
  end)

  it('lets no stray cell turn a few fractions or dates into words, but leaves a few codes', function()
    refuses('a,b\n1,61.5\n2,about 80\n3,72.5\n4,55\n', "'b' holds numbers, but 'about 80'")
    refuses('a,b\n1,2024-03-01\n2,2024-03-32\n3,2024-04-20\n4,2024-05-30\n', "'b' holds dates, but '2024-03-32'")
    local rows = read('a,b\n1,61.5\n2,unknown\n3,72.5\n4+,55\n')
    assert.same({ 'word', 'number' }, { rows:kind('a'), rows:kind('b'), rows:get(2, 'b') })
  end)

  it('reads the negative numbers of accounts', function()
    local text = 'a,b,c,d\n(300.5),"($1,200.50)",(5%),(-2)\n2.5-,$(3.00),(6)%,(-1)\n1,$-4.00,7%,-1-\n'
    local rows = read(text)
    assertClose({ -300.5, -2.5, 1 }, rows:column('a'))
    assertClose({ -1200.5, -3, -4 }, rows:column('b'))
    assertClose({ -5, -6, 7 }, rows:column('c'))
    assert.equal('word', rows:kind('d'))
    assert.equal(text, saved(rows))
  end)

  it('writes a vector with the digits of its dtype', function()
    local ids = gann.LongTensor { 2 ^ 53, 3, -2 ^ 62 } + gann.LongTensor { 1, 1, 1 }
    local rows = data.table { a = gann.Tensor { 0.1, NAN, 2 ^ 30 }, b = ids, c = gann.ByteTensor { 1, 0, 1 } }
    assert.equal('a,b,c\n0.1,9007199254740993,1\n,4,0\n1073741824,-4611686018427387903,1\n', saved(rows))
  end)

  it('finds the header among words, years and titles', function()
    assert.same({ 'pet', 'food' }, read('Survey\n\npet,food\n\ncat,fish\ndog,meat\n'):names())
    assert.same({ 'land', '1990', '1991', '1992' }, read('land,1990,1991,1992\nPeru,4,2,3\n'):names())
    assert.same({ 'x', '2' }, read('x,2\n1.5,3\n'):names())
    assert.same({ 'column 1', 'column 2' }, read('5.1,setosa\n4.9,setosa\n'):names())
    assert.same({ 'a' }, read(',a\n0,x\n1,y\n'):names())
    local unnamed = ',a,a\nFiat,x,y\n'
    assert.same({ 'column 1', 'a', 'a 2' }, read(unnamed):names())
    assert.equal(unnamed, saved(read(unnamed)))
    refuses('p,x\np,x\ne,x\n', 'header = false')
    refuses('ann,3\nbob,4\n', 'header = true or false')
  end)

  it('drops a row of units, and doubts one that may be a record', function()
    local records = 'Ann,170,61.5\nBo,182,80\nCy,,72\n'
    local clean = 'name,height,weight\n' .. records
    for _, units in ipairs { ',cm,kg', '-,[m2],kg' } do
      local rows = read('name,height,weight\n' .. units .. '\n' .. records)
      assert.same({ 'number', 'number', clean }, { rows:kind(2), rows:kind(3), saved(rows) })
    end
    local doubtful = 'name,height,weight\nAl,unknown,unknown\n' .. records
    refuses(doubtful, "'unknown'", 'units = true or false')
    refuses('name,height,weight\n,cm,\n' .. records, "'cm'")
    assert.equal(clean, saved(read(doubtful, { units = true })))
    assert.equal(doubtful, saved(read(doubtful, { units = false })))
    assert.equal(4, read('name,height,weight\nAl,unknown,70\n' .. records):size())
  end)

  it('keeps empty rows among other holes, and doubts them in a full table', function()
    assert.equal(4, read('a,b\n,\n1,\n2,x\n,\n'):size())
    assert.equal(2, read('a,b\n1,y\n2,x\n,\n,\n'):size())
    assert.equal(3, read('a,b\n1,y\n,\n2,x\n', { empty_rows = 'keep' }):size())
    refuses('a,b\n1,y\n,\n2,x\n', 'empty_rows')
  end)

  it('writes texts so that they stay texts', function()
    local cells = { '=1+1', '@SUM(A1)', "'=x", '# one', 'a;b', 'two\nlines', '+', false }
    local text = saved(data.table { ['=name'] = cells, n = gann.range(1, 8) / 4 })
    assert.matches("^'=name,n\n'=1%+1,0.25\n'@SUM", text)
    local rows = read(text)
    for i, cell in ipairs(cells) do assert.equal(cell or nil, rows:get(i, '=name')) end
  end)

  it('picks rows and columns, adds one, and prints', function()
    local rows = data.table({ b = { 'x', false, 'y' }, a = { 1, 2.5, false } }, { columns = { 'b', 'a' } })
    assert.equal('a,c\n,0.1\n1,3\n', saved(rows:rows { 3, 1 }:with('c', gann.DoubleTensor { 0.1, 3 }):select { 'a',
      'c' }))
    assert.equal('b,a\n7,4\n8,5\n9,6\n', saved(rows:with('A', { 4, 5, 6 }):with(1, { 7, 8, 9 })))
    support.assertRaises(function() data.table { { a = 1 } } end, 'not a list of rows')
    assert.equal(1, rows:rows(rows:column('a'):gt(2)):size())
    assert.matches('b +a\n%(word%) +%(number%)\nx +1\n.*3 rows and 2 columns', tostring(rows))
    support.assertRaises(function() rows:column('z') end, 'one of b, a')
    support.assertRaises(function() rows:with('c', { 1 }) end, '1 rows', 'has 3')
  end)

  it('tells many different texts apart', function()
    local lines = { 'a,b' }
    for i = 1, 5000 do lines[i + 1] = ('word number %d,%d'):format(i % 1700, i) end
    local text = table.concat(lines, '\n') .. '\n'
    assert.equal(1700, #select(2, read(text):column('a')))
    assert.equal(text, saved(read(text)))
  end)
end)
