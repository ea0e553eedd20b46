add_library(test-harness STATIC support/harness.c support/mappings.c)
target_include_directories(test-harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test-harness PUBLIC Threads::Threads)

# pindown_test(NAME SOURCES c... [LIBS target...] [LABELS label...] [TIMEOUT seconds])
# "make test" leaves out the label "all"; "make test-all" runs everything.
function(pindown_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "SOURCES;LIBS;LABELS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 300)
  endif()
  add_executable(test-${name} ${arg_SOURCES})
  target_link_libraries(test-${name} PRIVATE test-harness ${arg_LIBS})
  add_test(NAME ${name} COMMAND test-${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${arg_TIMEOUT}
                       LABELS "${arg_LABELS}")
endfunction()

# Each part of the folder's path becomes a label of its tests: core/cache gives "core" and "cache".
# CTest does not label a test that has a WORKING_DIRECTORY, so such a test must list these itself.
function(add_test_folder folder)
  string(REPLACE / ";" CMAKE_DIRECTORY_LABELS ${folder})
  add_subdirectory(${folder})
endfunction()

# A folder may use the targets of those before it.
foreach(folder
    support
    core/os core/ranges core/monitor core/monitor/hooks core/cache core/pool
    concurrency/model concurrency/interleave concurrency/torture concurrency/faults
    system/neighbours
    backends/cuda backends/uring backends/verbs backends/libfabric
    fabric python
    tools/common tools/check tools/run tools/serve tools/stat tools/stress
    system/differential system/mpi system/packaging system/platforms system/released
    system/sanitizers system/scale)
  add_test_folder(${folder})
endforeach()
