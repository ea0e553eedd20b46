if(NOT TARGET test-pinned)
  return()
endif()

pindown_test(stale SOURCES ways.c sequences.c LIBS test-pinned)
target_compile_definitions(test-stale PRIVATE PLUGIN="$<TARGET_FILE:check-plugin>")
