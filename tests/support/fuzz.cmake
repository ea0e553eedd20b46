# pindown_fuzz(NAME SOURCES driver.c parser.c... [CORE] [INCLUDES dir...] [MODULES m...]
#              [FLAGS flag...] [CORPUS dir] [ARGS libfuzzer-option...] [RUNS n])
# A libFuzzer target under ASan and UBSan, as the test fuzz-NAME with the label "all". The test
# itself compiles it with clang, whatever builds the rest. CORE links libpindown, uninstrumented.
# CORPUS holds first inputs and is never written to. FUZZ_SECONDS=n runs on from a random seed.
function(pindown_fuzz name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CORE" "CORPUS;RUNS" "SOURCES;INCLUDES;MODULES;FLAGS;ARGS")
  if(NOT arg_RUNS)
    set(arg_RUNS 100000)
  endif()
  set(includes ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests ${arg_INCLUDES})
  list(TRANSFORM includes PREPEND -I OUTPUT_VARIABLE flags)
  list(APPEND flags ${arg_FLAGS})
  set(libs)
  foreach(module ${arg_MODULES})
    list(APPEND flags ${${module}_CFLAGS})
    list(APPEND libs ${${module}_LDFLAGS})
  endforeach()
  if(arg_CORE)
    list(APPEND libs $<TARGET_FILE:pindown> -Wl,-rpath,$<TARGET_FILE_DIR:pindown>)
  endif()
  if(arg_CORPUS)
    list(APPEND arg_ARGS ${arg_CORPUS})
  endif()

  # Never built: it tells clang-tidy how the driver is compiled.
  list(GET arg_SOURCES 0 driver)
  add_library(fuzz-${name}-driver OBJECT EXCLUDE_FROM_ALL ${driver})
  target_compile_options(fuzz-${name}-driver PRIVATE ${flags})

  add_test(NAME fuzz-${name}
           COMMAND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/run-fuzzer
                   ${CMAKE_CURRENT_BINARY_DIR}/fuzz-${name} ${arg_RUNS} ${flags} ${arg_SOURCES} ${libs}
                   -- ${arg_ARGS}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(fuzz-${name} PROPERTIES SKIP_RETURN_CODE 77
                       LABELS "all;${CMAKE_DIRECTORY_LABELS}")
endfunction()
