-- conformance/make_cases.py wrote the cases, from the PyTorch formulas in conformance/reference.py.
local check = require 'tests.conformance.check'
local file = require 'gann.io.file'

local CASES = 'tests/conformance/cases/'

describe('the conformance case', function()
  local names = file.list(CASES)
  assert(#names > 0, 'there are no cases')
  for _, name in ipairs(names) do
    for _, precision in ipairs { 'double', 'float' } do
      it(('%s holds in %s'):format(name:match('[^.]*'), precision), function()
        check(CASES .. name, precision, 'cpu')
      end)
    end
  end
end)
