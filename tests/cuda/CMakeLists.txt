# The CUDA back end's test builds, against a libgann.so that is already built. A project of its own,
# so that nothing here can be installed or loaded by accident.
cmake_minimum_required(VERSION 3.18)
project(gann_cuda_tests LANGUAGES CXX)

set(GANN_CORE "" CACHE FILEPATH "The libgann.so to link to")
option(GANN_CUDA "Also build the real library, and refuse kernels that spill registers" OFF)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
get_filename_component(root ../.. ABSOLUTE)
add_library(gann SHARED IMPORTED)
set_property(TARGET gann PROPERTY IMPORTED_LOCATION ${GANN_CORE})

add_subdirectory(${root}/cuda real)
if(TARGET gann_cuda)
  target_compile_options(gann_cuda PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings;--ptxas-options=--warn-on-spills>")
endif()

# The simulator: the same sources, compiled for the CPU against stand-ins for CUDA's headers.
add_library(simulated INTERFACE)
target_include_directories(simulated INTERFACE simulator ${root} ${root}/lib ${root}/lib/include)
target_compile_options(simulated INTERFACE -xc++ -std=c++20 -O1 -fvisibility=hidden
  -fno-strict-aliasing -fcf-protection=none -Wall -Wextra -Werror=switch -Wno-unknown-pragmas
  -Wno-missing-field-initializers -Wno-attributes
  -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0) # see accesses.cpp
# As nvcc does, fuse each product with the sum that uses it.
target_compile_options(simulated INTERFACE -mfma -ffp-contract=fast -fexpensive-optimizations)
target_link_options(simulated INTERFACE LINKER:--no-undefined)
target_link_libraries(simulated INTERFACE gann)

file(GLOB stand_ins CONFIGURE_DEPENDS simulator/*.cpp)
set_property(SOURCE ${stand_ins} PROPERTY COMPILE_OPTIONS -O2 -fno-sanitize=all)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/cuda/*.cu ${root}/cuda/*.cpp)
set_property(SOURCE ${sources} PROPERTY LANGUAGE CXX)
add_library(simulator_objects OBJECT ${sources} ${stand_ins})
target_link_libraries(simulator_objects PRIVATE simulated)
add_library(gann_simulator MODULE $<TARGET_OBJECTS:simulator_objects>)
target_link_libraries(gann_simulator PRIVATE simulated)

# The simulator with one mistake: `source` compiled with `right` changed to `wrong` in `file`.
function(add_mutant name source file right wrong)
  set(folder ${PROJECT_BINARY_DIR}/mutants/${name})
  file(READ ${root}/${file} original)
  string(REPLACE "${right}" "${wrong}" changed "${original}")
  if(changed STREQUAL original)
    message(FATAL_ERROR "the mutant ${name} needs ${file} to hold: ${right}")
  endif()
  file(CONFIGURE OUTPUT ${folder}/${file} CONTENT "@changed@" @ONLY)
  file(CONFIGURE OUTPUT ${folder}/mutant.cpp CONTENT "#include <${source}>\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${root}/${file})
  add_library(${name} MODULE ${folder}/mutant.cpp
    $<FILTER:$<TARGET_OBJECTS:simulator_objects>,EXCLUDE,${source}>)
  target_include_directories(${name} BEFORE PRIVATE ${folder})
  target_link_libraries(${name} PRIVATE simulated)
  set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON LIBRARY_OUTPUT_DIRECTORY mutants)
  add_dependencies(mutants ${name})
endfunction()

add_custom_target(mutants)
add_mutant(no_barrier cuda/tensor/reduce.cu cuda/common/reduce.cuh "__syncthreads()" "")
add_mutant(no_bounds_check cuda/tensor/reduce.cu cuda/common/reduce.cuh
  "result < plan.results" "true")
add_mutant(no_index_check cuda/tensor/index.cu cuda/tensor/index.cu
  "in_range ? values" "true ? values")
add_mutant(lost_updates cuda/tensor/index.cu cuda/tensor/index.cu
  "rank == 0 || !writes.agree(line, rank - 1, 2)" "true")
add_mutant(no_alignment_check cuda/linear/mix.cu cuda/common/pack.cuh
  "% sizeof(Pack<float, WIDE>) == 0" "!= 1")
