if(NOT TARGET pindown-serve)
  return()
endif()

set(samples ${CMAKE_CURRENT_SOURCE_DIR}/wire-v1)
pindown_test(serve-wire SOURCES wire.c LIBS serve-protocol)
target_compile_definitions(test-serve-wire PRIVATE SAMPLES="${samples}")
pindown_test(serve-window SOURCES window.c ${PROJECT_SOURCE_DIR}/tools/serve/window.c
             LIBS serve-protocol)
pindown_fuzz(serve-request SOURCES fuzz_request.c ${PROJECT_SOURCE_DIR}/tools/serve/wire.c
             INCLUDES ${PROJECT_SOURCE_DIR}/tools/serve MODULES libsodium CORPUS ${samples})

add_library(serve-fixture STATIC resources.c peer.c fixture.c)
target_link_libraries(serve-fixture PUBLIC test-harness test-netns serve-protocol pindown-fabric)
target_compile_definitions(serve-fixture PRIVATE PINDOWN_COMMAND="$<TARGET_FILE:pindown-command>"
                           BUILD_FOLDER="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(serve-fixture pindown-command pindown-serve)

foreach(part commands requests)
  pindown_test(serve-${part} SOURCES ${part}.c LIBS serve-fixture)
endforeach()
include(CheckSymbolExists)
check_symbol_exists(SECCOMP_USER_NOTIF_FLAG_CONTINUE linux/seccomp.h PINDOWN_CAN_HOLD_CALLS)
if(PINDOWN_CAN_HOLD_CALLS)
  pindown_test(serve-durability SOURCES durability.c LIBS serve-fixture)
  set_tests_properties(serve-durability PROPERTIES ENVIRONMENT IPATH_NO_BACKTRACE=1)
else()
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT
               "the test of durable writes (needs the headers of Linux 5.5)")
endif()
# These wait out time limits, or start many commands.
foreach(part failures input namespaces)
  pindown_test(serve-${part} SOURCES ${part}.c LIBS serve-fixture LABELS all)
endforeach()
pindown_test(serve-slow-links SOURCES slow_links.c LIBS serve-fixture LABELS all)
pindown_test(serve-memory SOURCES memory.c ${PROJECT_SOURCE_DIR}/tools/serve/chunks.c
             LIBS serve-fixture pindown-cli LABELS all)

add_test(NAME serve-libfabric2 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-on libfabric2)
set_tests_properties(serve-libfabric2 PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS all)
pindown_rdma_test(serve-guest GUEST TWO_CORES OPTIONS --disk disk.img --pmem pmem.img TIMEOUT 900
                  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run-on guest)
set_tests_properties(serve-commands serve-requests serve-failures serve-namespaces serve-libfabric2
                     serve-guest serve-memory serve-slow-links
                     PROPERTIES ENVIRONMENT IPATH_NO_BACKTRACE=1)
