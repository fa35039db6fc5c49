# The Lua package, the REPL's C module and the gann command.
find_package(PkgConfig REQUIRED)
pkg_check_modules(LUAJIT REQUIRED luajit)
pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

# The interpreter that loads the module supplies Lua's symbols.
add_library(gann_terminal MODULE gann/repl/terminal.c)
set_target_properties(gann_terminal PROPERTIES
  PREFIX "" OUTPUT_NAME terminal LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gann/repl)
target_include_directories(gann_terminal SYSTEM PRIVATE ${LUAJIT_INCLUDE_DIRS})
target_compile_options(gann_terminal PRIVATE -Wall -Wextra -Wshadow)
target_link_libraries(gann_terminal PRIVATE PkgConfig::LIBEDIT)

install(TARGETS gann DESTINATION ${GANN_LIBRARY_DESTINATION})
install(TARGETS gann_terminal DESTINATION ${GANN_LIBRARY_DESTINATION}/gann/repl)
install(DIRECTORY gann ${PROJECT_BINARY_DIR}/lua/gann DESTINATION ${GANN_LUA_DESTINATION}
  FILES_MATCHING PATTERN *.lua)
install(PROGRAMS ../bin/gann TYPE BIN)
