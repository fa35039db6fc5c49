-- Starts real ranks on this machine. They talk over TCP, as between machines, but on loopback alone.
local shell = require 'tests.shell'

local launch = {}

--- Open MPI's settings, for a command's environment.
launch.LOOPBACK = 'OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 '
  .. 'OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_osc=^ucx '
  .. 'OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_odls_base_sigkill_timeout=0'

--- The command that runs another on so many ranks; on 0, without a launcher.
function launch.program(count, command, options)
  if count == 0 then return command end
  return ('%s timeout 300 mpirun.openmpi --oversubscribe -np %d %s %s'):format(launch.LOOPBACK, count,
    options or '--bind-to none', command)
end

--- The same for `gann ARGUMENTS`.
function launch.command(count, arguments, options)
  return launch.program(count, shell.GANN .. ' ' .. arguments, options)
end

return launch
