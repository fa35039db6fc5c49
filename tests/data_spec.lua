local data = require 'gann.data'
local gann = require 'gann'
local lfs = require 'lfs'
local scratch = require 'tests.scratch'
local support = require 'tests.support'

describe('data.idx', function()
  local files = scratch.new(setup, teardown)
  local BYTES = '\0\0\8\2\0\0\0\2\0\0\0\3\1\2\3\4\5\255'

  it('reads bytes, gzipped or not', function()
    for _, path in ipairs { files.with(BYTES), files.gzipped(BYTES) } do
      assert.equal('uint8', data.idx(path):dtype())
      assert.same({ { 1, 2, 3 }, { 4, 5, 255 } }, data.idx(path):totable())
    end
  end)

  it('reads big-endian integers and floats', function()
    assert.same({ -2, 258 }, data.idx(files.with('\0\0\11\1\0\0\0\2\255\254\1\2')):totable())
    assert.same({ 1.5 }, data.idx(files.with('\0\0\13\1\0\0\0\1\63\192\0\0')):totable())
  end)

  it('refuses a file that does not match its header', function()
    for bytes, cause in pairs {
      [BYTES:sub(1, -2)] = 'cut short', [BYTES .. 'x'] = 'goes on', ['hello'] = 'not an IDX file',
      ['\0\0\8\9'] = 'at most 8 axes', ['\0\0\8\1\255\255\255\255'] = 'cut short',
      ['\0\0\8\3' .. ('\255'):rep(12)] = 'no file can hold',
    } do
      support.assertRaises(function() data.idx(files.with(bytes)) end, cause)
      support.assertRaises(function() data.idx(files.gzipped(bytes)) end, cause)
    end
  end)
end)

describe('data.cifar', function()
  local files = scratch.new(setup, teardown)
  local PIXELS = ('\1'):rep(1024) .. ('\2'):rep(1024) .. ('\3'):rep(1023) .. '\4'

  it('joins files, and counts labels from 1', function()
    local first, second = files.with('\0' .. PIXELS .. '\9' .. PIXELS, 'a'), files.with('\4' .. PIXELS, 'b')
    local images, labels = data.cifar { first, second }
    assert.same({ 3, 3, 32, 32 }, { unpack(images:size()) })
    assert.same({ 1, 2, 4 }, images[{ 3, {}, 32, 32 }]:totable())
    assert.same({ 1, 10, 5 }, labels:totable())
  end)

  it("reads CIFAR-100's fine and coarse labels", function()
    local path = files.with('\19\99' .. PIXELS)
    assert.same({ 100 }, select(2, data.cifar(path)):totable())
    assert.same({ 20 }, select(2, data.cifar(path, { classes = 20 })):totable())
  end)

  it('refuses other files', function()
    for _, bytes in ipairs { '', '\128\2}q', '\10' .. PIXELS } do
      support.assertRaises(function() data.cifar(files.with(bytes)) end, "not in CIFAR's binary format")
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

describe('augmentation', function()
  -- How often each distinct image occurs among many changed copies of {{1, 2}, {3, 4}}.
  local function outcomes(change, settings, dtype)
    gann.manualSeed(1)
    local images, counts = gann.range(1, 4):to(dtype):view(1, 1, 2, 2):expand(900, 2, 2, 2), {}
    local changed = settings.data_format and change(images:permute(1, 3, 4, 2), settings):permute(1, 4, 2, 3)
      or change(images, settings)
    assert.equal(images:dtype(), changed:dtype())
    assert.is_true(changed:select(2, 1):equal(changed:select(2, 2)))
    for _, pixels in ipairs(changed:select(2, 1):view(900, -1):totable()) do
      counts[table.concat(pixels)] = (counts[table.concat(pixels)] or 0) + 1
    end
    return counts
  end

  local function assertEven(expected, counts)
    for _, outcome in ipairs(expected) do
      assert.near(900 / #expected, counts[outcome] or 0, 45)
      counts[outcome] = nil
    end
    assert.same({}, counts)
  end

  it('flips each image on its own', function()
    assertEven({ '1234', '2143' }, outcomes(data.randomFlip, {}, 'uint8'))
    assertEven({ '1234', '2143' }, outcomes(data.randomFlip, { data_format = 'channels_last' }))
    assertEven({ '3412' }, outcomes(data.randomFlip, { vertical = true, p = 1 }))
  end)

  it('crops every window equally often', function()
    local windows = { '0001', '0012', '0020', '0103', '1234', '2040', '0300', '3400', '4000' }
    assertEven(windows, outcomes(data.randomCrop, { padding = 1 }, 'uint8'))
    assertEven(windows, outcomes(data.randomCrop, { padding = 1, data_format = 'channels_last' }))
    assertEven({ '12', '34' }, outcomes(data.randomCrop, { size = { 1, 2 } }))
  end)

  it('refuses what is no batch, and a window that does not fit', function()
    support.assertRaises(function() data.randomFlip(gann.zeros(4, 4)) end, 'a batch of images', '4x4')
    support.assertRaises(function() data.randomCrop(gann.zeros(1, 4, 4), { size = 5 }) end, '5 pixels do not fit')
  end)
end)
