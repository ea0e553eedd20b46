find_package(Python3 3.9 COMPONENTS Interpreter QUIET)
pindown_need("the tests of pindown run" found libibverbs>=1.13 liburing>=2.3)
if(NOT found OR NOT TARGET pindown-preload OR NOT Python3_FOUND)
  return()
endif()
add_subdirectory(subjects)
add_subdirectory(libfabric)

set(python env PINDOWN=$<TARGET_FILE:pindown-command>
           SUBJECTS=${CMAKE_CURRENT_BINARY_DIR}/subjects CC=${CMAKE_C_COMPILER}
           ${Python3_EXECUTABLE} -B)
foreach(name findings passthrough footprint offers)
  add_test(NAME run-${name} COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py -v)
  set_tests_properties(run-${name} PROPERTIES TIMEOUT 600)
endforeach()
foreach(name ways programs)
  add_test(NAME run-${name} COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py -v)
  set_tests_properties(run-${name} PROPERTIES TIMEOUT 600 LABELS all)
endforeach()
pindown_rdma_test(run-verbs GUEST TIMEOUT 1200
                  COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_verbs.py -v)
if(TARGET pindown-cache)
  set(with_cache env CACHE_LIBRARY=$<TARGET_FILE:pindown-cache> ${python})
  add_test(NAME run-cache-setup
           COMMAND ${with_cache} ${CMAKE_CURRENT_SOURCE_DIR}/test_cache_setup.py -v)
  pindown_rdma_test(run-cache GUEST TWO_CORES TIMEOUT 1200
                    COMMAND ${with_cache} ${CMAKE_CURRENT_SOURCE_DIR}/test_cache.py -v)
endif()
pindown_rdma_test(run-senders GUEST TWO_CORES TIMEOUT 1200
                  COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/test_senders.py -v)

pindown_test(run-journal SOURCES journal.c LIBS run-report)

add_subdirectory(failures)
