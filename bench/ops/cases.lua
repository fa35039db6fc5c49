-- Reads the cases, and finds the public operations that they leave out. A case is a line:
--
--   names | inputs | Lua | Python
--
-- Each name in turn replaces $ in the code; "cmul/mul" gives Lua and Python different ones, and a note such as
-- ":short" only tells cases apart. A name that ends in + is also run with its gradient, and one that ends in ~ has
-- results that cannot be compared, such as random numbers.
-- An input is NAME=SIZES, perhaps with a kind that `run` knows: a=RxC:pos, or i=R:index:C for indices up to C.
-- A capital letter is one of the sizes below, in the code too. layer(class, ...) makes a layer once.
local gann = require 'gann'
local nn = require 'gann.nn'

local cases = {}

-- Large tensors have about a million elements.
local SIZES = {
  small = { R = 8, C = 16, N = 128, T = 16, B = 2, D = 4, H = 8, M = 8 },
  large = { R = 1000, C = 1000, N = 1000000, T = 100000, B = 32, D = 32, H = 32, M = 256 },
}

local function words(text)
  local list = {}
  for word in text:gmatch('%S+') do list[#list + 1] = word end
  return list
end

-- "RxC:index:M" becomes "a 8x16 index 8", which names the input's values.
local function inputsOf(text, sizes)
  local inputs = {}
  for name, description in text:gmatch('(%w+)=(%S+)') do
    inputs[name] = name .. ' ' .. description:gsub('%u', sizes):gsub(':', ' ')
  end
  return inputs
end

local function addJobs(jobs, word, inputs, lua, python)
  local name, twin, flags = word:match('^([^/+~]+)/?([^+~]*)(.*)$')
  for _, size in ipairs { 'small', 'large' } do
    for _, layout in ipairs(inputs:find('=') and { 'contiguous', 'strided' } or { 'contiguous' }) do
      for _, pass in ipairs(flags:find('+', 1, true) and { 'forward', 'backward' } or { 'forward' }) do
        jobs[#jobs + 1] = {
          name = table.concat({ name, size, layout, pass }, ' '),
          sizes = SIZES[size],
          inputs = inputsOf(inputs, SIZES[size]),
          lua = lua:gsub('%$', name:match('^[^:]*')),
          python = python:gsub('%$', twin ~= '' and twin or name:match('^[^:]*')),
          strided = layout == 'strided',
          backward = pass == 'backward',
          compared = not flags:find('~', 1, true),
        }
      end
    end
  end
end

--- Every run of every case in `folder`, and the set of names that are said not to be operations.
---@param folder string
---@return table[] jobs, table<string, boolean> exempt
function cases.read(folder)
  local jobs, exempt = {}, {}
  for _, file in ipairs { 'tensors.txt', 'layers.txt' } do
    for line in io.lines(folder .. '/' .. file) do
      local names, inputs, lua, python = line:match('^([^#].-) | (.-) | (.-) | (.*)$')
      for _, word in ipairs(words(names or '')) do addJobs(jobs, word, inputs, lua, python) end
      for _, name in ipairs(words(line:match('^not timed: (.*)') or '')) do exempt[name] = true end
    end
  end
  return jobs, exempt
end

--- The functions of `gann`, methods of tensors and classes of `nn` that no job calls, sorted.
---@param jobs table[]
---@param exempt table<string, boolean>
---@return string[]
function cases.uncovered(jobs, exempt)
  local covered, missing = setmetatable({}, { __index = exempt }), {}
  for _, job in ipairs(jobs) do
    for name in job.lua:gmatch('[.:]([%w_]+)') do covered[name] = true end
  end
  for _, namespace in ipairs { gann, require('gann.tensor.base').Tensor, nn } do
    for name, value in pairs(namespace) do
      if not covered[name] and (type(value) == 'function' or namespace == nn) then
        missing[#missing + 1], covered[name] = name, true
      end
    end
  end
  table.sort(missing)
  return missing
end

return cases
