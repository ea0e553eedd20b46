# Today's code against release 1.0. A test with FIXTURES_REQUIRED release finds 1.0's files in
# 1.0/source and its libraries in 1.0/build/lib, under $release of common.bash.
if(CMAKE_CROSSCOMPILING OR NOT TARGET pindown-serve OR NOT TARGET pindown-stress
   OR NOT TARGET pindown-uring OR NOT TARGET pindown-verbs)
  return()
endif()
set(here ${CMAKE_CURRENT_SOURCE_DIR})

add_executable(released-peer peer.c initiator.c steps.c target.c)
target_link_libraries(released-peer PRIVATE pindown-fabric)

add_test(NAME released-build COMMAND ${here}/build-release ${PROJECT_BINARY_DIR})
# The test "verbs" runs the examples that need an RDMA device, which saves booting a guest.
foreach(name commands examples interface packages)
  add_test(NAME released-${name} COMMAND ${here}/${name} ${PROJECT_BINARY_DIR})
endforeach()
set(fabric ${here}/fabric ${PROJECT_BINARY_DIR} $<TARGET_FILE_DIR:pindown-fabric>)
add_test(NAME released-fabric COMMAND ${fabric})
add_test(NAME released-fabric-2
         COMMAND ${PROJECT_SOURCE_DIR}/tests/support/with-libfabric2 ${fabric} 2)

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS all
                     ENVIRONMENT "CC=${CMAKE_C_COMPILER};CMAKE=${CMAKE_COMMAND}")
list(REMOVE_ITEM tests released-build)
set_tests_properties(released-build PROPERTIES FIXTURES_SETUP release)
set_tests_properties(${tests} PROPERTIES FIXTURES_REQUIRED release)
set_property(TEST released-packages APPEND PROPERTY FIXTURES_REQUIRED packages)
