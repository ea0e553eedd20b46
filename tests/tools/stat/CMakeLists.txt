if(NOT TARGET stat-command OR NOT TARGET plugin-static)
  return()
endif()
pindown_test(stat SOURCES access.c bad_boards.c command.c host_process.c processes.c reports.c
             LIBS test-recorder PkgConfig::jansson)
target_compile_definitions(test-stat PRIVATE PINDOWN="$<TARGET_FILE:pindown-command>")
target_include_directories(test-stat PRIVATE ${PROJECT_SOURCE_DIR}/common)
set_target_properties(test-stat PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:plugin-static>)
add_dependencies(test-stat pindown-command plugin-static)

# The guest's kernel has Yama, and its settings are ours to change. The case for Yama first runs
# alone, so that its skip would be the test's.
pindown_rdma_test(stat-under-yama GUEST COMMAND sh -c
                  "echo 1 >/proc/sys/kernel/yama/ptrace_scope && \"$0\" yama && \"$0\""
                  $<TARGET_FILE:test-stat>)
