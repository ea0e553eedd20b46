if(NOT TARGET pindown-verbs)
  return()
endif()

# The backend's objects are linked in, so that the shim can also stand between the backend and libc.
add_executable(test-verbs dmabuf.c faults.c fork.c options.c pools.c rights.c fixture.c shim.c
               ${PROJECT_SOURCE_DIR}/bench/patterns.c)
target_link_libraries(test-verbs PRIVATE test-harness loopback pindown-verbs-objects pindown
                      ${CMAKE_DL_LIBS})
target_link_options(test-verbs PRIVATE LINKER:--wrap=calloc,--wrap=mmap,--wrap=madvise)

if(TARGET check-verbs)
  add_library(over-rdma OBJECT over_rdma.c)
  target_link_libraries(over-rdma PUBLIC test-pinned check-verbs)
  target_link_options(over-rdma INTERFACE LINKER:--wrap=device_open_uring)

  add_executable(test-verbs-scenarios scenarios.c ../../core/cache/device_memory.c
                 ../../core/monitor/sequences.c)
  target_link_libraries(test-verbs-scenarios PRIVATE over-rdma)
  target_compile_definitions(test-verbs-scenarios PRIVATE CHECK_PLUGIN="$<TARGET_FILE:check-plugin>")

  foreach(neighbour twin-auto openmpi ucx libfabric)
    if(TARGET test-neighbours-${neighbour})
      set(program test-verbs-beside-${neighbour})
      add_executable(${program} neighbours.c $<TARGET_OBJECTS:test-neighbours-${neighbour}>)
      target_link_libraries(${program} PRIVATE over-rdma test-neighbour)
      set_target_properties(${program} PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:plugin-static>)
      add_dependencies(${program} test-neighbours-${neighbour})
    endif()
  endforeach()
endif()

set(run_all ${CMAKE_CURRENT_SOURCE_DIR}/run-all ${PROJECT_BINARY_DIR})
pindown_rdma_test(verbs TIMEOUT 900 COMMAND ${run_all} all)
set_tests_properties(verbs PROPERTIES FIXTURES_REQUIRED release)
pindown_rdma_test(verbs-linux-6.1 KERNEL 6.1 COMMAND ${run_all})
