-- The ranks of an MPI job, as gann's own loops use them. Loading this module joins them.
local ffi = require 'ffi'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local nested = require 'gann.nested'

ffi.cdef 'void *freopen(const char *path, const char *mode, void *stream);'

local SAMPLE_ROWS = 64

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

local function endSection(succeeded, ...)
  if succeeded then
    core.end_section()
    return ...
  end
  core.C.gann_end_section(tostring((...))) -- whatever that reports, this rank has its own error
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

local function compareWithFirst(complaint, sample)
  local own, firsts = nested.list(sample), {}
  for i, tensor in ipairs(own) do
    own[i] = tensor:detach():cpu():double()
    firsts[i] = own[i]:clone()
  end
  ranks.broadcast(firsts)
  for i, first in ipairs(firsts) do -- machines may round their preprocessing differently
    errors.check(not gann.abs(own[i] - first):gt((gann.abs(first) + 1) * 1e-4):any(), '%s', complaint)
  end
end

--- Raises on every rank unless all seem to hold the same data, going by its length and by a sample of its rows.
---@param owner string
---@param rowCount integer
---@param sample any
function ranks.checkSameData(owner, rowCount, sample)
  if ranks.count == 1 then return end
  local remedy = '; give every rank all of it, made under one seed'
  ranks.checkSame(rowCount, owner .. ': the data has %d rows here, but %d on rank 0' .. remedy)
  ranks.together(gann.scope, compareWithFirst, owner .. ": the data differs from rank 0's" .. remedy, sample)
end

--- Starts a run on the rows of `x`: every rank must have the same, and takes the first's values of the tensors.
---@param owner string
---@param tensors gann.Tensor[]
---@param x gann.Tensor
function ranks.align(owner, tensors, x)
  ranks.checkSameData(owner, x:size(1), x:narrow(1, 1, math.min(x:size(1), SAMPLE_ROWS)))
  ranks.broadcast(tensors)
end

return ranks
