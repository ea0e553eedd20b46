if(NOT TARGET pindown-libfabric)
  return()
endif()

add_library(test-net STATIC net.c)
target_link_libraries(test-net PUBLIC test-harness PkgConfig::libfabric)

pindown_test(libfabric-cache SOURCES cache.c gpu.c LIBS test-net test-gpu-buffers pindown-libfabric)
pindown_test(libfabric-interleave SOURCES interleave.c
             LIBS test-net pindown-libfabric ${CMAKE_DL_LIBS})
# This links statically, so that the library's own calls can be failed too.
pindown_test(libfabric-modes SOURCES layer.c modes.c providers.c
             LIBS test-net test-gpu-buffers pindown-libfabric-static)
target_link_options(test-libfabric-modes PRIVATE LINKER:--wrap=calloc,--wrap=getrandom
                    LINKER:--wrap=fi_getinfo,--wrap=fi_open,--wrap=fi_version)

add_executable(test-libfabric-verbs cache.c gpu.c monitors.c)
target_link_libraries(test-libfabric-verbs PRIVATE test-net test-gpu-buffers pindown-libfabric)
if(TARGET check-scenarios)
  target_sources(test-libfabric-verbs PRIVATE scenarios.c)
  target_link_libraries(test-libfabric-verbs PRIVATE check-scenarios)
endif()

set(second ${PROJECT_SOURCE_DIR}/tests/support/with-libfabric2)
add_test(NAME libfabric-cache-2 COMMAND ${second} $<TARGET_FILE:test-libfabric-cache>)
set_tests_properties(libfabric-cache-2 PROPERTIES SKIP_RETURN_CODE 77 LABELS all)
pindown_rdma_test(libfabric-verbs TIMEOUT 1200
                  COMMAND ${PROJECT_SOURCE_DIR}/tests/support/on-both-versions
                          $<TARGET_FILE:test-libfabric-verbs>)

# Debian's libfabric loads PSM, which otherwise turns a crash into exit 1 and a file.
get_property(tests DIRECTORY PROPERTY TESTS)
set_property(TEST ${tests} APPEND PROPERTY ENVIRONMENT IPATH_NO_BACKTRACE=1)
