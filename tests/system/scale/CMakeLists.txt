if(NOT TARGET test-fixture)
  return()
endif()

add_executable(test-scale growth.c entries.c mappings.c overlaps.c)
target_link_libraries(test-scale PRIVATE test-fixture)
add_test(NAME scale COMMAND test-scale /auto small-table)
add_test(NAME scale-more CONFIGURATIONS more COMMAND test-scale /strict /userfaultfd /memhooks
         whole-table)
set_tests_properties(scale scale-more PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 3000)
set_tests_properties(scale-more PROPERTIES LABELS all)
