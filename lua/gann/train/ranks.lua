-- The ranks of an MPI job, as gann's own loops use them. Loading this module joins them.
local ffi = require 'ffi'
local class = require 'gann.class'
local core = require 'gann.core'
local digest = require 'gann.train.digest'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local Norm = require 'gann.nn.norm'

ffi.cdef 'void *freopen(const char *path, const char *mode, void *stream);'

local C = core.C

core.join_ranks()

local ranks = { own = core.rank(), count = core.rank_count() }

-- Every rank runs the whole script, but one speaks for all.
if ranks.own > 0 then ffi.C.freopen('/dev/null', 'w', io.stdout) end

local function overRanks(collective, tensors)
  if ranks.count == 1 then return end
  local distinct, seen = {}, {}
  for _, tensor in ipairs(tensors) do
    if not seen[tensor] then seen[tensor], distinct[#distinct + 1] = true, tensor end
  end
  core[collective](distinct, #distinct)
end

--- Adds up each tensor over the ranks, in place.
---@param tensors gann.Tensor[]
function ranks.sum(tensors) overRanks('sum_over_ranks', tensors) end

--- Gives each tensor the values that it has on the first rank.
---@param tensors gann.Tensor[]
function ranks.broadcast(tensors) overRanks('copy_from_first_rank', tensors) end

--- The sum of each of a list's numbers over the ranks.
---@param numbers number[]
---@return number[]
function ranks.sumNumbers(numbers)
  if ranks.count == 1 then return numbers end
  local sums = gann.DoubleTensor(numbers)
  ranks.sum { sums }
  return sums:totable()
end

--- Every rank's list of numbers, in the ranks' order. The lists are equally long.
---@param numbers number[]
---@return number[][]
function ranks.gatherNumbers(numbers)
  local all = gann.full({ ranks.count, #numbers }, 0, 'float64')
  all:select(1, ranks.own + 1):copy(gann.DoubleTensor(numbers))
  ranks.sum { all }
  return all:totable()
end

--- Every rank's tensor, in the ranks' order; false where a rank has none. Their shapes may differ.
---@param tensor? gann.Tensor
---@param dtype gann.Dtype that all have
---@return (gann.Tensor|false)[]
function ranks.gather(tensor, dtype)
  local own, all = { tensor and tensor:dim() or -1 }, {}
  for axis = 1, C.GANN_MAX_DIMS do own[axis + 1] = tensor and tensor:size()[axis] or 0 end
  for rank, sizes in ipairs(ranks.gatherNumbers(own)) do
    all[rank] = sizes[1] >= 0 and gann.full({ unpack(sizes, 2, sizes[1] + 1) }, 0, dtype)
    if tensor and rank == ranks.own + 1 then all[rank]:copy(tensor) end
    if all[rank] then ranks.sum { all[rank] } end
  end
  return all
end

--- Whether a condition holds on any rank.
---@param condition any
---@return boolean
function ranks.any(condition) return ranks.sumNumbers({ condition and 1 or 0 })[1] > 0 end

--- The first of this rank's items among `count`, and how many it has. Lower ranks take what is left over.
---@param count integer
---@return integer first, integer length
function ranks.span(count)
  local each, over = math.floor(count / ranks.count), count % ranks.count
  return ranks.own * each + math.min(ranks.own, over) + 1, each + (ranks.own < over and 1 or 0)
end

--- The numbers of this rank's rows among `count`, if it has any.
---@param count integer
---@return gann.Tensor?
function ranks.shard(count)
  local first, length = ranks.span(count)
  return length > 0 and gann.range(first, first + length - 1, 1, 'int64') or nil
end

--- Whether a rank without rows must still run the model, on a row that stands in, because its batch norms wait for
--- every rank.
---@param model nn.Module
---@return boolean
function ranks.needsStandIn(model)
  local needs = false
  model:apply(function(module) needs = needs or module.train and class.isInstance(module, Norm) end)
  return needs
end

--- The number of the row that stands in.
---@return gann.Tensor
function ranks.standInRow() return gann.LongTensor { 1 } end

local function stopPooling(...)
  core.pool_batches(C.GANN_BATCH_APART)
  return errors.rethrow(...)
end

--- Calls fn(...), in which batch norms take their statistics over the rows of all the ranks.
---@param standsIn boolean this rank's rows count for nothing
---@param fn function
---@param ... any
---@return any ...
function ranks.poolingBatches(standsIn, fn, ...)
  if ranks.count == 1 then return fn(...) end
  core.pool_batches(standsIn and C.GANN_BATCH_STAND_IN or C.GANN_BATCH_POOLED)
  return stopPooling(pcall(fn, ...))
end

local function endSection(succeeded, ...)
  if succeeded then
    core.end_section()
    return ...
  end
  C.gann_end_section(tostring((...))) -- whatever that reports, this rank has its own error
  error((...), 0)
end

local function section(ownRandom, fn, ...)
  if ranks.count == 1 then return fn(...) end
  core.begin_section(ownRandom)
  return endSection(pcall(fn, ...))
end

--- Calls fn(...). An error on any rank is raised on all; afterwards, they draw the same random numbers.
---@param fn function
---@param ... any
---@return any ...
function ranks.together(fn, ...) return section(false, fn, ...) end

--- The same, but within fn each rank draws random numbers of its own.
---@param fn function
---@param ... any
---@return any ...
function ranks.apart(fn, ...) return section(true, fn, ...) end

local function rejoin(count, ...)
  ranks.count = count
  return errors.rethrow(...)
end

local function alone(fn, ...)
  if ranks.own > 0 then return end
  local count = ranks.count
  ranks.count = 1
  return rejoin(count, pcall(fn, ...))
end

--- Calls fn(...) on the first rank, as if it were the only one, while the others wait.
---@param fn function
---@param ... any
---@return any ...
function ranks.once(fn, ...) return ranks.together(alone, fn, ...) end

--- Raises on every rank unless all have the same number. The complaint formats this rank's and the first's.
---@param number number
---@param complaint string
function ranks.checkSame(number, complaint)
  ranks.together(function()
    local first = ranks.sumNumbers({ ranks.own == 0 and number or 0 })[1]
    errors.check(number == first, complaint, number, first)
  end)
end

--- Whether this rank has the first rank's data, to rounding.
---@param data gann.Batch
---@return boolean
function ranks.hasFirstsData(data)
  local own = digest.of(data)
  local length = ranks.gatherNumbers({ #own })[1][1]
  local first = ranks.own == 0 and gann.DoubleTensor(own) or gann.full({ length }, 0, 'float64')
  ranks.broadcast { first }
  return digest.same(own, first:totable())
end

--- Raises on every rank unless all hold the same data.
---@param owner string
---@param data gann.Batch
function ranks.checkSameData(owner, data)
  if ranks.count == 1 then return end
  local remedy = '; give every rank all of it, made under one seed'
  ranks.checkSame(data.size, owner .. ': the data has %d rows here, but %d on rank 0' .. remedy)
  ranks.together(function()
    errors.check(ranks.hasFirstsData(data), "%s: the data differs from rank 0's%s", owner, remedy)
  end)
end

--- Starts a run on the rows of `x`: every rank must have the same, and takes the first's values of the tensors.
---@param owner string
---@param tensors gann.Tensor[]
---@param x gann.Tensor
function ranks.align(owner, tensors, x)
  ranks.checkSameData(owner, { inputs = x, size = x:size(1) })
  ranks.broadcast(tensors)
end

return ranks
