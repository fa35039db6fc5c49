-- Checks outputs, gradients and running statistics against a saved case. A case names its model in
-- Lua, so run only cases that you trust.
local gann = require 'gann'

local TOLERANCE = { double = 1e-8, float = 2e-4 }

local families = setmetatable({}, {
  __index = function(_, name) return require('gann.' .. name) end,
})

local function flatten(value, into)
  if type(value) == 'table' then
    for _, item in ipairs(value) do flatten(item, into) end
  else
    into[#into + 1] = tonumber(value)
  end
  return into
end

-- The arithmetic is plain Lua, so the check does not lean on the code under test.
local function compare(name, got, want, tolerance)
  assert(got, name .. ' is missing')
  local gotSize, wantSize = table.concat(got:size(), 'x'), table.concat(want:size(), 'x')
  assert(gotSize == wantSize, ('%s is %s, not %s'):format(name, gotSize, wantSize))
  local a, b = flatten(got:totable(), {}), flatten(want:totable(), {})
  assert(#b > 0 and #a == #b, name .. ' has the wrong number of values')
  local distance, norm = 0, 0
  for i = 1, #b do
    distance, norm = distance + (a[i] - b[i]) ^ 2, norm + b[i] ^ 2
  end
  local relative = math.sqrt(distance / math.max(norm, 1))
  assert(relative <= tolerance, ('%s is off by %.1e'):format(name, relative))
end

local function under(tensors, prefix, convert)
  local found = {}
  for key, tensor in pairs(tensors) do
    local name = key:match('^' .. prefix .. '%.(.+)')
    if name then found[name] = convert and convert(tensor) or tensor end
  end
  return found
end

local function check(path, precision, device)
  local function place(x) return device == 'cuda' and x:cuda() or x end
  local function convert(x) return place(x[precision](x)) end
  local case, metadata = gann.loadTensors(path)
  local tolerance = TOLERANCE[precision]

  local model = setfenv(assert(loadstring('return ' .. metadata.model)), families)()
  model[precision](model)
  if device == 'cuda' then model:cuda() end
  model:loadState(under(case, 'state', convert))
  model[metadata.mode](model)

  local input, edges = convert(case['input.1']), case['input.2']
  if case['grad_input.1'] then input:requiresGrad() end
  local output = edges and model:forward(input, place(edges)) or model:forward(input)
  compare('output', output, case.output, tolerance)

  output:backward(convert(case.grad_output))
  if case['grad_input.1'] then compare('input gradient', input:grad(), case['grad_input.1'], tolerance) end
  for name, want in pairs(under(case, 'grad')) do
    compare('gradient of ' .. name, model:gradients()[name], want, tolerance)
  end
  for name, want in pairs(under(case, 'after')) do
    compare(name, model:state()[name], want, tolerance)
  end
end

return check
