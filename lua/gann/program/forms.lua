-- A program takes and gives lists of tensors. A form is the tables that a model has them in.
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local gann = require 'gann.namespace'
local nested = require 'gann.nested'

local forms = {}

-- Stand in a form for a tensor, for a tree.Batch, and for one with tokens. Their metatables keep them whole.
local TENSOR, TREES, TOKEN_TREES = setmetatable({}, {}), setmetatable({}, {}), setmetatable({}, {})
forms.TENSOR = TENSOR

-- Numbers first, and then names.
local function isBefore(a, b)
  if type(a) == type(b) then return a < b end
  return type(a) == 'number'
end

local function sortedKeys(what, value)
  local keys = {}
  for key in pairs(value) do
    keys[#keys + 1] = type(key) == 'number' and key or check.type(what .. ': a key', key, 'string')
  end
  table.sort(keys, isBefore)
  return keys
end

-- Vertices, edges, and any tokens as (trees, 1, length).
local function addPadded(tensors, trees)
  tensors[#tensors + 1], tensors[#tensors + 2] = trees:padded()
  if not trees.tokens then return TREES end
  tensors[#tensors + 1] = core.tree_pad(trees.tokens:double():unsqueeze(2), trees.forest):long()
  return TOKEN_TREES
end

local function flatten(what, value, tensors, depth, walk)
  if gann.isTensor(value) then
    tensors[#tensors + 1] = check.tensor(what, value)
    return TENSOR
  end
  if type(value) ~= 'table' then return value end
  if value.className == 'tree.Batch' then return addPadded(tensors, value) end
  errors.check(value.className ~= 'equivariant.Graphs', '%s holds Graphs, but a program takes tensors: pass '
    .. '{features, sources, targets}, gather with `index` and sum with `indexAdd`, as docs/deployment.md shows', what)
  if getmetatable(value) then check.refuse(what, 'tensors, trees, or plain tables of them', value) end
  walk = nested.enter(walk, depth)
  local form = {}
  for _, key in ipairs(sortedKeys(what, value)) do form[key] = flatten(what, value[key], tensors, depth + 1, walk) end
  return form
end

--- A value's tensors, with lists' entries before named ones, and its form. Trees are padded.
---@param what string for messages
---@param value any
---@return gann.Tensor[], any
function forms.flatten(what, value)
  local tensors = {}
  local form = flatten(what, value, tensors, 0)
  errors.check(#tensors > 0, '%s holds no tensor', what)
  return tensors, form
end

local function fill(form, take)
  if form == TENSOR then return take() end
  if form == TREES or form == TOKEN_TREES then
    local vertices = take()
    local trees = require('gann.tree.batch').pack(vertices, take())
    if form == TOKEN_TREES then trees.tokens = core.tree_pack(take():double(), trees.forest):long():view(-1) end
    return trees
  end
  if type(form) ~= 'table' then return form end
  local value = {}
  for _, key in ipairs(sortedKeys('a form', form)) do value[key] = fill(form[key], take) end
  return value
end

--- The way back.
---@param form any
---@param tensors gann.Tensor[]
---@return any
function forms.fill(form, tensors)
  local taken = 0
  return fill(form, function()
    taken = taken + 1
    return tensors[taken]
  end)
end

return forms
