-- The state of a module: its parameters and buffers, their gradients, and their dtype and device.
-- Adds those methods to nn.Module; nn/loading.lua adds loadState.
local check = require 'gann.check'
local claimed = require 'gann.tensor.claimed'
local core = require 'gann.core'
local errors = require 'gann.errors'
local fields = require 'gann.fields'
local flat = require 'gann.nn.flat'
local gann = require 'gann.namespace'
local handles = require 'gann.handles'
local undeclared = require 'gann.nn.undeclared'

---@class nn.Module
---@field unbuilt? boolean it is waiting to learn its size
---@field frozen? boolean its parameters get no gradient
---@field build fun(self: any, size: any)
---@field sizeOfInput fun(self: any, ...): any
---@field sizeOfState fun(self: any, state: table<string, gann.Tensor>): any
---@field optionalBuffers? fun(self: any): table<string, gann.Tensor> new tensors for the buffers that it may lack
---@field _slots? {name: string, isParameter: boolean, tensor: gann.Tensor}[]
---@field _overrides? boolean its class defines one of the methods in OVERRIDABLE
---@field _dtype? gann.Dtype
---@field _device? gann.Device
---@field _flat? gann.Tensor[] the latest results of getParameters
local Module = require 'gann.nn.call'

local isTensor = handles.isTensor
local NONE = {}

local function placed(tensor, dtype, device) return tensor:to(tensor:isFloating() and dtype or nil, device) end

-- Such a tie would be updated twice, and would not survive conversion or saving.
local function checkNoView(module, name, tensor)
  errors.check(core.requires_grad(check.tensor(name, tensor)) or not core.is_parameter(tensor),
    '%s: %s is a view of another parameter; share the whole tensor, or take the view in forward',
    module.className, name)
end

-- The set of parameters that `freeze` has stopped. They stay so in layers that come to share them.
local stopped = setmetatable({}, { __mode = 'k' })

local function learns(module, tensor) return not module.frozen and not stopped[tensor] end

--- Keeps writes to the layer's own frozen parameters from being recorded, as in a moving average. C knows a frozen
--- parameter as a tensor that has stopped collecting its gradient, so a new one has to start and stop.
function Module:_markFrozen()
  for _, slot in ipairs(self._slots or NONE) do
    local tensor = slot.isParameter and slot.tensor
    if tensor and tensor:isFloating() and not core.has_history(tensor) then
      tensor:requiresGrad():requiresGrad(false)
    end
  end
end

local function addSlot(self, name, tensor, isParameter)
  check.tensor(check.type('a name', name, 'string'), tensor)
  local shared = isParameter and (core.requires_grad(tensor) or stopped[tensor])
  if isParameter then checkNoView(self, name, tensor) end
  tensor = handles.keep(shared and tensor or placed(tensor:detach(), self._dtype, self._device))
  if isParameter then claimed[tensor:requiresGrad(learns(self, tensor))] = true end
  self._slots = self._slots or {}
  local position = 1
  while self._slots[position] and self._slots[position].name ~= name do position = position + 1 end
  fields.declare(self, name, tensor)
  self._slots[position] = { name = name, isParameter = isParameter, tensor = tensor }
  if isParameter and not learns(self, tensor) then self:_markFrozen() end
  return tensor
end

-- A module's slots, once any tensor that the user assigned in place of one has been declared too.
local function slotsOf(module)
  for _, slot in ipairs(module._slots or NONE) do
    local tensor = module[slot.name]
    if tensor and not rawequal(tensor, slot.tensor) then
      checkNoView(module, slot.name, tensor)
      if slot.tensor then flat.abandon(slot.tensor) end
      slot.tensor = handles.keep(tensor:requiresGrad(slot.isParameter and learns(module, tensor)))
    end
  end
  return module._slots or NONE
end

--- Declares a learned tensor, as self[name], and returns it.
---@param name string
---@param tensor gann.Tensor
---@return gann.Tensor
function Module:addParameter(name, tensor) return addSlot(self, name, tensor, true) end

--- Declares a tensor that is part of the state but gets no gradient, as self[name], and returns it.
---@param name string
---@param tensor gann.Tensor
---@return gann.Tensor
function Module:addBuffer(name, tensor) return addSlot(self, name, tensor, false) end

--- For `init`: the layer will make its parameters in `build(size)`, where the size comes from
--- `sizeOfInput(input)` when it calls `buildFor`, or from `sizeOfState(state)` on `loadState`.
function Module:deferBuild() self.unbuilt = true end

local function build(self, size)
  self:build(size)
  self.unbuilt = nil
  handles.keep(self)
end

--- Readies the parameters for this input: builds a deferred layer, and declares any tensor assigned in place of one.
---@param ... any
function Module:buildFor(...)
  if self.unbuilt then build(self, self:sizeOfInput(...)) end
  slotsOf(self)
end

local function refuseUnbuilt(module, prefix)
  errors.raise('%s%s has no parameters until its first forward or loadState',
    prefix == '' and '' or ('layer %s: '):format(prefix:sub(1, -2)), module.className)
end

-- Calls fn(name, tensor, isParameter) on the whole state.
local function eachSlot(root, fn, skipUnbuilt)
  root:apply(function(module, prefix)
    if module.unbuilt and not skipUnbuilt then refuseUnbuilt(module, prefix) end
    for _, slot in ipairs(slotsOf(module)) do
      if module[slot.name] then fn(prefix .. slot.name, slot.tensor, slot.isParameter) end
    end
  end)
end

-- The methods that a user's class may define, and that its containers then call, as in Torch7. Each has the set of
-- layers that are running theirs, and so are served by Module's own.
local OVERRIDABLE = {}
for _, name in ipairs { 'parameters', 'trainable', 'updateParameters', 'zeroGradParameters' } do
  OVERRIDABLE[name] = setmetatable({}, { __mode = 'k' })
end

Module._overrides = false

local function override(Class, name, method)
  local running = OVERRIDABLE[name]
  local function finish(module, wasRunning, ...)
    running[module] = wasRunning
    return errors.rethrow(...)
  end
  rawset(Class, '_overrides', true)
  rawset(Class, name, function(module, ...)
    local wasRunning = running[module]
    running[module] = true
    return finish(module, wasRunning, pcall(method, module, ...))
  end)
end

local function overrides(module, name)
  return module._overrides and module[name] ~= Module[name] and not OVERRIDABLE[name][module]
end

-- What a layer's own `parameters` or `trainable` gives, if it has one.
local function listedBy(module)
  local name = overrides(module, 'parameters') and 'parameters' or overrides(module, 'trainable') and 'trainable'
  if not name then return nil end
  local what = ('%s: what `%s` returns'):format(module.className, name)
  local listed = check.list(what, module[name](module) or NONE)
  for i, tensor in ipairs(listed) do
    errors.check(core.is_parameter(check.tensor(what .. ', item ' .. i .. ',', tensor)),
      '%s holds a tensor that gets no gradient; declare it with addParameter', what)
  end
  return listed
end

-- The parameters that learn, each once. Layers with their own `method` are left out, and returned as a second list.
local function learning(root, method, skipUnbuilt)
  local parameters, others, users, seen, served = {}, {}, {}, {}, nil
  local function add(tensor)
    claimed[tensor] = true
    if not seen[tensor] and core.requires_grad(tensor) then seen[tensor], parameters[#parameters + 1] = true, tensor end
  end
  root:apply(function(module, prefix)
    if served and prefix:sub(1, #served) == served then return end
    if method and overrides(module, method) then
      if not seen[module] then seen[module], others[#others + 1] = true, module end
      served = prefix
      return
    end
    if module.unbuilt and not skipUnbuilt then refuseUnbuilt(module, prefix) end
    if module.isUsers and not module.unbuilt then users[#users + 1] = module end
    local slots, listed = slotsOf(module), module._overrides and module:isBuilt() and listedBy(module)
    for _, tensor in ipairs(listed or NONE) do add(tensor) end
    if listed and method ~= 'zeroGradParameters' then
      served = prefix
      return
    end
    for _, slot in ipairs(slots) do
      if slot.isParameter and module[slot.name] then add(slot.tensor) end
    end
  end)
  for _, layer in ipairs(users) do undeclared.watch(layer, parameters) end
  return parameters, others
end

--- Whether every layer knows its size.
---@return boolean
function Module:isBuilt()
  local built = true
  self:apply(function(module) built = built and not module.unbuilt end)
  return built
end

--- The parameters that are not frozen, each once.
---@return gann.Tensor[]
function Module:trainable() return (learning(self)) end

--- The parameters that are not frozen, each once, and their gradients.
---@return gann.Tensor[] parameters, gann.Tensor[] gradients
function Module:parameters()
  local parameters, gradients = self:trainable(), {}
  for i, parameter in ipairs(parameters) do gradients[i] = parameter:grad() end
  return parameters, gradients
end

--- The number of learned values, frozen ones included; shared ones count once.
---@return integer
function Module:parameterCount()
  local count, seen = 0, {}
  eachSlot(self, function(_, tensor, isParameter)
    if isParameter and not seen[tensor] then seen[tensor], count = true, count + tensor:nElement() end
  end)
  return count
end

local function stateOf(root, skipUnbuilt)
  local state = {}
  eachSlot(root, function(name, tensor) state[name] = tensor end, skipUnbuilt)
  return state
end

--- The parameters and buffers themselves, by name.
---@return table<string, gann.Tensor>
function Module:state() return stateOf(self) end

--- The parameters' gradients, under the names of `state`.
---@return table<string, gann.Tensor>
function Module:gradients()
  local gradients = {}
  eachSlot(self, function(name, tensor) gradients[name] = tensor:grad() end)
  return gradients
end

--- Sets the parameters' gradients to zero.
function Module:zeroGradParameters()
  local parameters, others = learning(self, 'zeroGradParameters', true)
  for _, parameter in ipairs(parameters) do core.zero_grad(parameter) end
  for _, layer in ipairs(others) do layer:zeroGradParameters() end
end

--- One step of plain gradient descent.
---@param learningRate number
function Module:updateParameters(learningRate)
  check.number('updateParameters: the learning rate', learningRate)
  local gradients, parameters, others = {}, learning(self, 'updateParameters')
  for i, parameter in ipairs(parameters) do gradients[i] = parameter:grad() end
  errors.check(core.sum_of_squares(gradients, #gradients) < math.huge,
    'updateParameters: a gradient is not finite, so no step was taken')
  for i, parameter in ipairs(parameters) do
    core.binary_in_place(parameter, core.C.GANN_ADD, gradients[i], -learningRate)
    handles.release(gradients[i])
  end
  for _, layer in ipairs(others) do layer:updateParameters(learningRate) end
end

--- Moves the parameters into one vector and their gradients into another, and returns both.
---@return gann.Tensor parameters, gann.Tensor gradients
function Module:getParameters()
  local parameters = self:trainable()
  if #parameters == 0 then return gann.Tensor(), gann.Tensor() end
  self._flat = { flat.of(parameters) }
  return self._flat[1], self._flat[2]
end

local function setFrozen(root, frozen)
  return root:apply(function(module)
    module.frozen = frozen
    for _, slot in ipairs(module._slots or NONE) do
      local parameter = slot.isParameter and module[slot.name]
      if parameter then stopped[parameter:requiresGrad(not frozen)] = frozen end
    end
  end)
end

--- Stops the parameters from learning.
---@return self
function Module:freeze() return setFrozen(self, true) end

--- Lets the parameters learn again.
---@return self
function Module:unfreeze()
  setFrozen(self, false)
  flat.rejoin()
  return self
end

--- Converts this module's own tensors; `to` calls it on each module. The state's handles stay the
--- same, so optimizers and layers that share them follow.
---@param dtype? gann.Dtype
---@param device? gann.Device
function Module:convert(dtype, device)
  self:forget()
  self._dtype, self._device = dtype or self._dtype, device or self._device
  local inState = {}
  for _, slot in ipairs(slotsOf(self)) do inState[slot.name] = true end
  for key, value in pairs(self) do
    if isTensor(value) then
      local converted = placed(value:detach(), dtype, device)
      if inState[key] then
        core.rebind(value, converted)
      elseif not core.is_same_view(converted, value) then
        self[key] = handles.keep(converted)
      end
    end
  end
  self:_markFrozen()
end

--- Converts the floating tensors to a dtype, and moves all tensors to a device.
---@param dtype? 'float32'|'float64'
---@param device? gann.Device
---@return self
function Module:to(dtype, device)
  errors.check(gann.full({}, 0, dtype, device):isFloating(), 'a model computes in float32 or float64')
  self:apply(function(module) module:convert(dtype, device) end)
  flat.followConversion()
  return self
end

--- Converts to float32.
---@return self
function Module:float() return self:to('float32') end

--- Converts to float64.
---@return self
function Module:double() return self:to('float64') end

--- Moves to the GPU.
---@return self
function Module:cuda() return self:to(nil, 'cuda') end

--- Moves to main memory.
---@return self
function Module:cpu() return self:to(nil, 'cpu') end

return {
  OVERRIDABLE = OVERRIDABLE,
  build = build,
  ofBuiltLayers = function(root) return stateOf(root, true) end,
  override = override,
  refuseUnbuilt = refuseUnbuilt,
}
