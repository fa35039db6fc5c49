local data = require 'gann.data'
local gann = require 'gann'
local lfs = require 'lfs'
local support = require 'tests.support'

describe('a training history', function()
  local files = require('tests.scratch').new(setup, teardown)
  local HISTORY = {
    { epoch = 1, loss = 0.1 + 0.2, accuracy = 0.5, lr = 1e-3 },
    { epoch = 2, loss = 0.25, accuracy = 0.75, lr = 1e-3, val_loss = 0.5 },
  }

  it('goes to CSV and back exactly', function()
    gann.saveHistory(files.path('history.csv'), HISTORY)
    local values, names = data.csv(files.path('history.csv'), { dtype = 'float64' })
    assert.same({ 'epoch', 'accuracy', 'loss', 'lr', 'val_loss' }, names)
    support.assertClose({ { 1, 0.5, 0.1 + 0.2, 1e-3, 0 / 0 }, { 2, 0.75, 0.25, 1e-3, 0.5 } }, values, 0)
  end)

  it('keeps names as text in CSV, and takes a list of losses', function()
    gann.saveHistory(files.path('history.csv'), { { ['=A1,"x"'] = 1 } })
    assert.equal('epoch,"\'=A1,""x"""\n1,1\n', files.folder:read('history.csv'))
    gann.saveHistory(files.path('history.csv'), { 3, { loss = gann.Tensor { 2 } } })
    assert.equal('epoch,loss\n1,3\n2,2\n', files.folder:read('history.csv'))
  end)

  it('is drawn with a panel for each measure #slow', function()
    gann.plot(files.path('curves.png'), HISTORY, { log_scale = true })
    assert.same({ 3, 720, 720 }, { unpack(data.image(files.path('curves.png')):size()) })
    gann.plot(files.path('curves.pdf'), { { loss = 1, f1 = 0 / 0 } })
    assert.equal('%PDF', files.folder:read('curves.pdf'):sub(1, 4))
  end)

  it('shows titles and names as they are #slow', function()
    local text = ('lr 0.01, run-2 (3) a_b `touch %s` "q" @m \\ \195\169'):format(files.path('touched'))
    gann.plot(files.path("it's.svg"), { { [text] = 1 }, { [text] = 2 } }, { title = 'T ' .. text })
    assert.truthy(files.folder:read("it's.svg"):find('T ' .. text, 1, true))
    assert.is_nil(lfs.attributes(files.path('touched')))
  end)

  it('says when gnuplot is missing #slow', function()
    local _, complaints = files.run([[
      require('ffi').C.setenv('PATH', '.', 1)
      gann.plot('curves.png', {1, 2})]])
    assert.matches('gnuplot is not installed', complaints)
  end)

  it('refuses what it cannot draw', function()
    support.assertRaises(function() gann.plot(files.path('x.gif'), HISTORY) end, 'pdf, png, svg')
    support.assertRaises(function() gann.plot(files.path('x.png'), {}) end, 'empty')
    support.assertRaises(function() gann.plot(files.path('x.png'), HISTORY, { fields = { 'f1' } }) end,
      "no finite 'f1'")
    support.assertRaises(function() gann.plot(files.path('x.png'), { -1 }, { log_scale = true }) end, 'above 0')
  end)
end)
