if(NOT TARGET test-net)
  return()
endif()
add_executable(run-mr-cache mr_cache.c)
target_include_directories(run-mr-cache PRIVATE ${PROJECT_SOURCE_DIR}/tests/backends/libfabric)
target_link_libraries(run-mr-cache PRIVATE test-net pindown-libfabric)
add_dependencies(run-mr-cache pindown-command)
pindown_rdma_test(run-libfabric COMMAND ${PROJECT_SOURCE_DIR}/tests/support/on-both-versions
                  $<TARGET_FILE:pindown-command> run --libfabric -- $<TARGET_FILE:run-mr-cache>)
