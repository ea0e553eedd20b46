pindown_test(cli SOURCES cli.c LIBS pindown-cli)
add_test(NAME install-packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install-packages
         ${PROJECT_SOURCE_DIR}/scripts/install-packages)

if(NOT TARGET check-table)
  return()
endif()
pindown_test(check SOURCES command.c LIBS test-host PkgConfig::jansson)
target_compile_definitions(test-check PRIVATE PINDOWN="$<TARGET_FILE:pindown-command>")
add_dependencies(test-check pindown-command)

add_test(NAME demo COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/demo $<TARGET_FILE:example-copy>)
add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install ${CMAKE_COMMAND}
         ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR} ${CMAKE_C_COMPILER}
         ${PROJECT_SOURCE_DIR}/examples/copy.c)
set_tests_properties(demo install PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
