-- The passes that leave a program's arithmetic as it is: one name for each operation, and no work on constants.
local arguments = require 'gann.program.arguments'
local base = require 'gann.tensor.base'
local calls = require 'gann.program.calls'
local size = require 'gann.program.size'

local simplify = {}

-- The result's shape as a reshape takes it, with -1 for a size that depends on the data.
local function reshapeLike(call, shape)
  local unknown = 0
  shape = calls.map(shape, function(length)
    if not size.isUnknown(length) then return length end
    unknown = unknown + 1
    return -1
  end)
  if unknown > 1 then calls.refuse(call, "'%s' has several sizes that depend on the data", call.name) end
  return shape
end

local function asReshape(call, args)
  return 'reshape', { x = args.x, shape = args.shape or reshapeLike(call, call.results[1].shape) }
end

local function asBinary(op, alpha)
  return function(_, args) return 'binary', { op = op, a = args.a, b = args.b, alpha = alpha } end
end

--- The functions that programs have under another name. Each gives that name, and the arguments for it.
---@type table<string, fun(call: program.Call, args: table): string, table>
simplify.SYNONYMS = {
  view = asReshape, view_or_copy = asReshape, unsqueeze = asReshape, split_blades = asReshape,
  add = asBinary('add', 1), sub = asBinary('add', -1), mul = asBinary('cmul', 1), div = asBinary('cdiv', 1),
  transpose = function(_, args)
    local order = {}
    for axis = 1, #args.x.shape do order[axis] = axis - 1 end
    order[args.first + 1], order[args.second + 1] = args.second, args.first
    return 'permute', { x = args.x, order = order }
  end,
}

---@param program program.Program
function simplify.renameSynonyms(program)
  for _, call in ipairs(program.calls) do
    local synonym = simplify.SYNONYMS[call.name]
    if synonym then call.name, call.args = synonym(call, call.args) end
  end
end

--- Copies the model's tensors, so that the program keeps them as they are now.
---@param program program.Program
function simplify.keepState(program)
  local function keep(value)
    if value.isState then value.constant, value.isState = value.constant:clone(), nil end
  end
  for _, call in ipairs(calls.schedule(program)) do calls.map(calls.operands(call), keep) end
  calls.map(program.outputs, keep)
end

-- An expanded constant would be stored at its full size.
local function isConstant(call)
  local constant = call.name ~= 'expand' and call.results[1].dtype ~= nil
  calls.map(call.args, function(leaf)
    constant = constant and not size.varies(leaf) and not (calls.isValue(leaf) and not leaf.constant)
  end)
  return constant
end

-- Whether a call's result is its operand x.
local function changesNothing(call, args)
  local name, x = call.name, args.x
  if name == 'clone' then return x.isContiguous end
  if name == 'convert' then return args.dtype == base.DTYPES[x.dtype] and args.device == base.DEVICES[x.device] end
  if name == 'permute' then
    for place, axis in ipairs(args.order) do
      if axis ~= place - 1 then return false end
    end
    return true
  end
  return (name == 'reshape' or name == 'expand' or name == 'narrow') and size.sameShape(x.shape, call.results[1].shape)
end

--- Computes what depends on constants alone, and drops the calls that change nothing.
---@param program program.Program
function simplify.run(program)
  calls.rewrite(program, function(call)
    local args = call.args
    if call.name == 'reshape' and args.x.call and args.x.call.name == 'reshape' then args.x = args.x.call.args.x end
    if changesNothing(call, args) then
      return args.x
    end
    if not isConstant(call) then return nil end
    local constants = {}
    for i, result in ipairs { arguments.call(call.name, args) } do
      constants[i] = call.results[i].dtype and calls.constant(result) or nil
    end
    return unpack(constants)
  end)
end

return simplify
