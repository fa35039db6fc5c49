local data = require 'gann.data'
local gann = require 'gann'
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
