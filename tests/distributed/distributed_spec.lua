local gann = require 'gann'
local launch = require 'tests.distributed.launch'
local nn = require 'gann.nn'
local shell = require 'tests.shell'
local support = require 'tests.support'

local assertClose, assertRaises = support.assertClose, support.assertRaises

local PRELUDE = ([[
  package.path = %q .. package.path
  local gann, nn, optim = require 'gann', require 'gann.nn', require 'gann.optim'
  local support, distributed = require 'tests.support', gann.distributed
  local rank = distributed.rank()
]]):format(shell.ROOT .. '/?.lua;')

describe('one process', function()
  local distributed = gann.distributed

  it('is a job of one rank, and loads no MPI', function()
    assert.same({ 0, 1, 3 }, { distributed.rank(), distributed.size(), distributed.sum(3) })
    local x = gann.randn(5, 2)
    assertClose(x, (distributed.shard(x)), 0)
    assert.equal(7, distributed.once(math.max, 3, 7))
    assert.not_matches('libmpi', shell.read('/proc/self/maps'))
  end)

  it('refuses what is no tensor, model or function', function()
    assertRaises(function() distributed.sum('3') end, 'distributed.sum', 'a tensor')
    assertRaises(function() distributed.broadcast {} end, 'distributed.broadcast')
    assertRaises(function() distributed.backward(nn.Linear(1, 1), gann.ones(2, 1), function() end) end, 'the loss')
    assertRaises(function() distributed.once(3) end, 'distributed.once')
  end)
end)

describe('several ranks #slow', function()
  local folder
  before_each(function() folder = shell.folder() end)
  after_each(function() folder:remove() end)

  local function run(count, code, options)
    folder:write('script.lua', PRELUDE .. code)
    return folder:run(launch.command(count, 'script.lua', options))
  end

  local function succeed(...)
    local output, complaints, status = run(...)
    assert.equal(0, status, complaints)
    return output
  end

  it('match one process in every family, and each other to the bit', function()
    local function train(count)
      succeed(count, ("arg[1] = '%d-'; require 'tests.distributed.runs'"):format(count))
      return function(rank) return gann.load(('%s/%d-%d'):format(folder.path, count, rank)) end
    end
    local function compare(expected, actual, tolerance)
      assert.truthy(next(expected))
      for name, tensor in pairs(expected) do
        local same, message = pcall(assertClose, tensor, actual[name], tolerance)
        assert(same, ('%s: %s'):format(name, message))
      end
    end
    local alone = train(0)(0)
    for count = 2, 3 do
      local resultsOf = train(count)
      local first = resultsOf(0)
      compare(alone.exact, first.exact, 1e-11)
      for rank = 1, count - 1 do
        for kind, results in pairs(resultsOf(rank)) do compare(first[kind], results, 0) end
      end
    end
  end)

  it("resume with each rank's carried state, and with none on another number of ranks", function()
    local train = [[
      local function train(epochs, path)
        gann.manualSeed(1)
        local model, x = nn.LSTM(2, 3, { stateful = true }), gann.randn(10, 4, 2)
        gann.fit(model, x, nil, { criterion = function(y) return y:mean() end, batch_size = 5, epochs = epochs,
          checkpoint = path, resume = path and true, verbose = false })
        return model.weight_hh
      end
    ]]
    succeed(2, train .. "train(1, 'run'); assert(train(2, 'run'):equal(train(2)))")
    succeed(0, train .. "train(3, 'run')")
  end)

  it('sum and broadcast tensors of any size, layout and dtype', function()
    succeed(3, [[
      local function tensors(factor)
        gann.manualSeed(1)
        local list = { gann.ones(0), gann.ones(3):byte(), gann.range(1, 5):long(), gann.rand(3, 4):double():t() }
        for _, size in ipairs { 7, 6e5, 6e5, 2e6, 1 } do table.insert(list, gann.zeros(size):random(99)) end
        for _, x in ipairs(list) do x:mul(factor) end
        list[#list + 1] = list[#list - 1] -- it counts once
        return list
      end
      local sums, copies = distributed.sum(tensors(rank + 1)), distributed.broadcast(tensors(rank + 6))
      for i, x in ipairs(tensors(6)) do assert(x:equal(copies[i]) and (i == 4 or x:equal(sums[i])), i) end
      support.assertClose(copies[4], sums[4], 1e-15)
      assert(distributed.sum(rank) == 3)
      assert(distributed.sum(gann.full({ 1001 }, 100, 'uint8')):eq(300 - 256):all())
    ]])
  end)

  it('draw their own dropout masks, share running statistics, and print once', function()
    local output = succeed(2, [[
      local masks, x = {}, gann.range(1, 8):view(8, 1):expand(8, 64)
      local model = nn.Sequential(nn.BatchNormalization(64), nn.Linear(64, 64), nn.Dropout())
      model:addBuffer('constant', gann.Tensor { 0.1, -math.huge })
      gann.fit(model, x, nil, { batch_size = 7, drop_last = true, shuffle = false, epochs = 2, criterion = function(y)
        masks[#masks + 1] = y[1]:eq(0):totable()
        return y:mean()
      end })
      local own = gann.Tensor(masks)
      local first = distributed.broadcast(own:clone())
      assert(not own[1]:equal(own[2]) and own:equal(first) == (rank == 0))
      support.assertClose(4 * (1 - 0.9 ^ 2), model.modules[1].running_mean[1])
      assert(model.constant:equal(gann.Tensor { 0.1, -math.huge }))
      print('done')
      distributed.once(function()
        gann.fit(model, x, x, { criterion = nn.MSECriterion(), verbose = false })
        gann.save('model', model)
      end)
      assert(gann.load('model'))
      assert(os.execute(arg[-1] .. " -e \"assert(require('gann').distributed.size() == 1)\"") == 0)
    ]])
    assert.matches('^epoch 1/2[^\n]*\nepoch 2/2[^\n]*\ndone\n$', output)
  end)

  it('divide the cores, however they are bound', function()
    local cores = tonumber(folder:output('env -u OMP_NUM_THREADS nproc'))
    local function threads(options)
      return tonumber(folder:output('unset OMP_NUM_THREADS; '
        .. launch.command(2, [[-e "print(require('gann').getNumThreads())"]], options)))
    end
    assert.equal(math.max(1, math.floor(cores / 2)), threads('--bind-to none'))
    assert.equal(3, threads('--bind-to none -x OMP_NUM_THREADS=3'))
  end)

  it("all raise one rank's error, or their disagreement, and can go on", function()
    succeed(2, [[
      local assertRaises, model, x = support.assertRaises, nn.Linear(2, 2), gann.randn(4, 2)
      local function fit(inputs, labels, settings)
        settings.criterion, settings.shuffle = nn.CrossEntropyCriterion(), false
        return function() gann.fit(model, inputs, gann.Tensor(labels), settings) end
      end
      local before = model.weight:clone()
      assertRaises(fit(x, { 1, 2, 1, 7 }, {}), 'the label 7', rank == 0 and 'rank 1 failed' or 'script.lua')
      assert(before:equal(model.weight))
      assertRaises(fit(x:narrow(1, 1, rank + 1), rank == 0 and { 1 } or { 1, 1 }, {}), '2 rows here, but 1 on rank 0')
      assertRaises(fit(x, { 1, 2, 1, 1 + rank }, { batch_size = 1 }), "the data differs from rank 0's")
      assertRaises(fit(x + rank, { 1, 2, 1, 2 }, {}), "the data differs from rank 0's")
      assertRaises(fit(x, { 1, 2, 1, 2 }, { checkpoint = 'absent/run' }), 'cannot write')
      fit(x, { 1, 2, 1, 2 }, { checkpoint = 'run' })()
      assertRaises(fit(x, { 1, 2, 1, 2 }, { checkpoint = rank == 0 and 'run' or 'elsewhere', resume = true }),
        'every machine must see the checkpoint')
      assertRaises(function() distributed.sum(gann.ones(2 + rank)) end, 'out of step')
      assertRaises(function() distributed.once(error, 'alone') end, 'alone')
      assert(distributed.sum(1) == 2)
    ]])
  end)

  it('end with an error when one leaves early', function()
    local _, complaints, status = run(2, 'if rank == 0 then distributed.sum(1) end')
    assert.equal(1, status)
    assert.matches('rank 1 has ended, but rank 0 still needs it', complaints)
  end)

  it('end when one is killed, and resume to the bits of an unbroken run', function()
    local function train(name, lastStep)
      return run(2, ([[
        local ffi, name, lastStep = require 'ffi', %q, %d
        ffi.cdef 'int raise(int signal);'
        local x, steps = gann.randn(50, 4), 0
        local model = nn.Sequential(nn.Linear(4, 8), nn.BatchNormalization(8), nn.Dropout(), nn.Linear(8, 4))
        gann.fit(model, x, x:argmax(2), {
          criterion = nn.CrossEntropyCriterion(), epochs = 3, batch_size = 10, verbose = false,
          augment = function(inputs) return inputs + gann.randn(inputs:size()) / 10 end,
          checkpoint = name .. '.checkpoint', checkpoint_every = 2, resume = true,
          on_batch = function(news)
            steps = steps + 1
            if rank == 1 and news.step == lastStep then
              assert(io.open('killed', 'w')):close()
              ffi.C.raise(9)
            end
          end,
        })
        distributed.once(gann.saveTensors, name, model:state())
        print(steps)
      ]]):format(name, lastStep))
    end
    assert.equal('15\n', (train('whole', 0)))
    local _, _, status = train('broken', 9)
    assert.not_equal(0, status)
    assert.not_equal(124, status, 'the job hung')
    assert.equal('', folder:read('killed')) -- mpirun reports either the signal or the other rank's lost socket
    assert.equal('7\n', (train('broken', 0)))
    assert.is_true(folder:read('whole') == folder:read('broken'))
  end)

  it("are refused under another MPI's launcher, or without the MPI library, unless they are to run apart", function()
    local function start(environment)
      return folder:run(('%s OMPI_MCA_ess_singleton_isolated=1 PMI_RANK=0 PMI_SIZE=2 %s %s'):format(launch.LOOPBACK,
        environment, launch.command(0, [[-e "print(require('gann').distributed.size())"]])))
    end
    assert.matches('started 2 processes %(PMI_SIZE%).*different MPIs', (select(2, start(''))))
    assert.matches('cannot load the MPI transport', (select(2, start('GANN_MPI_LIBRARY=./absent.so'))))
    assert.equal('1\n', (start('GANN_DISTRIBUTED=0')))
  end)
end)
