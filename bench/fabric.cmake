# pindown-fabric against fi_pingpong, and with scattered blocks. The tests only show that they run,
# and that the bytes are right.
if(TARGET pindown-fabric)
  add_executable(bench-fabric fabric.c fabric_sides.c)
  target_link_libraries(bench-fabric PRIVATE bench-workload pindown-fabric test-netns)
  add_test(NAME bench-fabric COMMAND bench-fabric --rounds 1 --exchanges 20)
  add_executable(bench-blocks blocks.c)
  target_link_libraries(bench-blocks PRIVATE bench-workload pindown-fabric Threads::Threads)
  add_test(NAME bench-blocks COMMAND bench-blocks --rounds 1)
  set_tests_properties(bench-fabric bench-blocks PROPERTIES SKIP_RETURN_CODE 77 LABELS all)
endif()
