add_test(NAME allowlist COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check $<TARGET_FILE:pindown-static>)
set_tests_properties(allowlist PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
                     "LD=${CMAKE_LINKER};NM=${CMAKE_NM};OBJCOPY=${CMAKE_OBJCOPY}")
