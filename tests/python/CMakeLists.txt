if(CMAKE_CROSSCOMPILING OR NOT TARGET pindown-python OR NOT TARGET test-pinned)
  return()
endif()
set(here ${CMAKE_CURRENT_SOURCE_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(test-ring MODULE ring.c)
target_link_libraries(test-ring PRIVATE PkgConfig::liburing)
add_library(test-python-neighbour MODULE neighbour.c)
target_link_libraries(test-python-neighbour PRIVATE pindown)
set_target_properties(test-python-neighbour PROPERTIES INSTALL_RPATH $ORIGIN
                      BUILD_WITH_INSTALL_RPATH ON)
add_library(test-python-neighbour-static MODULE neighbour.c)
target_link_libraries(test-python-neighbour-static PRIVATE pindown-static)
target_link_options(test-python-neighbour-static PRIVATE LINKER:--exclude-libs,ALL)

add_test(NAME python COMMAND ${here}/in-build-folder ${PROJECT_BINARY_DIR})
add_test(NAME python-installed COMMAND ${here}/installed ${PROJECT_BINARY_DIR})
set_tests_properties(python python-installed PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
set_tests_properties(python-installed PROPERTIES LABELS all FIXTURES_REQUIRED release)

if(TARGET pindown-verbs)
  pindown_rdma_test(python-verbs GUEST COMMAND ${here}/in-build-folder ${PROJECT_BINARY_DIR} verbs)
endif()
