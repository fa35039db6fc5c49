-- Recurrent layers in any algebra, over (blades * batch, time, features). Their products are geometric, and their
-- gates act on each blade.
local ffi = require 'ffi'
local check = require 'gann.check'
local class = require 'gann.class'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local initializers = require 'gann.upstride.initializers'
local invoke = require 'gann.nn.invoke'
local layer = require 'gann.upstride.layer'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local recurrence = require 'gann.nn.recurrence'

local Dropping = ffi.typeof('gann_dropping')

---@class upstride.Layers
local layers = {}

-- As in Keras, the features come last whatever the space's format, unless the layer's own option says otherwise.
local function asksTimeLast(given) return given ~= nil and given.data_format == 'channels_first' end

---@class upstride.Recurrent: nn.Recurrence, upstride.Layer
---@field units integer
---@field _timeLast boolean the sequences are (batch, features, time)
local Recurrent = Module.class('upstride.Recurrent', recurrence.Recurrence)
fields.fix(Recurrent, 'units')

---@param space upstride.Space
---@param units integer
---@param given? table
function Recurrent:init(space, units, given)
  given = layer.leading('units', units, given)
  local chosen = layer.configure(self, space, given, {
    units = options.REQUIRED, use_bias = true, kernel_initializer = 'glorot_uniform',
    recurrent_initializer = 'orthogonal', bias_initializer = 'zeros', dropout = 0, return_sequences = false,
    return_state = false, go_backwards = false, stateful = false,
    unit_forget_bias = self.cell == recurrence.LSTM or nil,
  })
  self.units = check.integer(self.className .. ': units', chosen.units, 1)
  self.dropout = check.number(self.className .. ': dropout', chosen.dropout, 0, 1)
  self.return_sequences, self.return_state = chosen.return_sequences, chosen.return_state
  self.go_backwards, self.stateful = chosen.go_backwards, chosen.stateful
  self._timeLast = asksTimeLast(given)
  self._initializers = {
    input = initializers.get(chosen.kernel_initializer),
    hidden = initializers.get(chosen.recurrent_initializer),
    bias = chosen.use_bias and initializers.get(chosen.bias_initializer),
    opensForgetGate = chosen.unit_forget_bias,
  }
  self:deferBuild()
end

function Recurrent:sizeOfInput(x)
  return check.integer(self.className .. ': the number of features', x:size(self._timeLast and 2 or 3), 1)
end

function Recurrent.sizeOfState(_, state) return state.weight_ih:size(-1) end

function Recurrent:build(inputs)
  local gates, chosen = self.cell.gates * self.units, self._initializers
  local function make(initializer, fanIn, ...)
    return initializer({ self.blades, gates, ... }, fanIn, gates, self.algebra):contiguous()
  end
  self:addParameter('weight_ih', make(chosen.input, inputs, inputs))
  self:addParameter('weight_hh', make(chosen.hidden, self.units, self.units))
  for _, name in ipairs(chosen.bias and self.cell.biases or {}) do
    local bias = make(chosen.bias, inputs)
    if chosen.opensForgetGate then bias:narrow(2, self.units + 1, self.units):fill(1) end
    self:addParameter(name, bias)
  end
end

function Recurrent:run(x, call)
  if self._timeLast then x = x:transpose(2, 3) end
  if check.number('the dropout', self.dropout, 0, 1) > 0 and self.train then
    x = core.dropout(x, Dropping(self.dropout, true, 1, true, true)) -- the same features at every step
  end
  call.reverse = call.reverse ~= check.flag('go_backwards', self.go_backwards)
  local outputs, state = recurrence.runCell(self, '', x, call)
  if not self.return_sequences then return state[1], state end
  if self.go_backwards then outputs = gann.flip(outputs, 2) end
  return self._timeLast and outputs:transpose(2, 3) or outputs, state
end

--- Long short-term memory: LSTM(units, options). Its input may also be {x, lengths =, state = {h, c}}. Options:
--- return_sequences, return_state, go_backwards, stateful, dropout, use_bias, unit_forget_bias, and the
--- kernel_, recurrent_ and bias_initializer.
---@class upstride.LSTM: upstride.Recurrent
layers.LSTM = Module.class('upstride.LSTM', Recurrent)
layers.LSTM.cell = recurrence.LSTM

--- Gated recurrent units. The arguments are LSTM's, without unit_forget_bias, and the state is {h}.
---@class upstride.GRU: upstride.Recurrent
layers.GRU = Module.class('upstride.GRU', Recurrent)
layers.GRU.cell = recurrence.GRU

local MERGES = {
  concat = function(a, b, axis) return gann.cat({ a, b }, axis) end,
  sum = function(a, b) return a + b end,
  ave = function(a, b) return (a + b) / 2 end,
  mul = function(a, b) return gann.cmul(a, b) end,
}

--- Runs a recurrent layer forward in time and a twin of it backward: Bidirectional(layer, options). Options:
--- merge_mode ('concat', 'sum', 'ave' or 'mul') and backward_layer.
---@class upstride.Bidirectional: upstride.Layer
---@field forward_layer upstride.Recurrent
---@field backward_layer upstride.Recurrent
local Bidirectional = Module.class('upstride.Bidirectional')
layers.Bidirectional = Bidirectional

local function checkDirection(self, what, given)
  if not class.isInstance(given, Recurrent) then check.refuse('Bidirectional: ' .. what, 'an LSTM or a GRU', given) end
  errors.check(given.algebra == self.algebra, 'Bidirectional: %s is in another algebra', what)
  errors.check(not given.go_backwards, 'Bidirectional chooses the directions, so leave out go_backwards')
  return given
end

-- A layer with the same settings, and weights of its own.
local function twinOf(recurrent)
  local arguments = recurrent._arguments
  local twin = getmetatable(recurrent)(unpack(arguments, 1, arguments.n))
  for _, key in ipairs { 'dropout', 'go_backwards', 'return_sequences', 'return_state', 'stateful' } do
    twin[key] = recurrent[key]
  end
  return twin
end

---@param space upstride.Space
---@param recurrent upstride.Recurrent
---@param given? table
function Bidirectional:init(space, recurrent, given)
  local chosen = layer.configure(self, space, given, { merge_mode = 'concat', backward_layer = options.NONE })
  check.choice('Bidirectional: merge_mode', chosen.merge_mode, MERGES)
  self.merge_mode, self.forward_layer = chosen.merge_mode, checkDirection(self, 'the layer', recurrent)
  local twin = chosen.backward_layer or twinOf(recurrent)
  self.backward_layer = checkDirection(self, 'backward_layer', twin)
  errors.check(twin._timeLast == recurrent._timeLast
    and not (given and given.data_format and asksTimeLast(given) ~= recurrent._timeLast),
    'Bidirectional: give the same data_format to the layers inside')
end

--- Makes stateful layers start their next call from zeros.
---@return self
function Bidirectional:resetStates()
  self.forward_layer:resetStates()
  self.backward_layer:resetStates()
  return self
end

-- The state, given and returned, lists the forward layer's and then the backward one's.
function Bidirectional:updateOutput(input)
  local x, call = recurrence.readInput(self.className, input)
  local ahead, back = self.forward_layer, self.backward_layer
  errors.check(ahead.return_sequences == back.return_sequences and ahead.return_state == back.return_state,
    'Bidirectional: the two layers must agree in return_sequences and return_state')
  local function run(direction, reverse, first, last)
    local state = call.state and { unpack(call.state, first, last) }
    local result = invoke.child(direction, { x, lengths = call.lengths, state = state, reverse = reverse })
    return direction.return_state and result or { result }
  end
  local split = #ahead.cell.state
  local results, backward = run(ahead, call.reverse, 1, split), run(back, not call.reverse, split + 1)
  local merge = check.choice('Bidirectional: merge_mode', self.merge_mode, MERGES)
  results[1] = merge(results[1], backward[1], ahead._timeLast and 2 or results[1]:dim())
  for i = 2, #backward do results[#results + 1] = backward[i] end
  return ahead.return_state and results or results[1]
end

return layers
