# pindown-fabric against fi_pingpong. The test only shows that it runs, and that the bytes are right.
if(TARGET pindown-fabric)
  add_executable(bench-fabric fabric.c fabric_sides.c)
  target_link_libraries(bench-fabric PRIVATE bench-workload pindown-fabric test-netns)
  add_test(NAME bench-fabric COMMAND bench-fabric --rounds 1 --exchanges 20)
  set_tests_properties(bench-fabric PROPERTIES SKIP_RETURN_CODE 77 LABELS all)
endif()
