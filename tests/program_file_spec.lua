local core = require 'gann.core'
local gann = require 'gann'
local programs = require 'tests.programs'
local released = require 'tests.released'
local support = require 'tests.support'
local zoo = require 'tests.zoo'

describe("a program's file", function()
  local files = require('tests.scratch').new(setup, teardown)

  local INPUT = '{"dtype":"float32","shape":[[0,1],2]}'

  local function written(instructions, changes)
    changes = changes or {}
    local text = ('{"inputs":[%s],"instructions":[%s],"outputs":[%s]}')
      :format(changes.input or INPUT, instructions, changes.outputs or '2')
    gann.saveTensors(files.path('program'), changes.tensors or { ['0'] = gann.Tensor { 10, 20 } },
      { ['gann.program'] = changes.text or text, ['gann.program.version'] = changes.version or '1' })
    return files.path('program')
  end

  local SUM = '["binary","add",1,0,1]'

  it('can be written by hand', function()
    local program = gann.loadProgram(written(SUM .. ',["reshape",2,[[0,2]]]', { outputs = '3' }))
    assert.same({ 11, 22, 13, 24 }, program(gann.Tensor { { 1, 2 }, { 3, 4 } }):totable())
  end)

  it('of version 1 still gives its outputs', function()
    for name in pairs(zoo.models) do
      local path = ('tests/fixtures/programs1/%s.safetensors'):format(name)
      local saved = gann.load((path:gsub('%.safe', '.data.safe')))
      programs.assertSame(saved.expected, gann.loadProgram(path)(saved.input))
    end
  end)

  it('is refused, with its path and the cause, if anything in it is wrong', function()
    for _, case in ipairs {
      { 'format version 2', SUM, { version = '2' } },
      { 'max_batch: expected', SUM, { text = '{"inputs":[],"instructions":[],"outputs":[],"max_batch":0}' } },
      { 'pieces: expected a whole', SUM, { text = '{"inputs":[],"instructions":[],"outputs":[],"pieces":[0,1]}' } },
      { 'damaged', SUM, { text = '{"inputs":[]}' } },
      { 'nothing uses the tensor 0', '["clone",1]' },
      { "no tensor named '0'", SUM, { tensors = { weight = gann.zeros(2) } } },
      { "no function 'system'", '["system",1]' },
      { 'binary takes 4 arguments', '["binary","add",1,0,1,1]' },
      { 'instruction 1: binary: argument 2: expected a whole number from 0 to 1', '["binary","add",2,0,1]' },
      { "no function 'plus'", '["binary","plus",1,0,1]' },
      { 'the list has 2 entries, not 3', '["cat",[0,1],3,0]' },
      { 'value 0 is not an algebra', '["dense",0,1,0,null,null]' },
      { 'at most 8 entries', '["reshape",0,[1,1,1,1,1,1,1,1,2]]' },
      { 'whole numbers', '["reshape",0,[0.5]]' },
      { "cannot set the field 'training'", '["batch_norm",1,null,null,0,0,{"training":true},null]' },
      { 'takes only constants', '["circuit_of_tree",[],0,1]' },
      { 'output 1: expected a whole number', SUM, { outputs = '3' } },
      { "no dtype 'half'", SUM, { input = '{"dtype":"half","shape":[]}' } },
    } do
      local path = written(case[2], case[3])
      support.assertRaises(function() gann.loadProgram(path) end, path, case[1])
    end
    support.assertRaises(function() gann.loadProgram(released.path(1, 'real')) end, "but a file of gann.save's")
  end)

  it('cannot pass an axis that would wrap round to a valid one', function()
    local program = gann.loadProgram(written('["flip",0,[4294967296]]'))
    support.assertRaises(function() program(gann.zeros(1, 2)) end, 'flip')
  end)

  it('gives an error or a result after any edit #slow', function()
    local edited, ran = require 'tests.fuzz.programs', 0
    collectgarbage()
    local former = core.limit_memory(core.bytes_in_use(core.C.GANN_CPU) + 2 ^ 26)
    finally(function() core.limit_memory(former) end)
    math.randomseed(1)
    local function byte() return math.random(0, 255) end
    for number = 1, 30 * #edited.samples do
      if edited.run(number, string.char(byte(), byte(), byte(), byte())) then ran = ran + 1 end
    end
    assert.is_true(ran > 100 and ran < 15 * #edited.samples)
  end)
end)
