-- Input past the limits in docs/limits.md is refused quickly, in a process that may take 1 GB.
local file = require 'gann.io.file'
local gann = require 'gann'
local scratch = require 'tests.scratch'

describe('under a cap of 1 GB #slow', function()
  local files = scratch.new(setup, teardown)

  local function assertRefuses(reader, path, cause)
    local output, complaints = files.run(([[
      local start = os.clock()
      print(pcall(%s, %q))
      assert(os.clock() - start < 10 and gann.ones(1e6):sum() == 1e6)]]):format(reader, path),
      'ulimit -v 1048576; ulimit -t 20; export OMP_NUM_THREADS=1')
    assert.equal('', complaints)
    assert.matches('^false.*' .. cause, output)
  end

  local function sparse(start, size)
    files.with(start)
    files.folder:output(('truncate -s %s input'):format(size))
    return files.path('input')
  end

  local function described(records, values)
    local text = ('{"objects": [%s], "value": [%s]}'):format(records, values)
    gann.saveTensors(files.path('model'), {}, { ['gann.version'] = '1', ['gann.description'] = text })
    return files.path('model')
  end

  it('refuses vast files by their size or their header', function()
    assertRefuses('data.csv', sparse('1,2\n', '5G'), 'this is not UTF')
    assertRefuses("require('gann.io.file').read", sparse('{', '600M'), 'limit of 512 MB')
    assertRefuses('gann.load', sparse('\0\0\0\64\0\0\0\0{', '2G'), 'limit of 16 MB')
    assertRefuses('gann.loadNpy', sparse('\147NUMPY\2\0\0\0\0\64', '2G'), 'limit of 64 KB')
    assertRefuses('data.idx', sparse('\0\0\8\1\255\255\255\255', '5G'), 'out of memory')
  end)

  it('refuses tables that hold one another many times over', function()
    for _, call in ipairs { 'nn.Identity()(value)', 'gann.predict(nn.Identity(), value)' } do
      assertRefuses(([[function()
        local value = gann.ones(1)
        for _ = 1, 60 do value = { value, value } end
        return %s
      end]]):format(call), '', 'at most 100000 tables')
    end
  end)

  it('refuses a small file that unzips to gigabytes', function()
    local path = files.with(files.folder:output('head -c 16M /dev/zero | gzip'):rep(300))
    assertRefuses("require('gann.io.file').read", path, 'input: ')
  end)

  it('refuses an image whose header is vast', function()
    local jpeg = file.read('tests/fixtures/orange.jpg'):gsub('\8%z\8%z\8', '\8\80\0\80\0', 1)
    assertRefuses('data.image', files.with(jpeg), '128 million')
  end)

  it('refuses descriptions that are deep, or ask for huge layers or for many large ones', function()
    local LAYER = '{"class": "nn.Linear", "arguments": [%d, %d], "fields": {}, '
      .. '"slots": [{"name": "weight"}, {"name": "bias"}]}'
    local references = {}
    for i = 1, 1000 do references[i] = ('{"object": %d}'):format(i) end
    assertRefuses('gann.load', described('', ('['):rep(500) .. (']'):rep(500)), '400 deep')
    assertRefuses('gann.load', described(LAYER:format(1e5, 1e5), references[1]), 'memory')
    assertRefuses('gann.load', described(LAYER:format(4000, 4000):rep(1000, ','), table.concat(references, ',')),
      'a file this size may take 25%d MB')
  end)

  it('refuses JSON that is vast, or that memory cannot hold', function()
    local READ = "require('gann.tree.plans').read"
    assertRefuses(READ, files.with('\n{"Plan": "' .. ('a'):rep(2 ^ 25) .. '"}'), 'line 2: .* limit of 32 MB')
    assertRefuses(READ, files.with('{"Plan": [' .. ('{},'):rep(1e7) .. '1]}'), 'line 1: out of memory\n')
    assertRefuses('gann.load', files.with(scratch.safetensors('{"a": [' .. ('{},'):rep(5e6) .. '1]}')), 'out of memory')
  end)

  it('refuses to save tables that each hold the next one twice', function()
    assertRefuses('function(path) local t = {} for _ = 1, 60 do t = { t, t } end gann.save(path, t) end',
      files.path('tables'), 'at most 500000 tables')
  end)

  it('refuses sizes past the limits of each family', function()
    for code, cause in pairs {
      ['local t = { features = { 1 } } for _ = 1, 60 do t = { features = { 1 }, left = t, right = t } end '
        .. "require('gann.tree').batch { t }"] = '33554432',
      ["require('gann.upstride').Algebra { signature = { 9, 0, 0 } }"] = '64',
      ["require('gann.spn').HiddenTree { in_features = 2 ^ 24 + 1, hidden = 2 }"] = '16777216',
      ['local t = {} t[1] = t nn.Identity()(t)'] = '64 deep',
    } do
      assertRefuses(('function() %s end'):format(code), '', cause)
    end
  end)

  it('refuses containers that each hold the next one twice', function()
    local records = {}
    for i = 1, 60 do
      local layers = i < 60 and ('{"object": %d}'):format(i + 1):rep(2, ',') or ''
      records[i] = ('{"class": "nn.Sequential", "arguments": [%s], "fields": {}, "slots": []}'):format(layers)
    end
    assertRefuses('gann.load', described(table.concat(records, ','), '{"object": 1}'), 'shared too often')
  end)
end)
