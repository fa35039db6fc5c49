# libgann_cuda.so. Without a working toolkit it says why in one line, and builds nothing.
option(GANN_CUDA "Build the CUDA back end if the toolkit and cuDNN are found" ON)
set(GANN_CUDA_ARCHITECTURES "75;80;90" CACHE STRING "GPU generations to compile for, oldest first")

macro(give_up reason)
  message(STATUS "gann: the GPU is off: ${reason}")
  return()
endmacro()

if(NOT GANN_CUDA)
  return()
endif()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu *.cpp)
if(NOT sources)
  return()
endif()
