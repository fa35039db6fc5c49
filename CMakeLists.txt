cmake_minimum_required(VERSION 3.18)
project(gann VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(GANN_TESTS "Build the C tests, which need cmocka" OFF)
option(GANN_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(GANN_EMULATE_AVX512 "Run the 16-lane kernels on AVX2, to test them without AVX-512" OFF)

if(GANN_SANITIZE)
  set(CMAKE_C_FLAGS_RELEASE -O1) # instrumented code compiles several times faster than at -O3
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=address,undefined)
endif()

add_subdirectory(lib)

if(GANN_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
