local shell = require 'tests.shell'
local Terminal = require 'tests.terminal'

local function assertHolds(text, ...)
  for _, piece in ipairs { ... } do assert.matches(piece, text, 1, true) end
end

describe('the REPL #slow', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  describe('on a terminal', function()
    local terminal

    local function start(arguments)
      terminal = Terminal.start(folder, shell.GANN .. ' ' .. (arguments or ''))
      return terminal
    end

    -- Types a line, and returns the answer.
    local function enter(keys, prompt)
      terminal:type(keys .. '\r')
      terminal:expect('\n')
      return terminal:expect(prompt or 'gann> ')
    end

    -- Runs code that prints 'started', and interrupts it.
    local function interrupt(code, presses)
      enter(code, 'started\n')
      for _ = 1, presses or 1 do terminal:interrupt() end
      assertHolds(terminal:expect('gann> '), 'interrupted')
    end

    local function leave()
      terminal:type('\4')
      repeat until not terminal:receive()
      return terminal:close()
    end

    before_each(function() start():expect('gann> ') end)
    after_each(function() terminal:close() end)

    it('prints expressions and tensors, and leaves on Ctrl-D', function()
      assert.equal('3\n', enter('1 + 2'))
      assert.equal('', enter('x = gann.eye(2)'))
      assertHolds(enter('x'), ' 1  0\n 0  1\n', 'of size 2x2]')
      assertHolds(enter('gann.zeros(1000, 1000)'), '...', '1000x1000')
      assert.equal('2\n', enter('#"é"'))
      assert.equal(0, leave())
    end)

    it('continues unfinished input, and drops it on Ctrl-C', function()
      enter('function twice(n)', '... ')
      enter('\treturn 2 *', '... ')
      assert.equal('', enter('n end'))
      enter('twice = {', '... ')
      terminal:type('half a line')
      terminal:interrupt()
      terminal:expect('gann> ')
      assert.equal('42\n', enter('twice(21)'))
    end)

    it('completes globals, fields and methods', function()
      assert.equal('', enter('model = nn.Sequent\t(nn.Linea\t(2, 3))'))
      assert.equal('9\n', enter('mode\t:parameterC\t()'))
      assert.equal('6\n', enter('"" .. model.modules[1].weig\t:nEl\t()'))
      terminal:type('upstr\t.type\t')
      assertHolds(terminal:expect('gann> upstride.type'), 'type0  type1  type2  type3')
      assert.equal('4\n', enter('2.algebra.size'))
    end)

    it('recalls lines, from earlier and concurrent sessions too', function()
      local first = terminal
      start():expect('gann> ')
      enter('"second" .. " session"')
      leave()
      terminal = first
      enter('6 * 7')
      assert.equal('42\n', enter('\27[A'))
      leave()
      start():expect('gann> ')
      assert.equal('second session\n', enter('\27[A\27[A'))
    end)

    it('stops a busy loop, typed or loaded, and keeps the variables', function()
      folder:write('spin.lua', 'return function() print("started") while true do end end')
      enter('kept = 7')
      interrupt('print("started") while true do end')
      interrupt('require("spin")()')
      interrupt('print("started") io.read()')
      assert.equal('7\n', enter('kept'))
    end)

    it('leaves loops that catch errors', function()
      enter('function spin() print("started") while true do end end')
      interrupt('while true do pcall(spin) end')
      interrupt('while true do xpcall(function() while true do pcall(spin) end end, debug.traceback) end')
      interrupt('while true do coroutine.resume(coroutine.create(spin)) end')
      assert.equal('false\tno\n', enter('pcall(error, "no")'))
    end)

    it('puts recording, scopes and the running module back after Ctrl-C', function()
      enter('Spin = nn.class("Spin"); function Spin:forward() print("started") while true do end end')
      enter('x, layer = gann.ones(1, 2), nn.Linear(2, 1)')
      interrupt('gann.scope(gann.noGrad, function() inner = x + 1; nn.Sequential(layer, Spin())(x) end)')
      assertHolds(enter('inner'), 'released')
      enter('layer:forward(x)')
      assert.equal('true\n', enter('layer:backward(x, gann.ones(1, 1)):equal(layer.weight)'))
      assert.not_matches('layer', enter('x:size(3)'))
    end)

    it('stops gann.fit between steps, and can train on', function()
      enter('model, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), gann.randn(4096, 4)')
      enter('o = {criterion = nn.MSECriterion(), optimizer = optim.Adam(model), batch_size = 1}')
      enter('o.epochs, before = 1e6, model:get(1).weight:detach():clone()')
      enter('gann.fit(model, x, x, o)', 'loss')
      terminal:interrupt()
      terminal:expect('interrupted\ngann> ')
      assert.equal('false\n', enter('before:equal(model:get(1).weight)'))
      enter('o.epochs, o.batch_size, o.verbose = 2, 512, false')
      assert.equal('2\n', enter('#gann.fit(model, x, x, o)'))
    end)

    it("stops gann's other loops at a second Ctrl-C", function()
      enter('x = gann.ones(300, 1000):double()')
      interrupt('print("started") gann.gradcheck(gann.tanh, x)', 2)
      assert.equal('true\n', enter('x:eq(1):all()'))
    end)

    it('shows the prompt when a script under -i is interrupted', function()
      leave()
      folder:write('long.lua', 'progress = 5 print("started") while true do end')
      start('-i long.lua'):expect('started\n')
      terminal:interrupt()
      terminal:expect('gann> ')
      assert.equal('5\n', enter('progress'))
    end)
  end)

  describe('on piped input', function()
    local function pipe(...) return folder:run(shell.GANN, table.concat({ ... }, '\n')) end

    it('prints answers alone, with the modules ready', function()
      assert.same({ '3\na\tnil\n7\n5\n', '', 0 },
        { pipe('1 +', '2', '"a", nil', '#{gann, nn, optim, data, upstride, spn, tree}', '', '-- note', '= 5') })
    end)

    it('runs a call that counts and then raises once', function()
      local output, complaints = pipe('n = 0', 'function f() n = n + 1; error("no") end', 'f()', 'n')
      assert.same({ '1\n', 'stdin:1: no\n' }, { output, complaints })
    end)

    it('reports errors of every kind and goes on', function()
      folder:write('deep.lua', 'local function inner() error("deep") end\ninner()')
      local output, complaints = pipe('x = = 1', 'gann.ones(2, 3) * gann.ones(2, 3)', 'error{code = 4}', 'y = "open',
        'setmetatable({}, {__tostring = function() error("unprintable") end})', 'dofile("deep.lua")',
        'function f() return 1 + f() end', 'f()', '"alive"', 'if true then')
      assert.equal('alive\n', output)
      assertHolds(complaints, 'unexpected symbol', '2x3', '{code = 4}', 'unfinished string', 'unprintable',
        'deep.lua:1: deep\n  at deep.lua:2\n', 'stack overflow', "'end' expected")
    end)

    it('keeps the locals outside blocks, and prints nothing for a call that ends in a semicolon', function()
      local output = pipe('local a, b = 1, 2', 'local function sum() return a + b end', 'local c', 'sum();', 'sum()')
      assert.equal('3\n', output)
      assert.equal('a local b\t2\tnil\tnil\n',
        (pipe('d = 1', 'local s = "a local b"; local n = 2 do local c = 3 end local d', 's, n, c, d')))
    end)

    it('shows tables by their contents, within bounds', function()
      assert.equal('{1, "a", t = {...}, x = [gann.FloatTensor of size 2], y = {[2.5] = true}}\n',
        (pipe('t = {1, "a", x = gann.ones(2), y = {[2.5] = true}}', 't.t = t', 't')))
      assertHolds(pipe('gann.zeros(100000):totable()'), '... 99960 more')
    end)
  end)
end)

describe('help', function()
  local help = require 'gann.repl.help'

  setup(function()
    _G.gann, _G.nn, _G.upstride = require 'gann', require 'gann.nn', require 'gann.upstride'
    _G.x, _G.model = _G.gann.ones(2), _G.nn.Sequential()
  end)

  it("gives a layer's arguments, description and methods", function()
    assertHolds(help('nn.BatchNormalization'), 'nn.BatchNormalization(features, [eps], [momentum], [affine])\n',
      'Normalises each feature', 'number?: 1e-5 by default')
    assertHolds(help('model'), 'nn.Sequential(...)', 'Methods of nn.Container:', 'insert')
    assertHolds(help('upstride.type1.MaxPooling2D'), 'upstride.type1.MaxPooling2D(size, ', 'The largest value')
  end)

  it('tells functions from methods', function()
    assertHolds(help('gann.sum'), 'gann.sum(x, [d])', 'The sum', 'Returns gann.Tensor')
    assertHolds(help('x:sum'), 'gann.Tensor:sum([d])')
    assertHolds(help('x:neg'), '-x.')
    assertHolds(help('model:backward'), 'nn.Module:backward(input, gradOutput)')
  end)

  it('lists modules and methods, and searches', function()
    assertHolds(help(''), '?nn.Linear')
    assertHolds(help('nn'), 'Sequential', 'ReLU')
    assertHolds(help('x'), 'narrow')
    assertHolds(help('batchnorm'), 'nn.SpatialBatchNormalization', 'upstride.type2.BatchNormalization')
    assert.equal('Nothing is named nn.a.b', help('nn.a.b'))
  end)

  it("reads users' annotations", function()
    local folder = shell.folder()
    finally(function() folder:remove() end)
    folder:write('mine.lua', '--- Mine.\n---@param f? fun(a: number): number | nil a map\nreturn function(f) end')
    _G.mine = dofile(folder.path .. '/mine.lua')
    assert.equal('mine([f])\n  Mine.\n\n  f  fun(a: number): number | nil?: a map', help('mine'))
  end)
end)
