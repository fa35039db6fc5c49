# Writes OUTPUT, a Lua module that returns the text of HEADER as LuaJIT's FFI reads it.
execute_process(COMMAND ${COMPILER} -E -P -DGANN_FFI ${HEADER}
  OUTPUT_VARIABLE text RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Cannot preprocess ${HEADER}")
endif()
file(WRITE ${OUTPUT} "return [==[\n${text}]==]\n")
