-- The nodes of a graph under construction. nn.gModule reads them, and keeps none.
local borrow = require 'gann.nn.borrow'
local check = require 'gann.check'
local errors = require 'gann.errors'
local nested = require 'gann.nested'
local options = require 'gann.options'
local tables = require 'gann.nn.tables'

--- A value in a graph: an input, or the result of a layer on other nodes.
---@class nn.Node
---@field serial integer nodes are numbered as they are made, so each comes after its arguments
---@field line? string where the user made it
---@field name? string
---@field module? nn.Module
---@field arguments any[] nodes and lists of them; empty for an input
---@field sources nn.Node[] the same, flat
---@field consumers nn.Node[]
---@field input? {shape: integer[]?, dtype: gann.Dtype?} on an nn.Input
---@field rows? integer the size of the trial batch that reached it, if its shape is known
---@field samples table<integer, any> its value, by the size of the trial batch
---@field inGraph? boolean some nn.gModule holds it
local Node = { isGraphNode = true, className = 'a graph node' }
Node.__index = Node

local node = {}

local serial = 0

local function new(fields)
  serial = serial + 1
  fields.serial, fields.line, fields.consumers, fields.samples = serial, errors.userLine(), {}, {}
  fields.arguments, fields.sources = fields.arguments or {}, fields.sources or {}
  return setmetatable(fields, Node)
end

--- Whether a value is a node.
---@param value any
---@return boolean
function node.is(value) return getmetatable(value) == Node end

--- A copy of nested lists, which may have named entries too, with fn(leaf) in place of each leaf. An empty list
--- counts as a leaf.
---@param value any
---@param fn function
---@param depth? integer
---@param walk? table
---@return any
function node.map(value, fn, depth, walk)
  if type(value) ~= 'table' or getmetatable(value) or not next(value) then return fn(value) end
  depth = depth or 0
  walk = nested.enter(walk, depth)
  local copy, count, names = {}, 0, {}
  for key in pairs(value) do
    if type(key) == 'string' then names[#names + 1] = key else count = count + 1 end
  end
  table.sort(names)
  for i = 1, count do copy[i] = node.map(value[i], fn, depth + 1, walk) end
  for _, name in ipairs(names) do copy[name] = node.map(value[name], fn, depth + 1, walk) end
  return copy
end

--- The nodes that can be reached from `starts` along `field`, in the order that they were made.
--- The walk goes no further than a node for which `stops` is true.
---@param starts nn.Node[]
---@param field 'sources'|'consumers'
---@param stops? fun(node: nn.Node): any
---@return nn.Node[]
function node.reach(starts, field, stops)
  local found, seen = {}, {}
  local function visit(each)
    if not seen[each] then seen[each], found[#found + 1] = true, each end
  end
  for _, start in ipairs(starts) do visit(start) end
  for _, each in ipairs(found) do -- it grows on the way
    if not (stops and stops(each)) then
      for _, neighbour in ipairs(each[field]) do visit(neighbour) end
    end
  end
  table.sort(found, function(a, b) return a.serial < b.serial end)
  return found
end

local function sampleOf(target, rows)
  local function known(each) return each.samples[rows] end
  for _, each in ipairs(node.reach({ target }, 'sources', known)) do
    each.samples[rows] = known(each) or each.input and borrow.sample(each.input, rows)
      or borrow.tryOut(each.module, node.map(each.arguments, known))
  end
  return known(target)
end

-- Runs a new node's layer on a trial batch, if the shapes of all its arguments are known.
local function buildEarly(made)
  local rows = 0
  for _, source in ipairs(made.sources) do
    if not source.rows then return end
    rows = math.max(rows, source.rows)
  end
  if rows > 0 then
    made.rows = select(2, borrow.withEnoughRows(made.module, rows, function(count) return sampleOf(made, count) end))
  end
end

--- The node for a module called on nodes. Called on nothing, it takes an input of the graph.
---@param module nn.Module
---@param ... nn.Node|nn.Node[]
---@return nn.Node
function node.apply(module, ...)
  local sources = {}
  local function note(source)
    if not node.is(source) then check.refuse(module.className .. ': each argument in a graph', 'a node', source) end
    sources[#sources + 1] = source
    return source
  end
  local arguments = {}
  for i = 1, select('#', ...) do arguments[i] = node.map((select(i, ...)), note) end
  -- As in nngraph, a list of one node stands for that node.
  if #arguments == 1 and #sources == 1 and node.is(arguments[1][1]) then arguments = arguments[1] end
  local made = new { module = module, arguments = arguments, sources = sources }
  buildEarly(made)
  for _, source in ipairs(sources) do table.insert(source.consumers, made) end
  return made
end

--- A checked copy of what is known about an input.
---@param shape any
---@param dtype any
---@return {shape: integer[]?, dtype: gann.Dtype?}
function node.readInput(shape, dtype)
  if dtype then check.choice('nn.Input: dtype', dtype, { float32 = 1, float64 = 1, int64 = 1, uint8 = 1 }) end
  if type(shape) == 'nil' then return { dtype = dtype } end
  if type(shape) == 'number' then shape = { shape } end
  if type(shape) ~= 'table' or #shape > 7 or next(shape) and #shape == 0 then
    check.refuse("nn.Input: a sample's shape", 'a list of at most 7 sizes', shape)
  end
  local sizes = {}
  for i = 1, #check.list("nn.Input: a sample's shape", shape) do
    sizes[i] = check.integer('nn.Input: a size', shape[i], 1)
  end
  return { shape = sizes, dtype = dtype }
end

--- An input node.
---@param shape? integer[]
---@param settings? table
---@return nn.Node
function node.input(shape, settings)
  local chosen = options.read('nn.Input', settings, { dtype = options.NONE, name = options.NONE })
  local input = node.readInput(shape, chosen.dtype)
  return new({ input = input, rows = input.shape and 1 }):annotate { name = chosen.name }
end

--- Names the node in errors and in pictures. Returns the node.
---@param annotations {name: string?}
---@return nn.Node
function Node:annotate(annotations)
  local name = options.read('annotate', annotations, { name = options.NONE }).name
  self.name = name and check.type("a node's name", name, 'string') or self.name
  return self
end

--- A node for each of the `count` values in a node whose value is a list.
---@param count integer
---@return nn.Node ...
function Node:split(count)
  local parts = {}
  for i = 1, check.integer('split: the count', count, 1, 1000) do parts[i] = node.apply(tables.SelectTable(i), self) end
  return unpack(parts)
end

function Node:__tostring()
  local label = self.module and self.module:label() or 'nn.Input'
  if self.name then label = ("%s '%s'"):format(label, self.name) end
  return self.line and ('%s from %s'):format(label, self.line) or label
end

return node
