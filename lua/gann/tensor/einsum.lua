-- Einstein summation, as a sequence of matrix products.
--
-- A term is {tensor =, labels =}, with a label for each axis. A label is a letter, or, for the axes under '...', a
-- negative number that counts from their end.
--
-- Choosing the calls takes longer than a small product does. So they are noted as they are made, in a plan, which later
-- operands of the same layouts repeat.
local base = require 'gann.tensor.base'
local check = require 'gann.check'
local core = require 'gann.core'
local errors = require 'gann.errors'
local pack = require 'gann.pack'
local recording = require 'gann.recording'

---@class gann
local gann = base.gann
local Tensor = base.Tensor

-- A program runs at any batch size, so while one is captured the plan may depend on no size and no stride.
local function plansBlindly() return recording.observer ~= false end

--- Values are numbered: first the operands, and then each step's result.
---@class gann.EinsumPlan
---@field steps {fn: function, first: integer, second: integer?, constant: any}[]
---@field numbers? table<gann.Tensor, integer> while it is being made
---@field operands integer

-- Returns fn(x, other), where `other` is a tensor or a constant.
local function step(plan, fn, x, other)
  local result, second = fn(x, other), plan.numbers[other]
  table.insert(plan.steps, { fn = fn, first = plan.numbers[x], second = second, constant = not second and other })
  plan.numbers[result] = plan.operands + #plan.steps
  return result
end

local function repeatPlan(plan, values)
  for i, planned in ipairs(plan.steps) do
    values[plan.operands + i] = planned.fn(values[planned.first], values[planned.second] or planned.constant)
  end
  return values[#values]
end

local function positionsOf(labels)
  local positions = {}
  for i, label in ipairs(labels) do positions[label] = i end
  return positions
end

-- The labels in `text`, where '...' stands for `unnamed` axes.
local function readLabels(text, unnamed)
  local labels = {}
  for symbol in text:gsub('%.%.%.', '.'):gmatch('.') do
    if symbol ~= '.' then labels[#labels + 1] = symbol end
    for i = symbol == '.' and -unnamed or 0, -1 do labels[#labels + 1] = i end
  end
  return labels
end

local function countLetters(spec, text)
  errors.check(text:gsub('%.%.%.', '', 1):find('^%a*$'), "einsum: '%s' in '%s' is not letters with at most one '...'",
    text, spec)
  return select(2, text:gsub('%a', ''))
end

-- A view with the axes in the order of `labels`, which must name them all.
local function permuted(plan, term, labels)
  local positions, order, moves = positionsOf(term.labels), {}, false
  for i, label in ipairs(labels) do order[i], moves = positions[label] - 1, moves or positions[label] ~= i end
  return moves and step(plan, core.permute, term.tensor, order) or term.tensor
end

local function everyOfLast(x, stride) return core.every(x, x:dim() - 1, stride) end

-- Replaces each pair of axes with one label by their diagonal.
local function withoutRepeats(plan, term)
  local labels, last = term.labels, positionsOf(term.labels)
  for first, label in ipairs(labels) do
    if last[label] ~= first then
      local order, rest, sizes, size = {}, {}, {}, term.tensor:size(first)
      errors.check(term.tensor:size(last[label]) == size, "einsum: the axes '%s' of %s differ", label,
        term.tensor:size())
      for d in ipairs(labels) do
        if d ~= first and d ~= last[label] then
          order[#order + 1], rest[#rest + 1], sizes[#sizes + 1] = d, labels[d], term.tensor:size(d)
        end
      end
      local d = #rest + 1
      order[d], order[d + 1], rest[d], sizes[d] = first, last[label], label, size * size
      local squares = step(plan, core.reshape, step(plan, Tensor.permute, term.tensor, order), sizes)
      return withoutRepeats(plan, { tensor = step(plan, everyOfLast, squares, size + 1), labels = rest })
    end
  end
  return term
end

-- Sums away the axes that `isNeeded` declines.
local function reduced(plan, term, isNeeded)
  local axes, labels, sizes = {}, {}, {}
  for d, label in ipairs(term.labels) do
    local size = term.tensor:size(d)
    if isNeeded(label, size) then
      labels[#labels + 1], sizes[#sizes + 1] = label, size
    elseif size ~= 1 or plansBlindly() then
      axes[#axes + 1] = d
    end
  end
  if #labels == #term.labels then return term end
  local sums = #axes > 0 and step(plan, Tensor.sum, term.tensor, axes) or term.tensor
  return { tensor = step(plan, core.reshape, sums, sizes), labels = labels }
end

-- The term's labels from outermost to innermost in memory: neighbours in that order merge without a copy.
local function inMemoryOrder(term)
  if plansBlindly() then return term.labels end
  local labels, positions, strides = { unpack(term.labels) }, positionsOf(term.labels), term.tensor:stride()
  table.sort(labels, function(a, b)
    local first, second = strides[positions[a]], strides[positions[b]]
    return first > second or first == second and positions[a] < positions[b]
  end)
  return labels
end

local function joined(...)
  local all = {}
  for _, list in ipairs { ... } do
    for _, item in ipairs(list) do all[#all + 1] = item end
  end
  return all
end

local function sizesOf(labels, sizes)
  local list = {}
  for i, label in ipairs(labels) do list[i] = sizes[label] end
  return list
end

-- The term with an axis for each of `labels`, of size 1 where it had none.
local function aligned(plan, term, labels, sizes)
  local positions, own, shape = positionsOf(term.labels), {}, {}
  for i, label in ipairs(labels) do
    own[#own + 1], shape[i] = positions[label] and label, positions[label] and sizes[label] or 1
  end
  return step(plan, core.reshape, permuted(plan, term, own), shape)
end

-- Multiplies two terms, and sums over the labels that both have and nothing later needs.
local function contract(plan, a, b, sizes, isNeeded)
  local inA, inB, batch, rows, inner, columns = positionsOf(a.labels), positionsOf(b.labels), {}, {}, {}, {}
  local aOrder, bOrder = inMemoryOrder(a), inMemoryOrder(b)
  for _, label in ipairs((plansBlindly() or a.tensor:nElement() >= b.tensor:nElement()) and aOrder or bOrder) do
    if inA[label] and inB[label] then table.insert(isNeeded(label) and batch or inner, label) end
  end
  for _, label in ipairs(aOrder) do rows[#rows + 1] = not inB[label] and label or nil end
  for _, label in ipairs(bOrder) do columns[#columns + 1] = not inA[label] and label or nil end

  if #inner == 0 or #rows + #columns == 0 or not a.tensor:isFloating() then
    local labels = joined(aOrder, columns)
    local product = step(plan, gann.cmul, aligned(plan, a, labels, sizes), aligned(plan, b, labels, sizes))
    return reduced(plan, { tensor = product, labels = labels }, isNeeded)
  end
  local function count(labels) return base.product(sizesOf(labels, sizes)) end
  local function matrices(term, down, across)
    local shape = { count(batch), count(down), count(across) }
    return step(plan, core.reshape, permuted(plan, term, joined(batch, down, across)), shape)
  end
  local labels = joined(batch, rows, columns)
  local product = step(plan, core.matmul, matrices(a, rows, inner), matrices(b, inner, columns))
  return { tensor = step(plan, core.reshape, product, sizesOf(labels, sizes)), labels = labels }
end

-- Whether the output, or a term other than the two named, has a label.
local function neededBeside(terms, output, first, second)
  local needed = positionsOf(output)
  for i, term in ipairs(terms) do
    for _, label in ipairs(i ~= first and i ~= second and term.labels or {}) do needed[label] = i end
  end
  return function(label) return needed[label] ~= nil end
end

-- The pair whose product shrinks the data most.
local function cheapestPair(terms, output, sizes)
  local least, first, second = math.huge, 1, 2
  for i = 1, #terms > 2 and #terms or 0 do
    for j = i + 1, #terms do
      local isNeeded, growth = neededBeside(terms, output, i, j), 1
      for label in pairs(positionsOf(joined(terms[i].labels, terms[j].labels))) do
        if isNeeded(label) then growth = growth * (plansBlindly() and 2 or sizes[label]) end
      end
      if not plansBlindly() then growth = growth - terms[i].tensor:nElement() - terms[j].tensor:nElement() end
      if growth < least then least, first, second = growth, i, j end
    end
  end
  return first, second
end

local MOST_OPERANDS = 32

-- The terms, the output's labels, and the size of each label.
local function parse(spec, tensors)
  local bare = spec:gsub('%s', '')
  local inputs, result = bare:match('^(.-)%->(.*)$')
  local terms, sizes, uses, unnamed = {}, {}, {}, 0
  local operands = select(2, (inputs or bare):gsub(',', '')) + 1
  errors.check(operands <= MOST_OPERANDS, 'einsum: takes at most %d tensors', MOST_OPERANDS)
  errors.check(operands == #tensors, "einsum: '%s' needs %d tensors, not %d", spec, operands, #tensors)
  for text in ((inputs or bare) .. ','):gmatch('([^,]*),') do
    local x = tensors[#terms + 1]
    local extra = x:dim() - countLetters(spec, text)
    errors.check(extra == 0 or extra > 0 and text:find('%.'), "einsum: '%s' does not name the axes of %s", text,
      x:dim() > 0 and x:size() or 'a scalar')
    terms[#terms + 1], unnamed = { tensor = x, labels = readLabels(text, extra) }, math.max(unnamed, extra)
    for d, label in ipairs(terms[#terms].labels) do
      local size, former = x:size(d), sizes[label] or 1
      errors.check(size == former or size == 1 or former == 1, "einsum: the axis '%s' has the sizes %d and %d",
        type(label) == 'string' and label or '...', former, size)
      sizes[label], uses[label] = former == 1 and size or former, (uses[label] or 0) + 1
    end
  end
  if not result then
    local once = {}
    for label, count in pairs(uses) do once[#once + 1] = count == 1 and type(label) == 'string' and label or nil end
    table.sort(once)
    result = '...' .. table.concat(once)
  end
  countLetters(spec, result)
  local output = readLabels(result, unnamed)
  local positions = positionsOf(output)
  for i, label in ipairs(output) do
    errors.check(sizes[label] and positions[label] == i, "einsum: '%s' must come once in the output, and in an input",
      label)
  end
  return terms, output, sizes
end

-- The result, and the plan that gave it.
local function makePlan(spec, tensors)
  local terms, output, sizes = parse(spec, tensors)
  local plan = { steps = {}, numbers = {}, operands = #tensors }
  local dtype = 'int64' -- for masks, whose products would wrap
  for _, term in ipairs(terms) do dtype = term.tensor:isFloating() and term.tensor:dtype() or dtype end
  for i, term in ipairs(terms) do
    term.tensor = core.alias(term.tensor) -- one tensor may be several operands
    plan.numbers[term.tensor] = i
    if term.tensor:dtype() == 'uint8' then term.tensor = step(plan, Tensor.to, term.tensor, dtype) end
    -- An axis of size 1 that broadcasts is as good as none.
    terms[i] = reduced(plan, withoutRepeats(plan, term), function(label, size) return size == sizes[label] end)
  end
  for i, term in ipairs(terms) do terms[i] = reduced(plan, term, neededBeside(terms, output, i)) end
  while #terms > 1 do
    local i, j = cheapestPair(terms, output, sizes)
    terms[i] = contract(plan, terms[i], terms[j], sizes, neededBeside(terms, output, i, j))
    table.remove(terms, j)
  end
  local result = permuted(plan, terms[1], output)
  if #tensors == 1 then result = step(plan, Tensor.clone, result) end
  plan.numbers = nil
  return result, plan
end

-- All that a plan depends on.
local function keyOf(spec, tensors)
  local words = { #spec, spec }
  for _, x in ipairs(tensors) do
    words[#words + 1] = x:dtype()
    for d = 1, x:dim() do words[#words + 1], words[#words + 2] = x:size(d), x:stride(d) end
  end
  return table.concat(words, ' ')
end

local plans = setmetatable({}, { __mode = 'v' })

local function einsum(spec, tensors)
  check.type('einsum: the subscripts', spec, 'string')
  for i = 1, tensors.n do check.tensor('einsum: an operand', tensors[i]) end
  if plansBlindly() then return (makePlan(spec, tensors)) end
  local key = keyOf(spec, tensors)
  local known = plans[key]
  if known then return repeatPlan(known, tensors) end
  local result, plan = makePlan(spec, tensors)
  plans[key] = plan
  return result
end

--- Sums products over the axes whose letters are missing after the arrow, as in einsum('bij,bjk->bik', a, b). Without
--- an arrow, the result has the letters that occur once, in order. '...' stands for further axes, which broadcast.
---@param spec string
---@param ... gann.Tensor
---@return gann.Tensor
function gann.einsum(spec, ...) return einsum(spec, pack.counted(...)) end
