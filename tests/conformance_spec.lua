-- conformance/make_cases.py wrote the cases, from the PyTorch formulas in conformance/reference.py.
local check = require 'tests.conformance.check'
local cuda = require 'tests.cuda.support'
local file = require 'gann.io.file'

local CASES = 'tests/conformance/cases/'

describe('the conformance case', function()
  local names = file.list(CASES)
  assert(#names > 0, 'there are no cases')
  for _, name in ipairs(names) do
    for _, precision in ipairs { 'double', 'float' } do
      for _, device in ipairs { 'cpu', cuda.available and 'cuda' or nil } do
        it(('%s holds in %s on the %s device'):format(name:match('[^.]*'), precision, device), function()
          check(CASES .. name, precision, device)
        end)
      end
    end
  end
end)
