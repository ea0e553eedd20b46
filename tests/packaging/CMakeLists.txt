# Each script takes pindown as a user would, from outside the checkout.
if(CMAKE_CROSSCOMPILING)
  return()
endif()
foreach(name installed headers docs command abi minimal fetched debs)
  add_test(NAME packaging-${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR})
  set_tests_properties(packaging-${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600 LABELS all
                       ENVIRONMENT CC=${CMAKE_C_COMPILER})
endforeach()
add_test(NAME layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers ${PROJECT_BINARY_DIR})
