-- A plan's time is the sum of its operators' times, and an operator's is the work that it does times
-- a rate: so much for a unit of cost, for a row, for a start and for its table's size. The convolutions
-- predict the rates alone, so time grows with work even for plans far larger than any in training.
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local nn = require 'gann.nn'
local tree = require 'gann.tree'

---@class plans.Network: nn.Module
---@field rates tree.BinaryTreeSequential
---@field pooling tree.BinaryTreeAdaptivePooling
---@field _work integer the kinds of work
---@overload fun(inputs: integer, widths: integer[], logRates: number[]): plans.Network
local Network = Module.class('plans.Network')

local LONGEST_LOG_TIME = 40 -- of one term, so that the sum stays finite

---@param inputs integer an encoded node's channels
---@param widths integer[]
---@param logRates number[] to start from, one for each kind of work
function Network:init(inputs, widths, logRates)
  self.rates, self.pooling = tree.BinaryTreeSequential(), tree.BinaryTreeAdaptivePooling('sum')
  self._work, inputs = #logRates, inputs - #logRates
  for _, width in ipairs(widths) do
    self.rates:add(tree.BinaryTreeConv(inputs, width)):add(tree.BinaryTreeActivation(nn.LeakyReLU()))
    inputs = width
  end
  local last = tree.BinaryTreeConv(inputs, #logRates)
  last.bias:copy(gann.Tensor(logRates))
  self.rates:add(last)
end

--- From an encoded batch to log milliseconds, (plans, 1).
---@param trees tree.Batch
---@return gann.Tensor
function Network:updateOutput(trees)
  local x, work = trees.features, self._work
  local logWork, description = x:narrow(2, 1, work), x:narrow(2, work + 1, x:size(2) - work)
  local logRates = self.rates(trees:withFeatures(description)) --[[@as tree.Batch]]
  local logTimes = logRates.features + logWork
  local times = gann.exp(gann.clamp(logTimes, -LONGEST_LOG_TIME, LONGEST_LOG_TIME))
  return gann.log(gann.sum(self.pooling(trees:withFeatures(times)) --[[@as gann.Tensor]], 2))
end

--- The log rates at which each kind of work accounts for an equal share of a typical plan's time.
---@param trees tree.Batch
---@param logTimes gann.Tensor (plans, 1)
---@param kinds integer
---@return number[]
function Network.typicalRates(trees, logTimes, kinds)
  local work = gann.exp(trees.features:narrow(2, 1, kinds):double())
  local totals = tree.BinaryTreeAdaptivePooling('sum')(trees:withFeatures(work))
  return (logTimes:double() - gann.log(totals * kinds)):mean(1)[1]:totable()
end

return Network
