find_package(OpenMP REQUIRED COMPONENTS C)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPENDENCIES REQUIRED IMPORTED_TARGET
  openblas lapacke sleef jansson zlib libjpeg spng libexif stb libprotobuf-c)

add_library(gann_options INTERFACE)
target_include_directories(gann_options INTERFACE . include)
target_compile_definitions(gann_options INTERFACE
  _GNU_SOURCE $<$<BOOL:${GANN_EMULATE_AVX512}>:GANN_EMULATE_AVX512>)
target_compile_options(gann_options INTERFACE $<$<COMPILE_LANGUAGE:C>:
  -Wall -Wextra -Wshadow -Wno-psabi -Werror=implicit-function-declaration -Werror=switch
  -Werror=incompatible-pointer-types
  -ffp-contract=fast -fno-math-errno -fno-semantic-interposition>)
target_link_libraries(gann_options INTERFACE OpenMP::OpenMP_C PkgConfig::DEPENDENCIES)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE simd_sources CONFIGURE_DEPENDS *_simd.c)
list(REMOVE_ITEM sources ${simd_sources})

# ONNX's messages, as protobuf-c generates them from its schema.
find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_SCHEMA_FOLDER onnx.proto PATH_SUFFIXES onnx REQUIRED)
set(messages ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c)
add_custom_command(OUTPUT ${messages}.c ${messages}.h
  COMMAND ${PROTOC_C} --proto_path=${ONNX_SCHEMA_FOLDER} --c_out=. onnx.proto
  DEPENDS ${ONNX_SCHEMA_FOLDER}/onnx.proto)
set_source_files_properties(program/onnx.c PROPERTIES
  OBJECT_DEPENDS ${messages}.h INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
list(APPEND sources ${messages}.c)

# All the code, for the library and for the C tests, which call its internal functions too.
add_library(gann_common OBJECT ${sources})
target_link_libraries(gann_common PRIVATE gann_options)
add_library(gann_objects INTERFACE)
target_sources(gann_objects INTERFACE $<TARGET_OBJECTS:gann_common>)
target_link_libraries(gann_objects INTERFACE gann_options ${CMAKE_DL_LIBS} m)

file(GLOB headers CONFIGURE_DEPENDS include/gann/*.h)
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
add_custom_command(OUTPUT ${exports}
  COMMAND ${CMAKE_COMMAND} -D FOLDER=${CMAKE_CURRENT_SOURCE_DIR}/include/gann -D OUTPUT=${exports}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake
  DEPENDS ${headers} exports.cmake)

add_library(gann SHARED ${exports})
target_include_directories(gann PUBLIC include)
target_link_libraries(gann PRIVATE gann_objects)
# Unloading the library would pull the code from under OpenMP's workers.
target_link_options(gann PRIVATE
  LINKER:-z,nodelete LINKER:-Bsymbolic-functions LINKER:--version-script=${exports})
set_target_properties(gann PROPERTIES LINKER_LANGUAGE C LINK_DEPENDS ${exports})
set_property(SOURCE core/runtime.c PROPERTY COMPILE_DEFINITIONS GANN_VERSION="${PROJECT_VERSION}")

# Compiles `simd_sources` for one instruction set and precision; further arguments are flags.
function(add_variant suffix vector_bytes real_bytes)
  add_library(gann_${suffix} OBJECT ${simd_sources})
  target_link_libraries(gann_${suffix} PRIVATE gann_options)
  target_compile_definitions(gann_${suffix} PRIVATE
    GANN_SUFFIX=${suffix} GANN_VECTOR_BYTES=${vector_bytes} GANN_REAL_BYTES=${real_bytes})
  target_compile_options(gann_${suffix} PRIVATE ${ARGN})
  if(GANN_FUZZ) # tests/fuzz/run uses the plain kernels, and clang takes minutes to instrument these
    target_compile_options(gann_${suffix} PRIVATE -O0 -fno-sanitize=all)
  elseif(GANN_SANITIZE)
    # Unrolled kernels compile several times faster with each access checked once, out of line.
    target_compile_options(gann_${suffix} PRIVATE -fno-sanitize=null,alignment,pointer-overflow,object-size
      -fno-sanitize-address-use-after-scope --param=asan-instrumentation-with-call-threshold=0)
  endif()
  target_sources(gann_objects INTERFACE $<TARGET_OBJECTS:gann_${suffix}>)
  if(NOT suffix STREQUAL portable_f32) # editors and clang-tidy see each file once
    set_target_properties(gann_${suffix} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endfunction()

add_variant(portable_f32 16 4)
add_variant(portable_f64 16 8)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Under generic tuning gcc clears each gann_tensor with `rep stos`, which is slow to start.
  target_compile_options(gann_common PRIVATE -mtune=skylake)
  set(avx2 -mavx2 -mfma -mtune=haswell)
  set(avx512 ${avx2})
  if(NOT GANN_EMULATE_AVX512)
    set(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma -mtune=skylake-avx512
      -mprefer-vector-width=512)
  endif()
  add_variant(avx2_f32 32 4 ${avx2})
  add_variant(avx2_f64 32 8 ${avx2})
  add_variant(avx512_f32 64 4 ${avx512})
  # Only the elementwise loops have this variant.
  list(FILTER simd_sources INCLUDE REGEX "/cpu/tensor/(unary|binary|typed)_simd.c$")
  add_variant(avx512_f64 64 8 ${avx512})
endif()

# The public headers, preprocessed, as the Lua module gann.declarations.
set(declarations ${PROJECT_BINARY_DIR}/lua/gann/declarations.lua)
add_custom_command(OUTPUT ${declarations}
  COMMAND ${CMAKE_COMMAND} -D COMPILER=${CMAKE_C_COMPILER} -D OUTPUT=${declarations}
          -D HEADER=${CMAKE_CURRENT_SOURCE_DIR}/include/gann.h
          -P ${CMAKE_CURRENT_SOURCE_DIR}/declarations.cmake
  DEPENDS include/gann.h ${headers} declarations.cmake)
add_custom_target(gann_declarations ALL DEPENDS ${declarations})

install(TARGETS gann DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT c)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT c)
file(RELATIVE_PATH libraries_to_headers ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(gann.pc.in gann.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/gann.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT c)
