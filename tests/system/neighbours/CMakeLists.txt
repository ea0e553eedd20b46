if(NOT TARGET test-fixture)
  return()
endif()

add_library(test-neighbour STATIC neighbour.c survey.c)
target_link_libraries(test-neighbour PUBLIC test-fixture)
target_compile_definitions(test-neighbour PRIVATE CHECK_PLUGIN="$<TARGET_FILE:check-plugin>")
add_library(neighbour-cases OBJECT together.c)
target_link_libraries(neighbour-cases PUBLIC test-neighbour)

function(add_neighbour name source)
  add_executable(test-neighbours-${name} ${source})
  target_link_libraries(test-neighbours-${name} PRIVATE neighbour-cases)
endfunction()

# "make test" tries the default monitor, and "make test-all" the others too.
function(add_neighbour_tests name)
  add_test(NAME neighbours-${name} COMMAND test-neighbours-${name} /auto)
  add_test(NAME neighbours-${name}-by-name
           COMMAND test-neighbours-${name} /strict /userfaultfd /memhooks)
  add_test(NAME neighbours-${name}-container
           COMMAND without-userfaultfd $<TARGET_FILE:test-neighbours-${name}> /auto)
  set_tests_properties(neighbours-${name} neighbours-${name}-by-name neighbours-${name}-container
                       PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
  set_tests_properties(neighbours-${name}-by-name neighbours-${name}-container PROPERTIES LABELS all)
  set_tests_properties(neighbours-${name}-container PROPERTIES ENVIRONMENT TEST_PERCENT=25)
endfunction()

pindown_test(neighbours-switched-off SOURCES switched_off.c LIBS test-neighbour)

foreach(monitor auto memhooks)
  string(TOUPPER PINDOWN_MONITOR_${monitor} constant)
  add_neighbour(twin-${monitor} twin.c)
  target_compile_definitions(test-neighbours-twin-${monitor} PRIVATE TWIN_MONITOR=${constant})
  set_target_properties(test-neighbours-twin-${monitor} PROPERTIES
                        BUILD_RPATH $<TARGET_FILE_DIR:plugin-static>)
  add_dependencies(test-neighbours-twin-${monitor} plugin-static)
  add_neighbour_tests(twin-${monitor})
endforeach()

# The neighbours are loaded with dlopen(), so that a test chooses which side starts first.
add_neighbour(openmpi openmpi.c)
add_neighbour_tests(openmpi)

pindown_need("the test beside UCX" found ucx)
if(found)
  add_neighbour(ucx ucx.c)
  target_include_directories(test-neighbours-ucx SYSTEM PRIVATE ${ucx_INCLUDE_DIRS})
  add_neighbour_tests(ucx)
  add_test(NAME neighbours-ucx-newer COMMAND test-neighbours-ucx /auto)
  add_test(NAME neighbours-ucx-relocations COMMAND test-neighbours-ucx /auto)
  set_tests_properties(neighbours-ucx-newer neighbours-ucx-relocations PROPERTIES LABELS all
                       SKIP_RETURN_CODE 77 TIMEOUT 600)
  set_tests_properties(neighbours-ucx-newer PROPERTIES ENVIRONMENT TEST_NEWER_UCX=1)
  set_tests_properties(neighbours-ucx-relocations PROPERTIES
                       ENVIRONMENT UCX_MEM_MMAP_HOOK_MODE=reloc)
endif()

# Only a provider with a cache of its own starts libfabric's hooks, so system/platforms runs this in
# a guest, on verbs.
pindown_need("the test beside libfabric's hooks" found libfabric)
if(found)
  add_neighbour(libfabric libfabric.c)
  target_include_directories(test-neighbours-libfabric SYSTEM PRIVATE ${libfabric_INCLUDE_DIRS})
endif()
