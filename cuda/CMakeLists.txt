# libgann_cuda.so. Without a working toolkit it says why in one line, and builds nothing.
option(GANN_CUDA "Build the CUDA back end if the toolkit and cuDNN are found" ON)
set(GANN_CUDA_ARCHITECTURES "$ENV{GANN_CUDA_ARCHITECTURES}" CACHE STRING
  "GPU generations to compile for, oldest first, such as 80;90")

macro(give_up reason)
  message(STATUS "gann: the GPU is off: ${reason}")
  return()
endmacro()

if(NOT GANN_CUDA)
  return()
endif()

set(compilers ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc)
list(GET compilers 0 compiler) # one that the user names is never swapped for another
find_program(GANN_NVCC ${compiler} PATHS /usr/local/cuda/bin)
if(NOT GANN_NVCC)
  give_up("${compiler} was not found")
endif()

# By default, Turing to Blackwell, as far as this nvcc knows them.
set(generations ${GANN_CUDA_ARCHITECTURES})
if(NOT generations)
  execute_process(COMMAND ${GANN_NVCC} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
  set(generations 75 80 90)
  foreach(generation 100 120)
    if(known MATCHES "sm_${generation}")
      list(APPEND generations ${generation})
    endif()
  endforeach()
endif()

# No kernel depends on the generation, so the front end runs once, for the oldest. Its PTX is
# assembled for each generation, and kept for later ones.
list(GET generations 0 oldest)
list(JOIN generations ",sm_" targets)
set(nvcc_flags -std=c++20 --extended-lambda
  --generate-code=arch=compute_${oldest},code=[compute_${oldest},sm_${targets}])

set(trial ${CMAKE_CURRENT_BINARY_DIR}/trial)
if(NOT GANN_NVCC_WORKED STREQUAL "${GANN_NVCC};${nvcc_flags}")
  file(WRITE ${trial}.cu "__global__ void kernel() {}\nint main() {}\n")
  execute_process(COMMAND ${GANN_NVCC} ${nvcc_flags} ${trial}.cu -o ${trial}
    RESULT_VARIABLE failed OUTPUT_FILE ${trial}.log ERROR_FILE ${trial}.log)
  if(failed)
    give_up("${GANN_NVCC} cannot build a trial program; see ${trial}.log")
  endif()
  set(GANN_NVCC_WORKED "${GANN_NVCC};${nvcc_flags}" CACHE INTERNAL "")
endif()

set(CMAKE_CUDA_COMPILER ${GANN_NVCC})
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CXX)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD_DEFAULT "") # or CMake 3.25 adds an older standard after the flags above

# Python's packages of these libraries have no unversioned names.
string(REGEX MATCH "^[0-9]+" major ${CMAKE_CUDA_COMPILER_VERSION})
set(headers ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
set(libraries ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}/lib)
find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${headers})
find_library(CUBLAS_LIBRARY NAMES libcublas.so.${major} cublas HINTS ${libraries})
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${headers}) # new in version 9
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 cudnn HINTS ${libraries})
if(NOT CUBLAS_INCLUDE_DIR OR NOT CUBLAS_LIBRARY)
  give_up("cuBLAS was not found; add its folder to CMAKE_PREFIX_PATH")
elseif(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  give_up("cuDNN 9 was not found; add its folder to CMAKE_PREFIX_PATH")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu *.cpp)
add_library(gann_cuda MODULE ${sources})
target_include_directories(gann_cuda PRIVATE .. ../lib ../lib/include)
target_include_directories(gann_cuda SYSTEM PRIVATE
  ${headers} ${CUBLAS_INCLUDE_DIR} ${CUDNN_INCLUDE_DIR})
target_compile_options(gann_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_flags}>" "$<$<COMPILE_LANGUAGE:CXX>:-std=c++20;-Wall>")
target_link_libraries(gann_cuda PRIVATE gann ${CUBLAS_LIBRARY} ${CUDNN_LIBRARY})
set_target_properties(gann_cuda PROPERTIES TOOLKIT_HEADERS "${headers}"
  CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
  INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
if(GANN_LIBRARY_DESTINATION)
  install(TARGETS gann_cuda LIBRARY DESTINATION ${GANN_LIBRARY_DESTINATION})
endif()
