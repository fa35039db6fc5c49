-- L-BFGS with a line search for the strong Wolfe conditions, as an optimizer and as Torch7's function.
local base = require 'gann.optim.optimizer'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local interrupt = require 'gann.interrupt'
local options = require 'gann.options'

---@class optim
local optim = {}

-- A step must give this share of the fall that the slope promises, and flatten the slope to that share.
local DECREASE, CURVATURE = 1e-4, 0.9
local MOST_TRIALS = 25

local function isFinite(number) return math.abs(number) < math.huge end

local function dot(a, b) return a:dot(b):item() end

-- -H g, by the two-loop recursion over pairs of a step s and the change y in the gradient, oldest first.
---@param gradient gann.Tensor
local function directionOf(gradient, history)
  local direction, shares = -gradient, {}
  for i = #history, 1, -1 do
    shares[i] = dot(history[i].s, direction) / history[i].sy
    direction:add(-shares[i], history[i].y)
  end
  local latest = history[#history]
  if latest then direction:mul(latest.sy / dot(latest.y, latest.y)) end
  for i, pair in ipairs(history) do direction:add(shares[i] - dot(pair.y, direction) / pair.sy, pair.s) end
  return direction
end

-- The minimum of the cubic through two trials' losses and slopes; their middle if that is not well between them.
local function between(a, b)
  local width = b.step - a.step
  local d1 = a.slope + b.slope - 3 * (b.loss - a.loss) / width
  local d2 = math.sqrt(d1 * d1 - a.slope * b.slope) * (width > 0 and 1 or -1)
  local share = 1 - (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2)
  return a.step + width * (share > 0.01 and share < 0.99 and share or 0.5)
end

-- `low` is the best trial so far, and a minimum lies between it and `high`. A loss that is not finite is too far.
local function search(try, start, step, trials)
  local low, high = start, nil
  for _ = 1, trials do
    local trial = try(step)
    local falls = trial.loss <= start.loss + DECREASE * step * start.slope and trial.loss < low.loss
    if not (falls and isFinite(trial.loss) and isFinite(trial.slope)) then
      high = trial
    elseif math.abs(trial.slope) <= -CURVATURE * start.slope then
      return trial
    else
      if trial.slope * (high and high.step - low.step or 1) >= 0 then high = low end
      low = trial
    end
    step = high and between(low, high) or 4 * step
  end
  return low
end

local function remember(history, most, s, y)
  local sy = dot(s, y)
  if sy > 1e-10 * math.sqrt(dot(s, s) * dot(y, y)) then history[#history + 1] = { s = s, y = y, sy = sy } end
  while #history > most do table.remove(history, 1) end
end

-- Goes down from the vector x, where evaluate(x) returns the loss and a new vector of its gradient. Returns the point
-- that it reaches, the losses along the way and the number of evaluations. `history` changes in place.
local function minimize(owner, evaluate, x, limits, history)
  local loss, gradient = evaluate(x)
  errors.check(isFinite(loss), '%s: the loss is %s, so no step was taken', owner, loss)
  errors.check(isFinite(dot(gradient, gradient)), '%s: a gradient is not finite, so no step was taken', owner)
  local losses, evaluations = { loss }, 1
  for _ = 1, limits.iterations do
    local size = gradient:norm(1):item()
    if size <= limits.gradient or evaluations >= limits.evaluations or limits.lr == 0 then break end
    local direction = directionOf(gradient, history)
    local start = { step = 0, loss = loss, slope = dot(gradient, direction) }
    local found = start.slope < 0 and search(function(step)
      interrupt.poll()
      local trial = { step = step, x = x:clone():add(step, direction) }
      trial.loss, trial.gradient = evaluate(trial.x)
      trial.slope, evaluations = dot(trial.gradient, direction), evaluations + 1
      return trial
    end, start, limits.lr * (#history == 0 and math.min(1, 1 / size) or 1), MOST_TRIALS) or start
    if found == start then
      if #history == 0 then break end
      for i = #history, 1, -1 do history[i] = nil end -- it misleads, so try the gradient alone
    else
      local s, fall = found.x - x, loss - found.loss
      remember(history, limits.history, s, found.gradient - gradient)
      x, loss, gradient, losses[#losses + 1] = found.x, found.loss, found.gradient, found.loss
      if s:norm(1):item() <= limits.change or fall <= limits.change * math.abs(loss) then break end
    end
  end
  handles.keep(history)
  return x, losses, evaluations
end

local function lossOf(owner, value)
  return handles.isTensor(value) and value:item() or check.type(owner .. ': the loss', value, 'number')
end

local function copyOfHistory(what, history, like)
  local copy = {}
  for i, pair in ipairs(check.type(what .. ': the history', history, 'table')) do
    copy[i] = { sy = check.number(what, check.type(what, pair, 'table').sy) }
    for _, name in ipairs { 's', 'y' } do
      errors.check(like:isSameSizeAs(check.tensor(what, pair[name])), '%s: the history is of other parameters', what)
      copy[i][name] = pair[name]:to(like:dtype(), like:device())
    end
  end
  return copy
end

--- optim.lbfgs(feval, x, state), as optim.sgd, but up to maxIter (20) steps in maxEval (1.25 maxIter) evaluations.
--- Also takes nCorrection (100), learningRate (1), tolFun (1e-5) and tolX (1e-9).
---@param feval fun(x: gann.Tensor): number, gann.Tensor
---@param x gann.Tensor
---@param config? table
---@param state? table
---@return gann.Tensor x, number[] losses, integer evaluations
function optim.lbfgs(feval, x, config, state)
  local owner, NONE = 'optim.lbfgs', options.NONE
  local chosen = options.read(owner, config,
    { maxIter = 20, maxEval = NONE, nCorrection = 100, learningRate = 1, tolFun = 1e-5, tolX = 1e-9, history = NONE })
  for key, value in pairs(chosen) do
    if key ~= 'history' then check.number(('%s: %s'):format(owner, key), value, 0) end
  end
  check.type(owner .. ': feval', feval, 'function')
  state = check.type(owner .. ': the state', state or config or {}, 'table')
  local reached = check.tensor(owner .. ': x', x):detach():clone():view(-1)
  local history = copyOfHistory(owner, state.history or {}, reached)
  local succeeded, found, losses, evaluations = pcall(minimize, owner, function(point)
    core.copy(x, point:viewAs(x))
    local loss, gradient = feval(x)
    errors.check(x:isSameSizeAs(check.tensor(owner .. ": feval's gradient", gradient)),
      '%s: the gradient is %s, not %s', owner, gradient:size(), x:size())
    return lossOf(owner, loss), gradient:detach():clone():view(-1)
  end, reached, {
    iterations = chosen.maxIter, evaluations = chosen.maxEval or (1.25 * chosen.maxIter), history = chosen.nCorrection,
    lr = chosen.learningRate, gradient = chosen.tolFun, change = chosen.tolX,
  }, history)
  core.copy(x, (succeeded and found or reached):viewAs(x))
  errors.rethrow(succeeded, found)
  state.history = history
  return x, losses, evaluations
end

--- optim.LBFGS(model, {lr = 1, iterations = 20, history = 20, tolerance = 1e-9, weight_decay = 0}), for smooth losses
--- on large batches. Its `step` takes a function.
---@class optim.LBFGS: optim.Optimizer
---@overload fun(model: any, settings?: table): optim.LBFGS
local LBFGS = base.define('LBFGS', { lr = 1, iterations = 20, history = 20, tolerance = 1e-9, weight_decay = 0 })
LBFGS.reevaluates = true
optim.LBFGS = LBFGS

---@param model any a model, a tensor, or a list of those
---@param given? table
function LBFGS:init(model, given)
  base.Optimizer.init(self, model, given)
  errors.check(#self.groups == 0, 'optim.LBFGS: it moves all its parameters along one line, so it takes no groups')
  self._history, self._listed = {}, {}
end

local function joined(tensors, part)
  local vectors, like = {}, tensors[1]
  for i, tensor in ipairs(tensors) do vectors[i] = part(tensor):to(like:dtype(), like:device()):view(-1) end
  return gann.cat(vectors)
end

local function scatter(vector, tensors)
  local first = 1
  for _, tensor in ipairs(tensors) do
    core.copy(tensor, vector:narrow(1, first, tensor:nElement()):viewAs(tensor))
    first = first + tensor:nElement()
  end
end

-- The history says nothing of other parameters.
local function currentParameters(self)
  local parameters = self:parameters()
  errors.check(#parameters > 0, 'optim.LBFGS: all its parameters are frozen')
  for i = 1, math.max(#parameters, #self._listed) do
    if not rawequal(parameters[i], self._listed[i]) then self._history = {} end
  end
  self._listed = parameters
  return parameters
end

--- Takes up to `iterations` steps, and returns the loss before them. Each call of `objective` finds the gradients at
--- zero, adds the loss's to them and returns that loss. A factor scales the learning rate.
---@param objective fun(): gann.Tensor|number
---@param factor? number
---@return number
function LBFGS:step(objective, factor)
  local owner, decay = 'optim.LBFGS', check.number('optim.LBFGS: weight_decay', self.weight_decay, 0)
  check.type(owner .. ': step: the argument, which computes the loss and its gradients,', objective, 'function')
  local parameters, first = currentParameters(self), nil
  local start, tolerance = joined(parameters, core.detach), check.number(owner .. ': tolerance', self.tolerance, 0)
  local history = copyOfHistory(owner, self._history, start)
  local succeeded, found = pcall(minimize, owner, function(point)
    scatter(point, parameters)
    self:zeroGrad()
    local loss, gradient = lossOf(owner, gann.scope(objective)), joined(parameters, core.grad)
    first = first or loss
    if decay == 0 then return loss, gradient end
    return loss + decay / 2 * dot(point, point), gradient:add(decay, point)
  end, start, {
    iterations = check.integer(owner .. ': iterations', self.iterations, 1), evaluations = math.huge,
    history = check.integer(owner .. ': history', self.history, 1), gradient = tolerance, change = tolerance,
    lr = self:learningRate() * check.number('step: the factor', factor or 1, 0),
  }, history)
  scatter(succeeded and found or start, parameters)
  errors.rethrow(succeeded, found)
  self._history, self.steps = history, self.steps + 1
  return first --[[@as number]]
end

function LBFGS:_memory() return currentParameters(self) and { unpack(self._history) } end

function LBFGS:_recall(what, memory)
  self._history = handles.keep(copyOfHistory(what, memory, joined(currentParameters(self), core.detach)))
end

return optim
