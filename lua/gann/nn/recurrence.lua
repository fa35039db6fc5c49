-- The base of the recurrent layers, in any algebra: their input, their state, and a run of one cell over the steps.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local Module = require 'gann.nn.module'

local C = core.C

--- What the two kinds of cell differ in. `biases` are those of the input's product and of the state's.
---@class nn.Cell
---@field kind any
---@field gates integer
---@field state string[]
---@field biases string[]

--- A recurrent layer's input, beside the sequences.
---@class nn.RecurrentCall
---@field lengths? gann.Tensor
---@field state? gann.Tensor[]
---@field reverse boolean

---@class nn.Recurrence: nn.Module
---@field algebra upstride.Algebra
---@field cell nn.Cell
---@field stateful boolean
---@field return_sequences boolean
---@field return_state boolean
---@field run fun(self: any, x: gann.Tensor, call: nn.RecurrentCall): gann.Tensor, gann.Tensor[] output and state
---@field _carried? gann.Tensor[]
local Recurrence = Module.class('nn.Recurrence')
fields.fix(Recurrence, 'cell', 'algebra')

local recurrence = {
  Recurrence = Recurrence,
  layerStates = setmetatable({}, { __mode = 'k' }), -- the results of (layers, batch, units), for gann.predict to join
  LSTM = { kind = C.GANN_LSTM, gates = 4, state = { 'h', 'c' }, biases = { 'bias' } },
  GRU = { kind = C.GANN_GRU, gates = 3, state = { 'h' }, biases = { 'bias_ih', 'bias_hh' } },
}

local NAMED_INPUTS = { lengths = true, state = true, reverse = true }

--- Reads x, {x, lengths}, or {x, lengths =, state =, reverse =}.
---@param owner string for messages
---@param input any
---@return gann.Tensor x, nn.RecurrentCall call
function recurrence.readInput(owner, input)
  if type(input) ~= 'table' then input = { input } end
  for key in pairs(input) do
    errors.check(key == 1 or NAMED_INPUTS[key] or key == 2 and not input.lengths,
      '%s: the input must be x, {x, lengths} or {x, lengths =, state =, reverse =}, with no entry %s', owner,
      check.show(key))
  end
  local x, lengths, state = check.tensor(owner .. ': the input', input[1]), input.lengths or input[2], input.state
  errors.check(x:dim() == 3, '%s: the input is %s, but must be (batch, time, features)', owner, x:size())
  if type(lengths) == 'table' then lengths = gann.DoubleTensor(check.list(owner .. ': lengths', lengths)) end
  if handles.isTensor(state) then state = { state } end
  for _, part in ipairs(check.list(owner .. ': the state', state or {})) do
    check.tensor(owner .. ': the state', part)
  end
  return x, {
    lengths = lengths and check.tensor(owner .. ': lengths', lengths),
    state = state,
    reverse = check.flag(owner .. ': reverse', input.reverse),
  }
end

local weights = ffi.new('gann_cell_weights') --[[@as any]]

--- Runs the cell whose parameters' names end in `suffix`.
---@param self nn.Recurrence
---@param suffix string
---@param x gann.Tensor
---@param call nn.RecurrentCall
---@return gann.Tensor outputs, gann.Tensor[] state
function recurrence.runCell(self, suffix, x, call)
  local function parameter(name)
    local tensor = name and self[name .. suffix]
    return tensor and check.tensor(name .. suffix, tensor) or nil
  end
  local cell, state = self.cell, call.state or {}
  weights.input, weights.hidden = parameter('weight_ih'), parameter('weight_hh')
  weights.input_bias, weights.hidden_bias = parameter(cell.biases[1]), parameter(cell.biases[2])
  local y, h, c = core.recur(cell.kind, self.algebra.handle, x, weights, state[1], state[2], call.lengths, call.reverse)
  return y, { h, cell.state[2] and c }
end

--- Makes a stateful layer start its next call from zeros.
---@return self
function Recurrence:resetStates()
  self._carried = nil
  return self
end

local function carriedState(self, x)
  if not (check.flag('stateful', self.stateful) and self._carried) then return nil end
  local state, rows = {}, check.tensor('the carried state', check.list('the carried state', self._carried)[1]):size(-2)
  errors.check(rows == x:size(1), '%s: the carried state has %d rows, but the input has %d; call resetStates() first, '
    .. "or keep one batch size, as gann.fit's drop_last does", self.className, rows, x:size(1))
  for i, part in ipairs(self._carried) do state[i] = part:to(x:dtype(), x:device()) end
  return state
end

function Recurrence:updateOutput(input)
  local x, call = recurrence.readInput(self.className, input)
  self:buildFor(x)
  check.flag('return_sequences', self.return_sequences)
  call.state = call.state or carriedState(self, x)
  errors.check(not call.state or #call.state == #self.cell.state, '%s: the state must be {%s}', self.className,
    table.concat(self.cell.state, ', '))
  local output, state = self:run(x, call)
  if self.stateful then
    self._carried = {}
    for i, part in ipairs(state) do self._carried[i] = handles.keep(part:detach():clone()) end
  end
  return check.flag('return_state', self.return_state) and { output, unpack(state) } or output
end

return recurrence
