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

foreach(format address descriptor packet)
  pindown_fuzz(fabric-${format} CORE INCLUDES ${library}
    SOURCES fuzz_${format}.c ${library}/address.c ${library}/wire.c
    CORPUS ${CMAKE_CURRENT_SOURCE_DIR}/samples/${format})
endforeach()
