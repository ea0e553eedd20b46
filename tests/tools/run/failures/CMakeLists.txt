# The tests of failed registrations, and the programs that make them.
add_compile_options(-g -O1 -fno-optimize-sibling-calls)
include_directories(../subjects)

add_library(run-small-device SHARED small_device.c)
target_include_directories(run-small-device PUBLIC ${libibverbs_INCLUDE_DIRS})

subject(failing-uring SOURCES failing.c on_uring.c LIBS PkgConfig::liburing)
subject(failing-verbs SOURCES failing.c on_verbs.c
        LIBS PkgConfig::libibverbs PkgConfig::liburing)
subject(failing-small-device SOURCES failing.c on_small_device.c LIBS run-small-device)

set(settings PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}/.. FAILING=${CMAKE_CURRENT_BINARY_DIR})
if(TARGET cuda-standin)
  add_dependencies(run-subjects cuda-standin)
  list(APPEND settings LIBCUDA=$<TARGET_FILE:cuda-standin>)
endif()
set(run env ${settings} ${python} ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME run-failures COMMAND ${run}/test_host.py -v)
set_tests_properties(run-failures PROPERTIES TIMEOUT 600)
pindown_rdma_test(run-failures-guest GUEST COMMAND ${run}/test_guest.py -v)

pindown_test(run-failures-journal SOURCES journal.c LIBS run-report)
