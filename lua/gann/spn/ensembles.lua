-- Circuits made of whole circuits over the same features.
local ffi = require 'ffi'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local invoke = require 'gann.nn.invoke'
local Module = require 'gann.nn.module'
local stack = require 'gann.spn.stack'

---@class spn
local spn = {}

---@class spn.Ensemble: nn.Module
---@field modules nn.Module[] the members
---@field hasClasses boolean each member is a channel of the root
---@field _circuits? table[] see stack.cached
local Ensemble = Module.class('spn.Ensemble')

function Ensemble:init(members)
  errors.check(#check.list(self.className .. ': the circuits', members) > 0, '%s: needs a circuit', self.className)
  self.modules = { unpack(members) }
  self:compile()
end

-- The members under one root, and their parameters. The root has a channel for each member, or their mean.
---@param hasClasses boolean
---@return ffi.cdata* circuit, gann.Tensor[] parameters
function Ensemble:join(hasClasses)
  local count, circuits, parameters = #self.modules, {}, {}
  for i, member in ipairs(self.modules) do
    local circuit, own = stack.resolve(self.className, member)
    circuits[i] = circuit
    for _, parameter in ipairs(own) do parameters[#parameters + 1] = parameter end
  end
  local logits = hasClasses and gann.eye(count):log() or gann.zeros(count)
  parameters[#parameters + 1] = logits:view(-1):to(parameters[1]:dtype(), parameters[1]:device())

  -- The binding keeps the joint circuit's arguments, so no other circuit takes a member's address while it is cached.
  local key = stack.keyOf(ffi.new('const gann_circuit *[?]', count, circuits)) .. tostring(hasClasses)
  local function make() return core.circuit_of_members(circuits, count, hasClasses and count or 1) end
  return stack.cached(self, key, make), parameters
end

--- The compiled circuit and its parameters, always without dropout.
---@return ffi.cdata* circuit, gann.Tensor[] parameters
function Ensemble:compile(_) return self:join(self.hasClasses) end

function Ensemble:updateOutput(input)
  local outputs = {}
  for i, member in ipairs(self.modules) do outputs[i] = invoke.child(member, input) end
  local each = gann.cat(outputs, 2)
  return self.hasClasses and each or each:logsumexp(2) - math.log(#outputs)
end

--- The mean of some circuits' distributions. Each must end in one channel. `forward` gives log p(x), (batch, 1).
---@class spn.Mixture: spn.Ensemble
---@overload fun(circuits: nn.Module[]): spn.Mixture
spn.Mixture = Module.class('spn.Mixture', Ensemble)
spn.Mixture.hasClasses = false

--- A circuit of one channel for each class. `forward` gives log p(x | class), (batch, classes).
---@class spn.PerClass: spn.Ensemble
---@overload fun(circuits: nn.Module[]): spn.PerClass
spn.PerClass = Module.class('spn.PerClass', Ensemble)
spn.PerClass.hasClasses = true

return spn
