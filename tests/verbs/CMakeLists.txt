if(NOT TARGET pindown-verbs)
  return()
endif()

# The backend's objects are linked in, so that the shim can also stand between the backend and libc.
add_executable(test-verbs faults.c fork.c options.c rights.c rig.c shim.c)
target_link_libraries(test-verbs PRIVATE test-harness loopback pindown-verbs-objects pindown
                      ${CMAKE_DL_LIBS})
target_link_options(test-verbs PRIVATE LINKER:--wrap=calloc,--wrap=mmap,--wrap=madvise)

if(TARGET check-verbs)
  add_executable(test-verbs-ways ways.c)
  target_link_libraries(test-verbs-ways PRIVATE test-harness check-verbs)
  target_compile_definitions(test-verbs-ways PRIVATE CHECK_PLUGIN="$<TARGET_FILE:check-plugin>")
endif()

set(run_all ${CMAKE_CURRENT_SOURCE_DIR}/run-all ${PROJECT_BINARY_DIR})
pindown_rdma_test(verbs COMMAND ${run_all} all)
pindown_rdma_test(verbs-linux-6.1 KERNEL 6.1 COMMAND ${run_all})
