-- The simulator's Controls, from simulator/device.h. They can be set before gann opens the device.
local ffi = require 'ffi'
require 'gann'

if not pcall(ffi.typeof, 'gann_simulator_controls') then
  ffi.cdef [[
    typedef struct {
      int64_t launches, waits;
      int capability, cudnn_status;
      bool lacks_code;
    } gann_simulator_controls;
    extern gann_simulator_controls gann_simulator;
  ]]
end

return ffi.load(os.getenv('GANN_CUDA_LIBRARY') --[[@as string]], true).gann_simulator
