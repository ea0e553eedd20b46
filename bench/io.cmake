# The end-to-end benchmarks. Their tests only show that they run, and that the bytes are right.
add_library(bench-workload STATIC workload.c)
target_link_libraries(bench-workload PUBLIC m)

add_executable(bench-eviction eviction.c)
target_link_libraries(bench-eviction PRIVATE bench-workload pindown)
add_test(NAME bench-eviction COMMAND bench-eviction --capacity 16)

pindown_need(bench-io found liburing>=2.3)
if(found)
  add_executable(bench-io io.c io_jobs.c io_methods.c)
  target_link_libraries(bench-io PRIVATE bench-workload pindown-uring)
  add_executable(bench-no-cache no_cache.c)
  target_link_libraries(bench-no-cache PRIVATE bench-workload pindown-uring)
  add_executable(bench-pools pools.c patterns.c)
  target_link_libraries(bench-pools PRIVATE bench-workload pindown-uring)
  add_test(NAME bench-io COMMAND bench-io --seconds 0 --max-kib 64)
  set_tests_properties(bench-io PROPERTIES SKIP_RETURN_CODE 77)
endif()
