cmake_minimum_required(VERSION 3.18)
project(gann VERSION 0.2.0 LANGUAGES C
  DESCRIPTION "Neural networks over geometric algebras, sum-product networks and tree convolution")
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

option(GANN_LUA "Build the Lua package and the gann command, not the C library alone" ON)
option(GANN_TESTS "Build the C tests, which need cmocka" OFF)
option(GANN_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(GANN_EMULATE_AVX512 "Run the 16-lane kernels on AVX2, to test them without AVX-512" OFF)
if(DEFINED ENV{GANN_CUDA}) # luarocks passes no options on
  set(GANN_CUDA $ENV{GANN_CUDA} CACHE BOOL "Build the CUDA back end")
endif()

# There are two components to install, c and lua. Each has its own copy of the libraries.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME lua)
set(GANN_LUA_DESTINATION share/lua/5.1 CACHE STRING "Where Lua's modules are installed")
set(GANN_LIBRARY_DESTINATION lib/lua/5.1 CACHE STRING "Where Lua's libraries are installed")

if(GANN_SANITIZE)
  set(CMAKE_C_FLAGS_RELEASE -O1) # instrumented code compiles several times faster than at -O3
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=address,undefined;-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=address,undefined)
endif()

add_subdirectory(lib)
add_subdirectory(cuda)
if(TARGET gann_cuda)
  install(TARGETS gann_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT c)
endif()

add_subdirectory(transports)

if(GANN_LUA)
  add_subdirectory(lua)
endif()

if(GANN_TESTS)
  enable_testing()
  add_subdirectory(tests/c)
endif()
