local file = require 'gann.io.file'
local gann = require 'gann'
local json = require 'gann.io.json'
local lfs = require 'lfs'
local scratch = require 'tests.scratch'
local support = require 'tests.support'

describe('whole files', function()
  local files = scratch.new(setup, teardown)

  it('reads bytes, gunzipped if need be, up to a limit', function()
    local content = ('a\0b'):rep(1e5)
    for _, path in ipairs { files.with(content), files.gzipped(content) } do
      assert.equal(content, file.read(path, #content))
      support.assertRaises(function() file.read(path, #content - 1) end, path, 'larger than the limit')
    end
    assert.equal('', file.read(files.with('')))
  end)

  it('names what is wrong with a file', function()
    support.assertRaises(function() file.read(files.path('absent')) end, 'files_spec.lua', 'absent: No such file')
    support.assertRaises(function() file.read(files.path('')) end, 'a folder')
    support.assertRaises(function() file.write(files.path('absent/x'), '') end, 'cannot write: No such file')
    local gzipped = files.folder:output('gzip', 'some text')
    support.assertRaises(function() file.read(files.with(gzipped:sub(1, -3))) end, 'cut short')
    support.assertRaises(function() file.read(files.with(gzipped:sub(1, -9) .. 'checksum')) end, 'damaged')
  end)

  it("keeps a link and a file's permissions", function()
    files.with('old', 'private')
    files.folder:output('chmod 600 private && ln -s private link')
    file.write(files.path('link'), 'new')
    assert.equal('new', files.folder:read('private'))
    assert.equal('rw-------', lfs.attributes(files.path('private'), 'permissions'))
    assert.equal('link', lfs.symlinkattributes(files.path('link'), 'mode'))
  end)
end)

describe('a save that does not finish #slow', function()
  local files = scratch.new(setup, teardown)
  local SAVE = "gann.save('model', nn.Linear(1000, 1000))"
  local former

  before_each(function()
    gann.save(files.path('model'), { 'former' })
    former = files.folder:read('model')
  end)

  it('leaves the former file, and no other, when there is no room', function()
    local _, complaints, status = files.run(SAVE, "trap '' XFSZ; ulimit -f 1000")
    assert.equal(1, status)
    assert.matches('model: cannot write: File too large', complaints)
    assert.equal(former, files.folder:read('model'))
    assert.same({ 'model', 'script.lua' }, file.list(files.path('')))
  end)

  it('leaves the former file when the process is killed half way', function()
    local _, _, status = files.run(SAVE, 'ulimit -c 0; ulimit -f 1000') -- which the system enforces with a signal
    assert.is_true(status > 128)
    assert.equal(former, files.folder:read('model'))
    assert.equal('', select(2, files.run(SAVE)))
    assert.equal('nn.Linear', gann.load(files.path('model')).className)
    assert.same({ 'model', 'script.lua' }, file.list(files.path('')))
  end)

  it("removes dead writers' partial files, and no others", function()
    for _, name in ipairs { 'gann-1-0.partial', 'gann-2-0.partial', 'gann-notes.partial' } do files.with('x', name) end
    assert.equal('', select(2, files.run(SAVE, 'exec 5<gann-2-0.partial; flock 5')))
    assert.same({ 'gann-2-0.partial', 'gann-notes.partial', 'model', 'script.lua' }, file.list(files.path('')))
    files.folder:output('rm *.partial')
  end)
end)

describe('JSON', function()
  it('goes there and back', function()
    local text = '{"a":[1,-2.5,null,true,false,[]],"b":{"c":"x\\"\\u0000\195\169"},"d":0.10000000000000001}'
    local value = json.decode(text)
    assert.same({ a = { 1, -2.5, json.null, true, false, {} }, b = { c = 'x"\0\195\169' }, d = 0.1 }, value)
    assert.equal(text, json.encode(value))
  end)

  it('gives each value of a text with its line', function()
    local found = {}
    for line, value in json.values('1\n\n[2,\n3] false\r\n{"a": 4}\n') do found[#found + 1] = { line, value } end
    assert.same({ { 1, 1 }, { 3, { 2, 3 } }, { 4, false }, { 5, { a = 4 } } }, found)
  end)

  it('gives the line of a mistake', function()
    support.assertRaises(function() json.decode('\n[1,\n2 3]', 'x.json') end, 'x.json: line 3:')
    support.assertRaises(function() json.decode('1\n2') end, 'line 2', 'a second value')
    support.assertRaises(function() json.decode(' ') end, 'no value')
    support.assertRaises(function() json.decode(('['):rep(1e6)) end, 'depth')
    assert.equal(1, #json.decode(('['):rep(2000) .. (']'):rep(2000)))
  end)

  it('refuses what JSON cannot hold', function()
    local loop = {}
    loop[1] = loop
    for _, value in ipairs { 0 / 0, '\255', print, { 1, a = 2 }, loop } do
      support.assertRaises(function() json.encode(value) end, 'JSON')
    end
  end)
end)

describe('safetensors', function()
  local files = scratch.new(setup, teardown)

  local function load(header, elements) return gann.loadTensors(files.with(scratch.safetensors(header, elements))) end

  local function entry(dtype, shape, offsets)
    return ('{"x":{"dtype":"%s","shape":[%s],"data_offsets":[%s]}}'):format(dtype, shape, offsets)
  end

  it('keeps dtypes, logical order and metadata', function()
    local tensors = {
      transposed = gann.rand(2, 3):requiresGrad():t(), expanded = gann.DoubleTensor { 0.1 }:expand(3),
      ['a.\195\169"'] = gann.LongTensor { -2 ^ 53 }, bytes = gann.ByteTensor { 255 }, empty = gann.zeros(2, 0),
      scalar = gann.full({}, 7),
    }
    gann.saveTensors(files.path('x'), tensors, { note = 'a\n\0b', none = '' })
    local loaded, metadata = gann.loadTensors(files.path('x'))
    assert.same({ note = 'a\n\0b', none = '' }, metadata)
    for name, tensor in pairs(tensors) do
      assert.equal(tensor:dtype(), loaded[name]:dtype())
      support.assertClose(tensor, loaded[name], 0)
    end
  end)

  it('reads an unaligned data section', function()
    local header = entry('F64', '1', '0,8')
    for padding = 0, 7 do
      assert.same({ 1.5 }, load(header .. (' '):rep(padding), '\0\0\0\0\0\0\248\63').x:totable())
    end
  end)

  it('reads a header whose length looks like gzip', function()
    assert.same({}, (load('{}' .. (' '):rep(0x8b1f - 2))))
  end)

  it('widens the floats that NumPy lacks', function()
    support.assertClose({ 1, -3.140625, math.huge }, load(entry('BF16', '3', '0,6'), '\128\63\73\192\128\127').x, 0)
    support.assertClose({ 448, -2 ^ -9, 0 / 0 }, load(entry('F8_E4M3', '3', '0,3'), '\126\129\127').x, 0)
    support.assertClose({ 57344, 2 ^ -16, -math.huge }, load(entry('F8_E5M2', '3', '0,3'), '\123\1\252').x, 0)
    support.assertClose({ 240, -2 ^ -10, 0 / 0 }, load(entry('F8_E4M3FNUZ', '3', '0,3'), '\127\129\128').x, 0)
    support.assertClose({ 57344, -2 ^ -17, 0 / 0 }, load(entry('F8_E5M2FNUZ', '3', '0,3'), '\127\129\128').x, 0)
    support.assertClose({ 1, 2 ^ -127, 0 / 0 }, load(entry('F8_E8M0', '3', '0,3'), '\127\0\255').x, 0)
  end)

  it('reads complex numbers as blades on axis 2', function()
    local ffi = require 'ffi'
    local bytes = ffi.string(ffi.new('float[4]', 1, 2, 3, 4), 16)
    assert.same({ { 1, 2 }, { 3, 4 } }, load(entry('C64', '2', '0,16'), bytes).x:totable())
    assert.same({ { { 1, 3 }, { 2, 4 } } }, load(entry('C64', '1,2', '0,16'), bytes).x:totable())
  end)

  it('refuses a shape that is larger than its bytes before it allocates', function()
    support.assertRaises(function() load(entry('F32', '100000,1000000000', '0,4'), '1234') end,
      'x: 100000x1000000000 F32 takes', 'offsets are 0 and 4')
    support.assertRaises(function() load(entry('U8', '100000000000000', '0,100000000000000'), '1234') end, 'cut short')
  end)

  it('refuses a damaged header', function()
    for header, cause in pairs {
      [entry('F32', '-1', '0,4')] = 'no file can hold', [entry('F32', '1.5', '0,4')] = 'whole numbers',
      [entry('F32', '1', '4,8')] = 'gap', [entry('F4', '1', '0,4')] = 'dtype F4', [entry('U8', '2', '0,2')] = 'goes on',
      [entry('U8', '1,1,1,1,1,1,1,1,4', '0,4')] = 'at most 8', ['{"x":{}}'] = 'dtype', ['{"x":1,"x":2}'] = 'duplicate',
      ['{"__metadata__":{"a":1}}'] = 'not a string', ['{"x"'] = 'damaged',
    } do
      support.assertRaises(function() load(header, '1234') end, cause)
    end
    support.assertRaises(function() load(entry('U64', '1', '0,8'), ('\255'):rep(8)) end, 'too large for int64')
    support.assertRaises(function() gann.loadTensors(files.with('\0\0\0\8\0\0\0\0{}')) end, 'limit of 16 MB')
  end)

  it('refuses what it cannot write, and keeps the former file', function()
    local path, x = files.with('former'), gann.zeros(1)
    support.assertRaises(function() gann.saveTensors(path, { x }) end, 'key must be a string')
    support.assertRaises(function() gann.saveTensors(path, { x = 1 }) end, 'x must be a tensor')
    support.assertRaises(function() gann.saveTensors(path, { __metadata__ = x }) end, 'taken')
    support.assertRaises(function() gann.saveTensors(path, { x = x }, { a = '\255' }) end, 'not UTF-8')
    support.assertRaises(function() gann.saveTensors(path, { x = x }, { a = ('a'):rep(2 ^ 24) }) end, 'limit of 16 MB')
    support.assertRaises(function() gann.saveTensors(path, { x = x:expand(2 ^ 50) }) end, 'out of memory')
    assert.equal('former', file.read(path))
  end)

  it('names a pickle or a zip file, and the formats that work', function()
    for _, loader in ipairs { gann.loadTensors, gann.load, gann.loadNpy, require('gann.data').idx } do
      support.assertRaises(function() loader(files.with('\128\4\149\9\0\0\0\0\0\0\0}')) end,
        'pickle', 'safetensors', '.npy')
      support.assertRaises(function() loader(files.with('PK\3\4' .. ('\0'):rep(40))) end,
        'zip', 'safetensors', '.npy')
    end
  end)
end)

describe('NumPy files', function()
  local files = scratch.new(setup, teardown)

  local function load(header, elements)
    return gann.loadNpy(files.with('\147NUMPY\1\0' .. string.char(#header, 0) .. header .. elements))
  end

  it('reads a header with keys in any order, as Python 2 wrote it', function()
    assert.same({ { 1, 3 }, { 2, 4 } },
      load('{"shape":(2L,2L),"fortran_order":True,"descr":"|i1"}', '\1\2\3\4'):totable())
  end)

  it('refuses a damaged header', function()
    local HEADER = "{'descr': '%s', 'fortran_order': False, 'shape': %s}"
    for header, cause in pairs {
      [HEADER:format('<f16', '(1,)')] = 'dtype <f16', [HEADER:format('<U3', '(1,)')] = 'dtype <U3',
      [HEADER:format('<f4', '(-1,)')] = 'damaged', [HEADER:format('<f4', '(1,')] = 'damaged',
      [HEADER:format('<f4', '(9999999999,)')] = 'cut short', [HEADER:format('<c8', '(1,1,1,1,1,1,1,1)')] = 'at most 8',
      [HEADER:format('<f4', '(99999999999999999999999,)')] = 'no file can hold', ['{}'] = 'no dtype',
    } do
      support.assertRaises(function() load(header, '1234') end, cause)
    end
  end)

  it('writes as complex only what has two blades', function()
    support.assertRaises(function() gann.saveNpy(files.path('x'), gann.zeros(2, 3), { complex = true }) end, '2x3')
  end)
end)
