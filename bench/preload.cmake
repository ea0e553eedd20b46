if(TARGET pindown-cache)
  add_library(bench-null-verbs SHARED null_verbs.c)
  target_include_directories(bench-null-verbs PUBLIC ${libibverbs_INCLUDE_DIRS})
  set_target_properties(bench-null-verbs PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_executable(bench-preload preload.c)
  target_link_libraries(bench-preload PRIVATE bench-null-verbs)
  add_dependencies(bench-preload pindown-command)
  set(preload bench-preload $<TARGET_FILE:pindown-command> $<TARGET_FILE:pindown-cache>)
  # This only shows that it runs, and that its registrations are hits.
  add_test(NAME bench-preload COMMAND ${preload})
  set_tests_properties(bench-preload PROPERTIES LABELS all)
endif()
