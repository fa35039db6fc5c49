-- Real LSTMs and GRUs, with PyTorch's gates and its layout of the state.
local ffi = require 'ffi'
local Algebra = require 'gann.algebra'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local Module = require 'gann.nn.module'
local options = require 'gann.options'
local recurrence = require 'gann.nn.recurrence'

local Dropping = ffi.typeof('gann_dropping')

---@class nn
local nn = {}

---@class nn.RecurrentOptions
---@field layers? integer stacked one on another; 1 by default
---@field bidirectional? boolean each layer also runs backward, and the two outputs are joined
---@field dropout? number between layers, in training
---@field bias? boolean true by default
---@field stateful? boolean each call starts from the state that the last one left
---@field return_sequences? boolean false gives only the output after all steps
---@field return_state? boolean gives {output, h, c}, or {output, h}

local DEFAULTS = {
  layers = 1, bidirectional = false, dropout = 0, bias = true, stateful = false, return_sequences = true,
  return_state = false,
}
local MOST_LAYERS = 1024

---@class nn.Recurrent: nn.Recurrence
local Recurrent = Module.class('nn.Recurrent', recurrence.Recurrence)
Recurrent.algebra = Algebra.REAL
fields.fix(Recurrent, 'inputSize', 'hiddenSize', 'layers', 'bidirectional')

local function directions(self) return self.bidirectional and 2 or 1 end

-- The first layer's parameters have plain names, and the others' end in _2, _3 and so on; backward, in _reverse too.
local function suffixOf(layer, direction)
  return (layer > 1 and '_' .. layer or '') .. (direction > 1 and '_reverse' or '')
end

local function dropoutOf(self)
  local rate = check.number(self.className .. ': the dropout', self.dropout, 0, 1)
  errors.check(rate == 0 or self.layers > 1, '%s: dropout acts between layers, but there is only one', self.className)
  return rate
end

---@param inputSize integer
---@param hiddenSize integer
---@param settings? nn.RecurrentOptions
function Recurrent:init(inputSize, hiddenSize, settings)
  local name, chosen = self.className, options.read(self.className, settings, DEFAULTS)
  self.inputSize = check.integer(name .. ': inputSize', inputSize, 1)
  self.hiddenSize = check.integer(name .. ': hiddenSize', hiddenSize, 1)
  self.layers = check.integer(name .. ': layers', chosen.layers, 1, MOST_LAYERS)
  self.bidirectional, self.dropout, self.stateful = chosen.bidirectional, chosen.dropout, chosen.stateful
  self.return_sequences, self.return_state = chosen.return_sequences, chosen.return_state
  dropoutOf(self)

  local gates, bound = self.cell.gates * self.hiddenSize, self.hiddenSize ^ -0.5
  local function add(parameter, ...) self:addParameter(parameter, gann.zeros(...):uniform(-bound, bound)) end
  for layer = 1, self.layers do
    for direction = 1, directions(self) do
      local suffix = suffixOf(layer, direction)
      add('weight_ih' .. suffix, gates, layer == 1 and self.inputSize or directions(self) * self.hiddenSize)
      add('weight_hh' .. suffix, gates, self.hiddenSize)
      for _, bias in ipairs(chosen.bias and self.cell.biases or {}) do add(bias .. suffix, gates) end
    end
  end
end

local function checkState(self, x, state)
  local expected = ('%dx%dx%d'):format(self.layers * directions(self), x:size(1), self.hiddenSize)
  for i, part in ipairs(state or {}) do
    errors.check(tostring(part:size()) == expected,
      '%s: the state %s is %s, but must be %s: layers times directions, batch and units', self.className,
      self.cell.state[i], part:size(), expected)
  end
end

local function joined(parts) return parts[2] and gann.cat(parts, parts[1]:dim()) or parts[1] end

function Recurrent:run(x, call)
  checkState(self, x, call.state)
  local rate, states, finals = self.train and dropoutOf(self) or 0, { {}, {} }, {}
  for layer = 1, self.layers do
    if layer > 1 and rate > 0 then x = core.dropout(x, Dropping(rate, true, 1, false, true)) end
    local outputs = {}
    for direction = 1, directions(self) do
      local place, first = #states[1] + 1, {}
      for i, part in ipairs(call.state or {}) do first[i] = part[place] end
      local output, last = recurrence.runCell(self, suffixOf(layer, direction), x,
        { state = first, lengths = call.lengths, reverse = call.reverse ~= (direction == 2) })
      outputs[direction], finals[direction], states[1][place], states[2][place] = output, last[1], last[1], last[2]
    end
    x = joined((layer < self.layers or self.return_sequences) and outputs or finals)
  end
  local state = {}
  for i = 1, (self.return_state or self.stateful) and #self.cell.state or 0 do
    state[i] = gann.stack(states[i], 1)
    recurrence.layerStates[state[i]] = true
  end
  return x, state
end

-- PyTorch counts layers from _l0, and gives an LSTM two biases, which only ever act as their sum.
function Recurrent:fromPyTorch(take)
  local own = {}
  for layer = 1, self.layers do
    for direction = 1, directions(self) do
      local suffix, theirs = suffixOf(layer, direction), '_l' .. layer - 1 .. suffixOf(1, direction)
      for _, name in ipairs { 'weight_ih', 'weight_hh', 'bias_ih', 'bias_hh' } do
        own[name .. suffix] = take(name .. theirs)
      end
      local input, hidden = 'bias_ih' .. suffix, 'bias_hh' .. suffix
      if #self.cell.biases == 1 and own[input] and own[hidden] then
        own['bias' .. suffix], own[input], own[hidden] = own[input] + own[hidden], nil, nil
      end
    end
  end
  return own
end

--- Long short-term memory over (batch, time, inputSize), giving the outputs of all steps. Its input may also be
--- {x, lengths =, state = {h, c}}.
---@class nn.LSTM: nn.Recurrent
---@overload fun(inputSize: integer, hiddenSize: integer, options?: nn.RecurrentOptions): nn.LSTM
nn.LSTM = Module.class('nn.LSTM', Recurrent)
nn.LSTM.cell = recurrence.LSTM

--- Gated recurrent units. The arguments are LSTM's, and the state is {h}.
---@class nn.GRU: nn.Recurrent
---@overload fun(inputSize: integer, hiddenSize: integer, options?: nn.RecurrentOptions): nn.GRU
nn.GRU = Module.class('nn.GRU', Recurrent)
nn.GRU.cell = recurrence.GRU

return nn
