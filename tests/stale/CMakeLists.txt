if(NOT TARGET test-pinned)
  return()
endif()

pindown_test(stale SOURCES ways.c sequences.c LIBS test-pinned)
target_compile_definitions(test-stale PRIVATE PLUGIN="$<TARGET_FILE:check-plugin>")
pindown_test(single-use SOURCES single_use.c LIBS test-pinned test-host)

# Each threaded way once. For all of them under one monitor:
#   STALE_ROUNDS=1000000 TEST_TIME_SCALE=3 test-stale /strict
foreach(case free/auto one-cpu/auto asm/auto munmap/strict no-libc/strict)
  string(REPLACE / - name stale-million-${case})
  add_test(NAME ${name} COMMAND test-stale threads-${case})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1000 LABELS all
                       ENVIRONMENT "STALE_ROUNDS=1000000;TEST_TIME_SCALE=3")
endforeach()
