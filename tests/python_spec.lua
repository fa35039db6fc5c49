-- Files cross between gann and Python's numpy and safetensors.
local gann = require 'gann'
local nn = require 'gann.nn'
local shell = require 'tests.shell'
local support = require 'tests.support'

local IMPORTS = 'import numpy as np, safetensors.numpy as st\n'

describe('Python #slow', function()
  local files = require('tests.scratch').new(setup, teardown)

  local function python(code)
    local interpreter = assert(os.getenv('GANN_TEST_PYTHON'), 'GANN_TEST_PYTHON must name a Python')
    return files.folder:output(shell.quote(interpreter) .. ' -', IMPORTS .. code)
  end

  local COUNTING = gann.range(0, 23):view(2, 3, 4)

  it('reads what gann writes', function()
    local tensors = { scalar = gann.full({}, 7), empty = gann.zeros(0, 3) }
    for _, dtype in ipairs { 'float32', 'float64', 'int64', 'uint8' } do
      tensors[dtype] = COUNTING:to(dtype):transpose(1, 3)
    end
    for name, tensor in pairs(tensors) do gann.saveNpy(files.path(name .. '.npy'), tensor) end
    gann.saveNpy(files.path('complex.npy'), COUNTING:transpose(1, 2), { complex = true })
    gann.saveTensors(files.path('tensors'), tensors, { note = 'caf\195\169' })
    gann.saveTensors(files.path('nothing'), {})
    gann.save(files.path('model'), nn.Sequential(nn.Linear(2, 3), nn.ReLU()))
    assert.equal('1.bias (3,)\n1.weight (3, 2)\n', python [[
import safetensors
counting = np.arange(24).reshape(2, 3, 4)
expected = {dtype: counting.astype(dtype).T for dtype in ["float32", "float64", "int64", "uint8"]}
expected.update(scalar=np.array(7, "float32"), empty=np.zeros((0, 3), "float32"))
for name, want in expected.items():
    for got in st.load_file("tensors")[name], np.load(name + ".npy"):
        assert got.dtype == want.dtype and np.array_equal(got, want), name
got = np.load("complex.npy")
assert got.dtype == "complex64" and np.array_equal(got, counting[0] + 1j * counting[1])
assert safetensors.safe_open("tensors", "np").metadata() == {"note": "caf\xe9"}
assert st.load_file("nothing") == {}
for name, weight in sorted(st.load_file("model").items()):
    print(name, weight.shape)
]])
  end)

  it('writes what gann reads', function()
    local widened = {
      f2 = 'float32', f4 = 'float32', f8 = 'float64', i1 = 'int64', i2 = 'int64', i4 = 'int64', i8 = 'int64',
      u1 = 'uint8', u2 = 'int64', u4 = 'int64', u8 = 'int64',
    }
    python [[
counting = np.arange(24).reshape(2, 3, 4)
arrays = {code: (counting - (code[0] != "u") * 5).astype(code) for code in "f2 f4 f8 i1 i2 i4 i8 u1 u2 u4 u8".split()}
halves = np.arange(2**16, dtype="u2").view("f2")
others = dict(b1=counting > 9, halves=halves, singles=halves.astype("f4"), scalar=np.array(2.5))
st.save_file({**arrays, **others}, "tensors", {"note": "hello"})
for name, array in {**arrays, "c8": (counting - 2j * counting).astype("c8"), "c16": counting - 2j * counting}.items():
    np.save(name + "-little.npy", array)
    np.save(name + "-big.npy", array.astype(array.dtype.newbyteorder(">")))
    np.save(name + "-fortran.npy", np.asfortranarray(array))
with open("b1.npy", "wb") as file:
    np.lib.format.write_array(file, others["b1"], version=(3, 0))
np.save("z.npy", np.array(1 + 2j))
np.save("objects.npy", np.array([{}]))
np.save("records.npy", np.zeros(2, "f4,i4"))
np.savez("several.npz", counting)
]]
    local tensors, metadata = gann.loadTensors(files.path('tensors'))
    assert.same({ note = 'hello' }, metadata)
    for _, form in ipairs { '-little.npy', '-big.npy', '-fortran.npy' } do
      for code, dtype in pairs(widened) do
        for _, got in ipairs { tensors[code], gann.loadNpy(files.path(code .. form)) } do
          assert.equal(dtype, got:dtype())
          support.assertClose(COUNTING - (code:find('u') and 0 or 5), got, 0)
        end
      end
      for _, code in ipairs { 'c8', 'c16' } do
        support.assertClose(gann.cat({ COUNTING:unsqueeze(2), COUNTING:unsqueeze(2) * -2 }, 2),
          gann.loadNpy(files.path(code .. form)), 0)
      end
    end
    support.assertClose(tensors.singles, tensors.halves, 0)
    support.assertClose(2.5, tensors.scalar, 0)
    support.assertClose(COUNTING:gt(9), tensors.b1, 0)
    support.assertClose(COUNTING:gt(9), gann.loadNpy(files.path('b1.npy')), 0)
    assert.same({ 1, 2 }, gann.loadNpy(files.path('z.npy')):totable())
    for name, cause in pairs { ['objects.npy'] = 'pickled', ['records.npy'] = 'records', ['several.npz'] = '.npz' } do
      support.assertRaises(function() gann.loadNpy(files.path(name)) end, cause)
    end
  end)
end)
