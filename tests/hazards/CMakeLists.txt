# Other test folders use test-host and test-rig too.
add_library(test-host STATIC host.c plugin_host.c)
target_include_directories(test-host PUBLIC . ../support ${PROJECT_SOURCE_DIR}/tools/check)
target_link_libraries(test-host PUBLIC test-harness ${CMAKE_DL_LIBS})

if(NOT TARGET test-pinned)
  return()
endif()

foreach(kind "" -static)
  add_library(test-rig${kind} STATIC rig.c)
  target_link_libraries(test-rig${kind} PUBLIC test-host test-pinned${kind})
endforeach()

# Each set is an object library, so that tests/platforms can link it in other ways. "make test"
# runs a part of the long loops, and "make test-all" all of them.
foreach(name deadlock signals fork running_out ranges same_results harm confined event_thread
             huge_pages uprobes)
  add_library(hazard-cases-${name} OBJECT ${name}.c)
  target_link_libraries(hazard-cases-${name} PRIVATE test-host)
  string(REPLACE _ - test hazards-${name})
  pindown_test(${test} SOURCES $<TARGET_OBJECTS:hazard-cases-${name}> LIBS test-rig)
  set_tests_properties(${test} PROPERTIES ENVIRONMENT TEST_PERCENT=25)
endforeach()
# io_uring's lock limit is shared by all of a user's processes, and these cases set a small one.
set_tests_properties(hazards-running-out PROPERTIES RUN_SERIAL ON)

# Here a uprobe that leaves restores the file's byte, huge pages have two sizes, and a CPU is
# isolated.
pindown_rdma_test(hazards-uprobes-and-huge-pages KERNEL 6.12
                  OPTIONS --boot "default_hugepagesz=1G hugepagesz=2M hugepages=16 isolcpus=1"
                  COMMAND env TEST_HUGE_PAGES=1073741824 TEST_PERCENT=4
                  ${PROJECT_SOURCE_DIR}/tests/platforms/run-each $<TARGET_FILE:test-hazards-uprobes>
                  $<TARGET_FILE:test-hazards-huge-pages> $<TARGET_FILE:test-hazards-event-thread>)

pindown_test(hazards-allocator SOURCES allocator.c LIBS test-rig)
target_compile_options(test-hazards-allocator PRIVATE -fno-builtin)

function(add_plugin name rig)
  add_library(${name} MODULE plugin.c)
  target_link_libraries(${name} PRIVATE ${rig})
  # A static copy must bind to itself, not to a shared pindown in its host.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(${name} PROPERTIES PREFIX ""
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()
add_plugin(plugin-shared test-rig)
add_plugin(plugin-shared-too test-rig)
add_plugin(plugin-static test-rig-static)

pindown_test(hazards-loading SOURCES loading.c LIBS test-host)
add_dependencies(test-hazards-loading plugin-shared plugin-shared-too plugin-static)
set_target_properties(test-hazards-loading PROPERTIES BUILD_RPATH $ORIGIN)
set_tests_properties(hazards-loading PROPERTIES ENVIRONMENT TEST_PERCENT=8)

add_test(NAME hazards-fork-in-full COMMAND test-hazards-fork two_hundred)
add_test(NAME hazards-loading-in-full COMMAND test-hazards-loading two_hundred)
add_test(NAME hazards-running-out-in-full COMMAND test-hazards-running-out 64_registrations)
set_tests_properties(hazards-fork-in-full hazards-loading-in-full hazards-running-out-in-full
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900 LABELS all)

include(CheckCSourceCompiles)
foreach(sanitizer address thread)
  set(CMAKE_REQUIRED_FLAGS -fsanitize=${sanitizer})
  check_c_source_compiles("int main(void) { return 0; }" HAZARDS_HAVE_${sanitizer})
  if(HAZARDS_HAVE_${sanitizer})
    pindown_test(hazards-host-${sanitizer} SOURCES instrumented.c LIBS test-rig LABELS all)
    target_compile_options(test-hazards-host-${sanitizer} PRIVATE -fsanitize=${sanitizer})
    target_link_options(test-hazards-host-${sanitizer} PRIVATE -fsanitize=${sanitizer})
    # With a quarantine, no address would come back within the test.
    set_tests_properties(hazards-host-${sanitizer} PROPERTIES
                         ENVIRONMENT ASAN_OPTIONS=quarantine_size_mb=0)
  endif()
endforeach()

add_executable(test-hazards-host instrumented.c)
target_link_libraries(test-hazards-host PRIVATE test-rig)
add_test(NAME hazards-host-valgrind COMMAND sh -c
         "command -v valgrind || { echo 'skipped: no valgrind'; exit 77; }; exec valgrind -q --error-exitcode=1 \"$0\""
         $<TARGET_FILE:test-hazards-host>)
set_tests_properties(hazards-host-valgrind PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS all)
