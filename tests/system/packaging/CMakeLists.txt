add_test(NAME install-packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install-packages
         ${PROJECT_SOURCE_DIR}/scripts/install-packages)

if(TARGET check-table)
  add_test(NAME demo COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/demo $<TARGET_FILE:example-copy>)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install ${CMAKE_COMMAND}
           ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_C_COMPILER}
           ${PROJECT_SOURCE_DIR}/examples/copy.c)
  set_tests_properties(demo install PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endif()

# Each of these scripts uses pindown as a user would, from outside the checkout.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
foreach(name installed headers docs command abi minimal fetched debs)
  add_test(NAME packaging-${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging-${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS all
                       ENVIRONMENT CC=${CMAKE_C_COMPILER})
endforeach()
add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers ${PROJECT_BINARY_DIR})
