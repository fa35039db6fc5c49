local cuda = require 'tests.cuda.support'
if not cuda.available then return end
local gann = require 'gann'
local support = require 'tests.support'

describe('factorisations on the GPU', function()
  it('agree with the CPU where several warps share a matrix', function()
    local x = support.randn(2, 19, 19)
    local definite = x * x:transpose(2, 3) + gann.eye(19):double()
    for name, a in pairs { inverse = x, slogdet = x, qr = x, svd = x, eigh = definite, cholesky = definite } do
      support.assertAllClose({ gann[name](a) }, { gann[name](a:cuda()) }, 1e-9)
    end
  end)

  it('name the matrix at fault', function()
    local batch = gann.eye(2):repeatTensor(3, 1, 1)
    batch[2]:zero()
    support.assertRaises(function() gann.inverse(batch:cuda()):cpu() end, 'matrix 2 of the batch')
    support.assertRaises(function() gann.cholesky(batch:cuda()):cpu() end, 'not positive definite')
    support.assertRaises(function() gann.svd((batch / 0):cuda()):cpu() end, 'nan')
  end)
end)
