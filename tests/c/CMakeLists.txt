# Each file here is one cmocka program.
find_package(PkgConfig REQUIRED)
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB programs CONFIGURE_DEPENDS *.c)
foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(test_${name} ${source})
  set_target_properties(test_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(test_${name} PRIVATE gann_objects PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND test_${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# A spec builds the example against an installation. This keeps it compiling, and shows it to clang-tidy.
add_executable(example_predict ${PROJECT_SOURCE_DIR}/examples/c/predict.c)
target_compile_options(example_predict PRIVATE -Wall -Wextra)
target_link_libraries(example_predict PRIVATE gann)
