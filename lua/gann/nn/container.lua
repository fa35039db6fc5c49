-- Modules that hold a list of others.
local chain = require 'gann.nn.chain'
local check = require 'gann.check'
local errors = require 'gann.errors'
local fusion = require 'gann.nn.fusion'
local Module = require 'gann.nn.module'
local pack = require 'gann.pack'

---@class nn
local nn = {}

--- The base of modules that hold a list of others, in `modules`.
---@class nn.Container: nn.Module
---@field modules nn.Module[]
local Container = Module.class('nn.Container')
nn.Container = Container

---@param ... nn.Module
function Container:init(...)
  self.modules = {}
  for i = 1, select('#', ...) do self:add((select(i, ...))) end
end

local function checkLayer(container, module, position)
  if Module.isModule(module) then return module end
  check.refuse(('%s: layer %d'):format(container.className, position), 'a module', module)
end

local function refuseItself(container, module)
  errors.check(not rawequal(module, container), '%s cannot hold itself', container.className)
end

--- Puts a layer at a position, by default the end. Returns the container.
---@param module nn.Module
---@param position? integer
---@return self
function Container:insert(module, position)
  local last = #self.modules + 1
  checkLayer(self, module, last)
  module:apply(function(inner) refuseItself(self, inner) end)
  table.insert(self.modules, check.integer('the position', position or last, 1, last), module)
  return self
end

--- Appends a layer. Returns the container.
---@param module nn.Module
---@return self
function Container:add(module) return self:insert(module) end

--- Takes out the layer at a position, by default the last. Returns the container.
---@param position? integer
---@return self
function Container:remove(position)
  table.remove(self.modules, check.integer('the position', position or #self.modules, 1, #self.modules))
  return self
end

--- The layer at a position.
---@param position integer
---@return nn.Module
function Container:get(position) return self.modules[check.integer('the position', position, 1, #self.modules)] end

--- The number of layers.
---@return integer
function Container:size() return #self.modules end

---@return nn.Module[]
function Container:describe() return self.modules end

---@param modules nn.Module[]
function Container:restore(modules)
  self.modules = {}
  for i, module in ipairs(check.type('the layers', modules, 'table')) do
    refuseItself(self, module)
    self.modules[i] = checkLayer(self, module, i)
  end
end

--- Feeds each layer's output to the next: nn.Sequential(a, b), or nn.Sequential():add(a):add(b).
---@class nn.Sequential: nn.Container
---@overload fun(...: nn.Module): nn.Sequential
local Sequential = Module.class('nn.Sequential', Container)
nn.Sequential = Sequential

function Sequential:updateOutput(...) return chain.run(self.modules, pack.several(...)) end

fusion.declare(Sequential, 'sequence')

return nn
