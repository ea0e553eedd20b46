pindown_test(watcher SOURCES watcher.c LIBS test-recorder)

add_test(NAME allowlist COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/allowlist/check
         $<TARGET_FILE:pindown-static>)
set_tests_properties(allowlist PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                     "LD=${CMAKE_LINKER};NM=${CMAKE_NM};OBJCOPY=${CMAKE_OBJCOPY}")

pindown_test(validators SOURCES validators.c ../../support/recorder.c LIBS pindown-testing test-host)

if(NOT TARGET test-pinned)
  return()
endif()

pindown_test(stale SOURCES scenarios.c sequences.c LIBS test-pinned test-host)
target_compile_definitions(test-stale PRIVATE PLUGIN="$<TARGET_FILE:check-plugin>")
pindown_test(single-use SOURCES single_use.c LIBS test-pinned test-host)

# Each threaded scenario runs a million rounds under one monitor. To run all of them under another:
#   STALE_ROUNDS=1000000 TEST_TIME_SCALE=3 test-stale /strict
foreach(case free/auto one-cpu/auto asm/auto munmap/strict no-libc/strict)
  string(REPLACE / - name stale-million-${case})
  add_test(NAME ${name} COMMAND test-stale threads-${case})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1000 LABELS all
                       ENVIRONMENT "STALE_ROUNDS=1000000;TEST_TIME_SCALE=3")
endforeach()

pindown_hazard_tests(signals same_results transparency sandboxes event_thread huge_pages)

# These cases need what the guest has: a kernel that writes the file's original byte back when a
# uprobe is removed, huge pages of two sizes, and an isolated CPU.
pindown_rdma_test(hazards-uprobes-and-huge-pages KERNEL 6.12
                  OPTIONS --boot "default_hugepagesz=1G hugepagesz=2M hugepages=16 isolcpus=1"
                  COMMAND env TEST_HUGE_PAGES=1073741824 TEST_PERCENT=4
                  ${PROJECT_SOURCE_DIR}/tests/support/run-each $<TARGET_FILE:test-hazards-uprobes>
                  $<TARGET_FILE:test-hazards-huge-pages> $<TARGET_FILE:test-hazards-event-thread>)

pindown_test(hazards-allocator SOURCES allocator.c LIBS test-fixture)
target_compile_options(test-hazards-allocator PRIVATE -fno-builtin)

pindown_test(hazards-loading SOURCES loading.c LIBS test-host)
add_dependencies(test-hazards-loading plugin-shared plugin-shared-too plugin-static)
set_target_properties(test-hazards-loading PROPERTIES BUILD_RPATH $<TARGET_FILE_DIR:plugin-static>)
set_tests_properties(hazards-loading PROPERTIES ENVIRONMENT TEST_PERCENT=8)
add_test(NAME hazards-loading-in-full COMMAND test-hazards-loading two_hundred)
set_tests_properties(hazards-loading-in-full PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 LABELS all)
