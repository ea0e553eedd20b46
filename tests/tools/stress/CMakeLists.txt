# The tests of the subcommand "pindown stress". The cache's own stress test is concurrency/torture.
if(NOT TARGET pindown-stress)
  return()
endif()
set(tool ${PROJECT_SOURCE_DIR}/tools/stress)
set(second ${PROJECT_SOURCE_DIR}/tests/support/with-libfabric2)

pindown_test(stress-control SOURCES control.c ${tool}/control.c ${tool}/tally.c ${tool}/wire.c
             LIBS pindown pindown-cli PkgConfig::jansson)
target_include_directories(test-stress-control PRIVATE ${tool})

add_library(stress-sabotage MODULE sabotage.c)
target_link_libraries(stress-sabotage PRIVATE pindown-fabric ${CMAKE_DL_LIBS})
set_target_properties(stress-sabotage PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(test-stress command.c ${tool}/wire.c)
target_include_directories(test-stress PRIVATE ${tool})
target_link_libraries(test-stress PRIVATE test-harness pindown-fabric)
target_compile_definitions(test-stress PRIVATE PINDOWN_COMMAND="$<TARGET_FILE:pindown-command>"
                           SABOTAGE_LIBRARY="$<TARGET_FILE:stress-sabotage>"
                           EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
add_dependencies(test-stress pindown-command pindown-stress stress-sabotage)

set(program $<TARGET_FILE:test-stress>)
set(transport_cases clients_exit bad_requests)
add_test(NAME stress-command COMMAND ${program} quick_)
add_test(NAME stress-command-2
         COMMAND ${second} ${program} ${transport_cases} the_sample any_order)
# The long run uses libfabric 2, whose endpoints cost half as much to open.
add_test(NAME stress-command-long COMMAND ${second} ${program} long_)
set_tests_properties(stress-command stress-command-2 stress-command-long
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 2000)
set_tests_properties(stress-command-2 stress-command-long PROPERTIES LABELS all)
pindown_rdma_test(stress-command-verbs TWO_CORES TIMEOUT 1200
                  COMMAND ${PROJECT_SOURCE_DIR}/tests/support/on-both-versions ${program}
                          ${transport_cases})

get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT IPATH_NO_BACKTRACE=1)

set(common ${PROJECT_SOURCE_DIR}/tools/common)
pindown_fuzz(stress-control SOURCES fuzz_control.c ${tool}/control.c ${tool}/wire.c
                                    ${common}/messages.c ${common}/numbers.c
             INCLUDES ${tool} ${common} MODULES jansson CORPUS corpus-control RUNS 50000)
pindown_fuzz(stress-request SOURCES fuzz_request.c ${tool}/wire.c
             INCLUDES ${tool} CORPUS corpus-request)
