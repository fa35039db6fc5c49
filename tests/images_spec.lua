local ffi = require 'ffi'
local data = require 'gann.data'
local gann = require 'gann'
local lfs = require 'lfs'
local scratch = require 'tests.scratch'
local shell = require 'tests.shell'
local support = require 'tests.support'

ffi.cdef [[
unsigned long crc32(unsigned long crc, const char *bytes, unsigned size);
int compress(char *out, unsigned long *out_size, const char *bytes, unsigned long size);
]]
local zlib = ffi.load('libz.so.1')

local function bigEndian(number) return ffi.string(ffi.new('uint32_t[1]', number), 4):reverse() end

local function chunk(name, bytes)
  return bigEndian(#bytes) .. name .. bytes .. bigEndian(zlib.crc32(0, name .. bytes, 4 + #bytes))
end

-- A PNG with these rows of packed samples, and with other chunks `before` and `after` them.
local function png(image)
  local rows = '\0' .. table.concat(image.rows, '\0')
  local zipped, size = ffi.new('char[?]', #rows + 64), ffi.new('unsigned long[1]', #rows + 64)
  assert(zlib.compress(zipped, size, rows, #rows) == 0)
  local header = bigEndian(image.width) .. bigEndian(#image.rows) .. string.char(image.bits, image.kind or 0, 0, 0, 0)
  return '\137PNG\r\n\26\n' .. chunk('IHDR', header) .. (image.before or '')
    .. chunk('IDAT', ffi.string(zipped, size[0])) .. (image.after or '') .. chunk('IEND', '')
end

local function exif(orientation)
  return 'MM\0*\0\0\0\8\0\1\1\18\0\3\0\0\0\1\0' .. string.char(orientation) .. ('\0'):rep(6)
end

describe('data.image', function()
  local files = scratch.new(setup, teardown)
  local RAMP = shell.read('tests/fixtures/progressive.jpg') -- grey, 16x24, with 9 y + 4 x from 0
  local ORANGE = shell.read('tests/fixtures/orange.jpg')

  local function read(bytes, settings) return data.image(files.with(bytes), settings) end

  local function assertReads(expected, bytes, settings) assert.same(expected, read(bytes, settings):totable()) end

  it('turns a picture upright', function()
    for orientation, upright in ipairs {
      { { 1, 2, 3 }, { 4, 5, 6 } }, { { 3, 2, 1 }, { 6, 5, 4 } }, { { 6, 5, 4 }, { 3, 2, 1 } },
      { { 4, 5, 6 }, { 1, 2, 3 } }, { { 1, 4 }, { 2, 5 }, { 3, 6 } }, { { 4, 1 }, { 5, 2 }, { 6, 3 } },
      { { 6, 3 }, { 5, 2 }, { 4, 1 } }, { { 3, 6 }, { 2, 5 }, { 1, 4 } },
    } do
      local image = { width = 3, bits = 8, rows = { '\1\2\3', '\4\5\6' } }
      image[orientation % 2 == 0 and 'before' or 'after'] = chunk('eXIf', exif(orientation))
      assertReads({ upright }, png(image), { channels = 1 })
      assertReads({ upright }, png(image), { indices = true })
    end
    local photo = RAMP:sub(1, 2) .. '\255\225\0\34Exif\0\0' .. exif(6) .. RAMP:sub(3)
    local turned = read(photo)
    assert.same({ 3, 24, 16 }, { unpack(turned:size()) })
    assert.near(9 * 15, turned[1][1][1], 2)
    assert.near(4 * 23, read(photo, { size = { 24, 32 } })[1][24][32], 3)
    assert.is_true(read(photo, { upright = false }):equal(read(RAMP)))
  end)

  it('shrinks a JPEG without shifting it', function()
    local middle = 9 * 7.5 + 4 * 11.5
    for size = 1, 5, 2 do assert.near(middle, read(RAMP, { size = size })[1][(size + 1) / 2][(size + 1) / 2], 1.5) end
  end)

  it('keeps 16 bits, or scales them on request', function()
    local mask = png { width = 3, bits = 16, rows = { '\0\1\0\19\255\255' } }
    assert.equal('int64', read(mask):dtype())
    assertReads({ { { 1, 19, 65535 } } }, mask, { channels = 1 })
    assertReads({ { { 0, 0, 255 } } }, mask, { channels = 1, dtype = 'uint8' })
    assertReads({ { { 1 } }, { { 258 } }, { { 3 } }, { { 65535 } } },
      png { width = 1, bits = 16, kind = 2, rows = { '\0\1\1\2\0\3' } }, { channels = 4 })
    assert.equal(7453, read(png { width = 2, bits = 16, rows = { '\29\29\29\29' } }, { size = 1 }):max():item())
    support.assertRaises(function() read(mask, { indices = true, dtype = 'uint8' }) end, '16-bit indices')
  end)

  it("gives a palette's colours or its indices", function()
    local palette = chunk('PLTE', '\0\0\0\255\0\0\0\255\0\0\0\255') .. chunk('tRNS', '\7')
    local mask = png { width = 3, bits = 2, kind = 3, rows = { '\28', '\144' }, before = palette }
    assertReads({ { { 0, 76, 29 }, { 150, 76, 0 } }, { { 7, 255, 255 }, { 255, 255, 7 } } }, mask, { channels = 2 })
    assertReads({ { { 0, 1, 3 }, { 2, 1, 0 } } }, mask, { indices = true })
    assertReads({ { { 2, 2, 1, 1, 0, 0 } } }, mask, { indices = true, size = { 1, 6 } })
    local bits = png { width = 2, bits = 1, rows = { '\64' } }
    assertReads({ { { 0, 255 } } }, bits, { channels = 1 })
    assertReads({ { { 0, 1 } } }, bits, { indices = true })
    support.assertRaises(function() read(mask, { indices = true, channels = 3 }) end, 'one channel')
    for _, bytes in ipairs { ORANGE, png { width = 1, bits = 8, kind = 2, rows = { 'rgb' } } } do
      support.assertRaises(function() read(bytes, { indices = true }) end, 'indices')
    end
  end)

  it('converts CMYK', function() -- 0%, 40%, 80% and 20%
    local pixel = data.image('tests/fixtures/cmyk.jpg', { channels = 4 })[{ {}, 1, 1 }]
    assert.same({ 204, 122, 41, 255 }, pixel:totable())
  end)

  it('reads a whole picture, whatever follows it', function()
    for _, whole in ipairs { ORANGE, RAMP } do
      local body = whole:sub(1, -3)
      for _, ending in ipairs { '', ('\0'):rep(64), ('\0\18\255\0\52'):rep(20) .. '\255\217', '\255\217\255more' } do
        assert.is_true(read(body .. ending):equal(read(whole)))
      end
    end
  end)

  it('refuses a picture that is cut short or damaged', function()
    local grey = png { width = 3, bits = 8, rows = { 'abc', 'def' } }
    for whole, spare in pairs { [ORANGE] = 2, [RAMP] = 2, [grey] = 16 } do
      for size = 4, #whole - spare - 1 do
        support.assertRaises(function() read(whole:sub(1, size)) end, 'cannot decode')
        support.assertRaises(function() read(whole:sub(1, size) .. ('\0'):rep(200)) end, 'cannot decode')
      end
    end
    for at = 9, #grey - 16 do
      local flipped = grey:sub(1, at - 1) .. string.char(bit.bxor(grey:byte(at), 4)) .. grey:sub(at + 1)
      support.assertRaises(function() read(flipped) end, 'cannot decode')
    end
  end)
end)

describe('image files', function()
  local files = scratch.new(setup, teardown)

  local function gridOf(images, settings)
    data.saveImageGrid(files.path('grid.png'), images, settings)
    return data.image(files.path('grid.png'), { channels = 1 })[1]:totable()
  end

  local function addImage(name, value, width)
    files.folder:output(('mkdir -p "$(dirname %s)"'):format(name))
    data.saveImageGrid(files.path(name), gann.full({ 1, 3, 2, width or 3 }, value, 'uint8'))
  end

  it('keeps colours through a PNG', function()
    local image = gann.ByteTensor(1, 3, 5, 7):random(0, 255)
    data.saveImageGrid(files.path('one.png'), image)
    assert.same(image[1]:totable(), data.image(files.path('one.png')):totable())
  end)

  it('lays a grid out row by row', function()
    assert.same({ { 1, 2, 0, 3, 4 }, { 0, 0, 0, 0, 0 }, { 5, 6, 0, 0, 0 } },
      gridOf(gann.range(1, 6):byte():view(3, 1, 2), { padding = 1 }))
  end)

  it('stretches the finite values from black to white', function()
    local values = gann.Tensor { { { -1, 0, 4, 0 / 0, math.huge } } }
    assert.same({ { 0, 51, 255, 0, 255 } }, gridOf(values))
    assert.same({ { 0, 0, 204, 0, 255 } }, gridOf(values, { range = { 0, 5 } }))
    assert.same({ { 0 } }, gridOf(gann.ones(1, 1, 1)))
    support.assertRaises(function() gridOf(gann.ones(2, 5, 3, 3)) end, '1 to 4 channels', '2x5x3x3')
  end)

  it('reads a JPEG', function()
    support.assertClose({ 200, 100, 50 }, data.image('tests/fixtures/orange.jpg')[{ {}, 4, 4 }], 0.02)
  end)

  it('reads subfolders as classes', function()
    addImage('pets/dog/b.PNG', 3)
    addImage('pets/dog/a/deep.png', 2)
    addImage('pets/cat/z.png', 1)
    addImage('pets/cat/.hidden.png', 9)
    files.with('notes', 'pets/README.txt')
    local images, labels, classes, paths = data.images(files.path('pets'))
    assert.same({ 3, 3, 2, 3 }, { unpack(images:size()) })
    assert.same({ 1, 2, 3 }, images[{ {}, 1, 1, 1 }]:totable())
    assert.same({ { 1, 2, 2 }, { 'cat', 'dog' } }, { labels:totable(), classes })
    assert.equal(files.path('pets/dog/b.PNG'), paths[3])
    addImage('pets/stray.png', 1)
    support.assertRaises(function() data.images(files.path('pets')) end, 'stray.png is in no class')
  end)

  it('passes over litter, and over no image', function()
    for _, name in ipairs { 'cat/1.jfif', 'dog/2', 'dog/3.17', '__MACOSX/cat/._1.png', 'dog/@eaDir/2/thumb.jpg' } do
      addImage('zip/' .. name, 1)
    end
    files.with('notes', 'zip/dog/README')
    local _, labels, classes = data.images(files.path('zip'))
    assert.same({ { 1, 2, 2 }, { 'cat', 'dog' } }, { labels:totable(), classes })
  end)

  it('mixes 8 and 16 bits only on request', function()
    addImage('depths/a.png', 1, 1)
    files.with(png { width = 1, bits = 16, rows = { '\2\1', '\0\7' } }, 'depths/b.png')
    support.assertRaises(function() data.images(files.path('depths')) end, 'b.png and', 'dtype =')
    local images = data.images(files.path('depths'), { dtype = 'int64', channels = 1 })
    assert.same({ 1, 1, 513, 7 }, images:view(-1):totable())
  end)

  it('reads a flat folder, and resizes only on request', function()
    addImage('flat/a.png', 10)
    addImage('flat/b.png', 20, 6)
    support.assertRaises(function() data.images(files.path('flat')) end, 'b.png is 3x2x6', 'size =')
    local images, labels = data.images(files.path('flat'), { size = { 1, 2 }, channels = 1 })
    assert.same({ { { { 10, 10 } } }, { { { 20, 20 } } } }, images:totable())
    assert.is_nil(labels)
  end)

  it('names what it cannot read', function()
    addImage('bad/a.png', 1)
    files.with(files.folder:read('bad/a.png'):sub(1, 45), 'bad/b.png')
    support.assertRaises(function() data.images(files.path('bad')) end, 'b.png: cannot decode')
    files.with('', 'bad/c.webp')
    support.assertRaises(function() data.images(files.path('bad')) end, 'c.webp', 'only PNG and JPEG')
    support.assertRaises(function() data.image(files.with('GIF89a')) end, 'not a PNG or JPEG')
    lfs.mkdir(files.path('loop'))
    support.assertRaises(function() data.images(files.path('loop')) end, 'no PNG or JPEG images')
    lfs.link('.', files.path('loop/again'), true)
    support.assertRaises(function() data.images(files.path('loop')) end, 'nest at most')
  end)
end)
