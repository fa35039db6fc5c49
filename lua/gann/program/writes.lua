-- Turns a trace's writes in place into calls that change nothing, which the passes and ONNX need.
--
-- A write to a view makes a new version of the tensor that it shows, its root. A view that is read after that is
-- taken again, from the new version.
local base = require 'gann.tensor.base'
local calls = require 'gann.program.calls'
local size = require 'gann.program.size'

local writes = {}

local function known(call, shape)
  for _, length in ipairs(shape) do
    if size.isUnknown(length) then
      calls.refuse(call, 'a program cannot write to a tensor whose shape depends on the data')
    end
  end
  return shape
end

local function reshaped(call, x, shape)
  return calls.add(call, 'reshape', { x = x, shape = known(call, shape) }, x, shape)
end

local function withBlock(call, x, corner, sizes, source)
  return calls.add(call, 'with_block', { x = x, corner = corner, sizes = known(call, sizes), source = source }, x)
end

local function withSlices(call, x, axis, start, source)
  local corner = calls.map(x.shape, function() return 0 end)
  return withBlock(call, x, size.with(corner, axis + 1, start), source.shape, source)
end

local function placement(x) return { dtype = base.DTYPES[x.dtype], device = base.DEVICES[x.device] } end

--- For each function that works in place, its target's new value. `args.self` is the former one.
---@type table<string, fun(call: program.Call, args: table): program.Value>
writes.IN_PLACE = {
  fill = function(call, args)
    local x = args.self
    return calls.add(call, 'full', calls.with(placement(x), { shape = known(call, x.shape), value = args.value }), x)
  end,
  copy = function(call, args)
    local x, source = args.self, args.source
    source = calls.add(call, 'convert', calls.with(placement(x), { x = source }), x, source.shape)
    return calls.add(call, 'expand', { x = source, shape = known(call, x.shape) }, x)
  end,
  assign = function(call, args) return withBlock(call, args.self, args.corner, args.sizes, args.source) end,
  unary_in_place = function(call, args)
    return calls.add(call, 'unary', { op = args.op, x = args.self, alpha = args.alpha, beta = args.beta }, args.self)
  end,
  binary_in_place = function(call, args)
    return calls.add(call, 'binary', { op = args.op, a = args.self, b = args.b, alpha = args.alpha }, args.self)
  end,
  scatter_in_place = function(call, args)
    local scatter = { x = args.self, axis = args.axis, indices = args.indices, source = args.source, add = args.add }
    return calls.add(call, 'scatter', scatter, args.self)
  end,
}
writes.IN_PLACE.refresh_stand_in = writes.IN_PLACE.copy

-- For each kind of view, the new value of the tensor `shown`, given the view's.
local INVERSES = {}

function INVERSES.reshape(call, _, shown, view) return reshaped(call, view, shown.shape) end
function INVERSES.narrow(call, args, shown, view) return withSlices(call, shown, args.axis, args.start, view) end

function INVERSES.select(call, args, shown, view)
  return withSlices(call, shown, args.axis, args.index, reshaped(call, view, size.with(shown.shape, args.axis + 1, 1)))
end

function INVERSES.permute(call, args, shown, view)
  local order = {}
  for place, axis in ipairs(args.order) do order[axis + 1] = place - 1 end
  return calls.add(call, 'permute', { x = view, order = order }, shown)
end

-- The places that the view shows are the same view of all the places, from 1.
function INVERSES.every(call, args, shown, view)
  local axis, integers = args.axis + 1, { dtype = 'int64', device = 'cpu' }
  local length, count = known(call, shown.shape)[axis], view.shape[axis]
  local range = { first = 1, last = length, step = args.step, dtype = base.DTYPES.int64 }
  local places = calls.add(call, 'range', range, integers, { count })
  integers = { dtype = 'int64', device = shown.device }
  places = calls.add(call, 'convert', calls.with(placement(integers), { x = places }), integers, { count })
  places = reshaped(call, places, size.with(calls.map(shown.shape, function() return 1 end), axis, count))
  places = calls.add(call, 'expand', { x = places, shape = view.shape }, places, view.shape)
  local scatter = { x = shown, axis = args.axis, indices = places, source = view, add = false }
  return calls.add(call, 'scatter', scatter, shown)
end

--- Rewrites a script whose synonyms are gone.
---@param program program.Program
function writes.remove(program)
  local latest, views = {}, {} -- each root's latest version, and the views taken from that

  local function read(call, value)
    if not calls.isValue(value) or not latest[value.root] then return value end
    if not value.parent then return latest[value] end
    local taken = views[value.root]
    taken[value] = taken[value] or calls.add(call, value.call.name,
      calls.with(value.call.args, { x = read(call, value.parent) }), value)
    return taken[value]
  end

  local function write(call, value, result)
    while value.parent do
      local view, shown = value.call, read(call, value.parent)
      local isWhole = size.product(value.shape) == size.product(shown.shape) and view.name ~= 'unfold'
      local inverse = INVERSES[view.name] or isWhole and INVERSES.reshape
        or calls.refuse(call, "a program cannot write through '%s'", view.name)
      value, result = value.parent, inverse(call, view.args, shown, result)
    end
    latest[value], views[value] = result, {}
  end

  for _, call in ipairs(program.calls) do
    local target = call.args.self
    call.args = calls.map(call.args, function(leaf) return read(call, leaf) end)
    if target then write(call, target, writes.IN_PLACE[call.name](call, call.args)) end
  end
  local last = { position = #program.calls + 1, place = program.calls[1] and program.calls[1].place }
  program.outputs = calls.map(program.outputs, function(output) return read(last, output) end)
end

return writes
