if(NOT TARGET pindown-fabric)
  return()
endif()
set(library ${PROJECT_SOURCE_DIR}/fabric)

pindown_test(fabric
  SOURCES pair.c endpoints.c failures.c files.c formats.c messages.c regions.c strangers.c threads.c
          ${library}/address.c ${library}/wire.c
  LIBS pindown-fabric)
target_include_directories(test-fabric PRIVATE ${library})
target_compile_definitions(test-fabric PRIVATE SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples")

# The library once more, with faults.h in front of its calls.
get_target_property(sources pindown-fabric-objects SOURCES)
list(TRANSFORM sources PREPEND ${library}/)
add_library(fabric-faulty OBJECT ${sources})
target_compile_options(fabric-faulty PRIVATE -DIN_LIBRARY
                       -include ${CMAKE_CURRENT_SOURCE_DIR}/faults.h)
target_link_libraries(fabric-faulty PUBLIC pindown pindown-libfabric PkgConfig::libfabric
                      PkgConfig::libpmem)
set_target_properties(fabric-faulty PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
pindown_test(fabric-faults SOURCES faults.c pair.c LIBS fabric-faulty LABELS all TIMEOUT 900)

add_test(NAME fabric-log COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/replicated-log
         $<TARGET_FILE:example-replicated-log>)
set_tests_properties(fabric-log PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)

foreach(format address descriptor packet)
  pindown_fuzz(fabric-${format} CORE INCLUDES ${library}
    SOURCES fuzz_${format}.c ${library}/address.c ${library}/wire.c
    CORPUS ${CMAKE_CURRENT_SOURCE_DIR}/samples/${format})
endforeach()
