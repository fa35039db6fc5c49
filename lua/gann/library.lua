-- Finds and loads the C library, and declares its headers to the FFI.
local ffi = require 'ffi'

ffi.cdef [[
int setenv(const char *name, const char *value, int overwrite);
int unsetenv(const char *name);
size_t gann_tensor_sizeof(void);
]]

-- Read once, as the libraries load. Long spin-waits stall a step when a core is shared, and BLAS
-- needs no threads of its own.
local LOAD_ENVIRONMENT = { GOMP_SPINCOUNT = '30000', OPENBLAS_NUM_THREADS = '1' }

local path, tried = package.searchpath('libgann', package.cpath)
if not path then error('gann: cannot find libgann.so; build or install it. Tried:' .. tried, 0) end

local added = {}
for name, value in pairs(LOAD_ENVIRONMENT) do
  if not os.getenv(name) then
    ffi.C.setenv(name, value, 0)
    added[#added + 1] = name
  end
end
local loaded, C = pcall(ffi.load, path)
for _, name in ipairs(added) do ffi.C.unsetenv(name) end
if not loaded then error(('gann: cannot load %s: %s'):format(path, C), 0) end

local declarations = require 'gann.declarations'
ffi.cdef('struct gann_tensor { uint64_t _opaque[$]; };', tonumber(C.gann_tensor_sizeof()) / 8)
ffi.cdef(declarations)

---@class gann.Library
---@field C table<string, any> the library's functions and constants
---@field declarations string the preprocessed headers
return { C = C, declarations = declarations }
